//! How sessions and workers reach the runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::{Context, Pools};
use reyn_coordinator::{ClientId, Coordinator, Input};
use reyn_core::link::{ClientRole, Receipt, ToClient};
use reyn_host::config::Project;
use reyn_protocol::{ChainId, Refusal};
use reyn_store::WriterNews;
use reyn_workspace::Workspace;
use tokio::sync::{mpsc, oneshot};

type Look = Box<dyn FnOnce(&Coordinator<Context>) + Send>;

pub enum RuntimeMessage {
    Input(Input<Context>),
    /// Where a client's messages go. It comes before the client's `Attached`.
    Join(ClientId, mpsc::UnboundedSender<ToClient>),
    Peek(Look),
    /// The command that woke these chains does not wait for them.
    Detached(Vec<ChainId>),
    Written(WriterNews),
}

/// What sessions and workers hold of the engine.
#[derive(Clone)]
pub struct EngineHandle {
    pub(super) messages: mpsc::UnboundedSender<RuntimeMessage>,
    pub project: Project,
    pub pools: Pools,
    pub workspace: Workspace,
    /// Set once the plans have the marks of all undos from before this owner.
    pub(super) marks_mended: Arc<tokio::sync::OnceCell<()>>,
}

impl EngineHandle {
    /// If the runtime has gone, whoever waits for a reply sees its channel close.
    pub fn send(&self, message: RuntimeMessage) {
        let _ = self.messages.send(message);
    }

    pub fn input(&self, input: Input<Context>) {
        self.send(RuntimeMessage::Input(input));
    }

    /// Makes a new client known, whose messages go to `outgoing`.
    pub fn attach(
        &self,
        role: ClientRole,
        own: &Context,
        outgoing: mpsc::UnboundedSender<ToClient>,
    ) -> ClientId {
        static CLIENTS: AtomicU64 = AtomicU64::new(0);
        let client = CLIENTS.fetch_add(1, Ordering::Relaxed);
        let idle = Duration::from_secs_f64(own.config.settings.engine.idle_seconds);
        self.send(RuntimeMessage::Join(client, outgoing));
        self.input(Input::Attached { client, role, idle });
        client
    }

    /// What it sees may have changed by the time that an order based on it arrives. It never ends if
    /// the engine has, as its client is then told so.
    pub async fn peek<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Coordinator<Context>) -> T + Send + 'static,
    ) -> T {
        let (reply, replied) = oneshot::channel();
        self.send(RuntimeMessage::Peek(Box::new(|coordinator| {
            drop(reply.send(look(coordinator)));
        })));
        match replied.await {
            Ok(seen) => seen,
            Err(_) => std::future::pending().await,
        }
    }
}

/// For a client of one command. It never ends if the engine does, which then ends whoever waits.
pub async fn first_receipt(
    mut updates: mpsc::UnboundedReceiver<ToClient>,
) -> Result<Receipt, Refusal> {
    while let Some(update) = updates.recv().await {
        if let ToClient::Receipt(_, receipt) = update {
            return receipt;
        }
    }
    std::future::pending().await
}
