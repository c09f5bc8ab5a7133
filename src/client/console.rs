//! Keeps a console connected, whatever becomes of its engine.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::{ClientError, Connection};
use reyn_core::link::{ClientRole, Farewell, Link, StateSnapshot, ToClient, ToEngine};
use reyn_host::config::Project;
use reyn_protocol::{Command, Launch, Refusal};

const QUEUE: usize = 1024;
/// An engine that dies this often within this time would only die again.
const MOST_DEATHS: usize = 5;
const DEATHS_WITHIN: Duration = Duration::from_mins(10);
/// How often a console with no engine looks whether another client has started one.
const LOOK: Duration = Duration::from_secs(1);

type Attached = (Connection, Box<StateSnapshot>);

pub async fn open(project: Project, launch: Launch) -> Result<Link, ClientError> {
    let (connection, snapshot) = attach(&project, &launch).await?;
    let ((commands, requests), (screen, updates)) =
        (mpsc::unbounded_channel(), mpsc::channel(QUEUE));
    let (pending, deaths) = (BTreeMap::new(), VecDeque::new());
    tokio::spawn(Keeper { project, launch, requests, screen, pending, deaths }.run(connection));
    Ok(Link { state: (*snapshot).into(), commands, updates })
}

async fn attach(project: &Project, launch: &Launch) -> Result<Attached, ClientError> {
    let mut pacing = super::Pacing::default();
    loop {
        let connection = super::attach(project, launch, ClientRole::Console).await?;
        match with_state(connection).await? {
            Some(attached) => return Ok(attached),
            None => pacing.wait(project).await?,
        }
    }
}

/// `None` if the engine has left meanwhile.
async fn with_state(mut connection: Connection) -> Result<Option<Attached>, ClientError> {
    loop {
        match connection.next().await? {
            Some(ToClient::State(snapshot)) => return Ok(Some((connection, snapshot))),
            Some(ToClient::Bye(Farewell::Halted(reason))) => {
                return Err(ClientError::Failed(reason));
            }
            None => return Ok(None),
            // Streamed text waits for no sync, so it can come before the state that it belongs to.
            Some(_) => {}
        }
    }
}

/// Each method gives `None` once the console has closed.
struct Keeper {
    project: Project,
    launch: Launch,
    requests: mpsc::UnboundedReceiver<ToEngine>,
    screen: mpsc::Sender<ToClient>,
    /// The commands that have had no receipt.
    pending: BTreeMap<u64, Command>,
    deaths: VecDeque<Instant>,
}

impl Keeper {
    async fn run(mut self, mut connection: Connection) -> Option<()> {
        loop {
            let (pid, farewell) = (connection.pid(), self.relay(&mut connection).await?);
            drop(connection);
            let snapshot;
            (connection, snapshot) = self.reconnect(pid, farewell).await?;
            self.show(ToClient::State(snapshot)).await?;
            for (&number, command) in &self.pending {
                connection.send(ToEngine::Do(number, command.clone()));
            }
        }
    }

    async fn relay(&mut self, connection: &mut Connection) -> Option<Farewell> {
        loop {
            let is_waiting = !self.pending.is_empty();
            let next = async {
                if is_waiting {
                    connection.next().await
                } else {
                    Ok(connection.next_whenever().await)
                }
            };
            tokio::select! {
                biased;
                request = self.requests.recv() => connection.send(self.note(request?)),
                update = next => match update {
                    Ok(None) => return Some(Farewell::Lost),
                    Ok(Some(ToClient::Bye(farewell))) => return Some(farewell),
                    Ok(Some(update)) => self.pass_on(update).await?,
                    Err(silence) => self.refuse_pending(&silence.to_string()).await?,
                },
            }
        }
    }

    fn note(&mut self, request: ToEngine) -> ToEngine {
        if let ToEngine::Do(number, command) = &request {
            self.pending.insert(*number, command.clone());
            if let Command::ChooseModel { name } = command {
                self.launch.flags.chosen = Some(name.clone());
            }
            if let Command::SetAuto { is_on } = command {
                self.launch.flags.auto = Some(*is_on);
            }
        }
        request
    }

    async fn pass_on(&mut self, update: ToClient) -> Option<()> {
        if let ToClient::Receipt(number, _) = &update {
            self.pending.remove(number);
        }
        self.show(update).await
    }

    async fn show(&self, update: ToClient) -> Option<()> {
        self.screen.send(update).await.ok()
    }

    async fn refuse_pending(&mut self, reason: &str) -> Option<()> {
        for number in std::mem::take(&mut self.pending).into_keys() {
            self.show(ToClient::Receipt(number, Err(Refusal::failed(reason)))).await?;
        }
        Some(())
    }

    async fn reconnect(&mut self, pid: Option<u32>, mut farewell: Farewell) -> Option<Attached> {
        match &farewell {
            // It carried none of them out, so they go to the next engine.
            Farewell::Left => {}
            Farewell::Halted(reason) => self.refuse_pending(&reason.clone()).await?,
            _ => {
                self.refuse_pending("the engine did not answer; check whether this was done")
                    .await?;
            }
        }
        if farewell == Farewell::Lost {
            let mut other = self.look().await;
            // The same engine has only dropped this console, for falling behind.
            if let Some(same) = other.take_if(|(connection, _)| connection.pid() == pid) {
                return Some(same);
            }
            farewell = self.after_death();
        }
        let mut starts = matches!(farewell, Farewell::Left | Farewell::Lost);
        self.show(ToClient::Bye(farewell)).await?;
        loop {
            if std::mem::take(&mut starts) {
                match attach(&self.project, &self.launch).await {
                    Ok(attached) => return Some(attached),
                    Err(error) => {
                        self.refuse_pending("there is no engine to carry this out").await?;
                        self.show(ToClient::Bye(Farewell::Refused(error.to_string()))).await?;
                    }
                }
            }
            match tokio::time::timeout(LOOK, self.requests.recv()).await {
                Ok(request) => starts = matches!(self.note(request?), ToEngine::Do(..)),
                Err(_) => {
                    if let Some(attached) = self.look().await {
                        return Some(attached);
                    }
                }
            }
        }
    }

    /// Attaches only if the project has an owner.
    async fn look(&self) -> Option<Attached> {
        with_state(super::connect(&self.project, &self.launch, ClientRole::Console).await.ok()??)
            .await
            .ok()?
    }

    fn after_death(&mut self) -> Farewell {
        self.deaths.retain(|death| death.elapsed() < DEATHS_WITHIN);
        self.deaths.push_back(Instant::now());
        if self.deaths.len() < MOST_DEATHS {
            return Farewell::Lost;
        }
        Farewell::Refused(format!(
            "the engine has died {MOST_DEATHS} times in a few minutes, so it is not started again by \
             itself; see the diagnostics log. All recorded work is kept"
        ))
    }
}
