//! Commands: the `shell` tool, and a plan's `run` and `check`.

mod leave;
mod plain;
mod report;
mod scratch;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::OnceCell;

use self::leave::Confinement;
pub use self::plain::plain;
use self::report::{Reader, Report};
use self::scratch::Scratch;
pub use self::scratch::sweep_scratch;
use super::arguments::Arguments;
use super::{Caller, Fallible, Prepared, Work, lock, seconds};
use crate::config::{Config, Permission};
use crate::exec::places::{self, Git};
use crate::exec::{self, Bubblewrap, Isolation, Place, Slot, Slots};
use crate::llm::Sink;
use crate::protocol::{LOCAL_RUNNER, ProcessGroup, ToolResult, text};

/// Linux takes no longer argument or variable.
const ARGUMENT_BYTES: usize = 127 * 1024;
/// The longest `timeout` that a model can ask for, unless `limits.shell_timeout` is longer.
const LONGEST_SECONDS: f64 = 3600.0;

/// A step's `run` or `check`.
#[derive(Debug, Clone, Default)]
pub struct Script {
    pub command: String,
    /// They reach the command unchanged, and no approval depends on them.
    pub variables: Vec<(String, String)>,
    pub runner: Option<String>,
    /// In seconds, not counting time in a queue.
    pub timeout: Option<f64>,
    pub is_check: bool,
    pub isolation: Option<Arc<Isolation>>,
}

pub struct Shell {
    config: Arc<Config>,
    slots: Arc<Slots>,
    /// `$TMPDIR` for every command, made when the first one needs it.
    scratch: Mutex<Option<Scratch>>,
    sandbox: OnceCell<Result<Bubblewrap, String>>,
    everyday: OnceLock<Vec<PathBuf>>,
}

impl Shell {
    pub fn new(config: &Arc<Config>, slots: &Arc<Slots>) -> Self {
        Self {
            config: Arc::clone(config),
            slots: Arc::clone(slots),
            scratch: Mutex::default(),
            sandbox: OnceCell::new(),
            everyday: OnceLock::new(),
        }
    }

    pub async fn call(
        self: &Arc<Self>,
        arguments: &Arguments,
        caller: &Caller,
    ) -> Fallible<Prepared> {
        // Other agents' tools take these. Unheeded, they would have it act in the wrong folder.
        for name in ["cwd", "workdir", "working_directory"] {
            if arguments.optional(name)?.is_some_and(|folder| folder != ".") {
                return Err(format!("shell takes no {name}; start the command with cd FOLDER &&"));
            }
        }
        let runner = caller.runner.as_deref();
        let mut launch = self.launch(&arguments.required("command")?, runner, Reader::Model)?;
        let longest = self.config.settings.limits.shell_timeout.max(LONGEST_SECONDS);
        launch.report.timeout = match arguments.seconds("timeout")? {
            None => launch.report.timeout,
            Some(asked) if asked < longest => (seconds(asked), "the call's timeout"),
            Some(_) => (seconds(longest), "the longest timeout"),
        };
        (launch.by_operator, launch.isolation) = (caller.by_operator, caller.isolation.clone());
        if arguments.flag("unconfined")?
            && matches!(launch.report.confinement, Confinement::Guarded)
        {
            launch.report.confinement = Confinement::Unconfined;
        }
        if runner.is_some_and(|name| name != LOCAL_RUNNER) {
            launch.slot = Some(self.slot(runner).await);
        }
        launch.prepare().await
    }

    pub async fn script(self: &Arc<Self>, script: Script) -> Fallible<Prepared> {
        let Script { command, variables, runner, timeout, is_check, isolation } = script;
        let reader = if is_check { Reader::Check } else { Reader::Run };
        let mut launch = self.launch(&command, runner.as_deref(), reader)?;
        if let Some(timeout) = timeout {
            launch.report.timeout = (seconds(timeout), "the step's timeout");
        }
        launch.isolation = isolation;
        launch.variables = variables.into_iter().map(variable).collect::<Fallible<_>>()?;
        launch.prepare().await
    }

    pub async fn slot(&self, runner: Option<&str>) -> Slot {
        // An unknown runner is refused when its command is prepared.
        let limit = self.config.settings.slots(runner).unwrap_or(1);
        self.slots.take(runner.unwrap_or(LOCAL_RUNNER), limit).await
    }

    fn launch(
        self: &Arc<Self>,
        line: &str,
        runner: Option<&str>,
        reader: Reader,
    ) -> Fallible<Launch> {
        let (line, settings) = (line.replace("\r\n", "\n"), &self.config.settings);
        if line.len() > ARGUMENT_BYTES {
            return Err("the command is over the limit of 127 KiB; put it in a file".to_owned());
        }
        // The operator must see exactly what will run.
        if text::printable(&line) != line {
            return Err(r"the command holds control characters; write them as escapes".to_owned());
        }
        let launcher = settings.launcher(runner)?;
        let report = Report {
            reader,
            timeout: (seconds(settings.limits.shell_timeout), "limits.shell_timeout"),
            confinement: match runner {
                Some(name) if !launcher.is_empty() => {
                    Confinement::Launcher(name.to_owned(), launcher)
                }
                _ => Confinement::Guarded,
            },
        };
        let (shell, variables) = (Arc::clone(self), Vec::new());
        Ok(Launch {
            shell,
            line,
            variables,
            report,
            by_operator: false,
            slot: None,
            isolation: None,
        })
    }

    pub async fn bubblewrap(&self) -> Result<Bubblewrap, String> {
        self.sandbox.get_or_init(|| Bubblewrap::find(&self.config)).await.clone()
    }

    pub fn clean_up(&self) {
        lock(&self.scratch).take();
    }

    fn scratch(&self) -> io::Result<PathBuf> {
        let mut scratch = lock(&self.scratch);
        // A command or a cleaner of temporary files may have removed it.
        if let Some(path) = scratch.as_ref().map(Scratch::path).filter(|path| path.is_dir()) {
            return Ok(path.to_owned());
        }
        Ok(scratch.insert(Scratch::new(&self.config)?).path().to_owned())
    }
}

fn variable((name, value): (String, String)) -> Fallible<(String, OsString)> {
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !is_plain || !name.starts_with(|first: char| !first.is_ascii_digit()) {
        Err(format!("{name:?} cannot name a variable; use letters, digits and _"))
    } else if value.contains('\0') {
        Err(format!("${name} holds a NUL character, which no command can be given"))
    } else if name.len() + value.len() > ARGUMENT_BYTES {
        Err(format!("${name} is over the limit of 127 KiB; pass it in a file"))
    } else {
        Ok((name, value.into()))
    }
}

pub struct Launch {
    shell: Arc<Shell>,
    line: String,
    variables: Vec<(String, OsString)>,
    report: Report,
    by_operator: bool,
    slot: Option<Slot>,
    isolation: Option<Arc<Isolation>>,
}

impl Launch {
    async fn prepare(mut self) -> Fallible<Prepared> {
        let (config, confinement) = (&self.shell.config, &mut self.report.confinement);
        if let (Confinement::Launcher(name, _), Some(_)) = (&confinement, &self.isolation) {
            return Err(format!("the commands of the runner {name} cannot be isolated"));
        }
        if config.shell_permission() == Permission::Sandboxed
            && matches!(confinement, Confinement::Guarded)
            && !self.by_operator
        {
            let found = self.shell.bubblewrap().await;
            *confinement = found.map_or_else(Confinement::GuardedInstead, Confinement::Sandboxed);
        }
        let mut approval = leave::approval(config, &self.line, confinement).await?;
        // Leave for the commands that a plan spells out is none for those that a model makes up.
        if let Some(kind) = approval.as_mut().and_then(|it| it.wider.kind.as_mut())
            && self.report.reader != Reader::Model
        {
            kind.push_str(" of steps");
        }
        let (action, approval) =
            (self.line.as_str().into(), approval.filter(|_| !self.by_operator));
        Ok(Prepared { action, side_effects: true, approval, work: Work::Command(Box::new(self)) })
    }

    pub fn arm(self) -> Fallible<Gated> {
        self.start().map_err(|error| format!("cannot start a shell: {error}"))
    }

    fn start(self) -> io::Result<Gated> {
        let Self { shell, line, mut variables, report, by_operator, slot, isolation } = self;
        let config @ Config { project, launch, user, .. } = &*shell.config;
        let root = project.root();
        // The starting folder may have been removed, or renamed with the project.
        let folder = Some(launch.folder()).filter(|folder| by_operator && folder.is_dir());
        let unmounted = isolation.as_ref().filter(|copy| copy.bubblewrap.is_none());
        let folder = unmounted.map_or(folder.unwrap_or(&root).to_owned(), |own| own.copy.root());
        let mut scratch = || {
            let scratch = shell.scratch()?;
            variables.push(("TMPDIR".to_owned(), scratch.clone().into()));
            io::Result::Ok(scratch)
        };
        let place = match report.confinement.clone() {
            Confinement::Launcher(_, words) => Place::Launcher(words),
            Confinement::Sandboxed(sandbox) => Place::Sandboxed(sandbox, scratch()?),
            Confinement::Unconfined => scratch().map(|_| Place::Unconfined)?,
            Confinement::Guarded | Confinement::GuardedInstead(_) => {
                let git = Git::find(&root, &user.home).filter(|_| isolation.is_none());
                let mut own = places::of_project(config, &root, git.as_ref());
                if let Some(copy) = unmounted {
                    own = own.iter().map(|place| copy.physical(place)).collect();
                    own.extend(copy.git.as_ref().map(|git| git.folder.clone()));
                }
                let everyday = shell.everyday.get_or_init(|| places::everyday(config));
                Place::Guarded([&own[..], everyday, &[scratch()?]].concat())
            }
        };
        let (merges, timeout) = (report.reader != Reader::Run, report.timeout.0);
        let command = exec::Command { line, variables, folder, merges, timeout, place, isolation };
        Ok(Gated { command: command.start(&shell.config)?, report, shell, _slot: slot })
    }
}

/// A shell that waits to run its command.
pub struct Gated {
    pub(super) command: exec::Gated,
    report: Report,
    /// Keeps `$TMPDIR` for as long as the command runs.
    shell: Arc<Shell>,
    _slot: Option<Slot>,
}

impl Gated {
    pub fn group(&self) -> ProcessGroup {
        self.command.group(&self.shell.config.project)
    }

    pub async fn run(self, sink: &Sink) -> ToolResult {
        self.report.result(&self.command.run(&**sink).await)
    }
}
