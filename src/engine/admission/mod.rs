//! Turns a command into an order: it does all the reading, checking and saving that the coordinator
//! may not wait for, and finds what the work is to run with.

mod continuing;
mod marking;
mod undoing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use continuing::{Occasion, not_resumed};
pub use undoing::UndoObstacle;

use super::handle::{EngineHandle, RuntimeMessage};
use super::{Context, lookup};
use futures_util::future::BoxFuture;
use reyn_coordinator::{
    ClientId, Coordinator, Input, Order, OrderAction, PlanControl, SurveyedPlan,
};
use reyn_core::link::ClientRole;
use reyn_core::plan::{Plan, keys, params};
use reyn_core::state::FoundPlan;
use reyn_host::threads::blocking;
use reyn_protocol::{
    Addressee, Ask, Background, ChainId, Command, Limit, Params, PlanHeader, PlanId, PlanSpec,
    Prune, Question, Refusal, Rerun, Revision, RoutingMode, Text, by_prefix, limits,
};
use reyn_store::Archive;

#[derive(Clone)]
pub struct Admission {
    pub engine: EngineHandle,
    pub role: ClientRole,
    /// What the client's own new work runs with.
    pub own: Arc<Context>,
    /// The client is a model's tool, whose flags are not the operator's choice for other work.
    pub is_for_model: bool,
    pub relay: Relay,
}

/// Gives a command as a client of its own would, and waits for its receipt.
type Relay = fn(EngineHandle, Arc<Context>, Command) -> BoxFuture<'static, Result<String, Refusal>>;

type Admitted = Result<Order<Context>, Refusal>;

fn plain(action: OrderAction) -> Order<Context> {
    Order { action, contexts: BTreeMap::new(), note: String::new() }
}

impl Admission {
    pub async fn admit(&self, command: Command) -> Admitted {
        Ok(match command {
            Command::Send { to, text, mode } => self.send(to, text, mode).await?,
            Command::RunPlan { to, spec, params } => self.run_plan(to, spec, &params).await?,
            Command::Revise { plan, spec, params, by } => {
                self.revise(&plan, spec, &params, by).await?
            }
            Command::StopTurn { conversation } => plain(OrderAction::StopTurn(conversation)),
            Command::Clear { agent } => plain(OrderAction::NewConversation(agent)),
            Command::ResumeConversation { conversation } => {
                plain(OrderAction::ResumeConversation(conversation))
            }
            Command::RemoveConversation { conversation } => {
                self.remove_conversation(conversation).await?
            }
            Command::Recover => self.recover(Occasion::Recovery).await?,
            Command::CarryOn => self.recover(Occasion::Incidental).await?,
            Command::Continue { root } => {
                let context = self.continuing(&root, Occasion::Incidental).await?;
                self.waking(OrderAction::Continue, root, context)?
            }
            Command::Follow { roots } => plain(OrderAction::Follow(roots)),
            Command::Resume { plan } => self.control(&plan, PlanControl::Resume).await?,
            Command::Rerun { plan, steps, items, rerun } => {
                self.control(&plan, PlanControl::Rerun { steps, items, rerun, undoes: None })
                    .await?
            }
            Command::Tell { plan, step, items, text } => {
                check_size(&text)?;
                if text.trim().is_empty() {
                    return Err(Refusal::invalid("there is nothing to tell; give some words"));
                }
                self.control(&plan, PlanControl::Tell { step, items, text }).await?
            }
            Command::Pause { plan } => {
                plain(OrderAction::Control(self.id(&plan).await?, PlanControl::Pause))
            }
            Command::Discard { plan, step: None, items } if items.is_empty() => {
                plain(OrderAction::Control(self.id(&plan).await?, PlanControl::Discard))
            }
            Command::Discard { plan, step, items } => self.discard_step(&plan, step, items).await?,
            Command::Prune(prune) => {
                let archive = self.own.archive.clone();
                self.prune(prune, blocking(move || survey(&archive, &prune)).await?).await
            }
            Command::Answer { question, answer } => self.answer(&question, &answer).await?,
            Command::ChooseModel { .. }
            | Command::SetAuto { .. }
            | Command::PrepareModel
            | Command::ListServers
            | Command::Undo(..)
            | Command::Redo
            | Command::UndoBefore(..)
            | Command::ShowPrompt { .. } => plain(OrderAction::Continue),
        })
    }

    pub fn submit(&self, client: ClientId, number: u64, order: Admitted) {
        let roots = order.iter().flat_map(|order| order.contexts.keys()).cloned();
        let detached: Vec<_> = roots.filter(|_| self.role == ClientRole::Detached).collect();
        self.engine.input(Input::Order(client, number, order));
        if !detached.is_empty() {
            self.engine.send(RuntimeMessage::Detached(detached));
        }
    }

    pub fn choose_model(&mut self, name: &str) -> Result<(), Refusal> {
        let chosen = Context::new(self.own.config.choosing(name), &self.engine.pools);
        chosen.models.check(name.trim()).map_err(Refusal::invalid)?;
        chosen.tools.start();
        self.own = chosen;
        Ok(())
    }

    pub fn set_auto(&mut self, is_on: bool) {
        let changed = Context::new(self.own.config.with_auto(is_on), &self.engine.pools);
        changed.tools.start();
        self.own = changed;
    }

    /// A shell is refused a model that cannot be used. In a console, the failure shows in the chat.
    fn waking(
        &self,
        action: OrderAction,
        root: ChainId,
        (context, warnings): (Arc<Context>, BTreeSet<String>),
    ) -> Admitted {
        let needs_none =
            matches!(&action, OrderAction::RunPlan(plan) if !plan.spec().needs_model());
        let mut notes = if self.role == ClientRole::Console || needs_none {
            Vec::new()
        } else {
            context.check_model()?;
            context.model_notes(matches!(action, OrderAction::Send { .. }))
        };
        notes.extend(warnings);
        context.tools.start();
        Ok(Order { action, contexts: [(root, context)].into(), note: notes.join("\n") })
    }

    async fn new_chain(&self) -> Result<ChainId, Refusal> {
        let config = self.own.config.clone();
        let chain =
            blocking(move || config.user.new_chain(&config.project, &config.launch.flags)).await;
        chain.map_err(|error| Refusal::failed(error.to_string()))
    }

    async fn send(&self, to: Addressee, text: Text, mode: RoutingMode) -> Admitted {
        check_size(&text)?;
        match &mode {
            RoutingMode::Skill(name) if self.role != ClientRole::Console => {
                let (own, agent, name) = (self.own.clone(), to.agent.clone(), name.clone());
                blocking(move || own.skill(&agent, &name)).await?;
            }
            RoutingMode::Route | RoutingMode::Plan | RoutingMode::Command
                if text.trim().is_empty() =>
            {
                return Err(Refusal::invalid("the message is empty"));
            }
            _ => {}
        }
        let (Addressee { agent, conversation }, root) = (to, self.new_chain().await?);
        let joins = self.role == ClientRole::Console && mode == RoutingMode::Route;
        let action =
            OrderAction::Send { root: root.clone(), agent, conversation, text, mode, joins };
        self.waking(action, root, (self.own.clone(), BTreeSet::new()))
    }

    async fn run_plan(
        &self,
        to: Addressee,
        spec: PlanSpec,
        typed: &[(String, String)],
    ) -> Admitted {
        let params = params::read(&spec, typed, &Params::new())?;
        self.own.check_plan(&to.agent, &spec, &params).await?;
        let root = self.new_chain().await?;
        let header = PlanHeader {
            review: self.own.config.settings.plan.review,
            conversation_id: to.conversation,
            params,
            ..self.own.new_header(to.agent, root.clone())
        };
        let plan = Plan::new(header, spec).map_err(|invalid| Refusal::invalid(invalid.0))?;
        let (config, goal) = (self.own.config.clone(), plan.goal().clone());
        let notices = blocking(move || reyn_tools::attachments(&config, &goal).notices).await;
        self.waking(
            OrderAction::RunPlan(Box::new(plan)),
            root,
            (self.own.clone(), notices.into_iter().collect()),
        )
    }

    async fn id(&self, prefix: &str) -> Result<PlanId, Refusal> {
        let known = self.engine.peek(|own| lookup::ids_in(own.state())).await;
        let (archive, prefix) = (self.own.archive.clone(), prefix.to_owned());
        blocking(move || lookup::whole_id(known, &archive, &prefix)).await
    }

    pub async fn find(&self, prefix: &str) -> Result<FoundPlan, Refusal> {
        let id = self.id(prefix).await?;
        let (archive, wanted) = (self.own.archive.clone(), id.clone());
        match self
            .engine
            .peek(move |own| lookup::in_memory(own.state(), own.unreadable(), &id))
            .await
        {
            Some(found) => Ok(found),
            None => blocking(move || lookup::on_disk(&archive, &wanted)).await,
        }
    }

    /// For a control that makes the plan run.
    async fn runnable(
        &self,
        prefix: &str,
    ) -> Result<(Plan, (Arc<Context>, BTreeSet<String>)), Refusal> {
        let plan = self.find(prefix).await?.plan()?;
        let (header, archive) = (plan.header.clone(), self.own.archive.clone());
        let whole = blocking(move || archive.check_decomposition(&header)).await;
        whole.map_err(|cause| FoundPlan::refusal(&plan.header.id, &cause))?;
        let context = self.continuing(&plan.header.root, Occasion::Named).await?;
        Ok((plan, context))
    }

    async fn control(&self, prefix: &str, control: PlanControl) -> Admitted {
        let (plan, context) = self.runnable(prefix).await?;
        let PlanHeader { id, agent, root, .. } = plan.header.clone();
        if let PlanControl::Rerun { steps, rerun: Rerun::Edit(edit), .. } = &control {
            let (mut spec, named) = ((**plan.spec()).clone(), plan.find_steps(steps)?);
            for &at in &named {
                spec.steps[at] = edit.applied_to(plan.step_spec(at));
            }
            keys::check(&spec)?;
            let edited: Vec<_> = named.into_iter().map(|at| spec.steps[at].clone()).collect();
            context.0.check_steps(&agent, &edited).await?;
        }
        self.waking(OrderAction::Control(id, control), root, context)
    }

    async fn revise(
        &self,
        prefix: &str,
        spec: PlanSpec,
        typed: &[(String, String)],
        by: Option<(ChainId, Background)>,
    ) -> Admitted {
        let (plan, context) = self.runnable(prefix).await?;
        let PlanHeader { id, agent, root, .. } = plan.header.clone();
        let given =
            if by.is_some() { plan.given_under(&spec) } else { plan.given_params().clone() };
        let params = params::read(&spec, typed, &given)?;
        context.0.check_plan(&agent, &spec, &params).await?;
        let (by, background) = by.unzip();
        let background = background.unwrap_or_else(|| plan.background().clone());
        let revision = Revision { spec: spec.into(), params, background, by_model: by.is_some() };
        let review = context.0.config.settings.plan.review;
        self.waking(
            OrderAction::Control(id, PlanControl::Revise { revision, review, by }),
            root,
            context,
        )
    }

    /// Only a console stays to run the rest of a plan that was not running.
    async fn discard_step(
        &self,
        prefix: &str,
        step: Option<String>,
        items: Vec<String>,
    ) -> Admitted {
        let PlanHeader { id, root, .. } = self.find(prefix).await?.plan()?.header;
        let context = self.continuing(&root, Occasion::Incidental).await.ok();
        let wakes = self.role == ClientRole::Console && context.is_some();
        let contexts = context.map(|(context, _)| (root, context)).into_iter().collect();
        Ok(Order {
            contexts,
            ..plain(OrderAction::Control(id, PlanControl::DiscardStep { step, items, wakes }))
        })
    }

    async fn answer(&self, prefix: &str, typed: &str) -> Admitted {
        let questions = self.engine.peek(|own| own.state().questions.clone()).await;
        let id = by_prefix("question", prefix, questions.iter().map(|question| &question.id))?;
        let found = questions.iter().find(|question| question.id == *id);
        let question @ Question { root, ask, .. } =
            found.ok_or_else(|| Refusal::not_found(format!("no question {prefix:?}")))?;
        let answer = ask.read_answer(typed)?;
        // The way past a used-up quota is often another model.
        let is_named = self.role != ClientRole::Console
            || matches!(ask, Ask::Limit { limit: Limit::Quota, .. });
        let occasion = if is_named { Occasion::Named } else { Occasion::Incidental };
        let context = self.continuing(root, occasion).await?;
        if let (choice, Ask::Approval(approval)) = (answer.choice, ask.clone()) {
            let (config, asked) = (context.0.config.clone(), question.clone());
            let save = move || config.user.remember(&config.project, &asked, &approval, choice);
            let saved = blocking(save).await;
            saved.map_err(|error| Refusal::failed(format!("cannot save the approval: {error}")))?;
        }
        let covered = questions.iter().filter(|other| question.settles(answer.choice, other));
        let others =
            covered.map(|other| other.root.clone()).filter(|other| other != root).collect();
        let (others, _) = self.continuing_all(others, Occasion::Incidental).await;
        let mut order =
            self.waking(OrderAction::Answer(id.clone(), answer), root.clone(), context)?;
        order.contexts.extend(others);
        Ok(order)
    }

    async fn recover(&self, occasion: Occasion) -> Admitted {
        let chains = self.engine.peek(Coordinator::open_chains).await.into_iter();
        let roots = chains.filter(|(_, is_unattended)| !is_unattended).map(|(root, _)| root);
        let (mut contexts, mut notes) = self.continuing_all(roots.collect(), occasion).await;
        // A shell leaves work whose model it cannot use, as for want of a key, to one that can.
        let mut refusal = None;
        contexts.retain(|_, context| {
            let checked = if self.role == ClientRole::Console {
                Ok(Vec::new())
            } else {
                context.check_model().map(|()| context.model_notes(false))
            };
            checked.map(|said| notes.extend(said)).map_err(|fault| refusal = Some(fault)).is_ok()
        });
        match refusal {
            Some(refusal) if contexts.is_empty() => return Err(refusal),
            refusal => notes.extend(refusal.map(|refusal| not_resumed(&refusal))),
        }
        let note = notes.into_iter().collect::<Vec<_>>().join("\n");
        Ok(Order { action: OrderAction::Recover, contexts, note })
    }
}

fn check_size(text: &str) -> Result<(), Refusal> {
    let limit = limits::MESSAGE_BYTES / limits::MIB;
    let refusal = || Refusal::invalid(format!("the message is over the limit of {limit} MiB"));
    (text.len() <= limits::MESSAGE_BYTES).then_some(()).ok_or_else(refusal)
}

/// A plan that is in a newer format, or cannot be opened now, may be unfinished. Blocks.
fn survey(archive: &Archive, prune: &Prune) -> Result<Vec<SurveyedPlan>, Refusal> {
    let (layout, now, mut stored) = (archive.layout(), Timestamp::now(), Vec::new());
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
