//! Tools from MCP servers, offered to models as `mcp__SERVER__TOOL`.

mod connection;
mod convert;
mod recipe;
mod running;
mod server;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use serde_json::Value;

pub use running::Running;

use self::recipe::Recipe;
use self::running::Lease;
use super::arguments::Arguments;
use super::{Call, seconds};
use crate::config::{Config, Permission};
use crate::llm::ToolSpec;
use crate::protocol::McpStatus;

pub const PREFIX: &str = "mcp__";

/// The servers that one configuration names.
pub struct Servers {
    config: Arc<Config>,
    running: Arc<Running>,
    leases: OnceLock<Vec<Arc<Lease>>>,
}

impl Servers {
    pub fn new(config: &Arc<Config>, running: &Arc<Running>) -> Self {
        Self { config: Arc::clone(config), running: Arc::clone(running), leases: OnceLock::new() }
    }

    pub fn start(&self) -> &[Arc<Lease>] {
        let lease = |name| Arc::new(self.running.lease(Recipe::of(&self.config, name)));
        self.leases.get_or_init(|| self.names().map(lease).collect())
    }

    pub fn specs(&self) -> impl Iterator<Item = ToolSpec> {
        let leases = self.leases.get().into_iter().flatten();
        leases.flat_map(|lease| lease.server.tools()).map(|tool| tool.spec.clone())
    }

    pub fn is_read_only(&self, name: &str) -> bool {
        let mut tools = self.leases.get().into_iter().flatten().flat_map(|it| it.server.tools());
        tools.any(|tool| tool.spec.name == name && tool.is_read_only)
    }

    pub fn status(&self) -> Vec<McpStatus> {
        let not_started = |name: &str| McpStatus {
            name: name.to_owned(),
            state: "not started".to_owned(),
            tools: Vec::new(),
            error: None,
        };
        match self.leases.get() {
            Some(leases) => leases.iter().map(|lease| lease.server.status()).collect(),
            None => self.names().map(not_started).collect(),
        }
    }

    pub async fn settled(&self) {
        join_all(self.start().iter().map(|lease| lease.server.settled())).await;
    }

    pub async fn ready(&self) {
        crate::clock::timeout(std::time::Duration::from_secs(2), self.settled()).await;
    }

    pub async fn wait_for(&self, names: &[String]) {
        let servers = self.start().iter().map(|lease| &lease.server);
        join_all(servers.map(|server| server.wait_for(names))).await;
    }

    pub fn instructions(&self) -> Vec<(String, String)> {
        let servers = self.leases.get().into_iter().flatten().map(|lease| &lease.server);
        servers.filter_map(|it| Some((it.recipe.name.clone(), it.instructions()?))).collect()
    }

    /// `None` if no server has this tool.
    pub async fn call(&self, name: &str, arguments: Arguments) -> Option<Call> {
        if !name.starts_with(PREFIX) {
            return None;
        }
        let find = || {
            self.start().iter().find_map(|lease| {
                let tool = lease.server.tools().into_iter().find(|tool| tool.spec.name == name)?;
                Some((Arc::clone(lease), tool))
            })
        };
        // A resumed step can ask before its server is up.
        self.wait_for(&[name.to_owned()]).await;
        let (lease, tool) = find()?;
        let action = Value::from(arguments.fields.clone()).to_string();
        let side_effects = !tool.is_read_only;
        let limit = seconds(self.config.settings.limits.mcp_timeout);
        let work = async move { lease.server.call(&tool.name, arguments.fields, limit).await };
        Some(Call { side_effects, ..Call::new(action, format!("call {name}"), work) })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let settings = &self.config.settings;
        let is_denied = settings.permissions.mcp == Permission::Deny;
        settings.mcp.servers.keys().map(String::as_str).filter(move |_| !is_denied)
    }
}
