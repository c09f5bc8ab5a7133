//! The files that events are copied into: each agent's events, history and conversations.
//!
//! Only a checkpoint syncs them. What came after the last one is cut off, and made again from the log.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::answers::{self, HistoryLine, SeenLine};
use super::disk::Disk;
use super::{Layout, StoreError, versioned};
use reyn_protocol::{AgentName, ChatEntry, ConversationId, Event, EventKind, Seq};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Projection {
    Events(AgentName),
    History(AgentName),
    Conversation(AgentName, ConversationId),
}

impl Projection {
    fn path(&self, layout: &Layout) -> PathBuf {
        match self {
            Self::Events(agent) => layout.events(agent),
            Self::History(agent) => layout.history(agent),
            Self::Conversation(agent, id) => layout.conversation(agent, id),
        }
    }
}

pub struct Projections {
    layout: Layout,
    /// The last event of the checkpoint that this process found.
    found_synced: Seq,
    /// The others wait for their first line, so that opening costs the same with any number of them.
    rewound: BTreeSet<Projection>,
    unwritten: BTreeMap<Projection, Vec<u8>>,
    unsynced: BTreeSet<Projection>,
}

impl Projections {
    pub fn open(
        disk: &mut impl Disk,
        layout: &Layout,
        checkpointed: Seq,
    ) -> Result<Self, StoreError> {
        let mut projections = Self {
            layout: layout.clone(),
            found_synced: checkpointed,
            rewound: BTreeSet::new(),
            unwritten: BTreeMap::new(),
            unsynced: BTreeSet::new(),
        };
        for agent in layout.agents() {
            for file in [Projection::Events(agent.clone()), Projection::History(agent)] {
                let path = file.path(layout);
                projections.rewind(disk, &file, &path).map_err(StoreError::io(&path))?;
            }
        }
        Ok(projections)
    }

    fn rewind(&mut self, disk: &mut impl Disk, file: &Projection, path: &Path) -> io::Result<()> {
        if self.rewound.insert(file.clone()) {
            let lines = disk.lines(path)?;
            let synced = lines.offset_of(self.found_synced + 1)?;
            if synced < lines.length() {
                disk.truncate(path, synced)?;
                self.unsynced.insert(file.clone());
            }
        }
        Ok(())
    }

    /// Its lines wait for [`Self::write`].
    pub fn add(&mut self, disk: &mut impl Disk, event: &Event) -> Result<(), StoreError> {
        self.push(Projection::Events(event.subject.agent.clone()), &event.abridged());
        let mut is_difference = false;
        let chat = event.chat_entries().into_iter();
        for (agent, entry) in chat.filter(|(_, entry)| entry.conversation_id.is_some()) {
            let history = Projection::History(agent.clone());
            match self.as_difference(disk, &history, &entry)? {
                Some(line) => {
                    is_difference = true;
                    self.push(history, &line);
                }
                None => self.push(history, &entry),
            }
        }
        let (agent, conversation) = match &event.kind {
            EventKind::AgentMessageSent { to, to_conversation_id, .. } => (to, to_conversation_id),
            _ => (&event.subject.agent, &event.subject.conversation_id),
        };
        if let Some(id) = conversation.as_ref().filter(|id| event.is_seen_in(id)) {
            let event = if is_difference { event.abridged() } else { event.as_seen() };
            let line = SeenLine { event, text_in_history: is_difference };
            self.push(Projection::Conversation(agent.clone(), id.clone()), &line);
        }
        Ok(())
    }

    fn as_difference(
        &mut self,
        disk: &mut impl Disk,
        history: &Projection,
        entry: &ChatEntry,
    ) -> Result<Option<HistoryLine>, StoreError> {
        if !answers::is_long_answer(entry) {
            return Ok(None);
        }
        // The last answer may be among the lines that wait.
        self.write(disk)?;
        let path = history.path(&self.layout);
        let lines = self.rewind(disk, history, &path).and_then(|()| disk.lines(&path));
        lines
            .and_then(|lines| HistoryLine::as_difference(&lines, entry))
            .map_err(StoreError::io(&path))
    }

    fn push(&mut self, file: Projection, line: &impl serde::Serialize) {
        versioned::push_line(self.unwritten.entry(file).or_default(), line);
    }

    pub fn write(&mut self, disk: &mut impl Disk) -> Result<(), StoreError> {
        for (file, lines) in std::mem::take(&mut self.unwritten) {
            let path = file.path(&self.layout);
            let written = self.rewind(disk, &file, &path).and_then(|()| disk.append(&path, &lines));
            written.map_err(StoreError::io(&path))?;
            self.unsynced.insert(file);
        }
        Ok(())
    }

    pub fn sync(&mut self, disk: &mut impl Disk) -> Result<(), StoreError> {
        std::mem::take(&mut self.unsynced).iter().try_for_each(|file| {
            let path = file.path(&self.layout);
            disk.sync(&path).map_err(StoreError::io(&path))
        })
    }
}
