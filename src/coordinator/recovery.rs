//! What an earlier process left behind, and what this one leaves for the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::orders::OrderOutcome;
use super::{ChainSettings, Coordinator};
use reyn_core::plan::StepState;
use reyn_core::state::{FoundPlan, PlanStatus, TurnState, UnreadablePlan};
use reyn_protocol::{ChainId, ConversationId, EventKind, Subject, text};

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    /// Records that nothing has a worker.
    pub(super) fn interrupt_all(&mut self) {
        let plans = self
            .open_plans()
            .filter(|plan| {
                plan.count_units(StepState::Running) > 0
                    || self.state.status(plan) == PlanStatus::Running
            })
            .map(|plan| (Subject::plan(&plan.header), EventKind::PlanInterrupted));
        let turns = self.state.turns.values().filter_map(|turn| {
            let ending = match (&turn.conversation_id, &turn.from) {
                // Unattended work goes on only when it is named, and a message cannot be.
                (None, None) => {
                    EventKind::TurnStopped { reason: "Interrupted while unattended".into() }
                }
                _ if turn.phase == TurnState::Running => EventKind::TurnSuspended,
                _ => return None,
            };
            Some((turn.subject(), ending))
        });
        for (subject, kind) in plans.chain(turns).collect::<Vec<_>>() {
            self.record(subject, kind);
        }
    }

    /// The chains that have a turn or plan to finish, and whether each is unattended.
    pub fn open_chains(&self) -> BTreeMap<ChainId, bool> {
        let plans = self.state.unfinished.values().map(|plan| (&plan.root, plan.unattended));
        let turns =
            self.state.turns.values().map(|turn| (&turn.root, turn.conversation_id.is_none()));
        plans.chain(turns).map(|(root, is_unattended)| (root.clone(), is_unattended)).collect()
    }

    /// Someone who has stopped a message with a signal may take it to be over.
    pub(super) fn note_on_interrupted(&self, conversation: &ConversationId) -> Option<String> {
        let turn = self.state.turns.values().find(|turn| {
            turn.conversation_id.as_ref() == Some(conversation)
                && (turn.phase == TurnState::Queued && turn.from.is_none())
                && !self.awake.contains_key(&turn.root)
        })?;
        Some(format!(
            "the message {:?} was interrupted; it goes on at `reyn plan resume`, or in the next console",
            text::one_line(&turn.text, 60)
        ))
    }

    /// Lets go of their settings, and so of their keys and servers.
    pub(super) fn let_ended_chains_sleep(&mut self) {
        let plans = self.state.unfinished.values().map(|header| &header.root);
        let open: BTreeSet<_> =
            plans.chain(self.state.turns.values().map(|turn| &turn.root)).collect();
        self.awake.retain(|root, _| open.contains(root));
    }

    /// Applies each chain's own resume policy.
    pub(super) fn recover(&mut self, contexts: &BTreeMap<ChainId, Arc<C>>) -> OrderOutcome {
        let endings = self.state.unfinished.values().filter_map(|header| {
            let (id, settings) = (&header.id, (**contexts.get(&header.root)?).as_ref());
            let is_interrupted = |plan| self.state.status(plan) == PlanStatus::Interrupted;
            let ending = match self.unreadable.get(id) {
                Some(cause @ UnreadablePlan::Decomposition(_)) => {
                    EventKind::PlanAborted { reason: format!("{cause}. Please ask again").into() }
                }
                Some(cause) => {
                    EventKind::Notice { text: FoundPlan::refusal(id, cause).message.into() }
                }
                None if settings.discards_interrupted
                    && self.state.plans.get(id).is_some_and(is_interrupted) =>
                {
                    let reason =
                        "it was interrupted, and plan_resume.default is discard. Please ask again";
                    EventKind::PlanAborted { reason: reason.into() }
                }
                None => return None,
            };
            Some((Subject::plan(header), ending))
        });
        for (subject, ending) in endings.collect::<Vec<_>>() {
            self.record(subject, ending);
        }
        self.unreadable.retain(|id, _| self.state.unfinished.contains_key(id));
        OrderOutcome { roots: contexts.keys().cloned().collect(), ..OrderOutcome::default() }
    }
}
