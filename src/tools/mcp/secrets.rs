//! Keeping a server's keys out of what it says.

use std::collections::BTreeSet;

use serde_json::Value;
use url::Url;

use crate::config::{Config, McpServer};

/// A shorter value is no key, and hiding it would garble every line.
const SHORTEST: usize = 4;

#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Any value of `env` or `headers` may be one, and so may whatever `${…}` brought in.
    pub fn of(config: &Config, server: &McpServer) -> Self {
        let env = &config.launch.env;
        let texts = || server.args.iter().chain(&server.url);
        let values = || server.env.values().chain(server.headers.values());
        let expanded = config.variables.iter().filter_map(|name| env.text(name));
        let expanded =
            expanded.filter(|value| texts().chain(values()).any(|it| it.contains(value)));
        let mut secrets = Self::default();
        values().map(String::as_str).chain(expanded).for_each(|value| secrets.add(value));
        let credentials = server.headers.values().filter_map(|it| it.split_whitespace().last());
        credentials.for_each(|value| secrets.add(value));

        let proxies = env.iter().filter_map(|(name, value)| {
            name.to_str()?.to_uppercase().ends_with("_PROXY").then(|| value.to_str())?
        });
        let addresses = texts().chain(values()).map(String::as_str).chain(proxies);
        for url in addresses.filter_map(|text| Url::parse(text).ok()) {
            url.password().into_iter().chain(url.query()).for_each(|part| secrets.add(part));
        }
        secrets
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
