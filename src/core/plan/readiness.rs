//! Keeps a plan's queue up to date as its units change, and reads it.

use super::queue::{Lane, Queue};
use super::step::StepBehindRevision;
use super::{Items, Plan, StepState, UnitPlace};
use reyn_protocol::Phase;
use reyn_protocol::StepSpec;

impl Plan {
    /// Of steps.
    pub fn count(&self, state: StepState) -> usize {
        self.queue.steps[state as usize]
    }

    /// Of steps and items.
    pub fn count_units(&self, state: StepState) -> usize {
        self.count(state) + self.queue.items[state as usize]
    }

    /// Steps that dependents would still have to wait for.
    pub fn unsettled(&self) -> usize {
        let settled =
            [StepState::Completed, StepState::Tolerated, StepState::Skipped, StepState::Discarded];
        self.steps().len() - settled.into_iter().map(|state| self.count(state)).sum::<usize>()
    }

    /// The steps that could start, or of which an item could.
    pub fn ready(&self) -> impl Iterator<Item = usize> + '_ {
        self.queue.lanes.values().flat_map(|line| line.ready.iter().copied())
    }

    /// Whether something could start with no help from the operator or from other work.
    pub fn could_start(&self) -> bool {
        let is_free = |items: &Items| {
            items.count(StepState::Delegated) == 0 && items.next(usize::MAX).is_some()
        };
        self.ready().any(|step| self.steps()[step].listed().is_none_or(is_free))
    }

    /// The steps whose items are at work.
    pub fn spread(&self) -> impl Iterator<Item = usize> + '_ {
        self.queue.spread.iter().copied()
    }

    /// Each lane that it uses, and how many of its units are running there.
    pub fn lanes(&self) -> impl Iterator<Item = (&Lane, usize)> {
        self.queue.lanes.iter().map(|(lane, line)| (lane, line.running))
    }

    /// The unit to start next in a lane that holds `room` in all.
    pub fn next_in(
        &self,
        lane: &Lane,
        room: usize,
        may_start: impl Fn(&StepSpec) -> bool,
    ) -> Option<UnitPlace> {
        let ready = self.queue.lanes.get(lane)?.ready.iter();
        ready.filter(|&&step| may_start(self.step_spec(step))).find_map(|&step| {
            let own = &self.steps()[step];
            let (Some(items), StepState::Spread) = (&own.items, own.unit.state) else {
                return Some(step.into());
            };
            let most = self.step_spec(step).parallel.map_or(room, |most| most as usize);
            Some(UnitPlace { step, item: Some(items.next(most)?) })
        })
    }

    /// The steps and items that are running, waiting or delegated.
    pub fn in_flight(&self) -> impl Iterator<Item = UnitPlace> + '_ {
        self.steps().iter().enumerate().flat_map(|(step, own)| {
            let items = own.items.iter().flat_map(|items| items.in_flight()).map(|&at| Some(at));
            let own = own.unit.state.is_in_flight().then_some(None);
            own.into_iter().chain(items).map(move |item| UnitPlace { step, item })
        })
    }

    /// Whether steps are left that nothing will ever start, because others have failed.
    pub fn is_stuck(&self) -> bool {
        let alive =
            [StepState::Running, StepState::Waiting, StepState::Delegated, StepState::Spread];
        self.unsettled() > 0
            && self.ready().next().is_none()
            && alive.into_iter().all(|state| self.count(state) == 0)
    }

    /// After any change that did not go through [`Self::set_state`].
    pub(super) fn requeue(&mut self) {
        self.queue = Queue::default();
        for (at, (step, spec)) in self.progress.steps.iter().zip(&self.spec.steps).enumerate() {
            let Queue { lanes, steps, items, spread } = &mut self.queue;
            steps[step.unit.state as usize] += 1;
            if step.unit.state == StepState::Spread {
                spread.insert(at);
            }
            let of_items = |state| step.items.as_ref().map_or(0, |own| own.count(state));
            for state in
                [StepState::Running, StepState::Waiting, StepState::Delegated, StepState::Failed]
            {
                items[state as usize] += of_items(state);
            }
            let running =
                usize::from(step.unit.state == StepState::Running) + of_items(StepState::Running);
            lanes.entry(Lane::of(spec)).or_default().running += running;
        }
        self.review((0..self.steps().len()).collect());
    }

    pub(super) fn set_state(&mut self, place: impl Into<UnitPlace>, state: StepState) {
        let place = place.into();
        let affected = self.move_to(place, state);
        self.review(affected);
    }

    /// Gives the steps that may have become ready, or ceased to be.
    fn move_to(&mut self, UnitPlace { step: at, item }: UnitPlace, state: StepState) -> Vec<usize> {
        let unit = self.unit_mut(UnitPlace { step: at, item });
        if unit.state != state {
            unit.phase = Phase::Working;
        }
        let step = &mut self.progress.steps[at];
        let queue = &mut self.queue;
        let (before, counts) = match item.zip(step.items.as_mut()) {
            Some((item, items)) => (items.set_state(item, state, self.applying), &mut queue.items),
            None => (std::mem::replace(&mut step.unit.state, state), &mut queue.steps),
        };
        // Of items, only those in flight and the failed are counted for the whole plan.
        let is_counted = |state: &StepState| {
            item.is_none() || state.is_in_flight() || *state == StepState::Failed
        };
        if is_counted(&before) {
            counts[before as usize] -= 1;
        }
        if is_counted(&state) {
            counts[state as usize] += 1;
        }
        let line = queue.lanes.entry(Lane::of(&self.spec.steps[at])).or_default();
        line.running = line.running + usize::from(state == StepState::Running)
            - usize::from(before == StepState::Running);
        let mut affected = vec![at];
        if item.is_none() {
            _ = if state == StepState::Spread {
                queue.spread.insert(at)
            } else {
                queue.spread.remove(&at)
            };
            if before.is_settled() != state.is_settled() {
                affected.extend(self.graph.dependents(at));
            }
        }
        affected
    }

    /// Brings the readiness of `steps` up to date, and lets those go that were held for their inputs.
    pub(super) fn review(&mut self, mut steps: Vec<usize>) {
        while let Some(at) = steps.pop() {
            let all = &self.progress.steps;
            // Backwards, because the last dependency of a wide join tends to end last.
            let is_free = || {
                self.graph.dependencies(at).iter().rev().all(|&on| all[on].unit.state.is_settled())
            };
            let is_ready = match all[at].unit.state {
                StepState::Pending => is_free(),
                StepState::Spread => {
                    all[at].items.as_ref().is_some_and(|items| items.first_pending().is_some())
                }
                _ => false,
            };
            if let Some(held) = self.progress.steps[at].held.take_if(|_| is_ready) {
                let state = self.after_hold(at, &held);
                steps.extend(self.move_to(at.into(), state));
                continue;
            }
            let ready =
                &mut self.queue.lanes.entry(Lane::of(&self.spec.steps[at])).or_default().ready;
            _ = if is_ready { ready.insert(at) } else { ready.remove(&at) };
        }
    }

    fn after_hold(&mut self, at: usize, held: &StepBehindRevision) -> StepState {
        let is_equal = self.inputs_of(at) == held.inputs;
        let unit = &mut self.progress.steps[at].unit;
        match held.state {
            _ if !is_equal => {
                unit.begin_again_as_told();
                StepState::Pending
            }
            StepState::Pending | StepState::Running | StepState::Waiting | StepState::Delegated => {
                unit.without_worker()
            }
            state => {
                unit.replayed = state == StepState::Completed;
                state
            }
        }
    }
}
