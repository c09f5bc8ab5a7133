//! Getting a login, and giving it back.

mod browser;

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use rmcp::transport::auth::OAuthClientConfig;
use rmcp::transport::{AuthError, AuthorizationManager, CredentialStore};
use serde_json::json;
use url::{Url, form_urlencoded};

pub use self::browser::Person;
use self::browser::{Return, parameter};
use super::oauth::{Login, SavedLogin};
use crate::mcp::http::Http;
use crate::mcp::recipe::{RemoteServer, Transport};
use crate::{Fallible, web};
use reyn_host::clock::timeout;
use reyn_host::config::{Config, McpServer, OAuthSettings};
use reyn_protocol::text;

const ANSWER_TIME: Duration = Duration::from_secs(30);

fn remote(config: &Config, server: &McpServer) -> Fallible<Box<RemoteServer>> {
    match Transport::of(config, server)? {
        Transport::Http(remote) => Ok(remote),
        Transport::Stdio(_) => Err("it is a command, which gets its keys from env".to_owned()),
    }
}

impl Login {
    /// Whether or not the user has logged in there.
    pub fn of(config: &Config, server: &McpServer) -> Fallible<Self> {
        Ok(Self::at(config, &remote(config, server)?.url))
    }

    /// Replaces the login, once the new one is granted.
    pub async fn obtain(
        &self,
        config: &Config,
        server: &McpServer,
        person: &mut impl Person,
    ) -> Fallible<()> {
        let remote = remote(config, server)?;
        if remote.login.is_none() {
            return Err("its settings have an Authorization header; remove that first".to_owned());
        }
        let explain = |error| self.requests.explain(&error);
        let (is_guarded, challenge) = knock(&remote).await?;
        let (mut manager, store) = self.manager().await.map_err(explain)?;
        let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await;
        let found = found.map_err(explain)?;
        if !is_guarded && !found.source.is_discovered() {
            return Err("it does not ask for a login".to_owned());
        }
        manager.set_metadata(found.metadata.clone());
        let back = Return::listen(server.oauth.callback_port).await?;
        let (page, client_secret) =
            self.first_page(&mut manager, &server.oauth, &back.address).await?;
        person.show(&page)?;

        let state = parameter(&page, "state").unwrap_or_default();
        let answer = back.wait(&state, person).await?;
        let (code, issuer) = (parameter(&answer, "code"), parameter(&answer, "iss"));
        let code = code.ok_or_else(|| {
            let why = ["error", "error_description"].map(|name| parameter(&answer, name));
            format!("it was refused: {}", text::one_line(&text::list(why.iter().flatten()), 300))
        })?;
        let exchange =
            manager.exchange_code_for_token_with_issuer(&code, &state, issuer.as_deref());
        exchange.await.map_err(explain)?;
        let credentials = store.load().await.map_err(explain)?.ok_or("it gave no token")?;
        let _alone = self.hold().await?;
        self.write(&SavedLogin {
            metadata: found.metadata,
            resource: parameter(&page, "resource").unwrap_or_else(|| remote.url.to_string()),
            client_secret,
            credentials,
            granted_at: SystemTime::now(),
            is_revoked: false,
        })
    }

    /// Asks the login server to cancel the tokens, if it offers that.
    pub async fn revoke(&self) -> Fallible<()> {
        let Some(saved) = self.read().filter(|saved| !saved.is_revoked) else { return Ok(()) };
        let endpoint = saved.metadata.additional_fields.get("revocation_endpoint");
        let Some(endpoint) = endpoint.and_then(|it| it.as_str()) else { return Ok(()) };
        for token in ["refresh_token", "access_token"].iter().filter_map(|it| saved.token(it)) {
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("token", &token), ("client_id", &saved.credentials.client_id)])
                .extend_pairs(saved.client_secret.iter().map(|secret| ("client_secret", secret)))
                .finish();
            let request = http::Request::post(endpoint)
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            let request = request.body(form.into_bytes()).map_err(|error| error.to_string())?;
            let status = self.requests.send(request).await?.status();
            if !status.is_success() {
                return Err(format!("its login server answered HTTP {status}"));
            }
        }
        Ok(())
    }

    /// With the client's secret, if it has one.
    async fn first_page(
        &self,
        manager: &mut AuthorizationManager,
        settings: &OAuthSettings,
        back: &str,
    ) -> Fallible<(Url, Option<String>)> {
        let explain = |error: AuthError| self.requests.explain(&error);
        let mut scopes = manager.select_initial_scopes(&[]).await;
        scopes
            .extend(settings.scopes.iter().flat_map(|it| it.split_whitespace()).map(String::from));
        scopes.sort();
        scopes.dedup();
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client = match &settings.client_id {
            Some(id) => {
                let mut client = OAuthClientConfig::new(id, back);
                client.client_secret.clone_from(&settings.client_secret);
                manager.configure_client(client.clone()).map_err(explain)?;
                client
            }
            None => manager.register_client("reyn", back, &scopes).await.map_err(|error| {
                format!(
                    "{}; give the server an oauth.client_id of your own, or a key under headers",
                    explain(error)
                )
            })?,
        };
        let page = manager.get_authorization_url(&scopes).await.map_err(explain)?;
        let page = Url::parse(&page).map_err(|error| error.to_string())?;
        self.requests.check_scheme(&page)?;
        Ok((page, client.client_secret))
    }
}

/// Whether the server refuses a request without a login, and with what challenge.
async fn knock(remote: &RemoteServer) -> Fallible<(bool, Option<String>)> {
    let request = Http::to(remote).await?.client.post(remote.url.clone());
    let request = request
        .headers(remote.headers.clone().into_iter().collect())
        .header(ACCEPT, "application/json, text/event-stream")
        .json(&json!({"jsonrpc": "2.0", "id": 0, "method": "ping"}));
    let answer = timeout(ANSWER_TIME, request.send()).await.ok_or("it does not answer")?;
    let answer = answer.map_err(|error| web::unreachable(&error))?;
    let challenge = answer.headers().get(WWW_AUTHENTICATE).and_then(|it| it.to_str().ok());
    Ok((answer.status() == StatusCode::UNAUTHORIZED, challenge.map(str::to_owned)))
}
