//! Model calls: providers, retries and the built-in model, behind one method.

mod api;
mod attempt;
mod call_options;
mod calling;
mod catalogue;
mod cost;
mod dialect;
mod echo;
mod endpoint;
mod events;
mod explain;
mod fallback;
mod fault;
mod first_call;
pub mod fit;
mod halves;
mod http;
#[cfg_attr(not(feature = "builtin-model"), path = "no_builtin.rs")]
mod in_process;
mod listing;
mod media;
mod meter;
mod offers;
mod outage;
mod outage_wait;
mod pool;
mod profile;
mod provider;
mod remedy;
mod remote;
mod reply;
mod request;
mod secrets;
mod server;
mod silent_cut;
mod survey;
#[cfg(test)]
mod tests;
mod think;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

pub use api::title as api_title;
pub use dialect::Structure;
pub use meter::Watcher;
pub use offers::BuiltinOffer;
pub use pool::ModelPool;
pub use request::{Labelling, Message, ReplySchema, Request};

use self::call_options::CallFailure;
use self::call_options::CallOptions;
use self::cost::Tokens;
use self::in_process::Builtin;
use self::media::MediaLimits;
use self::meter::Meter;
use self::provider::DEFAULT_CONTEXT;
use self::remote::RemoteModel;
use reyn_host::config::{CLASSES, Config, ModelSettings};
use reyn_protocol::lock;
use reyn_protocol::{Media, ModelReply, Sink, Tier, Usage};

const HAS_BUILTIN: bool = cfg!(feature = "builtin-model");
/// What a reply is taken to cost, in tokens, before any like it has been seen.
const LIKELY_REPLY: u64 = 4096;

/// Each message says what happened and what to do, and never holds a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LlmError {
    /// Quota or credit is used up, so the work should pause rather than fail.
    #[error("{0}")]
    Quota(String),
    #[error("{0}")]
    Failed(String),
}

/// The models as one configuration names them, with its keys and limits.
pub struct Models {
    config: Arc<Config>,
    pool: Arc<ModelPool>,
    builtin: Builtin,
    remotes: Mutex<Vec<Arc<RemoteModel>>>,
    notices: Mutex<Vec<String>>,
}

enum Target {
    Builtin(String, Map<String, Value>),
    Remote(Arc<RemoteModel>),
}

impl Target {
    async fn refusal_of(&self, media: &Media) -> Option<String> {
        match self {
            Self::Remote(remote) => remote.refusal_of(media).await,
            Self::Builtin(model, _) => MediaLimits::of_text_only(model).refusal_of(media),
        }
    }

    /// The first refusal of a file that `request` cannot do without.
    async fn refusal_of_attached(&self, request: &Request) -> Option<String> {
        for file in request.attached_files() {
            if let Some(refusal) = self.refusal_of(file).await {
                return Some(refusal);
            }
        }
        None
    }
}

impl Models {
    /// Does no I/O, and loads no certificates.
    pub fn new(config: &Arc<Config>, pool: &Arc<ModelPool>) -> Self {
        Self {
            config: Arc::clone(config),
            pool: Arc::clone(pool),
            builtin: Builtin::new(config, &pool.loaded),
            remotes: Mutex::default(),
            notices: Mutex::default(),
        }
    }

    /// Refuses a name that is neither a class nor a usable `provider/name`.
    pub fn check(&self, model: &str) -> Result<(), String> {
        self.target(Some(model))?;
        // A fallback that lacks its key would otherwise be found out only in an outage.
        let mut fallbacks = self.chain(Some(model)).into_iter().skip(1);
        let usable = fallbacks.try_for_each(|fallback| self.target_of(Some(&fallback)).map(drop));
        usable.map_err(|problem| {
            format!("the fallback of {} cannot be used: {problem}", self.name(Some(model)))
        })
    }

    /// The context size in tokens, for budgeting a prompt. `None` is the default model.
    pub fn context(&self, model: Option<&str>) -> usize {
        match self.target(model) {
            Ok(Target::Builtin(..)) => in_process::CONTEXT,
            Ok(Target::Remote(remote)) => remote.context(),
            Err(_) => DEFAULT_CONTEXT,
        }
    }

    /// What the settings say, or else what follows from the model's size. It may ask the server.
    pub async fn tier(&self, model: Option<&str>) -> Tier {
        match self.remote(model) {
            Some(remote) => remote.tier().await,
            None => self.settings(model).and_then(|settings| settings.tier).unwrap_or(Tier::Small),
        }
    }

    /// A sentence that names the file, if it is too large or of a kind that the model does not take.
    pub async fn refusal_of(&self, model: Option<&str>, media: &Media) -> Option<String> {
        self.target(model).ok()?.refusal_of(media).await
    }

    /// Of the calls so far: the models that stood in, and what was left out to get a reply.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.notices))
    }

    /// One whole reply, after any retries and fallbacks. Messages are shortened to fit the context,
    /// with a note. With a schema, `text` is the JSON alone, without fences; the caller validates it.
    /// Dropping the future cancels the call.
    pub async fn complete(&self, request: &Request, sink: &Sink) -> Result<ModelReply, LlmError> {
        self.complete_watched(request, sink, &drop).await
    }

    /// What broken streams have cost is added to the reply. If none comes, `watcher` has been told.
    ///
    /// It is boxed so that it is compiled only in this crate, and no caller's future grows by its size.
    pub fn complete_watched<'a>(
        &'a self,
        request: &'a Request,
        sink: &'a Sink,
        watcher: Watcher<'a>,
    ) -> BoxFuture<'a, Result<ModelReply, LlmError>> {
        Box::pin(async move {
            let started = Instant::now();
            let meter = Meter::new(watcher);
            let mut reply = self.ask_in_turn(request, sink, &meter).await?;
            reply.add_earlier(meter.lost());
            Ok(ModelReply { duration_ms: started.elapsed().as_millis() as u64, ..reply })
        })
    }

    /// What a call is likely to cost, by its prompt's tokens and those of them that are cached.
    pub fn forecast(&self, model: Option<&str>, input: u64, cached: u64) -> Usage {
        let tokens = Tokens { input, cached, output: LIKELY_REPLY, ..Tokens::default() };
        self.remote(model).map_or(tokens.priced(None), |remote| remote.forecast(tokens))
    }

    async fn ask(
        &self,
        settings: Option<&ModelSettings>,
        request: &Request,
        options: CallOptions<'_>,
        sink: &Sink,
    ) -> Result<ModelReply, CallFailure> {
        let target = self.target_of(settings).map_err(LlmError::Failed)?;
        if let Some(refusal) = target.refusal_of_attached(request).await {
            return Err(LlmError::Failed(refusal).into());
        }
        match target {
            Target::Remote(remote) => Box::pin(remote.complete(request, options, sink)).await,
            Target::Builtin(model, params) => {
                let (model, params) = (&model, &params);
                let ask = |mut request: Request, sink| async move {
                    let budget = fit::budget(&request, in_process::CONTEXT);
                    let messages = MediaLimits::of_text_only(model).admit(&request.messages, false);
                    request.messages = messages.into_owned();
                    if let Some(refusal) = fit::refusal(&request, model, in_process::CONTEXT) {
                        return Err(LlmError::Failed(refusal));
                    }
                    request.messages = fit::fit(&request, budget).into_owned();
                    let reply = in_process::complete(&self.builtin, model, params, request, &sink);
                    let mut reply = reply.await.map_err(LlmError::Failed)?;
                    if let Some((thoughts, answer)) = think::split_at_closing_tag(&reply.text) {
                        (reply.reasoning, reply.text) = (thoughts.into(), answer.into());
                    }
                    Ok::<_, LlmError>(reply)
                };
                Ok(Box::pin(first_call::complete(request, sink, ask)).await?)
            }
        }
    }

    /// `origins` are those of recorded replies. A server that gave one, also to an earlier process,
    /// is at the right address, so it is waited for when it cannot be reached.
    pub fn recall_answers(&self, model: Option<&str>, origins: &BTreeSet<String>) {
        self.remote(model).inspect(|remote| remote.recall_answer(origins));
    }

    /// Whether the user has named any model. If not, the built-in one answers.
    pub fn is_configured(&self) -> bool {
        self.settings(None).is_some()
    }

    /// The model that a class stands for. `None` is the default model.
    pub fn name(&self, model: Option<&str>) -> String {
        self.settings(model).map_or_else(
            || self.builtin.default_model().to_owned(),
            |settings| settings.model.clone(),
        )
    }

    /// Where a model is served, without credentials. `None` is in this process.
    pub fn address(&self, model: Option<&str>) -> Option<String> {
        self.remote(model).map(|remote| remote.endpoint.to_string())
    }

    /// How a model has turned out to take a schema.
    pub fn structure(&self, model: Option<&str>) -> Structure {
        self.remote(model).map(|remote| remote.dialect().structure).unwrap_or_default()
    }

    pub fn is_builtin(&self) -> bool {
        matches!(self.target(None), Ok(Target::Builtin(..)))
    }

    /// In a word, what the default model knows, if it is built in.
    pub fn builtin_languages(&self) -> &'static str {
        match self.target(None) {
            Ok(Target::Builtin(model, _)) => languages_of(&model),
            _ => languages_of(self.builtin.default_model()),
        }
    }

    pub fn builtin_offer(&self) -> Option<BuiltinOffer> {
        let model = self.builtin.default_model();
        HAS_BUILTIN.then(|| BuiltinOffer {
            model: model.to_owned(),
            languages: languages_of(model),
            download_bytes: self.builtin.download_bytes(&[(model.to_owned(), Map::new())], true),
        })
    }

    /// The bytes that must be downloaded before every class can answer, in work that `classifies`
    /// a message or not.
    pub fn pending_download(&self, classifies: bool) -> Option<u64> {
        self.builtin.download_bytes(&self.in_process(), classifies)
    }

    /// Downloads and loads whatever a class runs in this process.
    pub async fn prepare(&self, sink: &Sink) -> Result<(), LlmError> {
        for (model, params) in self.in_process() {
            self.builtin.prepare(&model, &params, sink).await.map_err(LlmError::Failed)?;
        }
        Ok(())
    }

    fn in_process(&self) -> Vec<(String, Map<String, Value>)> {
        let in_process = |model| match self.target(model) {
            Ok(Target::Builtin(model, params)) => Some((model, params)),
            _ => None,
        };
        CLASSES.map(Some).into_iter().chain([None]).filter_map(in_process).collect()
    }

    /// `None` when nothing is configured for a class.
    fn settings(&self, model: Option<&str>) -> Option<Cow<'_, ModelSettings>> {
        let models = &self.config.settings.models;
        // With `/model`, a class becomes the default model, and any other name serves every class.
        let chosen = self.config.launch.flags.chosen.as_deref().map(str::trim);
        let default = chosen.unwrap_or(&self.config.settings.model);
        let name = match model {
            Some(class)
                if CLASSES.contains(&class) && chosen.is_some() && !CLASSES.contains(&default) =>
            {
                default
            }
            other => other.unwrap_or(default),
        };
        let name = if CLASSES.contains(&name) {
            let is_set = |name: &&str| models.contains_key(*name) || !CLASSES.contains(name);
            // Whoever leaves a model that is out of quota must not meet it in every label.
            let next = chosen.filter(|_| name == "light").unwrap_or("standard");
            [name, next, "standard", default, &self.config.settings.model]
                .into_iter()
                .find(is_set)?
        } else {
            name
        };
        Some(self.named(name))
    }

    /// A model that is written out in full keeps the key, price and address given for it.
    fn named(&self, name: &str) -> Cow<'_, ModelSettings> {
        let models = &self.config.settings.models;
        let known = models.get(name).or_else(|| models.values().find(|known| known.model == name));
        let bare =
            || Cow::Owned(ModelSettings { model: name.to_owned(), ..ModelSettings::default() });
        known.map_or_else(bare, Cow::Borrowed)
    }

    fn target(&self, model: Option<&str>) -> Result<Target, String> {
        self.target_of(self.settings(model).as_deref())
    }

    fn target_of(&self, settings: Option<&ModelSettings>) -> Result<Target, String> {
        let in_process = |model: &str, params: &Map<String, Value>| {
            self.builtin.check(model).map(|()| Target::Builtin(model.to_owned(), params.clone()))
        };
        let Some(settings) = settings else {
            return in_process(self.builtin.default_model(), &Map::new());
        };
        match (settings.model.split_once('/'), &settings.api_base) {
            (Some(("builtin" | "local", _)), None) => {
                return in_process(&settings.model, &settings.params);
            }
            (None, None) if settings.model == "builtin" => {
                return in_process(self.builtin.default_model(), &settings.params);
            }
            _ => {}
        }
        let mut remotes = lock(&self.remotes);
        if let Some(remote) = remotes.iter().find(|known| known.settings == *settings) {
            return Ok(Target::Remote(Arc::clone(remote)));
        }
        let remote = Arc::new(RemoteModel::new(settings, &self.config, &self.pool)?);
        remotes.push(Arc::clone(&remote));
        Ok(Target::Remote(remote))
    }

    fn remote(&self, model: Option<&str>) -> Option<Arc<RemoteModel>> {
        match self.target(model).ok()? {
            Target::Remote(remote) => Some(remote),
            Target::Builtin(..) => None,
        }
    }
}

fn languages_of(builtin: &str) -> &'static str {
    if builtin.contains("granite") { "multilingual" } else { "English" }
}
