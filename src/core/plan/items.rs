//! The items of a step with `for_each`: a unit for each, and which of them may start.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::unit::Counts;
use super::{Attempt, StepState, Unit};
use crate::tape::TapeEntry;
use reyn_protocol::{Item, Repeat, Seq, Text, text};

/// So many failures, and no success, are taken for a fault of the step itself.
pub const EARLY_FAILURES: usize = 5;
/// With so many questions open, no more items start.
const MOST_WAITING: usize = 200;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ListedItem {
    pub item: Item,
    /// Shared, so that a copy of the plan costs little however many there are.
    pub unit: Arc<Unit>,
    /// The last event that changed it; 0 if none has.
    pub changed: Seq,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Items {
    pub list: Vec<ListedItem>,
    /// The event that made the list.
    pub listed: Seq,
    /// How many had ended when that attempt began.
    #[serde(default)]
    pub(super) kept: usize,
    /// The attempt of the step that the list belongs to.
    pub(super) attempt: u32,
    /// A fingerprint of all that an item is given beside itself.
    pub(super) given: String,
    /// Until the operator allows the rest, only those before this position run.
    trial: Option<usize>,
    has_passed_trial: bool,
    /// The operator has let it go on although its first items failed.
    is_warned: bool,
    /// The entries of the list that equal an earlier one, in order.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub(super) repeats: Arc<[Repeat]>,
    /// The operator's words to all its items, which those of a later list get too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) told: Vec<Text>,
    /// The last attempt of each item that has left the list, by the item's fingerprint. Drafts are
    /// kept by attempt, so one that comes back must not have the same again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    retired: Arc<BTreeMap<String, u32>>,
    /// The next list first undoes the items that it does not keep.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) undoes_first: bool,
    /// What the operator has left out of that undo.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) kept_files: Vec<String>,
    #[serde(skip)]
    index: Index,
}

/// What a step that makes its list again needs to know of the last one.
#[derive(Debug, Clone)]
pub struct EarlierList {
    /// The attempt of the step that it belongs to.
    pub attempt: u32,
    pub given: String,
    /// The items that have done something that they could keep.
    pub begun: Vec<Item>,
    pub undoes_first: bool,
    pub kept_files: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Index {
    positions: Arc<HashMap<Item, usize>>,
    pending: BTreeSet<usize>,
    in_flight: BTreeSet<usize>,
    failed: BTreeSet<usize>,
    undone: BTreeSet<usize>,
    counts: Counts,
}

fn fingerprint(item: &Item) -> String {
    text::fingerprint(item.json().as_bytes())
}

/// Why the items that are left do not start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ItemsHold {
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
        for listed in &self.list {
            counts[listed.unit.state as usize] += 1;
        }
        self.index = Index {
            positions: Arc::new(positions.collect()),
            pending: of(|state| state == StepState::Pending),
            in_flight: of(StepState::is_in_flight),
            failed: of(|state| state == StepState::Failed),
            undone: (0..self.list.len()).filter(|&at| self.list[at].unit.is_undone()).collect(),
            counts,
        };
    }

    /// Takes a new list. `said` goes to each item that starts afresh. A new one starts after the
    /// attempt `retired`.
    pub(super) fn relist(
        &mut self,
        items: &[Item],
        (given, trial): (&str, Option<usize>),
        said: &[Text],
        retired: u32,
        seq: Seq,
    ) {
        if self.given != given {
            self.start_over(seq, Unit::begin_again_as_told);
            given.clone_into(&mut self.given);
        }
        let said = [said, &self.told].concat();
        self.retire_all_but(items);
        let untouched = Arc::<Unit>::default();
        let mut list = Vec::with_capacity(items.len());
        for item in items {
            if let Some(at) = self.position(item) {
                list.push(self.list[at].clone());
                continue;
            }
            let (unit, changed) = match self.take_retired(item).max(retired) {
                0 => (untouched.clone(), 0),
                last => (Unit::starting_with(Attempt::numbered(last + 1)).into(), seq),
            };
            list.push(ListedItem { item: item.clone(), unit, changed });
        }
        self.list = list;
        self.listed = seq;
        self.undoes_first = false;
        self.reindex();
        self.kept = self.ended();
        let tried = self.count(StepState::Completed) + self.count(StepState::Failed);
        let pending = &self.index.pending;
        self.trial = match trial {
            Some(count) if !self.has_passed_trial => {
                pending.iter().nth(count.saturating_sub(tried)).copied()
            }
            _ => None,
        };
        let to_tell = if said.is_empty() { Vec::new() } else { pending.iter().copied().collect() };
        for at in to_tell {
            let tape = &mut self.unit_mut(at, seq).current.tape;
            if tape.is_empty() {
                for text in &said {
                    tape.push(TapeEntry::Said { text: text.clone() });
                }
            }
        }
    }

    fn retire_all_but(&mut self, staying: &[Item]) {
        let staying: HashSet<&Item> = staying.iter().collect();
        for ListedItem { item, unit, .. } in &self.list {
            if unit.last_begun() > 0 && !staying.contains(item) {
                Arc::make_mut(&mut self.retired).insert(fingerprint(item), unit.last_begun());
            }
        }
    }

    /// Its last attempt, or 0 if it has had none.
    fn take_retired(&mut self, item: &Item) -> u32 {
        if self.retired.is_empty() {
            return 0;
        }
        Arc::make_mut(&mut self.retired).remove(&fingerprint(item)).unwrap_or(0)
    }

    /// The highest number that an attempt of any item has had.
    pub(super) fn last_attempt(&self) -> u32 {
        let listed = self.list.iter().map(|listed| listed.unit.last_begun());
        listed.chain(self.retired.values().copied()).max().unwrap_or(0)
    }

    pub fn as_earlier_list(&self) -> EarlierList {
        let begun = self.list.iter().filter(|listed| listed.unit.current.started.is_some());
        EarlierList {
            attempt: self.attempt,
            given: self.given.clone(),
            begun: begun.map(|listed| listed.item.clone()).collect(),
            undoes_first: self.undoes_first,
            kept_files: self.kept_files.clone(),
        }
    }

    /// The item of each entry of the list, so a repeated one comes again.
    pub fn rows(&self) -> impl Iterator<Item = &ListedItem> {
        let mut repeats = self.repeats.iter().peekable();
        let mut firsts = self.list.iter();
        (0..self.list.len() + self.repeats.len()).filter_map(move |row| {
            match repeats.next_if(|repeat| repeat.row == row) {
                Some(repeat) => self.list.get(repeat.item),
                None => firsts.next(),
            }
        })
    }

    pub(super) fn has_had_trial(&self) -> bool {
        self.has_passed_trial || self.trial.is_some()
    }

    /// The positions of those whose changes the operator has taken back.
    pub fn undone(&self) -> &BTreeSet<usize> {
        &self.index.undone
    }

    /// Every item is to run again.
    pub(super) fn start_over(&mut self, seq: Seq, begin: fn(&mut Unit)) {
        for listed in self.list.iter_mut().filter(|listed| listed.changed > 0) {
            let unit = Arc::make_mut(&mut listed.unit);
            begin(unit);
            unit.state = StepState::Pending;
            listed.changed = seq;
        }
        self.has_passed_trial = false;
        self.is_warned = false;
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
        let all = format!("{}: {}", text::counted(self.list.len(), "item"), text::list(counts));
        match self.undone().len() {
            0 => all,
            undone => format!("{all}; {undone} undone"),
        }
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
        let Index { pending, in_flight, failed, undone, counts, .. } = &mut self.index;
        counts[before as usize] -= 1;
        counts[state as usize] += 1;
        let sets = [
            (pending, state == StepState::Pending),
            (in_flight, state.is_in_flight()),
            (failed, state == StepState::Failed),
            (undone, self.list[at].unit.is_undone()),
        ];
        for (set, holds) in sets {
            _ = if holds { set.insert(at) } else { set.remove(&at) };
        }
        // One that is skipped shows nothing of the cost, so the next takes its place in the trial.
        if let Some(end) = self.trial.filter(|&end| state == StepState::Skipped && at < end)
            && before != state
        {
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
        if has_room { self.first_pending() } else { None }
    }

    pub(super) fn hold(&self) -> Option<ItemsHold> {
        let first = *self.index.pending.first()?;
        if let Some(count) = self.trial {
            return (first >= count).then_some(ItemsHold::Trial);
        }
        (self.fails_early() && !self.is_warned).then_some(ItemsHold::Failures)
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
