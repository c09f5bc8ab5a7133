//! Ends chains that take too long, and work that nothing waits for any more.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{ChainSettings, Coordinator};
use reyn_protocol::{EventKind, Job, Subject, Waiter, text};

const TICK: Duration = Duration::from_millis(250);
/// Of a longer gap between two looks at the time, the process was suspended for the rest.
const LONGEST_TICK: Duration = Duration::from_millis(500);

/// How much longer each job waits for its peers. One runs only while a peer works for that job: not
/// in a queue, an outage, a suspended process or the operator's inbox.
#[derive(Default)]
pub struct Stopwatches {
    left: BTreeMap<Job, Duration>,
    running: BTreeSet<Job>,
}

impl Stopwatches {
    /// Gives whether one has run out.
    pub fn advance(&mut self, from: Timestamp, to: Timestamp) -> bool {
        let passed = Duration::try_from(to.duration_since(from)).unwrap_or_default();
        for job in &self.running {
            if let Some(left) = self.left.get_mut(job) {
                *left = left.saturating_sub(passed.min(LONGEST_TICK));
            }
        }
        self.shortest() == Some(Duration::ZERO)
    }

    pub fn alarm(&self, now: Timestamp) -> Option<Timestamp> {
        Some(now + self.shortest()?.min(TICK))
    }

    fn shortest(&self) -> Option<Duration> {
        self.running.iter().filter_map(|job| self.left.get(job)).min().copied()
    }
}

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    fn is_waiting(&self, waiter: &Waiter) -> bool {
        match self.state.tape(&waiter.job) {
            Some(tape) => tape.is_open(waiter.slot),
            // The files of its plan may yet be restored.
            None => waiter.job.plan_id().is_some_and(|id| self.unreadable.contains_key(id)),
        }
    }

    pub(super) fn end_abandoned(&mut self) {
        let turns = self.state.turns.values().filter_map(|turn| {
            let (peer, _) = turn.from.as_ref().filter(|(_, waiter)| !self.is_waiting(waiter))?;
            let reason = format!("stopped: {peer} no longer waits for the answer").into();
            Some((turn.subject(), EventKind::TurnStopped { reason }))
        });
        let plans =
            self.state.unfinished.values().filter(|header| header.awaited).filter_map(|header| {
                let waiter = header.parent.as_ref().filter(|waiter| !self.is_waiting(waiter))?;
                let ending = match waiter.job {
                    Job::Step { .. } => {
                        EventKind::PlanAborted { reason: "the step that ran it has ended".into() }
                    }
                    Job::Turn { .. } => {
                        let id = &header.id;
                        let error =
                            format!("nothing waits for it any more. Go on with `plan resume {id}`");
                        EventKind::PlanFailed { error: error.into() }
                    }
                };
                Some((Subject::plan(header), ending))
            });
        for (subject, ending) in turns.chain(plans).collect::<Vec<_>>() {
            self.record(subject, ending);
        }
    }

    pub(super) fn time_out_chains(&mut self) {
        let state = &self.state;
        let left = &mut self.stopwatches.left;
        left.retain(|job, _| state.tape(job).is_some_and(|tape| tape.awaited().next().is_some()));
        let Some((job, _)) = left.extract_if(.., |_, left| left.is_zero()).next() else { return };
        let (Some(subject), Some(tape)) = (state.subject(&job), state.tape(&job)) else { return };
        let settings = state.root(&subject).and_then(|root| self.settings(root));
        let error = format!(
            "the chain timed out: no answer from {} within {} seconds (multi_agent.chain_timeout_seconds)",
            text::list(tape.awaited().map(ToString::to_string)),
            settings.map_or(0.0, |settings| settings.chain_timeout_seconds),
        );
        self.cancel(&job);
        self.record(subject, EventKind::ChainTimeout { error: error.into() });
    }

    pub(super) fn set_stopwatches(&mut self) {
        self.stopwatches.running.clear();
        if self.state.turns.is_empty() {
            return;
        }
        for (job, running) in &self.running {
            if running.delay.is_some() || running.calls.is_at_gate() {
                continue;
            }
            let Some(settings) = self.settings(&running.root) else { continue };
            let limit = Duration::from_secs_f64(settings.chain_timeout_seconds);
            for asker in self.state.askers(job) {
                self.stopwatches.left.entry(asker.clone()).or_insert(limit);
                self.stopwatches.running.insert(asker.clone());
            }
        }
    }
}
