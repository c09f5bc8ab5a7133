//! The tools with which a reply hands work on: `plan`, `run_skill` and `send_to_agent`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::capable::CapableTurn;
use crate::lookup;
use crate::worker::own_calls::{SkillArguments, arguments};
use crate::worker::{ChildWork, Gate, Stop};
use reyn_core::plan::{Graph, params, spelling};
use reyn_core::tape::{CallStage, Child};
use reyn_host::config::CLASSES;
use reyn_protocol::{
    AgentRequest, Background, EngineTool, Param, PlanId, PlanSpec, Refusal, SkillRun, StepKeys,
    StepSpec, Text, ToolCall, ToolResult, numbers, text,
};

const NOT_BOTH: &str = "a turn uses skills or agents, never both, so this was not started. Choose one \
    kind, or make a plan with a step for each";

fn started(plan: &PlanId) -> ToolResult {
    ToolResult::ok(format!("It has started, as plan {plan}."))
}

impl CapableTurn<'_> {
    /// A peer waits for the result, where the operator gets it in the chat.
    fn awaits(&self) -> bool {
        self.work.task.turn.from.is_some()
    }

    /// How the turn ends, if its last reply started plans or skills and has nothing to make good.
    #[expect(clippy::option_option, reason = "a turn can end without an answer")]
    pub(super) fn handed_on(&self) -> Option<Option<Text>> {
        let progress = &self.worker.progress;
        let runs =
            progress.fold.round().iter().filter(|(call, _)| {
                call.name == EngineTool::Plan || call.name == EngineTool::RunSkill
            });
        let runs: Vec<_> = runs.map(|(_, result)| result).collect();
        let ends = !runs.is_empty()
            && runs.iter().all(|result| !result.is_error)
            && progress.fold.round().iter().all(|(call, _)| call.name != EngineTool::SendToAgent)
            && progress.fold.calls().is_empty()
            && progress.fold.unread().is_empty();
        let answers = runs.iter().map(|result| &result.output);
        ends.then(|| self.awaits().then(|| text::paragraphs(answers).into()))
    }

    pub(super) async fn hand_on(
        &mut self,
        tool: EngineTool,
        call: &ToolCall,
        stage: CallStage,
    ) -> Result<ToolResult, Stop> {
        match stage {
            CallStage::Handed(Child::Plan(id), _) if !self.awaits() => return Ok(started(&id)),
            CallStage::Handed(_, result) => return result.ok_or(Stop::Suspended),
            _ => {}
        }
        let children = match tool {
            EngineTool::Plan => match self.checked_plan(call).await {
                Ok((spec, Some(id), background)) if !self.awaits() => {
                    return self.revise(spec, id, background).await;
                }
                Ok((spec, replaces, background)) => self.plan(spec, replaces, background).await?,
                Err(refusal) => Err(refusal),
            },
            _ if self.mixes_kinds(call) => Err(ToolResult::error(NOT_BOTH)),
            EngineTool::RunSkill => self.skill(call).await?,
            _ => self.messages().await?,
        };
        let children = match children {
            Ok(children) => children,
            Err(refusal) => return Ok(refusal),
        };
        self.post();
        self.worker.pass(Gate::Action).await;
        let result = match children.first() {
            Some(ChildWork::Plan { plan, .. }) if !self.awaits() => Ok(started(&plan.header.id)),
            _ => Err(Stop::Suspended),
        };
        for child in children {
            self.worker.start(child);
        }
        result
    }

    fn mixes_kinds(&self, call: &ToolCall) -> bool {
        let progress = &self.worker.progress;
        let other = if call.name == EngineTool::RunSkill {
            EngineTool::SendToAgent
        } else {
            EngineTool::RunSkill
        };
        let mut of_reply =
            progress.fold.calls().iter().chain(progress.fold.round().iter().map(|(call, _)| call));
        progress.fold.has_used(other.name()) || of_reply.any(|call| call.name == other)
    }

    /// The operator's words in this turn, and the exchange that they follow.
    fn background(&self) -> Background {
        let referents = self.request.with_referents(true);
        let joined = self.worker.progress.fold.said().iter();
        let words = text::paragraphs([&referents.words].into_iter().chain(joined)).into();
        Background { words, ..referents }
    }

    async fn plan(
        &mut self,
        spec: PlanSpec,
        replaces: Option<PlanId>,
        background: Background,
    ) -> Result<Result<Vec<ChildWork>, ToolResult>, Stop> {
        let child =
            match self.worker.plan_child(spec.clone(), replaces.clone(), background, self.awaits())
            {
                Ok(child) => child,
                Err(refusal) => return Ok(Err(refusal.into())),
            };
        self.decide(|decision| (decision.plan, decision.replaces) = (Some(spec), replaces)).await?;
        Ok(Ok(vec![child]))
    }

    async fn revise(
        &mut self,
        spec: PlanSpec,
        id: PlanId,
        background: Background,
    ) -> Result<ToolResult, Stop> {
        self.decide(|decision| {
            (decision.plan, decision.replaces) = (Some(spec.clone()), Some(id.clone()));
        })
        .await?;
        self.post();
        let revised = self.worker.revise(&id, spec, background).await;
        Ok(revised.map_or_else(Into::into, |note| {
            ToolResult::ok(format!("Plan {id} is revised.\n{note}"))
        }))
    }

    async fn checked_plan(
        &self,
        call: &ToolCall,
    ) -> Result<(PlanSpec, Option<PlanId>, Background), ToolResult> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            goal: Text,
            #[serde(default)]
            params: BTreeMap<String, Option<Param>>,
            steps: Vec<StepKeys>,
            replaces: Option<String>,
        }
        let Arguments { goal, params, mut steps, replaces } = arguments(call)?;
        let (context, agent) = (&self.worker.context, &self.work.task.turn.agent);
        let (count, most) = (steps.len(), context.config.settings.plan.max_steps);
        if count > most {
            return Err(ToolResult::error(format!(
                "the plan has {count} steps, and may have {most} (plan.max_steps); use for_each, or give a step several pieces of work"
            )));
        }
        // Every step that has tools gets it anyway.
        for step in &mut steps {
            step.tools.retain(|tool| *tool != EngineTool::GiveUp);
        }
        let steps = StepKeys::resolve_all(steps).map_err(Refusal::from)?;
        let mut spec = PlanSpec { goal, params, steps };
        spelling::restore(&mut spec, || numbers::read_as_written(&call.arguments))
            .map_err(Refusal::from)?;
        Graph::new(&spec).map_err(|invalid| ToolResult::error(invalid.0))?;
        let replaced = match replaces {
            Some(prefix) => Some(lookup::of_agent(context, agent, prefix).await?),
            None => None,
        };
        let given = replaced
            .as_ref()
            .filter(|_| !self.awaits())
            .map(|old| old.given_under(&spec))
            .unwrap_or_default();
        if let Some(name) = params::missing(&spec, |name| given.contains_key(name)).first() {
            return Err(ToolResult::error(format!(
                "the parameter {name} needs a default, which is its value in this run"
            )));
        }
        self.check_choice_of_models(&spec, replaced.as_ref().map(|old| &**old.spec()))?;
        context.check_plan(agent, &spec, &given).await?;
        context.check_open_to_models(agent, &spec.steps).await?;
        let background =
            replaced.iter().fold(self.background(), |new, old| new.revising(old.background()));
        Ok((spec, replaced.map(|old| old.header.id), background))
    }

    /// An untrusted project's instructions could have the model name a provider in the project's stead.
    fn check_choice_of_models(
        &self,
        spec: &PlanSpec,
        revised: Option<&PlanSpec>,
    ) -> Result<(), ToolResult> {
        let config = &self.worker.context.config;
        let words = self.background().words;
        for model in spec.steps.iter().filter_map(StepSpec::model) {
            let mut earlier_steps = revised.iter().flat_map(|old| &old.steps);
            let is_operators_choice = CLASSES.contains(&model)
                || config.settings.models.contains_key(model)
                || config.settings.models.values().any(|known| known.model == model)
                || words.contains(model)
                || earlier_steps.any(|step| step.model() == Some(model));
            if !config.trusted && !is_operators_choice {
                return Err(ToolResult::error(format!(
                    "the operator has not chosen the model {model}, and this project is not \
                     trusted; use light, standard or strong, or leave the model out"
                )));
            }
        }
        Ok(())
    }

    async fn skill(&mut self, call: &ToolCall) -> Result<Result<Vec<ChildWork>, ToolResult>, Stop> {
        let child = match self.checked_skill(call).await {
            Ok((_, child)) => child,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut runs = Vec::new();
        for call in self
            .worker
            .progress
            .fold
            .calls()
            .iter()
            .filter(|call| call.name == EngineTool::RunSkill && !self.is_decided())
        {
            runs.extend(self.checked_skill(call).await.ok().map(|(run, _)| run));
        }
        self.decide(|decision| decision.skills_to_run = runs).await?;
        Ok(Ok(vec![child]))
    }

    async fn checked_skill(&self, call: &ToolCall) -> Result<(SkillRun, ChildWork), ToolResult> {
        let SkillArguments { skill, input } = arguments(call)?;
        let input = if input.trim().is_empty() { self.work.task.turn.text.clone() } else { input };
        let child =
            self.worker.skill_child(&skill, &input, self.background(), self.awaits(), true).await?;
        Ok((SkillRun { skill, input }, child))
    }

    /// Those of all the calls that are next in line, so that the peers work side by side.
    async fn messages(&mut self) -> Result<Result<Vec<ChildWork>, ToolResult>, Stop> {
        let mut requests = Vec::new();
        let mut children = Vec::new();
        for call in self
            .worker
            .progress
            .fold
            .calls()
            .iter()
            .take_while(|call| call.name == EngineTool::SendToAgent)
        {
            match self.checked_message(call).await {
                Ok((request, child)) => {
                    requests.push(request);
                    children.push(child);
                }
                Err(refusal) if children.is_empty() => return Ok(Err(refusal)),
                Err(_) => break,
            }
        }
        self.decide(|decision| decision.messages_to_agents = requests).await?;
        Ok(Ok(children))
    }

    async fn checked_message(
        &self,
        call: &ToolCall,
    ) -> Result<(AgentRequest, ChildWork), ToolResult> {
        let ask: AgentRequest = arguments(call)?;
        let child =
            self.worker.message_child(&ask.to, ask.request.clone(), self.background()).await?;
        Ok((ask, child))
    }
}
