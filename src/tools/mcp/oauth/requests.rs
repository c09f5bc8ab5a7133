//! Requests to a login server. The MCP server names it, so its address is checked first.

use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use rmcp::transport::{
    AuthError, OAuthAddressPolicy, OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest,
};
use url::Url;

use crate::{Fallible, lock, web};
use reyn_host::clock::timeout;
use reyn_host::config::Config;
use reyn_host::network::Network;
use reyn_protocol::text;

const REQUEST_TIME: Duration = Duration::from_secs(30);

pub struct Requests {
    /// The MCP server.
    pub server: Url,
    network: Network,
    allow_hosts: Vec<String>,
    /// Why the latest request got no answer, which rmcp does not pass on.
    failure: Mutex<Option<String>>,
}

impl PartialEq for Requests {
    fn eq(&self, other: &Self) -> bool {
        self.network == other.network && self.allow_hosts == other.allow_hosts
    }
}

impl Requests {
    pub fn about(config: &Config, server: &Url) -> Self {
        Self {
            server: server.clone(),
            network: Network::of(&config.launch),
            allow_hosts: config.settings.web.allow_hosts.clone(),
            failure: Mutex::default(),
        }
    }

    pub fn explain(&self, error: &AuthError) -> String {
        let said = lock(&self.failure).take().unwrap_or_else(|| error.to_string());
        text::one_line(&said.replace(self.server.as_str(), "its url"), 400)
    }

    /// Refuses an address that is no web page, or that would show a token to the network.
    pub fn check_scheme(&self, url: &Url) -> Fallible<()> {
        match (url.scheme(), self.server.scheme()) {
            ("https", _) | ("http", "http") => Ok(()),
            (scheme, _) => Err(format!("its login server uses {scheme}, and not https")),
        }
    }

    pub async fn send(&self, request: http::Request<Vec<u8>>) -> Fallible<http::Response<Vec<u8>>> {
        let request = reqwest::Request::try_from(request).map_err(|error| web::cause(&error))?;
        let url = request.url().clone();
        self.check_scheme(&url)?;
        let check = |addresses: &[IpAddr]| {
            let policy = OAuthAddressPolicy::new(&self.server);
            let is_as_near =
                !addresses.is_empty() && addresses.iter().all(|it| policy.allows_resolved_ip(*it));
            if is_as_near || url.host() == self.server.host() {
                return Ok(());
            }
            web::check_address(&url, addresses, &self.allow_hosts)
        };
        let exchange = async {
            let client = web::checked_client(&url, self.network.clone(), check).await?;
            let answer = client.execute(request).await.map_err(|error| web::unreachable(&error))?;
            let mut whole = http::Response::new(Vec::new());
            (*whole.status_mut(), *whole.headers_mut()) =
                (answer.status(), answer.headers().clone());
            // rmcp probes the server's own address, where a stream of events may never end.
            let kind = whole.headers().get(http::header::CONTENT_TYPE);
            if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
                *whole.body_mut() = web::body(answer).await?;
            }
            Ok(whole)
        };
        let answer = timeout(REQUEST_TIME, exchange).await;
        let answer: Fallible<_> = answer.unwrap_or_else(|| Err("it does not answer".to_owned()));
        answer.map_err(|error| format!("{}: {error}", url.origin().ascii_serialization()))
    }
}

impl OAuthHttpClient for Requests {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let answer = self.send(request.request).await;
            *lock(&self.failure) = answer.as_ref().err().cloned();
            Ok(answer?)
        })
    }
}
