//! A request as `ChatML` tokens, with tools in the form that `SmolLM2` was trained on.

use std::fmt::Write;

use serde_json::{Value, json};

use super::error::{Result, ensure};
use super::vocabulary::Vocabulary;
use crate::llm::{Message, Request, ToolSpec};
use crate::protocol::ModelReply;

/// Lacks its `>`, which tokenizers join to what follows.
pub const TOOL_CALL: &str = "<tool_call";

const DEFAULT_SYSTEM: &str = "You are a helpful assistant.";
const CUT: &str = "\n[… shortened to fit the model's context …]\n";
/// A message shorter than this is not worth keeping.
const SHORTEST_CUT: usize = 64;

/// At most `limit` tokens. The caller has fitted the messages by an estimate; where that fell
/// short, the longest ones lose their middle.
pub fn encode(request: &Request, vocabulary: &Vocabulary, limit: usize) -> Result<Vec<u32>> {
    let turns = turns(request);
    let opening = |role| [vec![vocabulary.turn_start], vocabulary.encode(&format!("{role}\n"))];
    let closing = [vec![vocabulary.turn_end], vocabulary.encode("\n")].concat();
    let bodies: Vec<_> = turns.iter().map(|(_, text)| vocabulary.encode(text)).collect();
    let openings: Vec<_> = turns.iter().map(|(role, _)| opening(*role).concat()).collect();
    let last = opening("assistant").concat();

    let frames = openings.iter().map(|opening| opening.len() + closing.len()).sum::<usize>();
    let room = limit.saturating_sub(frames + last.len());
    let fits = |longest: usize| bodies.iter().map(|b| b.len().min(longest)).sum::<usize>() <= room;
    let longest = (SHORTEST_CUT..=room).rev().find(|&longest| fits(longest));
    ensure!(longest.is_some(), "{} messages do not fit in its {limit} tokens", turns.len());
    let longest = longest.unwrap_or(room);

    let cut = vocabulary.encode(CUT);
    let mut tokens = Vec::new();
    for (opening, mut body) in openings.into_iter().zip(bodies) {
        if body.len() > longest {
            let kept = longest.saturating_sub(cut.len()) / 2;
            body.splice(kept..body.len() - kept, cut.iter().copied());
        }
        tokens.extend([&opening, &body, &closing].into_iter().flatten());
    }
    tokens.extend(last);
    Ok(tokens)
}

fn turns(request: &Request) -> Vec<(&'static str, String)> {
    let turn = |message: &Message| match message {
        Message::System(text) => ("system", text.to_string()),
        Message::User(text) => ("user", text.to_string()),
        Message::Media(media) => ("user", format!("[{} cannot be shown]", media.name)),
        Message::Assistant(reply) => ("assistant", assistant(reply)),
        Message::Tool { output, .. } => {
            ("user", format!("The tool returned:\n{output}\n\nNow answer in plain words."))
        }
    };
    let mut turns: Vec<_> = request.messages.iter().map(turn).collect();
    if turns.first().is_none_or(|(role, _)| *role != "system") {
        turns.insert(0, ("system", DEFAULT_SYSTEM.to_owned()));
    }
    if !request.tools.is_empty() {
        turns[0].1.push_str(&tool_instructions(&request.tools));
    }
    turns
}

fn assistant(reply: &ModelReply) -> String {
    let mut text = reply.text.to_string();
    if !reply.tool_calls.is_empty() {
        let calls = reply.tool_calls.iter().map(|call| {
            format!(r#"{{"name": {}, "arguments": {}}}"#, json!(call.name), call.arguments)
        });
        let _ = write!(text, "{TOOL_CALL}>[{}]</tool_call>", calls.collect::<Vec<_>>().join(", "));
    }
    text
}

fn tool_instructions(tools: &[ToolSpec]) -> String {
    let describe = |ToolSpec { name, description, parameters }: &ToolSpec| json!({"name": name, "description": description, "parameters": parameters});
    let tools: Value = tools.iter().map(describe).collect();
    format!(
        "\n\nYou have access to the following tools:\n<tools>{tools}</tools>\n\n\
         To use one, reply only with:\n\
         {TOOL_CALL}>[{{\"name\": \"tool_name\", \"arguments\": {{\"key\": \"value\"}}}}]</tool_call>\n\
         If you need no tool, answer in plain text."
    )
}
