//! The store in memory: what `store::writer`, `store::journal` and `store::load` do, in their order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use reyn_core::plan::{Plan, PlanProgress};
use reyn_core::state::{Commit, FoundPlan, State, UnreadablePlan};
use reyn_protocol::{AgentName, Event, EventKind, PlanHeader, PlanId, PlanSpec, Refusal, Seq};

struct Folder {
    agent: AgentName,
    decomposition: Arc<PlanSpec>,
    snapshot: Option<(PlanHeader, PlanProgress)>,
}

struct Checkpoint {
    state: State,
    plans: VecDeque<Plan>,
}

pub struct Loaded {
    pub state: State,
    pub unreadable: BTreeMap<PlanId, UnreadablePlan>,
    pub checkpointed: Seq,
}

#[derive(Default)]
pub struct Disk {
    /// Whether all that is stored passes through JSON, which is too slow for every schedule.
    pub serialises: bool,
    pub log: Vec<Arc<Event>>,
    state: State,
    folders: BTreeMap<PlanId, Folder>,
    /// Given to the writer, and not durable yet.
    pub queued: Commit,
    checkpoint: Option<Checkpoint>,
    has_failed: bool,
}

pub fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}

impl Disk {
    fn stored<T: Serialize + DeserializeOwned>(&self, value: T) -> T {
        if self.serialises { through_json(&value) } else { value }
    }

    pub fn is_busy(&self) -> bool {
        !self.has_failed && (self.checkpoint.is_some() || !self.queued.events.is_empty())
    }

    pub fn queue(&mut self, commit: Commit) {
        self.queued.plans.extend(commit.plans);
        self.queued.events.extend(commit.events);
    }

    pub fn begin_checkpoint(&mut self, state: &State, stamped: Vec<Plan>) {
        assert!(self.checkpoint.is_none(), "a checkpoint begins before the last has ended");
        let state = State { plans: BTreeMap::new(), changed: BTreeSet::new(), ..state.clone() };
        self.checkpoint = Some(Checkpoint { state, plans: stamped.into() });
    }

    /// Makes the first `count` queued events durable, and loses the rest. Gives what it wrote.
    pub fn append(&mut self, count: usize) -> Commit {
        let mut commit = std::mem::take(&mut self.queued);
        commit.events.truncate(if self.has_failed { 0 } else { count });
        for (header, spec) in commit.plans.iter().filter(|_| !self.has_failed) {
            let (agent, decomposition) = (header.agent.clone(), self.stored(spec.clone()));
            self.folders.insert(header.id.clone(), Folder { agent, decomposition, snapshot: None });
        }
        for event in &commit.events {
            self.log.push(self.stored(event.clone()));
        }
        commit
    }

    /// Removes the folders of the plans that these events remove.
    pub fn project(&mut self, events: &[Arc<Event>]) {
        for event in events {
            if let (EventKind::PlanAborted { .. } | EventKind::PlanPruned, Some(id)) =
                (&event.kind, &event.subject.plan_id)
            {
                if let Some(checkpoint) = &mut self.checkpoint {
                    checkpoint.plans.retain(|plan| plan.header.id != *id);
                }
                self.folders.remove(id);
            }
        }
    }

    /// Writes one snapshot, or after the last the state. Gives whether that ended a checkpoint.
    pub fn advance_checkpoint(&mut self) -> bool {
        if let Some(plan) = self.checkpoint.as_mut().and_then(|open| open.plans.pop_front()) {
            let snapshot = self.stored((plan.header.clone(), plan.progress().clone()));
            let folder = self.folders.get_mut(&plan.header.id);
            folder.expect("a snapshot is written for a plan that has gone").snapshot =
                Some(snapshot);
            return false;
        }
        let Some(Checkpoint { state, .. }) = self.checkpoint.take() else { return false };
        self.state = self.stored(state);
        true
    }

    pub fn trim(&mut self) {
        self.log.retain(|event| event.seq > self.state.seq);
    }

    /// Nothing more is written until the next process opens it.
    pub fn fail(&mut self) {
        self.append(0);
        self.has_failed = true;
    }

    pub fn has_snapshot_ahead(&self) -> bool {
        let mut snapshots = self.folders.values().filter_map(|folder| folder.snapshot.as_ref());
        snapshots.any(|(_, progress)| progress.seq > self.state.seq)
    }

    pub fn open(&mut self) -> Loaded {
        (self.queued, self.checkpoint, self.has_failed) = (Commit::default(), None, false);
        let checkpointed = self.state.seq;
        let mut loaded =
            Loaded { state: self.state.clone(), unreadable: BTreeMap::new(), checkpointed };
        for id in self.state.unfinished.keys() {
            self.read_into(&mut loaded, id, None);
        }
        let tail: Vec<_> = self.log.iter().filter(|e| e.seq > checkpointed).cloned().collect();
        for event in &tail {
            assert_eq!(event.seq, loaded.state.seq + 1, "a restart finds a gap in the log");
            if let Some(id) = event.subject.own_plan() {
                let started = match &event.kind {
                    EventKind::PlanStarted { header, .. } => Some(&**header),
                    _ => None,
                };
                self.read_into(&mut loaded, id, started);
            }
            loaded.state.apply(event);
        }
        loaded.unreadable.retain(|id, _| loaded.state.unfinished.contains_key(id));
        self.project(&tail);
        loaded
    }

    fn read_into(&self, loaded: &mut Loaded, id: &PlanId, started: Option<&PlanHeader>) {
        if !loaded.state.plans.contains_key(id) && !loaded.unreadable.contains_key(id) {
            match self.read(id, started) {
                Ok(plan) => loaded.state.insert_plan(plan),
                Err(cause) => drop(loaded.unreadable.insert(id.clone(), cause)),
            }
        }
    }

    pub fn read(&self, id: &PlanId, started: Option<&PlanHeader>) -> Result<Plan, UnreadablePlan> {
        let missing = || "is missing".to_owned();
        let folder =
            self.folders.get(id).ok_or_else(|| UnreadablePlan::Decomposition(missing()))?;
        let spec = (*folder.decomposition).clone();
        match (folder.snapshot.clone(), started) {
            (Some((header, progress)), _) => Ok(Plan::restore(header, spec, progress).unwrap()),
            (None, Some(header)) => Ok(Plan::new(header.clone(), spec).unwrap()),
            (None, None) => Err(UnreadablePlan::Snapshot(missing())),
        }
    }

    pub fn find(&self, id: &PlanId) -> Result<FoundPlan, Refusal> {
        let folder =
            self.folders.get(id).ok_or_else(|| Refusal::not_found(format!("no plan {id}")))?;
        Ok(match self.read(id, None) {
            Ok(plan) => FoundPlan::Plan(Box::new(plan)),
            Err(cause) => {
                FoundPlan::Unreadable { id: id.clone(), agent: folder.agent.clone(), cause }
            }
        })
    }

    pub fn folders(&self) -> impl Iterator<Item = (&PlanId, &AgentName)> {
        self.folders.iter().map(|(id, folder)| (id, &folder.agent))
    }
}
