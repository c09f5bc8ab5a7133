//! The commands that steer a plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::continuing::Occasion;
use super::{Admission, Ordered, check_size, plain};
use crate::Context;
use reyn_coordinator::{OrderAction, PlanControl};
use reyn_core::link::ClientRole;
use reyn_core::plan::{Plan, StepState, keys, params};
use reyn_core::state::FoundPlan;
use reyn_host::threads::blocking;
use reyn_protocol::{
    Background, ChainId, ChangeOwner, PlanHeader, PlanSpec, Refusal, Rerun, Revision, Text,
};
use reyn_workspace::WorkSelection;

impl Admission {
    /// For a control that makes the plan run.
    async fn runnable(
        &self,
        prefix: &str,
    ) -> Result<(Plan, (Arc<Context>, BTreeSet<String>)), Refusal> {
        let plan = self.find(prefix).await?.plan()?;
        let header = plan.header.clone();
        let archive = self.own.archive.clone();
        let whole = blocking(move || archive.check_decomposition(&header)).await;
        whole.map_err(|cause| FoundPlan::refusal(&plan.header.id, &cause))?;
        let context = self.continuing(&plan.header.root, Occasion::Named).await?;
        Ok((plan, context))
    }

    /// For a control that makes the plan run, and that only the coordinator has to check.
    pub(super) async fn control(&self, prefix: &str, control: PlanControl) -> Ordered {
        let (plan, context) = self.runnable(prefix).await?;
        let PlanHeader { id, root, .. } = plan.header;
        self.waking(OrderAction::Control(id, control), root, context)
    }

    pub(super) async fn pause(&self, prefix: &str) -> Ordered {
        Ok(plain(OrderAction::Control(self.id(prefix).await?, PlanControl::Pause)))
    }

    pub(super) async fn tell(
        &self,
        prefix: &str,
        step: Option<String>,
        items: Vec<String>,
        text: Text,
    ) -> Ordered {
        check_size(&text)?;
        if text.trim().is_empty() {
            return Err(Refusal::invalid("there is nothing to tell; give some words"));
        }
        self.control(prefix, PlanControl::Tell { step, items, text }).await
    }

    pub(super) async fn rerun(
        &self,
        prefix: &str,
        steps: Vec<String>,
        items: Vec<String>,
        rerun: Rerun,
    ) -> Ordered {
        if matches!(rerun, Rerun::Output(_)) {
            self.refuse_result_without_its_changes(prefix, &steps, &items).await?;
        }
        let (plan, context) = self.runnable(prefix).await?;
        let PlanHeader { id, agent, root, .. } = plan.header.clone();
        if let Rerun::Edit(edit) = &rerun {
            let mut spec = (**plan.spec()).clone();
            let named = plan.find_steps(&steps)?;
            for &at in &named {
                spec.steps[at] = edit.applied_to(plan.step_spec(at))?;
            }
            keys::check(&spec)?;
            let edited: Vec<_> = named.into_iter().map(|at| spec.steps[at].clone()).collect();
            context.0.check_steps(&agent, &edited).await?;
        }
        let control = PlanControl::Rerun { steps, items, rerun, undoes: None };
        self.waking(OrderAction::Control(id, control), root, context)
    }

    /// A result given by hand completes a unit. Its changes would stay behind in its copy, and it
    /// would still show as done.
    async fn refuse_result_without_its_changes(
        &self,
        prefix: &str,
        steps: &[String],
        items: &[String],
    ) -> Result<(), Refusal> {
        let plan = self.find(prefix).await?.plan()?;
        for place in plan.find_places(steps.first().map(String::as_str), items)? {
            let unit = WorkSelection::of(&plan.job(place));
            if plan.unit(place).state != StepState::Completed
                && self.engine.workspace.has_drafts(unit).await
            {
                return Err(Refusal::wrong_state(format!(
                    "the changes of {} are in its own copy, and not in the project, so a result cannot \
                     complete it; `plan tell` or `plan resume` goes on from them, and `plan discard` gives them up",
                    plan.name(place)
                )));
            }
        }
        Ok(())
    }

    pub(super) async fn revise(
        &self,
        prefix: &str,
        spec: PlanSpec,
        typed: &[(String, String)],
        by: Option<(ChainId, Background)>,
    ) -> Ordered {
        let (plan, context) = self.runnable(prefix).await?;
        let PlanHeader { id, agent, root, .. } = plan.header.clone();
        let given =
            if by.is_some() { plan.given_under(&spec) } else { plan.given_params().clone() };
        let params = params::read(&spec, typed, &given)?;
        context.0.check_plan(&agent, &spec, &params).await?;
        let (by, background) = by.unzip();
        let background = background.unwrap_or_else(|| plan.background().clone());
        let revision = Revision { spec: spec.into(), params, background, by_model: by.is_some() };
        let review = context.0.config.settings.plan.review;
        self.waking(
            OrderAction::Control(id, PlanControl::Revise { revision, review, by }),
            root,
            context,
        )
    }

    pub(super) async fn discard(
        &self,
        prefix: String,
        step: Option<String>,
        items: Vec<String>,
    ) -> Ordered {
        let order = self.discarding(&prefix, step.clone(), items.clone(), self.role).await?;
        self.disown_copies(ChangeOwner::of_plan(prefix, step.into_iter().collect(), items)).await;
        Ok(order)
    }

    /// Only a console stays to run the rest of a plan that was not running.
    pub(super) async fn discarding(
        &self,
        prefix: &str,
        step: Option<String>,
        items: Vec<String>,
        role: ClientRole,
    ) -> Ordered {
        if step.is_none() && items.is_empty() {
            return Ok(plain(OrderAction::Control(self.id(prefix).await?, PlanControl::Discard)));
        }
        let PlanHeader { id, root, .. } = self.find(prefix).await?.plan()?.header;
        let context = self.continuing(&root, Occasion::Incidental).await.ok();
        let wakes = role == ClientRole::Console && context.is_some();
        let mut order =
            plain(OrderAction::Control(id, PlanControl::DiscardStep { step, items, wakes }));
        order.contexts.extend(context.map(|(context, _)| (root, context)));
        Ok(order)
    }

    pub(super) async fn disown_copies(&self, whose: ChangeOwner) {
        if self.engine.workspace.has_copies().await
            && let Ok(selection) = self.select(whose, Vec::new()).await
        {
            self.engine.workspace.disown_copies(selection).await;
        }
    }
}
