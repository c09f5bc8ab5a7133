//! What all calls to one address share: its connections, and its outages.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;
use url::Url;

use super::fault::{CallFault, FaultCause};
use super::outage::Outage;
use super::outage::Outages;
use super::{http, lock};
use reyn_host::clock::Moment;
use reyn_host::network::{Network, is_loopback};
use reyn_host::threads;

type Allowance = (String, Option<String>);

pub struct ModelServer {
    network: Network,
    is_local: bool,
    client: OnceCell<reqwest::Client>,
    outage: Arc<Outage>,
    /// Rate limits and quotas, by account and by the model that they concern, if only one.
    allowances: Mutex<HashMap<Allowance, Arc<Outage>>>,
    has_answered: AtomicBool,
    last_output: Mutex<Option<Moment>>,
}

impl ModelServer {
    pub fn new(url: &Url, network: Network) -> Self {
        Self {
            network,
            is_local: is_loopback(url),
            client: OnceCell::new(),
            outage: Arc::default(),
            allowances: Mutex::default(),
            has_answered: AtomicBool::new(false),
            last_output: Mutex::default(),
        }
    }

    pub async fn client(&self) -> Result<&reqwest::Client, CallFault> {
        let unusable = |error: &dyn std::error::Error| {
            let cause = error.source().unwrap_or(error);
            CallFault::new(
                FaultCause::Unreachable,
                format!("no HTTP client could be set up: {cause}"),
            )
        };
        let build = async || {
            let network = self.network.clone();
            let client = threads::start(move || http::client(&network)).await;
            client.map_err(|error| unusable(&error))?.map_err(|error| unusable(&error))
        };
        self.client.get_or_try_init(build).await
    }

    pub fn outages(&self, account: &str, model: &str) -> Outages {
        let mut allowances = lock(&self.allowances);
        let mut of = |model| Arc::clone(allowances.entry((account.to_owned(), model)).or_default());
        [of(Some(model.to_owned())), of(None), Arc::clone(&self.outage)]
    }

    pub fn note_output(&self) {
        self.note_answer();
        *lock(&self.last_output) = Some(Moment::now());
    }

    /// A refusal too shows that the address is right.
    pub fn note_answer(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    /// A server on this machine often serves one call at a time. While it works on another of
    /// ours, a call that has had no answer is queued rather than stalled.
    pub fn busy_at(&self) -> Option<Moment> {
        lock(&self.last_output).filter(|_| self.is_local)
    }
}
