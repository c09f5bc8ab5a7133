//! Finds the conversations in the agents' histories, where no checkpoint lists them.

use std::io;
use std::ops::ControlFlow;

use super::Layout;
use super::lines::{Direction, Lines};
use crate::protocol::{AgentName, ChatEntry, ConversationId, Role};
use crate::state::State;

/// Adds those that the histories hold up to `state.seq`.
pub fn find(layout: &Layout, state: &mut State) -> io::Result<()> {
    for agent in layout.agents() {
        let history = Lines::open(&layout.history(&agent))?;
        let _ = history.scan(0..state.seq + 1, Direction::Forward, &mut |line| {
            if let Ok(entry) = serde_json::from_slice(line) {
                add(state, &agent, entry);
            }
            ControlFlow::Continue(())
        })?;
    }
    Ok(())
}

fn add(state: &mut State, agent: &AgentName, entry: ChatEntry) {
    let ChatEntry { seq, ts, role, text, conversation_id: named, .. } = entry;
    if role == Role::Status && *text == *ChatEntry::NEW_CONVERSATION {
        let id = named.unwrap_or_else(|| ConversationId::begun(agent, seq));
        return drop(state.current.insert(agent.clone(), id));
    }
    let id = named.clone().unwrap_or_else(|| state.current_id(agent));
    let conversation = state.open_conversation(agent, &id);
    let goal = text.split_once("] started: ").filter(|_| role == Role::Status);
    conversation.extend(seq, ts, goal.map_or(&*text, |(_, goal)| goal));
    if named.is_none() {
        conversation.unnamed = seq;
    }
}
