//! Tools from MCP servers, offered to models as `mcp__SERVER__TOOL`.

mod connection;
mod convert;
mod server;

use std::fmt;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::Value;

use self::server::Server;
use super::Call;
use super::arguments::Arguments;
use crate::config::Config;
use crate::llm::ToolSpec;
use crate::protocol::text;

pub const PREFIX: &str = "mcp__";

/// One server, as `/mcp` shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct McpStatus {
    pub name: String,
    /// `starting`, `ready`, `stopped` or `failed`.
    pub state: &'static str,
    /// By the names that plans and models use.
    pub tools: Vec<String>,
    pub error: Option<String>,
}

impl fmt::Display for McpStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.state)?;
        match &self.error {
            Some(error) => write!(f, ": {error}"),
            None if self.tools.is_empty() => Ok(()),
            None => write!(f, ", with {}", text::list(&self.tools)),
        }
    }
}

pub struct Servers(Vec<Arc<Server>>);

impl Servers {
    pub fn start(config: &Arc<Config>) -> Self {
        let is_denied = config.settings.permissions.mcp == crate::config::Permission::Deny;
        let names = config.settings.mcp.servers.keys().filter(|_| !is_denied);
        Self(names.map(|name| Server::start(config, name)).collect())
    }

    pub fn specs(&self) -> impl Iterator<Item = ToolSpec> {
        self.0.iter().flat_map(|server| server.tools()).map(|tool| tool.spec.clone())
    }

    pub fn status(&self) -> Vec<McpStatus> {
        self.0.iter().map(|server| server.status()).collect()
    }

    pub async fn settled(&self) {
        join_all(self.0.iter().map(|server| server.settled())).await;
    }

    /// `None` if no server has this tool.
    pub async fn call(&self, name: &str, arguments: Arguments) -> Option<Call> {
        let find = || {
            self.0.iter().find_map(|server| {
                let tool = server.tools().into_iter().find(|tool| tool.spec.name == name)?;
                Some((Arc::clone(server), tool))
            })
        };
        // A resumed step can ask before its server is up.
        if find().is_none() && name.starts_with(PREFIX) {
            self.settled().await;
        }
        let (server, tool) = find()?;
        let action = Value::from(arguments.fields.clone()).to_string();
        let side_effects = !tool.is_read_only;
        let work = async move { server.call(&tool.name, arguments.fields).await };
        Some(Call { side_effects, ..Call::new(action, format!("call {name}"), work) })
    }

    pub async fn shut_down(&self) {
        join_all(self.0.iter().map(|server| server.shut_down())).await;
    }
}
