//! `web_fetch`.

use std::net::SocketAddr;
use std::sync::Arc;

use reqwest::Response;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, LOCATION};
use url::Url;

use super::{address, as_data, body, client, in_time, page, refusal, unreachable};
use crate::config::Config;
use crate::llm::Network;
use crate::protocol::text;
use crate::tools::arguments::Arguments;
use crate::tools::{Call, Fallible, blocking};

const REDIRECTS: usize = 10;

pub fn fetch(config: &Arc<Config>, arguments: &Arguments) -> Fallible<Call> {
    let url = address::parse(&arguments.required("url")?)?;
    let grant = format!("fetch {}", url.origin().ascii_serialization());
    let config = Arc::clone(config);
    Ok(Call::new(url.to_string(), grant, async move {
        let page = in_time(&config, follow(url.clone(), &config)).await;
        page.map_err(|problem| {
            format!("cannot fetch {}: {problem}", text::abridge(url.as_str(), 500))
        })
    }))
}

async fn follow(mut url: Url, config: &Config) -> Fallible<String> {
    for _ in 0..=REDIRECTS {
        let response = get(&url, config).await?;
        match header(&response, LOCATION) {
            Some(next) if response.status().is_redirection() => {
                url = url.join(&next).map_err(|error| format!("a redirect is broken: {error}"))?;
                address::check_form(&url)?;
            }
            _ if response.status().is_success() => {
                let content_type = header(&response, CONTENT_TYPE).unwrap_or_default();
                let bytes = body(response).await?;
                return blocking(move || {
                    Ok(as_data(url.as_str(), &page::to_text(&bytes, &content_type, &url)?))
                })
                .await;
            }
            _ => return Err(refusal(response.status())),
        }
    }
    Err(format!("it redirects more than {REDIRECTS} times"))
}

/// Connects to the very addresses that were checked, so a second lookup cannot change them.
async fn get(url: &Url, config: &Config) -> Fallible<Response> {
    let host = url.host_str().unwrap_or_default().to_owned();
    let sockets: Vec<SocketAddr> = match address::literal(url) {
        Some(address) => vec![(address, 0).into()],
        None => match tokio::net::lookup_host((host.as_str(), 0)).await {
            Ok(found) => found.collect(),
            Err(_) => {
                return Err(format!(
                    "{host} is not found; it is wrong, or this machine is offline"
                ));
            }
        },
    };
    let addresses: Vec<_> = sockets.iter().map(SocketAddr::ip).collect();
    address::check(url, &addresses, &config.settings.web.allow_hosts)?;
    let is_public = addresses.into_iter().all(address::is_public);
    let network = Network::of(&config.launch);
    let network = if is_public { network } else { network.without_proxy() };
    let client = client(network, move |builder| builder.resolve_to_addrs(&host, &sockets));
    let request = client.await?.get(url.clone()).header(ACCEPT, "text/html, text/*, */*;q=0.5");
    request.send().await.map_err(|error| unreachable(&error))
}

fn header(response: &Response, name: HeaderName) -> Option<String> {
    Some(text::decode(response.headers().get(name)?.as_bytes()).into_owned())
}
