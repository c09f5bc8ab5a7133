//! Keeps the copy of the public catalogue fresh, in the background.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::{http, listing, lock};
use reyn_host::clock::timeout;
use reyn_host::config::{CatalogueSource, ModelCatalogue};
use reyn_host::network::Network;
use reyn_host::threads;
use reyn_protocol::limits::RESULT_BYTES;
use reyn_protocol::text;

const FRESH_FOR: Duration = Duration::from_hours(24);
const RETRY_AFTER: Duration = Duration::from_mins(10);
const ARRIVAL: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_mins(1);

pub struct CatalogueCache {
    pub source: CatalogueSource,
    opened: OnceCell<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    copy: Option<Arc<ModelCatalogue>>,
    fetch_at: Option<Instant>,
    fetch: Option<Fetch>,
}

#[derive(Clone)]
struct Fetch {
    began: Instant,
    /// Both are set at its end.
    answered: CancellationToken,
    done: CancellationToken,
}

impl CatalogueCache {
    pub fn new(source: CatalogueSource) -> Self {
        Self { source, opened: OnceCell::new(), state: Mutex::default() }
    }

    pub fn copy(&self) -> Option<Arc<ModelCatalogue>> {
        lock(&self.state).copy.clone()
    }

    /// Reads the copy on disk, and starts to fetch another if that is missing or old.
    pub async fn open(self: &Arc<Self>, network: &Network) {
        let read = async || {
            let shelf = Arc::clone(self);
            drop(threads::start(move || shelf.read()).await);
        };
        self.opened.get_or_init(read).await;

        let (mut state, now) = (lock(&self.state), Instant::now());
        if state.fetch_at.is_some_and(|at| now < at) {
            return;
        }
        let done = CancellationToken::new();
        let answered = done.child_token();
        state.fetch = Some(Fetch { began: now, answered: answered.clone(), done: done.clone() });
        state.fetch_at = Some(now + RETRY_AFTER);
        let (shelf, network) = (Arc::clone(self), network.clone());
        tokio::spawn(async move {
            let fetched = timeout(FETCH_TIMEOUT, shelf.fetch(network, answered)).await;
            if let Err(error) = fetched.unwrap_or_else(|| Err("timed out".into())) {
                tracing::warn!("the catalogue of models was not updated: {error}");
            }
            done.cancel();
        });
    }

    /// Where there is no copy at all, waits for the first until `grace` after it was asked for, or
    /// a little longer if it has begun to arrive.
    pub async fn first_copy(&self, grace: Duration) {
        let fetch = {
            let state = lock(&self.state);
            state.fetch.clone().filter(|_| state.copy.is_none())
        };
        if let Some(Fetch { began, answered, done }) = fetch
            && timeout_at(began + grace, answered.cancelled()).await.is_ok()
        {
            drop(timeout_at(began + ARRIVAL, done.cancelled()).await);
        }
    }

    fn read(&self) {
        let Some(copy) = ModelCatalogue::read(&self.source.file) else { return };
        let written = self.source.file.metadata().and_then(|file| file.modified());
        let age = written.ok().and_then(|at| at.elapsed().ok()).unwrap_or_default();
        let mut state = lock(&self.state);
        state.copy = Some(Arc::new(copy));
        state.fetch_at = Some(Instant::now() + FRESH_FOR.saturating_sub(age));
    }

    async fn fetch(
        self: Arc<Self>,
        network: Network,
        answered: CancellationToken,
    ) -> Result<(), BoxError> {
        let url = url::Url::parse(&self.source.url)?;
        let network = network.toward(&url);
        let client = threads::start(move || network.client().build()).await??;
        let download = async {
            let mut response = client.get(url).send().await?.error_for_status()?;
            answered.cancel();
            http::read_up_to(&mut response, RESULT_BYTES).await
        };
        // The address may hold a key.
        let body = download.await.map_err(reqwest::Error::without_url)?;
        threads::start(move || self.keep(&body)).await?
    }

    fn keep(&self, body: &[u8]) -> Result<(), BoxError> {
        let copy = listing::read(&serde_json::from_str(&text::decode(body))?);
        if copy.models.is_empty() {
            return Err("it lists no models".into());
        }
        let written = copy.write(&self.source.file);
        let mut state = lock(&self.state);
        (state.copy, state.fetch_at) = (Some(Arc::new(copy)), Some(Instant::now() + FRESH_FOR));
        Ok(written?)
    }
}
