//! Finds the conversations in the agents' histories, where no checkpoint lists them.

use std::io;
use std::ops::ControlFlow;

use super::Layout;
use super::lines::{Direction, LineFile};
use reyn_core::state::State;
use reyn_protocol::{AgentName, ChatEntry, ConversationId, Role};

/// Adds those that the histories hold up to `state.seq`.
pub fn find(layout: &Layout, state: &mut State) -> io::Result<()> {
    for agent in layout.agents() {
        let history = LineFile::open(layout, &layout.history(&agent))?;
        let _ = history.scan(0..state.seq + 1, Direction::Forward, &mut |line| {
            if let Ok(entry) = serde_json::from_slice(line) {
                add(state, &agent, entry);
            }
            ControlFlow::Continue(())
        })?;
    }
    Ok(())
}

/// The conversation that `entry` begins. Lines of format 1 belong to the last one begun.
pub fn begun_by(agent: &AgentName, entry: &ChatEntry) -> Option<ConversationId> {
    let begins = entry.role == Role::Status && *entry.text == *ChatEntry::NEW_CONVERSATION;
    let unnamed = || ConversationId::begun(agent, entry.seq);
    begins.then(|| entry.conversation_id.clone().unwrap_or_else(unnamed))
}

fn add(state: &mut State, agent: &AgentName, entry: ChatEntry) {
    if let Some(id) = begun_by(agent, &entry) {
        return drop(state.current.insert(agent.clone(), id));
    }
    let ChatEntry { seq, ts, role, text, conversation_id: named, .. } = entry;
    let id = named.clone().unwrap_or_else(|| state.current_id(agent));
    let conversation = state.open_conversation(agent, &id);
    let goal = (role == Role::Status).then(|| text.split_once("] started: ")).flatten();
    conversation.extend(seq, ts, goal.map_or(&*text, |(_, goal)| goal));
    if named.is_none() {
        conversation.unnamed = seq;
    }
}
