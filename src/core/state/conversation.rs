//! An agent's conversations. It has many, and one is current.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{State, Turn};
use reyn_protocol::{
    AgentName, ChatEntry, ConversationId, Event, EventKind, Fullness, Job, PlanId, Refusal, Seq,
    Text, Usage, Waiter, by_prefix, text,
};

const TITLE_CHARS: usize = 80;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub id: ConversationId,
    pub agent: AgentName,
    /// Its first words.
    pub title: String,
    pub updated: Timestamp,
    /// Its lines lie between these two events, among those of other conversations.
    pub first: Seq,
    pub last: Seq,
    /// Its lines up to this event are from format 1, and do not name it.
    #[serde(default)]
    pub unnamed: Seq,
    /// A compaction after this event stands for all before it, so a turn reads from here.
    #[serde(default)]
    pub reads_from: Seq,
    /// Where its turns for the latest plan's steps began, and when that plan was made. Each sees only
    /// what came before, or every step would pay for reading all the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps_since: Option<(Seq, Timestamp)>,
    /// The turn that began or ended last.
    #[serde(default)]
    pub latest_turn: Seq,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fullness: Option<Fullness>,
    /// Format 1's summary of the messages between the head and `summarised`.
    pub summary: Text,
    pub summarised: Seq,
    /// The plan that a request to revise refers to.
    pub last_plan: Option<PlanId>,
    pub usage: Usage,
}

impl Conversation {
    pub fn empty(id: ConversationId, agent: AgentName) -> Self {
        Self {
            id,
            agent,
            title: String::new(),
            updated: Timestamp::default(),
            first: Seq::MAX,
            last: 0,
            unnamed: 0,
            reads_from: 0,
            steps_since: None,
            latest_turn: 0,
            fullness: None,
            summary: Text::default(),
            summarised: 0,
            last_plan: None,
            usage: Usage::default(),
        }
    }

    /// Takes in that something happened in it, which may give it a title.
    pub fn extend(&mut self, seq: Seq, ts: Timestamp, words: &str) {
        (self.first, self.last, self.updated) = (self.first.min(seq), seq, ts);
        if self.title.is_empty() {
            self.title = text::one_line(words, TITLE_CHARS);
        }
    }

    /// Whether a line of its agent's history belongs to it.
    pub fn holds(&self, entry: &ChatEntry) -> bool {
        match &entry.conversation_id {
            Some(id) => *id == self.id && entry.seq >= self.first,
            None => (self.first..=self.unnamed).contains(&entry.seq),
        }
    }
}

impl State {
    pub fn current_id(&self, agent: &AgentName) -> ConversationId {
        self.current.get(agent).cloned().unwrap_or_else(|| ConversationId::begun(agent, 0))
    }

    /// It is empty until something is said in it.
    pub fn conversation(&self, agent: &AgentName, id: &ConversationId) -> Conversation {
        let empty = || Conversation::empty(id.clone(), agent.clone());
        self.conversations.get(id).cloned().unwrap_or_else(empty)
    }

    /// Those of `agent`, or of every agent, with the latest first.
    pub fn conversations_of(&self, agent: Option<&AgentName>) -> Vec<&Conversation> {
        let all = self.conversations.values();
        let mut found: Vec<_> = all.filter(|own| agent.is_none_or(|a| own.agent == *a)).collect();
        found.sort_by_key(|conversation| std::cmp::Reverse(conversation.last));
        found
    }

    pub fn find_conversation(&self, prefix: &str) -> Result<&Conversation, Refusal> {
        Ok(&self.conversations[by_prefix("conversation", prefix, self.conversations.keys())?])
    }

    pub(super) fn apply_to_conversation(&mut self, id: &ConversationId, event: &Event) {
        let agent = &event.subject.agent;
        let words = match &event.kind {
            EventKind::HistoryCleared | EventKind::ConversationResumed => {
                return drop(self.current.insert(agent.clone(), id.clone()));
            }
            EventKind::ConversationRemoved => {
                self.forget_failures(id);
                return drop(self.conversations.remove(id));
            }
            EventKind::AgentMessageSent { to, text, to_conversation_id: Some(theirs), .. } => {
                self.open_conversation(to, theirs).extend(event.seq, event.ts, text);
                ""
            }
            EventKind::UserMessageReceived { text, mode } => &mode.wording(text),
            EventKind::PlanStarted { goal, .. } => goal,
            _ => "",
        };
        let conversation = self.open_conversation(agent, id);
        conversation.extend(event.seq, event.ts, words);
        match &event.kind {
            EventKind::LlmCalled { reply, .. } => {
                conversation.usage += reply.usage;
                conversation.fullness = reply.fullness.or(conversation.fullness);
            }
            EventKind::PromptCompacted { fullness, .. } if event.subject.turn.is_some() => {
                conversation.fullness = Some(*fullness);
            }
            EventKind::HistorySummarised { summary, through }
                if *through >= conversation.first && event.subject.turn.is_none() =>
            {
                (conversation.summary, conversation.summarised) = (summary.clone(), *through);
            }
            EventKind::PlanStarted { header, .. } if header.skill.is_none() && !header.awaited => {
                conversation.last_plan = Some(header.id.clone());
            }
            EventKind::PlanAborted { .. } => {
                conversation.last_plan.take_if(|last| event.subject.own_plan() == Some(last));
            }
            _ => {}
        }
    }

    /// Keeps to the rule by which a [`crate::tape::Transcript`] takes a turn's compaction.
    pub(super) fn move_view(&mut self, id: Seq, event: &Event) {
        let Some(conversation_id) = &event.subject.conversation_id else { return };
        let Some(conversation) = self.conversations.get_mut(conversation_id) else { return };
        let Some(turn) = self.turns.get_mut(&id) else { return };
        match event.kind {
            EventKind::TurnStarted if turn.sees.is_none() => {
                conversation.steps_since = match &turn.from {
                    Some((_, Waiter { job: Job::Step { plan_id, .. }, .. })) => {
                        let plan = self.unfinished.get(plan_id).filter(|header| !header.awaited);
                        let created = plan.map(|header| header.created).unwrap_or_default();
                        let current = conversation.steps_since.filter(|(_, of)| *of >= created);
                        current.or(Some((event.seq, created)))
                    }
                    _ => None,
                };
                let end = conversation.steps_since.map_or(event.seq, |(since, _)| since);
                turn.sees = Some(conversation.reads_from..end);
            }
            EventKind::AgentMessage { interim: false, .. }
            | EventKind::TurnCompleted
            | EventKind::TurnFailed { .. }
            | EventKind::TurnStopped { .. } => {
                if conversation.latest_turn == id && turn.tape.is_compacted() {
                    let is_here =
                        |turn: &&Turn| turn.conversation_id == event.subject.conversation_id;
                    conversation.reads_from =
                        self.turns.values().find(is_here).map_or(id, |oldest| oldest.id);
                    conversation.steps_since = None;
                }
            }
            _ => return,
        }
        conversation.latest_turn = id;
    }

    pub fn open_conversation(
        &mut self,
        agent: &AgentName,
        id: &ConversationId,
    ) -> &mut Conversation {
        let empty = || Conversation::empty(id.clone(), agent.clone());
        self.conversations.entry(id.clone()).or_insert_with(empty)
    }
}
