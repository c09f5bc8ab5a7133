//! What a server that the user runs says of a model: its size, its context and what it can see.

use std::time::{Duration, Instant};

use async_openai::config::Config;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::listing::{kinds, tokens};
use super::provider::{Hosting, OLLAMA};
use super::server::ModelServer;
use reyn_host::clock::timeout;
use reyn_host::config::MediaKind;

pub const LEAST_CAPABLE: f64 = 7e9;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Unanswered {
    Unreachable,
    /// With a status of 500 or more, as a gateway may that still serves models.
    Failing,
}

#[derive(Debug, Clone, Default)]
pub struct ModelReport {
    pub parameters: Option<f64>,
    /// As loaded, which is often far less than the model could take.
    pub context: Option<usize>,
    pub media: Option<Vec<MediaKind>>,
    /// It lists the model as Ollama does.
    pub has_tags: bool,
}

pub struct Survey<'a> {
    pub(super) server: &'a ModelServer,
    pub(super) endpoint: &'a Endpoint,
    pub(super) model: &'a str,
}

impl Survey<'_> {
    /// Hosted services report none of this, and are not asked.
    pub async fn report(&self) -> Result<ModelReport, Unanswered> {
        let Self { endpoint, model, .. } = *self;
        if endpoint.provider.is_some_and(|provider| provider.hosting != Hosting::Local) {
            return Ok(ModelReport::default());
        }
        let began = Instant::now();
        let listed = self.ask(&endpoint.url("/models"), None, PATIENCE).await?;
        // llama.cpp serves its one model under any name.
        let only = listed["data"].as_array().filter(|all| all.len() == 1).map(|all| &all[0]);
        let entry = named(&listed["data"], "id", model).or(only).unwrap_or(&Value::Null);
        let report = ModelReport {
            parameters: entry["meta"]["n_params"].as_f64(),
            context: tokens(&entry["meta"]["n_ctx"]).or(tokens(&entry["max_model_len"])),
            ..ModelReport::default()
        };
        if report.parameters.is_some() || report.context.is_some() || began.elapsed() >= PATIENCE {
            Ok(report)
        } else if endpoint.is_of("lmstudio") || entry["owned_by"] == "organization_owner" {
            self.of_lm_studio().await
        } else if endpoint.provider.is_none() || endpoint.is_of(OLLAMA) {
            self.of_ollama().await
        } else {
            Ok(report)
        }
    }

    async fn of_lm_studio(&self) -> Result<ModelReport, Unanswered> {
        let listed = self.ask("/api/v1/models", None, PATIENCE).await?;
        let entry = named(&listed["models"], "key", self.model).unwrap_or(&Value::Null);
        Ok(ModelReport {
            parameters: entry["params_string"].as_str().and_then(count_in),
            context: tokens(&entry["loaded_instances"][0]["config"]["context_length"]),
            media: entry["capabilities"]["vision"].as_bool().map(|images| kinds(images, false)),
            has_tags: false,
        })
    }

    async fn of_ollama(&self) -> Result<ModelReport, Unanswered> {
        let tags = self.ask("/api/tags", None, PATIENCE).await?;
        let entry = match named(&tags["models"], "name", self.model) {
            Some(entry) => entry,
            // It knows a model under more names than it lists.
            None if tags["models"].is_array() && self.endpoint.provider.is_some() => {
                &self.show().await?
            }
            None => &Value::Null,
        };
        Ok(ModelReport {
            parameters: entry["details"]["parameter_size"].as_str().and_then(count_in),
            context: None,
            media: media_in(entry),
            has_tags: entry["details"].is_object(),
        })
    }

    pub async fn ollama_media(&self) -> Option<Vec<MediaKind>> {
        media_in(&self.show().await.ok()?)
    }

    async fn show(&self) -> Result<Value, Unanswered> {
        self.ask("/api/show", Some(json!({"model": self.model})), PATIENCE).await
    }

    /// `None` while Ollama has not loaded the model.
    pub async fn loaded_context(&self) -> Result<Option<usize>, Unanswered> {
        let loaded = self.ask("/api/ps", None, PATIENCE).await?;
        let loaded =
            Some(&loaded["models"]).filter(|all| all.is_array()).ok_or(Unanswered::Unreachable)?;
        Ok(named(loaded, "name", self.model).and_then(|entry| tokens(&entry["context_length"])))
    }

    /// The first call would have to wait for this anyway, and it will report any failure.
    pub async fn load(&self, limit: Duration) {
        drop(self.ask("/api/generate", Some(json!({"model": self.model})), limit).await);
    }

    async fn ask(
        &self,
        path: &str,
        body: Option<Value>,
        limit: Duration,
    ) -> Result<Value, Unanswered> {
        let client = self.server.client().await.map_err(|_| Unanswered::Unreachable)?;
        let url = self.endpoint.url.join(path).map_err(|_| Unanswered::Unreachable)?;
        let request = match body {
            Some(body) => client.post(url).json(&body),
            None => client.get(url),
        };
        document(request.headers(self.endpoint.headers()), limit).await
    }
}

fn media_in(entry: &Value) -> Option<Vec<MediaKind>> {
    Some(kinds(entry["capabilities"].as_array()?.contains(&"vision".into()), false))
}

/// `Null` where the server has no such document, or is too slow to give it.
async fn document(request: RequestBuilder, limit: Duration) -> Result<Value, Unanswered> {
    let read = async {
        let response = request.send().await.map_err(|_| Unanswered::Unreachable)?;
        if response.status().is_server_error() && response.status().as_u16() != 501 {
            return Err(Unanswered::Failing);
        }
        Ok(response.json().await.unwrap_or_default())
    };
    timeout(limit, read).await.unwrap_or(Ok(Value::Null))
}

fn named<'a>(list: &'a Value, key: &str, model: &str) -> Option<&'a Value> {
    let is_it = |name: &str| name == model || name.strip_suffix(":latest") == Some(model);
    list.as_array()?.iter().find(|entry| entry[key].as_str().is_some_and(is_it))
}

/// `1.7B`, `135M`, or `8x7B` for a mixture of experts.
fn count_in(size: &str) -> Option<f64> {
    let size = size.trim().to_ascii_uppercase();
    let units = [('K', 1e3), ('M', 1e6), ('B', 1e9), ('T', 1e12)];
    let (factors, unit) =
        units.into_iter().find_map(|(letter, unit)| Some((size.strip_suffix(letter)?, unit)))?;
    factors.split('X').map(|factor| factor.trim().parse::<f64>().ok()).chain([Some(unit)]).product()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_read_as_servers_write_it() {
        let sizes = ["1.5B", "135m", "8x7B", "1T", "", "large"].map(count_in);
        assert_eq!(sizes, [Some(1.5e9), Some(135e6), Some(56e9), Some(1e12), None, None]);
    }
}
