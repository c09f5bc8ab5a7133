//! Reaching a server over stdio or Streamable HTTP, in either generation of the protocol.

use std::collections::BTreeMap;
use std::convert::identity;
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use process_wrap::tokio::{CommandWrap, ProcessSession};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, RoleClient};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};
use tokio::sync::watch;
use url::Url;

use super::recipe::{Recipe, Transport};
use super::server::Server;
use crate::clock::{Moment, timeout};
use crate::llm::Network;
use crate::protocol::limits::RESULT_BYTES;
use crate::protocol::text;
use crate::tools::shell::Leader;
use crate::tools::{Fallible, web};

/// How long a server has to exit by itself once its input is closed.
const EXIT_TIME: Duration = Duration::from_secs(1);
/// A process that has missed this much time was stopped, and not just busy.
const SUSPENSION: Duration = Duration::from_secs(1);

/// Dropping it ends the server's processes.
pub struct Connection {
    pub service: RunningService<RoleClient, Client>,
    process: Option<Process>,
}

struct Process {
    _leader: Leader,
    /// The latest complaint on standard error. The channel closes when the process has ended.
    complaint: watch::Receiver<String>,
}

impl Connection {
    pub async fn open(server: &Arc<Server>) -> Fallible<Self> {
        let (began, began_running) = (Instant::now(), Moment::now());
        let was_suspended = || Moment::now() + SUSPENSION < began_running + began.elapsed();
        match Self::in_either_generation(server).await {
            // rmcp has a timer of its own for the first answer, which runs on through a suspension.
            Err(_) if was_suspended() => Self::in_either_generation(server).await,
            opened => opened,
        }
    }

    async fn in_either_generation(server: &Arc<Server>) -> Fallible<Self> {
        let Recipe { name, project, transport } = &server.recipe;
        let transport = transport.as_ref()?;
        let attempt = async |lifecycle| {
            let client = Client(Arc::downgrade(server));
            match transport {
                Transport::Stdio { program, args, env } => {
                    let mut command = Command::new(program);
                    command.args(args).env_clear().envs(env).current_dir(project.root());
                    over_stdio(name, command, client, lifecycle).await
                }
                Transport::Http { url, headers, network } => {
                    over_http(url, headers, network, client, lifecycle).await
                }
            }
        };
        let either_generation = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        // Some older servers exit, or hang up, on a first request that they do not know.
        match Box::pin(attempt(either_generation)).await {
            Err(_) => Box::pin(attempt(ClientLifecycleMode::Initialize)).await,
            opened => opened,
        }
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_transport_closed()
    }

    pub async fn close(self: Arc<Self>) {
        let Some(Self { mut service, process }) = Arc::into_inner(self) else { return };
        timeout(EXIT_TIME, service.close()).await;
        if let Some(process) = process {
            process.last_complaint().await;
        }
    }
}

impl Process {
    async fn last_complaint(mut self) -> String {
        timeout(EXIT_TIME, self.complaint.wait_for(|_| false)).await;
        self.complaint.borrow().clone()
    }
}

async fn over_stdio(
    name: &str,
    mut command: Command,
    client: Client,
    lifecycle: ClientLifecycleMode,
) -> Fallible<Connection> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let program = command.as_std().get_program().display().to_string();
    let cannot_run = |error| format!("cannot run {program}: {error}");
    let mut child = CommandWrap::from(command).wrap(ProcessSession).spawn().map_err(cannot_run)?;
    let pipes = (child.stdin().take(), child.stdout().take(), child.stderr().take());
    let leader = Leader::new(child).map_err(cannot_run)?;
    let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
        return Err(format!("{program} has no pipes"));
    };
    let (complain, complaint) = watch::channel(String::new());
    tokio::spawn(log(name.to_owned(), stderr, complain));
    let process = Process { _leader: leader, complaint };
    let transport = AsyncRwTransport::new(stdout, stdin).with_max_line_length(RESULT_BYTES);
    match client.serve_with_lifecycle(transport, lifecycle).await {
        Ok(service) => Ok(Connection { service, process: Some(process) }),
        Err(error) => Err(match process.last_complaint().await {
            complaint if complaint.is_empty() => format!("{program} did not answer: {error}"),
            complaint => format!("{program} did not start: {complaint}"),
        }),
    }
}

async fn log(server: String, stderr: ChildStderr, complaint: watch::Sender<String>) {
    let mut stderr = BufReader::new(stderr);
    let mut bytes = Vec::new();
    while let Ok(1..) = (&mut stderr).take(4096).read_until(b'\n', &mut bytes).await {
        let line = text::one_line(&text::decode(&bytes), 4096);
        tracing::info!(server, "MCP stderr: {line}");
        // A stack trace or a version banner often follows the line that matters.
        let is_error = |line: &str| line.to_lowercase().contains("error");
        if !line.is_empty() && (is_error(&line) || !is_error(&complaint.borrow())) {
            complaint.send_replace(text::one_line(&line, 300));
        }
        bytes.clear();
    }
}

async fn over_http(
    url: &Url,
    headers: &BTreeMap<String, String>,
    network: &Network,
    client: Client,
    lifecycle: ClientLifecycleMode,
) -> Fallible<Connection> {
    let headers = headers.iter().map(|(name, value)| {
        let header = name.parse().ok().zip(value.trim().parse().ok());
        header.ok_or_else(|| format!("its header {name:?} is not valid"))
    });
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers.collect::<Fallible<_>>()?)
        .max_sse_event_size(RESULT_BYTES)
        .max_json_response_size(RESULT_BYTES);
    let http = web::client(network.clone(), identity).await?;
    let transport = StreamableHttpClientTransport::with_client(http, config);
    let service = client.serve_with_lifecycle(transport, lifecycle).await.map_err(|error| {
        // The address may hold a key.
        let cause = web::cause(&error).replace(url.as_str(), "its url");
        format!("cannot connect to {}: {cause}", url.origin().ascii_serialization())
    })?;
    Ok(Connection { service, process: None })
}

/// Offers a server nothing: no sampling, no roots and no questions to the user.
pub struct Client(Weak<Server>);

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let reyn = Implementation::new("reyn", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), reyn)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, context: NotificationContext<RoleClient>) {
        if let Some(server) = self.0.upgrade()
            && let Err(error) = server.list_tools(&context.peer).await
        {
            tracing::warn!("MCP server changed its tools, but gave {error}");
        }
    }
}
