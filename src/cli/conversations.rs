//! `reyn conversation`: lists, prints and deletes conversations.

use clap::Subcommand;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::global::Global;
use super::output::table;
use super::stored::Stored;
use super::{Failure, Output, work};
use reyn_core::state::{Conversation, State};
use reyn_engine::agents::Roster;
use reyn_host::config::Config;
use reyn_protocol::text::one_line;
use reyn_protocol::{AgentName, ChatEntry, Command, ConversationId, Language, Role, Seq};

/// A unique prefix of an id is enough.
#[derive(Debug, Default, Subcommand)]
pub enum Action {
    /// List the conversations, latest first; --agent narrows them
    #[default]
    List,
    /// Print a conversation
    Show { id: String },
    /// Delete a conversation
    Rm { id: String },
}

#[derive(Serialize)]
struct Item<'a> {
    conversation_id: &'a ConversationId,
    title: &'a str,
    updated: Timestamp,
    agent: &'a AgentName,
    current: bool,
}

impl Action {
    pub async fn run(self, config: Config, global: &Global) -> Result<(), Failure> {
        let (stored, output) = (Stored::open(&config.project)?, global.output());
        let state = &stored.loaded.state;
        match self {
            Self::List => {
                let found = state.conversations_of(global.agent.as_ref());
                // A deleted agent's conversations can still be listed, but a typo is refused.
                if let Some(agent) = global.agent.as_ref().filter(|_| found.is_empty()) {
                    Roster::load(&config.project).get(agent.as_ref())?;
                }
                let zone = TimeZone::system();
                let rows = found.into_iter().map(|conversation| row(state, conversation, &zone));
                Ok(table(output, rows, "no conversations")?)
            }
            Self::Show { id } => {
                show(&stored, state.find_conversation(&id)?, config.settings.language(), output)
            }
            Self::Rm { id } => {
                let conversation = state.find_conversation(&id)?.id.to_string();
                work::carry_out(config, Command::RemoveConversation { conversation }, global).await
            }
        }
    }
}

fn local(time: Timestamp, zone: &TimeZone) -> String {
    time.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M").to_string()
}

fn row<'a>(state: &State, one: &'a Conversation, zone: &TimeZone) -> (Item<'a>, [String; 5]) {
    let Conversation { id, agent, title, updated, .. } = one;
    let current = state.current_id(agent) == *id;
    let mark = if current { "current" } else { "" }.to_owned();
    let cells = [id.to_string(), local(*updated, zone), agent.to_string(), mark, title.clone()];
    (Item { conversation_id: id, title, updated: *updated, agent, current }, cells)
}

fn show(
    stored: &Stored,
    conversation: &Conversation,
    language: Language,
    output: Output,
) -> Result<(), Failure> {
    let entries = stored.archive.first_chat(conversation, 0..Seq::MAX, usize::MAX, |_| true)?;
    let zone = TimeZone::system();
    for (at, entry) in entries.into_iter().enumerate() {
        // Format 1 names no conversation.
        let entry = ChatEntry { conversation_id: Some(conversation.id.clone()), ..entry };
        let text = readable(&conversation.agent, &entry, language, &zone);
        output.item(&entry, if at == 0 { text.trim_start_matches('\n') } else { &text })?;
    }
    Ok(())
}

fn readable(agent: &AgentName, entry: &ChatEntry, language: Language, zone: &TimeZone) -> String {
    let ChatEntry { ts, role, text, .. } = entry;
    match (entry.speaker(agent), role) {
        (Some(speaker), _) => format!("\n{speaker} ({}):\n{text}", local(*ts, zone)),
        (None, Role::Error) => format!("  ✗ {}", entry.worded(language).replace('\n', "\n    ")),
        (None, _) => format!("  · {}", one_line(&entry.worded(language), 200)),
    }
}
