//! `web_fetch`.

use std::net::IpAddr;
use std::sync::Arc;

use reqwest::Response;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, LOCATION};
use url::Url;

use super::{
    address, as_data, body, checked_client, in_time, is_guarded, page, refusal, unreachable,
};
use crate::arguments::Arguments;
use crate::{Call, Fallible, blocking};
use reyn_core::tape::Exposure;
use reyn_host::config::Config;
use reyn_host::network::Network;
use reyn_protocol::text;

const REDIRECTS: usize = 10;
const MADE_UP: &str = "The model has seen the project's files or a command's output, and wrote this \
    address itself. All of the address is sent to the site.";

pub fn fetch(config: &Arc<Config>, arguments: &Arguments, exposure: &Exposure) -> Fallible<Call> {
    let url = address::parse(&arguments.required("url")?)?;
    let grant = format!("fetch {}", url.origin().ascii_serialization());
    let may_leak = is_guarded(config, exposure) && !exposure.was_given(&url);
    let config = Arc::clone(config);
    let call = Call::new(url.to_string(), grant, async move {
        let page = in_time(&config, follow(url.clone(), &config)).await;
        page.map_err(|problem| {
            format!("cannot fetch {}: {problem}", text::abridge(url.as_str(), 500))
        })
    });
    Ok(Call { leak_risk: may_leak.then_some(MADE_UP), ..call })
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

async fn get(url: &Url, config: &Config) -> Fallible<Response> {
    let allow_hosts = &config.settings.web.allow_hosts;
    let check = |addresses: &[IpAddr]| address::check(url, addresses, allow_hosts);
    let client = checked_client(url, Network::of(&config.launch), check).await?;
    let request = client.get(url.clone()).header(ACCEPT, "text/html, text/*, */*;q=0.5");
    request.send().await.map_err(|error| unreachable(&error))
}

fn header(response: &Response, name: HeaderName) -> Option<String> {
    Some(text::decode(response.headers().get(name)?.as_bytes()).into_owned())
}
