//! Work that a job hands on: plans, skills and messages to peers.

use super::{ChildWork, Gate, Worker, WorkerReport};
use reyn_core::plan::Plan;
use reyn_host::threads::blocking;
use reyn_protocol::{
    AgentName, Background, ChainId, Command, EventKind, Params, PlanHeader, PlanId, PlanSpec,
    Refusal, Text, limits, text,
};

impl Worker {
    pub(super) fn start(&self, child: ChildWork) {
        self.report(WorkerReport::Start(child));
    }

    pub(super) fn plan_child(
        &self,
        spec: PlanSpec,
        replaces: Option<PlanId>,
        background: Background,
        awaited: bool,
    ) -> Result<ChildWork, Refusal> {
        let background = self.with_exposure(background);
        let review = self.context.config.settings.plan.review;
        let header =
            PlanHeader { review, background, by_model: true, ..self.child_header(awaited) };
        let plan = Plan::new(header, spec).map_err(|invalid| Refusal::invalid(invalid.0))?;
        Ok(ChildWork::Plan { plan: Box::new(plan), replaces })
    }

    /// Changes a plan of the operator's in place, and says what that comes to.
    pub(super) async fn revise(
        &mut self,
        id: &PlanId,
        spec: PlanSpec,
        background: Background,
    ) -> Result<String, Refusal> {
        self.pass(Gate::Action).await;
        let Some(commander) = &self.line.commander else { return Ok(String::new()) };
        let by = Some((self.lineage.root.clone(), self.with_exposure(background)));
        let note =
            commander(Command::Revise { plan: id.to_string(), spec, params: Vec::new(), by })
                .await?;
        self.record(EventKind::Notice { text: note.replace('\n', "; ").into() });
        Ok(note)
    }

    /// `by_model` where a model named the skill, and not a person or a plan file.
    pub(super) async fn skill_child(
        &self,
        name: &str,
        input: &str,
        background: Background,
        awaited: bool,
        by_model: bool,
    ) -> Result<ChildWork, Refusal> {
        let nesting = self.lineage.nesting + 1;
        if nesting > limits::SKILL_NESTING {
            let limit = limits::SKILL_NESTING;
            return Err(Refusal::denied(format!(
                "skill {name} was not run: the limit is skills nested {limit} deep"
            )));
        }
        let (context, agent, wanted) =
            (self.context.clone(), self.lineage.agent.clone(), name.to_owned());
        let skill = blocking(move || context.skill(&agent, &wanted)).await?;
        if by_model {
            skill.check_open_to_models()?;
        }
        let spec = skill.plan(input);
        let in_skill = |refusal: Refusal| refusal.within(&format!("skill {name}"));
        self.context
            .check_plan(&self.lineage.agent, &spec, &Params::new())
            .await
            .map_err(in_skill)?;
        let header = PlanHeader {
            skill: Some(skill.name.clone()),
            nesting,
            background: self.with_exposure(background),
            ..self.child_header(awaited)
        };
        let plan =
            Plan::new(header, spec).map_err(|invalid| in_skill(Refusal::invalid(invalid.0)))?;
        Ok(ChildWork::Plan { plan: Box::new(plan), replaces: None })
    }

    pub(super) async fn message_child(
        &self,
        to: &AgentName,
        text: Text,
        background: Background,
    ) -> Result<ChildWork, Refusal> {
        let (from, hops) = (self.lineage.agent.clone(), self.lineage.hops + 1);
        let limit = self.context.config.settings.multi_agent.max_hop_depth;
        if hops > limit {
            return Err(Refusal::denied(format!(
                "{from} did not write to {to}: the chain is at its limit of {limit} hops \
                 (multi_agent.max_hop_depth)"
            )));
        }
        let (context, sender) = (self.context.clone(), from.clone());
        let peers = blocking(move || context.peers(&sender)).await;
        if !peers.contains(to) {
            let peers = text::list(peers);
            return Err(Refusal::denied(format!(
                "{from} may not write to {to}; it can reach: {peers}"
            )));
        }
        Ok(ChildWork::Message {
            to: to.clone(),
            text,
            background: self.with_exposure(background),
            hops,
        })
    }

    /// The coordinator sets `parent`, as it knows the place on the tape.
    fn child_header(&self, awaited: bool) -> PlanHeader {
        let lineage = &self.lineage;
        PlanHeader {
            chain_id: ChainId::random(),
            parent_chain_id: Some(lineage.chain_id.clone()),
            awaited,
            hops: lineage.hops,
            nesting: lineage.nesting,
            conversation_id: lineage.conversation_id.clone(),
            unattended: lineage.unattended,
            ..self.context.new_header(lineage.agent.clone(), lineage.root.clone())
        }
    }
}
