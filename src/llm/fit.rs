//! Shortens a conversation to a model's context. What is stored stays whole, and so do a request's
//! inputs.

use std::borrow::Cow;
use std::ops::Range;

use serde_json::json;

use super::{Message, Request};
use reyn_protocol::text::shorten;

/// English has about 4 bytes to a token, and code and Japanese about 3.
pub const BYTES_PER_TOKEN: usize = 3;
/// About what providers count for a full-size image.
const MEDIA_TOKENS: usize = 1600;
/// For a role and the markers around a message.
const MESSAGE_OVERHEAD: usize = 16;
/// No text is cut below this, which leaves room for its note and a little of each end.
const SHORTEST: usize = 400;
const DROPPED: &str = "[Earlier messages are left out to fit the model's context.]";

pub fn estimate_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(4) as u64
}

/// The bytes left for messages, once the tools, the schema and the reply have their room.
pub fn budget(request: &Request, context: usize) -> usize {
    let all = (context - kept_for_reply(context)).saturating_mul(BYTES_PER_TOKEN);
    all.saturating_sub(fixed_size(request)).max(all / 4)
}

/// In tokens.
pub fn kept_for_reply(context: usize) -> usize {
    (context / 4).min(16_384)
}

/// The bytes of the tools and the schema.
pub fn fixed_size(request: &Request) -> usize {
    let tools =
        request.tools.iter().map(|tool| tool.description.len() + tool.parameters.to_string().len());
    tools.sum::<usize>() + request.schema.as_ref().map_or(0, |s| s.schema.to_string().len())
}

pub fn size(messages: &[Message]) -> usize {
    messages.iter().map(|message| size_within(message, usize::MAX)).sum()
}

/// Why `request` cannot be sent to `model`, if its inputs alone are more than fits.
pub fn refusal(request: &Request, model: &str, context: usize) -> Option<String> {
    let room = budget(request, context);
    let overflows = size(&request.messages) > room && input_size(request) > room;
    overflows.then(|| too_long(request, model, context))
}

/// Names both sizes.
pub fn too_long(request: &Request, model: &str, context: usize) -> String {
    let bytes = input_size(request);
    format!(
        "the input has {bytes} bytes, about {} tokens, and does not fit the context of {model}, \
         which is taken to have {context} tokens, with room for {} bytes. Use a model with a \
         larger context, or split the input; a step that has read_file can read its input in parts",
        bytes / BYTES_PER_TOKEN,
        budget(request, context),
    )
}

fn input_size(request: &Request) -> usize {
    let inputs = request.messages.iter().filter(|message| request.is_input(message));
    inputs.map(|message| size_within(message, usize::MAX)).sum()
}

/// Cuts the middle out of the longest texts. If that would leave too little of each, the oldest
/// exchanges go first. The system message, the last request and the last exchange always stay.
pub fn fit(request: &Request, budget: usize) -> Cow<'_, [Message]> {
    let messages = &request.messages;
    if size(messages) <= budget {
        return Cow::Borrowed(messages);
    }
    let mut kept = drop_oldest(request, budget);
    // The longest length to which all texts can be held, by bisection.
    let (mut cap, mut too_long) = (SHORTEST, budget + 1);
    while cap + 1 < too_long {
        let middle = cap.midpoint(too_long);
        if capped_size(request, &kept, middle) <= budget { cap = middle } else { too_long = middle }
    }
    for message in kept.iter_mut().filter(|message| !request.is_input(message)) {
        shorten_message(message, cap);
    }
    Cow::Owned(kept)
}

fn capped_size(request: &Request, messages: &[Message], cap: usize) -> usize {
    let cap_of = |message| if request.is_input(message) { usize::MAX } else { cap };
    messages.iter().map(|message| size_within(message, cap_of(message))).sum()
}

fn size_within(message: &Message, cap: usize) -> usize {
    let size = match message {
        Message::System(text) | Message::User(text) | Message::Tool { output: text, .. } => {
            text.len().min(cap)
        }
        Message::Media(_) => MEDIA_TOKENS * BYTES_PER_TOKEN,
        Message::Assistant(reply) => {
            let calls =
                reply.tool_calls.iter().map(|call| call.name.len() + call.arguments.len().min(cap));
            // Reasoning that goes back is signed, so it cannot be cut.
            let echoed = if reply.echo.is_empty() { 0 } else { reply.reasoning.len() };
            reply.text.len().min(cap) + calls.sum::<usize>() + echoed
        }
    };
    size + MESSAGE_OVERHEAD
}

fn drop_oldest(request: &Request, budget: usize) -> Vec<Message> {
    let messages = &request.messages;
    let worth_keeping = (budget / 16).max(SHORTEST);
    let mut needed = capped_size(request, messages, worth_keeping);
    let mut keep = vec![true; messages.len()];
    for exchange in droppable(messages) {
        if needed <= budget {
            break;
        }
        if request.is_input(&messages[exchange.start]) {
            continue;
        }
        needed -= capped_size(request, &messages[exchange.clone()], worth_keeping);
        keep[exchange].fill(false);
    }
    let mut kept: Vec<_> =
        messages.iter().zip(&keep).filter(|(_, keep)| **keep).map(|(m, _)| m.clone()).collect();
    if kept.len() < messages.len() {
        match kept.first_mut() {
            Some(Message::System(text)) => *text = format!("{text}\n\n{DROPPED}").into(),
            _ => kept.insert(0, Message::System(DROPPED.into())),
        }
    }
    kept
}

/// Whole turns before the last user message, then whole rounds of tool calls after it, oldest
/// first. So roles still alternate, and no call loses its result.
fn droppable(messages: &[Message]) -> Vec<Range<usize>> {
    let last_request = messages.iter().rposition(|m| matches!(m, Message::User(_))).unwrap_or(0);
    let starts_exchange = |&at: &usize| match messages[at] {
        Message::System(_) | Message::User(_) => true,
        Message::Assistant(_) => at > last_request,
        Message::Tool { .. } | Message::Media(_) => false,
    };
    let starts: Vec<usize> = (0..messages.len()).filter(starts_exchange).collect();
    let may_go =
        |start: usize| start != last_request && !matches!(messages[start], Message::System(_));
    starts.windows(2).filter(|pair| may_go(pair[0])).map(|pair| pair[0]..pair[1]).collect()
}

fn shorten_message(message: &mut Message, cap: usize) {
    match message {
        Message::System(text) | Message::User(text) | Message::Tool { output: text, .. } => {
            shorten(text, cap);
        }
        Message::Media(_) => {}
        Message::Assistant(reply) => {
            shorten(&mut reply.text, cap);
            for call in reply.tool_calls.iter_mut().filter(|call| call.arguments.len() > cap) {
                // Arguments have to stay JSON, and quoting them can double their length.
                shorten(&mut call.arguments, cap / 2 - 16);
                call.arguments = json!({"shortened": call.arguments}).to_string().into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::is_json_object;
    use reyn_protocol::{ModelReply, ToolCall};

    fn round(id: usize, bytes: usize) -> [Message; 2] {
        let arguments = json!({"content": "\"".repeat(bytes / 2)}).to_string().into();
        let call = ToolCall { id: id.to_string(), arguments, ..ToolCall::default() };
        let reply = ModelReply { tool_calls: vec![call], ..ModelReply::default() };
        let output = "語".repeat(bytes / 3).into();
        [Message::Assistant(reply.into()), Message::Tool { call_id: id.to_string(), output }]
    }

    #[test]
    fn any_conversation_fits_and_keeps_its_request_and_whole_rounds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut messages = vec![Message::System("rules".into())];
            for _ in 0..random.usize(..20) {
                messages.push(Message::User("u".repeat(random.usize(..3000)).into()));
                messages.push(Message::assistant("a".repeat(random.usize(..3000))));
            }
            messages.push(Message::User("the request".into()));
            let rounds = random.usize(1..20);
            messages.extend((0..rounds).flat_map(|id| round(id, random.usize(..9000))));
            let budget = random.usize(2000..40_000);

            let whole = Request { messages, ..Request::default() };
            let fitted = fit(&whole, budget);

            assert!(size(&fitted) <= budget, "{} > {budget}", size(&fitted));
            assert!(
                matches!(&fitted[..2], [Message::System(s), Message::User(_)] if s.starts_with("rules"))
            );
            let request =
                fitted.iter().position(|m| matches!(m, Message::User(t) if &**t == "the request"));
            let mut last = None;
            for round in fitted[request.unwrap() + 1..].chunks(2) {
                let [Message::Assistant(reply), Message::Tool { call_id, .. }] = round else {
                    panic!("a broken round: {round:?}");
                };
                assert_eq!(&reply.tool_calls[0].id, call_id);
                assert!(is_json_object(&reply.tool_calls[0].arguments));
                last = call_id.parse().ok();
            }
            assert_eq!(last, Some(rounds - 1));
        }
    }
}
