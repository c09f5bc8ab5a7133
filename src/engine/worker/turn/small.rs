//! A small model's turn: route the message, then carry out the decision.

use std::fmt::Write;
use std::path::Path;

use super::{Routing, TurnWork};
use crate::router::{self, RoutingRequest};
use crate::worker::briefing::Briefing;
use crate::worker::dialogue::Dialogue;
use crate::worker::tool_loop::stop_for;
use crate::worker::{ChildWork, Stop, Worker};
use reyn_core::tape::NextMove;
use reyn_host::threads::blocking;
use reyn_llm::{Message, Request, fit};
use reyn_protocol::{
    AgentRequest, Decision, EventKind, Intent, MessageMeta, PlanSpec, Purpose, RoutingMode,
    SkillRun, Text, Tier, ToldMessage, ToolResult, text,
};
use reyn_tools::Attached;

const COMBINE: &str = include_str!("../../assets/prompts/combine.md");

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
            if let Some(text) = notice.filter(|_| !decision.web_research) {
                return Ok(Some(text));
            }
            let mut dialogue = self.open(worker, request, Tier::Small, &decision).await?;
            self.tell_request(worker, &mut dialogue, request, &decision, attached).await;
            return worker.tool_loop(&mut dialogue).await.map(Some);
        }
        let is_deferred = self.task.turn.from.is_some();
        if let Some(text) = notice.clone().filter(|_| !is_deferred && lines(worker) == remembered) {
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
        self.combine(worker, request, is_from_peers, notice.filter(|_| is_deferred)).await.map(Some)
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
                Wanted::Plan(spec)
                    if let Some(id) = decision.replaces.as_ref().filter(|_| !awaited) =>
                {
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

    /// One answer from the children's results. A child that failed is named in it.
    async fn combine(
        &self,
        worker: &mut Worker,
        request: &RoutingRequest,
        is_from_peers: bool,
        deferred: Option<Text>,
    ) -> Result<Text, Stop> {
        let (mut names, mut answers, mut failures) = (Vec::new(), Vec::new(), String::new());
        for (name, result) in &worker.progress.children {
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
        let (context, role) = (worker.context.clone(), request.profile.role.clone());
        let tokens = context.models.context(None);
        let mut parts = vec![
            text::titled("Request", &self.task.turn.text),
            text::titled("Your own first reply", &deferred.unwrap_or_default()),
        ];
        let titled =
            |(name, answer): (&String, Text)| text::titled(&format!("Answer of {name}"), &answer);
        let answers = text::paragraphs(names.iter().zip(answers).map(titled));
        parts.push(answers.clone());
        parts.push(failures.trim_start().to_owned());
        // A small model otherwise keeps only the last answer, or rewrites one.
        let peers = names.join(" and ");
        parts.push(format!(
            "Tell the user what {peers} answered, in their own words, and leave nothing out."
        ));
        let dialogue = blocking(move || {
            let mut briefing = Briefing::new(&context, COMBINE, Tier::Small, Path::new(""), tokens);
            briefing.add_part("Your role", &role);
            let request = Request { restates: true, urgent: true, ..Request::default() };
            Dialogue::new(
                &context,
                (Purpose::Reply, Tier::Small),
                request,
                briefing,
                None,
                ToldMessage::default,
            )
        })
        .await;
        // The call is no part of the conversation's prompt, so nothing of it is recorded but its reply.
        let messages = vec![dialogue.system(), Message::User(text::paragraphs(parts).into())];
        let inputs = vec![answers.as_str().into()];
        let request = Request { messages, inputs, ..dialogue.request.clone() };
        let fits = fit::size(&request.messages) <= fit::budget(&request, tokens);
        let rules = worker.rules(&dialogue);
        loop {
            match worker.progress.fold.next(rules) {
                // They are worth more whole than combined.
                NextMove::Model if !fits => return Ok(format!("{answers}{failures}").into()),
                NextMove::Model => drop(worker.call_model(Purpose::Reply, &request).await?),
                NextMove::Done(combined) => return Ok(format!("{combined}{failures}").into()),
                NextMove::Halt(halt) => return Err(stop_for(halt, rules)),
                NextMove::Tool(..) => {
                    return Err(Stop::failed("the model called a tool, and was offered none"));
                }
            }
        }
    }
}
