//! The operator's commands, made into orders as `engine::admission` makes them: from a look at the
//! state that may be stale by the time that they arrive.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::chance::ChainContext;
use super::clients::Client;
use super::world::{Errand, World};
use crate::{ClientId, Input, Order, OrderAction, PlanControl, SurveyedPlan};
use reyn_core::link::{ClientRole, Farewell};
use reyn_core::plan::Plan;
use reyn_core::state::PlanStatus;
use reyn_protocol::{
    ChainId, Choice, ConversationId, PlanHeader, Prune, Question, Rerun, RerunScope, Revision,
    RoutingMode, StepEdit,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Deed {
    Send,
    RunPlan,
    Answer,
    Resume,
    Pause,
    Retry,
    Edit,
    Revise,
    Tell,
    Discard,
    DiscardStep,
    StopTurn,
    NewConversation,
    ResumeConversation,
    RemoveConversation,
    Prune,
    Recover,
    Continue,
    Follow,
    Attach,
    HangUp,
    Close,
}

/// With how often each is done, in a schedule that has it at all.
pub const DEEDS: [(u32, Deed); 22] = [
    (4, Deed::Send),
    (3, Deed::RunPlan),
    (16, Deed::Answer),
    (12, Deed::Resume),
    (3, Deed::Pause),
    (6, Deed::Retry),
    (2, Deed::Edit),
    (3, Deed::Revise),
    (6, Deed::Tell),
    (3, Deed::Discard),
    (3, Deed::DiscardStep),
    (8, Deed::StopTurn),
    (1, Deed::NewConversation),
    (1, Deed::ResumeConversation),
    (4, Deed::RemoveConversation),
    (2, Deed::Prune),
    (2, Deed::Recover),
    (1, Deed::Continue),
    (1, Deed::Follow),
    (1, Deed::Attach),
    (2, Deed::HangUp),
    (1, Deed::Close),
];

impl World {
    /// `None` if there is nothing to do it to.
    pub fn operate(&mut self, deed: Deed) -> Option<()> {
        match deed {
            Deed::Send | Deed::RunPlan => self.begin_chain(deed),
            Deed::Answer => {
                let question = self.chance.among(&self.coordinator.state().questions)?.clone();
                let choice = *self.chance.among(question.ask.choices())?;
                // Most work should get further than its first question.
                let is_spared = choice == Choice::Discard && self.chance.percent(50);
                self.answer(&question, if is_spared { question.ask.choices()[0] } else { choice });
            }
            Deed::Resume
            | Deed::Pause
            | Deed::Retry
            | Deed::Edit
            | Deed::Revise
            | Deed::Tell
            | Deed::Discard
            | Deed::DiscardStep => self.control(deed)?,
            Deed::StopTurn => {
                let turn = self.chance.among(self.coordinator.state().turns.values())?;
                self.order(
                    format_args!("stop"),
                    OrderAction::StopTurn(turn.conversation_id.clone()?),
                    [],
                );
            }
            Deed::NewConversation => {
                let agent = self.chance.agent();
                self.order(
                    format_args!("new conversation"),
                    OrderAction::NewConversation(agent),
                    [],
                );
            }
            Deed::ResumeConversation => {
                let id = self.conversation()?;
                let action = OrderAction::ResumeConversation(id.to_string());
                self.order(format_args!("resume conversation {id}"), action, []);
            }
            Deed::RemoveConversation => {
                let id = self.conversation()?;
                let action = OrderAction::RemoveConversation(id.to_string());
                self.order(format_args!("remove conversation {id}"), action, []);
            }
            Deed::Prune => self.prune(),
            Deed::Recover => self.recover(),
            Deed::Continue => {
                let root = self.chance.among(self.coordinator.open_chains().into_keys())?;
                self.order(format_args!("continue {root}"), OrderAction::Continue, [root.clone()]);
            }
            Deed::Follow => {
                let root = self.chance.among(self.coordinator.open_chains().into_keys())?;
                self.order(
                    format_args!("follow {root}"),
                    OrderAction::Follow([root.clone()].into()),
                    [],
                );
            }
            Deed::Attach => drop(self.attach(ClientRole::Console)),
            Deed::HangUp => {
                let client = *self.chance.among(self.clients.keys())?;
                self.hang_up(client);
            }
            Deed::Close => {
                self.trace.note(format_args!("the operator ends the engine"));
                let closes = self.chance.percent(70);
                let input = if closes { Input::Close(Farewell::Stopped) } else { Input::Retire };
                self.inbox.push_back(input);
            }
        }
        Some(())
    }

    fn attach(&mut self, role: ClientRole) -> ClientId {
        self.serial += 1;
        let (client, idle) = (self.serial, Duration::from_secs(self.chance.one_of([0, 10])));
        self.clients.insert(client, Client::new(role));
        self.inbox.push_back(Input::Attached { client, role, idle });
        client
    }

    /// A session submits what it has been given before it detaches.
    pub fn hang_up(&mut self, id: ClientId) {
        let is_own = |errand: &Errand| matches!(errand, Errand::Admit(client, ..) if *client == id);
        while let Some(at) = self.errands.iter().position(is_own) {
            self.run_errand(at);
        }
        self.trace.note(format_args!("client {id} hangs up"));
        self.clients.get_mut(&id).unwrap().has_left = true;
        self.inbox.push_back(Input::Detached(id));
    }

    /// `roots` are the chains that it may wake.
    fn order(
        &mut self,
        words: std::fmt::Arguments,
        action: OrderAction,
        roots: impl IntoIterator<Item = ChainId>,
    ) {
        let contexts: BTreeMap<_, _> =
            roots.into_iter().map(|root| (root.clone(), self.continuing(&root))).collect();
        let role = self.chance.one_of([
            ClientRole::Console,
            ClientRole::Shell,
            ClientRole::Shell,
            ClientRole::Detached,
        ]);
        let consoles =
            self.clients.iter().filter(|(_, own)| own.role == ClientRole::Console && !own.has_left);
        let console =
            self.chance.among(consoles.map(|(id, _)| *id)).filter(|_| role == ClientRole::Console);
        let client = console.unwrap_or_else(|| self.attach(role));
        self.trace.note(format_args!("{role:?} {client}: {words}"));
        self.totals.count("commands");
        self.serial += 1;
        let begun = match &action {
            OrderAction::Send { root, joins: false, .. } => Some(root.clone()),
            OrderAction::RunPlan(plan) => Some(plan.header.root.clone()),
            _ => None,
        };
        self.clients.get_mut(&client).unwrap().unanswered.insert(self.serial, begun);
        let order = Order { action, contexts, note: String::new() };
        self.errands.push(Errand::Admit(client, self.serial, order));
        if self.chance.percent(75) {
            self.run_errand(self.errands.len() - 1);
        }
    }

    /// Mostly what the chain ran with before, but flags and files can change.
    fn continuing(&mut self, root: &ChainId) -> Arc<ChainContext> {
        if !self.saved.contains_key(root) || self.chance.percent(10) {
            let unattended = self.chance.percent(self.chance.rates.unattended);
            self.saved.insert(root.clone(), Arc::new(self.chance.settings(unattended)));
        }
        self.saved[root].clone()
    }

    fn conversation(&mut self) -> Option<ConversationId> {
        self.chance.among(self.coordinator.state().conversations.keys()).cloned()
    }

    fn begin_chain(&mut self, deed: Deed) {
        let (root, agent): (ChainId, _) = (self.chance.name(), self.chance.agent());
        let conversation = match self.chance.random.u8(..6) {
            0 => self.conversation(),
            1 => Some(self.chance.name()),
            _ => None,
        };
        let action = if deed == Deed::Send {
            let (root, text) = (root.clone(), "please".into());
            OrderAction::Send {
                root,
                agent,
                conversation,
                text,
                mode: RoutingMode::Route,
                joins: self.chance.percent(60),
            }
        } else {
            let spec = self.chance.plan(&agent, 3, true);
            let header = PlanHeader {
                review: self.continuing(&root).reviews,
                conversation_id: conversation,
                ..PlanHeader::new(self.chance.name(), agent, root.clone(), self.now)
            };
            OrderAction::RunPlan(Box::new(Plan::new(header, spec).unwrap()))
        };
        self.order(format_args!("{deed:?}, as chain {root}"), action, [root.clone()]);
    }

    fn control(&mut self, deed: Deed) -> Option<()> {
        let state = self.coordinator.state();
        let stored = self
            .ledger
            .state
            .plans
            .values()
            .filter(|own| !state.plans.contains_key(&own.header.id));
        let is_picky = deed == Deed::Resume && self.chance.percent(80);
        let plans = state.plans.values().chain(stored).filter(|plan| {
            !is_picky || !matches!(state.status(plan), PlanStatus::Running | PlanStatus::Completed)
        });
        let plan = self.chance.among(plans)?;
        let (id, root) = (plan.header.id.clone(), plan.header.root.clone());
        let step = self.chance.among(plan.steps())?;
        let listed =
            step.items.iter().flat_map(|items| &items.list).filter(|_| self.chance.percent(25));
        let (step, items) =
            (step.id.to_string(), listed.map(|own| own.item.text()).collect::<Vec<_>>());
        let rerun = |rerun| PlanControl::Rerun {
            steps: vec![step.clone()],
            items: items.clone(),
            rerun,
            undoes: None,
        };
        let control = match deed {
            Deed::Resume => PlanControl::Resume,
            Deed::Pause => PlanControl::Pause,
            Deed::Retry => {
                rerun(Rerun::Clear(self.chance.one_of([RerunScope::Only, RerunScope::From])))
            }
            Deed::Edit if self.chance.percent(50) => rerun(Rerun::Output("[]".into())),
            Deed::Edit => rerun(Rerun::Edit(StepEdit {
                description: Some("anew".into()),
                ..Default::default()
            })),
            Deed::Revise => {
                let (spec, (params, background)) =
                    (self.chance.revised(plan.spec()).into(), Default::default());
                let revision = Revision { spec, params, background, by_model: false };
                PlanControl::Revise { revision, review: self.chance.percent(10), by: None }
            }
            Deed::Tell => PlanControl::Tell {
                items: items.clone(),
                step: self.chance.percent(60).then(|| step.clone()),
                text: "mind".into(),
            },
            Deed::Discard => PlanControl::Discard,
            _ => PlanControl::DiscardStep {
                step: Some(step.clone()),
                items: items.clone(),
                wakes: self.chance.percent(50),
            },
        };
        let roots = (!matches!(deed, Deed::Pause | Deed::Discard)).then_some(root);
        self.order(
            format_args!("{deed:?} {id} ({step} {items:?})"),
            OrderAction::Control(id.clone(), control),
            roots,
        );
        Some(())
    }

    fn answer(&mut self, question: &Question, choice: Choice) {
        let Question { id, root, ask, .. } = question;
        let questions = self.coordinator.state().questions.iter();
        let covered = questions.filter(|other| ask.settles(choice, &other.ask));
        let roots: Vec<_> = covered.map(|other| &other.root).chain([root]).cloned().collect();
        let action = OrderAction::Answer(id.clone(), ask.read_answer(choice.name()).unwrap());
        self.order(format_args!("answer {id} with {choice:?}"), action, roots);
    }

    fn prune(&mut self) {
        let older_than_days = self.chance.percent(20).then_some(0.5);
        let prune = Prune { failed: self.chance.percent(50), older_than_days };
        let surveyed = self.disk.folders().map(|(id, agent)| {
            let plan = self.disk.read(id, None);
            let is_wanted =
                plan.map_or(older_than_days.is_none(), |plan| plan.is_due_for(&prune, self.now));
            SurveyedPlan { agent: agent.clone(), id: id.clone(), is_wanted }
        });
        self.order(format_args!("{prune:?}"), OrderAction::Prune(prune, surveyed.collect()), []);
    }

    pub fn recover(&mut self) {
        let chains = self.coordinator.open_chains().into_iter();
        let roots = chains.filter(|(_, is_unattended)| !is_unattended).map(|(root, _)| root);
        self.order(format_args!("recover"), OrderAction::Recover, roots);
    }

    /// Does all that the state asks of the operator, and no more: a needless command could shake
    /// loose a job that hangs.
    pub fn attend(&mut self) {
        let state = self.coordinator.state();
        let is_asleep = |root| self.coordinator.context(root).is_none();
        let has_sleeping_turns = state.turns.values().any(|turn| is_asleep(&turn.root));
        let stopped = state.plans.values().filter(|plan| match state.status(plan) {
            PlanStatus::Interrupted | PlanStatus::Failed | PlanStatus::Paused => true,
            PlanStatus::Waiting => is_asleep(&plan.header.root),
            PlanStatus::Running | PlanStatus::Completed => false,
        });
        let stopped: Vec<_> = stopped.map(|plan| plan.header.clone()).collect();
        for question in state.questions.clone() {
            self.answer(&question, question.ask.choices()[0]);
        }
        for PlanHeader { id, root, .. } in stopped {
            let action = OrderAction::Control(id.clone(), PlanControl::Resume);
            self.order(format_args!("Resume {id}"), action, [root]);
        }
        if has_sleeping_turns {
            self.recover();
        }
    }
}
