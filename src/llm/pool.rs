//! What the configurations in one process share. It holds no key.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use super::catalogue::CatalogueCache;
use super::dialect::{ApiChoice, Dialect};
use super::endpoint::Endpoint;
use super::provider::{ANTHROPIC, Hosting, OLLAMA};
use super::server::ModelServer;
use super::survey::ModelReport;
use super::{in_process, lock};
use reyn_host::config::{CatalogueSource, Config, MediaKind, ModelSettings, Reasoning};
use reyn_host::network::{Network, is_loopback};
use reyn_protocol::{Api, Launch, ToolSpec};

#[derive(Default)]
pub struct ModelPool {
    /// Through another proxy, an address may be another server, or none.
    servers: Mutex<HashMap<(String, Network), Arc<ModelServer>>>,
    learnt: Mutex<HashMap<Usage, Arc<Mutex<Learnt>>>>,
    catalogues: Mutex<HashMap<CatalogueSource, Arc<CatalogueCache>>>,
    pub(super) loaded: Arc<in_process::Loaded>,
}

/// A model as it is used. What is refused depends on `params`, and a context is learnt only
/// below the one that is set.
#[derive(PartialEq, Eq, Hash)]
struct Usage {
    origin: String,
    provider: Option<&'static str>,
    params: serde_json::Map<String, serde_json::Value>,
    context: Option<usize>,
    api: Option<Api>,
    reasoning: Option<Reasoning>,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
pub struct Learnt {
    pub dialect: Dialect,
    /// From the configuration or from the server.
    pub context: Option<usize>,
    pub report: Arc<OnceCell<ModelReport>>,
    /// Set once Ollama has been asked to load the model.
    pub loading: Arc<OnceCell<()>>,
    /// The server drops what does not fit, and says nothing.
    pub cuts_silently: bool,
    /// Ollama has said with which context it has loaded the model.
    pub knows_loaded_context: bool,
    /// In tokens, as the server has counted it.
    pub longest_prompt: usize,
    /// Of the last reply, for a model whose server alone knows its price.
    pub dollars_per_token: Option<f64>,
    pub media: Option<Vec<MediaKind>>,
    pub refused_tools: Vec<ToolSpec>,
    pub has_replied: bool,
    /// The server has failed a survey. It is asked once more, after it has given a reply.
    pub is_unsurveyed: bool,
}

impl Learnt {
    pub fn note_reply(&mut self, dialect: Dialect, usage: reyn_protocol::Usage) {
        self.dialect.learn(dialect);
        self.dollars_per_token = Some(usage.dollars.unwrap_or(0.0) / usage.counted().max(1) as f64);
        (self.has_replied, self.is_unsurveyed) = (true, false);
    }
}

impl ModelPool {
    pub(super) fn server(&self, endpoint: &Endpoint, launch: &Launch) -> Arc<ModelServer> {
        let network = Network::of(launch).toward(&endpoint.url);
        let key = (endpoint.to_string(), network.clone());
        let new = || Arc::new(ModelServer::new(&endpoint.url, network));
        Arc::clone(lock(&self.servers).entry(key).or_insert_with(new))
    }

    pub(super) fn learnt(
        &self,
        origin: &str,
        endpoint: &Endpoint,
        settings: &ModelSettings,
    ) -> Arc<Mutex<Learnt>> {
        let ModelSettings { context, api, reasoning, ref params, .. } = *settings;
        let provider = endpoint.provider.map(|provider| provider.name);
        let usage = Usage {
            origin: origin.to_owned(),
            provider,
            params: params.clone(),
            context,
            api,
            reasoning,
        };
        let dialect = first_dialect(endpoint, settings);
        let new = || Arc::new(Mutex::new(Learnt { dialect, context, ..Learnt::default() }));
        Arc::clone(lock(&self.learnt).entry(usage).or_insert_with(new))
    }

    /// The public catalogue is not asked about what the user runs.
    pub(super) fn catalogue(
        &self,
        endpoint: &Endpoint,
        config: &Config,
    ) -> Option<Arc<CatalogueCache>> {
        let runs_models = (endpoint.provider).is_some_and(|provider| {
            provider.hosting == Hosting::Local && provider.name != "litellm"
        });
        let is_public = !runs_models && !is_loopback(&endpoint.url);
        let source = config.catalogue().filter(|source| is_public || source.is_own())?;
        let new = || Arc::new(CatalogueCache::new(source.clone()));
        Some(Arc::clone(lock(&self.catalogues).entry(source.clone()).or_insert_with(new)))
    }
}

fn first_dialect(endpoint: &Endpoint, settings: &ModelSettings) -> Dialect {
    let api = settings.api.unwrap_or_else(|| endpoint.usual_api(settings));
    Dialect {
        api,
        route: if settings.api.is_some() { ApiChoice::Set } else { ApiChoice::Usual },
        reasoning: settings.reasoning,
        has_effort_param: settings.params.contains_key("reasoning_effort"),
        describes_schema: match api {
            // Few of those who copy this API enforce a schema.
            Api::Messages => !endpoint.is_of(ANTHROPIC),
            _ => endpoint.provider.is_some_and(|provider| provider.ignores_schema),
        },
        is_ollama: endpoint.is_of(OLLAMA),
        reasoning_content: endpoint.is_of("deepseek").then_some(true),
        ..Dialect::default()
    }
}
