//! What all calls to one address share: its connections, and its rate limit.

use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};
use url::Url;

use super::fault::{Cause, Fault};
use super::network::Network;
use super::provider::is_loopback;
use super::{Sink, http, lock};
use crate::clock::Moment;
use crate::protocol::Live;

pub struct Server {
    network: Network,
    is_local: bool,
    client: OnceCell<reqwest::Client>,
    /// No call starts before this time, for this reason.
    hold: Mutex<Option<(Instant, String)>>,
    last_output: Mutex<Option<Moment>>,
}

impl Server {
    pub fn new(url: &Url, network: Network) -> Self {
        Self {
            network,
            is_local: is_loopback(url),
            client: OnceCell::new(),
            hold: Mutex::default(),
            last_output: Mutex::default(),
        }
    }

    pub async fn client(&self) -> Result<&reqwest::Client, Fault> {
        let unusable = |error: &dyn std::error::Error| {
            let cause = error.source().unwrap_or(error);
            Fault::new(Cause::Unreachable, format!("no HTTP client could be set up: {cause}"))
        };
        let build = async || {
            let network = self.network.clone();
            let client = tokio::task::spawn_blocking(move || http::client(&network)).await;
            client.map_err(|error| unusable(&error))?.map_err(|error| unusable(&error))
        };
        self.client.get_or_try_init(build).await
    }

    /// Makes every call wait, because the others would only meet the same limit.
    pub fn hold(&self, wait: Duration, reason: String) {
        let until = Instant::now() + wait;
        let mut hold = lock(&self.hold);
        if hold.as_ref().is_none_or(|(current, _)| *current < until) {
            *hold = Some((until, reason));
        }
    }

    pub async fn wait_for_turn(&self, sink: &Sink) {
        loop {
            let hold = lock(&self.hold).clone().filter(|(until, _)| *until > Instant::now());
            let Some((until, reason)) = hold else { return };
            let wait = until.saturating_duration_since(Instant::now());
            // Spread out, so that the waiting calls do not all arrive in the same moment.
            let spread = (wait / 4).min(Duration::from_secs(2)).mul_f64(fastrand::f64());
            count_down(wait + spread, reason, sink).await;
        }
    }

    pub fn note_output(&self) {
        *lock(&self.last_output) = Some(Moment::now());
    }

    pub fn has_answered(&self) -> bool {
        lock(&self.last_output).is_some()
    }

    /// A server on this machine often serves one call at a time. While it works on another of
    /// ours, a call that has had no answer is queued rather than stalled.
    pub fn busy_at(&self) -> Option<Moment> {
        lock(&self.last_output).filter(|_| self.is_local)
    }
}

pub async fn count_down(wait: Duration, reason: String, sink: &Sink) {
    sink(Live::Retry { reason, at: Timestamp::now() + wait });
    sleep(wait).await;
}
