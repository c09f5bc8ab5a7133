//! The commands that delete work, and with it the record of its changes to files.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Admission, Ordered, plain};
use crate::Context;
use reyn_coordinator::{Order, OrderAction, SurveyedPlan};
use reyn_host::threads::blocking;
use reyn_protocol::{Job, PlanId, Prune, Refusal};
use reyn_store::Archive;
use reyn_workspace::Author;

impl Admission {
    /// Deletes the changes of the plans that are about to be pruned, of those that were discarded,
    /// and of turns that are in no conversation.
    pub(super) async fn prune(&self, prune: Prune) -> Ordered {
        let archive = self.own.archive.clone();
        let stored = blocking(move || survey(&archive, &prune)).await?;
        let now = Timestamp::now();
        let surveyed = stored.clone();
        let look = self.engine.peek(move |own| {
            let state = own.state();
            let mut kept: BTreeSet<_> = surveyed.iter().map(|plan| plan.id.clone()).collect();
            kept.extend(state.unfinished.keys().chain(state.plans.keys()).cloned());
            for plan in &own.prunable(&prune, surveyed) {
                _ = kept.remove(&plan.id);
            }
            let conversations: BTreeSet<_> = state.conversations.keys().cloned().collect();
            (kept, conversations, state.turns.keys().copied().collect::<BTreeSet<_>>())
        });
        let (kept, conversations, turns) = look.await;
        let is_gone = move |author: &Author, at: Timestamp| {
            let is_talked_of =
                author.conversation_id.as_ref().is_some_and(|id| conversations.contains(id));
            let is_open = |job: &Job| matches!(job, Job::Turn { turn } if turns.contains(turn));
            let is_needed = author.plans().any(|id| kept.contains(id))
                || author.jobs.iter().any(is_open)
                || (is_talked_of && author.plans().next().is_none());
            let days = now.duration_since(at).as_secs_f64() / 86_400.0;
            !is_needed && days >= prune.older_than_days.unwrap_or(0.0)
        };
        Ok(self.forgetting(is_gone, OrderAction::Prune(prune, stored)).await)
    }

    /// Deletes the changes of its turns, and of its plans that are gone.
    pub(super) async fn remove_conversation(&self, prefix: String) -> Ordered {
        let look = self.engine.peek(move |own| {
            let ids = own.state().plans.keys().chain(own.state().unfinished.keys());
            own.removable(&prefix)
                .map(|found| (found.id, ids.cloned().collect::<BTreeSet<PlanId>>()))
        });
        let (id, mut kept) = look.await?;
        let archive = self.own.archive.clone();
        kept.extend(blocking(move || archive.stored_plan_ids()).await);
        let action = OrderAction::RemoveConversation(id.to_string());
        let is_gone = move |author: &Author, _| {
            author.conversation_id.as_ref() == Some(&id)
                && !author.plans().any(|id| kept.contains(id))
        };
        Ok(self.forgetting(is_gone, action).await)
    }

    async fn forgetting(
        &self,
        is_gone: impl Fn(&Author, Timestamp) -> bool + Send + 'static,
        action: OrderAction,
    ) -> Order<Context> {
        let failure = self.engine.workspace.forget(is_gone).await.err();
        let note =
            failure.map(|error| format!("warning: recorded changes were not deleted: {error}"));
        Order { note: note.unwrap_or_default(), ..plain(action) }
    }
}

/// A plan that is in a newer format, or cannot be opened now, may be unfinished. Blocks.
fn survey(archive: &Archive, prune: &Prune) -> Result<Vec<SurveyedPlan>, Refusal> {
    let layout = archive.layout();
    let now = Timestamp::now();
    let mut stored = Vec::new();
    for agent in layout.agents() {
        for id in layout.plans(&agent) {
            let plan = archive.plan(&id).map_err(|error| Refusal::failed(error.to_string()))?;
            // What a crash left of a folder has no age.
            let is_wanted =
                plan.map_or(prune.older_than_days.is_none(), |plan| plan.is_due_for(prune, now));
            stored.push(SurveyedPlan { agent: agent.clone(), id, is_wanted });
        }
    }
    Ok(stored)
}
