//! One turn: route the message, then carry out the decision.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;

use super::prompt::{Prompt, share_out};
use super::{Gate, Handover, Lineage, Stop, Worker, reply};
use crate::engine::router::{self, Caller, RouteError, RoutingRequest};
use crate::engine::{Context, blocking, history};
use crate::llm::{Message, Request};
use crate::memory;
use crate::protocol::{
    AgentRequest, Decision, Intent, Kind, Meta, Mode, ModelReply, PlanId, PlanSpec, Purpose,
    Refusal, SkillRun, Text, ToolResult,
};
use crate::state::{Conversation, Turn};

const COMBINE: &str = include_str!("../../../assets/prompts/combine.md");

#[derive(Debug, Clone)]
pub struct TurnTask {
    pub turn: Turn,
    /// Of the models that have answered it, or the plan that it works for.
    pub origins: BTreeSet<String>,
    /// Absent for unattended work.
    pub conversation: Option<Conversation>,
    /// The plan that a request to revise refers to, if it is in memory.
    pub last_plan: Option<(PlanId, Arc<PlanSpec>)>,
}

enum Wanted<'a> {
    Plan(&'a PlanSpec),
    Skill(&'a SkillRun),
    Peer(&'a AgentRequest),
}

/// Gives the router the replies that it has had already, before it calls a model for more.
struct Routing<'a> {
    worker: &'a mut Worker,
    calls: BTreeMap<Purpose, usize>,
}

impl Caller for Routing<'_> {
    type Error = Stop;

    async fn call(&mut self, purpose: Purpose, request: Request) -> Result<ModelReply, Stop> {
        let made = self.calls.entry(purpose).or_default();
        let recorded = self.worker.fold.routing(purpose).nth(*made).cloned();
        *made += 1;
        match recorded {
            Some(reply) => Ok(reply),
            None => self.worker.call_model(purpose, &request).await,
        }
    }
}

impl TurnTask {
    pub fn lineage(&self) -> Lineage {
        let Turn { agent, chain_id, root, hops, conversation_id, .. } = &self.turn;
        Lineage {
            agent: agent.clone(),
            chain_id: chain_id.clone(),
            root: root.clone(),
            hops: *hops,
            nesting: 0,
            conversation_id: conversation_id.clone(),
            unattended: conversation_id.is_none(),
        }
    }

    pub(super) async fn run(self, worker: &mut Worker) -> Result<Option<Text>, Stop> {
        // The history is read from disk, so the answer before this one must be there.
        worker.pass(Gate::Action).await;
        let decision = match &self.turn.decision {
            Some(decision) => decision.clone(),
            None => self.route(worker).await?,
        };
        let remembered = self.remember(worker, &decision).await?;
        if decision.is_direct() {
            return self.reply(worker, decision).await.map(Some);
        }
        let is_deferred = self.turn.from.is_some();
        let notice = decision.reply_text.clone().filter(|text| !text.trim().is_empty());
        let is_unposted = worker.fold.posted() == remembered;
        if let Some(text) = notice.clone().filter(|_| !is_deferred && is_unposted) {
            worker.record(Kind::AgentMessage { text, meta: Meta::default(), interim: true });
        }
        let awaited = is_deferred || !decision.messages_to_agents.is_empty();
        self.delegate(worker, &decision, awaited).await?;
        if !awaited {
            return Ok(None);
        }
        let is_from_peers = !decision.messages_to_agents.is_empty();
        self.combine(worker, is_from_peers, notice.filter(|_| is_deferred)).await.map(Some)
    }

    async fn route(&self, worker: &mut Worker) -> Result<Decision, Stop> {
        let (context, task) = (worker.context.clone(), self.clone());
        let request = context.routing_request(&self.turn.agent, self.turn.text.clone()).await?;
        let request = blocking(move || task.with_context(request, &context)).await?;
        let config = worker.context.config.clone();
        let mut routing = Routing { worker, calls: BTreeMap::new() };
        let routed = router::route(&mut routing, &request, &config.settings).await;
        for problem in worker.context.take_problems() {
            worker.record(Kind::Notice { text: problem.into() });
        }
        let decision = match routed {
            Ok(decision) => decision,
            Err(RouteError::Call(stop)) => return Err(stop),
            Err(RouteError::Invalid(error)) => return Err(Stop::failed(error)),
        };
        worker.record(Kind::RoutingDecided(Box::new(decision.clone())));
        Ok(decision)
    }

    /// Blocks.
    fn with_context(
        self,
        request: RoutingRequest,
        context: &Context,
    ) -> Result<RoutingRequest, Refusal> {
        let stored =
            |id: PlanId| Some((id.clone(), context.archive.plan(&id).ok()??.spec().clone()));
        Ok(RoutingRequest {
            history: history::window(context, &self.turn, self.conversation.as_ref())?.tail,
            mode: self.turn.mode,
            from: self.turn.from.map(|(peer, _)| peer),
            last_plan: self.last_plan.or_else(|| self.conversation?.last_plan.and_then(stored)),
            ..request
        })
    }

    /// Gives the number of lines that tell of it. A change is the same however often it is made, so
    /// a crash before its line does no harm.
    async fn remember(&self, worker: &mut Worker, decision: &Decision) -> Result<usize, Stop> {
        let failure = decision.memory_failed.then_some(None);
        let changes = decision.memories.iter().filter(|_| self.turn.from.is_none()).map(Some);
        let lines: Vec<_> = failure.into_iter().chain(changes).collect();
        for change in lines.iter().skip(worker.fold.posted()) {
            let changed = match change.cloned() {
                None => Err("the model wrote no valid entry".to_owned()),
                Some(change) => {
                    worker.pass(Gate::Action).await;
                    let (config, agent) = (worker.context.config.clone(), self.turn.agent.clone());
                    let applied = blocking(move || memory::apply(&config.project, &agent, &change));
                    applied.await.map_err(|error| error.to_string())
                }
            };
            let summary =
                changed.unwrap_or_else(|error| format!("memory was not changed: {error}"));
            worker.record(Kind::MemoryChanged { summary });
        }
        Ok(lines.len())
    }

    async fn reply(self, worker: &mut Worker, decision: Decision) -> Result<Text, Stop> {
        let text = decision.reply_text.clone();
        if let Some(text) = text.filter(|text| !text.trim().is_empty() && !decision.web_research) {
            return Ok(text);
        }
        let context = worker.context.clone();
        if decision.intent == Intent::Task {
            context.tools.settled().await;
        }
        let request = blocking(move || {
            let Turn { agent, text, from, .. } = &self.turn;
            let window = history::window(&context, &self.turn, self.conversation.as_ref())?;
            reply::request(&context, agent, text, from.is_none(), &decision, window)
        })
        .await?;
        worker.tool_loop(Purpose::Reply, request, &[]).await
    }

    /// Starts the work that is not on the tape yet.
    async fn delegate(
        &self,
        worker: &mut Worker,
        decision: &Decision,
        awaited: bool,
    ) -> Result<(), Stop> {
        let plan = decision.plan.iter().map(Wanted::Plan);
        let skills = decision.skills_to_run.iter().map(Wanted::Skill);
        let wanted = plan.chain(skills).chain(decision.messages_to_agents.iter().map(Wanted::Peer));
        let by_model = !matches!(self.turn.mode, Mode::Skill(_));
        let mut new = Vec::<Handover>::new();
        for wanted in wanted.skip(worker.fold.children().len()).collect::<Vec<_>>() {
            new.push(match wanted {
                Wanted::Plan(spec) => {
                    worker.plan_child(spec.clone(), decision.replaces.clone(), awaited)?
                }
                Wanted::Skill(run) => {
                    worker.skill_child(&run.skill, &run.input, awaited, by_model).await?
                }
                Wanted::Peer(ask) => worker.message_child(&ask.to, ask.request.clone()).await?,
            });
        }
        let must_wait = awaited && !new.is_empty();
        new.into_iter().for_each(|child| worker.start(child));
        if must_wait { Err(Stop::Suspended) } else { Ok(()) }
    }

    /// One answer from the children's results. A child that failed is named in it.
    async fn combine(
        &self,
        worker: &mut Worker,
        is_from_peers: bool,
        deferred: Option<Text>,
    ) -> Result<Text, Stop> {
        let (mut names, mut answers, mut failures) = (Vec::new(), Vec::new(), String::new());
        for (name, result) in worker.fold.children() {
            match result.clone().ok_or(Stop::Suspended)? {
                ToolResult { output, is_error: false, .. } => {
                    names.push(name.to_string());
                    answers.push(output);
                }
                ToolResult { output, .. } => {
                    let _ = write!(failures, "\n\n{name} did not answer: {output}");
                }
            }
        }
        if answers.is_empty() {
            return Err(Stop::failed(failures.trim_start()));
        }
        if !is_from_peers {
            return Ok((answers.join("\n\n") + &failures).into());
        }
        let mut user = Prompt::default();
        user.part("Request", &self.turn.text);
        user.part("Your own first reply", &deferred.unwrap_or_default());
        let bytes = worker.context.models.context(None).saturating_mul(2);
        for (name, answer) in names.iter().zip(share_out(&answers, bytes)) {
            user.part(&format!("Answer of {name}"), &answer);
        }
        user.text(failures.trim_start());
        // A small model otherwise keeps only the last answer, or rewrites one.
        let peers = names.join(" and ");
        user.text(&format!(
            "Tell the user what {peers} answered, in their own words, and leave nothing out."
        ));
        let (config, agent) = (worker.context.config.clone(), self.turn.agent.clone());
        let system = blocking(move || Prompt::for_agent(COMBINE, &config, &agent)).await?;
        let messages = vec![Message::System(system.into()), Message::User(user.into())];
        let request = Request { messages, restates: true, urgent: true, ..Request::default() };
        let combined = worker.tool_loop(Purpose::Reply, request, &[]).await?;
        Ok(format!("{combined}{failures}").into())
    }
}
