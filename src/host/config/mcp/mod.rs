//! MCP servers as people configure them, for reyn or for another client. One that cannot be used
//! costs only itself.

mod edit;
mod json;
mod saved_keys;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use edit::McpScope;
pub(super) use json::read as read_json;

use super::document::{Entries, Node, Value};
use super::secrets::env_assignments;
use super::{ConfigError, Project, User, read_text, variables};
use crate::config::spelling;

pub(super) const PROJECT_FILE: &str = ".mcp.json";

/// Has a `command` or a `url`. The aliases are other clients' keys, in lower case as all keys are.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct McpServer {
    #[serde(rename = "type")]
    pub transport: Option<String>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    /// With the variables of `env_file`.
    pub env: BTreeMap<String, String>,
    #[serde(alias = "envfile")]
    env_file: Option<PathBuf>,
    #[serde(alias = "httpurl", alias = "serverurl")]
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub oauth: OAuthSettings,
    disabled: bool,
    enabled: Option<bool>,
    timeout: Option<f64>,
    #[serde(alias = "includetools")]
    include_tools: Option<Vec<String>>,
    #[serde(alias = "excludetools", alias = "disabledtools")]
    exclude_tools: Vec<String>,
}

/// For a login server with which reyn cannot register itself.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct OAuthSettings {
    #[serde(alias = "clientid")]
    pub client_id: Option<String>,
    #[serde(alias = "clientsecret")]
    pub client_secret: Option<String>,
    #[serde(alias = "callbackport")]
    pub callback_port: Option<u32>,
    pub scopes: Vec<String>,
}

impl McpServer {
    pub fn is_disabled(&self) -> bool {
        self.disabled || self.enabled == Some(false)
    }

    /// Some clients write seconds, up to an hour of them, and others milliseconds.
    pub fn timeout_seconds(&self) -> Option<f64> {
        let timeout = self.timeout.filter(|timeout| *timeout > 0.0)?;
        Some(if timeout > 3600.0 { timeout / 1000.0 } else { timeout })
    }

    /// `tool` is named as the server knows it.
    pub fn offers(&self, tool: &str) -> bool {
        let is_in = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.include_tools.as_ref().is_none_or(is_in) && !is_in(&self.exclude_tools)
    }
}

/// Why a server that a file names is not in the settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LeftOut {
    Disabled,
    Untrusted,
    Broken(String),
}

pub(super) fn names(layer: &Node) -> impl Iterator<Item = &String> {
    layer.get(&["mcp", "servers"]).and_then(Node::entries).into_iter().flat_map(Entries::keys)
}

/// Takes the servers out of `settings`, so that a fault in one does not spoil the rest.
pub(super) fn take(settings: &mut Node) -> Entries {
    let servers = settings.get_mut(&["mcp", "servers"]).and_then(Node::entries_mut);
    servers.map(std::mem::take).unwrap_or_default()
}

/// What servers' settings are filled in from.
pub(super) struct Surroundings<'a> {
    pub lookup: variables::Lookup<'a>,
    pub project: &'a Project,
    pub user: &'a User,
}

impl Surroundings<'_> {
    /// Adds the variables that it reads to `read`.
    pub fn settle(
        &self,
        name: &str,
        node: Node,
        read: &mut BTreeSet<String>,
        warnings: &mut Vec<String>,
    ) -> Result<McpServer, LeftOut> {
        let switch = |key| node.get(&[key]).and_then(|it| it.read::<bool>(&mut Vec::new()).ok());
        let is_disabled = switch("disabled") == Some(true) || switch("enabled") == Some(false);
        // Other clients keep keys of their own in those files.
        let is_shared = node.place.file.ends_with("mcp.json");
        let mut unknown_keys = Vec::new();
        let settled = self.read(name, node, read, &mut unknown_keys);
        warnings.extend(unknown_keys.into_iter().filter(|_| !is_shared));
        settled.map_err(|error| {
            if is_disabled {
                return LeftOut::Disabled;
            }
            warnings.push(format!("{error}; this server is left out"));
            LeftOut::Broken(error.0)
        })
    }

    fn read(
        &self,
        name: &str,
        node: Node,
        read: &mut BTreeSet<String>,
        warnings: &mut Vec<String>,
    ) -> Result<McpServer, ConfigError> {
        let (key, place) = (format!("mcp.servers.{}", name.escape_debug()), node.with(Value::Null));
        // Under its whole key, which an error then names.
        let mut layer = spelling::under(&key, node);
        let saved = saved_keys::read(self.user, self.project, name);
        let lookup = |name: &str| {
            let given = saved.get(name).cloned().or_else(|| (self.lookup)(name));
            given.or_else(|| self.editors_variable(name))
        };
        read.extend(variables::expand(&mut layer, &lookup)?);
        let servers: BTreeMap<String, McpServer> = layer.read(warnings)?;
        let mut server = servers.into_values().next().unwrap_or_default();
        server.cwd = server.cwd.map(|cwd| self.at_home(cwd));
        if let Some(file) = server.env_file.take() {
            let variables = read_env_file(&self.project.root().join(self.at_home(file)));
            for (name, value) in variables.map_err(|error| place.error(&key, error))? {
                server.env.entry(name).or_insert(value);
            }
        }
        Ok(server)
    }

    fn editors_variable(&self, name: &str) -> Option<String> {
        let root = self.project.root();
        let value = match name {
            "workspaceFolder" => root.as_os_str(),
            "workspaceFolderBasename" => root.file_name()?,
            "userHome" => self.user.home.as_os_str(),
            "pathSeparator" | "/" => "/".as_ref(),
            _ => return None,
        };
        value.to_str().map(str::to_owned)
    }

    fn at_home(&self, path: PathBuf) -> PathBuf {
        path.strip_prefix("~").map(|rest| self.user.home.join(rest)).unwrap_or(path)
    }
}

fn read_env_file(path: &Path) -> Result<BTreeMap<String, String>, ConfigError> {
    if !path.is_file() {
        return Err(ConfigError(format!("there is no file {}", path.display())));
    }
    Ok(env_assignments(&read_text(path)?).collect())
}

/// A server that a later layer moves elsewhere is another server, and gets no key of the first.
pub(super) fn drop_replaced(settings: &mut Node, layer: &Node) {
    let address = |server: &Node| {
        let url = ["url", "httpurl", "serverurl"].iter().find_map(|key| server.get(&[key])?.text());
        let origin = |url: &str| url.split('/').take(3).collect::<String>();
        url.map(origin).or_else(|| server.get(&["command"]).map(|_| String::new()))
    };
    let Some(below) = settings.get_mut(&["mcp", "servers"]).and_then(Node::entries_mut) else {
        return;
    };
    below.retain(|name, server| {
        let over = layer.get(&["mcp", "servers", name]).and_then(address);
        address(server).zip(over).is_none_or(|(below, over)| below == over)
    });
}
