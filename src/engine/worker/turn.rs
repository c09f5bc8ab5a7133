//! One turn: route the message, then carry out the decision.

use std::fmt::Write;
use std::sync::Arc;

use super::delegate::Started;
use super::prompt::{Prompt, share_out};
use super::{Child, Gate, Lineage, Stop, Worker, reply};
use crate::engine::router::{self, RouteError, RoutingRequest};
use crate::engine::{Services, blocking, history};
use crate::llm::{Message, Request};
use crate::memory;
use crate::protocol::{
    Decision, Intent, Kind, Meta, Mode, PlanId, PlanSpec, Purpose, Refusal, Text, ToolResult,
};
use crate::state::{Conversation, Turn};

const COMBINE: &str = include_str!("../../../assets/prompts/combine.md");

#[derive(Debug, Clone)]
pub struct TurnTask {
    pub turn: Turn,
    pub conversation: Conversation,
    /// The plan that a request to revise refers to, if it is in memory.
    pub last_plan: Option<(PlanId, Arc<PlanSpec>)>,
}

impl TurnTask {
    pub fn lineage(&self) -> Lineage {
        let Turn { agent, chain_id, root, hops, .. } = self.turn.clone();
        Lineage { agent, chain_id, root, hops, nesting: 0 }
    }

    pub async fn run(self, worker: &mut Worker) -> Result<Option<Text>, Stop> {
        // The history is read from disk, so the answer before this one must be there.
        worker.pass(Gate::Action).await?;
        let decision = match &self.turn.decision {
            Some(decision) => decision.clone(),
            None => self.route(worker).await?,
        };
        self.remember(worker, &decision).await?;
        if decision.is_direct() {
            return self.reply(worker, decision).await.map(Some);
        }
        let is_deferred = self.turn.from.is_some();
        let notice = decision.reply_text.clone().filter(|text| !text.trim().is_empty());
        if let Some(text) = notice.clone().filter(|_| !is_deferred && !worker.was_posted()) {
            worker.record(Kind::AgentMessage { text, meta: Meta::default(), interim: true });
        }
        let awaited = is_deferred || !decision.messages_to_agents.is_empty();
        let children = self.delegate(worker, &decision, awaited).await?;
        if !awaited {
            return Ok(None);
        }
        let is_from_peers = !decision.messages_to_agents.is_empty();
        self.combine(worker, children, is_from_peers, notice.filter(|_| is_deferred))
            .await
            .map(Some)
    }

    async fn route(&self, worker: &mut Worker) -> Result<Decision, Stop> {
        let (services, task) = (worker.services.clone(), self.clone());
        let request = services.routing_request(&self.turn.agent, self.turn.text.clone()).await?;
        let request = blocking(move || task.with_context(request, &services)).await?;
        let config = worker.services.config.clone();
        let decision = match router::route(worker, &request, &config.settings).await {
            Ok(decision) => decision,
            Err(RouteError::Call(stop)) => return Err(stop),
            Err(RouteError::Invalid(error)) => return Err(Stop::failed(error)),
        };
        worker.record(Kind::RoutingDecided(Box::new(decision.clone())));
        worker.tape = std::vec::IntoIter::default();
        Ok(decision)
    }

    /// Blocks.
    fn with_context(
        self,
        request: RoutingRequest,
        services: &Services,
    ) -> Result<RoutingRequest, Refusal> {
        let stored =
            |id: PlanId| Some((id.clone(), services.archive.plan(&id).ok()??.spec().clone()));
        Ok(RoutingRequest {
            history: history::window(services, &self.turn, &self.conversation)?.tail,
            mode: self.turn.mode,
            from: self.turn.from.map(|(peer, _)| peer),
            last_plan: self.last_plan.or_else(|| self.conversation.last_plan.and_then(stored)),
            ..request
        })
    }

    /// A change is the same however often it is made, so a crash before its record does no harm.
    async fn remember(&self, worker: &mut Worker, decision: &Decision) -> Result<(), Stop> {
        if decision.memory_failed && !worker.was_posted() {
            let summary = "memory was not changed: the model wrote no valid entry".to_owned();
            worker.record(Kind::MemoryChanged { summary });
        }
        for change in decision.memories.iter().filter(|_| self.turn.from.is_none()) {
            if worker.was_posted() {
                continue;
            }
            worker.pass(Gate::Action).await?;
            let (config, agent, change) =
                (worker.services.config.clone(), self.turn.agent.clone(), change.clone());
            let changed = blocking(move || memory::apply(&config.project, &agent, &change)).await;
            let summary =
                changed.unwrap_or_else(|error| format!("memory was not changed: {error}"));
            worker.record(Kind::MemoryChanged { summary });
        }
        Ok(())
    }

    async fn reply(self, worker: &mut Worker, decision: Decision) -> Result<Text, Stop> {
        let text = decision.reply_text.clone();
        if let Some(text) = text.filter(|text| !text.trim().is_empty() && !decision.web_research) {
            return Ok(text);
        }
        let services = worker.services.clone();
        if decision.intent == Intent::Task {
            services.tools.settled().await;
        }
        let request = blocking(move || {
            let Turn { agent, text, from, .. } = &self.turn;
            let window = history::window(&services, &self.turn, &self.conversation)?;
            reply::request(&services, agent, text, from.is_none(), &decision, window)
        })
        .await?;
        worker.tool_loop(Purpose::Reply, request, &[]).await
    }

    /// Starts the children that are not on the tape yet, and gives all of them.
    async fn delegate(
        &self,
        worker: &mut Worker,
        decision: &Decision,
        awaited: bool,
    ) -> Result<Vec<Started>, Stop> {
        let mut started = Vec::new();
        let mut is_new =
            |worker: &mut Worker| worker.started().map(|child| started.push(child)).is_none();
        let mut new = Vec::<Child>::new();
        if let Some(spec) = decision.plan.clone().filter(|_| is_new(worker)) {
            new.push(worker.plan_child(spec, decision.replaces.clone(), awaited)?);
        }
        for run in &decision.skills_to_run {
            if is_new(worker) {
                let by_model = !matches!(self.turn.mode, Mode::Skill(_));
                new.push(worker.skill_child(&run.skill, &run.input, awaited, by_model).await?);
            }
        }
        for request in &decision.messages_to_agents {
            if is_new(worker) {
                new.push(worker.message_child(&request.to, request.request.clone()).await?);
            }
        }
        let must_wait = awaited && !new.is_empty();
        for child in new {
            worker.start(child);
        }
        if must_wait { Err(Stop::Suspended) } else { Ok(started) }
    }

    /// One answer from the children's results. A child that failed is named in it.
    async fn combine(
        &self,
        worker: &mut Worker,
        children: Vec<Started>,
        is_from_peers: bool,
        deferred: Option<Text>,
    ) -> Result<Text, Stop> {
        let (mut names, mut answers, mut failures) = (Vec::new(), Vec::new(), String::new());
        for Started { name, result } in children {
            match result.ok_or(Stop::Suspended)? {
                ToolResult { output, is_error: false } => {
                    names.push(name);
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
        let bytes = worker.services.models.context(None).saturating_mul(2);
        for (name, answer) in names.iter().zip(share_out(&answers, bytes)) {
            user.part(&format!("Answer of {name}"), &answer);
        }
        user.text(failures.trim_start());
        // A small model otherwise keeps only the last answer, or rewrites one.
        let peers = names.join(" and ");
        user.text(&format!(
            "Tell the user what {peers} answered, in their own words, and leave nothing out."
        ));
        let (config, agent) = (worker.services.config.clone(), self.turn.agent.clone());
        let system = blocking(move || Prompt::for_agent(COMBINE, &config, &agent)).await?;
        let messages = vec![Message::System(system.into()), Message::User(user.into())];
        let request = Request { messages, restates: true, urgent: true, ..Request::default() };
        let combined = worker.tool_loop(Purpose::Reply, request, &[]).await?;
        Ok(format!("{combined}{failures}").into())
    }
}
