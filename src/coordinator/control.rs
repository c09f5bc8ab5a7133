//! What the operator can do to a plan: continue, re-run, pause and discard it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::orders::Done;
use super::{ChainSettings, Control, Coordinator};
use reyn_core::plan::{Outcome, Place, StepState};
use reyn_core::state::FoundPlan;
use reyn_protocol::{ChainId, Kind, PlanId, Refusal, Rerun, Scope, Subject};

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    /// The plan is in memory, or is unfinished and unreadable.
    pub(super) fn control(
        &mut self,
        id: &PlanId,
        control: Control,
        contexts: &BTreeMap<ChainId, Arc<C>>,
    ) -> Result<Done, Refusal> {
        let Some(header) = self.state.header(id).cloned() else {
            return Err(Refusal::not_found(format!("no plan \"{id}\"; it has just been removed")));
        };
        if !self.state.unfinished.contains_key(id) {
            // A console may have let go of it, or never have had it.
            self.show_plan(&self.state.plans[id].clone());
        }
        match control {
            Control::Discard => {
                self.unreadable.remove(id);
                self.abort(Subject::plan(&header));
                Ok(Done::default())
            }
            _ if let Some(cause) = self.unreadable.get(id) => Err(FoundPlan::refusal(id, cause)),
            Control::Resume => self.resume(id, header.root),
            Control::Revise { revision, review, by } => self.revise(id, revision, review, by),
            Control::Rerun { steps, items, rerun, undoes } => {
                self.rerun(id, &steps, &items, rerun, undoes).map(|()| Done::waking(header.root))
            }
            Control::MarkUndone { steps, is_redone } => {
                let kind = if is_redone { Kind::PlanStepRedone } else { Kind::PlanStepUndone };
                for (step, units) in steps {
                    let subject = Subject { step_id: Some(step), ..Subject::plan(&header) };
                    self.record(subject, kind(units));
                }
                Ok(Done::default())
            }
            Control::Tell { step, items, text } => self.tell(id, step.as_deref(), &items, &text),
            Control::Pause => self.pause(id).map(|()| Done::default()),
            Control::DiscardStep { step, items, wakes } => {
                let places = self.state.plans[id].find_places(step.as_deref(), &items)?;
                let settings = contexts.get(&header.root).map(|context| (**context).as_ref());
                let discards = settings.is_some_and(|settings| settings.discards_interrupted);
                let done = self.discard_step(id, &places, wakes, discards)?;
                Ok(if wakes { Done::waking(header.root) } else { done })
            }
        }
    }

    pub(super) fn abort(&mut self, plan: Subject) {
        self.record(plan, Kind::PlanAborted { reason: "you asked for it".into() });
    }

    fn resume(&mut self, id: &PlanId, root: ChainId) -> Result<Done, Refusal> {
        let plan = &self.state.plans[id];
        let (subject, progress) = (Subject::plan(&plan.header), plan.progress());
        if progress.outcome == Some(Outcome::Completed) {
            return Ok(Done::saying(format!(
                "plan {id} is complete; `plan resume {id} --from STEP` runs part of it again"
            )));
        }
        if self.state.waits_at_limit(id) {
            let note = format!("plan {id} is paused at a limit; answer its question to go on");
            return Ok(Done { note, ..Done::waking(root) });
        }
        if let Some(holder) = self.state.holder(id).filter(|_| !progress.paused) {
            let holder = &holder.header.id;
            return Err(Refusal::busy(format!(
                "plan {id} is paused with plan {holder}; resume that one"
            )));
        }
        // Its folder has outlived the state that listed it.
        let is_unlisted = !self.state.unfinished.contains_key(id);
        let has_stopped = is_unlisted || progress.interrupted || progress.outcome.is_some();
        if has_stopped || progress.paused || plan.count_units(StepState::Failed) > 0 {
            if is_unlisted {
                self.record(subject.clone(), Kind::PlanInterrupted);
            }
            self.record(subject, Kind::PlanResumed { revive: true, parent: None });
        }
        if has_stopped {
            self.record_replays(id);
        }
        Ok(Done::waking(root))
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
            Rerun::Edit(edit) => (Scope::Only, Some(edit), None),
            Rerun::Output(output) => {
                (Scope::Only, None, Some(plan.fitting(first, !items.is_empty(), output)?))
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
            Kind::PlanStepsCleared { steps, edit, output, told: None, narrowed },
        );
        let progress = self.state.plans[id].progress();
        let revive = progress.paused && !keeps_pause;
        if revive || progress.interrupted {
            self.record(whole, Kind::PlanResumed { revive, parent: None });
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
            self.record(Subject::plan(&plan.header), Kind::PlanPaused);
        }
        Ok(())
    }

    fn discard_step(
        &mut self,
        id: &PlanId,
        places: &[Place],
        wakes: bool,
        discards: bool,
    ) -> Result<Done, Refusal> {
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
            self.record(subject, Kind::PlanStepDiscarded);
        }
        if goes_on {
            return Ok(Done::default());
        }
        // Left as interrupted, it would be deleted as if it had crashed.
        if had_ended && discards {
            self.record(whole, Kind::PlanPaused);
        }
        Ok(Done::saying(format!("the rest of the plan goes on with `plan resume {id}`")))
    }
}
