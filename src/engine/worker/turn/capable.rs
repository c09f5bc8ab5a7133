//! A capable model's turn. It is labelled, and the reply itself then decides who does the work.

use std::sync::Arc;
use std::time::Instant;

use super::{Routing, TurnWork};
use crate::Context;
use crate::router::{self, MemoryWish, ModelCaller, RoutingRequest};
use crate::worker::dialogue::Dialogue;
use crate::worker::model_call::complete_reported;
use crate::worker::tool_loop::{self, LoopHooks};
use crate::worker::{Reporter, Stop, Worker, WorkerReport};
use reyn_core::tape::{CallStage, NextMove};
use reyn_llm::{LlmError, Request, fit};
use reyn_protocol::{
    BuiltInTool, Decision, EngineTool, EventKind, Intent, MemoryChange, MessageMeta, ModelReply,
    Purpose, RoutingMode, Sink, Text, Tier, ToolCall, ToolResult,
};
use reyn_tools::Attached;

const ONLY_ASK: &str = "nothing was done, as it is not yet clear what is wanted. End your reply \
    with a question to the operator, in plain text";

pub(super) struct CapableTurn<'a> {
    pub work: &'a TurnWork,
    pub request: &'a RoutingRequest,
    pub worker: &'a mut Worker,
    pub dialogue: Dialogue,
    /// The decision as far as it is known.
    label: Decision,
    is_decided: bool,
    /// `None` once the memories are in `label`.
    wish: MemoryWish,
}

/// Calls a model beside the reply's own call, whose leave covers it.
struct Beside {
    context: Arc<Context>,
    reporter: Reporter,
    recorded: std::vec::IntoIter<ModelReply>,
}

impl ModelCaller for Beside {
    type Error = LlmError;

    async fn call(&mut self, purpose: Purpose, request: Request) -> Result<ModelReply, LlmError> {
        if let Some(reply) = self.recorded.next() {
            return Ok(reply);
        }
        let quiet: Sink = Arc::new(|_| {});
        let reply =
            complete_reported(&self.context.models, &self.reporter, purpose, &request, &quiet)
                .await?;
        (self.reporter)(WorkerReport::Record(EventKind::LlmCalled {
            purpose,
            reply: Box::new(reply.clone()),
        }));
        Ok(reply)
    }
}

impl TurnWork {
    pub(super) async fn converse(
        &self,
        worker: &mut Worker,
        request: &RoutingRequest,
        attached: Attached,
    ) -> Result<Option<Text>, Stop> {
        let config = worker.context.config.clone();
        let (label, wish) = match &self.task.turn.decision {
            Some(decision) => (decision.clone(), MemoryWish::None),
            None if self.task.turn.mode == RoutingMode::Plan => {
                (Decision::new(Intent::Task, 1.0), MemoryWish::None)
            }
            None => router::classify(&mut Routing::new(worker), request, &config.settings).await?,
        };
        self.remember(worker, &label, worker.progress.remembered).await;
        let mut dialogue = self.open(worker, request, Tier::Capable, &label).await?;
        self.tell_request(worker, &mut dialogue, request, &label, attached).await;
        let is_decided = self.task.turn.decision.is_some();
        let turn = CapableTurn { work: self, request, worker, dialogue, label, is_decided, wish };
        Box::pin(tool_loop::run(turn)).await
    }
}

impl LoopHooks for CapableTurn<'_> {
    /// A turn that hands its work on may end without an answer.
    type Ending = Option<Text>;

    fn parts(&mut self) -> (&mut Worker, &mut Dialogue) {
        (self.worker, &mut self.dialogue)
    }

    fn ending_before(&self, next: &NextMove) -> Option<Self::Ending> {
        match next {
            NextMove::Model | NextMove::Halt(_) => self.handed_on(),
            NextMove::Tool(..) | NextMove::Done(_) => None,
        }
    }

    async fn call_model(&mut self) -> Result<(), Stop> {
        let beside = self.memories();
        let memories = self.worker.ask(&mut self.dialogue, beside).await?;
        self.take(memories);
        Ok(())
    }

    async fn call_tool(&mut self, call: &ToolCall, stage: CallStage) -> Result<(), Stop> {
        let began = Instant::now();
        let acts = self.acts(call);
        let result = match EngineTool::named(&call.name) {
            _ if acts && stage == CallStage::New && self.is_unsure() => ToolResult::error(ONLY_ASK),
            Some(tool @ (EngineTool::Plan | EngineTool::RunSkill | EngineTool::SendToAgent)) => {
                self.hand_on(tool, call, stage).await?
            }
            Some(EngineTool::PlanStatus) => {
                self.announce(acts).await?;
                self.plan_status(call).await
            }
            Some(EngineTool::ControlPlan) => {
                self.announce(acts).await?;
                self.control_plan(call, stage).await?
            }
            Some(EngineTool::AskUser | EngineTool::GiveUp | EngineTool::FindTools) | None => {
                self.announce(acts).await?;
                return self.worker.call_tool(&mut self.dialogue, call, stage).await;
            }
        };
        self.worker.conclude(&self.dialogue, call, result, began.elapsed()).await;
        Ok(())
    }

    async fn is_last_answer(&mut self, answer: &Text) -> Result<bool, Stop> {
        self.decide(|decision| decision.reply_text = Some(answer.clone())).await?;
        // Words that came meanwhile are read before the turn ends.
        if self.worker.progress.fold.unread().is_empty() {
            return Ok(true);
        }
        self.worker.record(EventKind::AgentMessage {
            text: answer.clone(),
            meta: MessageMeta::default(),
            interim: true,
        });
        Ok(false)
    }
}

impl<'a> CapableTurn<'a> {
    /// What the message asks to have remembered. `Some(None)` is a failure, which costs the turn
    /// nothing.
    fn memories(&self) -> impl Future<Output = Option<Option<Vec<MemoryChange>>>> + use<'a> {
        let Self { wish, request, .. } = *self;
        let worker = &*self.worker;
        let recorded: Vec<_> = worker.progress.routing(Purpose::Remember).cloned().collect();
        let context = worker.context.clone();
        let reporter = worker.line.reporter.clone();
        let mut beside =
            Beside { context: context.clone(), reporter, recorded: recorded.into_iter() };
        async move {
            if wish == MemoryWish::None {
                return None;
            }
            Some(router::remember(&mut beside, request, &context.config.settings, wish).await.ok())
        }
    }

    #[expect(clippy::option_option, reason = "see `memories`")]
    fn take(&mut self, memories: Option<Option<Vec<MemoryChange>>>) {
        if let Some(memories) = memories {
            self.wish = MemoryWish::None;
            self.label.memory_failed = memories.is_none();
            self.label.memories = memories.unwrap_or_default();
        }
    }

    /// Records the decision, if this is the turn's first. A rehearsal ends here.
    pub async fn decide(&mut self, fill: impl FnOnce(&mut Decision)) -> Result<(), Stop> {
        if self.is_decided {
            return Ok(());
        }
        if self.wish != MemoryWish::None {
            let tokens = fit::estimate_tokens(self.request.user_message.len());
            self.worker.pass_model_gate(Some("light"), tokens).await;
            let memories = self.memories().await;
            self.take(memories);
        }
        let progress = &self.worker.progress;
        let mut decision = Decision {
            reply_text: progress.fold.unposted().cloned(),
            web_research: progress.fold.has_used(BuiltInTool::WebSearch.name())
                || progress.fold.has_used(BuiltInTool::WebFetch.name()),
            ..self.label.clone()
        };
        fill(&mut decision);
        self.worker.record(EventKind::RoutingDecided(Box::new(decision.clone())));
        self.is_decided = true;
        if self.worker.rehearses() {
            return Err(Stop::Suspended);
        }
        self.work.remember(self.worker, &decision, 0).await;
        Ok(())
    }

    pub fn is_decided(&self) -> bool {
        self.is_decided
    }

    /// Shows the operator what the reply said beside its calls. A peer gets only the answer.
    pub fn post(&mut self) {
        if self.work.task.turn.from.is_none()
            && let Some(text) = self.worker.progress.fold.unposted().cloned()
        {
            self.worker.record(EventKind::AgentMessage {
                text,
                meta: MessageMeta::default(),
                interim: true,
            });
        }
    }

    /// Whether the call would do more than read.
    fn acts(&self, call: &ToolCall) -> bool {
        let only_reads = match EngineTool::named(&call.name) {
            Some(tool) => tool.rules().effect.is_read_only(),
            None => self.worker.context.tools.is_read_only(&call.name),
        };
        self.dialogue.offers(&call.name) && !only_reads
    }

    /// Comes before a call that the turn carries out itself. One that `acts` settles the decision.
    async fn announce(&mut self, acts: bool) -> Result<(), Stop> {
        if acts {
            self.decide(|_| {}).await?;
        }
        self.post();
        Ok(())
    }

    /// A second message may be the answer to what was unclear.
    fn is_unsure(&self) -> bool {
        self.label.confidence < self.worker.context.config.settings.router.min_confidence
            && self.worker.progress.prompt.requests.len() < 2
    }
}
