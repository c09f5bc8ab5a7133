//! Rebuilds the state from the checkpoint and the log. It changes no file, so any process may.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::de::IgnoredAny;

use super::lines::Lines;
use super::{Layout, StoreError, Unreadable, conversations, plans, upgrade, versioned};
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
    /// The checkpoint is in format 1, and so is the log.
    pub(super) is_old: bool,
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
    let file = versioned::read(&layout.checkpoint())?;
    let is_old = file.as_ref().is_some_and(|file| file.format == 1);
    let state = match file {
        Some(file) if is_old => {
            let upgraded = upgrade::checkpoint(layout, file.parse()?);
            file.or_damaged(upgraded.map_err(StoreError::io(layout.dir()))?)?
        }
        Some(file) => file.parse()?,
        None => without_checkpoint(layout).map_err(StoreError::io(layout.dir()))?,
    };
    let mut loaded = Loaded { checkpointed: state.seq, state, is_old, ..Loaded::default() };
    for header in loaded.state.unfinished.values().cloned().collect::<Vec<_>>() {
        loaded.read_plan(layout, &header.agent, &header.id, None)?;
    }
    let (mut events, length) = read_log(&layout.log())?;
    if events.last().is_some_and(|last| last.seq >= loaded.checkpointed) {
        loaded.log_length = length;
    }
    events.retain(|event| event.seq > loaded.checkpointed);
    for event in &mut events {
        if event.seq != loaded.state.seq + 1 {
            let cause = format!("event {} follows event {}", event.seq, loaded.state.seq);
            return Err(StoreError::damaged(&layout.log(), &cause));
        }
        if let Some(id) = event.subject.own_plan() {
            let started = match &event.kind {
                Kind::PlanStarted { header, .. } => Some(&**header),
                _ => None,
            };
            loaded.read_plan(layout, &event.subject.agent, id, started)?;
        }
        if is_old {
            upgrade::apply(&mut loaded.state, event);
        } else {
            loaded.state.apply(event);
        }
    }
    loaded.unreadable.retain(|id, _| loaded.state.unfinished.contains_key(id));
    loaded.tail = events;
    Ok(loaded)
}

/// If `state/` was deleted, the histories stay, and events are counted on from them.
fn without_checkpoint(layout: &Layout) -> io::Result<State> {
    let mut state = State::default();
    if Lines::open(&layout.log())?.length() == 0 {
        for agent in layout.agents() {
            let last = Lines::open(&layout.events(&agent))?.last_seq()?;
            state.seq = state.seq.max(last.unwrap_or(0));
        }
        conversations::find(layout, &mut state)?;
    }
    Ok(state)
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
