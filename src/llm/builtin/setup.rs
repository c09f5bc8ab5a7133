//! Gets a hub model from its name to a quantised file in the user's cache, once.
//!
//! One process at a time does the work, under a lock, in a folder of its own. The finished file is
//! renamed into place, so whoever finds it can use it, and whoever does not can carry on.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hf_hub::Cache;

use super::convert::{Description, convert};
use super::error::{Error, Result};
use super::hub::{self, Hub};
use super::{DEFAULT_MODEL, blocking};
use crate::config::Config;
use crate::llm::Sink;
use crate::protocol::Live;

const WEIGHTS: &str = "model.safetensors";
/// Stated before any request is made, so that the operator can decline.
const DEFAULT_WEIGHTS_BYTES: u64 = 3_422_777_952;

pub struct Setup<'a> {
    config: &'a Config,
    /// `OWNER/NAME`
    repo: &'a str,
    pub folder: PathBuf,
    /// Where Hugging Face's own tools keep their downloads. It is read and never written.
    shared: Cache,
}

impl<'a> Setup<'a> {
    pub fn new(config: &'a Config, repo: &'a str) -> Self {
        let folder =
            |name| config.launch.env.get(name).map(PathBuf::from).filter(|p| p.is_absolute());
        let cache = config.cache_home();
        let home = || folder("HF_HOME").unwrap_or_else(|| cache.join("huggingface"));
        let shared = folder("HF_HUB_CACHE").unwrap_or_else(|| home().join("hub"));
        let folder = cache.join("reyn/models").join(repo);
        Self { config, repo, folder, shared: Cache::new(shared) }
    }

    fn model_file(&self) -> PathBuf {
        self.folder.join("model.gguf")
    }

    fn work_folder(&self) -> PathBuf {
        self.folder.join("download")
    }

    fn shared_file(&self, file: &str) -> Option<PathBuf> {
        self.shared.model(self.repo.to_owned()).get(file)
    }

    /// Known for the default model only.
    pub fn download_bytes(&self) -> Option<u64> {
        let is_default = DEFAULT_MODEL.strip_prefix("builtin/") == Some(self.repo);
        let is_here = self.model_file().exists() || self.shared_file(WEIGHTS).is_some();
        let fetched = hub::bytes_fetched(&self.work_folder(), WEIGHTS);
        let left = DEFAULT_WEIGHTS_BYTES.saturating_sub(fetched);
        (is_default && !is_here && left > 0).then_some(left)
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

    async fn build(&self, lock: File, sink: &Sink) -> Result<()> {
        let (work, target) = (self.work_folder(), self.model_file());
        fs::create_dir_all(&work)?;
        let (cache, repo) = (self.shared.clone(), self.repo.to_owned());
        let (launch, limits) =
            (self.config.launch.clone(), self.config.settings.limits.llm.clone());
        // Loading the system's certificates blocks.
        let hub = blocking(move |_| Hub::new(&cache, &repo, &launch, &limits)).await?;

        Stage::new(format!("Looking up {}", self.repo), sink).report(0, 0);
        let config = self.fetch(&hub, "config.json", |_, _| {}).await?;
        let tokenizer = self.fetch(&hub, "tokenizer.json", |_, _| {}).await?;
        let description = blocking(move |_| Description::read(&config, &tokenizer)).await;
        let description = description.inspect_err(|error| self.discard_after(error))?;

        let stage = Stage::new(format!("Downloading {}", self.repo), sink);
        let weights = self.fetch(&hub, WEIGHTS, |done, total| stage.report(done, total)).await?;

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

    async fn fetch(&self, hub: &Hub, file: &str, progress: impl Fn(u64, u64)) -> Result<PathBuf> {
        match self.shared_file(file) {
            Some(path) => Ok(path),
            None => hub.fetch(file, &self.work_folder(), progress).await,
        }
    }

    /// A download that is no model, such as a proxy's login page, would otherwise fail for ever.
    fn discard_after(&self, error: &Error) {
        if matches!(error, Error::Invalid(_)) {
            let _ = fs::remove_dir_all(self.work_folder());
        }
    }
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
    fn weights_in_the_hub_cache_that_is_named_are_not_downloaded_again() {
        let dir = tempfile::TempDir::new().unwrap();
        let repo = DEFAULT_MODEL.strip_prefix("builtin/").unwrap();
        let cached = dir.path().join(format!("models--{}", repo.replace('/', "--")));
        for file in ["refs/main", "snapshots/abc/model.safetensors"].map(|file| cached.join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "abc").unwrap();
        }
        let mut config = Config::for_tests(dir.path(), "");
        assert!(Setup::new(&config, repo).download_bytes().is_some());
        let env = [("HF_HUB_CACHE", dir.path().to_owned()), ("HF_HOME", dir.path().join("other"))];
        config.launch.env = env.into_iter().collect();
        assert_eq!(Setup::new(&config, repo).download_bytes(), None);
    }
}
