//! What does the work: a pure coordinator, the runtime that carries out its effects, a worker for
//! each running job, and a session for each client.

mod admission;
pub mod agents;
mod chain_settings;
mod changes;
mod context;
mod handle;
mod history;
mod instructions;
mod lookup;
pub mod memory;
mod notify;
pub mod own_tools;
mod ranking;
mod rehearsal;
pub mod router;
mod runtime;
mod server;
mod session;
pub mod skills;
mod worker;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

pub use changes::select;
pub use context::{Context, Pools, Unrecorded};
use handle::EngineHandle;
pub use lookup::find_plan;
pub use rehearsal::rehearse;
pub use runtime::EngineEnd;
use runtime::Runtime;

use reyn_coordinator::{Input, OwnerLifetime};
use reyn_core::link::{ClientRole, Farewell, ToClient, ToEngine};
use reyn_host::config::{Project, User};
use reyn_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("another process holds the project's lock")]
    Owned,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The project's one runner. It resumes nothing until a command asks it to.
pub struct Engine {
    handle: EngineHandle,
    runtime: JoinHandle<EngineEnd>,
}

impl Engine {
    /// One that is not in the background stays only for its work and for shells. Blocks while it
    /// reads the state.
    pub fn start(
        project: &Project,
        user: &User,
        pools: &Pools,
        is_background: bool,
    ) -> Result<Self, StartError> {
        let (runtime, handle) =
            Runtime::start(project, user, pools, OwnerLifetime::new(is_background))?;
        Ok(Self { handle, runtime: tokio::spawn(runtime.run()) })
    }

    /// The two ends of a shell's link, for the command that runs this engine.
    pub fn connect(
        &self,
        context: Arc<Context>,
    ) -> (mpsc::UnboundedSender<ToEngine>, mpsc::UnboundedReceiver<ToClient>) {
        session::open(&self.handle, ClientRole::Shell, context)
    }

    /// Ends every worker and its processes. Running plans are left interrupted.
    pub fn close(&self) {
        self.handle.input(Input::Close(Farewell::Left));
    }

    /// Waits until it has let go of the project.
    pub async fn ended(&mut self) -> EngineEnd {
        (&mut self.runtime).await.unwrap_or_else(|_| EngineEnd::after_panic())
    }
}
