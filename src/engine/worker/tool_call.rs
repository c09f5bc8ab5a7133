//! One tool call: its approval, its intent record and its result, from wherever it had got to.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesOrdered;

use super::approval::CallConsent;
use super::dialogue::Dialogue;
use super::{Gate, Stop, Worker};
use reyn_core::tape::{CallStage, NextMove};
use reyn_host::threads::blocking;
use reyn_protocol::{
    Ask, BuiltInTool, EngineTool, EventKind, Text, Tier, Tool, ToolCall, ToolResult, text,
};
use reyn_tools::{CallerContext, PreparedCall};

const MOST_AT_ONCE: usize = 16;

impl Worker {
    /// Gives `call` its result, and with it any read-only calls that follow it.
    pub(super) async fn call_tool(
        &mut self,
        dialogue: &mut Dialogue,
        call: &ToolCall,
        stage: CallStage,
    ) -> Result<(), Stop> {
        let began = Instant::now();
        let caller = CallerContext {
            readable: dialogue.readable.clone(),
            versions: self.progress.files.versions.clone(),
            runner: dialogue.runner.clone(),
            exposure: self.progress.exposure.clone(),
            isolation: self.isolation(),
            page_bytes: (dialogue.tier() == Tier::Capable)
                .then(|| self.context.models.context(dialogue.model())),
            ..CallerContext::default()
        };
        if stage == CallStage::New && self.read_side_by_side(dialogue, &caller).await {
            return Ok(());
        }
        let result = match CallConsent::at(stage)? {
            Err(result) => result,
            Ok(CallConsent::Unasked) if !dialogue.offers(&call.name) => not_offered(dialogue, call),
            Ok(consent) => match EngineTool::named(&call.name) {
                Some(tool) => self.call_own_tool(tool, dialogue, call).await?,
                None => self.run_tool(call, &caller, &consent).await?,
            },
        };
        drop(caller);
        self.conclude(dialogue, call, result, began.elapsed()).await;
        Ok(())
    }

    /// Gives whether there were several to run. They answer in order, so the tape reads as if each
    /// had followed the other.
    async fn read_side_by_side(&mut self, dialogue: &Dialogue, caller: &CallerContext) -> bool {
        let context = self.context.clone();
        let only_reads = |call: &&ToolCall| {
            dialogue.offers(&call.name) && context.tools.is_read_only(&call.name)
        };
        let calls: Vec<_> = self
            .progress
            .fold
            .calls()
            .iter()
            .take(MOST_AT_ONCE)
            .take_while(only_reads)
            .cloned()
            .collect();
        if calls.len() < 2 {
            return false;
        }
        self.pass(Gate::Action).await;
        // A web request that this holds back is judged again in its turn, by what came before it.
        let mut caller = caller.clone();
        caller.exposure.has_seen_project |=
            calls.iter().any(|call| Tool::shows_project(&call.name));
        let prepared =
            calls.iter().map(|call| context.tools.prepare(&call.name, &call.arguments, &caller));
        let mut prepared = join_all(prepared).await;
        let is_held = |one: &Result<PreparedCall, _>| {
            one.as_ref().is_ok_and(|one| one.approval.is_some() || one.side_effect.is_some())
        };
        prepared.truncate(prepared.iter().position(is_held).unwrap_or(calls.len()));
        let actions: Vec<_> =
            prepared.iter().map(|one| Some(one.as_ref().ok()?.action.clone())).collect();
        let sink = self.sink(true);
        let began = Instant::now();
        let run = async |one: Result<PreparedCall, ToolResult>| {
            let result = match one.and_then(PreparedCall::arm) {
                Ok(armed) => armed.run(&sink).await,
                Err(refused) => refused,
            };
            (result, began.elapsed())
        };
        let mut results: FuturesOrdered<_> = prepared.into_iter().map(run).collect();
        for (call, action) in calls.iter().zip(&actions) {
            if let Some(action) = action {
                self.record_start(call, action.clone());
            }
            let Some((result, took)) = results.next().await else { break };
            self.conclude(dialogue, call, result, took).await;
            if matches!(self.progress.fold.next(self.rules(dialogue)), NextMove::Halt(_)) {
                break;
            }
        }
        !actions.is_empty()
    }

    pub(super) async fn run_tool(
        &mut self,
        call: &ToolCall,
        caller: &CallerContext,
        leave: &CallConsent,
    ) -> Result<ToolResult, Stop> {
        self.pass(Gate::Action).await;
        let mut prepared =
            match self.context.tools.prepare(&call.name, &call.arguments, caller).await {
                Ok(prepared) => prepared,
                Err(refused) => return Ok(refused),
            };
        self.guard_unkept(&mut prepared).await;
        self.require(leave, prepared.approval.take()).await?;
        let action = prepared.action.clone();
        let result = self.carry_out(&call.name, prepared).await?;
        if result.is_lost {
            Err(Stop::Ask(Ask::UnknownOutcome { tool: call.name.clone(), action }))
        } else {
            Ok(result)
        }
    }

    /// Records the intent of what has had any approval, and does it.
    pub(super) async fn carry_out(
        &mut self,
        tool: &str,
        prepared: PreparedCall,
    ) -> Result<ToolResult, Stop> {
        let action = prepared.action.clone();
        let side_effect = prepared.side_effect.clone();
        let armed = match prepared.with_scratch(&self.scratch).arm() {
            Ok(armed) => armed,
            Err(refused) => return Ok(refused),
        };
        self.record(EventKind::ToolStarted {
            tool: tool.to_owned(),
            action,
            side_effects: side_effect.is_some(),
            process: armed.process(),
        });
        if let Some(side_effect) = side_effect {
            self.pass(Gate::Committed).await;
            return self.run_tracked(side_effect, armed).await;
        }
        Ok(armed.run(&self.sink(true)).await)
    }

    /// Records the result, in a form that the dialogue's model can take.
    pub(super) async fn conclude(
        &mut self,
        dialogue: &Dialogue,
        call: &ToolCall,
        mut result: ToolResult,
        took: Duration,
    ) {
        let refusals = self.sift_media(dialogue.model(), &mut result.parts).await;
        if !refusals.is_empty() {
            result.output = text::paragraphs([&*result.output, &refusals.join("\n")]).into();
            self.notify(&refusals);
        }
        self.record_result(call, result, took, dialogue.can_read()).await;
    }

    pub(super) async fn record_result(
        &mut self,
        call: &ToolCall,
        result: ToolResult,
        took: Duration,
        can_read: bool,
    ) {
        let limit = self.context.config.settings.limits.tool_output;
        // A page has its own bound, and says how to read on.
        let is_page = call.name == BuiltInTool::ReadFile;
        // A skill's result is an input of the step, like that of a dependency.
        let is_needed_whole = call.name == EngineTool::RunSkill && !can_read;
        let shown = if result.output.len() > limit && !is_page && !is_needed_whole {
            let shelf = self.shelf(can_read);
            let whole = result.output.clone();
            Some(blocking(move || shelf.clip(&whole, limit)).await)
        } else {
            None
        };
        let tool = call.name.clone();
        let duration_ms = took.as_millis() as u64;
        self.record(EventKind::ToolCompleted { tool, result, duration_ms, shown });
    }

    pub(super) fn record_start(&mut self, call: &ToolCall, action: Text) {
        let tool = call.name.clone();
        self.record(EventKind::ToolStarted { tool, action, side_effects: false, process: None });
    }
}

pub fn not_offered(dialogue: &Dialogue, call: &ToolCall) -> ToolResult {
    let tools = text::list(dialogue.request.tools.iter().map(|tool| &tool.name));
    ToolResult::error(format!("unknown tool {:?}; the tools here are: {tools}", call.name))
}
