//! One model behind HTTP.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::call_options::CallFailure;
use super::catalogue::CatalogueCache;
use super::dialect::Dialect;
use super::endpoint::Endpoint;
use super::lock;
use super::outage::Outages;
use super::pool::{Learnt, ModelPool};
use super::server::ModelServer;
use reyn_host::clock::Moment;
use reyn_host::config::{Config, LlmLimits, ModelSettings};
use reyn_host::network::Network;

pub struct RemoteModel {
    /// As configured, and as shown to the operator.
    pub label: String,
    pub endpoint: Endpoint,
    /// As the endpoint knows it.
    pub name: String,
    pub origin: String,
    pub settings: ModelSettings,
    pub limits: LlmLimits,
    pub server: Arc<ModelServer>,
    pub outages: Outages,
    /// When this configuration first asked for the model.
    pub first_needed: Moment,
    pub learnt: Arc<Mutex<Learnt>>,
    pub catalogue: Option<(Arc<CatalogueCache>, Network)>,
    /// Until when its fallback stands in, and why.
    pub rest: Mutex<Option<(Instant, CallFailure)>>,
}

impl RemoteModel {
    pub fn new(
        settings: &ModelSettings,
        config: &Config,
        pool: &ModelPool,
    ) -> Result<Self, String> {
        let (mut endpoint, name) = Endpoint::of(settings, &config.launch.env)?;
        endpoint.secrets.known_to_tools = Some(Arc::clone(&config.secrets));
        let own_fields = ["model", "messages", "tools"];
        if let Some(field) = own_fields.iter().find(|field| settings.params.contains_key(**field)) {
            return Err(format!(
                "params of {name} cannot set {field}, which reyn fills in; remove it"
            ));
        }
        let origin = format!("{name}@{endpoint}");
        let server = pool.server(&endpoint, &config.launch);
        Ok(Self {
            label: settings.model.trim().to_owned(),
            name: name.to_owned(),
            settings: settings.clone(),
            limits: config.settings.limits.llm.clone(),
            outages: server.outages(&endpoint.account(), name),
            server,
            first_needed: Moment::now(),
            catalogue: (pool.catalogue(&endpoint, config))
                .map(|shelf| (shelf, Network::of(&config.launch))),
            rest: Mutex::default(),
            learnt: pool.learnt(&origin, &endpoint, settings),
            origin,
            endpoint,
        })
    }

    pub fn recall_answer(&self, origins: &BTreeSet<String>) {
        if origins.contains(&self.origin) {
            self.server.note_answer();
        }
    }

    pub fn provider(&self) -> Option<&'static str> {
        self.endpoint.provider.map(|provider| provider.name)
    }

    pub fn dialect(&self) -> Dialect {
        lock(&self.learnt).dialect
    }
}
