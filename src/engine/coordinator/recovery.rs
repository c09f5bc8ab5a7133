//! What an earlier process left behind, and what this one leaves for the next.

use std::collections::HashSet;

use super::Coordinator;
use crate::config::ResumePolicy;
use crate::plan::StepState;
use crate::protocol::{ChainId, Kind, Refusal, Subject};
use crate::state::{Phase, Status};
use crate::store::Unreadable;
use crate::tools;

impl Coordinator {
    /// Ends the commands that outlived the last process. State that came with a cloned project
    /// could name any process, so only this user's own counts.
    pub(super) fn end_orphans(&self) {
        let steps = self.open_plans().flat_map(|plan| {
            let running = plan.steps().iter().filter(|step| step.unit.state == StepState::Running);
            running.map(|step| (&plan.header.root, &step.unit.current.tape))
        });
        let turns = self.state.turns.values().map(|turn| (&turn.root, &turn.tape));
        for (root, tape) in steps.chain(turns) {
            if let Some(group) =
                tape.current_process().filter(|_| self.services.config.user.started(root))
            {
                tools::end_orphan(group, &self.services.config.project);
            }
        }
    }

    /// Records that nothing has a worker.
    pub(super) fn interrupt_all(&mut self) {
        let plans = self
            .open_plans()
            .filter(|plan| {
                plan.count(StepState::Running) > 0 || self.state.status(plan) == Status::Running
            })
            .map(|plan| (Subject::plan(&plan.header), Kind::PlanInterrupted));
        let turns = self.state.turns.values().filter(|turn| turn.phase == Phase::Running);
        let turns = turns.map(|turn| (turn.subject(), Kind::TurnSuspended));
        for (subject, kind) in plans.chain(turns).collect::<Vec<_>>() {
            self.record(subject, kind);
        }
    }

    /// Refuses work that may have come with a cloned project: its tape could approve anything.
    pub(super) fn check_origin(&self, root: &ChainId) -> Result<(), Refusal> {
        let config = &self.services.config;
        if config.trusted || self.awake.contains(root) || config.user.started(root) {
            return Ok(());
        }
        Err(Refusal(
            "this work was not started by you, and the project is not trusted. Run it with --trust, \
             or discard it"
                .to_owned(),
        ))
    }

    /// Applies the resume policy, and gives the chains that may go on and a note on the others.
    pub(super) fn recover(&mut self) -> (HashSet<ChainId>, String) {
        let plans = self.state.unfinished.values().map(|header| &header.root);
        let roots: HashSet<_> =
            plans.chain(self.state.turns.values().map(|turn| &turn.root)).cloned().collect();
        let (own, foreign): (HashSet<_>, HashSet<_>) =
            roots.into_iter().partition(|root| self.check_origin(root).is_ok());

        let discards = self.services.config.settings.plan_resume.default == ResumePolicy::Discard;
        let headers = self.state.unfinished.values().filter(|header| own.contains(&header.root));
        let endings = headers.filter_map(|header| {
            let id = &header.id;
            let is_interrupted = |plan| self.state.status(plan) == Status::Interrupted;
            let ending = match self.unreadable.get(id) {
                Some(cause @ Unreadable::Decomposition(_)) => {
                    Kind::PlanAborted { reason: format!("{cause}. Please ask again").into() }
                }
                Some(cause) => Kind::Notice { text: crate::engine::Found::refusal(id, cause).0.into() },
                None if discards && self.state.plans.get(id).is_some_and(is_interrupted) => Kind::PlanAborted {
                    reason: "it was interrupted, and plan_resume.default is discard. Please ask again".into(),
                },
                None => return None,
            };
            Some((Subject::plan(header), ending))
        });
        for (subject, ending) in endings.collect::<Vec<_>>() {
            self.record(subject, ending);
        }
        self.unreadable.retain(|id, _| self.state.unfinished.contains_key(id));
        let note = if foreign.is_empty() {
            ""
        } else {
            "Work that you did not start was not resumed, as the project is not trusted. Use --trust to run it."
        };
        (own, note.to_owned())
    }
}
