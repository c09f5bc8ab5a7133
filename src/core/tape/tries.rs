//! How a unit's result has fared with its own commands, its schema and its merge.

use super::CallStage;
use reyn_protocol::{Answer, Choice, Text, ToldMessage, ToolResult};

#[derive(Debug, Clone, Default)]
pub struct Tries {
    /// How far its next `run` or `check` has got.
    pub stage: CallStage,
    /// The results of `run` and `check` for the result in hand, in order.
    pub latest: Vec<ToolResult>,
    /// Those that have failed since the operator last let it go on.
    pub failures: Vec<Text>,
    /// The last of those, until the model has been told of it.
    pub untold: Option<Text>,
    /// How often in a row it has been sent back for its schema.
    pub corrections: usize,
    /// How often its merge has met a conflict.
    pub conflicts: usize,
    /// The files of the last one, until it has begun again.
    pub conflict: Option<Text>,
    /// The operator has said that its `run` took effect, so that may not start again unasked.
    pub is_vouched_for: bool,
}

impl Tries {
    pub(super) fn add_told(&mut self, told: &ToldMessage) {
        if told.heard > 0 {
            // The operator's words give it all its tries again.
            *self = Self { stage: std::mem::take(&mut self.stage), ..Self::default() };
        }
        self.corrections += usize::from(told.corrects);
        self.untold = None;
        self.conflict = None;
    }

    /// The model has gone on, so no result is in hand.
    pub(super) fn add_reply(&mut self) {
        self.stage = CallStage::New;
        self.latest.clear();
    }

    pub(super) fn begin(&mut self, stage: CallStage) {
        self.stage = stage;
        self.conflict = None;
    }

    pub(super) fn add_answer(&mut self, answer: Answer) {
        self.is_vouched_for = answer.choice == Choice::Done;
        self.stage = CallStage::Answered(answer);
    }

    pub(super) fn add_result(&mut self, result: ToolResult) {
        if self.latest.last().is_some_and(|last| last.is_error) {
            self.latest.clear();
        }
        self.untold = result.is_error.then(|| result.output.clone());
        self.failures.extend(self.untold.clone());
        self.latest.push(result);
        self.corrections = 0;
        self.stage = CallStage::New;
    }

    pub(super) fn add_conflict(&mut self, files: Text) {
        *self = Self { conflicts: self.conflicts + 1, conflict: Some(files), ..Self::default() };
    }

    pub(super) fn revive(&mut self) {
        self.latest.pop_if(|last| last.is_error);
        self.failures.clear();
        self.corrections = 0;
        self.conflicts = 0;
        self.is_vouched_for = false;
        if matches!(self.stage, CallStage::Answered(_)) {
            self.stage = CallStage::New;
        }
    }
}
