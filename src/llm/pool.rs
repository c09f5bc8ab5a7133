//! What the configurations in one process share. It holds no key.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use super::dialect::Dialect;
use super::endpoint::Endpoint;
use super::network::Network;
use super::provider::{OLLAMA, is_loopback};
use super::server::Server;
use super::{builtin, lock};
use crate::config::ModelSettings;
use crate::protocol::Launch;

#[derive(Default)]
pub struct Pool {
    /// Through another proxy, an address may be another server, or none.
    servers: Mutex<HashMap<(String, Network), Arc<Server>>>,
    learnt: Mutex<HashMap<Usage, Arc<Mutex<Learnt>>>>,
    pub(super) loaded: Arc<builtin::Loaded>,
}

/// A model as it is used. What is refused depends on `params`, and a context is learnt only
/// below the one that is set.
#[derive(PartialEq, Eq, Hash)]
struct Usage {
    origin: String,
    provider: Option<&'static str>,
    params: serde_json::Map<String, serde_json::Value>,
    context: Option<usize>,
}

pub struct Learnt {
    pub dialect: Dialect,
    /// From the configuration or from the server.
    pub context: Option<usize>,
    /// The model's size, once its server has been asked.
    pub parameters: Arc<OnceCell<Option<f64>>>,
}

impl Pool {
    pub(super) fn server(&self, endpoint: &Endpoint, launch: &Launch) -> Arc<Server> {
        let mut network = Network::of(launch);
        if endpoint.url.scheme() == "http" {
            network = network.without_tls();
        }
        if is_loopback(&endpoint.url) {
            network = network.without_proxy();
        }
        let key = (endpoint.to_string(), network.clone());
        let new = || Arc::new(Server::new(&endpoint.url, network));
        Arc::clone(lock(&self.servers).entry(key).or_insert_with(new))
    }

    pub(super) fn learnt(
        &self,
        origin: &str,
        endpoint: &Endpoint,
        settings: &ModelSettings,
    ) -> Arc<Mutex<Learnt>> {
        let (provider, context) = (endpoint.provider.map(|it| it.name), settings.context);
        let usage =
            Usage { origin: origin.to_owned(), provider, params: settings.params.clone(), context };
        let dialect = Dialect {
            describes_schema: endpoint.provider.is_some_and(|provider| provider.ignores_schema),
            is_ollama: provider == Some(OLLAMA),
            ..Dialect::default()
        };
        let new = || Arc::new(Mutex::new(Learnt { dialect, context, parameters: Arc::default() }));
        Arc::clone(lock(&self.learnt).entry(usage).or_insert_with(new))
    }
}
