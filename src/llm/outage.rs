//! Holds calls back while a server refuses them, and lets one at a time probe it.
//!
//! No task runs this. The waiting calls stand in a line, whose head is the next probe, so a call
//! that is cancelled simply leaves.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::fault::{CallFault, LONG_WAIT};
use reyn_host::clock::{self, Moment};

const FIRST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_mins(1);
/// Between released calls, so that a server that admits only a few refuses one, and not all.
const SPACING: Duration = Duration::from_millis(20);
/// Steps that were queued follow the failed ones at once, and share their outage. After this long
/// without a call, the next is new work.
const MEMORY: Duration = Duration::from_secs(5);

/// The pause after so many refusals in a row.
pub fn interval(refusals: usize) -> Duration {
    (FIRST_INTERVAL * (1 << refusals.saturating_sub(1).min(16))).min(LONGEST_INTERVAL)
}

#[derive(Default)]
pub struct Outage {
    state: watch::Sender<State>,
    line: Mutex<()>,
}

#[derive(Default)]
struct State {
    trouble: Option<Trouble>,
    is_probed: bool,
    calls: usize,
    last_left: Option<Instant>,
}

/// It lasts until a reply is whole, since a stream can begin well and then report an overload.
struct Trouble {
    fault: CallFault,
    holds: bool,
    since: Moment,
    refused_at: Moment,
    /// The first refusal, and each failed probe.
    rounds: usize,
    /// What the server asked for.
    not_before: Instant,
    probe_at: Instant,
}

/// How long one call is willing to wait.
#[derive(Clone, Copy)]
pub struct WaitLimits {
    pub limit: Duration,
    /// The limit counts from here at the earliest, so that a later command gets all of it.
    pub not_from: Moment,
    /// Only a refusal after this ends the call, so even a late one sees a probe.
    pub began: Moment,
    /// After this many rounds, the call no longer waits for probes, and uses up its own retries.
    pub max_retries: Option<usize>,
}

/// The right to try while the others wait. Dropping it hands the probing on.
pub struct Probe<'a>(&'a Outage);

impl Outage {
    /// Counts a call until it [leaves](Self::leave).
    pub fn join(&self, terms: WaitLimits) {
        self.quietly(|state| {
            if state.calls == 0 && state.last_left.is_some_and(|at| at.elapsed() > MEMORY) {
                // A used-up quota is tried again, as the operator may have added to it.
                let stands = |wait: Duration| !wait.is_zero() && wait <= LONG_WAIT;
                state.trouble.take_if(|trouble| !stands(trouble.asked_wait()));
                state.trouble.iter_mut().for_each(Trouble::start_over);
            }
            // A later command does not inherit the long intervals of calls that have gone.
            let is_earlier = |trouble: &&mut Trouble| trouble.refused_at < terms.not_from;
            if let Some(trouble) =
                state.trouble.as_mut().filter(|it| state.calls == 0 && is_earlier(it))
            {
                (trouble.rounds, trouble.probe_at) = (0, trouble.not_before);
            }
            state.calls += 1;
        });
    }

    pub fn leave(&self) {
        self.quietly(|state| {
            state.calls -= 1;
            state.last_left = Some(Instant::now());
        });
    }

    pub fn holds(&self) -> bool {
        self.state.borrow().trouble.as_ref().is_some_and(|trouble| trouble.holds)
    }

    /// Whether the server has asked for a wait that is not over.
    pub fn forbids(&self) -> bool {
        self.state.borrow().trouble.as_ref().is_some_and(|it| !it.asked_wait().is_zero())
    }

    /// `None` while calls go through. An error is the fault that has outlasted `terms`.
    pub fn outlook(&self, terms: WaitLimits) -> Option<Result<Outlook, CallFault>> {
        let state = self.state.borrow();
        let trouble = state.trouble.as_ref().filter(|trouble| trouble.holds)?;
        let deadline = trouble.since.max(terms.not_from) + terms.limit;
        let is_over = trouble.refused_at >= deadline.max(terms.began)
            || trouble.asked_wait() > deadline.remaining();
        let fault = trouble.fault.clone();
        let probe_at = trouble.probe_at.min(Instant::now() + deadline.remaining());
        Some(if is_over { Err(fault) } else { Ok(Outlook { fault, deadline, probe_at }) })
    }

    /// Others see `fault`, so it must quote no key.
    pub fn note_refusal(&self, fault: CallFault, probe: Option<&Probe>) {
        let (now, moment) = (Instant::now(), Moment::now());
        let asked = now + fault.wait.unwrap_or_default();
        self.state.send_modify(|state| {
            let trouble = state.trouble.get_or_insert_with(|| Trouble {
                fault: fault.clone(),
                holds: false,
                since: moment,
                refused_at: moment,
                rounds: 0,
                not_before: now,
                probe_at: now,
            });
            // The calls that were already under way say nothing new.
            if probe.is_some() || !trouble.holds {
                trouble.rounds += 1;
                trouble.probe_at = now + interval(trouble.rounds);
            }
            trouble.not_before = trouble.not_before.max(asked);
            trouble.probe_at = trouble.probe_at.max(trouble.not_before);
            (trouble.fault, trouble.holds, trouble.refused_at) = (fault, true, moment);
        });
    }

    /// The server works, and has room for another call now.
    pub fn note_whole_reply(&self) {
        self.state.send_if_modified(|state| {
            let ended = state.trouble.take_if(|trouble| !trouble.holds);
            state.trouble.iter_mut().for_each(Trouble::start_over);
            ended.is_some() || state.trouble.is_some()
        });
    }

    /// Waits until the call may be made, not before `rested`. An error is the fault that has
    /// outlasted `terms`. `show` is told of each change meanwhile.
    pub async fn wait(
        &self,
        terms: WaitLimits,
        rested: Instant,
        show: impl FnMut(&Outlook),
    ) -> Result<Option<Probe<'_>>, CallFault> {
        tokio::select! {
            biased;
            probe = self.stand_in_line(rested) => Ok(probe),
            fault = self.follow(terms, show) => Err(fault),
            () = self.outlast_retries(terms, rested) => Ok(None),
        }
    }

    async fn stand_in_line(&self, rested: Instant) -> Option<Probe<'_>> {
        if rested > Instant::now() {
            sleep_until(rested).await;
        }
        let _head = self.line.lock().await;
        let mut changes = self.state.subscribe();
        loop {
            let (probe_at, is_probed) = {
                let state = changes.borrow_and_update();
                let holding = state.trouble.as_ref().filter(|trouble| trouble.holds);
                (holding.map(|trouble| trouble.probe_at), state.is_probed)
            };
            match probe_at {
                None => {
                    sleep(SPACING).await;
                    if !self.holds() {
                        return None;
                    }
                }
                Some(_) if is_probed => _ = changes.changed().await,
                Some(at) if at > Instant::now() => _ = timeout_at(at, changes.changed()).await,
                Some(_) => {
                    self.quietly(|state| state.is_probed = true);
                    return Some(Probe(self));
                }
            }
        }
    }

    async fn follow(&self, terms: WaitLimits, mut show: impl FnMut(&Outlook)) -> CallFault {
        let mut changes = self.state.subscribe();
        loop {
            match self.outlook(terms) {
                Some(Err(fault)) => return fault,
                Some(Ok(outlook)) => {
                    show(&outlook);
                    if clock::timeout_at(outlook.deadline, changes.changed()).await.is_none() {
                        // A last probe decides, as the server may be back since the one before.
                        self.hasten();
                        _ = changes.changed().await;
                    }
                }
                None => _ = changes.changed().await,
            }
        }
    }

    async fn outlast_retries(&self, terms: WaitLimits, rested: Instant) {
        let is_past = |trouble: &Trouble| terms.max_retries.is_some_and(|max| trouble.rounds > max);
        let mut changes = self.state.subscribe();
        let not_before = {
            let state = changes.wait_for(|state| state.trouble.as_ref().is_some_and(is_past)).await;
            state.ok().and_then(|state| Some(state.trouble.as_ref()?.not_before))
        };
        sleep_until(not_before.map_or(rested, |at| at.max(rested))).await;
    }

    fn hasten(&self) {
        self.state.send_if_modified(|state| {
            let later = state.trouble.as_mut().filter(|it| it.probe_at > it.not_before);
            later.map(|trouble| trouble.probe_at = trouble.not_before).is_some()
        });
    }

    /// For a change that no waiting call has to wake for.
    fn quietly(&self, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| {
            change(state);
            false
        });
    }
}

pub struct Outlook {
    pub fault: CallFault,
    pub deadline: Moment,
    pub probe_at: Instant,
}

impl Trouble {
    fn asked_wait(&self) -> Duration {
        self.not_before.saturating_duration_since(Instant::now())
    }

    fn start_over(&mut self) {
        (self.since, self.rounds, self.probe_at) = (Moment::now(), 0, self.not_before);
    }
}

impl Probe<'_> {
    /// Releases the others, unless the server has meanwhile asked one of them to wait.
    pub fn got_through(self) {
        self.0.quietly(|state| {
            if let Some(it) = &mut state.trouble {
                it.holds = !it.asked_wait().is_zero();
            }
        });
    }
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| state.is_probed = false);
    }
}

/// For a model under one key, for that key, and for its server.
pub type Outages = [Arc<Outage>; 3];
