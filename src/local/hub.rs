//! Fetches a model's files from the Hugging Face hub, going on from where an earlier try stopped.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use reqwest::header::{CONTENT_LENGTH, ETAG, RANGE};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode};
use tokio::io::AsyncWriteExt;

use super::error::{Error, Result, ensure};
use reyn_host::clock;
use reyn_host::config::LlmLimits;
use reyn_protocol::Launch;

const ENDPOINT: &str = "https://huggingface.co";

pub struct Hub {
    client: Client,
    /// The address of the folder that holds the model's files.
    files: String,
    token: Option<String>,
    patience: Duration,
    retries: usize,
}

enum Failure {
    Passing(String),
    Lasting(Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Lasting(error.into())
    }
}

/// What is on disk of `file` in `folder`, whole or in part.
pub fn bytes_fetched(folder: &Path, file: &str) -> u64 {
    let size = |path: PathBuf| path.metadata().ok().map(|metadata| metadata.len());
    size(folder.join(file)).or_else(|| size(folder.join(format!("{file}.part")))).unwrap_or(0)
}

impl Hub {
    /// `token_file` is where Hugging Face's own tools save a login.
    pub fn new(
        client: ClientBuilder,
        token_file: &Path,
        repo: &str,
        launch: &Launch,
        limits: &LlmLimits,
    ) -> Result<Self> {
        let setting = |name| launch.env.text(name).map(str::trim).filter(|value| !value.is_empty());
        let endpoint = setting("HF_ENDPOINT").unwrap_or(ENDPOINT).trim_end_matches('/');
        let saved_token = || {
            let saved = fs::read_to_string(token_file).ok()?;
            Some(saved.trim().to_owned()).filter(|token| !token.is_empty())
        };
        Ok(Self {
            client: client.build().map_err(Error::from_library)?,
            files: format!("{endpoint}/{repo}/resolve/main"),
            token: setting("HF_TOKEN").map(str::to_owned).or_else(saved_token),
            patience: Duration::try_from_secs_f64(limits.timeout).unwrap_or(Duration::MAX),
            retries: limits.retries(),
        })
    }

    /// The file has its name in `folder` only once it is whole. `progress` is told bytes of all.
    pub async fn fetch(
        &self,
        file: &str,
        folder: &Path,
        progress: impl Fn(u64, u64),
    ) -> Result<PathBuf> {
        let mut failures = 0;
        let mut furthest = 0;
        while !folder.join(file).exists() {
            match self.transfer(file, folder, &progress).await {
                Ok(()) => {}
                Err(Failure::Lasting(error)) => return Err(error),
                Err(Failure::Passing(cause)) => {
                    // A line that drops now and then is fine while each try gets further.
                    let fetched = bytes_fetched(folder, file);
                    failures = if fetched > furthest { 1 } else { failures + 1 };
                    furthest = furthest.max(fetched);
                    ensure!(
                        failures <= self.retries,
                        "cannot download {file}: {cause}. Check the connection; the next try goes \
                         on from where this one stopped"
                    );
                    tokio::time::sleep(Duration::from_millis(250 << failures.min(5))).await;
                }
            }
        }
        Ok(folder.join(file))
    }

    async fn transfer(
        &self,
        file: &str,
        folder: &Path,
        progress: &impl Fn(u64, u64),
    ) -> std::result::Result<(), Failure> {
        let url = format!("{}/{file}", self.files);
        let head = self.send(file, self.client.head(&url)).await?;
        let header = |name| head.headers().get(name).and_then(|value| value.to_str().ok());
        let total: u64 = header(CONTENT_LENGTH)
            .and_then(|length| length.parse().ok())
            .ok_or_else(|| Failure::Passing("the hub did not state its size".to_owned()))?;

        // A part of an older version must not be joined to the rest of a newer one.
        let version = format!("{total} {}", header(ETAG).unwrap_or_default());
        let [part, stamp] = ["part", "version"].map(|end| folder.join(format!("{file}.{end}")));
        let mut output = tokio::fs::File::options().create(true).append(true).open(&part).await?;
        let mut done = output.metadata().await?.len();
        if done > total || !fs::read_to_string(&stamp).is_ok_and(|stamp| stamp == version) {
            output.set_len(0).await?;
            fs::write(&stamp, version)?;
            done = 0;
        }

        progress(done, total);
        if done < total {
            let request = self.client.get(&url).header(RANGE, format!("bytes={done}-"));
            let mut response = self.send(file, request).await?;
            if response.status() != StatusCode::PARTIAL_CONTENT {
                output.set_len(0).await?;
                done = 0;
            }
            while done <= total
                && let Some(chunk) = self.patiently(response.chunk()).await?
            {
                output.write_all(&chunk).await?;
                output.flush().await?;
                done += chunk.len() as u64;
                progress(done, total);
            }
        }
        if done != total {
            return Err(Failure::Passing(format!("the hub sent {done} bytes of {total}")));
        }
        output.sync_all().await?;
        Ok(fs::rename(part, folder.join(file))?)
    }

    async fn send(
        &self,
        file: &str,
        request: RequestBuilder,
    ) -> std::result::Result<Response, Failure> {
        let request = self.token.iter().fold(request, RequestBuilder::bearer_auth);
        let response = self.patiently(request.send()).await?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(Failure::Passing(format!("the hub answered {status}")))
            }
            status => Err(Failure::Lasting(Error::Absent(format!(
                "the hub answered {status} for its {file}. Check the name, and set HF_TOKEN if the \
                 model is gated"
            )))),
        }
    }

    async fn patiently<T>(
        &self,
        action: impl Future<Output = reqwest::Result<T>>,
    ) -> std::result::Result<T, Failure> {
        let result = clock::timeout(self.patience, action).await;
        let result =
            result.ok_or_else(|| Failure::Passing("the hub stopped answering".to_owned()))?;
        result.map_err(|error| {
            // The address of a download is signed, so it stays out of messages.
            let error = error.without_url();
            let causes =
                std::iter::successors(Some::<&dyn std::error::Error>(&error), |e| e.source());
            Failure::Passing(causes.last().map(ToString::to_string).unwrap_or_default())
        })
    }
}
