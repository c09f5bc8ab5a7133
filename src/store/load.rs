//! Rebuilds the state from the checkpoint and the log. It changes no file, so any process may.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::de::IgnoredAny;

use super::lines::Lines;
use super::{Layout, StoreError, Unreadable, plans, versioned};
use crate::protocol::{AgentName, Event, Kind, PlanHeader, PlanId, Seq};
use crate::state::State;

#[derive(Debug, Default)]
pub struct Loaded {
    pub state: State,
    /// Unfinished plans that are not in `state.plans`.
    pub unreadable: BTreeMap<PlanId, Unreadable>,
    /// The last event that the checkpoint includes.
    pub checkpointed: Seq,
    /// The events after it.
    pub tail: Vec<Event>,
    /// Where the log's last whole record ends; 0 if the log has to start afresh.
    pub(super) log_length: u64,
}

pub fn load(layout: &Layout) -> Result<Loaded, StoreError> {
    let path = layout.log();
    loop {
        // The checkpoint is read first, so the log reaches at least as far. If the log was trimmed
        // meanwhile it has a new inode, and may start after that checkpoint.
        let inode = || path.metadata().map(|found| found.ino()).ok();
        let before = inode();
        let loaded = load_once(layout);
        if inode() == before {
            return loaded;
        }
    }
}

fn load_once(layout: &Layout) -> Result<Loaded, StoreError> {
    let state = match versioned::read(&layout.checkpoint())? {
        Some(state) => state,
        None => State {
            seq: first_seq(layout).map_err(StoreError::io(layout.dir()))?,
            ..State::default()
        },
    };
    let mut loaded = Loaded { checkpointed: state.seq, state, ..Loaded::default() };
    for header in loaded.state.unfinished.values().cloned().collect::<Vec<_>>() {
        loaded.read_plan(layout, &header.agent, &header.id, None)?;
    }
    let (mut events, length) = read_log(&layout.log())?;
    if events.last().is_some_and(|last| last.seq >= loaded.checkpointed) {
        loaded.log_length = length;
    }
    events.retain(|event| event.seq > loaded.checkpointed);
    for event in &events {
        if event.seq != loaded.state.seq + 1 {
            let cause = format!("event {} follows event {}", event.seq, loaded.state.seq);
            return Err(StoreError::damaged(&layout.log(), &cause));
        }
        if let Some(id) = &event.subject.plan_id {
            let started = match &event.kind {
                Kind::PlanStarted { header, .. } => Some(&**header),
                _ => None,
            };
            loaded.read_plan(layout, &event.subject.agent, id, started)?;
        }
        loaded.state.apply(event);
    }
    loaded.unreadable.retain(|id, _| loaded.state.unfinished.contains_key(id));
    loaded.tail = events;
    Ok(loaded)
}

/// Where to count from without a checkpoint. If `state/` was deleted, the histories must stay.
fn first_seq(layout: &Layout) -> io::Result<Seq> {
    if Lines::open(&layout.log())?.length() > 0 {
        return Ok(0);
    }
    let last = |agent| Lines::open(&layout.events(&agent))?.last_seq();
    layout.agents().into_iter().try_fold(0, |seq, agent| Ok(seq.max(last(agent)?.unwrap_or(0))))
}

impl Loaded {
    fn read_plan(
        &mut self,
        layout: &Layout,
        agent: &AgentName,
        id: &PlanId,
        started: Option<&PlanHeader>,
    ) -> Result<(), StoreError> {
        if !self.state.plans.contains_key(id) && !self.unreadable.contains_key(id) {
            match plans::read(&layout.plan_dir(agent, id), started)? {
                Ok(plan) => self.state.insert_plan(plan),
                Err(cause) => drop(self.unreadable.insert(id.clone(), cause)),
            }
        }
        Ok(())
    }
}

/// The log's whole records, and where the last of them ends, without its line end.
fn read_log(path: &Path) -> Result<(Vec<Event>, u64), StoreError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return Err(StoreError::io(path)(error));
        }
        _ => {}
    }
    let (mut events, mut offset, mut whole) = (Vec::new(), 0, 0);
    let lines = bytes.trim_ascii_end().split(|&byte| byte == b'\n');
    let mut lines = lines.enumerate().peekable();
    while let Some((index, line)) = lines.next() {
        let is_torn = || serde_json::from_slice::<IgnoredAny>(line).is_err();
        match serde_json::from_slice(line) {
            Ok(event) => {
                events.push(event);
                whole = offset + line.len();
            }
            Err(_) if line.trim_ascii().is_empty() || (lines.peek().is_none() && is_torn()) => {}
            Err(error) => {
                let cause = format!("line {} is not an event ({error})", index + 1);
                return Err(StoreError::damaged(path, &cause));
            }
        }
        offset += line.len() + 1;
    }
    Ok((events, whole as u64))
}
