//! The one loop of model calls and tool calls, for steps, skills, research and direct replies.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::Value;

use super::{Stop, Worker};
use crate::llm::{Message, Request};
use crate::protocol::{Ask, Finish, Limit, ModelReply, Purpose, Text, ToolCall, text};

impl Worker {
    /// Runs until the model answers with text alone. `readable` are a skill's own folders.
    pub(super) async fn tool_loop(
        &mut self,
        purpose: Purpose,
        mut request: Request,
        readable: &[PathBuf],
    ) -> Result<Text, Stop> {
        let settings = &self.services.config.settings;
        let (max_turns, max_repeats) =
            (settings.plan.step_max_turns, settings.limits.repeated_calls);
        let mut repeats = HashMap::new();
        let mut turns = 0;
        loop {
            let reply = self.call_model(purpose, &request).await?;
            if let Some(fault) = fault(&reply) {
                self.stop_unless_resumed(|| Stop::failed(fault))?;
                continue;
            }
            if reply.tool_calls.is_empty() {
                return Ok(reply.text);
            }
            let calls = reply.tool_calls.clone();
            request.messages.push(Message::Assistant(Box::new(reply)));
            for call in calls {
                let result = self.call_tool(&call, &request.tools, readable).await?;
                let count = repeats.entry(identity(&call)).or_insert(0);
                *count += 1;
                if *count == max_repeats {
                    self.stop_unless_resumed(|| brake(&call, max_repeats))?;
                    *count = 0;
                }
                let output = if result.is_error {
                    format!("Error: {}", result.output).into()
                } else {
                    result.output
                };
                request.messages.push(Message::Tool { call_id: call.id, output });
            }
            turns += 1;
            if turns >= max_turns {
                let error = format!("no answer after {turns} turns (plan.step_max_turns)");
                self.stop_unless_resumed(|| Stop::failed(error))?;
                turns = 0;
            }
        }
    }
}

fn fault(reply: &ModelReply) -> Option<&'static str> {
    match reply.finish {
        Finish::Length => Some("the model ran out of output tokens, so its reply is truncated"),
        Finish::Filtered => Some("the provider withheld the reply with its content filter"),
        Finish::Stop => (reply.tool_calls.is_empty() && reply.text.trim().is_empty())
            .then_some("the model returned an empty reply"),
    }
}

/// The same for calls that differ only in spacing or the order of their arguments.
fn identity(call: &ToolCall) -> (String, String) {
    let arguments = serde_json::from_str(&call.arguments).map(|mut arguments: Value| {
        arguments.sort_all_objects();
        arguments.to_string()
    });
    (call.name.clone(), arguments.unwrap_or_else(|_| call.arguments.to_string()))
}

fn brake(call: &ToolCall, times: usize) -> Stop {
    let arguments = text::abridge(&call.arguments, 2000);
    let reason = format!(
        "the same call was repeated {times} times (limits.repeated_calls): {} {arguments}",
        call.name
    );
    Stop::Ask(Ask::Limit { limit: Limit::RepeatedCall, reason: reason.into() })
}
