//! The one loop of model calls and tool calls, for steps, skills and replies on both tiers.

use super::dialogue::Dialogue;
use super::{Stop, Worker};
use reyn_core::tape::{CallStage, Halt, LoopLimits, NextMove};
use reyn_protocol::{Ask, Limit, Text, ToolCall, text};

/// How a job makes each move of the loop. The defaults are those of a step.
pub(super) trait LoopHooks {
    /// What the loop gives. A model's answer is one.
    type Ending: From<Text>;

    fn parts(&mut self) -> (&mut Worker, &mut Dialogue);

    /// Ends the loop in place of its next move.
    fn ending_before(&self, _next: &NextMove) -> Option<Self::Ending> {
        None
    }

    async fn call_model(&mut self) -> Result<(), Stop> {
        let (worker, dialogue) = self.parts();
        worker.ask(dialogue, async {}).await
    }

    async fn call_tool(&mut self, call: &ToolCall, stage: CallStage) -> Result<(), Stop> {
        let (worker, dialogue) = self.parts();
        worker.call_tool(dialogue, call, stage).await
    }

    /// Whether this answer ends the loop. If it does not, the tape must lead to another move.
    async fn is_last_answer(&mut self, _answer: &Text) -> Result<bool, Stop> {
        Ok(true)
    }
}

/// Makes the move that follows from the tape, until the model answers with text alone.
pub(super) async fn run<Job: LoopHooks>(mut job: Job) -> Result<Job::Ending, Stop> {
    let (worker, dialogue) = job.parts();
    let limits = worker.rules(dialogue);
    loop {
        let (worker, _) = job.parts();
        let next = worker.progress.fold.next(limits);
        if let Some(ending) = job.ending_before(&next) {
            return Ok(ending);
        }
        match next {
            NextMove::Model => job.call_model().await?,
            NextMove::Tool(call, stage) => job.call_tool(&call, stage).await?,
            NextMove::Halt(halt) => return Err(stop_for(halt, limits)),
            NextMove::Done(answer) => {
                if job.is_last_answer(&answer).await? {
                    return Ok(answer.into());
                }
            }
        }
    }
}

struct PlainLoop<'a> {
    worker: &'a mut Worker,
    dialogue: &'a mut Dialogue,
}

impl LoopHooks for PlainLoop<'_> {
    type Ending = Text;

    fn parts(&mut self) -> (&mut Worker, &mut Dialogue) {
        (self.worker, self.dialogue)
    }
}

impl Worker {
    /// The loop of a step, a skill or a small model's reply.
    pub(super) async fn tool_loop(&mut self, dialogue: &mut Dialogue) -> Result<Text, Stop> {
        run(PlainLoop { worker: self, dialogue }).await
    }
}

fn stop_for(halt: Halt, rules: LoopLimits) -> Stop {
    match halt {
        Halt::BadReply(fault) => Stop::failed(fault),
        Halt::GaveUp(reason) => Stop::Failed(reason),
        Halt::OutOfRounds(rounds) => {
            Stop::failed(format!("no answer after {rounds} turns (plan.step_max_turns)"))
        }
        Halt::Repeated(call) => {
            let times = rules.max_repeats;
            let arguments = text::abridge(&call.arguments, 2000);
            let reason = format!(
                "the same call was repeated {times} times, with the same result \
                 (limits.repeated_calls): {} {arguments}",
                call.name
            );
            Stop::Ask(Ask::Limit { limit: Limit::RepeatedCall, reason: reason.into() })
        }
    }
}
