//! All that decides what a server is. Configurations with equal recipes share one.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use reqwest::header::{HeaderName, HeaderValue};
use serde_json::json;
use url::Url;

use super::folder;
use super::oauth::Login;
use super::secrets::ServerSecrets;
use crate::{Fallible, web};
use reyn_host::config::{Config, McpServer, Project, is_key};
use reyn_host::network::Network;
use reyn_protocol::text::fingerprint;

/// With those for the network, all that a server inherits. Anything else has to be in its `env`.
const BASICS: [&str; 10] =
    ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
/// These count in lower case too.
const PROXIES: [&str; 4] = ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];
const FOR_THE_NETWORK: [&str; 6] = [
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "NODE_USE_ENV_PROXY",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

pub struct ServerRecipe {
    pub name: String,
    pub project: Project,
    /// Where the user keeps what reyn knows of servers.
    pub folder: PathBuf,
    /// Or what is wrong with its settings.
    pub transport: Fallible<Transport>,
    /// Of its settings alone, so that it is the same in every shell.
    pub fingerprint: String,
    pub secrets: ServerSecrets,
    keys: ServerSecrets,
    known: Arc<reyn_host::config::secrets::Secrets>,
}

#[derive(PartialEq)]
pub enum Transport {
    Stdio(Program),
    Http(Box<RemoteServer>),
}

#[derive(Clone, PartialEq)]
pub struct Program {
    /// It is looked up in the `PATH` of `env`.
    pub name: String,
    pub args: Vec<String>,
    pub env: BTreeMap<OsString, OsString>,
    /// From the project's root.
    pub cwd: Option<PathBuf>,
}

#[derive(PartialEq)]
pub struct RemoteServer {
    pub url: Url,
    pub headers: HashMap<HeaderName, HeaderValue>,
    pub network: Network,
    /// Whether the settings name the old HTTP+SSE transport.
    pub is_sse: bool,
    /// `None` where the settings give an `Authorization` header.
    pub login: Option<Login>,
}

impl ServerRecipe {
    pub fn of(config: &Config, name: &str) -> Self {
        let settings = &config.settings.mcp.servers[name];
        let McpServer { command, args, cwd, env, url, headers, .. } = settings;
        // A token may be another at each start.
        let lasting: Vec<_> = env
            .iter()
            .chain(headers)
            .map(|(name, value)| (name, (!is_key(name, value)).then_some(value)))
            .collect();
        let all = json!([command, args, cwd.as_ref().map(|it| it.to_string_lossy()), lasting, url]);
        Self {
            name: name.to_owned(),
            project: config.project.clone(),
            folder: folder(config),
            transport: Transport::of(config, settings),
            fingerprint: fingerprint(all.to_string().as_bytes()),
            secrets: ServerSecrets::of(config, settings),
            keys: ServerSecrets::keys_of(config, settings),
            known: Arc::clone(&config.secrets),
        }
    }

    /// A server may quote the token or the key that it was sent.
    pub fn without_tokens(&self, said: &str) -> String {
        // These masks come first, as file tools can put their values back.
        let said = self.known.masks_so_far(&[]).hide(said).into_owned();
        self.keys.hide(&self.login().map(|login| login.hide(&said)).unwrap_or(said))
    }

    pub fn login(&self) -> Option<&Login> {
        match &self.transport {
            Ok(Transport::Http(remote)) => remote.login.as_ref(),
            _ => None,
        }
    }
}

impl PartialEq for ServerRecipe {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
            && self.project.identity() == other.project.identity()
            && self.transport == other.transport
    }
}

impl Transport {
    pub fn of(config: &Config, settings: &McpServer) -> Fallible<Self> {
        let kind = settings.transport.as_deref().unwrap_or_default().trim().to_lowercase();
        match (&settings.command, &settings.url) {
            _ if kind == "ws" => Err("type ws is not supported; use stdio or HTTP".to_owned()),
            (Some(name), None) => {
                let is_inherited = |name: &str| {
                    BASICS.contains(&name)
                        || FOR_THE_NETWORK.contains(&name)
                        || PROXIES.contains(&name.to_uppercase().as_str())
                };
                let inherited = config
                    .launch
                    .env
                    .iter()
                    .filter(|(name, _)| name.to_str().is_some_and(is_inherited));
                let mut env: BTreeMap<_, _> =
                    inherited.map(|(name, value)| (name.into(), value.into())).collect();
                env.extend(settings.env.iter().map(|(name, value)| (name.into(), value.into())));
                let (name, args, cwd) = (name.clone(), settings.args.clone(), settings.cwd.clone());
                Ok(Self::Stdio(Program { name, args, env, cwd }))
            }
            (None, Some(url)) => {
                let url =
                    Url::parse(url).map_err(|error| format!("its url is not valid: {error}"))?;
                if !matches!(url.scheme(), "http" | "https") {
                    return Err("its url must start with http:// or https://".to_owned());
                }
                let headers = settings.headers.iter().map(|(name, value)| {
                    let header = name.parse().ok().zip(value.trim().parse().ok());
                    header.ok_or_else(|| format!("its header {name:?} is not valid"))
                });
                let headers: HashMap<_, _> = headers.collect::<Fallible<_>>()?;
                let has_key = headers.contains_key(&reqwest::header::AUTHORIZATION);
                Ok(Self::Http(Box::new(RemoteServer {
                    login: (!has_key).then(|| Login::at(config, &url)),
                    network: web::network_to(config, &url),
                    is_sse: kind == "sse",
                    url,
                    headers,
                })))
            }
            _ => Err("it needs either a command or a url, and not both".to_owned()),
        }
    }
}
