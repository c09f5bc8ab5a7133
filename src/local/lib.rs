//! A small model that runs in this process, so that the first command needs no key.
//!
//! [`setup`] downloads and quantises it once. [`worker`] then runs it on a thread of its own.
//! Beside it, [`labeller`] classifies short messages.

mod attention;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod convert;
mod encoder;
mod error;
mod gguf;
mod grammar;
mod hub;
mod labeller;
mod llama;
mod matrix;
mod model;
mod prefixes;
mod prompt;
mod request;
mod sampler;
mod setup;
mod shelf;
mod vector;
mod vocabulary;
mod worker;
mod writer;

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use self::error::{Error, Result};
use self::labeller::Labeller;
use self::model::Model;
pub use self::request::{Labelling, Request, Schema, Tools};
use self::setup::{Setup, Stage, is_name};
use self::shelf::Shelf;
use self::worker::Worker;
use reyn_host::config::Config;
use reyn_host::threads;
use reyn_protocol::Sink;
use reyn_protocol::{Language, ModelReply, lock};

const SMOL: &str = "builtin/HuggingFaceTB/SmolLM2-1.7B-Instruct";
/// It is larger and slower, and knows Japanese.
const GRANITE: &str = "builtin/ibm-granite/granite-3.3-2b-instruct";

/// The most positions that any model is run with. One with fewer has its prompts shortened further.
pub const CONTEXT: usize = 8192;

pub struct Builtin {
    config: Arc<Config>,
    loaded: Arc<Loaded>,
}

/// The models in memory, whichever configuration asked for them.
#[derive(Default)]
pub struct Loaded {
    workers: Mutex<HashMap<Origin, Arc<OnceCell<Worker>>>>,
    /// `None` once it has failed to be set up.
    labeller: OnceCell<Option<Arc<Labeller>>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Origin {
    Hub(String),
    /// By device and inode, so that a renamed project loads no second copy.
    File(Option<(u64, u64)>),
}

/// The `params` of a model that apply here.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default)]
struct Options {
    temperature: f32,
    #[serde(alias = "max_completion_tokens")]
    max_tokens: usize,
    /// Whether the embedding model may classify.
    embedding: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { temperature: 0.2, max_tokens: 1024, embedding: true }
    }
}

enum Source<'a> {
    Hub(Setup<'a>),
    File(PathBuf),
}

impl Builtin {
    pub fn new(config: &Arc<Config>, loaded: &Arc<Loaded>) -> Self {
        Self { config: config.clone(), loaded: loaded.clone() }
    }

    pub fn default_model(&self) -> &'static str {
        let names_japanese = |setting: &str| {
            Language::of(Some(setting)) == Language::Japanese
                || ["japanese", "日本語"].contains(&setting.trim().to_lowercase().as_str())
        };
        let setting = self.config.settings.output_language.as_deref();
        let is_japanese =
            setting.map_or(self.config.launch.flags.has_japanese_locale, names_japanese);
        if is_japanese { GRANITE } else { SMOL }
    }

    /// Refuses a name that is neither `builtin/OWNER/NAME` nor `local/PATH`.
    pub fn check(&self, model: &str) -> std::result::Result<(), String> {
        self.source(model).map(drop)
    }

    /// What `models` are known still to have to download. Makes no request.
    pub fn download_bytes(
        &self,
        models: &[(String, Map<String, Value>)],
        classifies: bool,
    ) -> Option<u64> {
        let names: BTreeSet<_> = models.iter().map(|(model, _)| model).collect();
        let own = names.into_iter().filter_map(|model| match self.source(model).ok()? {
            Source::Hub(setup) => Some(setup),
            Source::File(_) => None,
        });
        let labels = models.iter().any(|(model, params)| self.has_labeller(model, params));
        let encoder = (classifies && labels && !self.loaded.labeller.initialized())
            .then(|| Setup::new(&self.config, encoder::REPO));
        Some(own.chain(encoder).map(|setup| setup.download_bytes()).sum())
            .filter(|bytes| *bytes > 0)
    }

    /// Whoever names a model of their own gets no download beside it.
    fn has_labeller(&self, model: &str, params: &Map<String, Value>) -> bool {
        matches!(self.source(model), Ok(Source::Hub(setup)) if setup.is_offered())
            && Options::read(params).is_ok_and(|options| options.embedding)
    }

    /// Without it the language model classifies, so a model that is here works offline.
    async fn labeller(
        &self,
        model: &str,
        params: &Map<String, Value>,
        sink: &Sink,
    ) -> Option<Arc<Labeller>> {
        let start = async || {
            let labeller = Setup::new(&self.config, encoder::REPO).labeller(sink).await;
            let warn = |error: &Error| tracing::warn!("cannot set up {}: {error}", encoder::REPO);
            labeller.inspect_err(warn).ok().map(Arc::new)
        };
        self.has_labeller(model, params)
            .then_some(&self.loaded.labeller)?
            .get_or_init(start)
            .await
            .clone()
    }

    async fn label(
        &self,
        model: &str,
        params: &Map<String, Value>,
        request: &Request,
        sink: &Sink,
    ) -> Option<ModelReply> {
        let labelling = request.labelling.clone()?;
        let labeller = self.labeller(model, params, sink).await?;
        let answer = blocking(move |_| labeller.answer(&labelling)).await;
        let answer =
            answer.inspect_err(|error| tracing::warn!("{} failed: {error}", encoder::REPO));
        let (text, model) =
            (Value::from(answer.ok()??).to_string().into(), format!("builtin/{}", encoder::REPO));
        Some(ModelReply { model, text, ..ModelReply::default() })
    }

    /// Sets the model up and loads it if need be. Dropping the future cancels any of that.
    pub async fn complete(
        &self,
        model: &str,
        params: &Map<String, Value>,
        request: Request,
        sink: &Sink,
    ) -> std::result::Result<ModelReply, String> {
        let options =
            Options::read(params).map_err(|cause| format!("the params of {model}: {cause}"))?;
        if let Some(reply) = self.label(model, params, &request, sink).await {
            return Ok(reply);
        }
        let worker = self.worker(model, sink).await?;
        let reply = worker.complete(request, options, sink.clone()).await;
        let reply = reply.map_err(|cause| format!("{model} failed: {cause}"))?;
        Ok(ModelReply { model: model.to_owned(), ..reply })
    }

    /// Sets the model up and loads it ahead of its first call.
    pub async fn prepare(
        &self,
        model: &str,
        params: &Map<String, Value>,
        sink: &Sink,
    ) -> std::result::Result<(), String> {
        self.worker(model, sink).await?;
        self.labeller(model, params, sink).await;
        Ok(())
    }

    async fn worker(&self, model: &str, sink: &Sink) -> std::result::Result<Worker, String> {
        let origin = match self.source(model)? {
            Source::Hub(_) => Origin::Hub(model.to_owned()),
            Source::File(path) => Origin::File(path.metadata().ok().map(|it| (it.dev(), it.ino()))),
        };
        let cell = lock(&self.loaded.workers).entry(origin).or_default().clone();
        cell.get_or_try_init(|| self.start(model, sink)).await.cloned()
    }

    async fn start(&self, model: &str, sink: &Sink) -> std::result::Result<Worker, String> {
        let (path, shelf, advice) = match self.source(model)? {
            Source::File(path) => (
                path,
                None,
                "local/PATH takes a GGUF file of a Llama or Granite chat model, such as SmolLM2",
            ),
            Source::Hub(setup) => {
                let path = setup.finish(sink).await.map_err(|cause| match cause {
                    Error::Io(_) => {
                        format!("cannot set up {model} in {}: {cause}", setup.folder.display())
                    }
                    _ => format!("cannot set up {model}: {cause}"),
                })?;
                (path, Some(Shelf::new(setup.prompt_folder())), "Delete it to have it set up again")
            }
        };
        Stage::new(format!("Loading {model}"), sink).report(0, 0);
        let file = path.clone();
        let worker = blocking(move |check| Worker::start(Model::load(&file, check)?, shelf)).await;
        worker.map_err(|cause| format!("cannot load {}: {cause}. {advice}", path.display()))
    }

    fn source<'a>(&'a self, model: &'a str) -> std::result::Result<Source<'a>, String> {
        let is_repo =
            |repo: &str| repo.split_once('/').is_some_and(|(a, b)| is_name(a) && is_name(b));
        match model.split_once('/') {
            Some(("builtin", repo)) if is_repo(repo) => {
                Ok(Source::Hub(Setup::new(&self.config, repo)))
            }
            Some(("local", path)) if !path.is_empty() => {
                Ok(Source::File(match path.strip_prefix("~/") {
                    Some(path) => self.config.user.home.join(path),
                    None => self.config.project.root().join(path),
                }))
            }
            _ => Err(format!(
                "{model:?} is no built-in model; write builtin/OWNER/NAME, as in {SMOL}, \
                 or local/PATH for a GGUF file"
            )),
        }
    }
}

impl Options {
    fn read(params: &Map<String, Value>) -> std::result::Result<Self, String> {
        let options: Self = serde_path_to_error::deserialize(params).map_err(|e| e.to_string())?;
        if options.max_tokens == 0 || !(0.0..=2.0).contains(&options.temperature) {
            return Err("max_tokens must be at least 1, and temperature from 0 to 2".to_owned());
        }
        Ok(options)
    }
}

/// Runs `work` off the runtime. Its argument starts to fail once this future is dropped.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancel = CancellationToken::new();
    let _guard = cancel.clone().drop_guard();
    let check = move || if cancel.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) };
    threads::start(move || work(&check)).await.map_err(Error::from_library)?
}
