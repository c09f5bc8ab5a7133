//! How a simulated worker goes through its unit's phases. Chance stands in for checks and merges.

use super::Sabotage;
use super::workers::{Move, Onward, Surroundings, Worker};
use crate::job::{Gate, Permit, Stop, WorkerReport};
use crate::{PhaseEnd, Transition};
use reyn_core::tape::{CallStage, TapeEntry};
use reyn_protocol::{Ask, EventKind, Phase, StepSpec, Text, ToldMessage, ToolResult};

pub const CHECK: &str = "check";

pub enum PhaseMove {
    /// The coordinator has answered the end of a phase.
    Follow,
    StartOver,
    StartCheck,
    FinishCheck,
    Land,
}

/// What a worker of a step keeps between its phases.
pub struct UnitLife {
    pub step: StepSpec,
    result: Text,
    transition: Option<Transition>,
    /// No other unit may land meanwhile.
    pub has_turn_to_land: bool,
}

impl UnitLife {
    pub fn new(step: StepSpec) -> Self {
        Self { step, result: Text::default(), transition: None, has_turn_to_land: false }
    }
}

impl Worker {
    fn life(&mut self) -> &mut UnitLife {
        self.unit.as_mut().expect("a turn has no phases")
    }

    /// An aborted task never wakes at its gate.
    pub fn take_permit(&mut self, permit: Permit) {
        for text in permit.said {
            self.progress.add(TapeEntry::Said { text });
        }
        if self.awaits_transition() != permit.transition.is_some() {
            return;
        }
        let Some(gate) = self.gate.take_if(|_| !self.is_cancelled) else { return };
        let Some(unit) = &mut self.unit else { return };
        unit.transition = permit.transition;
        match permit.transition {
            Some(Transition::Begin(Phase::Landing)) => unit.has_turn_to_land = true,
            None if gate == Gate::TurnToLand => unit.has_turn_to_land = true,
            _ => {}
        }
    }

    pub(super) fn begin_unit(&mut self) -> Move {
        if self.progress.tries.conflicts > 0 {
            return self.pass(Gate::TurnToLand, Move::Decide);
        }
        Move::Decide
    }

    /// What goes before the model's next move, after a conflict or a failed check.
    pub(super) fn send_back(&mut self) -> Option<Onward> {
        let most = self.life().step.tries();
        let tries = &self.progress.tries;
        if tries.conflict.is_some() {
            if tries.conflicts > 1 && !matches!(tries.stage, CallStage::Answered(_)) {
                return Some(Err(Err(Stop::Ask(Ask::Conflict { files: "file".into() }))));
            }
            return Some(Ok(self.pass(Gate::Action, Move::InPhase(PhaseMove::StartOver))));
        }
        if tries.untold.is_some() && (1..most).contains(&tries.failures.len()) {
            self.record(EventKind::ModelTold(ToldMessage::default().into()));
        }
        None
    }

    pub(super) fn finish_work(&mut self, result: Text, around: &Surroundings) -> Onward {
        let Some(unit) = &mut self.unit else { return Err(Ok(Some(result))) };
        let next = Transition::after(PhaseEnd::Worked, &unit.step, false);
        if next == Transition::Complete || around.sabotage == Some(Sabotage::SkipPhases) {
            return Err(Ok(Some(result)));
        }
        unit.result = result;
        if unit.step.is_isolated() && around.sabotage == Some(Sabotage::LandUnasked) {
            return Ok(Move::InPhase(PhaseMove::Land));
        }
        Ok(self.end_phase(PhaseEnd::Worked))
    }

    fn end_phase(&mut self, end: PhaseEnd) -> Move {
        // From `ready` it may be sent back for the operator's words, and so lose its turn.
        let unit = self.life();
        let next = Transition::after(end, &unit.step, false);
        unit.has_turn_to_land &= next != Transition::Begin(Phase::Ready);
        self.reports.push(WorkerReport::PhaseEnded(end));
        self.gate = Some(Gate::Action);
        Move::InPhase(PhaseMove::Follow)
    }

    pub(super) fn make_in_phase(&mut self, next: &PhaseMove, around: &mut Surroundings) -> Onward {
        match next {
            PhaseMove::Follow => self.follow_transition(around),
            PhaseMove::StartOver => {
                self.record(EventKind::ModelTold(ToldMessage::default().into()));
                Ok(Move::Decide)
            }
            PhaseMove::StartCheck => {
                if !self.is_cancelled {
                    around.ledger.run_check(&self.id.job);
                }
                let (tool, action) = (CHECK.to_owned(), Text::default());
                self.record(EventKind::ToolStarted {
                    tool,
                    action,
                    side_effects: true,
                    process: None,
                });
                Ok(self.pass(Gate::Committed, Move::InPhase(PhaseMove::FinishCheck)))
            }
            PhaseMove::FinishCheck => {
                let is_error = around.chance.percent(around.chance.rates.setbacks);
                let result = ToolResult { is_error, ..ToolResult::ok("checked") };
                let tool = CHECK.to_owned();
                self.record(EventKind::ToolCompleted { tool, result, duration_ms: 0, shown: None });
                Ok(self.end_check(around))
            }
            PhaseMove::Land => {
                let has_conflict = around.chance.percent(around.chance.rates.setbacks);
                if !self.is_cancelled {
                    around.ledger.land(&self.id.job, !has_conflict);
                }
                if has_conflict {
                    self.record(EventKind::MergeConflicted { files: "file".into() });
                    return Ok(self.end_phase(PhaseEnd::Conflicted));
                }
                around.totals.count("units landed");
                Ok(self.end_phase(PhaseEnd::Merged))
            }
        }
    }

    fn follow_transition(&mut self, around: &mut Surroundings) -> Onward {
        match self.life().transition.take().expect("the end of a phase has no answer") {
            Transition::Begin(Phase::Working) => Ok(Move::Decide),
            Transition::Begin(Phase::Checking) if self.progress.tries.latest.is_empty() => {
                Ok(self.pass(Gate::Action, Move::InPhase(PhaseMove::StartCheck)))
            }
            Transition::Begin(Phase::Checking) => {
                around.totals.count("checks replayed");
                Ok(self.end_check(around))
            }
            Transition::Begin(Phase::Ready) => panic!("a ready unit is let through"),
            Transition::Begin(Phase::Landing) => Ok(Move::InPhase(PhaseMove::Land)),
            Transition::Complete => Err(Ok(Some(self.life().result.clone()))),
            Transition::Fail => {
                around.totals.count("units out of tries");
                Err(Err(Stop::failed("its check failed")))
            }
        }
    }

    fn end_check(&mut self, around: &mut Surroundings) -> Move {
        let tries = &self.progress.tries;
        if tries.latest.iter().any(|result| result.is_error) {
            around.totals.count("checks failed");
            return self.end_phase(PhaseEnd::CheckFailed { failures: tries.failures.len() });
        }
        self.end_phase(PhaseEnd::CheckPassed)
    }
}
