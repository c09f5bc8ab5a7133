//! How many parameters a server says that a model has.

use std::time::Duration;

use async_openai::config::Config;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::provider::{Hosting, OLLAMA};
use super::server::Server;
use crate::clock::timeout;

pub const LEAST_CAPABLE: f64 = 7e9;
const PATIENCE: Duration = Duration::from_secs(2);

/// The server gave no answer of any kind.
pub struct Unanswered;

/// Hosted services report no size, and are not asked.
pub async fn parameters(
    server: &Server,
    endpoint: &Endpoint,
    model: &str,
) -> Result<Option<f64>, Unanswered> {
    if endpoint.provider.is_some_and(|provider| provider.hosting != Hosting::Local) {
        return Ok(None);
    }
    let client = server.client().await.map_err(|_| Unanswered)?;
    let own = |path| endpoint.url.join(path).map_err(|_| Unanswered);
    let ask = |request: RequestBuilder| document(request.headers(endpoint.headers()));

    let listed = ask(client.get(endpoint.url("/models")).query(&endpoint.query())).await?;
    // llama.cpp serves its one model under any name.
    let only = listed["data"].as_array().filter(|all| all.len() == 1).map(|all| &all[0]);
    let entry = named(&listed["data"], "id", model).or(only);
    if let Some(count) = entry.and_then(|entry| entry["meta"]["n_params"].as_f64()) {
        return Ok(Some(count));
    }
    let size = match endpoint.provider.map(|provider| provider.name) {
        Some("lmstudio") => {
            let listed = ask(client.get(own("/api/v1/models")?)).await?;
            named(&listed["models"], "key", model).map(|entry| entry["params_string"].clone())
        }
        provider @ (None | Some(OLLAMA)) => {
            let tags = ask(client.get(own("/api/tags")?)).await?;
            let size_in = |entry: &Value| entry["details"]["parameter_size"].clone();
            match named(&tags["models"], "name", model) {
                None if provider.is_some() => {
                    let show = client.post(own("/api/show")?).json(&json!({"model": model}));
                    Some(size_in(&ask(show).await?))
                }
                entry => entry.map(size_in),
            }
        }
        Some(_) => None,
    };
    Ok(size.as_ref().and_then(Value::as_str).and_then(count_in))
}

/// `Null` where the server has no such document, or is too slow to give it.
async fn document(request: RequestBuilder) -> Result<Value, Unanswered> {
    let read = async {
        let response = request.send().await.map_err(|_| Unanswered)?;
        if response.status().is_server_error() && response.status().as_u16() != 501 {
            return Err(Unanswered);
        }
        Ok(response.json().await.unwrap_or_default())
    };
    timeout(PATIENCE, read).await.unwrap_or(Ok(Value::Null))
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
