//! What a step's new list means for the items of its last one: which run again, and whose changes
//! `retry --undo` takes back first.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Gate, Stop, Worker, named_files};
use reyn_core::plan::EarlierList;
use reyn_host::threads::blocking;
use reyn_protocol::{EventKind, Item, Job, PlanId, StepId};
use reyn_store::NamedFiles;
use reyn_workspace::{ChangeHistory, UndoError, WorkSelection};

impl Worker {
    /// Call it before the list of `items` is recorded. `given` is the fingerprint of their inputs.
    pub(super) async fn prepare_list(
        &mut self,
        items: &[Item],
        given: &str,
        earlier: Option<&EarlierList>,
    ) -> Result<(), Stop> {
        let Some(Job::Step { plan_id, step_id, attempt, .. }) = self.origin.job() else {
            return Ok(());
        };
        let items = Arc::<[Item]>::from(items);
        let mut files = self.look_at(&items).await;
        if let Some(earlier) = earlier {
            let begun: HashSet<&Item> = earlier.begun.iter().collect();
            let mut kept = Vec::new();
            if earlier.given == given {
                kept.extend(items.iter().filter(|item| begun.contains(item)).cloned());
            }
            let outdated =
                self.outdated((&plan_id, &step_id), earlier.attempt, kept.clone(), &files).await;
            if earlier.undoes_first {
                let mut kept: HashSet<&Item> = kept.iter().collect();
                for item in &outdated {
                    kept.remove(item);
                }
                let anew = items.iter().filter(|item| !kept.contains(item)).cloned().collect();
                self.undo_items(&plan_id, &step_id, anew, earlier.kept_files.clone()).await?;
                files = self.look_at(&items).await;
            }
            if !outdated.is_empty() {
                self.record(EventKind::PlanItemsOutdated { items: outdated });
            }
        }
        let archive = self.context.archive.clone();
        let recorded = earlier.map_or(0, |earlier| earlier.attempt);
        let keep = move || {
            if items.iter().all(|item| named_files::names_in(item).is_empty()) {
                return Ok(());
            }
            archive.keep_named_files((&plan_id, &step_id), attempt, recorded, &files)
        };
        let kept = blocking(keep).await;
        kept.map_err(|error| Stop::failed(format!("cannot record its items' files: {error}")))
    }

    async fn look_at(&self, items: &Arc<[Item]>) -> Arc<NamedFiles> {
        let root = self.context.config.project.root();
        let items = Arc::clone(items);
        Arc::new(blocking(move || named_files::look_at(&root, &items)).await)
    }

    /// Those of `items` whose files others have changed since the list of `attempt`.
    async fn outdated(
        &self,
        (plan, step): (&PlanId, &StepId),
        attempt: u32,
        items: Vec<Item>,
        now: &Arc<NamedFiles>,
    ) -> Vec<Item> {
        let archive = self.context.archive.clone();
        let listed_by = (plan.clone(), step.clone());
        let then = blocking(move || archive.named_files(&listed_by.0, &listed_by.1, attempt)).await;
        let Some(then) = then else { return Vec::new() };
        let whole_plan =
            WorkSelection::Plan { id: plan.clone(), steps: Vec::new(), items: Vec::new() };
        let project = self.context.config.project.clone();
        let now = Arc::clone(now);
        blocking(move || {
            let edits =
                ChangeHistory::read(&project).unwrap_or_default().edits(&whole_plan, then.seen);
            named_files::changed_by_others(&project.root(), &items, [&then, &now], &edits)
        })
        .await
    }

    async fn undo_items(
        &mut self,
        plan: &PlanId,
        step: &StepId,
        items: Vec<Item>,
        kept_files: Vec<String>,
    ) -> Result<(), Stop> {
        // A selection without items would be the whole step.
        if items.is_empty() {
            return Ok(());
        }
        self.pass(Gate::Action).await;
        let Some(tracker) = &self.line.tracker else { return Ok(()) };
        let selection = WorkSelection::Plan { id: plan.clone(), steps: vec![step.clone()], items };
        match tracker.workspace.undo(selection, kept_files).await {
            Ok(undone) => self.record(EventKind::ChangesUndone { text: undone.summary.into() }),
            Err(UndoError::Nothing(_)) => {}
            Err(error) => {
                return Err(Stop::failed(format!(
                    "the items that run again could not be undone first: {error}. \
                     `plan retry {plan} {step}` runs them on top of their old changes"
                )));
            }
        }
        Ok(())
    }
}
