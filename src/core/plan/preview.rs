//! What a re-run would do, worked out before the operator commits to it.

use std::collections::HashSet;

use serde_json::json;

use super::output::OutputSchema;
use super::{Plan, StepState, UnitPlace};
use crate::tape::TapeEntry;
use reyn_protocol::{Narrowed, Refusal, RerunScope, StepId, Text, Usage};

const ITEMS_EFFECTS: usize = 50;

/// Steps are given by position.
#[derive(Debug, Clone, PartialEq)]
pub struct Preview {
    /// Completed steps whose results stay.
    pub kept: Vec<usize>,
    pub cleared: Vec<usize>,
    /// What the cleared steps did to the world last time, and may do again.
    pub side_effects: Vec<(usize, String)>,
    /// What the cleared steps cost last time.
    pub usage: Usage,
    pub duration_ms: u64,
}

impl Plan {
    /// The steps that a re-run of `steps` clears, in plan order.
    pub fn cleared_by(&self, steps: &[usize], scope: RerunScope) -> Vec<usize> {
        match scope {
            RerunScope::From => self
                .graph()
                .with_dependents(steps.iter().flat_map(|&step| step..self.steps().len())),
            RerunScope::Only => self.graph().with_dependents(steps.iter().copied()),
        }
    }

    /// The steps that a re-run names, of which there is at least one, and any items of it.
    pub fn find_rerun(
        &self,
        steps: &[String],
        items: &[String],
    ) -> Result<(Vec<usize>, Vec<UnitPlace>), Refusal> {
        match (steps, items) {
            ([], []) => Err(Refusal::invalid("name a step")),
            (_, []) => Ok((self.find_steps(steps)?, Vec::new())),
            ([] | [_], _) => {
                let places = self.find_places(steps.first().map(String::as_str), items)?;
                Ok((vec![places[0].step], places))
            }
            _ => Err(Refusal::invalid("--item goes with one step")),
        }
    }

    /// What the event of a re-run says. Steps with items that only depend on the `named` ones keep
    /// the items that they list again.
    pub fn clearing(
        &self,
        named: &[usize],
        items: &[UnitPlace],
        scope: RerunScope,
    ) -> (Vec<StepId>, Narrowed) {
        let cleared = self.cleared_by(named, scope);
        let relists = |at: &usize| {
            scope == RerunScope::Only && self.items(*at).is_some() && !named.contains(at)
        };
        let relisted: Vec<_> = cleared.iter().copied().filter(relists).collect();
        let items = items.iter().filter_map(|&place| self.item(place).cloned()).collect();
        (
            self.ids(&cleared),
            Narrowed { items, relisted: self.ids(&relisted), ..Narrowed::default() },
        )
    }

    /// The operator's own `output` for a step or its item, if it fits the step's schema.
    pub fn fitting(&self, step: usize, of_item: bool, output: Text) -> Result<Text, Refusal> {
        let spec = self.step_spec(step);
        let schema = match spec.schema.as_deref() {
            _ if spec.for_each.is_some() && !of_item => &json!({"type": "array"}),
            Some(schema) => schema,
            None => return Ok(output),
        };
        let read = OutputSchema::new(schema).and_then(|schema| schema.read(&output));
        read.map_err(|fault| {
            Refusal::invalid(format!("that does not fit the output of {}: {fault}", spec.id))
        })
    }

    /// `items` narrow it, where they are those of the one step that is named.
    pub fn preview(&self, steps: &[usize], items: &[UnitPlace], scope: RerunScope) -> Preview {
        let cleared = self.cleared_by(steps, scope);
        let is_narrowed = |step: usize| items.first().is_some_and(|place| place.step == step);
        let whole = cleared.iter().copied().filter(|&step| !is_narrowed(step));
        let attempts = || {
            whole
                .clone()
                .map(UnitPlace::from)
                .chain(items.iter().copied())
                .map(|place| &self.unit(place).current)
        };
        // Items that were kept have cost nothing in their step's last attempt.
        let cost = |step: usize| match self.items(step) {
            Some(items) => items.list.iter().map(|own| own.unit.current.usage).sum(),
            None => self.unit(step).current.usage,
        };
        let of_items = items.iter().map(|&place| self.unit(place).current.usage);
        let kept = (0..self.steps().len()).filter(|at| {
            self.steps()[*at].unit.state == StepState::Completed
                && cleared.binary_search(at).is_err()
        });
        let units = whole.clone().flat_map(|step| {
            let items = (0..self.items(step).map_or(0, |items| items.list.len())).map(Some);
            [None].into_iter().chain(items).map(move |item| UnitPlace { step, item })
        });
        let effects = units.chain(items.iter().copied()).flat_map(|place| {
            self.unit(place).current.tape.entries().iter().filter_map(move |entry| match entry {
                TapeEntry::Intent { tool, action, side_effects: true, .. } => {
                    Some((place, format!("{tool} {action}")))
                }
                TapeEntry::Child { child, .. } => Some((place, format!("whatever {child} did"))),
                _ => None,
            })
        });
        // Items mostly do the same as each other.
        let mut seen = HashSet::new();
        let effects = effects.filter(|(place, effect)| {
            place.item.is_none() || (seen.len() < ITEMS_EFFECTS && seen.insert(effect.clone()))
        });
        Preview {
            kept: kept.collect(),
            side_effects: effects.map(|(place, effect)| (place.step, effect)).collect(),
            usage: whole.clone().map(cost).chain(of_items).sum(),
            duration_ms: attempts().map(|attempt| attempt.duration_ms).sum(),
            cleared: cleared.clone(),
        }
    }
}
