//! What an undo means to a plan: whose changes `--undo` takes back before a re-run, and which units
//! have a result whose changes are gone.

use super::{Items, Plan, StepState, UnitPlace};
use reyn_protocol::{ChangeOwner, EventKind, RerunScope, StepCommand, UndoneUnits};

impl Plan {
    /// A step that lists its items again is named apart: only its new list shows which of them keep
    /// their results, and so their changes. It undoes the others itself.
    pub fn undone_by(
        &self,
        named: &[usize],
        items: &[UnitPlace],
        scope: RerunScope,
    ) -> ChangeOwner {
        let (mut steps, narrowed) = self.clearing(named, items, scope);
        steps.retain(|step| !narrowed.relisted.contains(step));
        steps.sort_by_key(|step| items.first().is_some_and(|it| self.steps()[it.step].id != *step));
        ChangeOwner {
            id: Some(self.header.id.to_string()),
            steps: steps.iter().map(ToString::to_string).collect(),
            items: narrowed.items.iter().map(|item| item.json().to_owned()).collect(),
            relisted: narrowed.relisted,
        }
    }

    /// Whether the operator has taken back its changes to files. A step with items also is undone
    /// once each that has completed is.
    pub fn is_undone(&self, place: impl Into<UnitPlace>) -> bool {
        let place = place.into();
        let items = self.steps()[place.step].listed().filter(|_| place.item.is_none());
        self.unit(place).is_undone()
            || items.is_some_and(|items| {
                let undone = items.undone().iter().map(|&at| items.list[at].unit.state);
                let completed = undone.filter(|&state| state == StepState::Completed).count();
                completed > 0 && completed == items.count(StepState::Completed)
            })
    }

    /// Whether the step, or any of its items, is undone.
    pub fn is_partly_undone(&self, step: usize) -> bool {
        let own = &self.steps()[step];
        own.unit.is_undone() || own.listed().is_some_and(|items| !items.undone().is_empty())
    }

    /// The steps that are undone, and of other steps the items that are.
    pub fn undone(&self) -> impl Iterator<Item = UnitPlace> + '_ {
        let count = if self.progress.has_undos { self.steps().len() } else { 0 };
        self.steps()[..count].iter().enumerate().flat_map(|(step, own)| {
            let is_whole = own.unit.is_undone();
            let items = own.listed().filter(|_| !is_whole).into_iter().flat_map(Items::undone);
            let items = items.map(move |&at| UnitPlace { step, item: Some(at) });
            is_whole.then_some(UnitPlace::from(step)).into_iter().chain(items)
        })
    }

    /// `a, b[x] and more`, or nothing if no unit is undone.
    pub fn names_of_undone(&self, most: usize) -> String {
        let mut undone = self.undone();
        let named: Vec<_> = undone.by_ref().take(most).map(|place| self.name(place)).collect();
        named.join(", ") + if undone.next().is_some() { " and more" } else { "" }
    }

    /// A redo takes one mark away.
    pub(super) fn mark_undone(&mut self, step: usize, units: &UndoneUnits, is_undo: bool) {
        self.progress.has_undos = true;
        let mut places = self.places_of(step, &units.items);
        if units.whole {
            places.push(step.into());
        }
        for place in places {
            // An attempt that has not begun has no changes to lose.
            let attempt = &self.unit(place).current;
            if attempt.started.is_some() {
                let undos = attempt.undos.saturating_add_signed(if is_undo { 1 } else { -1 });
                self.set_undos(place, undos);
            }
        }
        // Its rows say which items are undone.
        if self.unit(step).current.output.is_some()
            && let Some(output) = self.output_of_items(step)
        {
            let attempt = &mut self.progress.steps[step].unit.current;
            attempt.output = Some(output);
            attempt.output_seq = self.applying;
        }
    }

    /// A unit that was undone before its end may go on, and make its changes again.
    pub(super) fn unmark_if_redoing(&mut self, place: UnitPlace, event: &EventKind) {
        if !matches!(event, EventKind::ToolStarted { side_effects: true, tool, .. } if *tool != StepCommand::Check)
        {
            return;
        }
        for place in [place, place.step.into()] {
            if self.unit(place).is_undone() {
                self.set_undos(place, 0);
            }
        }
    }

    fn set_undos(&mut self, place: UnitPlace, undos: u32) {
        self.unit_mut(place).current.undos = undos;
        // That brings the index of the step's items up to date.
        if place.item.is_some() {
            self.set_state(place, self.unit(place).state);
        }
    }
}
