//! What a re-run would do, worked out before the operator commits to it.

use super::{Plan, StepState};
use crate::protocol::{Scope, Usage};
use crate::tape::Entry;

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
    pub fn cleared_by(&self, steps: &[usize], scope: Scope) -> Vec<usize> {
        match scope {
            Scope::From => self
                .graph()
                .with_dependents(steps.iter().flat_map(|&step| step..self.steps().len())),
            Scope::Only => self.graph().with_dependents(steps.iter().copied()),
        }
    }

    pub fn preview(&self, steps: &[usize], scope: Scope) -> Preview {
        let cleared = self.cleared_by(steps, scope);
        let attempts = || cleared.iter().map(|&at| (at, &self.steps()[at].unit.current));
        let kept = (0..self.steps().len()).filter(|at| {
            self.steps()[*at].unit.state == StepState::Completed
                && cleared.binary_search(at).is_err()
        });
        let side_effects = attempts().flat_map(|(at, attempt)| {
            attempt.tape.entries().iter().filter_map(move |entry| match entry {
                Entry::Intent { tool, action, side_effects: true, .. } => {
                    Some((at, format!("{tool} {action}")))
                }
                Entry::Child { child, .. } => Some((at, format!("whatever {child} did"))),
                _ => None,
            })
        });
        Preview {
            kept: kept.collect(),
            side_effects: side_effects.collect(),
            usage: attempts().map(|(_, attempt)| attempt.usage).sum(),
            duration_ms: attempts().map(|(_, attempt)| attempt.duration_ms).sum(),
            cleared,
        }
    }
}
