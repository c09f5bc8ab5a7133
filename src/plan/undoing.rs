//! Whose changes to files `--undo` takes back before a re-run.

use super::{Place, Plan};
use crate::protocol::{Scope, Whose};

impl Plan {
    /// A step that lists its items again is left out: it keeps the results of those that it had, and
    /// so has to keep their changes.
    pub fn undone_by(&self, named: &[usize], items: &[Place], scope: Scope) -> Whose {
        let (mut steps, narrowed) = self.clearing(named, items, scope);
        steps.retain(|step| !narrowed.relisted.contains(step));
        steps.sort_by_key(|step| items.first().is_some_and(|it| self.steps()[it.step].id != *step));
        Whose {
            id: Some(self.header.id.to_string()),
            steps: steps.iter().map(ToString::to_string).collect(),
            items: narrowed.items.iter().map(|item| item.json().to_owned()).collect(),
        }
    }
}
