//! All that decides what a server is. Configurations with equal recipes share one.

use std::collections::BTreeMap;
use std::ffi::OsString;

use url::Url;

use crate::config::{Config, McpServer, Project};
use crate::llm::Network;
use crate::tools::{Fallible, web};

/// All that a server inherits. Anything else has to be in its `env`.
const INHERITED: [&str; 10] =
    ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];

pub struct Recipe {
    pub name: String,
    pub project: Project,
    /// Or what is wrong with its settings.
    pub transport: Fallible<Transport>,
}

#[derive(PartialEq)]
pub enum Transport {
    /// `program` is looked up in the `PATH` of `env`.
    Stdio {
        program: String,
        args: Vec<String>,
        env: BTreeMap<OsString, OsString>,
    },
    Http {
        url: Url,
        headers: BTreeMap<String, String>,
        network: Network,
    },
}

impl Recipe {
    pub fn of(config: &Config, name: &str) -> Self {
        let transport = Transport::of(config, &config.settings.mcp.servers[name]);
        Self { name: name.to_owned(), project: config.project.clone(), transport }
    }
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
            && self.project.identity() == other.project.identity()
            && self.transport == other.transport
    }
}

impl Transport {
    fn of(config: &Config, settings: &McpServer) -> Fallible<Self> {
        match (settings.transport.as_deref(), &settings.command, &settings.url) {
            (Some(kind @ ("sse" | "ws")), ..) => {
                Err(format!("type {kind} is not supported; use stdio or Streamable HTTP"))
            }
            (_, Some(program), None) => {
                let inherit =
                    |name: &&str| Some((name.into(), config.launch.env.get(name)?.into()));
                let mut env: BTreeMap<_, _> = INHERITED.iter().filter_map(inherit).collect();
                env.extend(settings.env.iter().map(|(name, value)| (name.into(), value.into())));
                Ok(Self::Stdio { program: program.clone(), args: settings.args.clone(), env })
            }
            (_, None, Some(url)) => {
                let url =
                    Url::parse(url).map_err(|error| format!("its url is not valid: {error}"))?;
                let network = web::network_to(config, &url);
                Ok(Self::Http { url, headers: settings.headers.clone(), network })
            }
            _ => Err("it needs either a command or a url".to_owned()),
        }
    }
}
