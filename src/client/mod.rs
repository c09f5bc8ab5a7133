//! Reaches the process that owns a project, or starts an engine for it.

mod connection;
pub mod console;
pub mod follow;
mod start;

use std::cmp::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use connection::Connection;

use reyn_core::link::{ClientRole, Farewell, Greeting, ToClient, ToEngine, Version};
use reyn_exec::descent;
use reyn_host::config::Project;
use reyn_protocol::Launch;
use reyn_store::{Layout, Lock};

/// How long an owner may say nothing.
const PATIENCE: Duration = Duration::from_secs(15);

/// Each names the cause, and what to do.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum ClientError {
    /// The command, the settings or the stored state are at fault.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

impl ClientError {
    fn silent(pid: Option<u32>) -> Self {
        let (owner, cure) = match pid {
            Some(pid) => (
                format!("process {pid}"),
                format!("`kill -CONT {pid}` if it is suspended, or `kill -9 {pid}`"),
            ),
            None => ("another process".to_owned(), "ending it".to_owned()),
        };
        Self::Failed(format!(
            "{owner} runs this project, and does not answer. All recorded work is kept; try {cure}"
        ))
    }
}

/// Paces the tries at an owner that holds the lock without listening, as one does while it starts
/// or ends. It counts only its own waits, so time suspended does not count.
#[derive(Default)]
pub struct Pacing {
    waited: Duration,
}

impl Pacing {
    pub async fn wait(&mut self, project: &Project) -> Result<(), ClientError> {
        if self.waited > PATIENCE {
            return Err(ClientError::silent(Lock::holder(&Layout::new(project))));
        }
        let pause = (self.waited / 4).clamp(Duration::from_millis(2), Duration::from_millis(200));
        self.waited += pause;
        tokio::time::sleep(pause).await;
        Ok(())
    }
}

/// The owner's own account of itself. It does not count as a client, and starts nothing.
pub async fn greeting(project: &Project) -> Result<Option<Greeting>, ClientError> {
    Ok(owner(project).await?.map(|(greeting, _)| greeting))
}

/// Waits for one that holds the lock and does not listen, as just after its files were deleted.
async fn owner(project: &Project) -> Result<Option<(Greeting, Connection)>, ClientError> {
    let mut pacing = Pacing::default();
    loop {
        let owner = Connection::open(project).await?;
        if owner.is_some() || !Lock::is_held(&Layout::new(project)) {
            return Ok(owner);
        }
        pacing.wait(project).await?;
    }
}

/// `None` if no owner takes clients now. One that is older and idle is asked to leave.
pub async fn connect(
    project: &Project,
    launch: &Launch,
    role: ClientRole,
) -> Result<Option<Connection>, ClientError> {
    if descent::is_marked(&launch.env, project) {
        return Err(ClientError::Refused(descent::REFUSAL.to_owned()));
    }
    let Some((owner, mut connection)) = Connection::open(project).await? else { return Ok(None) };
    let Greeting { pid, version: theirs, is_idle, .. } = owner;
    let version = Version::own();
    if theirs != version {
        let is_newer = version.compare(&theirs) == Ordering::Greater;
        if is_newer && is_idle {
            connection.send(ToEngine::Retire);
            return connection.closed().await.map(|()| None);
        }
        let advice = if is_newer { "Let its work end" } else { "Use that version" };
        return Err(ClientError::Refused(format!(
            "process {pid} runs this project with {theirs}, and this is {version}. {advice}, or end \
             it with `reyn stop`; all recorded work is kept"
        )));
    }
    connection.send(ToEngine::Hello { version, role, launch: launch.clone() });
    match connection.next().await? {
        Some(ToClient::Welcome) => Ok(Some(connection)),
        Some(ToClient::Bye(Farewell::Refused(reason))) => Err(ClientError::Refused(reason)),
        Some(ToClient::Bye(Farewell::Halted(reason))) => Err(ClientError::Failed(reason)),
        _ => Ok(None),
    }
}

/// Connects, and first starts an engine in the background if the project has no owner.
pub async fn attach(
    project: &Project,
    launch: &Launch,
    role: ClientRole,
) -> Result<Connection, ClientError> {
    let mut pacing = Pacing::default();
    let mut has_started = false;
    loop {
        if let Some(connection) = connect(project, launch, role).await? {
            return Ok(connection);
        }
        let was_started =
            std::mem::replace(&mut has_started, start::engine(project, launch).await?);
        if was_started || !has_started {
            pacing.wait(project).await?;
        }
    }
}

/// Ends the owner, and gives its process id once it has gone.
pub async fn stop(project: &Project) -> Result<Option<u32>, ClientError> {
    let Some((owner, mut connection)) = owner(project).await? else { return Ok(None) };
    connection.send(ToEngine::Stop);
    if let Some(ToClient::Bye(Farewell::Refused(reason))) = connection.next().await? {
        return Err(ClientError::Refused(reason));
    }
    connection.closed().await.map(|()| Some(owner.pid))
}
