//! What the operator can do to a plan: continue, re-run, pause and discard it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::orders::OrderOutcome;
use super::{ChainSettings, Coordinator, PlanControl};
use reyn_core::plan::{PlanOutcome, StepState, UnitPlace};
use reyn_core::state::FoundPlan;
use reyn_protocol::{ChainId, EventKind, PlanId, Refusal, Rerun, RerunScope, Subject};

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    /// The plan is in memory, or is unfinished and unreadable.
    pub(super) fn control(
        &mut self,
        id: &PlanId,
        control: PlanControl,
        contexts: &BTreeMap<ChainId, Arc<C>>,
    ) -> Result<OrderOutcome, Refusal> {
        let Some(header) = self.state.header(id).cloned() else {
            return Err(Refusal::not_found(format!("no plan \"{id}\"; it has just been removed")));
        };
        if !self.state.unfinished.contains_key(id) {
            // A console may have let go of it, or never have had it.
            self.show_plan(&self.state.plans[id].clone());
        }
        match control {
            PlanControl::Discard => {
                self.unreadable.remove(id);
                self.abort(Subject::plan(&header));
                Ok(OrderOutcome::default())
            }
            _ if let Some(cause) = self.unreadable.get(id) => Err(FoundPlan::refusal(id, cause)),
            PlanControl::Resume => self.resume(id, header.root),
            PlanControl::Revise { revision, review, by } => self.revise(id, revision, review, by),
            PlanControl::Rerun { steps, items, rerun, undoes } => self
                .rerun(id, &steps, &items, rerun, undoes)
                .map(|()| OrderOutcome::waking(header.root)),
            PlanControl::MarkUndone { steps, is_redone } => {
                let kind =
                    if is_redone { EventKind::PlanStepRedone } else { EventKind::PlanStepUndone };
                for (step, units) in steps {
                    let subject = Subject { step_id: Some(step), ..Subject::plan(&header) };
                    self.record(subject, kind(units));
                }
                Ok(OrderOutcome::default())
            }
            PlanControl::Tell { step, items, text } => {
                self.tell(id, step.as_deref(), &items, &text)
            }
            PlanControl::Pause => self.pause(id).map(|()| OrderOutcome::default()),
            PlanControl::DiscardStep { step, items, wakes } => {
                let places = self.state.plans[id].find_places(step.as_deref(), &items)?;
                let settings = contexts.get(&header.root).map(|context| (**context).as_ref());
                let discards = settings.is_some_and(|settings| settings.discards_interrupted);
                let done = self.discard_step(id, &places, wakes, discards)?;
                Ok(if wakes { OrderOutcome::waking(header.root) } else { done })
            }
        }
    }

    pub(super) fn abort(&mut self, plan: Subject) {
        self.record(plan, EventKind::PlanAborted { reason: "you asked for it".into() });
    }

    fn resume(&mut self, id: &PlanId, root: ChainId) -> Result<OrderOutcome, Refusal> {
        let plan = &self.state.plans[id];
        let subject = Subject::plan(&plan.header);
        let progress = plan.progress();
        if progress.outcome == Some(PlanOutcome::Completed) {
            return Ok(OrderOutcome::saying(format!(
                "plan {id} is complete; `plan resume {id} --from STEP` runs part of it again"
            )));
        }
        if self.state.waits_at_limit(id) {
            let note = format!("plan {id} is paused at a limit; answer its question to go on");
            return Ok(OrderOutcome { note, ..OrderOutcome::waking(root) });
        }
        if !progress.paused
            && let Some(holder) = self.state.holder(id)
        {
            let holder = &holder.header.id;
            return Err(Refusal::wrong_state(format!(
                "plan {id} is paused with plan {holder}; resume that one"
            )));
        }
        // Its folder has outlived the state that listed it.
        let is_unlisted = !self.state.unfinished.contains_key(id);
        let has_stopped = is_unlisted || progress.interrupted || progress.outcome.is_some();
        if has_stopped || progress.paused || plan.count_units(StepState::Failed) > 0 {
            if is_unlisted {
                self.record(subject.clone(), EventKind::PlanInterrupted);
            }
            self.record(subject, EventKind::PlanResumed { revive: true, parent: None });
        }
        if has_stopped {
            self.record_replays(id);
        }
        Ok(OrderOutcome::waking(root))
    }

    fn rerun(
        &mut self,
        id: &PlanId,
        steps: &[String],
        items: &[String],
        rerun: Rerun,
        undoes: Option<Vec<String>>,
    ) -> Result<(), Refusal> {
        let plan = &self.state.plans[id];
        let (named, items) = plan.find_rerun(steps, items)?;
        let first = named[0];
        let (scope, edit, output) = match rerun {
            Rerun::Clear(scope) => (scope, None, None),
            Rerun::Edit(_) if !items.is_empty() => {
                return Err(Refusal::invalid(
                    "an item has no words of its own to edit; tell it, or edit its step",
                ));
            }
            Rerun::Edit(edit) => (RerunScope::Only, Some(edit), None),
            Rerun::Output(output) => {
                (RerunScope::Only, None, Some(plan.fitting(first, !items.is_empty(), output)?))
            }
        };
        let (steps, mut narrowed) = plan.clearing(&named, &items, scope);
        narrowed.undoes = undoes.is_some();
        narrowed.kept_files = undoes.unwrap_or_default().into();
        let whole = Subject::plan(&plan.header);
        // A plan is often paused so that several of its steps can be changed.
        let keeps_pause = edit.is_some() || output.is_some() || self.state.waits_at_limit(id);
        self.record(
            plan.subject(first),
            EventKind::PlanStepsCleared { steps, edit, output, told: None, narrowed },
        );
        let progress = self.state.plans[id].progress();
        let revive = progress.paused && !keeps_pause;
        if revive || progress.interrupted {
            self.record(whole, EventKind::PlanResumed { revive, parent: None });
        }
        self.record_replays(id);
        Ok(())
    }

    fn pause(&mut self, id: &PlanId) -> Result<(), Refusal> {
        let plan = &self.state.plans[id];
        if plan.progress().outcome.is_some() {
            let status = self.state.status(plan).name();
            return Err(Refusal::wrong_state(format!(
                "plan {id} has {status}, so there is nothing to pause"
            )));
        }
        if !plan.progress().paused {
            self.record(Subject::plan(&plan.header), EventKind::PlanPaused);
        }
        Ok(())
    }

    fn discard_step(
        &mut self,
        id: &PlanId,
        places: &[UnitPlace],
        wakes: bool,
        discards: bool,
    ) -> Result<OrderOutcome, Refusal> {
        let plan = &self.state.plans[id];
        let goes_on = wakes || self.awake.contains_key(&plan.header.root);
        let with_steps = places.iter().flat_map(|&place| [place, place.step.into()]);
        if let Some(place) =
            with_steps.into_iter().find(|&place| plan.unit(place).state.is_settled())
        {
            let (name, state) = (plan.name(place), plan.unit(place).state.name());
            return Err(Refusal::wrong_state(format!(
                "{name} of plan {id} is {state} already, so there is nothing to stop"
            )));
        }
        let (whole, had_ended) = (Subject::plan(&plan.header), plan.progress().outcome.is_some());
        for subject in places.iter().map(|&place| plan.subject(place)).collect::<Vec<_>>() {
            self.record(subject, EventKind::PlanStepDiscarded);
        }
        if goes_on {
            return Ok(OrderOutcome::default());
        }
        // Left as interrupted, it would be deleted as if it had crashed.
        if had_ended && discards {
            self.record(whole, EventKind::PlanPaused);
        }
        Ok(OrderOutcome::saying(format!("the rest of the plan goes on with `plan resume {id}`")))
    }
}
