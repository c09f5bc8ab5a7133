//! The loop of model calls and tool calls, for steps, skills and a small model's replies.

use super::dialogue::Dialogue;
use super::{Stop, Worker};
use reyn_core::tape::{Halt, LoopLimits, NextMove};
use reyn_protocol::{Ask, Limit, Text, text};

impl Worker {
    /// Runs until the model answers with text alone.
    pub(super) async fn tool_loop(&mut self, dialogue: &mut Dialogue) -> Result<Text, Stop> {
        let rules = self.rules(dialogue);
        loop {
            match self.progress.fold.next(rules) {
                NextMove::Model => self.ask(dialogue, async {}).await?,
                NextMove::Tool(call, stage) => self.call_tool(dialogue, &call, stage).await?,
                NextMove::Halt(halt) => return Err(stop_for(halt, rules)),
                NextMove::Done(text) => return Ok(text),
            }
        }
    }
}

pub fn stop_for(halt: Halt, rules: LoopLimits) -> Stop {
    match halt {
        Halt::BadReply(fault) => Stop::failed(fault),
        Halt::GaveUp(reason) => Stop::Failed(reason),
        Halt::OutOfRounds(rounds) => {
            Stop::failed(format!("no answer after {rounds} turns (plan.step_max_turns)"))
        }
        Halt::Repeated(call) => {
            let (times, arguments) = (rules.max_repeats, text::abridge(&call.arguments, 2000));
            let reason = format!(
                "the same call was repeated {times} times, with the same result \
                 (limits.repeated_calls): {} {arguments}",
                call.name
            );
            Stop::Ask(Ask::Limit { limit: Limit::RepeatedCall, reason: reason.into() })
        }
    }
}
