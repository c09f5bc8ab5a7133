//! One tool call: its approval, its intent record and its result, from wherever it had got to.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesOrdered;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::dialogue::Dialogue;
use super::{Gate, Stop, Worker};
use crate::own_tools::{ASK_USER, FIND_TOOLS, GIVE_UP, RUN_SKILL};
use reyn_core::tape::{CallStage, NextMove, shows_project};
use reyn_host::threads::blocking;
use reyn_protocol::{
    Answer, Approval, Ask, Choice, EventKind, Text, Tier, ToolCall, ToolResult, text,
};
use reyn_tools::{CallerContext, PreparedCall};

const MOST_AT_ONCE: usize = 16;

/// How far the operator has let a call go ahead.
pub enum CallConsent {
    Unasked,
    /// With the fingerprint of what they were shown, where that is known.
    Given(Option<String>),
}

impl CallConsent {
    /// `Err` within is a result that the call has already.
    pub fn at(stage: CallStage) -> Result<Result<Self, ToolResult>, Stop> {
        Ok(match stage {
            CallStage::New => Ok(Self::Unasked),
            CallStage::Begun { tool, action, side_effects: true } => {
                return Err(Stop::Ask(Ask::UnknownOutcome { tool, action }));
            }
            // A read-only tool that was cut short had any approval that it needed.
            CallStage::Begun { .. } => Ok(Self::Given(None)),
            CallStage::Handed(_, result) => Err(result.ok_or(Stop::Suspended)?),
            CallStage::Answered(answer) => {
                result_of(&answer).map_or(Ok(Self::Given(answer.approves)), Err)
            }
        })
    }

    pub fn require(&self, approval: Approval) -> Result<(), Stop> {
        match self {
            Self::Given(None) => Ok(()),
            Self::Given(Some(shown)) if *shown == approval.fingerprint() => Ok(()),
            _ => Err(Stop::Ask(Ask::Approval(approval))),
        }
    }
}

#[derive(Deserialize)]
pub struct SkillArguments {
    #[serde(alias = "name")]
    pub skill: String,
    #[serde(default)]
    pub input: Text,
}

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
        let result = match (CallConsent::at(stage)?, call.name.as_str()) {
            (Err(result), _) => result,
            (Ok(CallConsent::Unasked), name) if !dialogue.offers(name) => {
                let tools = text::list(dialogue.request.tools.iter().map(|tool| &tool.name));
                ToolResult::error(format!("unknown tool {name:?}; the tools here are: {tools}"))
            }
            (_, ASK_USER) => self.ask_user(call)?,
            (_, GIVE_UP) => self.give_up(call),
            (_, FIND_TOOLS) => self.find_tools(dialogue, call),
            (_, RUN_SKILL) => self.run_skill(call).await?,
            (Ok(leave), _) => self.run_tool(call, &caller, &leave).await?,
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
        caller.exposure.has_seen_project |= calls.iter().any(|call| shows_project(&call.name));
        let prepared =
            calls.iter().map(|call| context.tools.prepare(&call.name, &call.arguments, &caller));
        let mut prepared = join_all(prepared).await;
        let is_held = |one: &Result<PreparedCall, _>| {
            one.as_ref().is_ok_and(|one| one.approval.is_some() || one.side_effects)
        };
        prepared.truncate(prepared.iter().position(is_held).unwrap_or(calls.len()));
        let actions: Vec<_> =
            prepared.iter().map(|one| Some(one.as_ref().ok()?.action.clone())).collect();
        let (sink, began) = (self.sink(true), Instant::now());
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
        let (tool, action) = (call.name.clone(), prepared.action.clone());
        let result = self.carry_out(&tool, prepared).await?;
        if result.is_lost {
            Err(Stop::Ask(Ask::UnknownOutcome { tool, action }))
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
        let (action, side_effects) = (prepared.action.clone(), prepared.side_effects);
        let armed = match prepared.with_scratch(&self.scratch).arm() {
            Ok(armed) => armed,
            Err(refused) => return Ok(refused),
        };
        let (name, process) = (tool.to_owned(), armed.process());
        self.record(EventKind::ToolStarted {
            tool: name,
            action: action.clone(),
            side_effects,
            process,
        });
        if side_effects {
            self.pass(Gate::Committed).await;
            return self.run_tracked(tool, &action, armed).await;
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
        let is_page = call.name == "read_file";
        // A skill's result is an input of the step, like that of a dependency.
        let is_needed_whole = call.name == RUN_SKILL && !can_read;
        let shown = if result.output.len() > limit && !is_page && !is_needed_whole {
            let (shelf, whole) = (self.shelf(can_read), result.output.clone());
            Some(blocking(move || shelf.clip(&whole, limit)).await)
        } else {
            None
        };
        let (tool, duration_ms) = (call.name.clone(), took.as_millis() as u64);
        self.record(EventKind::ToolCompleted { tool, result, duration_ms, shown });
    }

    fn ask_user(&mut self, call: &ToolCall) -> Result<ToolResult, Stop> {
        #[derive(Deserialize)]
        struct Arguments {
            question: Text,
        }
        match arguments(call) {
            Ok(Arguments { question }) => {
                self.record_start(call, question.clone());
                Err(Stop::Ask(Ask::User { question }))
            }
            Err(invalid) => Ok(invalid),
        }
    }

    /// The model reads the result only if the step goes on after all.
    fn give_up(&mut self, call: &ToolCall) -> ToolResult {
        #[derive(Deserialize)]
        struct Arguments {
            reason: Text,
        }
        arguments(call).map_or_else(|invalid| invalid, |Arguments { reason }| {
            self.record_start(call, reason);
            ToolResult::ok(
                "The step failed with that reason. The operator has since told it to go on, and \
                 may have removed the cause, so try again.",
            )
        })
    }

    async fn run_skill(&mut self, call: &ToolCall) -> Result<ToolResult, Stop> {
        let SkillArguments { skill, input } = match arguments(call) {
            Ok(arguments) => arguments,
            Err(invalid) => return Ok(invalid),
        };
        self.pass(Gate::Action).await;
        match self.skill_child(&skill, &input, self.background.clone(), true, true).await {
            Ok(child) => {
                self.record_start(call, format!("{skill} {input}").into());
                self.start(child);
                Err(Stop::Suspended)
            }
            Err(refusal) => Ok(ToolResult::error(refusal.message)),
        }
    }

    pub(super) fn record_start(&mut self, call: &ToolCall, action: Text) {
        let tool = call.name.clone();
        self.record(EventKind::ToolStarted { tool, action, side_effects: false, process: None });
    }
}

/// Models write `null` or `""` for an argument that they mean to leave out.
pub fn arguments<T: DeserializeOwned>(call: &ToolCall) -> Result<T, ToolResult> {
    fn tidy(value: &mut Value) {
        if let Value::Object(fields) = value {
            fields.retain(|_, value| !value.is_null() && *value != "");
            fields
                .get_mut("steps")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
                .for_each(tidy);
        }
    }
    let invalid = |error: &dyn std::fmt::Display| {
        ToolResult::error(format!("invalid arguments for {}: {error}", call.name))
    };
    let json = Some(call.arguments.trim()).filter(|json| !json.is_empty()).unwrap_or("{}");
    let mut value = serde_json::from_str(json).map_err(|error| invalid(&error))?;
    tidy(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| invalid(&error))
}

/// What the model reads in place of the tool's own result. `None` means that the tool is to run.
fn result_of(Answer { choice, text, .. }: &Answer) -> Option<ToolResult> {
    let note = if text.is_empty() { String::new() } else { format!(" They said: {text}") };
    match choice {
        Choice::Allow | Choice::Always | Choice::Similar | Choice::Plan | Choice::Rerun => None,
        Choice::Text => Some(ToolResult::ok(text.clone())),
        Choice::Deny | Choice::Discard => {
            Some(ToolResult::error(format!("The operator denied this call.{note}")))
        }
        Choice::Done => Some(ToolResult::ok(format!(
            "The operator confirmed that this call was done. Its output was lost in a crash.{note}"
        ))),
    }
}
