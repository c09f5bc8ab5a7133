//! A plan's items on disk. A checkpoint writes only those that have changed, so its cost does not
//! grow with how many have ended.
//!
//! The files `items/SEQ.json` never change. Each holds what changed after the one before it, up to
//! event `SEQ`. The snapshot holds what has changed since the last, and all that is in flight.
//! Once a step has made its list again, the next page holds everything, and the older ones go.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Layout, versioned};
use reyn_core::plan::{ListedItem, PlanProgress, Step, Unit};
use reyn_core::tape::Tape;
use reyn_protocol::{Item, Seq, StepId};

/// Less than this stays in the snapshot, so that slow work does not make a file for each item.
const PAGE_BYTES: usize = 128 * 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct ItemChanges {
    pub steps: BTreeMap<StepId, OfStep>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct OfStep {
    /// A new list, of which nothing has run but what `units` says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    list: Option<Vec<Item>>,
    /// Each with its position, and the event that changed it last.
    units: Vec<(usize, Seq, Arc<Unit>)>,
}

/// What a snapshot holds of its items.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredItems {
    pages: Vec<Seq>,
    #[serde(flatten)]
    latest: ItemChanges,
}

impl StoredItems {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty() && self.latest.steps.is_empty()
    }

    /// Takes the items out of `progress`, and gives any page that must be written first. With
    /// `is_whole` it relies on no earlier one.
    pub fn take(
        layout: &Layout,
        dir: &Path,
        progress: &mut PlanProgress,
        is_whole: bool,
    ) -> (Self, Option<(PathBuf, Vec<u8>)>) {
        if progress.steps.iter().all(|step| step.items.is_none()) {
            return (Self::default(), None);
        }
        let mut pages = if is_whole { Vec::new() } else { pages_in(layout, dir, progress.seq) };
        let paged = pages.last().copied().unwrap_or(0);
        let is_relisted = |step: &Step| {
            let is_new = step.items.as_ref().is_some_and(|items| items.listed > paged);
            is_new && !step.unit.earlier.is_empty()
        };
        let starts_afresh = progress.steps.iter().any(is_relisted);
        let paged = if starts_afresh { 0 } else { paged };
        let (mut at_rest, mut in_flight) = (ItemChanges::default(), Vec::new());
        for step in &mut progress.steps {
            let Some(items) = &mut step.items else { continue };
            let (list, is_new) = (std::mem::take(&mut items.list), items.listed > paged);
            let entry = |at: usize| (at, list[at].changed, list[at].unit.clone());
            let since = if is_new { 0 } else { paged };
            let changed = (0..list.len())
                .filter(|at| list[*at].changed > since && !items.in_flight().contains(at));
            let units = changed.map(entry).collect();
            in_flight.push((
                step.id.clone(),
                items.in_flight().iter().copied().map(entry).collect::<Vec<_>>(),
            ));
            let list = is_new.then(|| list.into_iter().map(|own| own.item).collect());
            at_rest.steps.insert(step.id.clone(), OfStep { list, units });
        }
        let page = Some(versioned::to_bytes(&at_rest)).filter(|bytes| bytes.len() >= PAGE_BYTES);
        let mut latest = if page.is_some() { ItemChanges::default() } else { at_rest };
        if starts_afresh {
            pages.clear();
        }
        pages.extend(page.as_ref().map(|_| progress.seq));
        for (step, units) in in_flight {
            latest.steps.entry(step).or_default().units.extend(units);
        }
        (Self { pages, latest }, page.map(|bytes| (page_file(dir, progress.seq), bytes)))
    }

    /// The pages in `dir` that it has no need of.
    pub fn superseded(&self, layout: &Layout, dir: &Path, through: Seq) -> Vec<PathBuf> {
        let first = self.pages.first().copied().unwrap_or(Seq::MAX);
        let older = pages_in(layout, dir, through).into_iter().filter(|&seq| seq < first);
        older.map(|seq| page_file(dir, seq)).collect()
    }

    /// Those in the snapshot itself. A page is written once, and so holds its long texts itself.
    pub fn tapes(&mut self) -> impl Iterator<Item = &mut Tape> {
        let units = self.latest.steps.values_mut().flat_map(|step| &mut step.units);
        units
            .flat_map(|(_, _, unit)| Arc::make_mut(unit).attempts_mut())
            .map(|attempt| &mut attempt.tape)
    }

    pub fn put_back(
        self,
        layout: &Layout,
        dir: &Path,
        progress: &mut PlanProgress,
    ) -> Result<(), String> {
        let read = |seq: &Seq| {
            let path = page_file(dir, *seq);
            let page = versioned::read_current::<ItemChanges>(layout, &path);
            page.map_err(|error| format!("needs {} ({error})", path.display()))
        };
        let mut lists = BTreeMap::<StepId, Vec<ListedItem>>::new();
        let untouched = Arc::<Unit>::default();
        for changes in self.pages.iter().map(read).chain([Ok(self.latest)]) {
            for (step, OfStep { list, units }) in changes?.steps {
                let own = lists.entry(step).or_default();
                if let Some(list) = list {
                    *own = list
                        .into_iter()
                        .map(|item| ListedItem { item, unit: untouched.clone(), changed: 0 })
                        .collect();
                }
                for (at, changed, unit) in units {
                    let listed = own.get_mut(at).ok_or("is corrupt (an item is in no list)")?;
                    (listed.changed, listed.unit) = (changed, unit);
                }
            }
        }
        for step in &mut progress.steps {
            if let Some(items) = &mut step.items {
                items.list =
                    lists.remove(&step.id).ok_or("is corrupt (a list of items is missing)")?;
            }
        }
        Ok(())
    }
}

fn page_file(dir: &Path, seq: Seq) -> PathBuf {
    dir.join(format!("items/{seq}.json"))
}

/// Up to event `through`, oldest first.
fn pages_in(layout: &Layout, dir: &Path, through: Seq) -> Vec<Seq> {
    let names = layout.list(&dir.join("items")).unwrap_or_default().into_iter();
    let pages = names.filter_map(|(name, _)| name.to_str()?.strip_suffix(".json")?.parse().ok());
    let mut pages: Vec<Seq> = pages.filter(|&seq| seq <= through).collect();
    pages.sort_unstable();
    pages
}
