//! Tools from MCP servers, offered to models as `mcp__SERVER__TOOL`.

mod connection;
mod fault;
mod grant;
mod http;
mod listing;
mod oauth;
mod orphans;
mod recipe;
mod result;
mod running;
mod schema;
mod secrets;
mod server;
mod sse;
mod stdio;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use serde_json::Value;

pub use grant::Person;
pub use oauth::Login;
pub use running::RunningServers;

use self::listing::ListedTool;
use self::recipe::ServerRecipe;
use self::running::ServerLease;
use self::server::Server;
use super::arguments::Arguments;
use super::{Call, Fallible, SideEffect, seconds};
use reyn_host::config::{Config, LeftOut, McpServer, Permission};
use reyn_host::threads;
use reyn_protocol::{McpStatus, ToolSpec, text};

/// The servers that one configuration names.
pub struct Servers {
    config: Arc<Config>,
    running: Arc<RunningServers>,
    leases: OnceLock<Vec<Arc<ServerLease>>>,
}

impl Servers {
    pub fn new(config: &Arc<Config>, running: &Arc<RunningServers>) -> Self {
        orphans::end_all(config);
        Self { config: Arc::clone(config), running: Arc::clone(running), leases: OnceLock::new() }
    }

    pub fn start(&self) -> &[Arc<ServerLease>] {
        let lease = |name| Arc::new(self.running.lease(ServerRecipe::of(&self.config, name)));
        let leases = self.leases.get_or_init(|| self.names().map(lease).collect());
        for lease in leases {
            lease.server.retry_if_due();
        }
        leases
    }

    /// By server and then by name, so that a provider's prompt cache holds.
    pub fn specs(&self) -> impl Iterator<Item = ToolSpec> {
        self.started().flat_map(|server| self.tools_of(server)).map(|tool| tool.spec())
    }

    pub fn is_read_only(&self, name: &str) -> bool {
        let mut tools = self.started().flat_map(|server| self.tools_of(server));
        tools.any(|tool| tool.public_name == name && tool.is_read_only)
    }

    pub fn instructions(&self) -> Vec<(String, String)> {
        let in_use = self.started().filter(|server| self.tools_of(server).next().is_some());
        let of =
            |it: &Arc<Server>| Some((it.recipe.name.clone(), it.listing().instructions.clone()?));
        in_use.filter_map(of).collect()
    }

    /// Of every server that a file names.
    pub fn status(&self) -> Vec<McpStatus> {
        let Config { settings, left_out, .. } = &*self.config;
        let used = settings.mcp.servers.iter().map(|(name, own)| {
            match self.started().find(|server| server.recipe.name == *name) {
                Some(server) => {
                    server.retry_if_due();
                    let tools = self.tools_of(server).map(|tool| tool.public_name.clone());
                    McpStatus { tools: tools.collect(), ..server.status() }
                }
                None if own.is_disabled() => McpStatus::new(name, "disabled", None),
                None if self.is_denied() => McpStatus::new(name, "denied", None),
                None => McpStatus::new(name, "not started", None),
            }
        });
        let unused = left_out.iter().map(|(name, why)| match why {
            LeftOut::Disabled => McpStatus::new(name, "disabled", None),
            LeftOut::Untrusted => {
                McpStatus::new(name, "untrusted", Some("allow it with --trust".to_owned()))
            }
            LeftOut::Broken(error) => McpStatus::new(name, "left out", Some(error.clone())),
        });
        let mut all: Vec<_> = used.chain(unused).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    pub async fn settled(&self) {
        join_all(self.start().iter().map(|lease| lease.server.settled())).await;
    }

    /// Gives the names of those whose tools are still not known.
    pub async fn ready(&self, message: &str) -> Vec<String> {
        let message = message.to_lowercase();
        let leases = self.start().to_vec();
        if !leases.is_empty() {
            // Reading their saved tools would hold up a model call that is on its way out.
            threads::blocking(move || {
                for lease in &leases {
                    lease.server.recall();
                }
            })
            .await;
        }
        let ready = async |lease: &Arc<ServerLease>| {
            let (server, name) = (&lease.server, &lease.server.recipe.name);
            let is_missing = || server.is_starting() && server.listing().tools.is_empty();
            server.ready().await;
            if is_missing() && name.len() > 2 && text::has_word(&message, &name.to_lowercase()) {
                server.settled().await;
            }
            is_missing().then(|| name.clone())
        };
        join_all(self.start().iter().map(ready)).await.into_iter().flatten().collect()
    }

    pub async fn wait_for(&self, names: &[String]) {
        join_all(self.start().iter().map(|lease| lease.server.wait_for(names))).await;
    }

    /// `None` if no server has this tool, or might have.
    pub async fn call(&self, name: &str, arguments: Arguments) -> Option<Fallible<Call>> {
        // Only the server itself can say whether the tool is there, and read-only, today.
        self.wait_for(&[name.to_owned()]).await;
        let found = self.start().iter().find_map(|lease| {
            let tool = self.tools_of(&lease.server).find(|tool| tool.public_name == name)?;
            Some((Arc::clone(lease), tool))
        });
        let Some((lease, tool)) = found else {
            let mut owners = self.started().filter(|server| server.may_have(name));
            return owners.find_map(|server| server.failure()).map(Err);
        };
        let action = Value::from(arguments.fields.clone()).to_string();
        let side_effect = (!tool.is_read_only).then_some(SideEffect::CallsServer);
        let own_limit = self.settings_of(&lease.server).timeout_seconds();
        let limit = seconds(own_limit.unwrap_or(self.config.settings.limits.mcp_timeout));
        let work = async move { lease.server.call(&tool, arguments.fields, limit).await };
        Some(Ok(Call { side_effect, ..Call::giving(action, format!("call {name}"), work) }))
    }

    fn started(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.leases.get().into_iter().flatten().map(|lease| &lease.server)
    }

    fn settings_of(&self, server: &Server) -> &McpServer {
        &self.config.settings.mcp.servers[&server.recipe.name]
    }

    fn tools_of(&self, server: &Server) -> impl Iterator<Item = Arc<ListedTool>> {
        let settings = self.settings_of(server);
        server.listing().tools.clone().into_iter().filter(|tool| settings.offers(&tool.name))
    }

    fn is_denied(&self) -> bool {
        self.config.settings.permissions.mcp == Permission::Deny
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let servers = self.config.settings.mcp.servers.iter();
        let used = servers.filter(|(_, server)| !server.is_disabled() && !self.is_denied());
        used.map(|(name, _)| name.as_str())
    }
}

fn folder(config: &Config) -> PathBuf {
    config.user.data_dir().join("mcp")
}
