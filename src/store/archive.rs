//! Reads the store, from any process and while it is being written. Everything blocks.

use std::collections::BTreeSet;
use std::io;
use std::ops::{ControlFlow, Range};

use super::answers::{HistoryLine, SeenLine};
use super::lines::{self, Direction, LineFile};
use super::{Layout, LoadedState, StoreError, load, plans, upgrade, versioned};
use reyn_core::plan::Plan;
use reyn_core::state::{Conversation, EventQuery, Turn, UnreadablePlan};
use reyn_core::tape::Transcript;
use reyn_host::config::Project;
use reyn_protocol::{AgentName, ChatEntry, Event, PlanHeader, PlanId, Seq};

#[derive(Debug, Clone)]
pub struct Archive {
    layout: Layout,
}

impl Archive {
    pub fn new(project: &Project) -> Self {
        Self { layout: Layout::new(project) }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn load(&self) -> Result<LoadedState, StoreError> {
        load::load(&self.layout)
    }

    /// Refuses state of a newer format, without reading all of it.
    pub fn check_format(&self) -> Result<(), StoreError> {
        match versioned::read(&self.layout, &self.layout.checkpoint()) {
            Err(newer @ StoreError::Newer { .. }) => Err(newer),
            _ => Ok(()),
        }
    }

    /// The last `limit` lines in `range` that are `wanted`, oldest first.
    pub fn last_chat(
        &self,
        conversation: &Conversation,
        range: Range<Seq>,
        limit: usize,
        wanted: impl Fn(&ChatEntry) -> bool,
    ) -> io::Result<Vec<ChatEntry>> {
        self.read_chat(conversation, Page { range, limit, direction: Direction::Backward }, wanted)
    }

    /// The first `limit` lines in `range` that are `wanted`.
    pub fn first_chat(
        &self,
        conversation: &Conversation,
        range: Range<Seq>,
        limit: usize,
        wanted: impl Fn(&ChatEntry) -> bool,
    ) -> io::Result<Vec<ChatEntry>> {
        self.read_chat(conversation, Page { range, limit, direction: Direction::Forward }, wanted)
    }

    fn read_chat(
        &self,
        conversation: &Conversation,
        mut page: Page,
        wanted: impl Fn(&ChatEntry) -> bool,
    ) -> io::Result<Vec<ChatEntry>> {
        let Conversation { id, agent, first, last, unnamed, .. } = conversation;
        page.range = page.range.start.max(*first)..page.range.end.min(last + 1);
        let wanted = |entry: &ChatEntry| conversation.holds(entry) && wanted(entry);
        // Looking for the id is much quicker than parsing each line of other conversations.
        let may_hold = |line: &[u8]| {
            lines::seq_of(line).is_some_and(|seq| seq <= *unnamed)
                || str::from_utf8(line).is_ok_and(|line| line.contains(id.as_ref()))
        };
        let from_log = |line: &[u8]| {
            let event: Event = may_hold(line).then(|| serde_json::from_slice(line).ok())??;
            let mut entries = event.chat_entries().into_iter();
            entries.find(|(to, _)| *to == agent).map(|(_, entry)| entry).filter(wanted)
        };
        let files = [self.layout.history(agent)];
        let from_file = |line: &[u8], history: &LineFile| {
            let line: HistoryLine = may_hold(line).then(|| serde_json::from_slice(line).ok())??;
            Some(line.into_entry(history)).filter(wanted)
        };
        page.read(&self.layout, &files, from_log, from_file, |entry| entry.seq)
    }

    /// What `turn` sees of its conversation. Of one that began in format 1, it sees the first
    /// `head_size` messages before the summary.
    pub fn transcript(
        &self,
        conversation: &Conversation,
        turn: &Turn,
        head_size: usize,
    ) -> io::Result<Transcript> {
        let mut start = Transcript::default();
        let Some(seen) = turn.sees.clone() else { return Ok(start) };
        if seen.start < conversation.unnamed {
            start.messages = upgrade::messages(self, conversation, turn.id, head_size)?;
        }
        Ok(start.with(self.seen_in(conversation, seen)?))
    }

    /// The events in `range` that a model's view of the conversation is made from.
    pub fn seen_in(
        &self,
        conversation: &Conversation,
        range: Range<Seq>,
    ) -> io::Result<Vec<Event>> {
        let Conversation { id, agent, first, .. } = conversation;
        let range = range.start.max(*first)..range.end;
        let page = Page { range, limit: usize::MAX, direction: Direction::Forward };
        let parse = |line: &[u8]| serde_json::from_slice::<Event>(line).ok();
        // Most of a busy log is steps' events, which are not worth parsing.
        let from_log = |line: &[u8]| {
            let text = str::from_utf8(line).ok().filter(|line| line.contains(id.as_ref()))?;
            let may_be = text.contains("\"turn\":") || text.contains("_message");
            may_be.then(|| parse(line))?.filter(|event| event.is_seen_in(id))
        };
        let history = || LineFile::open(&self.layout, &self.layout.history(agent));
        let from_file = |line: &[u8], _: &LineFile| {
            let line: SeenLine = serde_json::from_slice(line).ok()?;
            Some(line.into_event(history)).filter(|event| event.is_seen_in(id))
        };
        let files = [self.layout.conversation(agent, id)];
        page.read(&self.layout, &files, from_log, from_file, |event| event.seq)
    }

    /// A page of the events of all agents, abridged, oldest first. Unknown kinds are passed over.
    pub fn events(&self, query: &EventQuery) -> io::Result<Vec<Event>> {
        let page = Page {
            range: query.after.map_or(0, |after| after + 1)..query.before.unwrap_or(Seq::MAX),
            limit: query.limit,
            direction: if query.after.is_some() { Direction::Forward } else { Direction::Backward },
        };
        // Looking for the id is much quicker than parsing each line that lacks it.
        let plan = query.plan.as_ref().map_or("", AsRef::as_ref);
        let parse = |line: &[u8]| {
            let line = str::from_utf8(line).ok().filter(|line| line.contains(plan))?;
            serde_json::from_str(line).ok().filter(|event| query.matches(event))
        };
        let from_log = |line: &[u8]| parse(line).as_ref().map(Event::abridged);
        let from_file = |line: &[u8], _: &LineFile| parse(line);
        let agents = self.layout.agents();
        let files: Vec<_> = agents.iter().map(|agent| self.layout.events(agent)).collect();
        page.read(&self.layout, &files, from_log, from_file, |event| event.seq)
    }

    /// A plan as of its last snapshot: right for a completed plan that is not in the state.
    pub fn plan(&self, id: &PlanId) -> io::Result<Option<Plan>> {
        Ok(self.stored_plan(id)?.and_then(Result::ok))
    }

    pub fn stored_plan(
        &self,
        id: &PlanId,
    ) -> Result<Option<Result<Plan, UnreadablePlan>>, StoreError> {
        let dir = self.layout.agent_of(id).map(|agent| self.layout.plan_dir(&agent, id));
        dir.map(|dir| plans::read(&self.layout, &dir, None)).transpose()
    }

    /// Whether the decomposition of a plan that is in memory is still whole on disk, where the next
    /// process will need it. A plan that has only just started has no folder yet.
    pub fn check_decomposition(&self, header: &PlanHeader) -> Result<(), UnreadablePlan> {
        let dir = self.layout.plan_dir(&header.agent, &header.id);
        match plans::read_spec(&self.layout, &dir) {
            Ok(Err(cause)) if self.layout.exists(&dir) => Err(cause),
            _ => Ok(()),
        }
    }

    /// The plans that have a snapshot. A newer one is only in the state.
    pub fn stored_plan_ids(&self) -> BTreeSet<PlanId> {
        let of_agent = |agent: AgentName| {
            let mut ids = self.layout.plans(&agent);
            ids.retain(|id| {
                self.layout.exists(&self.layout.plan_dir(&agent, id).join(plans::SNAPSHOT))
            });
            ids
        };
        self.layout.agents().into_iter().flat_map(of_agent).collect()
    }
}

struct Page {
    range: Range<Seq>,
    limit: usize,
    direction: Direction,
}

impl Page {
    /// The log gives all that it holds, as projections may lag; `files` give what is older.
    /// `from_file` gets a line, and the file that holds it.
    fn read<T>(
        &self,
        layout: &Layout,
        files: &[std::path::PathBuf],
        from_log: impl Fn(&[u8]) -> Option<T>,
        from_file: impl Fn(&[u8], &LineFile) -> Option<T>,
        seq: impl Fn(&T) -> Seq,
    ) -> io::Result<Vec<T>> {
        let log = LineFile::open(layout, &layout.log())?;
        let older = self.range.start..self.range.end.min(log.first_seq()?.unwrap_or(Seq::MAX));
        let mut items = self.take(&log, self.range.clone(), &from_log)?;
        if self.direction == Direction::Forward || items.len() < self.limit {
            for path in files {
                let file = LineFile::open(layout, path)?;
                items.extend(self.take(&file, older.clone(), &|line| from_file(line, &file))?);
            }
        }
        items.sort_by_key(seq);
        match self.direction {
            Direction::Forward => items.truncate(self.limit),
            Direction::Backward => drop(items.drain(..items.len().saturating_sub(self.limit))),
        }
        Ok(items)
    }

    fn take<T>(
        &self,
        lines: &LineFile,
        range: Range<Seq>,
        parse: &impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let mut items = Vec::new();
        let _ = lines.scan(range, self.direction, &mut |line| {
            items.extend(parse(line));
            if items.len() < self.limit {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        Ok(items)
    }
}
