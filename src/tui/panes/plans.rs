//! The plans pane: which rows there are, which are in view, and which is selected.

use crate::target::Target;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::Border;
use super::failures::Failures;
use super::item_rows;
use super::plan_rows::ONE_ROW;
use super::plan_rows::PlanRows;
use crate::scene::Scene;
use crate::text::{Document, Reader, Row, put, span};
use crate::theme::{ACCENT, CHOSEN, DIM, GOOD, HEADING, PLAIN};
use reyn_core::plan::{Lanes, Plan, PlanOutcome, StepState, UnitPlace};
use reyn_core::state::State;
use reyn_protocol::{PlanId, PlanSpec, StepId, text};

#[derive(Default)]
pub struct PlansPane {
    /// Until the operator moves the selection, it is on the newest plan.
    pub chosen: Option<Target>,
    /// The operator's own folding, over the default.
    unfolded: HashMap<PlanId, bool>,
    /// The steps whose items are shown.
    opened: HashSet<(PlanId, StepId)>,
    /// With the steps that they were drawn for.
    lanes: HashMap<PlanId, (Arc<PlanSpec>, Lanes)>,
    failures: HashMap<PlanId, Failures>,
    top: usize,
    area: Rect,
    /// What each row of the last frame belongs to.
    shown: Vec<Target>,
}

/// `plan` counts in [`PlansPane::listed`].
#[derive(Clone, Copy, PartialEq)]
struct Slot {
    plan: usize,
    part: Part,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Title,
    /// This row of the causes of its failures.
    Cause(usize),
    /// Stands for this many settled steps.
    Skipped(usize),
    Step(usize),
    Item(usize, usize),
    /// How far a step's items have got.
    Progress(usize),
    Detail {
        step: usize,
        line: usize,
        lines: usize,
    },
}

impl Part {
    fn place(self) -> Option<UnitPlace> {
        match self {
            Self::Title | Self::Cause(_) | Self::Skipped(_) => None,
            Self::Step(step) | Self::Progress(step) | Self::Detail { step, .. } => {
                Some(step.into())
            }
            Self::Item(step, item) => Some(UnitPlace { step, item: Some(item) }),
        }
    }
}

impl PlansPane {
    /// The unfinished and recent plans, newest first.
    fn listed<'a>(&self, state: &'a State) -> Vec<&'a Plan> {
        let is_listed = |id: &PlanId| {
            state.unfinished.contains_key(id)
                || state.recent.contains(id)
                || self.chosen.as_ref().is_some_and(|chosen| chosen.plan == *id)
        };
        let mut plans: Vec<_> = state.plans.values().filter(|p| is_listed(&p.header.id)).collect();
        plans.sort_by_key(|plan| Reverse(plan.header.created));
        plans
    }

    pub fn selected(&self, state: &State) -> Option<Target> {
        let own_plan = |chosen: Target| Some(Target::of(state.plans.get(&chosen.plan)?, None));
        let chosen = self
            .chosen
            .clone()
            .and_then(|own| if own.exists(state) { Some(own) } else { own_plan(own) });
        chosen.or_else(|| Some(Target::of(self.listed(state).first()?, None)))
    }

    pub fn select(&mut self, target: Target) {
        if target.step.is_some() {
            self.unfolded.insert(target.plan.clone(), true);
        }
        self.opened.extend(
            target.item.as_ref().and(target.step.clone()).map(|step| (target.plan.clone(), step)),
        );
        self.chosen = Some(target);
    }

    pub fn forget(&mut self, plan: &PlanId) {
        self.chosen.take_if(|chosen| chosen.plan == *plan);
        self.unfolded.remove(plan);
        self.opened.retain(|(own, _)| own != plan);
        self.lanes.remove(plan);
        self.failures.remove(plan);
    }

    pub fn fold(&mut self, state: &State, folded: bool) {
        let Some(target) = self.selected(state) else { return };
        let plan = &state.plans[&target.plan];
        let listing =
            target.place(plan).map(|place| place.step).filter(|&step| plan.items(step).is_some());
        let key = |step: usize| (target.plan.clone(), plan.steps()[step].id.clone());
        match listing {
            Some(step) if !folded => drop(self.opened.insert(key(step))),
            Some(step) if self.opened.remove(&key(step)) => {
                self.chosen = Some(Target::of(plan, Some(step.into())));
            }
            _ => {
                self.unfolded.insert(target.plan.clone(), !folded);
                for chosen in self.chosen.iter_mut().filter(|_| folded) {
                    *chosen = Target::of(plan, None);
                }
            }
        }
    }

    pub fn page(&self) -> isize {
        (self.area.height as isize - 1).max(1)
    }

    /// Moving up from the first row gives the selection back to the newest plan.
    pub fn move_by(&mut self, state: &State, rows: isize) {
        let plans = self.listed(state);
        let mut slots = self.slots(&plans, 0);
        slots.retain(|slot| matches!(slot.part, Part::Title | Part::Step(_) | Part::Item(..)));
        let Some(from) = self.position(state, &plans, &slots) else { return };
        let slot = slots[from.saturating_add_signed(rows).min(slots.len() - 1)];
        let target = Target::of(plans[slot.plan], slot.part.place());
        self.chosen = (from > 0 || rows > 0).then_some(target);
    }

    /// Selects the row on line `y`. Gives whether it was selected already.
    pub fn click(&mut self, y: u16) -> bool {
        let line = y.checked_sub(self.area.y).and_then(|line| self.shown.get(usize::from(line)));
        line.is_some_and(|target| self.chosen.replace(target.clone()).as_ref() == Some(target))
    }

    fn position(&self, state: &State, plans: &[&Plan], slots: &[Slot]) -> Option<usize> {
        let selected = self.selected(state)?;
        let plan = plans.iter().position(|plan| plan.header.id == selected.plan)?;
        let part = selected.place(plans[plan]).map_or(Part::Title, |UnitPlace { step, item }| {
            item.map_or(Part::Step(step), |item| Part::Item(step, item))
        });
        slots.iter().position(|slot| *slot == Slot { plan, part })
    }

    /// A completed plan folds away once there is a newer one.
    fn is_unfolded(&self, at: usize, plan: &Plan) -> bool {
        let id = &plan.header.id;
        let holds_selection =
            self.chosen.as_ref().is_some_and(|c| c.plan == *id && c.step.is_some());
        let by_default = at == 0 || plan.progress().outcome != Some(PlanOutcome::Completed);
        holds_selection || self.unfolded.get(id).copied().unwrap_or(by_default)
    }

    /// What a row has beside the selection's mark.
    fn room(&self) -> usize {
        usize::from(self.area.width).saturating_sub(1)
    }

    /// Every row, with `lines` rows under each step that has something to show.
    fn slots(&mut self, plans: &[&Plan], lines: usize) -> Vec<Slot> {
        let (mut slots, room) = (Vec::new(), self.room());
        for (at, plan) in plans.iter().enumerate() {
            let unfolded = self.is_unfolded(at, plan);
            let id = &plan.header.id;
            if self.lanes.get(id).is_none_or(|(spec, _)| !Arc::ptr_eq(spec, plan.spec())) {
                self.lanes.insert(id.clone(), (plan.spec().clone(), Lanes::new(plan.graph())));
                self.failures.remove(id);
            }
            let lanes = &self.lanes[id].1;
            let mut push = |part| slots.push(Slot { plan: at, part });
            push(Part::Title);
            let failures = self.failures.entry(plan.header.id.clone()).or_default();
            if unfolded {
                failures.refresh(plan, room);
                for row in 0..failures.rows.len() {
                    push(Part::Cause(row));
                }
            }
            for &step in lanes.order.iter().take_while(|_| unfolded) {
                push(Part::Step(step));
                let own = &plan.steps()[step];
                if let Some(items) = own.listed() {
                    if own.unit.state == StepState::Spread && room < ONE_ROW {
                        push(Part::Progress(step));
                    }
                    if self.opened.contains(&(id.clone(), own.id.clone())) {
                        for item in item_rows::order(items) {
                            push(Part::Item(step, item));
                        }
                    }
                    continue;
                }
                let lines = match own.unit.state {
                    StepState::Running => lines,
                    StepState::Failed | StepState::Tolerated if failures.letter(step).is_none() => {
                        lines.clamp(1, 2)
                    }
                    StepState::Waiting | StepState::Delegated => 1,
                    _ => 0,
                };
                for line in 0..lines {
                    push(Part::Detail { step, line, lines });
                }
            }
        }
        slots
    }

    /// The rows, with as much output under running steps as there is room for.
    fn fitted(&mut self, plans: &[&Plan]) -> Vec<Slot> {
        let height = usize::from(self.area.height);
        let running: usize = plans.iter().map(|plan| plan.count(StepState::Running)).sum();
        let unfinished = plans.iter().filter(|plan| plan.unsettled() > 0);
        let needed: usize = unfinished.map(|plan| plan.steps().len() + 1).sum();
        let lines = (height.saturating_sub(needed) / running.max(1)).min(3);
        let mut slots = self.slots(plans, lines.max(usize::from(running * 3 <= height)));

        // Left alone, a long plan keeps its working edge in view.
        let first_plan = slots.iter().take_while(|slot| slot.plan == 0).count();
        if self.chosen.is_none() && first_plan > height {
            let is_settled =
                |place: UnitPlace| place.item.is_none() && plans[0].unit(place).state.is_settled();
            let start =
                slots[..first_plan].iter().take_while(|slot| slot.part.place().is_none()).count();
            let steps = slots[start..first_plan].iter();
            let settled =
                steps.take_while(|slot| slot.part.place().is_some_and(is_settled)).count();
            let skipped = settled.min(first_plan - height + 1);
            if skipped > 1 {
                slots.splice(
                    start..start + skipped,
                    [Slot { plan: 0, part: Part::Skipped(skipped) }],
                );
            }
        }
        slots
    }

    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        scene: &Scene,
        focused: bool,
        zoom: bool,
    ) {
        let plans = self.listed(&scene.state);
        let inner = area.inner(ratatui::layout::Margin::new(1, 1));
        self.area = Rect { width: inner.width.saturating_sub(1), ..inner };
        let (slots, height) = (self.fitted(&plans), usize::from(inner.height));
        let selected = self.position(&scene.state, &plans, &slots).unwrap_or(0);
        self.top = self.top.min(slots.len().saturating_sub(height)).min(selected.saturating_sub(1));
        self.top = self.top.max((selected + 2).min(slots.len()).saturating_sub(height));

        let below = slots.len().saturating_sub(self.top + height);
        let hidden = [("↑", self.top), ("↓", below)].into_iter().filter(|(_, rows)| *rows > 0);
        let hidden: Vec<_> = hidden.map(|(arrow, rows)| format!("{arrow} {rows} more")).collect();
        let corner = vec![span(hidden.join(" · "), DIM)];
        let note =
            if zoom && !plans.is_empty() { "timeline · ■ critical path" } else { "" }.to_owned();
        let padded = Border { title: "Plans", focused, note, corner }.draw(buffer, area);
        if plans.is_empty() {
            Reader::from_top(empty()).draw(buffer, padded, &scene.painter);
        }

        self.shown.clear();
        let room = self.room();
        let mut rows: Option<PlanRows> = None;
        for (at, &slot) in slots.iter().enumerate().skip(self.top).take(height) {
            let plan = plans[slot.plan];
            rows.take_if(|rows| rows.plan.header.id != plan.header.id);
            let (lanes, failures) =
                (&self.lanes[&plan.header.id].1, &self.failures[&plan.header.id]);
            let rows = rows.get_or_insert_with(|| PlanRows::new(plan, lanes, scene, room, zoom));
            // The top row always names its plan.
            let part = if at == self.top && at != selected { Part::Title } else { slot.part };
            let (mark, id_style) = match (at == selected, focused) {
                (true, true) => (span("›", HEADING), CHOSEN),
                (true, false) => (span("›", DIM), ACCENT),
                (false, _) => (span(" ", PLAIN), ACCENT),
            };
            let row: Row = match part {
                Part::Title => rows.title(self.is_unfolded(slot.plan, plan), id_style),
                Part::Cause(row) => failures.rows[row].clone(),
                Part::Skipped(steps) => {
                    vec![span("  ✓ ", GOOD), span(text::counted(steps, "step"), DIM)]
                }
                Part::Step(step) => {
                    let is_open = self
                        .opened
                        .contains(&(plan.header.id.clone(), plan.steps()[step].id.clone()));
                    rows.step(step, id_style, failures.letter(step), is_open)
                }
                Part::Progress(step) => rows.progress_below(step),
                Part::Item(step, item) => {
                    let place = UnitPlace { step, item: Some(item) };
                    rows.item(place, id_style, failures.letter(place))
                }
                Part::Detail { step, line, lines } => rows.detail(step, line, lines),
            };
            put(buffer, self.area, at - self.top, &[vec![mark], row].concat());
            self.shown.push(Target::of(plan, part.place()));
        }
    }
}

fn empty() -> Vec<Document> {
    let advice = "Ask for something of several steps, or use\n  /plan new GOAL\n  /plan run FILE";
    vec![Document::plain("No plans yet.", PLAIN).spaced(), Document::plain(advice, DIM)]
}
