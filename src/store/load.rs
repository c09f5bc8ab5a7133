//! Rebuilds the state from the checkpoint and the log. It changes no file, so any process may.

use std::collections::BTreeMap;
use std::io;

use serde::de::IgnoredAny;

use super::lines::{self, LineFile};
use super::{
    Layout, StoreError, blobs, conversations, plans, repeats, retyping, upgrade, versioned,
};
use reyn_core::state::{State, UnreadablePlan};
use reyn_protocol::{AgentName, Event, EventKind, PlanHeader, PlanId, Seq};

#[derive(Debug, Default)]
pub struct LoadedState {
    pub state: State,
    /// Unfinished plans that are not in `state.plans`.
    pub unreadable: BTreeMap<PlanId, UnreadablePlan>,
    /// The last event that the checkpoint includes.
    pub checkpointed: Seq,
    /// The events after it.
    pub tail: Vec<Event>,
    /// The checkpoint is in format 1, and so is the log.
    pub(super) is_old: bool,
    /// Where the log's last whole record ends; 0 if the log has to start afresh.
    pub(super) log_length: u64,
    /// The last removal of a conversation in the log, which may hold its words too.
    pub(super) last_removal: Option<Seq>,
}

pub fn load(layout: &Layout) -> Result<LoadedState, StoreError> {
    let path = layout.log();
    loop {
        // The checkpoint is read first, so the log reaches at least as far. If the log was trimmed
        // meanwhile it has a new inode, and may start after that checkpoint.
        let inode = || layout.identity(&path);
        let before = inode();
        let loaded = load_once(layout);
        if inode() == before {
            return loaded;
        }
    }
}

fn load_once(layout: &Layout) -> Result<LoadedState, StoreError> {
    let (state, is_old) = read_checkpoint(layout)?;
    let mut loaded =
        LoadedState { checkpointed: state.seq, state, is_old, ..LoadedState::default() };
    for header in loaded.state.unfinished.values().cloned().collect::<Vec<_>>() {
        loaded.read_plan(layout, &header.agent, &header.id, None)?;
    }
    let mut events = loaded.read_log(layout)?;
    for event in &mut events {
        if event.seq != loaded.state.seq + 1 {
            let cause = format!("event {} follows event {}", event.seq, loaded.state.seq);
            return Err(StoreError::damaged(&layout.log(), &cause));
        }
        if let Some(id) = event.subject.own_plan() {
            let started = match &event.kind {
                EventKind::PlanStarted { header, .. } => Some(&**header),
                _ => None,
            };
            loaded.read_plan(layout, &event.subject.agent, id, started)?;
        }
        retyping::event(&loaded.state, event);
        if is_old {
            upgrade::apply(&mut loaded.state, event);
        } else {
            loaded.state.apply(event);
        }
    }
    upgrade::requests(&mut loaded.state);
    if events.iter().any(|event| matches!(event.kind, EventKind::PlanStepListed { .. })) {
        for plan in loaded.state.plans.values_mut() {
            plan.renew_old_fingerprints();
        }
    }
    loaded.unreadable.retain(|id, _| loaded.state.unfinished.contains_key(id));
    loaded.tail = events;
    Ok(loaded)
}

/// Also says whether it is in format 1.
fn read_checkpoint(layout: &Layout) -> Result<(State, bool), StoreError> {
    let dir = layout.dir();
    loop {
        let Some(file) = versioned::read(layout, &layout.checkpoint())? else {
            return Ok((without_checkpoint(layout).map_err(StoreError::io(&dir))?, false));
        };
        if file.format == 1 {
            let upgraded = upgrade::checkpoint(layout, file.parse()?);
            return Ok((file.or_refused(upgraded.map_err(StoreError::io(&dir))?)?, true));
        }
        let mut state: State = file.parse()?;
        let tapes = state.turns.values_mut().map(|turn| &mut turn.tape);
        if blobs::fetch(layout, tapes)? || !file.is_stale(layout) {
            return Ok((state, false));
        }
    }
}

/// If `state/` was deleted, the histories stay, and events are counted on from them.
fn without_checkpoint(layout: &Layout) -> io::Result<State> {
    let mut state = State::default();
    if LineFile::open(layout, &layout.log())?.length() == 0 {
        for agent in layout.agents() {
            let last = LineFile::open(layout, &layout.events(&agent))?.last_seq()?;
            state.seq = state.seq.max(last.unwrap_or(0));
        }
        conversations::find(layout, &mut state)?;
    }
    Ok(state)
}

impl LoadedState {
    fn read_plan(
        &mut self,
        layout: &Layout,
        agent: &AgentName,
        id: &PlanId,
        started: Option<&PlanHeader>,
    ) -> Result<(), StoreError> {
        if !self.state.plans.contains_key(id) && !self.unreadable.contains_key(id) {
            match plans::read(layout, &layout.plan_dir(agent, id), started)? {
                Ok(plan) => self.state.insert_plan(plan),
                Err(cause) => drop(self.unreadable.insert(id.clone(), cause)),
            }
        }
        Ok(())
    }

    /// The log's whole records after the checkpoint.
    fn read_log(&mut self, layout: &Layout) -> Result<Vec<Event>, StoreError> {
        let path = layout.log();
        let bytes = layout.read(&path).map_err(StoreError::io(&path))?.unwrap_or_default();
        let (mut tail, mut offset, mut reply) = (Vec::new(), 0, None);
        let lines = bytes.trim_ascii_end().split(|&byte| byte == b'\n');
        let mut lines = lines.enumerate().peekable();
        while let Some((index, line)) = lines.next() {
            let end = offset + line.len() as u64;
            offset = end + 1;
            let is_torn = || serde_json::from_slice::<IgnoredAny>(line).is_err();
            let seq = match serde_json::from_slice::<Event>(line) {
                Ok(event) => {
                    let seq = event.seq;
                    if matches!(event.kind, EventKind::ConversationRemoved) {
                        self.last_removal = Some(seq);
                    }
                    let before = std::mem::replace(&mut reply, repeats::reply_in(&event));
                    if seq > self.checkpointed {
                        tail.push(repeats::whole(event, line, before).ok_or_else(|| {
                            let cause = format!("line {} repeats a reply that is gone", index + 1);
                            StoreError::damaged(&path, &cause)
                        })?);
                    }
                    seq
                }
                Err(_) if line.trim_ascii().is_empty() || (lines.peek().is_none() && is_torn()) => {
                    continue;
                }
                Err(error) => {
                    let Some(newer) = versioned::newer(&path, &error) else {
                        let cause = format!("line {} is not an event ({error})", index + 1);
                        return Err(StoreError::damaged(&path, &cause));
                    };
                    // Whatever it meant, the checkpoint may include it already.
                    lines::seq_of(line).filter(|&seq| seq <= self.checkpointed).ok_or(newer)?
                }
            };
            self.log_length = if seq >= self.checkpointed { end } else { 0 };
        }
        Ok(tail)
    }
}
