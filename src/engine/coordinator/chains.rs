//! Ends chains that take too long, and work that nothing waits for any more.

use std::time::Duration;

use tokio::time::Instant;

use super::Coordinator;
use crate::protocol::{Job, Kind, Subject, Waiter, text};

impl Coordinator {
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
            Some((turn.subject(), Kind::TurnStopped { reason }))
        });
        let plans =
            self.state.unfinished.values().filter(|header| header.awaited).filter_map(|header| {
                let waiter = header.parent.as_ref().filter(|waiter| !self.is_waiting(waiter))?;
                let ending = match waiter.job {
                    Job::Step { .. } => {
                        Kind::PlanAborted { reason: "the step that ran it has ended".into() }
                    }
                    Job::Turn { .. } => {
                        let id = &header.id;
                        let error =
                            format!("nothing waits for it any more. Go on with `plan resume {id}`");
                        Kind::PlanFailed { error: error.into() }
                    }
                };
                Some((Subject::plan(header), ending))
            });
        for (subject, ending) in turns.chain(plans).collect::<Vec<_>>() {
            self.record(subject, ending);
        }
    }

    /// The clock runs only in a live process, and not while the operator is being waited for.
    pub(super) fn time_out_chains(&mut self) {
        let seconds = self.services.config.settings.multi_agent.chain_timeout_seconds;
        let now = Instant::now();
        let deadline =
            Duration::try_from_secs_f64(seconds).ok().and_then(|wait| now.checked_add(wait));
        let asked = self.state.turns.values().filter(|turn| self.awake.contains(&turn.root));
        let waiting = asked.filter_map(|turn| Some(&turn.from.as_ref()?.1.job));
        self.deadlines = waiting
            .filter(|job| !self.state.children_wait_for_operator(job))
            .filter_map(|job| Some((job.clone(), self.deadlines.get(job).copied().or(deadline)?)))
            .collect();

        let overdue = self.deadlines.iter().filter(|(_, deadline)| **deadline <= now);
        let Some((job, _)) = overdue.min_by_key(|(_, deadline)| **deadline) else { return };
        let job = job.clone();
        self.deadlines.remove(&job);
        let (Some(subject), Some(tape)) = (self.subject_of(&job), self.state.tape(&job)) else {
            return;
        };
        let error = format!(
            "the chain timed out: no answer from {} within {seconds} seconds (multi_agent.chain_timeout_seconds)",
            text::list(tape.awaited().map(ToString::to_string))
        );
        self.workers.end(&job);
        self.record(subject, Kind::ChainTimeout { error: error.into() });
    }

    fn subject_of(&self, job: &Job) -> Option<Subject> {
        match job {
            Job::Turn { turn } => Some(self.state.turns.get(turn)?.subject()),
            Job::Step { plan_id, .. } => {
                let plan = self.state.plans.get(plan_id)?;
                Some(plan.subject(plan.current(job)?))
            }
        }
    }
}
