//! The models that the picker can offer.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::timeout;

use super::endpoint::Endpoint;
use super::fault::{Cause, Fault};
use super::provider::{Hosting, PROVIDERS, Provider};
use super::{Models, explain, http};

const LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// `/models` mixes these in with chat models, and only their names tell them apart.
const NOT_FOR_CHAT: [&str; 10] = [
    "embed",
    "whisper",
    "tts",
    "dall-e",
    "moderation",
    "transcribe",
    "realtime",
    "imagen",
    "gpt-image",
    "rerank",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    pub provider: &'static str,
    /// Each as `provider/name`, or why there is no list.
    pub models: Result<Vec<String>, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BuiltinOffer {
    pub model: String,
    /// `None` once it is on this machine.
    pub download_bytes: Option<u64>,
}

impl Models {
    /// Asks each provider whose key is in the environment.
    pub async fn keyed_offers(&self) -> Vec<Offer> {
        self.offers(|provider| provider.hosting != Hosting::Local && provider.key().is_some()).await
    }

    /// Tries the usual port of each local server, so call it only when the user asks.
    pub async fn local_offers(&self) -> Vec<Offer> {
        self.offers(|provider| provider.hosting == Hosting::Local).await
    }

    async fn offers(&self, wanted: fn(&Provider) -> bool) -> Vec<Offer> {
        let providers = PROVIDERS.iter().filter(|provider| wanted(provider));
        let asked: Vec<_> = providers.map(|provider| self.offer(provider)).collect();
        join_all(asked).await
    }

    async fn offer(&self, provider: &'static Provider) -> Offer {
        let models = async {
            let endpoint = Endpoint::preset(provider)?;
            let late = Fault::new(Cause::Unreachable, "timed out");
            let list = timeout(LIST_TIMEOUT, self.list(&endpoint)).await.unwrap_or(Err(late));
            Ok(chat_models(
                provider,
                &list.map_err(|fault| explain::about_endpoint(&endpoint, &fault))?,
            ))
        };
        Offer { provider: provider.name, models: models.await }
    }

    async fn list(&self, endpoint: &Endpoint) -> Result<Value, Fault> {
        let client = self.server(endpoint).client().await?.clone();
        Ok(http::api(client, endpoint.for_listing()).models().list_byot().await?)
    }
}

fn chat_models(provider: &Provider, list: &Value) -> Vec<String> {
    let entries = list.get("data").unwrap_or(list).as_array().into_iter().flatten();
    let mut models: Vec<_> = entries
        .filter_map(|entry| entry["id"].as_str())
        .filter(|id| {
            !id.contains(char::is_control) && !NOT_FOR_CHAT.iter().any(|kind| id.contains(kind))
        })
        .map(|id| if provider.name == "gemini" { id.trim_start_matches("models/") } else { id })
        .map(|id| format!("{}/{id}", provider.name))
        .collect();
    models.sort_unstable();
    models.dedup();
    models
}
