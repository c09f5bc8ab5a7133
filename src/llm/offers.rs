//! The models that the picker can offer.

use std::time::Duration;

use async_openai::traits::RequestOptionsBuilder;
use futures_util::future::join_all;
use serde_json::Value;

use super::endpoint::Endpoint;
use super::fault::{CallFault, FaultCause};
use super::provider::{Hosting, PROVIDERS, Provider};
use super::{Models, explain, http};
use reyn_host::clock::timeout;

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
    pub languages: &'static str,
    pub model: String,
    /// `None` once it is on this machine.
    pub download_bytes: Option<u64>,
}

impl Models {
    /// Asks each provider whose key is in the environment.
    pub async fn keyed_offers(&self) -> Vec<Offer> {
        let env = &self.config.launch.env;
        self.offers(|provider| provider.hosting != Hosting::Local && provider.key(env).is_some())
            .await
    }

    /// Tries the usual port of each local server, so call it only when the user asks.
    pub async fn local_offers(&self) -> Vec<Offer> {
        self.offers(|provider| provider.hosting == Hosting::Local).await
    }

    async fn offers(&self, wanted: impl Fn(&Provider) -> bool) -> Vec<Offer> {
        let providers = PROVIDERS.iter().filter(|provider| wanted(provider));
        let asked: Vec<_> = providers.map(|provider| self.offer(provider)).collect();
        join_all(asked).await
    }

    async fn offer(&self, provider: &'static Provider) -> Offer {
        let env = &self.config.launch.env;
        let models = async { self.list(&Endpoint::preset(provider, env)?).await }.await;
        Offer { provider: provider.name, models }
    }

    /// The models on the same server as `model`, if that server lists them.
    pub async fn neighbours(&self, model: Option<&str>) -> Option<Vec<String>> {
        self.list(&self.remote(model)?.endpoint).await.ok()
    }

    async fn list(&self, endpoint: &Endpoint) -> Result<Vec<String>, String> {
        let ask = async {
            let client = self.pool.server(endpoint, &self.config.launch).client().await?.clone();
            let (endpoint, path) = endpoint.for_listing();
            let api = http::api(client, endpoint);
            Ok(api.models().path(path)?.list_byot().await?)
        };
        let late = CallFault::new(FaultCause::Unreachable, "timed out");
        match timeout(LIST_TIMEOUT, ask).await.unwrap_or(Err(late)) {
            Ok(list) => Ok(chat_models(endpoint.provider.map(|provider| provider.name), &list)),
            Err(fault) if endpoint.is_of("azure") && fault.cause == FaultCause::NotFound => {
                Err("Azure does not list this resource's deployments; type azure/DEPLOYMENT".into())
            }
            Err(fault) => Err(explain::about_endpoint(endpoint, "NAME", &fault)),
        }
    }
}

fn chat_models(provider: Option<&str>, list: &Value) -> Vec<String> {
    let is_for_chat = |id: &&str| !NOT_FOR_CHAT.iter().any(|kind| id.contains(kind));
    let entries = list.get("data").unwrap_or(list).as_array().into_iter().flatten();
    let mut models: Vec<_> = entries
        .filter_map(|entry| entry["id"].as_str().filter(|id| !id.contains(char::is_control)))
        .filter(is_for_chat)
        .map(|id| match provider {
            Some("gemini") => format!("gemini/{}", id.trim_start_matches("models/")),
            Some(provider) => format!("{provider}/{id}"),
            None => id.to_owned(),
        })
        .collect();
    models.sort_unstable();
    models.dedup();
    models
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_holds_chat_models_under_names_that_can_be_configured() {
        let ids = ["models/pro", "models/text-embedding-004", "models/flash", "bad\u{1b}[2J"];
        let list = json!({"data": ids.map(|id| json!({"id": id}))});
        assert_eq!(chat_models(Some("gemini"), &list), ["gemini/flash", "gemini/pro"]);
    }
}
