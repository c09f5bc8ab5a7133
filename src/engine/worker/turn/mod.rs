//! One turn. A small model's is routed and then carried out; a capable one routes as it replies.

mod capable;
mod combine;
mod control;
mod handing;
mod operator;
mod reply;
mod small;
mod status;

use std::collections::BTreeMap;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::maybe_done;

use super::{Gate, Stop, Worker};
use crate::memory;
use crate::router::{self, ModelCaller, RouteError, RoutingRequest};
use crate::{Context, history};
use reyn_coordinator::job::{LastPlan, TurnTask};
use reyn_host::threads::blocking;
use reyn_llm::Request;
use reyn_protocol::{
    Decision, EventKind, Intent, ModelReply, PlanId, Purpose, Refusal, RoutingMode, Text, Tier,
};
use reyn_tools::Attached;

#[derive(Clone)]
pub struct TurnWork {
    pub task: TurnTask,
}

/// Gives the router the replies that it has had already, before it calls a model for more.
struct Routing<'a> {
    worker: &'a mut Worker,
    calls: BTreeMap<Purpose, usize>,
}

impl<'a> Routing<'a> {
    fn new(worker: &'a mut Worker) -> Self {
        Self { worker, calls: BTreeMap::new() }
    }
}

impl ModelCaller for Routing<'_> {
    type Error = Stop;

    async fn call(&mut self, purpose: Purpose, request: Request) -> Result<ModelReply, Stop> {
        let made = self.calls.entry(purpose).or_default();
        let recorded = self.worker.progress.routing(purpose).nth(*made).cloned();
        *made += 1;
        match recorded {
            Some(reply) => Ok(reply),
            None => self.worker.call_model(purpose, &request).await,
        }
    }
}

impl From<RouteError<Stop>> for Stop {
    fn from(error: RouteError<Stop>) -> Self {
        match error {
            RouteError::Call(stop) => stop,
            RouteError::Invalid(error) => Self::failed(error),
        }
    }
}

impl TurnWork {
    pub(super) async fn run(self, worker: &mut Worker) -> Result<Option<Text>, Stop> {
        // The history is read from disk, so the answer before this one must be there.
        worker.pass(Gate::Action).await;
        let exposure = &mut worker.progress.exposure;
        if self.task.turn.from.is_some() {
            exposure.add_record(self.task.turn.background.exposure.clone());
        }
        if self.task.turn.from.is_none() || !exposure.has_seen_project {
            exposure.add_source(self.task.turn.text.clone());
        }
        match self.task.turn.mode {
            RoutingMode::Command => return self.run_command(worker).await.map(|()| None),
            RoutingMode::Compact => return self.compact(worker).await.map(|()| None),
            RoutingMode::Route | RoutingMode::Plan | RoutingMode::Skill(_) => {}
        }
        let attached = self.attached(worker).await?;
        let mut request = self.routing_request(worker).await?;
        // A server that is new to the project starts while the message is classified.
        let context = worker.context.clone();
        let mut ready = pin!(maybe_done(context.tools.ready(&self.task.turn.text)));
        let (tier, intent) = tokio::select! {
            biased;
            labelled = self.tier(worker, &request) => labelled?,
            never = ready.as_mut().then(|()| std::future::pending()) => never,
        };
        if matches!(intent, None | Some(Intent::Task | Intent::FreshLookup)) {
            ready.as_mut().await;
            let late = ready.take_output().unwrap_or_default().into_iter();
            let late = late.map(|name| {
                format!(
                    "the MCP server {name} is still starting, so this turn has none of its tools"
                )
            });
            worker.notify(&late.collect::<Vec<_>>());
        }
        request.available_tools = context.usable_tools(Tier::Small).collect();
        match tier {
            Tier::Small => {
                if !request.history.is_empty() {
                    self.inherit_exposure(worker).await?;
                }
                self.route_and_carry_out(worker, &request, attached).await
            }
            Tier::Capable => Box::pin(self.converse(worker, &request, attached)).await,
        }
    }

    /// What cannot be sent is named before anything is. Only the operator can attach files.
    async fn attached(&self, worker: &mut Worker) -> Result<Attached, Stop> {
        if self.task.turn.from.is_some() || worker.progress.prompt.has_begun {
            return Ok(Attached::default());
        }
        let attached = worker.attached_to(self.task.turn.text.clone()).await;
        if self.task.turn.tape.is_empty() {
            worker.notify(&attached.notices);
        }
        worker.check_media(None, &attached.media).await?;
        Ok(attached)
    }

    /// A turn ends in the way that it began, whatever the model is by then. One that is only
    /// beginning has its label too.
    async fn tier(
        &self,
        worker: &mut Worker,
        request: &RoutingRequest,
    ) -> Result<(Tier, Option<Intent>), Stop> {
        if let Some(opened) = worker.progress.prompt.opened.as_ref() {
            return Ok((opened.tier, None));
        }
        let has_matched = [Purpose::Match, Purpose::Plan]
            .iter()
            .any(|&of| worker.progress.routing(of).next().is_some());
        if self.task.turn.decision.is_some()
            || has_matched
            || matches!(self.task.turn.mode, RoutingMode::Skill(_))
        {
            return Ok((Tier::Small, None));
        }
        // This call waits out an outage, in which the server could not tell a size.
        let (config, mut intent) = (worker.context.config.clone(), None);
        if self.task.turn.mode == RoutingMode::Route {
            let (label, _) =
                router::classify(&mut Routing::new(worker), request, &config.settings).await?;
            intent = Some(label.intent);
        }
        Ok((worker.context.models.tier(None).await, intent))
    }

    async fn routing_request(&self, worker: &mut Worker) -> Result<RoutingRequest, Stop> {
        let (context, work) = (worker.context.clone(), self.clone());
        let request =
            context.routing_request(&self.task.turn.agent, self.task.turn.text.clone()).await?;
        worker.report_problems();
        Ok(blocking(move || work.with_context(request, &context)).await?)
    }

    /// Blocks.
    fn with_context(
        self,
        request: RoutingRequest,
        context: &Context,
    ) -> Result<RoutingRequest, Refusal> {
        let stored = |id: PlanId| Some(LastPlan::of(&context.archive.plan(&id).ok()??));
        Ok(RoutingRequest {
            history: history::recent(context, &self.task.turn, self.task.conversation.as_ref())?,
            background: self.task.background(),
            mode: self.task.turn.mode,
            plans: self.task.plans,
            from: self.task.turn.from.map(|(peer, _)| peer),
            last_plan: self
                .task
                .last_plan
                .or_else(|| self.task.conversation?.last_plan.and_then(stored)),
            ..request
        })
    }

    /// Carries out the decision's changes, from the first that has no line among the `done`, and
    /// gives how many lines there are. A change is the same however often it is made, so a crash
    /// before its line does no harm.
    async fn remember(&self, worker: &mut Worker, decision: &Decision, done: usize) -> usize {
        let failure = decision.memory_failed.then_some(None);
        let changes = decision.memories.iter().filter(|_| self.task.turn.from.is_none()).map(Some);
        let lines: Vec<_> =
            failure.into_iter().chain(changes).filter(|_| !worker.rehearses()).collect();
        for change in lines.iter().skip(done) {
            let changed = match change.cloned() {
                None => Err("the model wrote no valid entry".to_owned()),
                Some(change) => {
                    worker.pass(Gate::Action).await;
                    let (config, agent) =
                        (worker.context.config.clone(), self.task.turn.agent.clone());
                    let applied = blocking(move || memory::apply(&config.project, &agent, &change));
                    applied.await.map_err(|error| error.to_string())
                }
            };
            let summary =
                changed.unwrap_or_else(|error| format!("memory was not changed: {error}"));
            worker.record(EventKind::MemoryChanged { summary });
        }
        lines.len()
    }
}
