//! The turns in which the operator acts, and no reply follows: `!COMMAND` and `/compact`.

use std::time::Instant;

use serde_json::json;

use super::TurnWork;
use crate::worker::approval::CallConsent;
use crate::worker::{Stop, Worker};
use reyn_core::tape::{JobProgress, LoopLimits, NextMove};
use reyn_protocol::{BuiltInTool, Decision, Intent, ToolCall};
use reyn_tools::CallerContext;

impl TurnWork {
    pub(super) async fn run_command(&self, worker: &mut Worker) -> Result<(), Stop> {
        let arguments = json!({"command": self.task.turn.text}).to_string().into();
        let call =
            ToolCall { name: BuiltInTool::Shell.name().into(), arguments, ..ToolCall::default() };
        worker.progress = JobProgress::of_call(call, &self.task.turn.tape);
        let rules = LoopLimits { max_rounds: usize::MAX, max_repeats: usize::MAX };
        let NextMove::Tool(call, stage) = worker.progress.fold.next(rules) else { return Ok(()) };
        let began = Instant::now();
        let caller = CallerContext { by_operator: true, ..CallerContext::default() };
        let result = match CallConsent::at(stage)? {
            Ok(leave) => worker.run_tool(&call, &caller, &leave).await?,
            Err(result) => result,
        };
        worker.record_result(&call, result, began.elapsed(), true).await;
        Ok(())
    }

    pub(super) async fn compact(&self, worker: &mut Worker) -> Result<(), Stop> {
        if worker.progress.prompt.is_compacted {
            return Ok(());
        }
        let request = self.routing_request(worker).await?;
        let tier = worker.context.models.tier(None).await;
        let mut dialogue =
            self.open(worker, &request, tier, &Decision::new(Intent::Task, 1.0)).await?;
        if !worker.compact(&mut dialogue, true).await? {
            let sizes = worker.context.config.settings.chat.compaction;
            worker.notify([&format!(
                "nothing to compact: the first {} and the last {} messages always stay (chat.compaction)",
                sizes.head_size, sizes.tail_size
            )]);
        }
        Ok(())
    }
}
