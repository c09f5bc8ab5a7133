//! Reaching a server over any transport, in either generation of the protocol.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rmcp::model::{
    ClientCapabilities, ClientConfig, Implementation, ProgressNotificationParam, ProtocolVersion,
    SubscriptionFilter,
};
use rmcp::service::{
    ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, Peer, RoleClient};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::fault::{McpFault, McpFaultKind};
use super::http::Http;
use super::recipe::{Program, RemoteServer, ServerRecipe, Transport};
use super::sse::Sse;
use super::stdio::{EXIT_TIME, ServerProcess};
use reyn_host::clock::{Moment, timeout};
use reyn_protocol::limits::RESULT_BYTES;
use reyn_protocol::lock;

/// A process that has missed this much time was stopped, and not just busy.
const SUSPENSION: Duration = Duration::from_secs(1);

type Service = RunningService<RoleClient, Client>;

/// Dropping it ends the server's processes.
pub struct Connection {
    pub service: Service,
    process: Mutex<Option<ServerProcess>>,
    _listener: AbortOnDropHandle<()>,
}

impl Connection {
    /// `was_legacy` says that it needed the `initialize` of before 2026 last time.
    pub async fn open(recipe: &Arc<ServerRecipe>, was_legacy: bool) -> Result<Self, McpFault> {
        let (began, began_running) = (Instant::now(), Moment::now());
        let was_suspended = || Moment::now() + SUSPENSION < began_running + began.elapsed();
        let (service, process) = match Box::pin(reach(recipe, was_legacy)).await {
            // rmcp has a timer of its own for the first answer, which runs on through a suspension.
            Err(_) if was_suspended() => Box::pin(reach(recipe, was_legacy)).await,
            opened => opened,
        }?;
        // The list is asked for only when it is likely to have changed.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let listener = listen(service.peer().clone(), service.service().tools_changed.clone());
        let process = Mutex::new(process);
        Ok(Self { service, process, _listener: AbortOnDropHandle::new(tokio::spawn(listener)) })
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_transport_closed()
    }

    pub async fn close(self: Arc<Self>) {
        let process = lock(&self.process).take();
        match Arc::try_unwrap(self) {
            Ok(mut own) => _ = timeout(EXIT_TIME, own.service.close()).await,
            // A call still waits for its answer, and reyn may exit before that is dropped.
            Err(shared) => shared.service.cancellation_token().cancel(),
        }
        if let Some(process) = process {
            process.last_complaint().await;
        }
    }
}

async fn reach(
    recipe: &Arc<ServerRecipe>,
    was_legacy: bool,
) -> Result<(Service, Option<ServerProcess>), McpFault> {
    let either_generation = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    // Some older servers exit, hang up or stay silent on a first request that they do not know.
    let mut lifecycles = [either_generation, ClientLifecycleMode::Initialize];
    lifecycles.rotate_left(usize::from(was_legacy));
    let [first, second] = lifecycles;
    match recipe.transport.as_ref().map_err(String::clone)? {
        Transport::Stdio(program) => {
            let attempt = |lifecycle| Box::pin(over_stdio(recipe, program, lifecycle));
            let (service, process) = or_else(attempt(first), attempt(second)).await?;
            Ok((service, Some(process)))
        }
        Transport::Http(remote) => {
            let http = Http::to(remote).await?;
            let attempt = |lifecycle| Box::pin(over_http(recipe, remote, &http, lifecycle));
            let streamable = or_else(attempt(first), attempt(second));
            let old = Box::pin(over_sse(recipe, remote, &http));
            // People mix the two up, and servers move from one to the other.
            let reached = if remote.is_sse {
                or_else(old, streamable).await
            } else {
                or_else(streamable, old).await
            };
            reached.map(|service| (service, None)).map_err(|mut fault| {
                if fault.kind == McpFaultKind::Other {
                    let origin = remote.url.origin().ascii_serialization();
                    fault.message = format!("cannot connect to {origin}: {}", fault.message);
                }
                fault
            })
        }
    }
}

/// If both fail, the likelier way tells why, unless the other met a refusal.
async fn or_else<T>(
    likelier: impl Future<Output = Result<T, McpFault>>,
    other: impl Future<Output = Result<T, McpFault>>,
) -> Result<T, McpFault> {
    match likelier.await {
        Err(first) if first.kind == McpFaultKind::Other => other
            .await
            .map_err(|second| if second.kind == McpFaultKind::Other { first } else { second }),
        settled => settled,
    }
}

async fn over_stdio(
    recipe: &Arc<ServerRecipe>,
    program: &Program,
    lifecycle: ClientLifecycleMode,
) -> Result<(Service, ServerProcess), McpFault> {
    let (process, pipes) = ServerProcess::start(recipe, program).await?;
    let error = match Client::default().serve_with_lifecycle(pipes, lifecycle).await {
        Ok(service) => return Ok((service, process)),
        Err(error) => McpFault::of_start(&error, recipe).message,
    };
    Err(McpFault::from(match process.last_complaint().await {
        complaint if complaint.is_empty() => format!("{} did not answer: {error}", program.name),
        complaint => format!("{} did not start: {complaint}", program.name),
    }))
}

async fn over_http(
    recipe: &ServerRecipe,
    remote: &RemoteServer,
    http: &Http,
    lifecycle: ClientLifecycleMode,
) -> Result<Service, McpFault> {
    let config = StreamableHttpClientTransportConfig::with_uri(remote.url.as_str())
        .custom_headers(remote.headers.clone())
        .max_sse_event_size(RESULT_BYTES);
    let transport = StreamableHttpClientTransport::with_client(http.clone(), config);
    let served = Client::default().serve_with_lifecycle(transport, lifecycle).await;
    served.map_err(|error| McpFault::of_start(&error, recipe))
}

async fn over_sse(
    recipe: &ServerRecipe,
    remote: &RemoteServer,
    http: &Http,
) -> Result<Service, McpFault> {
    let transport = Sse::open(http.clone(), remote).await;
    let transport = transport.map_err(|error| McpFault::of_http(&error, recipe))?;
    let served =
        Client::default().serve_with_lifecycle(transport, ClientLifecycleMode::Initialize).await;
    served.map_err(|error| McpFault::of_start(&error, recipe))
}

/// Since 2026, a server tells of changes only those who ask, and for as long as that request lasts.
async fn listen(peer: Peer<RoleClient>, tools_changed: watch::Sender<()>) {
    let has_to_ask = peer.peer_info().is_some_and(|info| {
        let may_change = info.capabilities.tools.as_ref().and_then(|tools| tools.list_changed);
        !info.protocol_version.has_initialize() && may_change == Some(true)
    });
    let mut pause = Duration::from_secs(1);
    while has_to_ask && !peer.is_transport_closed() {
        let filter = SubscriptionFilter::builder().tools_list_changed().build();
        if let Ok(mut subscription) = peer.listen(filter).await {
            // They may have changed while nobody listened.
            tools_changed.send_replace(());
            while let Ok(Some(_)) = subscription.next().await {
                tools_changed.send_replace(());
            }
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(Duration::from_mins(1));
    }
}

/// Offers a server nothing: no sampling, no roots and no questions to the user.
#[derive(Default)]
pub struct Client {
    pub tools_changed: watch::Sender<()>,
    /// Of any call, since rmcp keeps a call's token to itself.
    pub progress: watch::Sender<()>,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let reyn = Implementation::new("reyn", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), reyn)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.send_replace(());
    }

    async fn on_progress(&self, _: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        self.progress.send_replace(());
    }
}
