//! What each event does to a plan. Replay, the engine and the console share it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Items, Plan, PlanOutcome, StepState, Unit, UnitPlace};
use crate::tape::{Tape, TapeEntry};
use reyn_protocol::{
    Ask, Event, EventKind, Item, Job, Limit, Narrowed, OpenedPrompt, Repeat, Seq, StepEdit, StepId,
    Subject, Text, Usage,
};

/// A forecast rests on few items, so the limits are raised by half as much again.
const FORECAST_MARGIN: f64 = 1.5;

impl Plan {
    /// Says which event the changes that follow belong to.
    pub fn expect(&mut self, seq: Seq) {
        self.applying = seq;
    }

    pub fn apply(&mut self, event: &Event) {
        let had_ended = self.progress.outcome.is_some();
        self.follow(event);
        let is_start = matches!(event.kind, EventKind::PlanStarted { .. });
        if is_start || (had_ended && self.progress.outcome.is_none()) {
            self.progress.began = event.seq;
        }
    }

    fn follow(&mut self, event: &Event) {
        self.expect(event.seq);
        let place = event.subject.job().and_then(|job| self.current(&job));
        match (&event.kind, place) {
            (EventKind::PlanStepCompleted { memo_replay: true, usage, .. }, _) => {
                self.progress.saved += *usage;
                if let Some(step) = self.named(&event.subject) {
                    self.progress.steps[step].unit.replayed = true;
                }
            }
            (EventKind::PlanStepsCleared { steps, edit, output, told, narrowed }, _) => {
                let named = self.named(&event.subject);
                self.clear(steps, named, narrowed);
                if let Some(at) = named {
                    if let Some(edit) = edit {
                        self.edit(at, edit);
                    }
                    self.rerun(
                        at,
                        &narrowed.items,
                        output.as_ref().map(|own| (own, event.ts)),
                        told.as_ref(),
                    );
                }
            }
            (EventKind::PlanRevised { revision, steps, held, review, .. }, _) => {
                self.revise(revision, steps, held, *review);
            }
            (EventKind::PlanTold { steps, text, items }, _) => {
                self.reopen();
                let graph = Arc::clone(&self.graph);
                let told = steps.iter().filter_map(|id| graph.position(id.as_ref()));
                for at in told {
                    self.tell(at, items, text);
                }
            }
            (EventKind::PromptOpened(opened), Some(place)) => {
                let opening = opened.opening.clone().map(|opening| (opened.key.clone(), opening));
                self.progress.openings.extend(opening);
                let entry =
                    TapeEntry::Opened(OpenedPrompt { opening: None, ..(**opened).clone() }.into());
                self.unit_mut(place).current.tape.push(entry);
            }
            (EventKind::PlanItemsOutdated { items }, Some(place)) => {
                for place in self.places_of(place.step, items) {
                    self.unit_mut(place).begin_again_as_told();
                    self.set_state(place, StepState::Pending);
                }
            }
            (EventKind::PlanStepUndone(units) | EventKind::PlanStepRedone(units), _) => {
                if let Some(step) = self.named(&event.subject) {
                    self.mark_undone(
                        step,
                        units,
                        matches!(event.kind, EventKind::PlanStepUndone(_)),
                    );
                }
            }
            (EventKind::PlanPaused, _) => self.pause(),
            (EventKind::PlanInterrupted, _) => self.interrupt(),
            (EventKind::PlanResumed { revive, .. }, _) => self.resume(*revive),
            (EventKind::AgentMessage { .. } | EventKind::PlanResultReturned { .. }, _) => {
                self.progress.answered = true;
            }
            (EventKind::PlanCompleted { .. }, _) => self.end(PlanOutcome::Completed, event.ts),
            (EventKind::PlanFailed { .. }, _) => self.end(PlanOutcome::Failed, event.ts),
            (EventKind::QuestionAsked { ask, .. }, _) if place.is_none() || ask.holds_items() => {
                self.progress.paused |= ask.pauses_plan();
            }
            (_, Some(place)) => self.apply_to_unit(place, event),
            // Of a call that was stopped together with its attempt.
            (EventKind::LlmCalled { reply, .. }, None) => {
                self.progress.usage += reply.usage;
                self.progress.metered += reply.usage;
            }
            // Late news of an attempt that was re-run or discarded meanwhile.
            (_, None) => {}
        }
    }

    fn apply_to_unit(&mut self, place: UnitPlace, event: &Event) {
        self.unmark_if_redoing(place, &event.kind);
        let unit = self.unit_mut(place);
        if event.kind == EventKind::PlanStepStarted || unit.clock_runs() {
            unit.touch(event.ts);
        }
        let attempt = &mut unit.current;
        attempt.tape.record(&event.kind);
        let state = match &event.kind {
            EventKind::PlanStepStarted => StepState::Running,
            EventKind::PlanStepAdvanced { phase } => {
                unit.phase = *phase;
                return;
            }
            EventKind::LlmCalled { reply, .. } => {
                attempt.usage += reply.usage;
                if place.item.is_some() {
                    self.progress.steps[place.step].unit.current.usage += reply.usage;
                }
                self.progress.note_origin(&reply.origin);
                self.progress.usage += reply.usage;
                self.progress.metered += reply.usage;
                return;
            }
            EventKind::QuestionAsked { ask, .. } => {
                self.progress.paused |= ask.pauses_plan();
                StepState::Waiting
            }
            EventKind::PlanStepSuspended => unit.without_worker(),
            EventKind::ChainTimeout { .. } => StepState::Pending,
            EventKind::PlanStepListed { items, given, trial, repeats, .. } => {
                return self.list(place.step, items, repeats, (given, *trial));
            }
            EventKind::PlanStepCompleted { output, .. } => {
                attempt.output = Some(output.clone());
                attempt.output_seq = event.seq;
                StepState::Completed
            }
            EventKind::PlanStepFailed { error } => self.fail(place, error),
            EventKind::PlanStepSkipped => StepState::Skipped,
            EventKind::PlanStepDiscarded => self.discard(place),
            _ => return,
        };
        self.set_state(place, state);
        if place.item.is_some()
            && let Some(items) = self.items(place.step)
        {
            let is_at_work = items.in_flight().len() > items.count(StepState::Waiting);
            let own = &mut self.progress.steps[place.step].unit;
            own.touch(event.ts);
            own.delegate_works = is_at_work;
        }
    }

    fn list(
        &mut self,
        at: usize,
        items: &[Item],
        repeats: &[Repeat],
        terms: (&str, Option<usize>),
    ) {
        let step = &mut self.progress.steps[at];
        let said: Vec<_> = step.unit.current.tape.said().map(|(text, _)| text.clone()).collect();
        let own = step.items.get_or_insert_default();
        own.relist(items, terms, &said, step.retired_items, self.applying);
        own.repeats = repeats.into();
        own.attempt = step.unit.current.number;
        step.unit.state = StepState::Spread;
        self.requeue();
    }

    fn fail(&mut self, place: UnitPlace, error: &Text) -> StepState {
        self.unit_mut(place).current.error = Some(error.clone());
        // Its dependents could not tell that some items have never run.
        let listed = self.steps()[place.step].listed();
        let is_cut_short = listed.is_some_and(|items| items.count(StepState::Pending) > 0);
        if place.item.is_some() || is_cut_short || !self.step_spec(place.step).allow_failure {
            return StepState::Failed;
        }
        let printed = || self.unit(place).current.tape.printed().unwrap_or(error).clone();
        let output = self.output_of_items(place.step).unwrap_or_else(printed);
        let seq = self.applying;
        let attempt = &mut self.unit_mut(place).current;
        attempt.output = Some(output);
        attempt.output_seq = seq;
        StepState::Tolerated
    }

    fn discard(&mut self, place: UnitPlace) -> StepState {
        self.reopen();
        if place.item.is_some() {
            self.spread_again(place.step);
            return StepState::Discarded;
        }
        self.progress.steps[place.step].held = None;
        for place in self.items_in_flight(place.step) {
            self.unit_mut(place).begin_new_attempt();
            self.set_state(place, StepState::Pending);
        }
        StepState::Discarded
    }

    fn items_in_flight(&self, step: usize) -> Vec<UnitPlace> {
        let items = self.items(step).into_iter().flat_map(Items::in_flight);
        items.map(|&at| UnitPlace { step, item: Some(at) }).collect()
    }

    /// Its items lose their workers and questions, and keep their calls.
    pub(super) fn halt_items(&mut self, step: usize) {
        for place in self.items_in_flight(step) {
            self.set_state(place, self.unit(place).without_worker());
        }
    }

    /// A step that had failed for its items waits for them again.
    fn spread_again(&mut self, at: usize) {
        let step = &mut self.progress.steps[at];
        if step.unit.state == StepState::Failed && step.listed().is_some() {
            step.unit.current.error = None;
            self.set_state(at, StepState::Spread);
        }
    }

    /// Counts an event of a skill or peer that works for `job`.
    pub fn follow_delegate(&mut self, job: &Job, event: &Event) {
        let mut spent = Usage::default();
        if let EventKind::LlmCalled { reply, .. } = &event.kind {
            spent = reply.usage;
            self.progress.delegated += reply.usage;
            self.progress.note_origin(&reply.origin);
            self.progress.metered += reply.usage;
        }
        if let Some(place) = self.current(job) {
            self.unmark_if_redoing(place, &event.kind);
            let unit = self.unit_mut(place);
            unit.follow_delegate(event);
            // A trial's forecast is made from it.
            if place.item.is_some() {
                unit.current.usage += spent;
            }
        }
    }

    /// Changes the tape of `job` from outside, and wakes the unit if that is all it waited for.
    pub fn amend(&mut self, job: &Job, change: impl FnOnce(&mut Tape)) {
        let Some(place) = self.current(job) else { return };
        let unit = self.unit_mut(place);
        change(&mut unit.current.tape);
        if matches!(unit.state, StepState::Waiting | StepState::Delegated) {
            let state = unit.without_worker();
            self.set_state(place, state);
        }
    }

    /// The operator has allowed what `origin` asked.
    pub fn allow(&mut self, origin: &Subject, ask: &Ask) {
        let step = self.named(origin);
        if let Some((at, approval)) = step.zip(ask.of_commands()) {
            self.progress.steps[at].approved = Some(approval.fingerprint());
        }
        if let Some(at) = step
            && ask.holds_items()
        {
            if let Some(items) = &mut self.progress.steps[at].items {
                items.release();
            }
            self.review(vec![at]);
        }
        match ask {
            Ask::Review { .. } => self.progress.in_review = false,
            Ask::Trial { forecast, .. } => {
                self.progress.granted += Usage {
                    input_tokens: (forecast.tokens as f64 * FORECAST_MARGIN) as u64,
                    dollars: forecast.dollars.map(|dollars| dollars * FORECAST_MARGIN),
                    ..Usage::default()
                };
            }
            Ask::Limit { limit, .. } if ask.pauses_plan() => {
                self.progress.paused = false;
                if *limit == Limit::PlanSpend {
                    self.progress.metered = Usage::default();
                }
            }
            _ => {}
        }
    }

    pub fn pause(&mut self) {
        self.progress.paused = true;
    }

    /// No process runs the plan any more.
    pub fn interrupt(&mut self) {
        self.progress.interrupted = true;
        for step in &mut self.progress.steps {
            step.unit.delegate_works = false;
        }
        self.release_workers();
    }

    fn named(&self, subject: &Subject) -> Option<usize> {
        self.graph.position(subject.step_id.as_ref()?.as_ref())
    }

    fn clear(&mut self, steps: &[StepId], named: Option<usize>, narrowed: &Narrowed) {
        self.reopen();
        self.progress.answered = false;
        let mut has_items = false;
        for id in steps {
            let Some(at) = self.graph.position(id.as_ref()) else { continue };
            if Some(at) == named && !narrowed.items.is_empty() {
                continue;
            }
            let begin =
                if Some(at) == named { Unit::begin_new_attempt } else { Unit::begin_again_as_told };
            begin(&mut self.progress.steps[at].unit);
            self.restart(at);
            let Some(items) = &mut self.progress.steps[at].items else { continue };
            if narrowed.relisted.contains(id) {
                items.undoes_first = narrowed.undoes;
                items.kept_files = narrowed.kept_files.to_vec();
                continue;
            }
            if Some(at) == named {
                items.told.clear();
            }
            items.undoes_first = false;
            items.start_over(self.applying, begin);
            has_items = true;
        }
        if has_items {
            self.requeue();
        }
    }

    /// The step is to run anew. Any items wait for its new list.
    pub(super) fn restart(&mut self, at: usize) {
        let step = &mut self.progress.steps[at];
        step.held = None;
        step.unit.begin_new_attempt();
        self.halt_items(at);
        self.set_state(at, StepState::Pending);
    }

    fn edit(&mut self, at: usize, edit: &StepEdit) {
        let spec = &mut Arc::make_mut(&mut self.spec).steps[at];
        // A revision may have changed the step's kind since the edit was admitted.
        let Ok(edited) = edit.applied_to(spec) else { return };
        *spec = edited;
        self.progress.steps[at].edits.push(edit.clone());
    }

    /// What is particular to the step that a re-run names, or to these `items` of it.
    fn rerun(
        &mut self,
        at: usize,
        items: &[Item],
        output: Option<(&Text, Timestamp)>,
        told: Option<&Text>,
    ) {
        let mut places = vec![UnitPlace::from(at)];
        if !items.is_empty() {
            places = self.places_of(at, items);
            self.reopen_for_items(at);
            for &place in &places {
                self.unit_mut(place).begin_new_attempt();
                self.set_state(place, StepState::Pending);
            }
            if let Some(own) = &mut self.progress.steps[at].items {
                own.kept = own.kept.min(own.ended());
            }
        }
        for place in places {
            let seq = self.applying;
            let unit = self.unit_mut(place);
            if let Some(text) = told {
                unit.take_up_last_attempt();
                unit.current.tape.push(TapeEntry::Said { text: text.clone() });
            }
            if let Some((output, now)) = output {
                unit.touch(now);
                unit.current.output = Some(output.clone());
                unit.current.output_seq = seq;
                self.set_state(place, StepState::Completed);
            }
        }
    }

    /// A step that has a result gets a new attempt, with the list that it has.
    fn reopen_for_items(&mut self, at: usize) {
        let step = &mut self.progress.steps[at];
        let had_ended = step.held.as_ref().map_or(step.unit.state, |held| held.state).has_ended();
        if !had_ended || step.listed().is_none() {
            return;
        }
        let started = step.unit.current.started;
        step.unit.begin_new_attempt();
        step.unit.current.started = started;
        if let Some(items) = &mut step.items {
            items.attempt = step.unit.current.number;
            items.kept = items.ended();
        }
        match &mut step.held {
            Some(held) => held.state = StepState::Spread,
            None => self.set_state(at, StepState::Spread),
        }
    }

    pub(super) fn places_of(&self, step: usize, items: &[Item]) -> Vec<UnitPlace> {
        let id = &self.steps()[step].id;
        items.iter().filter_map(|item| self.place(id, Some(item))).collect()
    }

    fn resume(&mut self, revive: bool) {
        self.progress.interrupted = false;
        if !revive {
            return;
        }
        self.reopen();
        self.progress.paused = false;
        for step in 0..self.steps().len() {
            if !self.steps()[step].unit.state.is_settled() {
                let failed =
                    self.items(step).map(|items| items.failed().clone()).unwrap_or_default();
                for at in failed {
                    self.revive_if_failed(UnitPlace { step, item: Some(at) });
                }
                self.spread_again(step);
                self.revive_if_failed(step.into());
                self.progress.steps[step].revive_if_held();
            }
        }
    }

    fn revive_if_failed(&mut self, place: UnitPlace) {
        if self.unit(place).state == StepState::Failed {
            let attempt = &mut self.unit_mut(place).current;
            attempt.error = None;
            attempt.tape.push(TapeEntry::Revived);
            self.set_state(place, StepState::Pending);
        }
    }

    /// Of a step that has its list, the words go to these `items`, or to all that are left.
    fn tell(&mut self, step: usize, items: &[Item], text: &Text) {
        let places = match self.steps()[step].listed() {
            _ if !items.is_empty() => self.places_of(step, items),
            None => vec![step.into()],
            Some(all) => {
                let left = (0..all.list.len()).filter(|&at| !all.list[at].unit.state.is_settled());
                left.map(|at| UnitPlace { step, item: Some(at) }).collect()
            }
        };
        let own = &mut self.progress.steps[step];
        if items.is_empty()
            && own.listed().is_some()
            && let Some(all) = &mut own.items
        {
            all.told.push(text.clone());
        }
        self.spread_again(step);
        for place in places {
            self.revive_if_failed(place);
            self.unit_mut(place).current.tape.push(TapeEntry::Said { text: text.clone() });
        }
    }

    pub(super) fn reopen(&mut self) {
        self.progress.outcome = None;
        self.progress.ended = None;
    }

    fn end(&mut self, outcome: PlanOutcome, now: Timestamp) {
        self.progress.outcome = Some(outcome);
        self.progress.ended = Some(now);
        self.release_workers();
    }

    fn release_workers(&mut self) {
        for place in self.in_flight().collect::<Vec<_>>() {
            let unit = self.unit_mut(place);
            unit.delegate_works = false;
            if unit.state == StepState::Running {
                let state = unit.without_worker();
                self.set_state(place, state);
            }
        }
    }
}
