//! Commands: the `shell` tool, and a plan's `run` and `check`.

mod leave;
mod plain;
mod report;
mod scratch;
mod strictness;
#[cfg(test)]
mod tests;
mod unkept;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tokio::sync::OnceCell;

use self::leave::Confinement;
pub use self::plain::plain;
use self::report::{CommandReport, OutputReader};
use self::scratch::Use;
pub use self::scratch::{Scratch, sweep_scratch};
use self::strictness::StrictScripts;
use super::arguments::Arguments;
use super::masking::Masker;
use super::{CallerContext, Fallible, PreparedCall, SideEffect, Work, seconds};
use reyn_exec::places::{self, GitFolders};
use reyn_exec::{
    Bubblewrap, GitControls, HarmlessFiles, Isolation, RecentGitControls, RunPlace, Slot, Slots,
    Tripwire,
};
use reyn_host::config::{Config, Permission};
use reyn_host::threads::blocking;
use reyn_protocol::{LOCAL_RUNNER, ProcessGroup, Sink, ToolResult, bytes, text};

/// Linux takes no longer argument or variable.
const ARGUMENT_BYTES: usize = 127 * 1024;
/// The longest `timeout` that a model can ask for, unless `limits.shell_timeout` is longer.
const LONGEST_SECONDS: f64 = 3600.0;

/// A step's `run` or `check`.
#[derive(Debug, Clone, Default)]
pub struct StepScript {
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
    git_controls: RecentGitControls,
    strict_scripts: StrictScripts,
    harmless_files: HarmlessFiles,
    has_bash: OnceLock<bool>,
    sandbox: OnceCell<Result<Bubblewrap, String>>,
    everyday: OnceLock<Vec<PathBuf>>,
}

impl Shell {
    pub fn new(config: &Arc<Config>, slots: &Arc<Slots>) -> Self {
        Self {
            config: Arc::clone(config),
            slots: Arc::clone(slots),
            git_controls: RecentGitControls::default(),
            strict_scripts: StrictScripts::default(),
            harmless_files: HarmlessFiles::default(),
            has_bash: OnceLock::new(),
            sandbox: OnceCell::new(),
            everyday: OnceLock::new(),
        }
    }

    pub async fn call(
        self: &Arc<Self>,
        arguments: &Arguments,
        caller: &CallerContext,
    ) -> Fallible<PreparedCall> {
        // Other agents' tools take these. Unheeded, they would have it act in the wrong folder.
        for name in ["cwd", "workdir", "working_directory"] {
            if arguments.optional(name)?.is_some_and(|folder| folder != ".") {
                return Err(format!("shell takes no {name}; start the command with cd FOLDER &&"));
            }
        }
        let runner = caller.runner.as_deref();
        let mut launch =
            self.launch(&arguments.required("command")?, runner, OutputReader::Model)?;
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

    pub async fn script(self: &Arc<Self>, script: StepScript) -> Fallible<PreparedCall> {
        let StepScript { command, variables, runner, timeout, is_check, isolation } = script;
        let reader = if is_check { OutputReader::Check } else { OutputReader::Run };
        let mut launch = self.launch(&command, runner.as_deref(), reader)?;
        if let Some(timeout) = timeout {
            launch.report.timeout = (seconds(timeout), "the step's timeout");
        }
        let has_bash = matches!(launch.report.confinement, Confinement::Launcher(..))
            || *self
                .has_bash
                .get_or_init(|| reyn_exec::environment::program("bash", &self.config).is_some());
        launch.script = Some(self.strict_scripts.get(&launch.line, reader, has_bash).await);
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
        reader: OutputReader,
    ) -> Fallible<PreparedCommand> {
        let (line, settings) = (line.replace("\r\n", "\n"), &self.config.settings);
        if line.len() > ARGUMENT_BYTES {
            return Err("the command is over the limit of 127 KiB; put it in a file".to_owned());
        }
        // The operator must see exactly what will run.
        if text::printable(&line) != line {
            return Err(r"the command holds control characters; write them as escapes".to_owned());
        }
        let launcher = settings.launcher(runner)?;
        let report = CommandReport {
            unkept: Vec::new(),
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
        Ok(PreparedCommand {
            shell,
            line,
            variables,
            report,
            by_operator: false,
            slot: None,
            isolation: None,
            script: None,
            scratch: None,
            git_controls: Arc::default(),
        })
    }

    pub async fn bubblewrap(&self) -> Result<Bubblewrap, String> {
        self.sandbox.get_or_init(|| Bubblewrap::find(&self.config)).await.clone()
    }
}

fn variable((name, value): (String, String)) -> Fallible<(String, OsString)> {
    let value = bytes::restored(&value);
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !is_plain || !name.starts_with(|first: char| !first.is_ascii_digit()) {
        Err(format!("{name:?} cannot name a variable; use letters, digits and _"))
    } else if value.contains(&0) {
        Err(format!("${name} holds a NUL character, which no command can be given"))
    } else if name.len() + value.len() > ARGUMENT_BYTES {
        Err(format!("${name} is over the limit of 127 KiB; pass it in a file"))
    } else {
        Ok((name, OsString::from_vec(value.into_owned())))
    }
}

pub struct PreparedCommand {
    shell: Arc<Shell>,
    line: String,
    /// What is run for that line, if it is a step's own.
    script: Option<String>,
    variables: Vec<(String, OsString)>,
    report: CommandReport,
    by_operator: bool,
    slot: Option<Slot>,
    isolation: Option<Arc<Isolation>>,
    scratch: Option<Arc<Scratch>>,
    git_controls: Arc<GitControls>,
}

impl PreparedCall {
    /// Gives a command the temporary folders of its job.
    #[must_use]
    pub fn with_scratch(mut self, scratch: &Arc<Scratch>) -> Self {
        if let Work::Command(launch) = &mut self.work {
            launch.scratch = Some(Arc::clone(scratch));
        }
        self
    }
}

impl PreparedCommand {
    async fn prepare(mut self) -> Fallible<PreparedCall> {
        let (config, confinement) = (&self.shell.config, &mut self.report.confinement);
        if let (Confinement::Launcher(name, _), Some(_)) = (&confinement, &self.isolation) {
            return Err(format!("the commands of the runner {name} cannot be isolated"));
        }
        if let Some(path) = self.isolation.as_ref().and_then(|copy| copy.way_out(&self.line)) {
            return Err(format!(
                "{path} is in the project itself, and not in this step's copy; use a relative path"
            ));
        }
        if config.shell_permission() == Permission::Sandboxed
            && matches!(confinement, Confinement::Guarded)
            && !self.by_operator
        {
            let found = self.shell.bubblewrap().await;
            *confinement = found.map_or_else(Confinement::GuardedInstead, Confinement::Sandboxed);
        }
        if matches!(confinement, Confinement::Sandboxed(_)) {
            self.git_controls = self.shell.git_controls.get(config).await;
        }
        let mut approval = leave::approval(config, &self.line, confinement).await?;
        // Leave for the commands that a plan spells out is none for those that a model makes up.
        if let Some(kind) = approval.as_mut().and_then(|it| it.wider.kind.as_mut())
            && self.report.reader != OutputReader::Model
        {
            kind.push_str(" of steps");
        }
        let side_effect = match self.report.reader {
            OutputReader::Check => SideEffect::RunsCheck,
            OutputReader::Model | OutputReader::Run => SideEffect::RunsCommand,
        };
        Ok(PreparedCall {
            action: self.line.as_str().into(),
            side_effect: Some(side_effect),
            approval: if self.by_operator { None } else { approval },
            work: Work::Command(Box::new(self)),
        })
    }

    pub fn arm(self) -> Fallible<WaitingCommand> {
        self.start().map_err(|error| format!("cannot start a shell: {error}"))
    }

    fn start(mut self) -> io::Result<WaitingCommand> {
        let config = Arc::clone(&self.shell.config);
        let scratch = self.scratch.take().unwrap_or_else(|| Scratch::unowned(&config));
        let place = self.place(&scratch)?;
        self.variables.push(("TMPDIR".to_owned(), scratch.folder(Use::Variable)?.into()));
        let masker = Masker::new(&config, self.isolation.as_deref());
        let is_watched =
            self.report.reader == OutputReader::Check && self.unmounted_copy().is_some();
        let watched_copy = if is_watched { self.isolation.clone() } else { None };
        let command = reyn_exec::ShellCommand {
            folder: self.folder(),
            line: self.script.unwrap_or(self.line),
            variables: self.variables,
            merges: self.report.reader != OutputReader::Run,
            timeout: self.report.timeout.0,
            place,
            isolation: self.isolation,
        };
        let command = command.start(&config)?;
        Ok(WaitingCommand {
            command,
            report: self.report,
            masker,
            shell: self.shell,
            watched_copy,
            scratch,
            slot: self.slot,
        })
    }

    /// The copy, if no mount shows it at the project's path.
    fn unmounted_copy(&self) -> Option<&Isolation> {
        self.isolation.as_deref().filter(|copy| copy.bubblewrap.is_none())
    }

    fn folder(&self) -> PathBuf {
        let Config { project, launch, .. } = &*self.shell.config;
        match self.unmounted_copy() {
            Some(own) => own.copy.root(),
            // The starting folder may have been removed, or renamed with the project.
            None if self.by_operator && launch.folder().is_dir() => launch.folder().to_owned(),
            None => project.root(),
        }
    }

    fn place(&self, scratch: &Scratch) -> io::Result<RunPlace> {
        Ok(match self.report.confinement.clone() {
            Confinement::Launcher(_, words) => RunPlace::Launcher(words),
            Confinement::Sandboxed(sandbox) => RunPlace::Sandboxed {
                sandbox,
                scratch: scratch.folder(Use::Variable)?,
                git: Arc::clone(&self.git_controls),
                unkept: self.report.unkept.clone(),
            },
            Confinement::Unconfined => RunPlace::Unconfined,
            Confinement::Guarded | Confinement::GuardedInstead(_) => self.guarded(scratch)?,
        })
    }

    fn guarded(&self, scratch: &Scratch) -> io::Result<RunPlace> {
        let config = &*self.shell.config;
        let root = config.project.root();
        let git = match self.isolation {
            Some(_) => None,
            None => GitFolders::find(&root, &config.user.home),
        };
        let mut writable = places::of_project(config, &root, git.as_ref());
        let shares_tmp = writable.iter().any(|place| Path::new(reyn_exec::TMP).starts_with(place));
        let mut own_tmp = None;
        if let Some(copy) = self.unmounted_copy() {
            writable = writable.iter().map(|place| copy.physical(place)).collect();
            writable.extend(copy.git.as_ref().map(|git| git.folder.clone()));
        } else if self.isolation.is_some() && !shares_tmp {
            own_tmp = Some(scratch.folder(Use::Mount)?);
        }
        let everyday = self.shell.everyday.get_or_init(|| places::everyday(config));
        writable.extend_from_slice(everyday);
        // While the list stays the same, one set of Landlock's rules serves all commands.
        let tmpdir = scratch.folder(Use::Variable)?.canonicalize()?;
        if own_tmp.is_some() || !everyday.iter().any(|place| tmpdir.starts_with(place)) {
            writable.push(tmpdir);
        }
        Ok(RunPlace::Guarded { writable, own_tmp })
    }
}

/// A shell that waits to run its command.
pub struct WaitingCommand {
    pub(super) command: reyn_exec::WaitingShell,
    report: CommandReport,
    masker: Masker,
    shell: Arc<Shell>,
    /// That of a check which could reach the original by the project's path.
    watched_copy: Option<Arc<Isolation>>,
    scratch: Arc<Scratch>,
    slot: Option<Slot>,
}

impl WaitingCommand {
    pub fn group(&self) -> ProcessGroup {
        self.command.group(&self.shell.config.project)
    }

    /// Dropping the future stops the command, which then has a few seconds to tidy up.
    pub async fn run(self, sink: &Sink) -> ToolResult {
        let Self { command, report, masker, shell, watched_copy, scratch, slot } = self;
        let mut tripwires = Vec::new();
        if let Some(copy) = watched_copy {
            let set = move || shell.harmless_files.set_tripwires(&copy, &shell.config.user.home);
            tripwires = blocking(set).await;
        }
        let sink = masker.sink(sink);
        // The command may print a file of keys, and then change or delete it.
        sink.read_key_files(Vec::new()).await;
        let run = |stop| async move {
            let _kept_until_it_ends = (scratch, slot);
            command.run(&sink, &stop).await
        };
        let finished = reyn_exec::run_stoppable(run).await;
        let result = masker.report(finished, move |finished| report.result(finished)).await;
        if result.is_error || tripwires.is_empty() {
            return result;
        }
        let tripped = blocking(move || tripwires.into_iter().find(Tripwire::is_tripped)).await;
        let Some(Tripwire { name, leads_to, .. }) = tripped else { return result };
        ToolResult::error(format!(
            "this check may have tested the project itself, and not this step's copy, as {} holds \
             the path {leads_to}; use a relative path there, or install bubblewrap",
            name.display()
        ))
    }
}
