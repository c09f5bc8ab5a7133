//! The order of a reply's parts, in which the newer APIs want them back.

use crate::reply::Block;
use serde_json::Value;

use super::turns::{AssistantTurn, PastCall};

pub enum Part<'a> {
    Reasoning(Value),
    Text { text: &'a str, phase: Option<String> },
    Call(&'a PastCall<'a>),
}

/// Without blocks, as from another model, that is the text and then the calls.
pub fn parts<'a>(said: &'a AssistantTurn, keeps_reasoning: bool) -> Vec<Part<'a>> {
    let mut blocks = said.blocks();
    if !blocks.iter().any(|block| matches!(block, Block::Text { .. })) {
        let first_call = blocks.iter().position(|block| matches!(block, Block::Call));
        blocks.insert(first_call.unwrap_or(blocks.len()), Block::Text { start: 0, phase: None });
    }
    let starts = blocks.iter().filter_map(|block| match block {
        Block::Text { start, .. } => Some(said.text.floor_char_boundary(*start)),
        _ => None,
    });
    let mut ends = starts.skip(1).collect::<Vec<_>>().into_iter();
    let (mut calls, mut from) = (said.calls.iter(), 0);

    let part = |block| match block {
        Block::Reasoning { item } => keeps_reasoning.then_some(Part::Reasoning(item)),
        Block::Call => calls.next().map(Part::Call),
        Block::Text { phase, .. } => {
            let end = ends.next().unwrap_or(said.text.len()).max(from);
            let text = &said.text[std::mem::replace(&mut from, end)..end];
            (!text.trim().is_empty()).then_some(Part::Text { text, phase })
        }
    };
    let mut parts: Vec<_> = blocks.into_iter().filter_map(part).collect();
    parts.extend(calls.map(Part::Call));
    // Both APIs refuse reasoning that leads to nothing.
    while parts.pop_if(|part| matches!(part, Part::Reasoning(_))).is_some() {}
    parts
}
