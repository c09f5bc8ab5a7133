//! The actors that do the work: one coordinator, a worker for each running job, and the journal's
//! writer. Front ends hold an [`Engine`], or reach another process's through its socket.

mod coordinator;
mod history;
mod lookup;
pub mod router;
mod services;
pub mod socket;
mod watch;
mod worker;

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use coordinator::{Coordinator, Message};
pub use lookup::{Found, find_plan};
pub use services::{Services, Unrecorded};
pub use watch::{Outcome, Progress};
pub use worker::{direct_reply, engine_tools, step_prompt};

use crate::protocol::Command;
use crate::state::Link;
use crate::store::{Lock, StoreError, Writer, Written};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "another reyn{} runs this project. Quit it first; `reyn plan`, `reyn inbox` and `reyn run` work beside it",
        .pid.map(|pid| format!(" (process {pid})")).unwrap_or_default()
    )]
    Owned { pid: Option<u32> },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The project's one runner. It resumes nothing until a command asks it to.
pub struct Engine {
    handle: Handle,
    server: socket::Server,
    coordinator: JoinHandle<()>,
    services: Arc<Services>,
}

impl Engine {
    /// Blocks while it reads the state.
    pub fn start(services: Arc<Services>) -> Result<Self, StartError> {
        services.archive.check_format()?;
        let layout = services.archive.layout().clone();
        let lock =
            Lock::take(&layout)?.ok_or_else(|| StartError::Owned { pid: Lock::holder(&layout) })?;
        let (written, acknowledgements) = mpsc::unbounded_channel();
        let (checked, relisten) = mpsc::unbounded_channel();
        let (writer, loaded) = Writer::open(layout.clone(), lock, move |news| match news {
            Written::Checked => drop(checked.send(())),
            news => drop(written.send(news)),
        })?;
        let (messages, inbox) = mpsc::unbounded_channel();
        let handle = Handle { messages: messages.clone() };
        let server =
            socket::Server::start(&layout, handle.clone(), &services.config.settings, relisten)?;
        let coordinator = Coordinator::new(services.clone(), writer, loaded, messages);
        let coordinator = tokio::spawn(coordinator.run(inbox, acknowledgements));
        Ok(Self { handle, server, coordinator, services })
    }

    pub async fn link(&self) -> Link {
        let (requests, mut incoming) = mpsc::unbounded_channel();
        let (reply, replied) = oneshot::channel();
        self.handle.send(Message::Link(reply));
        let handle = self.handle.clone();
        tokio::spawn(async move {
            while let Some(request) = incoming.recv().await {
                handle.send(Message::Request(request));
            }
        });
        let (state, updates) = replied.await.expect("the coordinator runs until it is shut down");
        Link { state, requests, updates }
    }

    pub fn submit(&self, command: Command) -> mpsc::UnboundedReceiver<Progress> {
        self.handle.submit(command)
    }

    /// Waits until no work is left, also that of other shells, and then takes no more.
    pub async fn drain(&mut self) {
        self.server.drain().await;
    }

    /// Ends every worker and its processes. Running plans are left interrupted.
    pub async fn shut_down(self) {
        self.server.close().await;
        self.handle.send(Message::ShutDown);
        let (_ended, ()) = tokio::join!(self.coordinator, self.services.tools.shut_down());
    }
}

#[derive(Clone)]
struct Handle {
    messages: mpsc::UnboundedSender<Message>,
}

impl Handle {
    /// If the coordinator has gone, whoever waits for a reply sees its channel close.
    fn send(&self, message: Message) {
        let _ = self.messages.send(message);
    }

    fn submit(&self, command: Command) -> mpsc::UnboundedReceiver<Progress> {
        let (progress, updates) = mpsc::unbounded_channel();
        self.send(Message::Watch(command, progress));
        updates
    }

    async fn idle(&self) {
        let (reply, replied) = oneshot::channel();
        self.send(Message::WhenIdle(reply));
        let _ = replied.await;
    }
}

/// Runs `work` off the actors' thread. Its panic becomes the caller's.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is ending, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}
