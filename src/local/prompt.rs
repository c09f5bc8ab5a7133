//! A request as tokens, with tools in the form that `SmolLM2` or Granite was trained on.

use serde_json::{Value, json};

use super::error::{Result, ensure};
use super::request::Request;
use super::vocabulary::{Form, Vocabulary};
use reyn_protocol::{Message, ModelReply};

/// Lacks its `>`, which tokenizers join to what follows.
pub const TOOL_CALL: &str = "<tool_call";

const DEFAULT_SYSTEM: &str = "You are a helpful assistant.";
const CUT: &str = "\n[… shortened to fit the model's context …]\n";
/// A message shorter than this is not worth keeping.
const SHORTEST_CUT: usize = 64;

/// At most `limit` tokens. The caller has fitted the messages by an estimate; where that fell
/// short, the longest ones lose their middle, unless they are inputs.
pub fn encode(request: &Request, vocabulary: &Vocabulary, limit: usize) -> Result<Vec<u32>> {
    let turns = turns(request, vocabulary.form);
    let opening = |role: &str| match vocabulary.form {
        Form::ChatMl => {
            [vec![vocabulary.turn_start], vocabulary.encode(&format!("{role}\n"))].concat()
        }
        Form::Granite { role_end, .. } => {
            [vec![vocabulary.turn_start], vocabulary.encode(role), vec![role_end]].concat()
        }
    };
    let body = |turn: &Turn| {
        let marker = vocabulary.call_marker().filter(|_| !turn.calls.is_empty());
        [vocabulary.encode(&turn.text), Vec::from_iter(marker), vocabulary.encode(&turn.calls)]
            .concat()
    };
    let closing = [vec![vocabulary.turn_end], vocabulary.encode("\n")].concat();
    let bodies: Vec<_> = turns.iter().map(body).collect();
    let openings: Vec<_> = turns.iter().map(|turn| opening(turn.role)).collect();
    let last = opening("assistant");

    let frames = openings.iter().map(|opening| opening.len() + closing.len()).sum::<usize>();
    let room = limit.saturating_sub(frames + last.len());
    let fits = |longest: usize| bodies.iter().map(|b| b.len().min(longest)).sum::<usize>() <= room;
    let longest = (SHORTEST_CUT..=room).rev().find(|&longest| fits(longest));
    ensure!(longest.is_some(), "{} messages do not fit in its {limit} tokens", turns.len());
    let longest = longest.unwrap_or(room);

    let is_cut = |(turn, body): (&Turn, &Vec<u32>)| {
        body.len() > longest && turn.role != "assistant" && request.holds_input(&turn.text)
    };
    ensure!(
        !turns.iter().zip(&bodies).any(is_cut),
        "the input has {} tokens, and it has room for {room}; use a model with a larger context",
        bodies.iter().map(Vec::len).sum::<usize>()
    );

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

struct Turn {
    role: &'static str,
    text: String,
    /// They follow the text, after any marker.
    calls: String,
}

fn turns(request: &Request, form: Form) -> Vec<Turn> {
    let said = |role, text: &str| Turn { role, text: text.to_owned(), calls: String::new() };
    let turn = |message: &Message| match message {
        Message::System(text) => said("system", text),
        Message::User(text) => said("user", text),
        Message::Media(media) => said("user", &format!("[{} cannot be shown]", media.name)),
        Message::Assistant(reply) => {
            Turn { calls: calls(reply, form), ..said("assistant", &reply.text) }
        }
        Message::Tool { output, .. } if form == Form::ChatMl => {
            said("user", &format!("The tool returned:\n{output}\n\nNow answer in plain words."))
        }
        Message::Tool { output, .. } => said("tool_response", output),
    };
    let mut turns: Vec<_> = request.messages.iter().map(turn).collect();
    if turns.first().is_none_or(|turn| turn.role != "system") {
        turns.insert(0, said("system", DEFAULT_SYSTEM));
    }
    let Some(tools) = request.tools.as_ref().map(|tools| &tools.descriptions) else { return turns };
    match form {
        Form::ChatMl => turns[0].text.push_str(&tool_instructions(tools)),
        Form::Granite { .. } => {
            turns[0].text.push_str("\n\nTo use a tool, reply only with a JSON list of calls. If you need none, answer in plain text.");
            turns.insert(1, said("available_tools", &tools.to_string()));
        }
    }
    turns
}

fn calls(reply: &ModelReply, form: Form) -> String {
    let calls = reply.tool_calls.iter().map(|call| {
        format!(r#"{{"name": {}, "arguments": {}}}"#, json!(call.name), call.arguments)
    });
    match (calls.collect::<Vec<_>>().join(", "), form) {
        (calls, _) if calls.is_empty() => calls,
        (calls, Form::ChatMl) => format!("{TOOL_CALL}>[{calls}]</tool_call>"),
        (calls, Form::Granite { .. }) => format!("[{calls}]"),
    }
}

fn tool_instructions(tools: &Value) -> String {
    format!(
        "\n\nYou have access to the following tools:\n<tools>{tools}</tools>\n\n\
         To use one, reply only with:\n\
         {TOOL_CALL}>[{{\"name\": \"tool_name\", \"arguments\": {{\"key\": \"value\"}}}}]</tool_call>\n\
         If you need no tool, answer in plain text."
    )
}
