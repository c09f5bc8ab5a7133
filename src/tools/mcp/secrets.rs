//! Keeping a server's keys out of what it says.

use std::collections::BTreeSet;

use serde_json::Value;
use url::Url;

use reyn_host::config::{Config, McpServer, is_key};

/// A shorter value is no key, and hiding it would garble every line.
const SHORTEST: usize = 4;

#[derive(Clone, Default)]
pub struct ServerSecrets(BTreeSet<String>);

impl ServerSecrets {
    /// Any value of `env` or `headers` may be one, and so may whatever `${…}` brought in.
    pub fn of(config: &Config, server: &McpServer) -> Self {
        let env = &config.launch.env;
        let texts = || server.args.iter().chain(&server.url);
        let values = || server.env.values().chain(server.headers.values());
        let expanded = config.variables.iter().filter_map(|name| env.text(name));
        let expanded =
            expanded.filter(|value| texts().chain(values()).any(|it| it.contains(value)));
        let mut secrets = Self::default();
        for value in values().map(String::as_str).chain(expanded) {
            secrets.add(value);
        }
        let credentials = server.headers.values().filter_map(|it| it.split_whitespace().last());
        for value in credentials {
            secrets.add(value);
        }

        let proxies = env.iter().filter_map(|(name, value)| {
            name.to_str()?.to_uppercase().ends_with("_PROXY").then(|| value.to_str())?
        });
        let addresses = texts().chain(values()).map(String::as_str).chain(proxies);
        for url in addresses.filter_map(|text| Url::parse(text).ok()) {
            for part in url.password().into_iter().chain(url.query()) {
                secrets.add(part);
            }
        }
        secrets
    }

    /// Those that are keys by their names. Only these are taken out of what the model reads, where a
    /// mistake would change its work.
    pub fn keys_of(config: &Config, server: &McpServer) -> Self {
        let texts = || {
            server
                .args
                .iter()
                .chain(&server.url)
                .chain(server.env.values())
                .chain(server.headers.values())
        };
        let expanded = config
            .variables
            .iter()
            .filter_map(|name| Some((name.as_str(), config.launch.env.text(name)?)));
        let expanded = expanded.filter(|(_, value)| texts().any(|it| it.contains(value)));
        let given = server.env.iter().chain(&server.headers);
        let given = given
            .filter_map(|(name, value)| Some((name.as_str(), value.split_whitespace().last()?)));
        let mut keys = Self::default();
        for (_, it) in given.chain(expanded).filter(|(name, value)| is_key(name, value)) {
            keys.add(it);
        }
        let addresses = texts().filter_map(|text| Url::parse(text).ok());
        let passwords = addresses.filter_map(|url| url.password().map(str::to_owned));
        for it in passwords.filter(|it| is_key("password", it)) {
            keys.add(&it);
        }
        keys
    }

    /// Also line by line, and as JSON would quote it.
    pub fn add(&mut self, secret: &str) {
        for line in secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST) {
            let quoted = Value::from(line).to_string();
            self.0.extend([line.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
        }
    }

    pub fn hide(&self, text: &str) -> String {
        // The longest first, since one may hold another.
        let mut found: Vec<_> = self.0.iter().filter(|secret| text.contains(*secret)).collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        found.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}
