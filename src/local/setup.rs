//! Gets a hub model from its name to a quantised file in the user's cache, once.
//!
//! One process at a time does the work, under a lock, in a folder of its own. The finished file is
//! renamed into place, so whoever finds it can use it, and whoever does not can carry on.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::blocking;
use super::convert::{Description, convert};
use super::encoder::{self, Encoder};
use super::error::{Error, Result, ensure};
use super::hub::{self, Hub};
use super::labeller::Labeller;
use reyn_host::config::Config;
use reyn_host::network::Network;
use reyn_protocol::Live;
use reyn_protocol::Sink;

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const TOKENIZER: &str = "tokenizer.json";
/// The weights of the models that reyn offers. Their size is stated before any request is made, so
/// that the operator can decline.
const OFFERED: [(&str, &[(&str, u64)]); 3] = [
    ("HuggingFaceTB/SmolLM2-1.7B-Instruct", &[(WEIGHTS, 3_422_777_952)]),
    (
        "ibm-granite/granite-3.3-2b-instruct",
        &[
            ("model-00001-of-00002.safetensors", 4_999_999_840),
            ("model-00002-of-00002.safetensors", 67_121_712),
        ],
    ),
    (encoder::REPO, &[(WEIGHTS, 470_641_600)]),
];

pub struct Setup<'a> {
    config: &'a Config,
    /// `OWNER/NAME`
    repo: &'a str,
    pub folder: PathBuf,
    /// Where Hugging Face's own tools keep their downloads. It is read and never written.
    shared: PathBuf,
}

impl<'a> Setup<'a> {
    pub fn new(config: &'a Config, repo: &'a str) -> Self {
        let folder =
            |name| config.launch.env.get(name).map(PathBuf::from).filter(|p| p.is_absolute());
        let cache = config.cache_home();
        let home = || folder("HF_HOME").unwrap_or_else(|| cache.join("huggingface"));
        let shared = folder("HF_HUB_CACHE").unwrap_or_else(|| home().join("hub"));
        let folder = cache.join("reyn/models").join(repo);
        Self { config, repo, folder, shared }
    }

    fn model_file(&self) -> PathBuf {
        self.folder.join("model.gguf")
    }

    /// For what the model has made of reyn's own prompts.
    pub fn prompt_folder(&self) -> PathBuf {
        self.folder.join("prompts")
    }

    fn work_folder(&self) -> PathBuf {
        self.folder.join("download")
    }

    fn shared_file(&self, file: &str) -> Option<PathBuf> {
        let model = self.shared.join(format!("models--{}", self.repo.replace('/', "--")));
        let commit = fs::read_to_string(model.join("refs/main")).ok()?;
        Some(model.join("snapshots").join(commit).join(file)).filter(|path| path.exists())
    }

    fn offered_weights(&self) -> Option<&'static [(&'static str, u64)]> {
        OFFERED.into_iter().find_map(|(repo, files)| (repo == self.repo).then_some(files))
    }

    pub fn is_offered(&self) -> bool {
        self.offered_weights().is_some()
    }

    /// What is known to be left.
    pub fn download_bytes(&self) -> u64 {
        let files = self.offered_weights().filter(|_| !self.model_file().exists());
        let absent =
            files.into_iter().flatten().filter(|(file, _)| self.shared_file(file).is_none());
        let fetched = |file| {
            hub::bytes_fetched(&self.work_folder(), file)
                .max(hub::bytes_fetched(&self.folder, file))
        };
        absent.map(|(file, bytes)| bytes.saturating_sub(fetched(file))).sum()
    }

    /// For the embedding model, which is used as it comes.
    pub async fn labeller(&self, sink: &Sink) -> Result<Labeller> {
        let (lock, hub) = (self.lock(sink).await?, self.hub().await?);
        let stage = Stage::new(format!("Downloading {}", self.repo), sink);
        let tokenizer = self.fetch_into(&hub, TOKENIZER, &self.folder, |_, _| {}).await?;
        let weights = self
            .fetch_into(&hub, WEIGHTS, &self.folder, |done, total| stage.report(done, total))
            .await?;
        let (stage, folder) =
            (Stage::new("Learning the intents".to_owned(), sink), self.folder.clone());
        blocking(move |check| {
            let _lock = lock;
            let encoder = Encoder::load(&weights, &tokenizer).inspect_err(|error| {
                if matches!(error, Error::Invalid(_)) {
                    for file in &[TOKENIZER, WEIGHTS] {
                        _ = fs::remove_file(folder.join(file));
                    }
                }
            })?;
            Labeller::new(encoder, &folder.join("fit.json"), |done, total| {
                check().map(|()| stage.report(done, total))
            })
        })
        .await
    }

    /// The path of the quantised model.
    pub async fn finish(&self, sink: &Sink) -> Result<PathBuf> {
        if !self.model_file().exists() {
            let lock = self.lock(sink).await?;
            if !self.model_file().exists() {
                self.build(lock, sink).await?;
            }
        }
        // Only the space is lost if this fails.
        let _ = tokio::fs::remove_dir_all(self.work_folder()).await;
        Ok(self.model_file())
    }

    async fn lock(&self, sink: &Sink) -> Result<File> {
        fs::create_dir_all(&self.folder)?;
        let lock = File::create(self.folder.join("lock"))?;
        let waiting = Stage::new(format!("Waiting for another reyn to set up {}", self.repo), sink);
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) => waiting.report(0, 0),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn hub(&self) -> Result<Hub> {
        let token_file = self.shared.with_file_name("token");
        let repo = self.repo.to_owned();
        let (launch, limits) =
            (self.config.launch.clone(), self.config.settings.limits.llm.clone());
        // Loading the system's certificates blocks.
        blocking(move |_| {
            Hub::new(Network::of(&launch).client(), &token_file, &repo, &launch, &limits)
        })
        .await
    }

    async fn build(&self, lock: File, sink: &Sink) -> Result<()> {
        let (work, target) = (self.work_folder(), self.model_file());
        fs::create_dir_all(&work)?;
        let _ = fs::remove_dir_all(self.prompt_folder());
        let hub = self.hub().await?;

        Stage::new(format!("Looking up {}", self.repo), sink).report(0, 0);
        let config = self.fetch(&hub, "config.json", |_, _| {}).await?;
        let tokenizer = self.fetch(&hub, TOKENIZER, |_, _| {}).await?;
        let description = blocking(move |_| Description::read(&config, &tokenizer)).await;
        let description = description.inspect_err(|error| self.discard_after(error))?;

        let weights = self.fetch_weights(&hub, sink).await?;

        let stage = Stage::new(format!("Quantising {}", self.repo), sink);
        let converted = blocking(move |check| {
            // If the caller goes, the lock must last for as long as this still writes.
            let _lock = lock;
            let part = work.join("model.gguf.part");
            convert(description, &weights, &part, |done, total| {
                check().map(|()| stage.report(done, total))
            })?;
            Ok(fs::rename(part, target)?)
        });
        converted.await.inspect_err(|error| self.discard_after(error))
    }

    /// They are in one file, or in several that an index names.
    async fn fetch_weights(&self, hub: &Hub, sink: &Sink) -> Result<Vec<PathBuf>> {
        let download = async |file: &str, part: String| {
            let stage = Stage::new(format!("Downloading {}{part}", self.repo), sink);
            self.fetch(hub, file, |done, total| stage.report(done, total)).await
        };
        let absence = match download(WEIGHTS, String::new()).await {
            Err(absence @ Error::Absent(_)) => absence,
            whole => return Ok(vec![whole?]),
        };
        let index = match self.fetch(hub, INDEX, |_, _| {}).await {
            Err(Error::Absent(_)) => return Err(absence),
            index => fs::read(index?)?,
        };
        let (files, mut paths) =
            (parts_in(&index).inspect_err(|error| self.discard_after(error))?, Vec::new());
        for (at, file) in files.iter().enumerate() {
            paths.push(download(file, format!(", part {} of {}", at + 1, files.len())).await?);
        }
        Ok(paths)
    }

    async fn fetch(&self, hub: &Hub, file: &str, progress: impl Fn(u64, u64)) -> Result<PathBuf> {
        self.fetch_into(hub, file, &self.work_folder(), progress).await
    }

    async fn fetch_into(
        &self,
        hub: &Hub,
        file: &str,
        folder: &Path,
        progress: impl Fn(u64, u64),
    ) -> Result<PathBuf> {
        match self.shared_file(file) {
            Some(path) => Ok(path),
            None => hub.fetch(file, folder, progress).await,
        }
    }

    /// A download that is no model, such as a proxy's login page, would otherwise fail for ever.
    fn discard_after(&self, error: &Error) {
        if matches!(error, Error::Invalid(_)) {
            let _ = fs::remove_dir_all(self.work_folder());
        }
    }
}

/// Each becomes the name of a file in the cache.
fn parts_in(index: &[u8]) -> Result<BTreeSet<String>> {
    let index: serde_json::Value = serde_json::from_slice(index).unwrap_or_default();
    let named = index["weight_map"].as_object().into_iter().flat_map(|map| map.values());
    let files: BTreeSet<_> = named.filter_map(|file| Some(file.as_str()?.to_owned())).collect();
    let is_plain = |file: &String| is_name(file) && file.ends_with(".safetensors");
    ensure!(!files.is_empty() && files.iter().all(is_plain), "its {INDEX} is not usable");
    Ok(files)
}

/// Whether it can name a file or a folder in the cache.
pub fn is_name(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Reports a stage's progress, once for each thousandth of it.
pub struct Stage {
    name: String,
    sink: Sink,
    reported: AtomicU64,
}

impl Stage {
    pub fn new(name: String, sink: &Sink) -> Self {
        Self { name, sink: sink.clone(), reported: AtomicU64::new(u64::MAX) }
    }

    pub fn report(&self, done: u64, total: u64) {
        let thousandths = done.saturating_mul(1000) / total.max(1);
        if self.reported.swap(thousandths, Ordering::Relaxed) != thousandths {
            (self.sink)(Live::Setup { stage: self.name.clone(), done, total });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_names_each_part_once_and_no_other_folder() {
        let index = |files: [&str; 2]| {
            serde_json::json!({"weight_map": {"a": files[0], "b": files[1]}}).to_string()
        };
        assert_eq!(parts_in(index(["1.safetensors"; 2]).as_bytes()).unwrap().len(), 1);
        assert!(parts_in(index(["1.safetensors", "../2.safetensors"]).as_bytes()).is_err());
        assert!(parts_in(b"<html>").is_err());
    }

    #[test]
    fn weights_in_the_hub_cache_that_is_named_are_not_downloaded_again() {
        let dir = tempfile::TempDir::new().unwrap();
        let repo = OFFERED[0].0;
        let cached = dir.path().join(format!("models--{}", repo.replace('/', "--")));
        for file in ["refs/main", "snapshots/abc/model.safetensors"].map(|file| cached.join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "abc").unwrap();
        }
        let mut config = Config::for_tests(dir.path(), "");
        assert!(Setup::new(&config, repo).download_bytes() > 0);
        let env = [("HF_HUB_CACHE", dir.path().to_owned()), ("HF_HOME", dir.path().join("other"))];
        config.launch.env = env.into_iter().collect();
        assert_eq!(Setup::new(&config, repo).download_bytes(), 0);
    }
}
