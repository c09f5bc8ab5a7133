//! A step's output is mostly its model's last reply, which the log then holds only once.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::versioned;
use reyn_protocol::{Event, EventKind, Text};

/// Below this, too little is saved to make a line depend on another.
const SHARED_FROM: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Mark {
    /// The line's `output` is abridged, and the whole is the `text` of the line before it.
    #[serde(default)]
    repeats_reply: bool,
}

/// The log's lines for events that are written together.
pub fn lines(events: &[Arc<Event>]) -> Vec<u8> {
    #[derive(Serialize)]
    struct Marked {
        #[serde(flatten)]
        event: Event,
        #[serde(flatten)]
        mark: Mark,
    }
    let (mut bytes, mut reply) = (Vec::new(), None);
    for event in events {
        match &event.kind {
            EventKind::PlanStepCompleted { output, .. }
                if output.len() >= SHARED_FROM && reply.as_ref() == Some(output) =>
            {
                let marked = Marked { event: event.abridged(), mark: Mark { repeats_reply: true } };
                versioned::push_line(&mut bytes, &marked);
            }
            _ => versioned::push_line(&mut bytes, event),
        }
        reply = reply_in(event);
    }
    bytes
}

pub fn reply_in(event: &Event) -> Option<Text> {
    if let EventKind::LlmCalled { reply, .. } = &event.kind {
        Some(reply.text.clone())
    } else {
        None
    }
}

pub fn needs_line_before(line: &[u8]) -> bool {
    serde_json::from_slice(line).is_ok_and(|Mark { repeats_reply }| repeats_reply)
}

/// The event on `line`, given the `reply` on the line before it. `None` if it needs one, and has none.
pub fn whole(mut event: Event, line: &[u8], reply: Option<Text>) -> Option<Event> {
    if let EventKind::PlanStepCompleted { output, .. } = &mut event.kind
        && needs_line_before(line)
    {
        *output = reply?;
    }
    Some(event)
}
