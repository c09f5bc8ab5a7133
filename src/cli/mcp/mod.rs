//! `reyn mcp`.

mod add;
mod login;

use std::sync::Arc;
use std::time::Duration;

use clap::{Subcommand, ValueEnum};
use serde_json::json;

use super::output::table;
use super::{Failure, Output, process};
use reyn_host::clock::timeout;
use reyn_host::config::{Config, LeftOut, McpScope, McpServer};
use reyn_protocol::{McpStatus, text};
use reyn_tools::{Login, ToolPool, Tools};

/// A server that takes longer is listed as starting.
const LIST_TIME: Duration = Duration::from_secs(15);

#[derive(Debug, Default, Subcommand)]
pub enum Action {
    /// Start each server, and print its state and its tools
    #[default]
    #[command(alias = "ls")]
    List,
    /// Add a server, by its address or by the command that starts it
    #[command(after_help = add::EXAMPLES)]
    Add(Box<add::Add>),
    /// Remove a server, and its login
    #[command(alias = "remove")]
    Rm {
        name: String,
        /// Needed if both you and the project have a server of this name
        #[arg(short, long)]
        scope: Option<Scope>,
    },
    /// Log in to a server, in your browser
    Login {
        name: String,
        /// Only print the address, and take a paste of where the browser ends up
        #[arg(long)]
        no_browser: bool,
    },
    /// Cancel and delete the login to a server
    Logout { name: String },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Scope {
    /// The project's .mcp.json, which other clients read too
    Project,
    /// Your ~/.reyn/mcp.json, for all your projects
    User,
}

impl From<Scope> for McpScope {
    fn from(scope: Scope) -> Self {
        match scope {
            Scope::Project => Self::Project,
            Scope::User => Self::User,
        }
    }
}

impl Action {
    pub async fn run(self, config: Config, output: Output) -> Result<(), Failure> {
        match self {
            Self::List => list(config, output).await,
            Self::Add(add) => add.run(&config, output),
            Self::Rm { name, scope } => remove(&config, &name, scope, output).await,
            Self::Login { name, no_browser } => login::run(config, &name, no_browser, output).await,
            Self::Logout { name } => login::end(&config, &name, output).await,
        }
    }
}

async fn list(config: Config, output: Output) -> Result<(), Failure> {
    let targets = config.settings.mcp.servers.clone();
    let servers = try_out(config).await?;
    // The table would cut these short.
    let is_long =
        |it: &&McpStatus| it.state == "failed" && it.error.iter().any(|it| it.len() > 120);
    for server in servers.iter().filter(is_long) {
        Output::note(&server.to_string());
    }
    let rows = servers.into_iter().map(|status| {
        let target = targets.get(&status.name).and_then(target);
        let count = (status.state == "ready").then(|| text::counted(status.tools.len(), "tool"));
        let mut value = json!(status);
        value["target"] = json!(target);
        let about = status.error.or(count).unwrap_or_default();
        (value, [status.name, status.state, target.unwrap_or_default(), about])
    });
    Ok(table(output, rows, "No MCP server is configured. Add one with `reyn mcp add`.")?)
}

/// The program or the host alone, since arguments and paths may hold keys.
fn target(server: &McpServer) -> Option<String> {
    let origin = |url| Some(url::Url::parse(url).ok()?.origin().ascii_serialization());
    server.url.as_deref().and_then(origin).or_else(|| server.command.clone())
}

/// Starts the servers, and ends them again.
async fn try_out(config: Config) -> Result<Vec<McpStatus>, Failure> {
    let (pool, signal) = (Arc::<ToolPool>::default(), process::ending_signal()?);
    let tools = Tools::new(&Arc::new(config), &pool);
    // `ready` notes a silent server, so that no message waits for it later.
    let started = async { tokio::join!(tools.ready(""), tools.settled()) };
    let tried = tokio::select! {
        _ = timeout(LIST_TIME, started) => Ok(tools.mcp_status()),
        signal = signal => Err(Failure::Stopped(signal, "no server is left running")),
    };
    pool.shut_down().await;
    tried
}

async fn remove(
    config: &Config,
    name: &str,
    scope: Option<Scope>,
    output: Output,
) -> Result<(), Failure> {
    let files = config.remove_server(scope.map(Into::into), name)?;
    if files.is_empty() {
        let place = scope.map(|scope| format!(" in the scope {}", McpScope::from(scope)));
        return Err(unknown(config, name, &place.unwrap_or_default()));
    }
    let now = Config::load(config.project.clone(), config.launch.clone(), false)?;
    if let Some(server) = config.settings.mcp.servers.get(name)
        && now.settings.mcp.servers.values().all(|other| other.url != server.url)
        && let Some(login) = Login::of(config, server).ok().filter(Login::exists)
    {
        login.forget().await.map_err(Failure::Failed)?;
    }
    Ok(files.iter().map(|file| file.to_string_lossy()).try_for_each(|file| {
        output.item(&json!({"name": name, "file": file}), &format!("Removed {name} from {file}"))
    })?)
}

fn find<'a>(config: &'a Config, name: &str) -> Result<&'a McpServer, Failure> {
    config.settings.mcp.servers.get(name).ok_or_else(|| {
        let why = match config.left_out.get(name) {
            None => return unknown(config, name, ""),
            Some(LeftOut::Disabled) => "is disabled".to_owned(),
            Some(LeftOut::Untrusted) => "is not trusted; add --trust".to_owned(),
            Some(LeftOut::Broken(error)) => format!("is left out: {error}"),
        };
        Failure::Usage(format!("the server {name} {why}"))
    })
}

fn unknown(config: &Config, name: &str, place: &str) -> Failure {
    let names = text::list(config.settings.mcp.servers.keys().chain(config.left_out.keys()));
    Failure::Usage(format!("there is no MCP server {name:?}{place}; the servers are: {names}"))
}
