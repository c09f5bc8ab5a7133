//! `reyn mcp add`.

use clap::{Args, ValueEnum};
use reqwest::header::{HeaderName, HeaderValue};
use serde_json::{Map, Value, json};

use super::Scope;
use crate::cli::{Failure, Output, output};
use reyn_host::config::Config;
use reyn_protocol::text;

pub const EXAMPLES: &str = "\
Examples:
  reyn mcp add tracker https://example.com/mcp
  reyn mcp add tracker https://example.com/mcp --header 'Authorization: Bearer ${TOKEN}'
  reyn mcp add files --scope user -- npx -y @modelcontextprotocol/server-filesystem .
  reyn mcp add db --env 'PASSWORD=${DB_PASSWORD}' -- ./server --read-only";

#[derive(Debug, Args)]
pub struct Add {
    /// Its tools are called `mcp__NAME__TOOL`
    name: String,
    /// Its address, or its command. Put -- before a command that has options
    #[arg(value_name = "URL|COMMAND", required = true)]
    words: Vec<String>,
    /// A variable for the command; NAME alone passes on yours, whenever it starts
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// A header for each request to the address
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Where it is saved
    #[arg(short, long, default_value = "project")]
    scope: Scope,
    /// [default: http for an address, and else stdio]
    #[arg(short, long)]
    transport: Option<Transport>,
    /// For a login server with which reyn cannot register itself
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The port of that client's http://localhost:PORT/callback
    #[arg(long, value_name = "PORT")]
    callback_port: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Transport {
    Stdio,
    Http,
    Sse,
}

impl Add {
    pub fn run(self, config: &Config, output: Output) -> Result<(), Failure> {
        let (name, server) = (&self.name, self.entry().map_err(Failure::Usage)?);
        let (file, variables) = config.add_server(self.scope.into(), name, server)?;
        let file = file.to_string_lossy();
        let now = Config::load(config.project.clone(), config.launch.clone(), false)?;
        let mut warnings = now.warnings;
        warnings.retain(|warning| !config.warnings.contains(warning));
        output::warn(&warnings);
        if !variables.is_empty() {
            Output::note(&format!(
                "{file} may be shared, so it only names {}. The values are saved in your data \
                 folder; anyone else sets those variables.",
                text::list(variables)
            ));
        }
        let line = format!("Added {name} to {file}. Try it with `reyn mcp list`.");
        Ok(output.item(&json!({"name": name, "file": file}), &line)?)
    }

    /// As other clients write it. An error repeats no value, which may be a key.
    fn entry(&self) -> Result<Value, String> {
        let is_plain = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if !(self.name.starts_with(char::is_alphanumeric) && self.name.chars().all(is_plain)) {
            return Err(
                "the server's name comes first, and has only letters, digits, _, - and .".into()
            );
        }
        let (first, rest) = self
            .words
            .split_first()
            .filter(|it| !it.0.trim().is_empty())
            .ok_or("the command is empty")?;
        let is_remote = match self.transport {
            Some(transport) => transport != Transport::Stdio,
            None => first.contains("://"),
        };
        let mut entry =
            if is_remote { self.remote(first, rest) } else { self.command(first, rest) }?;
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|_, value| value.as_object().is_none_or(|it| !it.is_empty()));
        }
        Ok(entry)
    }

    fn command(&self, program: &str, args: &[String]) -> Result<Value, String> {
        if !self.header.is_empty() || self.client_id.is_some() || self.callback_port.is_some() {
            return Err("--header and the login options are for a server whose address starts \
                with http:// or https://; a command takes --env"
                .into());
        }
        let variable = |given: &String| {
            let (name, value) = match given.split_once('=') {
                Some((name, value)) => (name, value.to_owned()),
                None => (given.as_str(), format!("${{{given}}}")),
            };
            let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            is_name.then(|| (name.to_owned(), value.into())).ok_or("--env takes NAME=VALUE")
        };
        let env: Map<_, _> = self.env.iter().map(variable).collect::<Result<_, _>>()?;
        Ok(json!({"type": "stdio", "command": program, "args": args, "env": env}))
    }

    fn remote(&self, url: &str, rest: &[String]) -> Result<Value, String> {
        let is_web = |url: url::Url| matches!(url.scheme(), "http" | "https");
        if !(url.contains("${") || url::Url::parse(url).is_ok_and(is_web)) {
            return Err("the address must be a URL that starts with http:// or https://".into());
        }
        if !rest.is_empty() || !self.env.is_empty() {
            return Err("a server at an address takes --header, but no arguments or --env".into());
        }
        let header = |given: &String| {
            let (name, value) = given.split_once([':', '='])?;
            let (name, value) = (name.trim(), value.trim());
            name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok())?;
            Some((name.to_owned(), value.into()))
        };
        let headers: Option<Map<_, _>> = self.header.iter().map(header).collect();
        let headers = headers.ok_or("--header takes 'NAME: VALUE', on one line")?;
        let mut oauth = Map::new();
        oauth.extend(self.client_id.as_deref().map(|id| ("clientId".to_owned(), id.into())));
        oauth.extend(self.callback_port.map(|port| ("callbackPort".to_owned(), port.into())));
        let kind = if self.transport == Some(Transport::Sse) { "sse" } else { "http" };
        Ok(json!({"type": kind, "url": url, "headers": headers, "oauth": oauth}))
    }
}
