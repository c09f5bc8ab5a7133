//! One client, from its `Hello` until it leaves, on a socket or in this process.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Context;
use super::admission::{Admission, Admitted, Obstacle};
use super::handle::{EngineHandle, RuntimeMessage, first_receipt};
use reyn_coordinator::{ClientId, Input, Order};
use reyn_core::link::{ClientRole, Farewell, Receipt, ToClient, ToEngine};
use reyn_protocol::{Command, Refusal};

#[derive(Clone)]
struct Session {
    client: ClientId,
    admission: Admission,
}

type Ends = (mpsc::UnboundedSender<ToEngine>, mpsc::UnboundedReceiver<ToClient>);

/// Gives the client's two ends. It has left once it drops the first.
pub fn open(engine: &EngineHandle, role: ClientRole, own: Arc<Context>) -> Ends {
    begin(engine.clone(), role, own, false)
}

/// Gives a model's command as a client of its own would, and gives the receipt's note.
pub async fn for_model(
    engine: EngineHandle,
    own: Arc<Context>,
    command: Command,
) -> Result<String, Refusal> {
    let (commands, updates) = begin(engine, ClientRole::Detached, own, true);
    let _ = commands.send(ToEngine::Do(0, command));
    let receipt = first_receipt(updates).await?;
    receipt.failure.map_or(Ok(receipt.note), Err)
}

fn begin(engine: EngineHandle, role: ClientRole, own: Arc<Context>, is_for_model: bool) -> Ends {
    let (to_engine, incoming) = mpsc::unbounded_channel();
    let (sender, to_client) = mpsc::unbounded_channel();
    if role == ClientRole::Console {
        own.tools.start();
    }
    let outgoing = sender.downgrade();
    let client = engine.attach(role, &own, sender);
    let admission = Admission { engine, role, own, is_for_model, outgoing };
    tokio::spawn(Session { client, admission }.run(incoming));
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
                    ToEngine::Ping => self.admission.tell_client(ToClient::Pong),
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
            if command.may_wait_for_server() {
                let mut session = self.clone();
                slow.spawn(async move { session.carry_out(number, command).await });
            } else {
                self.carry_out(number, command).await;
            }
        }
        slow.join_all().await;
    }

    async fn carry_out(&mut self, number: u64, command: Command) {
        let receipt = match self.admission.admit(command).await {
            Ok(Admitted::Order(order)) => return self.submit(number, Ok(order)),
            Err(Obstacle::Refused(refusal)) => return self.submit(number, Err(refusal)),
            Ok(Admitted::Done(receipt)) => receipt,
            Err(Obstacle::UndoFailed(why)) => Receipt { failure: Some(why), ..Receipt::default() },
        };
        self.admission.tell_client(ToClient::Receipt(number, Ok(receipt)));
    }

    /// The coordinator gives the receipt.
    fn submit(&self, number: u64, order: Result<Order<Context>, Refusal>) {
        let Admission { engine, role, .. } = &self.admission;
        let roots: Vec<_> = order.iter().flat_map(|order| order.contexts.keys()).cloned().collect();
        engine.input(Input::Order(self.client, number, order));
        if *role == ClientRole::Detached && !roots.is_empty() {
            engine.send(RuntimeMessage::Detached(roots));
        }
    }
}
