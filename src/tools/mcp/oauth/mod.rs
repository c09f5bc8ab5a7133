//! The user's login at one server's address. Every process reads it from the same file for each
//! request, so each sees at once what another has renewed, replaced or removed.

mod requests;

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rmcp::transport::auth::{AuthorizationMetadata, OAuthClientConfig};
use rmcp::transport::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use self::requests::Requests;
use super::secrets::ServerSecrets;
use crate::{Fallible, blocking, lock};
use reyn_host::clock::timeout;
use reyn_host::config::{Config, cannot, hold_lock, write_private};
use reyn_protocol::text;

#[derive(Clone)]
pub struct Login {
    file: PathBuf,
    pub(super) requests: Arc<Requests>,
    /// Every token that this process has held.
    seen: Arc<Mutex<ServerSecrets>>,
    renewing: Arc<tokio::sync::Mutex<()>>,
}

/// The file. It has no `Debug`.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedLogin {
    /// A renewal goes where the login went, whatever the server names later.
    pub(super) metadata: AuthorizationMetadata,
    /// What the tokens are for, as the server calls itself.
    pub(super) resource: String,
    pub(super) client_secret: Option<String>,
    pub(super) credentials: StoredCredentials,
    pub(super) granted_at: SystemTime,
    /// Whether the login server has said that these tokens are no good.
    pub(super) is_revoked: bool,
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        self.file == other.file && self.requests == other.requests
    }
}

impl Login {
    pub(super) fn at(config: &Config, url: &Url) -> Self {
        let name = text::fingerprint(url.as_str().as_bytes());
        Self {
            file: super::folder(config).join("logins").join(name).with_extension("json"),
            requests: Arc::new(Requests::about(config, url)),
            seen: Arc::default(),
            renewing: Arc::default(),
        }
    }

    pub fn exists(&self) -> bool {
        self.file.is_file()
    }

    /// Changes with each new login, and not with a renewal.
    pub(super) fn granted_at(&self) -> Option<SystemTime> {
        self.read().map(|saved| saved.granted_at)
    }

    pub(super) fn hide(&self, said: &str) -> String {
        lock(&self.seen).hide(said)
    }

    /// A token that is not about to expire, and not the one that the server has `refused`. `None`
    /// if only a new login would give one.
    pub(super) async fn token(&self, refused: Option<String>) -> Fallible<Option<String>> {
        let Some(saved) = self.read().filter(|saved| !saved.is_revoked) else { return Ok(None) };
        let token = saved.token("access_token");
        if token != refused && !saved.is_expiring() {
            return Ok(token);
        }
        // In a task of its own: the old refresh token is spent once the request is out.
        let renewed = tokio::spawn(self.clone().renew(token.clone())).await;
        match renewed.unwrap_or_else(|error| Err(error.to_string())) {
            // It may be good for some seconds more.
            Ok(None) if token != refused && saved.token("refresh_token").is_none() => Ok(token),
            renewed => renewed.map_err(|error| self.hide(&error)),
        }
    }

    /// So that reyn does not exit between spending a refresh token and saving the next.
    pub(super) async fn finish_renewal(&self) {
        timeout(Duration::from_secs(5), self.renewing.lock()).await;
    }

    /// Removes the login, and gives whether there was one.
    pub async fn forget(&self) -> Fallible<bool> {
        let _alone = self.hold().await?;
        match fs::remove_file(&self.file) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(cannot("remove", &self.file)(error).to_string()),
        }
    }

    async fn renew(self, stale: Option<String>) -> Fallible<Option<String>> {
        let _renewing = self.renewing.lock().await;
        let _alone = self.hold().await?;
        let Some(mut saved) = self.read().filter(|saved| !saved.is_revoked) else {
            return Ok(None);
        };
        if saved.token("access_token") != stale {
            return Ok(saved.token("access_token"));
        }
        match self.refresh(&saved).await {
            Ok(credentials) => saved.credentials = credentials,
            Err(AuthError::AuthorizationRequired) => return Ok(None),
            Err(AuthError::TokenRefreshRejected(_)) => saved.is_revoked = true,
            // The login server has forgotten reyn's registration.
            Err(AuthError::TokenRefreshFailed(why)) if why.contains("invalid_client") => {
                saved.is_revoked = true;
            }
            Err(error) => return Err(self.requests.explain(&error)),
        }
        self.write(&saved)?;
        Ok(saved.token("access_token").filter(|_| !saved.is_revoked))
    }

    async fn refresh(&self, saved: &SavedLogin) -> Result<StoredCredentials, AuthError> {
        let (mut manager, store) = self.manager().await?;
        if saved.resource != self.requests.server.as_str() {
            // rmcp takes another name for the resource only from the server itself.
            manager.resolve_metadata().await?;
        }
        manager.set_metadata(saved.metadata.clone());
        let mut client = OAuthClientConfig::new(&saved.credentials.client_id, &saved.resource);
        client.client_secret.clone_from(&saved.client_secret);
        manager.configure_client(client)?;
        store.save(saved.credentials.clone()).await?;
        manager.refresh_token().await?;
        store.load().await?.ok_or(AuthError::AuthorizationRequired)
    }

    /// With the store in which it leaves the tokens that it gets.
    pub(super) async fn manager(
        &self,
    ) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
        let (server, http) = (self.requests.server.clone(), Arc::clone(&self.requests));
        let mut manager = AuthorizationManager::new_with_oauth_http_client(server, http).await?;
        let store = InMemoryCredentialStore::new();
        manager.set_credential_store(store.clone());
        Ok((manager, store))
    }

    /// Keeps other processes from changing the login.
    pub(super) async fn hold(&self) -> Fallible<fs::File> {
        let path = self.file.with_extension("lock");
        blocking(move || hold_lock(&path).map_err(|error| error.to_string())).await
    }

    /// A damaged file counts as no login, and the next one replaces it.
    pub(super) fn read(&self) -> Option<SavedLogin> {
        let bytes =
            self.exists().then(|| reyn_host::config::folder::read_plain(&self.file))?.ok()?;
        serde_json::from_slice(&bytes).ok().inspect(|saved| self.note(saved))
    }

    pub(super) fn write(&self, saved: &SavedLogin) -> Fallible<()> {
        self.note(saved);
        let json = serde_json::to_string(saved).map_err(|error| error.to_string())?;
        write_private(&self.file, &json).map_err(|error| error.to_string())
    }

    fn note(&self, saved: &SavedLogin) {
        let tokens = ["access_token", "refresh_token"].map(|kind| saved.token(kind));
        let mut seen = lock(&self.seen);
        for secret in tokens.iter().chain([&saved.client_secret]).flatten() {
            seen.add(secret);
        }
    }
}

impl SavedLogin {
    fn field(&self, name: &str) -> Option<Value> {
        serde_json::to_value(&self.credentials.token_response).ok()?.get(name).cloned()
    }

    pub(super) fn token(&self, kind: &str) -> Option<String> {
        self.field(kind)?.as_str().map(str::to_owned)
    }

    fn is_expiring(&self) -> bool {
        const MARGIN_SECONDS: u64 = 30;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let life = self.field("expires_in").and_then(|seconds| seconds.as_u64());
        life.zip(self.credentials.token_received_at).is_some_and(|(life, received)| {
            now.saturating_sub(received) >= life - MARGIN_SECONDS.min(life / 2)
        })
    }
}
