//! The state as of one event, and the files that it becomes.

use std::collections::VecDeque;
use std::path::PathBuf;

use super::{Layout, blobs, plans, versioned};
use reyn_core::plan::Plan;
use reyn_core::state::State;
use reyn_protocol::{PlanId, Seq};

/// Its last event must have been committed before.
pub struct Checkpoint {
    pub(super) seq: Seq,
    /// It relies on no file being there.
    pub(super) is_whole: bool,
    /// The content of `checkpoint.json`, which is written last.
    pub(super) state: Vec<u8>,
    needs_blobs: bool,
    plans: VecDeque<Plan>,
    /// What is left to write of one plan or of the open turns, in order.
    files: VecDeque<(PathBuf, Vec<u8>)>,
    /// The plan that `files` are of.
    begun: Option<Plan>,
    /// The files that the snapshots so far have made needless.
    pub(super) superseded: Vec<PathBuf>,
}

impl Checkpoint {
    /// `changed` are the plans with events since the last checkpoint.
    pub fn new(state: &State, changed: impl IntoIterator<Item = Plan>) -> Self {
        let mut plans: VecDeque<Plan> = changed.into_iter().collect();
        for plan in &mut plans {
            plan.stamp(state.seq);
        }
        let mut tapes = state.turns.values().map(|turn| turn.tape.clone());
        Self {
            seq: state.seq,
            is_whole: false,
            state: versioned::to_bytes(state),
            needs_blobs: tapes
                .any(|mut tape| tape.texts().iter().any(|text| blobs::is_wanted_for(text))),
            plans,
            files: VecDeque::new(),
            begun: None,
            superseded: Vec::new(),
        }
    }

    /// With every plan in memory, and their decompositions: the answer to [`super::Written::Vanished`].
    pub fn whole(state: &State) -> Self {
        Self { is_whole: true, ..Self::new(state, state.plans.values().cloned()) }
    }

    /// The next file to write before `state`. Long outputs up to `stored` are in their files already.
    pub(super) fn next_file(&mut self, layout: &Layout, stored: Seq) -> Option<(PathBuf, Vec<u8>)> {
        if self.files.is_empty() {
            let plan = self.plans.pop_front();
            self.files = match &plan {
                Some(plan) => self.files_of(plan, layout, stored),
                None => self.stow_turns(layout),
            };
            self.begun = plan;
        }
        self.files.pop_front()
    }

    fn files_of(
        &mut self,
        plan: &Plan,
        layout: &Layout,
        stored: Seq,
    ) -> VecDeque<(PathBuf, Vec<u8>)> {
        let dir = dir_of(plan, layout);
        let stored = (!self.is_whole).then_some(stored);
        let snapshot = plans::snapshot(layout, &dir, plan, stored);
        self.superseded.extend(snapshot.to_remove);
        let mut files = VecDeque::from(snapshot.to_write);
        let decomposition = dir.join(plans::DECOMPOSITION);
        // Its steps include the operator's edits, which change nothing when they are applied again.
        if self.is_whole && !layout.exists(&decomposition) {
            files.push_front((decomposition, plans::decomposition(plan.spec())));
        }
        files
    }

    /// This goes by way of the bytes so that the engine need neither hash nor copy its state.
    fn stow_turns(&mut self, layout: &Layout) -> VecDeque<(PathBuf, Vec<u8>)> {
        let state =
            std::mem::take(&mut self.needs_blobs).then(|| serde_json::from_slice(&self.state));
        let Some(Ok::<State, _>(mut state)) = state else { return VecDeque::new() };
        let files = blobs::stow(layout, state.turns.values_mut().map(|turn| &mut turn.tape));
        self.state = versioned::to_bytes(&state);
        files.into_iter().collect()
    }

    /// The folder of the plan that the next file is of.
    pub(super) fn next_plan_dir(&self, layout: &Layout) -> Option<PathBuf> {
        let plan = if self.files.is_empty() { self.plans.front() } else { self.begun.as_ref() };
        plan.map(|plan| dir_of(plan, layout))
    }

    /// What it has yet to write may name blobs that no stored file does.
    pub(super) fn unwritten(&self) -> impl Iterator<Item = &[u8]> {
        self.files.back().map(|(_, snapshot)| &snapshot[..]).into_iter().chain([&self.state[..]])
    }

    pub(super) fn leave_out(&mut self, removed: &PlanId) {
        let is_removed = |plan: &Plan| plan.header.id == *removed;
        self.plans.retain(|plan| !is_removed(plan));
        if self.begun.take_if(|plan| is_removed(plan)).is_some() {
            self.files.clear();
        }
    }
}

fn dir_of(plan: &Plan, layout: &Layout) -> PathBuf {
    layout.plan_dir(&plan.header.agent, &plan.header.id)
}
