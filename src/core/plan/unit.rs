//! What is run, retried and paid for as one: a plain step, or an item.

use crate::tape::{Tape, TapeEntry};
use jiff::Timestamp;
use reyn_protocol::{Event, EventKind, Phase, Seq, Text, Usage};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    /// Has no worker. It may have recorded calls to go on from.
    #[default]
    Pending,
    /// Has a worker, and so a live request or tool.
    Running,
    /// Has asked the operator.
    Waiting,
    /// Waits for a skill or a peer agent.
    Delegated,
    /// Its items are at work.
    Spread,
    Completed,
    Failed,
    /// It has failed, and may.
    Tolerated,
    Skipped,
    Discarded,
}

/// How many units there are in each state.
pub(super) type Counts = [usize; StepState::Discarded as usize + 1];

impl StepState {
    /// Whether dependents may start.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Completed | Self::Tolerated | Self::Skipped | Self::Discarded)
    }

    pub fn has_ended(self) -> bool {
        self.is_settled() || self == Self::Failed
    }

    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Running | Self::Waiting | Self::Delegated)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running | Self::Spread => "running",
            Self::Waiting => "waiting",
            Self::Delegated => "delegated",
            Self::Completed => "completed",
            Self::Failed | Self::Tolerated => "failed",
            Self::Skipped => "skipped",
            Self::Discarded => "discarded",
        }
    }
}

/// What is run, retried and paid for as one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    pub state: StepState,
    /// Its result was kept through a resume or re-run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replayed: bool,
    /// A skill, a peer or an item is at work for it, so its clock runs without a worker.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) delegate_works: bool,
    /// How far its worker has got. A new one goes through the phases again, taking what is recorded.
    #[serde(default, skip_serializing_if = "Phase::is_working")]
    pub phase: Phase,
    pub current: Attempt,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Attempt>,
}

/// One try at a step. A crash, pause or failure continues it; only a re-run starts another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    /// From 1.
    pub number: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    /// When it last did something.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub touched: Option<Timestamp>,
    /// Time spent running, up to `touched`.
    pub duration_ms: u64,
    pub usage: Usage,
    #[serde(skip_serializing_if = "Tape::is_empty")]
    pub tape: Tape,
    /// Always whole in memory, whether it is stored inline or in a file of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Text>,
    /// The event that set `output`.
    pub output_seq: Seq,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Text>,
    /// The first attempt whose calls are on its tape, if that is an earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<u32>,
    /// How many undos of its changes to files stand.
    #[serde(skip_serializing_if = "is_zero")]
    pub undos: u32,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
pub(super) fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Attempt {
    pub(super) fn numbered(number: u32) -> Self {
        Self { number, ..Self::default() }
    }
}

impl Default for Unit {
    fn default() -> Self {
        Self::starting_with(Attempt::numbered(1))
    }
}

impl Unit {
    pub(super) fn starting_with(current: Attempt) -> Self {
        Self {
            state: StepState::Pending,
            replayed: false,
            delegate_works: false,
            phase: Phase::Working,
            current,
            earlier: Vec::new(),
        }
    }

    pub fn output(&self) -> Option<&Text> {
        let has_one = matches!(self.state, StepState::Completed | StepState::Tolerated);
        if has_one { self.current.output.as_ref() } else { None }
    }

    pub fn is_undone(&self) -> bool {
        self.current.undos > 0
    }

    /// The number of the last attempt that has begun, or 0.
    pub(super) fn last_begun(&self) -> u32 {
        self.current.number - u32::from(self.current.started.is_none())
    }

    /// Why it has failed, if it has.
    pub fn error(&self) -> Option<&Text> {
        let has_failed = matches!(self.state, StepState::Failed | StepState::Tolerated);
        if has_failed { self.current.error.as_ref() } else { None }
    }

    pub(super) fn without_worker(&self) -> StepState {
        if self.current.tape.awaited().next().is_some() {
            StepState::Delegated
        } else {
            StepState::Pending
        }
    }

    /// Oldest first, ending with the current one.
    pub fn attempts(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.earlier.iter().chain([&self.current])
    }

    pub fn attempts_mut(&mut self) -> impl Iterator<Item = &mut Attempt> {
        self.earlier.iter_mut().chain([&mut self.current])
    }

    /// Over all attempts.
    pub fn usage(&self) -> Usage {
        self.attempts().map(|attempt| attempt.usage).sum()
    }

    pub fn clock_runs(&self) -> bool {
        self.state == StepState::Running
            || (matches!(self.state, StepState::Delegated | StepState::Spread)
                && self.delegate_works)
    }

    /// The current attempt's running time.
    pub fn elapsed_ms(&self, now: Timestamp) -> u64 {
        let live = if self.clock_runs() { self.current.touched } else { None };
        let since = live.map_or(0, |touched| now.duration_since(touched).as_millis().max(0));
        self.current.duration_ms + since as u64
    }

    /// Begun and not ended, whether or not a process runs it now.
    pub fn is_active(&self) -> bool {
        self.current.started.is_some() && !self.state.has_ended()
    }

    pub(super) fn touch(&mut self, now: Timestamp) {
        self.current.duration_ms = self.elapsed_ms(now);
        self.current.started.get_or_insert(now);
        self.current.touched = Some(now);
    }

    pub(super) fn follow_delegate(&mut self, event: &Event) {
        // After a crash these are recorded by the next process, and the time between was no work.
        if !matches!(event.kind, EventKind::PlanInterrupted | EventKind::TurnSuspended) {
            self.touch(event.ts);
        }
        self.delegate_works = !matches!(
            event.kind,
            EventKind::PlanInterrupted
                | EventKind::TurnSuspended
                | EventKind::PlanStepSuspended
                | EventKind::QuestionAsked { .. }
        );
    }

    pub(super) fn begin_new_attempt(&mut self) {
        self.replayed = false;
        self.delegate_works = false;
        if self.current.started.is_some() {
            let tape = self.current.tape.unread().cloned().collect();
            let next = Attempt { tape, ..Attempt::numbered(self.current.number + 1) };
            self.earlier.push(std::mem::replace(&mut self.current, next));
        }
    }

    /// For one that runs again only as its inputs have changed: all that it was told still holds.
    pub(super) fn begin_again_as_told(&mut self) {
        let entries = self.current.tape.entries().iter();
        let said =
            entries.filter(|entry| matches!(entry, TapeEntry::Said { .. })).cloned().collect();
        let number = self.current.number;
        self.begin_new_attempt();
        if self.current.number != number {
            self.current.tape = said;
        }
    }

    /// The new attempt starts with the calls of the one before, and ends in that one's output.
    pub(super) fn take_up_last_attempt(&mut self) {
        let Some(last @ Attempt { tape, output, error, .. }) = self.earlier.last() else { return };
        self.current.continues = last.continues.or(Some(last.number));
        let mut tape = tape.clone();
        let is_own = |output: &str| {
            tape.entries().iter().any(
                |entry| matches!(entry, TapeEntry::Reply { reply, .. } if reply.text.contains(output)),
            )
        };
        match (error, output) {
            (Some(_), _) => tape.push(TapeEntry::Revived),
            (None, Some(output)) if !is_own(output) => {
                let text = format!("I have replaced this step's result with:\n{output}").into();
                tape.push(TapeEntry::ResultReplaced { text });
            }
            _ => {}
        }
        self.current.tape = tape;
    }
}
