//! A call at each of its stages: checked by its handler, prepared under the permissions, and armed.

use std::path::PathBuf;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;

use crate::masking::Masker;
use crate::{Fallible, shell, too_large};
use reyn_protocol::limits::RESULT_BYTES;
use reyn_protocol::{Approval, ProcessGroup, Sink, Text, ToolResult};

/// What one call will change, which decides how its changes are recorded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SideEffect {
    /// The path has its links resolved. It is from the project's root, or else absolute.
    WritesFile(PathBuf),
    RunsCommand,
    /// A step's check, whose files do not land.
    RunsCheck,
    CallsServer,
}

/// A call whose arguments are sound, before the permissions are applied.
pub(crate) struct Call {
    pub action: String,
    pub side_effect: Option<SideEffect>,
    /// What `always` saves. A later call is covered only if its own grant is the same text.
    pub grant: String,
    pub diff: Option<String>,
    pub caution: Option<Caution>,
    /// Why `permissions.web: guarded` asks. Unlike a caution, an answer of `plan` covers it.
    pub leak_risk: Option<&'static str>,
    pub work: Work<Box<shell::PreparedCommand>>,
}

impl Call {
    /// A call without side effects. `work` is not polled before [`ArmedCall::run`].
    pub fn new(
        action: String,
        grant: String,
        work: impl Future<Output = Fallible<String>> + Send + 'static,
    ) -> Self {
        Self::giving(action, grant, work.map_ok(ToolResult::ok))
    }

    /// As [`Self::new`], for work whose result is more than text.
    pub fn giving(
        action: String,
        grant: String,
        work: impl Future<Output = Fallible<ToolResult>> + Send + 'static,
    ) -> Self {
        let work = Work::Task(Box::pin(work));
        Self { action, side_effect: None, grant, diff: None, caution: None, leak_risk: None, work }
    }

    pub fn masked(self, masker: Masker) -> Self {
        let work = match self.work {
            Work::Task(task) => Work::Task(Box::pin(async move {
                Ok(masker.hide(task.await.unwrap_or_else(ToolResult::error)).await)
            })),
            command @ Work::Command(_) => command,
        };
        Self { work, ..self }
    }

    /// Adds a last line to the result.
    pub fn noting(self, note: Option<String>) -> Self {
        let work = match (self.work, note) {
            (Work::Task(task), Some(note)) => Work::Task(Box::pin(task.map_ok(move |result| {
                ToolResult { output: format!("{}\n{note}", result.output).into(), ..result }
            }))),
            (work, _) => work,
        };
        Self { work, ..self }
    }
}

/// A reason to ask even where the permission is `allow`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Caution(pub &'static str);

pub(crate) enum Work<Command> {
    Task(BoxFuture<'static, Fallible<ToolResult>>),
    Command(Command),
}

pub struct PreparedCall {
    /// The exact command, path, address or arguments.
    pub action: Text,
    pub side_effect: Option<SideEffect>,
    /// Present when the operator must be asked first. Saved grants are taken into account.
    pub approval: Option<Approval>,
    pub(crate) work: Work<Box<shell::PreparedCommand>>,
}

impl PreparedCall {
    /// Has no effect yet: a command's shell exists, and waits.
    pub fn arm(self) -> Result<ArmedCall, ToolResult> {
        Ok(ArmedCall(match self.work {
            Work::Task(task) => Work::Task(task),
            Work::Command(launch) => {
                Work::Command(Box::new(launch.arm().map_err(ToolResult::error)?))
            }
        }))
    }
}

/// Dropping it, or its `run` future, stops its processes.
pub struct ArmedCall(pub(crate) Work<Box<shell::WaitingCommand>>);

impl ArmedCall {
    pub fn process(&self) -> Option<ProcessGroup> {
        match &self.0 {
            Work::Task(_) => None,
            Work::Command(command) => Some(command.group()),
        }
    }

    pub async fn run(self, sink: &Sink) -> ToolResult {
        let outcome = match self.0 {
            Work::Task(task) => task.await,
            Work::Command(command) => Ok(command.run(sink).await),
        };
        let result = outcome.unwrap_or_else(ToolResult::error);
        if result.output.len() > RESULT_BYTES {
            ToolResult::error(too_large("the result"))
        } else {
            result
        }
    }
}
