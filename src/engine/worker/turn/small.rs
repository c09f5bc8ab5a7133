//! A small model's turn: route the message, then carry out the decision.

use super::{Routing, TurnWork};
use crate::router::{self, RoutingRequest};
use crate::worker::{ChildWork, Stop, Worker};
use reyn_protocol::{
    AgentRequest, Decision, EventKind, Intent, MessageMeta, PlanSpec, RoutingMode, SkillRun, Text,
    Tier,
};
use reyn_tools::Attached;

enum Wanted<'a> {
    Plan(&'a PlanSpec),
    Skill(&'a SkillRun),
    Peer(&'a AgentRequest),
}

impl TurnWork {
    pub(super) async fn route_and_carry_out(
        &self,
        worker: &mut Worker,
        request: &RoutingRequest,
        attached: Attached,
    ) -> Result<Option<Text>, Stop> {
        let decision = if let Some(decision) = &self.task.turn.decision {
            decision.clone()
        } else {
            let config = worker.context.config.clone();
            let decision =
                router::route(&mut Routing::new(worker), request, &config.settings).await?;
            worker.record(EventKind::RoutingDecided(Box::new(decision.clone())));
            decision
        };
        let has_tools =
            decision.web_research || matches!(decision.intent, Intent::Task | Intent::FreshLookup);
        if worker.rehearses() && has_tools {
            return Ok(None);
        }
        let lines = |worker: &Worker| worker.progress.posted + worker.progress.remembered;
        let remembered = self.remember(worker, &decision, lines(worker)).await;
        let notice = decision.reply_text.clone().filter(|text| !text.trim().is_empty());
        if decision.is_direct() {
            if notice.is_some() && !decision.web_research {
                return Ok(notice);
            }
            let mut dialogue = self.open(worker, request, Tier::Small, &decision).await?;
            self.tell_request(worker, &mut dialogue, request, &decision, attached).await;
            return worker.tool_loop(&mut dialogue).await.map(Some);
        }
        let is_deferred = self.task.turn.from.is_some();
        if !is_deferred
            && lines(worker) == remembered
            && let Some(text) = notice.clone()
        {
            worker.record(EventKind::AgentMessage {
                text,
                meta: MessageMeta::default(),
                interim: true,
            });
        }
        let awaited = is_deferred || !decision.messages_to_agents.is_empty();
        self.delegate(worker, &decision, awaited).await?;
        if !awaited {
            return Ok(None);
        }
        let is_from_peers = !decision.messages_to_agents.is_empty();
        let deferred = if is_deferred { notice } else { None };
        self.combine(worker, request, is_from_peers, deferred).await.map(Some)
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
        let by_model = !matches!(self.task.turn.mode, RoutingMode::Skill(_));
        let mut new = Vec::<ChildWork>::new();
        for wanted in wanted.skip(worker.progress.children.len()).collect::<Vec<_>>() {
            let background = decision.background.clone();
            new.push(match wanted {
                Wanted::Plan(spec) if !awaited && let Some(id) = &decision.replaces => {
                    worker.revise(id, spec.clone(), background).await?;
                    continue;
                }
                Wanted::Plan(spec) => worker.plan_child(
                    spec.clone(),
                    decision.replaces.clone(),
                    background,
                    awaited,
                )?,
                Wanted::Skill(run) => {
                    worker
                        .skill_child(&run.skill, &run.input, background, awaited, by_model)
                        .await?
                }
                Wanted::Peer(ask) => {
                    worker.message_child(&ask.to, ask.request.clone(), background).await?
                }
            });
        }
        let must_wait = awaited && !new.is_empty();
        for child in new {
            worker.start(child);
        }
        if must_wait { Err(Stop::Suspended) } else { Ok(()) }
    }
}
