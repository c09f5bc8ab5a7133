//! The items of a step with `for_each`: a unit for each, and which of them may start.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::unit::Counts;
use super::{StepState, Unit};
use crate::protocol::{Item, Seq, Text, text};
use crate::tape::Entry;

/// So many failures, and no success, are taken for a fault of the step itself.
pub const EARLY_FAILURES: usize = 5;
/// With so many questions open, no more items start.
const MOST_WAITING: usize = 200;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub item: Item,
    /// Shared, so that a copy of the plan costs little however many there are.
    pub unit: Arc<Unit>,
    /// The last event that changed it; 0 if none has.
    pub changed: Seq,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Items {
    pub list: Vec<Listed>,
    /// The event that made the list.
    pub listed: Seq,
    /// How many had ended when that attempt began.
    #[serde(default)]
    pub(super) kept: usize,
    /// The attempt of the step that the list belongs to.
    pub(super) attempt: u32,
    /// A fingerprint of all that an item is given beside itself.
    given: String,
    /// Until the operator allows the rest, only those before this position run.
    trial: Option<usize>,
    has_passed_trial: bool,
    /// The operator has let it go on although its first items failed.
    is_warned: bool,
    #[serde(skip)]
    index: Index,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Index {
    positions: Arc<HashMap<Item, usize>>,
    pending: BTreeSet<usize>,
    in_flight: BTreeSet<usize>,
    failed: BTreeSet<usize>,
    counts: Counts,
}

/// Why the items that are left do not start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Trial,
    Failures,
}

impl Items {
    /// After `list` has been read or replaced.
    pub(super) fn reindex(&mut self) {
        let positions = self.list.iter().enumerate().map(|(at, listed)| (listed.item.clone(), at));
        let of = |wanted: fn(StepState) -> bool| {
            (0..self.list.len()).filter(|&at| wanted(self.list[at].unit.state)).collect()
        };
        let mut counts = Counts::default();
        self.list.iter().for_each(|listed| counts[listed.unit.state as usize] += 1);
        self.index = Index {
            positions: Arc::new(positions.collect()),
            pending: of(|state| state == StepState::Pending),
            in_flight: of(StepState::is_in_flight),
            failed: of(|state| state == StepState::Failed),
            counts,
        };
    }

    /// Takes a new list. `said` goes to each item that starts afresh.
    pub(super) fn relist(
        &mut self,
        items: &[Item],
        (given, trial): (&str, Option<usize>),
        said: &[Text],
        seq: Seq,
    ) {
        if self.given != given {
            self.start_over(seq, Unit::begin_again_as_told);
            given.clone_into(&mut self.given);
        }
        let untouched = Arc::<Unit>::default();
        let listed = |item: &Item| match self.position(item) {
            Some(at) => self.list[at].clone(),
            None => Listed { item: item.clone(), unit: untouched.clone(), changed: 0 },
        };
        (self.list, self.listed) = (items.iter().map(listed).collect(), seq);
        self.reindex();
        self.kept = self.ended();
        let tried = self.count(StepState::Completed) + self.count(StepState::Failed);
        let pending = &self.index.pending;
        self.trial = trial
            .filter(|_| !self.has_passed_trial)
            .and_then(|count| pending.iter().nth(count.saturating_sub(tried)).copied());
        for at in pending.iter().copied().filter(|_| !said.is_empty()).collect::<Vec<_>>() {
            let tape = &mut self.unit_mut(at, seq).current.tape;
            if tape.is_empty() {
                said.iter().for_each(|text| tape.push(Entry::Said { text: text.clone() }));
            }
        }
    }

    /// Every item is to run again.
    pub(super) fn start_over(&mut self, seq: Seq, begin: fn(&mut Unit)) {
        for listed in self.list.iter_mut().filter(|listed| listed.changed > 0) {
            let unit = Arc::make_mut(&mut listed.unit);
            begin(unit);
            (unit.state, listed.changed) = (StepState::Pending, seq);
        }
        (self.has_passed_trial, self.is_warned) = (false, false);
        self.reindex();
    }

    pub fn position(&self, item: &Item) -> Option<usize> {
        self.index.positions.get(item).copied()
    }

    pub fn count(&self, state: StepState) -> usize {
        self.index.counts[state as usize]
    }

    pub fn ended(&self) -> usize {
        self.list.len() - self.index.pending.len() - self.index.in_flight.len()
    }

    /// In the step's current attempt.
    pub fn ended_anew(&self) -> usize {
        self.ended().saturating_sub(self.kept)
    }

    /// `40 items: 31 completed, 2 failed, 7 pending`
    pub fn summary(&self) -> String {
        use StepState::{
            Completed, Delegated, Discarded, Failed, Pending, Running, Skipped, Waiting,
        };
        let states = [Completed, Failed, Skipped, Discarded, Running, Waiting, Delegated, Pending];
        let counts = states.into_iter().filter(|&state| self.count(state) > 0);
        let counts: Vec<_> =
            counts.map(|state| format!("{} {}", self.count(state), state.name())).collect();
        format!("{}: {}", text::counted(self.list.len(), "item"), text::list(counts))
    }

    /// The positions of those that are running, waiting or delegated.
    pub fn in_flight(&self) -> &BTreeSet<usize> {
        &self.index.in_flight
    }

    pub fn failed(&self) -> &BTreeSet<usize> {
        &self.index.failed
    }

    /// Its state changes only through [`Self::set_state`].
    pub(super) fn unit_mut(&mut self, at: usize, seq: Seq) -> &mut Unit {
        self.list[at].changed = seq;
        Arc::make_mut(&mut self.list[at].unit)
    }

    /// Gives the state before.
    pub(super) fn set_state(&mut self, at: usize, state: StepState, seq: Seq) -> StepState {
        let before = std::mem::replace(&mut self.unit_mut(at, seq).state, state);
        let Index { pending, in_flight, failed, counts, .. } = &mut self.index;
        counts[before as usize] -= 1;
        counts[state as usize] += 1;
        let sets = [
            (pending, state == StepState::Pending),
            (in_flight, state.is_in_flight()),
            (failed, state == StepState::Failed),
        ];
        for (set, holds) in sets {
            _ = if holds { set.insert(at) } else { set.remove(&at) };
        }
        // One that is skipped shows nothing of the cost, so the next takes its place in the trial.
        if let Some(end) = self.trial.filter(|&end| state == StepState::Skipped && at < end) {
            self.trial = self.index.pending.range(end..).nth(1).copied();
        }
        before
    }

    /// The first that could start, if there were room for it.
    pub(super) fn first_pending(&self) -> Option<usize> {
        let first = *self.index.pending.first()?;
        let has_begun = self.list[first].unit.current.started.is_some();
        (has_begun || self.hold().is_none()).then_some(first)
    }

    /// The one to start now, where `most` may be at work.
    pub(super) fn next(&self, most: usize) -> Option<usize> {
        let waiting = self.count(StepState::Waiting);
        let has_room = self.index.in_flight.len() - waiting < most && waiting < MOST_WAITING;
        self.first_pending().filter(|_| has_room)
    }

    pub(super) fn hold(&self) -> Option<Hold> {
        let first = *self.index.pending.first()?;
        if let Some(count) = self.trial {
            return (first >= count).then_some(Hold::Trial);
        }
        (self.fails_early() && !self.is_warned).then_some(Hold::Failures)
    }

    /// One slow item among the first must not let all the others fail meanwhile.
    fn fails_early(&self) -> bool {
        let fifth = self.index.failed.iter().nth(EARLY_FAILURES - 1);
        fifth.is_some_and(|&at| at < EARLY_FAILURES || self.count(StepState::Completed) == 0)
    }

    /// The operator lets the rest run.
    pub(super) fn release(&mut self) {
        self.has_passed_trial |= self.trial.take().is_some();
        self.is_warned |= self.fails_early();
    }
}
