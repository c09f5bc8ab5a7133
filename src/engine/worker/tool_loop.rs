//! The one loop of model calls and tool calls, for steps, skills, research and direct replies.

use std::path::PathBuf;

use super::{Stop, Worker};
use crate::llm::Request;
use crate::protocol::{Ask, Limit, Purpose, Text, Tier, text};
use crate::tape::{Halt, Next, Rules};

impl Worker {
    /// Runs until the model answers with text alone. `request` holds the opening messages, and
    /// `readable` are a skill's own folders.
    pub(super) async fn tool_loop(
        &mut self,
        purpose: Purpose,
        mut request: Request,
        readable: &[PathBuf],
    ) -> Result<Text, Stop> {
        let settings = &self.context.config.settings;
        let rules = Rules {
            max_rounds: settings.plan.step_max_turns,
            max_repeats: settings.limits.repeated_calls,
        };
        let opening = request.messages.len();
        loop {
            match self.fold.next(rules) {
                Next::Model => {
                    let sent = request.messages.len() - opening;
                    request.messages.extend_from_slice(&self.fold.messages()[sent..]);
                    request.asks_for_first_call = self.fold.messages().is_empty()
                        && self.context.models.tier(request.model.as_deref()).await == Tier::Small;
                    self.call_model(purpose, &request).await?;
                }
                Next::Tool(call, stage) => {
                    self.call_tool(&call, stage, &request.tools, readable).await?;
                }
                Next::Halt(halt) => return Err(stop_for(halt, rules)),
                Next::Done(text) => return Ok(text),
            }
        }
    }
}

fn stop_for(halt: Halt, rules: Rules) -> Stop {
    match halt {
        Halt::BadReply(fault) => Stop::failed(fault),
        Halt::OutOfRounds(rounds) => {
            Stop::failed(format!("no answer after {rounds} turns (plan.step_max_turns)"))
        }
        Halt::Repeated(call) => {
            let (times, arguments) = (rules.max_repeats, text::abridge(&call.arguments, 2000));
            let reason = format!(
                "the same call was repeated {times} times (limits.repeated_calls): {} {arguments}",
                call.name
            );
            Stop::Ask(Ask::Limit { limit: Limit::RepeatedCall, reason: reason.into() })
        }
    }
}
