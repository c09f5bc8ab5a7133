//! The operator's commands, once the engine's admission has looked up all that they need from
//! outside. Each is checked whole against the state before it records anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{ChainSettings, ClientId, Coordinator, Effect};
use reyn_core::link::{FollowedWork, Receipt};
use reyn_core::plan::Plan;
use reyn_core::state::FoundPlan;
use reyn_protocol::{
    AgentName, Answer, ChainId, ConversationId, EventKind, PlanId, Prune, QuestionId, Refusal,
    Rerun, Revision, RoutingMode, StepId, Subject, Text, UndoneUnits, text,
};

pub struct Order<C> {
    pub action: OrderAction,
    /// What each chain runs with, should the action wake it. One that is left out stays as it is.
    pub contexts: BTreeMap<ChainId, Arc<C>>,
    /// For the operator, before whatever the action has to say.
    pub note: String,
}

pub enum OrderAction {
    Send {
        root: ChainId,
        agent: AgentName,
        /// The current one if it is not given, and none for unattended work.
        conversation: Option<ConversationId>,
        text: Text,
        mode: RoutingMode,
        /// It may join a turn that is using tools.
        joins: bool,
    },
    /// Its header's conversation is as for `Send`.
    RunPlan(Box<Plan>),
    StopTurn(ConversationId),
    NewConversation(AgentName),
    ResumeConversation(String),
    RemoveConversation(String),
    /// Applies the resume policy to the chains in `contexts`, and wakes them.
    Recover,
    /// Wakes the chains in `contexts`.
    Continue,
    Follow(BTreeSet<ChainId>),
    Control(PlanId, PlanControl),
    Prune(Prune, Vec<SurveyedPlan>),
    Answer(QuestionId, Answer),
    /// Something that admission has done already.
    Record(Box<(Subject, EventKind)>),
}

pub enum PlanControl {
    Resume,
    Rerun {
        steps: Vec<String>,
        items: Vec<String>,
        rerun: Rerun,
        /// What it clears has been undone, and the items that then run again are to be, but for these files.
        undoes: Option<Vec<String>>,
    },
    /// Admission has undone or redone the changes of these steps.
    MarkUndone {
        steps: Vec<(StepId, UndoneUnits)>,
        is_redone: bool,
    },
    Tell {
        step: Option<String>,
        items: Vec<String>,
        text: Text,
    },
    Revise {
        revision: Revision,
        review: bool,
        /// The chain of the message that asks for it.
        by: Option<ChainId>,
    },
    Pause,
    Discard,
    /// With `wakes`, the rest of the plan goes on even if nothing ran it.
    DiscardStep {
        step: Option<String>,
        items: Vec<String>,
        wakes: bool,
    },
}

/// A plan's folder, as it was a moment ago.
#[derive(Clone)]
pub struct SurveyedPlan {
    pub agent: AgentName,
    pub id: PlanId,
    pub is_wanted: bool,
}

#[derive(Default)]
pub(super) struct OrderOutcome {
    pub note: String,
    /// The chains that may now run in this process, and that a shell follows.
    pub roots: BTreeSet<ChainId>,
}

impl OrderOutcome {
    pub fn saying(note: String) -> Self {
        Self { note, ..Self::default() }
    }

    pub fn waking(root: ChainId) -> Self {
        Self { roots: BTreeSet::from([root]), ..Self::default() }
    }
}

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    pub(super) fn on_order(
        &mut self,
        client: ClientId,
        number: u64,
        order: Result<Order<C>, Refusal>,
    ) {
        match order {
            Err(refusal) => self.acknowledge(client, number, Err(refusal), Vec::new()),
            Ok(order) => match &order.action {
                OrderAction::Control(id, _) if !self.knows(id) => {
                    if !self.parked.contains_key(id) {
                        // After the sync, by when the folder of a discarded plan has gone.
                        self.post(Effect::Load(id.clone()));
                    }
                    self.parked.entry(id.clone()).or_default().push((client, number, order));
                }
                _ => self.obey(client, number, order),
            },
        }
    }

    fn knows(&self, id: &PlanId) -> bool {
        self.state.plans.contains_key(id) || self.unreadable.contains_key(id)
    }

    /// Nothing else brings the plan into memory or deletes it meanwhile, so what was read is current.
    pub(super) fn on_loaded(&mut self, id: &PlanId, found: Result<FoundPlan, Refusal>) {
        let Some(orders) = self.parked.remove(id) else { return };
        let mut refusal = Refusal::not_found(format!("no plan \"{id}\"; it has just been removed"));
        let mut unreadable = None;
        match found {
            Ok(FoundPlan::Plan(plan)) => self.state.insert_plan(*plan),
            Ok(FoundPlan::Unreadable { agent, cause, .. }) => {
                refusal = FoundPlan::refusal(id, &cause);
                unreadable = Some(agent);
            }
            Err(error) => refusal = error,
        }
        for (client, number, order) in orders {
            let discards = matches!(order.action, OrderAction::Control(_, PlanControl::Discard));
            if self.knows(id) {
                self.obey(client, number, order);
            } else if discards && let Some(agent) = unreadable.take() {
                self.answer_with(client, number, |this| {
                    this.abort(Subject { plan_id: Some(id.clone()), ..Subject::agent(agent) });
                    Ok(OrderOutcome::default())
                });
            } else {
                self.acknowledge(client, number, Err(refusal.clone()), Vec::new());
            }
        }
    }

    fn obey(&mut self, client: ClientId, number: u64, order: Order<C>) {
        let Order { action, mut contexts, note } = order;
        self.answer_with(client, number, |this| {
            let mut done = this.act(action, &contexts)?;
            let woken = done.roots.iter().filter_map(|root| contexts.remove_entry(root));
            this.awake.extend(woken);
            let notes = [note, done.note].into_iter().filter(|note| !note.is_empty());
            done.note = notes.collect::<Vec<_>>().join("\n");
            Ok(done)
        });
    }

    fn answer_with(
        &mut self,
        client: ClientId,
        number: u64,
        act: impl FnOnce(&mut Self) -> Result<OrderOutcome, Refusal>,
    ) {
        let seq = self.state.seq;
        let first = self.commit.events.len();
        let receipt = act(self).map(|OrderOutcome { note, roots }| Receipt {
            note,
            seq,
            work: FollowedWork::of(&self.state, roots),
            ..Receipt::default()
        });
        self.is_stale = true;
        self.acknowledge(client, number, receipt, self.commit.events[first..].to_vec());
    }

    fn act(
        &mut self,
        action: OrderAction,
        contexts: &BTreeMap<ChainId, Arc<C>>,
    ) -> Result<OrderOutcome, Refusal> {
        let is_unattended = |root: &ChainId| {
            contexts.get(root).is_some_and(|context| (**context).as_ref().unattended)
        };
        match action {
            OrderAction::Send { root, agent, conversation, text, mode, joins } => {
                let conversation_id = self.join(&agent, conversation, is_unattended(&root))?;
                if joins
                    && let Some(id) = &conversation_id
                    && let Some(done) = self.join_turn(id, &text)
                {
                    return Ok(done);
                }
                let note = conversation_id.as_ref().and_then(|id| self.note_on_interrupted(id));
                let chain_id = Some(root.clone());
                let subject = Subject { chain_id, conversation_id, ..Subject::agent(agent) };
                self.record(subject, EventKind::UserMessageReceived { text, mode });
                Ok(OrderOutcome { note: note.unwrap_or_default(), ..OrderOutcome::waking(root) })
            }
            OrderAction::RunPlan(mut plan) => {
                let header = &mut plan.header;
                header.unattended = is_unattended(&header.root);
                header.conversation_id =
                    self.join(&header.agent, header.conversation_id.take(), header.unattended)?;
                let done = OrderOutcome::waking(header.root.clone());
                self.start_plan(*plan);
                Ok(done)
            }
            OrderAction::StopTurn(conversation) => {
                if let Some(turn) = self.state.turn_to_stop(&conversation) {
                    self.record(
                        turn.subject(),
                        EventKind::TurnStopped { reason: "Stopped".into() },
                    );
                }
                Ok(OrderOutcome::default())
            }
            OrderAction::NewConversation(agent) => {
                self.begin_conversation(agent);
                Ok(OrderOutcome::default())
            }
            OrderAction::ResumeConversation(prefix) => self.resume_conversation(&prefix),
            OrderAction::RemoveConversation(prefix) => self.remove_conversation(&prefix),
            OrderAction::Recover => Ok(self.recover(contexts)),
            OrderAction::Continue => Ok(OrderOutcome {
                roots: contexts.keys().cloned().collect(),
                ..OrderOutcome::default()
            }),
            OrderAction::Follow(roots) => Ok(OrderOutcome { roots, ..OrderOutcome::default() }),
            OrderAction::Control(id, control) => self.control(&id, control, contexts),
            OrderAction::Prune(prune, surveyed) => Ok(self.prune(&prune, surveyed)),
            OrderAction::Answer(id, answer) => self.answer(&id, answer, contexts),
            OrderAction::Record(event) => {
                self.record(event.0, event.1);
                Ok(OrderOutcome::default())
            }
        }
    }

    pub fn prunable(&self, prune: &Prune, mut stored: Vec<SurveyedPlan>) -> Vec<SurveyedPlan> {
        let state = &self.state;
        stored.retain(|SurveyedPlan { id, is_wanted, .. }| match state.plans.get(id) {
            Some(plan) => plan.is_due_for(prune, self.now),
            None => {
                *is_wanted && !state.unfinished.contains_key(id) && !self.parked.contains_key(id)
            }
        });
        stored
    }

    fn prune(&mut self, prune: &Prune, stored: Vec<SurveyedPlan>) -> OrderOutcome {
        let stored = self.prunable(prune, stored);
        let kind = if prune.failed { "ended plan" } else { "completed plan" };
        let note = format!("removed {}", text::counted(stored.len(), kind));
        for SurveyedPlan { agent, id, .. } in stored {
            self.record(
                Subject { plan_id: Some(id), ..Subject::agent(agent) },
                EventKind::PlanPruned,
            );
        }
        OrderOutcome::saying(note)
    }
}
