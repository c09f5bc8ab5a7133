//! The one protocol between an engine and its clients: JSON lines on the project's socket, or the
//! same messages over channels where a command runs the engine itself.

mod greeting;
mod work;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use greeting::{Greeting, Version};
pub use work::{FollowedWork, WaitingWork};

use crate::plan::Plan;
use crate::state::State;
use reyn_protocol::{Command, Event, Job, Launch, Live, McpStatus, Refusal, Seq};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToEngine {
    /// Comes before any command, which then runs with `launch`.
    Hello {
        version: Version,
        role: ClientRole,
        launch: Launch,
    },
    /// The receipt has the same number.
    Do(u64, Command),
    Ping,
    /// End, and leave the work interrupted. Every version takes this, with no `Hello`.
    Stop,
    /// End if idle, for a newer version to take over. Every version takes this too.
    Retire,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientRole {
    /// Gets the state, and all that happens after it.
    Console,
    /// Gives one command, and follows its work until that is [`ToClient::Settled`].
    Shell,
    /// Gives one command, and leaves with the receipt.
    Detached,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToClient {
    /// The engine now stays for this client. Before it, a client can safely start over.
    Welcome,
    State(Box<StateSnapshot>),
    /// A plan that later events are about. Give it to [`State::insert_plan`].
    Plan(Box<Plan>),
    /// On disk already. Give it to [`State::apply`].
    Event(Arc<Event>),
    /// What a running job has streamed since its last event.
    Live(Job, Live),
    /// How far [`Command::PrepareModel`] has got.
    Preparing(Live),
    /// Comes once what the command changed is on disk.
    Receipt(u64, Result<Receipt, Refusal>),
    Settled(WaitingWork),
    Pong,
    /// A command that has had no receipt was not carried out.
    Bye(Farewell),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StateSnapshot {
    state: State,
    plans: Vec<Plan>,
}

impl StateSnapshot {
    pub fn of(state: &State) -> Self {
        let mut state = state.clone();
        Self { plans: std::mem::take(&mut state.plans).into_values().collect(), state }
    }
}

impl From<StateSnapshot> for State {
    fn from(StateSnapshot { mut state, plans }: StateSnapshot) -> Self {
        for plan in plans {
            state.insert_plan(plan);
        }
        state
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// For the operator; empty when the events say it all.
    pub note: String,
    /// Why an undo did nothing, although the command was sound.
    pub failure: Option<Refusal>,
    /// The last event before the command.
    pub seq: Seq,
    pub work: FollowedWork,
    /// The answer to [`Command::ListServers`].
    pub servers: Vec<McpStatus>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Farewell {
    /// It was idle, or a signal ended it. A console starts another.
    Left,
    /// The operator stopped it.
    Stopped,
    /// A write failed.
    Halted(String),
    /// There is no engine for this client, and this is why.
    Refused(String),
    /// No engine says this: a console's link does, when the engine has died.
    Lost,
}

/// A console's connection. It outlasts engines: after a `Bye`, a new `State` may follow.
pub struct Link {
    pub state: State,
    pub commands: mpsc::UnboundedSender<ToEngine>,
    /// Bounded, so that a console that stops reading holds up its socket and is dropped.
    pub updates: mpsc::Receiver<ToClient>,
}
