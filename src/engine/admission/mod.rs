//! Turns a command into an order: it does all the reading, checking and saving that the coordinator
//! may not wait for, and finds what the work is to run with.

mod continuing;
mod deleting;
mod marking;
mod steering;
mod undoing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::mpsc;

use super::handle::{EngineHandle, first_receipt};
use super::worker::step_prompt;
use super::{Context, lookup};
use continuing::{Occasion, not_resumed};
use reyn_coordinator::{Coordinator, Input, Order, OrderAction, PlanControl};
use reyn_core::link::{ClientRole, Receipt, ToClient};
use reyn_core::plan::{Plan, params};
use reyn_core::state::FoundPlan;
use reyn_host::threads::blocking;
use reyn_protocol::{
    Addressee, Ask, ChainId, Command, Limit, Params, PlanHeader, PlanId, PlanSpec, Question,
    Refusal, Rerun, RoutingMode, Sink, Text, by_prefix, limits,
};

#[derive(Clone)]
pub struct Admission {
    pub engine: EngineHandle,
    pub role: ClientRole,
    /// What the client's own new work runs with.
    pub own: Arc<Context>,
    /// The client is a model's tool, whose flags are not the operator's choice for other work.
    pub is_for_model: bool,
    /// Weak, so that the runtime alone decides when the client has been told all.
    pub outgoing: mpsc::WeakUnboundedSender<ToClient>,
}

pub enum Admitted {
    Order(Order<Context>),
    /// The command needed nothing of the coordinator.
    Done(Receipt),
}

/// Why a command did nothing.
pub enum Obstacle {
    Refused(Refusal),
    /// The command was sound, and the files stood in the way of its undo.
    UndoFailed(Refusal),
}

impl From<Order<Context>> for Admitted {
    fn from(order: Order<Context>) -> Self {
        Self::Order(order)
    }
}

impl From<OrderAction> for Admitted {
    fn from(action: OrderAction) -> Self {
        Self::Order(plain(action))
    }
}

impl From<Receipt> for Admitted {
    fn from(receipt: Receipt) -> Self {
        Self::Done(receipt)
    }
}

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

type Ordered = Result<Order<Context>, Refusal>;

fn plain(action: OrderAction) -> Order<Context> {
    Order { action, contexts: BTreeMap::new(), note: String::new() }
}

impl Admission {
    /// Gives each command to its handler.
    pub async fn admit(&mut self, command: Command) -> Result<Admitted, Obstacle> {
        if command.runs_work() || command.reverses_changes() {
            self.engine.marks_mended.get_or_init(|| self.mend_marks()).await;
        }
        Ok(match command {
            Command::Send { to, text, mode } => self.send(to, text, mode).await?.into(),
            Command::RunPlan { to, spec, params } => self.run_plan(to, spec, &params).await?.into(),
            Command::Answer { question, answer } => self.answer(&question, &answer).await?.into(),
            Command::Recover => self.recover(Occasion::Recovery).await?.into(),
            Command::CarryOn => self.recover(Occasion::Incidental).await?.into(),
            Command::Continue { root } => self.take_over(root).await?.into(),
            Command::Follow { roots } => OrderAction::Follow(roots).into(),

            Command::StopTurn { conversation } => OrderAction::StopTurn(conversation).into(),
            Command::Clear { agent } => OrderAction::NewConversation(agent).into(),
            Command::ResumeConversation { conversation } => {
                OrderAction::ResumeConversation(conversation).into()
            }

            Command::Resume { plan } => self.control(&plan, PlanControl::Resume).await?.into(),
            Command::Pause { plan } => self.pause(&plan).await?.into(),
            Command::Rerun { plan, steps, items, rerun } => {
                self.rerun(&plan, steps, items, rerun).await?.into()
            }
            Command::Revise { plan, spec, params, by } => {
                self.revise(&plan, spec, &params, by).await?.into()
            }
            Command::Tell { plan, step, items, text } => {
                self.tell(&plan, step, items, text).await?.into()
            }
            Command::Discard { plan, step, items } => self.discard(plan, step, items).await?.into(),

            Command::Undo(whose, kept) => self.undo(whose, kept).await?.into(),
            Command::Redo => self.redo().await?.into(),
            Command::UndoBefore(then, kept) => match *then {
                Command::Rerun { plan, steps, items, rerun: Rerun::Clear(scope) } => {
                    self.undo_and_rerun(&plan, steps, items, scope, kept).await?.into()
                }
                Command::Discard { plan, step, items } => {
                    self.undo_and_discard(plan, step, items, kept).await?.into()
                }
                _ => {
                    return Err(
                        Refusal::invalid("only a re-run or a discard can undo first").into()
                    );
                }
            },

            Command::Prune(prune) => self.prune(prune).await?.into(),
            Command::RemoveConversation { conversation } => {
                self.remove_conversation(conversation).await?.into()
            }

            Command::ChooseModel { name } => self.choose_model(&name)?.into(),
            Command::SetAuto { is_on } => self.set_auto(is_on).into(),
            Command::PrepareModel => self.prepare_model().await?.into(),
            Command::ListServers => {
                Receipt { servers: self.own.tools.mcp_status(), ..Receipt::default() }.into()
            }
            Command::ShowPrompt { plan, step, item } => {
                self.show_prompt(&plan, &step, item).await?.into()
            }
        })
    }

    pub fn tell_client(&self, message: ToClient) {
        if let Some(outgoing) = self.outgoing.upgrade() {
            let _ = outgoing.send(message);
        }
    }

    /// Has an order recorded ahead of the command's own, and waits until it is on disk.
    async fn order_first(&self, order: Order<Context>) -> Result<(), Refusal> {
        let (outgoing, updates) = mpsc::unbounded_channel();
        let client = self.engine.attach(ClientRole::Detached, &self.own, outgoing);
        self.engine.input(Input::Order(client, 0, Ok(order)));
        first_receipt(updates).await.map(drop)
    }

    fn choose_model(&mut self, name: &str) -> Result<Receipt, Refusal> {
        let chosen = Context::new(self.own.config.choosing(name), &self.engine.pools);
        chosen.models.check(name.trim()).map_err(Refusal::invalid)?;
        chosen.tools.start();
        self.own = chosen;
        Ok(Receipt::default())
    }

    fn set_auto(&mut self, is_on: bool) -> Receipt {
        let changed = Context::new(self.own.config.with_auto(is_on), &self.engine.pools);
        changed.tools.start();
        self.own = changed;
        Receipt::default()
    }

    async fn prepare_model(&self) -> Result<Receipt, Refusal> {
        let admission = self.clone();
        let sink: Sink = Arc::new(move |live| admission.tell_client(ToClient::Preparing(live)));
        let prepared = self.own.models.prepare(&sink).await;
        prepared.map_err(|error| Refusal::failed(error.to_string()))?;
        Ok(Receipt::default())
    }

    async fn show_prompt(
        &self,
        plan: &str,
        step: &str,
        item: Option<String>,
    ) -> Result<Receipt, Refusal> {
        let plan = self.find(plan).await?.plan()?;
        let at = plan.find_places(Some(step), item.as_slice())?[0];
        let root = plan.header.root.clone();
        let awake = self.engine.peek(move |own| own.context(&root).cloned()).await;
        let note = step_prompt(awake.unwrap_or_else(|| self.own.clone()), &plan, at).await;
        Ok(Receipt { note, ..Receipt::default() })
    }

    async fn take_over(&self, root: ChainId) -> Ordered {
        let context = self.continuing(&root, Occasion::Incidental).await?;
        self.waking(OrderAction::Continue, root, context)
    }

    /// A shell is refused a model that cannot be used. In a console, the failure shows in the chat.
    fn waking(
        &self,
        action: OrderAction,
        root: ChainId,
        (context, warnings): (Arc<Context>, BTreeSet<String>),
    ) -> Ordered {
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

    async fn send(&self, to: Addressee, text: Text, mode: RoutingMode) -> Ordered {
        check_size(&text)?;
        match &mode {
            RoutingMode::Skill(name) if self.role != ClientRole::Console => {
                let own = self.own.clone();
                let agent = to.agent.clone();
                let name = name.clone();
                blocking(move || own.skill(&agent, &name)).await?;
            }
            RoutingMode::Route | RoutingMode::Plan | RoutingMode::Command
                if text.trim().is_empty() =>
            {
                return Err(Refusal::invalid("the message is empty"));
            }
            _ => {}
        }
        let Addressee { agent, conversation } = to;
        let root = self.new_chain().await?;
        let joins = self.role == ClientRole::Console && mode == RoutingMode::Route;
        let action =
            OrderAction::Send { root: root.clone(), agent, conversation, text, mode, joins };
        self.waking(action, root, (self.own.clone(), BTreeSet::new()))
    }

    async fn run_plan(&self, to: Addressee, spec: PlanSpec, typed: &[(String, String)]) -> Ordered {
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
        let config = self.own.config.clone();
        let goal = plan.goal().clone();
        let notices = blocking(move || reyn_tools::attachments(&config, &goal).notices).await;
        self.waking(
            OrderAction::RunPlan(Box::new(plan)),
            root,
            (self.own.clone(), notices.into_iter().collect()),
        )
    }

    async fn id(&self, prefix: &str) -> Result<PlanId, Refusal> {
        let known = self.engine.peek(|own| lookup::ids_in(own.state())).await;
        let archive = self.own.archive.clone();
        let prefix = prefix.to_owned();
        blocking(move || lookup::whole_id(known, &archive, &prefix)).await
    }

    async fn find(&self, prefix: &str) -> Result<FoundPlan, Refusal> {
        let id = self.id(prefix).await?;
        let archive = self.own.archive.clone();
        let wanted = id.clone();
        match self
            .engine
            .peek(move |own| lookup::in_memory(own.state(), own.unreadable(), &id))
            .await
        {
            Some(found) => Ok(found),
            None => blocking(move || lookup::on_disk(&archive, &wanted)).await,
        }
    }

    async fn answer(&self, prefix: &str, typed: &str) -> Ordered {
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
        if let Ask::Approval(approval) = ask.clone() {
            let config = context.0.config.clone();
            let asked = question.clone();
            let choice = answer.choice;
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

    async fn recover(&self, occasion: Occasion) -> Ordered {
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
    if text.len() > limits::MESSAGE_BYTES {
        let limit = limits::MESSAGE_BYTES / limits::MIB;
        return Err(Refusal::invalid(format!("the message is over the limit of {limit} MiB")));
    }
    Ok(())
}
