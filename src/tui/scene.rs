//! What every pane and overlay reads: the state, and what running jobs have streamed.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ratatui::text::Span;

use super::input::Keymap;
use super::text::{Painter, Row, span};
use super::theme::{self, ACCENT, ATTENTION, DIM};
use crate::target::Target;
use reyn_core::state::{Conversation, State, Turn};
use reyn_core::tape::Tape;
use reyn_protocol::text::{duration, one_line};
use reyn_protocol::{
    Addressee, AgentName, ConversationId, Job, Live, Phase, Tallied, Tallies, Tally,
};

/// How much of a stream's end is kept. Its event brings the whole text.
const TAIL_BYTES: usize = 16 * 1024;

pub struct Scene {
    pub state: State,
    pub streams: HashMap<Job, StreamedText>,
    /// The lines that work has changed in the files.
    pub tallies: Tallies,
    /// The agent whose chat is shown.
    pub agent: AgentName,
    /// The conversation that the command line named, in place of the agent's current one.
    pub pinned: Option<ConversationId>,
    pub keymap: Keymap,
    pub painter: Painter,
    /// The time of the frame being drawn.
    pub now: Timestamp,
    pub zone: TimeZone,
}

/// What a job has streamed since its last event.
#[derive(Default)]
pub struct StreamedText {
    pub text: String,
    pub reasoning: String,
    pub tool_output: String,
    /// A retry or a set-up that holds the call up.
    pub delay: Option<Live>,
}

impl StreamedText {
    pub fn add(&mut self, live: Live) {
        self.delay = None;
        let (tail, more) = match live {
            Live::Text(more) => (&mut self.text, more),
            Live::Reasoning(more) => (&mut self.reasoning, more),
            Live::ToolOutput(more) => (&mut self.tool_output, more),
            delay => {
                *self = Self { delay: Some(delay), ..Self::default() };
                return;
            }
        };
        tail.push_str(&more);
        if tail.len() > 2 * TAIL_BYTES {
            tail.drain(..tail.floor_char_boundary(tail.len() - TAIL_BYTES));
        }
    }

    /// Whichever part is growing now.
    pub fn latest(&self) -> &str {
        let parts = [&self.tool_output, &self.text, &self.reasoning];
        parts.into_iter().find(|part| !part.is_empty()).map_or("", String::as_str)
    }
}

impl Scene {
    pub fn tally(&self, target: &Target) -> Option<Tally> {
        let Target { plan, step, item } = target.clone();
        self.tallies.get(&Tallied::Plan(plan, step, item)).copied()
    }

    /// The one that the chat shows.
    pub fn conversation_id(&self) -> ConversationId {
        self.pinned.clone().unwrap_or_else(|| self.state.current_id(&self.agent))
    }

    pub fn addressee(&self) -> Addressee {
        Addressee { agent: self.agent.clone(), conversation: self.pinned.clone() }
    }

    /// The open turns of the chat's conversation, oldest first.
    pub fn turns(&self) -> impl Iterator<Item = &Turn> {
        let shown = Some(self.conversation_id());
        self.state.turns.values().filter(move |turn| turn.conversation_id == shown)
    }

    pub fn conversation(&self) -> Conversation {
        self.state.conversation(&self.agent, &self.conversation_id())
    }

    /// The delay or tool that a running job is busy with, if it is not simply waiting for a model.
    pub fn activity(&self, job: &Job) -> Option<Row> {
        if let Some(delay) = self.streams.get(job).and_then(|stream| stream.delay.as_ref()) {
            return Some(self.delay(delay));
        }
        match self.state.phase(job) {
            Some(Phase::Ready) => return Some(vec![span("waiting to land", DIM)]),
            Some(Phase::Landing) => return Some(vec![span("landing", ACCENT)]),
            _ => {}
        }
        let (tool, action) = self.state.tape(job).and_then(Tape::current_tool)?;
        Some(vec![span(tool, ACCENT), span(format!(" {}", one_line(action, 200)), DIM)])
    }

    /// When the first of the calls that a provider holds up is tried again.
    pub fn next_retry(&self) -> Option<String> {
        let times = self.streams.values().filter_map(|stream| match stream.delay {
            Some(Live::Retry { at, .. }) => Some(at),
            _ => None,
        });
        times.min().map(|at| self.countdown(at))
    }

    fn countdown(&self, at: Timestamp) -> String {
        match at.duration_since(self.now).as_secs_f64().ceil() as u64 {
            0 => "retrying".to_owned(),
            seconds @ ..60 => format!("retry in {seconds}s"),
            seconds => format!("retry in {}", duration(seconds.saturating_mul(1000))),
        }
    }

    pub fn delay(&self, delay: &Live) -> Row {
        match delay {
            Live::Retry { reason, at } => {
                let when = self.countdown(*at);
                vec![span(when, ATTENTION), span(format!(" · {}", one_line(reason, 200)), DIM)]
            }
            Live::Setup { stage, done, total } if *total > 0 => {
                let [filled, empty] = theme::bar(*done, *total, 12, ACCENT);
                let share = format!(" {}% ", done * 100 / total);
                vec![filled, empty, Span::raw(share), span(stage, DIM)]
            }
            Live::Setup { stage, .. } => vec![span(stage, DIM)],
            Live::Text(_) | Live::Reasoning(_) | Live::ToolOutput(_) => Row::new(),
        }
    }
}
