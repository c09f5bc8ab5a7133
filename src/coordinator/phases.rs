//! A unit's life: work, check, land.
//!
//! A worker carries out one phase, reports how it ended, and waits. What follows is decided here, by
//! [`Transition::after`]. So nothing lands unless the coordinator has recorded that it may.

use super::job::{Gate, Permit, WorkerId};
use super::{ChainSettings, Coordinator, Effect};
use reyn_protocol::{EventKind, Job, Phase, StepSpec};

/// How a phase has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PhaseEnd {
    /// The work has given a result that fits its schema.
    Worked,
    CheckPassed,
    /// `failures` counts them since the operator last let the unit go on.
    CheckFailed {
        failures: usize,
    },
    /// The coordinator's own: no other unit stands before this one in the line to land.
    GotTurn,
    Merged,
    Conflicted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transition {
    Begin(Phase),
    Complete,
    Fail,
}

impl Transition {
    /// `has_words` if the operator has said something that the unit's model has yet to read.
    pub fn after(end: PhaseEnd, step: &StepSpec, has_words: bool) -> Self {
        use PhaseEnd::{CheckFailed, CheckPassed, Conflicted, GotTurn, Merged, Worked};
        match end {
            Merged => Self::Complete,
            Conflicted => Self::Begin(Phase::Working),
            _ if has_words => Self::Begin(Phase::Working),
            Worked if step.check.is_some() => Self::Begin(Phase::Checking),
            Worked | CheckPassed if step.is_isolated() => Self::Begin(Phase::Ready),
            Worked | CheckPassed => Self::Complete,
            CheckFailed { failures } if failures < step.tries() => Self::Begin(Phase::Working),
            CheckFailed { .. } => Self::Fail,
            GotTurn => Self::Begin(Phase::Landing),
        }
    }
}

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    pub(super) fn on_phase_ended(&mut self, worker: &WorkerId, end: PhaseEnd) {
        let job = &worker.job;
        let Some(plan) = job.plan_id().and_then(|id| self.state.plans.get(id)) else { return };
        let Some(place) = plan.current(job) else { return };
        let step = plan.step_spec(place.step);
        let has_unread = plan.unit(place).current.tape.unread().next().is_some();
        let transition = Transition::after(end, step, has_unread && step.can_be_told());
        if let Transition::Begin(phase) = transition {
            self.record(plan.subject(place), EventKind::PlanStepAdvanced { phase });
        }
        if transition == Transition::Begin(Phase::Ready) {
            return self.line_up_to_land(job);
        }
        // Words that came during the merge stay here, so that the unit is started again for them.
        let said =
            if transition == Transition::Complete { Vec::new() } else { self.take_said(job) };
        let permit = Permit { said, transition: Some(transition) };
        let effect = Effect::Open(worker.clone(), permit);
        if transition == Transition::Begin(Phase::Landing) {
            // After a crash, nothing that led to the merge may run again.
            return self.post(effect);
        }
        // In any other phase the worker passes a gate before it acts, so this waits for no sync.
        self.effects.push(effect);
        if end == PhaseEnd::GotTurn {
            self.leave_landing_line(job);
        }
    }

    /// Units land one at a time, in the order of their coming. One that meets a conflict stays first
    /// in line while it works again, so that the project holds still for its second try.
    pub(super) fn line_up_to_land(&mut self, job: &Job) {
        let Some(running) = self.running.get_mut(job) else { return };
        running.awaits_turn_to_land = true;
        if !self.landing_line.contains(job) {
            self.landing_line.push_back(job.clone());
        }
        self.is_stale = true;
    }

    pub(super) fn leave_landing_line(&mut self, job: &Job) {
        self.landing_line.retain(|other| other != job);
    }

    pub(super) fn give_turn_to_land(&mut self) {
        while let Some(job) = self.landing_line.front().cloned()
            && let Some(running) = self.running.get_mut(&job)
            && running.awaits_turn_to_land
        {
            running.awaits_turn_to_land = false;
            let worker = running.id(job.clone());
            let (subject, root) = (running.subject.clone(), running.root.clone());
            if let Some(stop) = self.hold_up(&job, &root, Gate::TurnToLand) {
                self.on_ended(&job, subject, &root, Err(stop));
            } else if self.state.phase(&job) == Some(Phase::Ready) {
                self.on_phase_ended(&worker, PhaseEnd::GotTurn);
            } else {
                self.open_gate(&worker);
            }
        }
    }
}
