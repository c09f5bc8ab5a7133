//! One client, from its `Hello` until it leaves, on a socket or in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Context;
use super::admission::{Admission, UndoObstacle};
use super::handle::{EngineHandle, RuntimeMessage};
use super::worker::step_prompt;
use reyn_coordinator::{ClientId, Input};
use reyn_core::link::{ClientRole, Farewell, Receipt, ToClient, ToEngine};
use reyn_protocol::{Command, Refusal, Sink};

#[derive(Clone)]
struct Session {
    client: ClientId,
    admission: Admission,
    /// Weak, so that the runtime alone decides when the client has been told all.
    outgoing: mpsc::WeakUnboundedSender<ToClient>,
}

/// Gives the client's two ends. It has left once it drops the first.
pub fn open(engine: &EngineHandle, role: ClientRole, own: Arc<Context>) -> Ends {
    begin(Admission { engine: engine.clone(), role, own, is_for_model: false, relay })
}

/// Gives a model's command as a client of its own would, and gives the receipt's note.
pub async fn for_model(
    engine: EngineHandle,
    own: Arc<Context>,
    command: Command,
) -> Result<String, Refusal> {
    let (commands, mut updates) =
        begin(Admission { engine, role: ClientRole::Detached, own, is_for_model: true, relay });
    let _ = commands.send(ToEngine::Do(0, command));
    while let Some(update) = updates.recv().await {
        if let ToClient::Receipt(_, receipt) = update {
            return receipt.map(|receipt| receipt.note);
        }
    }
    // The engine is leaving, and ends the model's worker.
    std::future::pending().await
}

fn relay(
    engine: EngineHandle,
    own: Arc<Context>,
    command: Command,
) -> BoxFuture<'static, Result<String, Refusal>> {
    Box::pin(for_model(engine, own, command))
}

type Ends = (mpsc::UnboundedSender<ToEngine>, mpsc::UnboundedReceiver<ToClient>);

fn begin(admission: Admission) -> Ends {
    static CLIENTS: AtomicU64 = AtomicU64::new(0);
    let Admission { engine, role, own, .. } = admission.clone();
    let client = CLIENTS.fetch_add(1, Ordering::Relaxed);
    let ((to_engine, incoming), (outgoing, to_client)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let idle = Duration::from_secs_f64(own.config.settings.engine.idle_seconds);
    if role == ClientRole::Console {
        own.tools.start();
    }
    let session = Session { client, admission, outgoing: outgoing.downgrade() };
    engine.send(RuntimeMessage::Join(client, outgoing));
    engine.input(Input::Attached { client, role, idle });
    tokio::spawn(session.run(incoming));
    (to_engine, to_client)
}

impl Session {
    /// Pings are answered at once, however long a command takes to be admitted.
    async fn run(self, mut incoming: mpsc::UnboundedReceiver<ToEngine>) {
        let (queue, commands) = mpsc::unbounded_channel();
        let engine = &self.admission.engine;
        let _outputs = engine.workspace.spare_outputs(&self.admission.own.config.launch.outputs);
        let listen = async {
            let queue = queue;
            while let Some(message) = incoming.recv().await {
                match message {
                    ToEngine::Do(number, command) => drop(queue.send((number, command))),
                    ToEngine::Ping => self.tell(ToClient::Pong),
                    ToEngine::Stop => engine.input(Input::Close(Farewell::Stopped)),
                    ToEngine::Hello { .. } | ToEngine::Retire => {}
                }
            }
        };
        tokio::join!(listen, self.clone().serve(commands));
        engine.input(Input::Detached(self.client));
    }

    /// In order, except that what may wait for a server or a download holds up nothing else.
    async fn serve(mut self, mut commands: mpsc::UnboundedReceiver<(u64, Command)>) {
        let mut slow = JoinSet::new();
        while let Some((number, command)) = commands.recv().await {
            while slow.try_join_next().is_some() {}
            match command {
                Command::ChooseModel { name } => {
                    let chosen = self.admission.choose_model(&name);
                    self.tell(ToClient::Receipt(number, chosen.map(|()| Receipt::default())));
                }
                Command::SetAuto { is_on } => {
                    self.admission.set_auto(is_on);
                    self.tell(ToClient::Receipt(number, Ok(Receipt::default())));
                }
                Command::RunPlan { .. } | Command::PrepareModel | Command::ShowPrompt { .. } => {
                    let session = self.clone();
                    slow.spawn(async move { session.carry_out(number, command).await });
                }
                command => self.carry_out(number, command).await,
            }
        }
        slow.join_all().await;
    }

    async fn carry_out(&self, number: u64, command: Command) {
        let own = &self.admission.own;
        let receipt = match command {
            Command::ListServers => {
                Ok(Receipt { servers: own.tools.mcp_status(), ..Receipt::default() })
            }
            Command::PrepareModel => self.prepare_model().await,
            Command::ShowPrompt { plan, step, item } => self.prompt(&plan, &step, item).await,
            command => match self.admission.admit_or_undo(command).await {
                Ok(order) => return self.admission.submit(self.client, number, Ok(order)),
                Err(UndoObstacle::Refused(why)) => {
                    return self.admission.submit(self.client, number, Err(why));
                }
                Err(UndoObstacle::Failed(note)) => {
                    Ok(Receipt { note, has_failed: true, ..Receipt::default() })
                }
            },
        };
        self.tell(ToClient::Receipt(number, receipt));
    }

    async fn prepare_model(&self) -> Result<Receipt, Refusal> {
        let session = self.clone();
        let sink: Sink = Arc::new(move |live| session.tell(ToClient::Preparing(live)));
        let prepared = self.admission.own.models.prepare(&sink).await;
        prepared.map(|()| Receipt::default()).map_err(|error| Refusal::failed(error.to_string()))
    }

    async fn prompt(
        &self,
        plan: &str,
        step: &str,
        item: Option<String>,
    ) -> Result<Receipt, Refusal> {
        let plan = self.admission.find(plan).await?.plan()?;
        let (at, root) =
            (plan.find_places(Some(step), item.as_slice())?[0], plan.header.root.clone());
        let awake = self.admission.engine.peek(move |own| own.context(&root).cloned()).await;
        let context = awake.unwrap_or_else(|| self.admission.own.clone());
        let note = step_prompt(context, &plan, at).await;
        Ok(Receipt { note, ..Receipt::default() })
    }

    fn tell(&self, message: ToClient) {
        if let Some(outgoing) = self.outgoing.upgrade() {
            let _ = outgoing.send(message);
        }
    }
}
