//! Commands as processes: here or through a launcher, confined, and ended whole.
//!
//! A command is started in two moves, so that reyn can record its process before it has any effect.

mod bubblewrap;
pub mod descent;
pub mod environment;
mod git_controls;
mod group;
mod isolation;
pub mod landlock;
mod launcher;
mod local;
mod mounts;
mod output;
mod own_tmp;
pub mod places;
mod process;
mod rules;
mod slots;
mod sockets;
mod spans;
mod spellings;
mod stopping;
mod strict;
mod syntax;
mod system;
mod tripwire;
mod untouched;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub use bubblewrap::Bubblewrap;
pub use git_controls::{GitControls, RecentGitControls};
pub use group::{end_orphan, kill_session, stop_orphans};
pub use isolation::{BORROWED, Isolation, OwnGit, SCRATCH_IN_DEPENDENCIES};
pub use own_tmp::TMP;
pub use process::{Process, ProcessTree, give_own_session};
pub use rules::Denial;
pub use slots::{Slot, Slots};
pub use stopping::{all_stopped, run_stoppable};
pub use strict::strict;
pub use syntax::ParsedLine;
pub use system::boot_id;
pub use tripwire::{HarmlessFiles, Tripwire};
pub use untouched::restore_after_kill;

use self::untouched::WatchedPaths;
use reyn_host::config::secrets::Secrets;
use reyn_host::config::{Config, Project};
use reyn_host::threads::blocking;
use reyn_protocol::{Live, ProcessGroup};

/// Where a command's output is shown as it comes.
pub struct OutputSink {
    pub show: Arc<dyn Fn(Live) + Send + Sync>,
    /// They are masked in what is shown, and not in [`Finished`].
    pub secrets: Arc<Secrets>,
    /// The isolated copy in which the command runs, which may have key files of its own.
    pub copy: Option<PathBuf>,
}

impl OutputSink {
    /// `output` is about to be shown.
    pub async fn read_key_files(&self, output: Vec<u8>) {
        let secrets = Arc::clone(&self.secrets);
        let copy = self.copy.clone();
        blocking(move || secrets.read_key_files(&output, copy.as_deref())).await;
    }
}

pub struct ShellCommand {
    /// For the shell.
    pub line: String,
    /// Added to the environment. Each name is one that a shell can hold.
    pub variables: Vec<(String, OsString)>,
    pub folder: PathBuf,
    /// Whether standard error joins standard output.
    pub merges: bool,
    pub timeout: Duration,
    pub place: RunPlace,
    pub isolation: Option<Arc<Isolation>>,
}

pub enum RunPlace {
    /// On this machine, and able to write only in these folders where Landlock is enforced.
    Guarded {
        writable: Vec<PathBuf>,
        /// What it sees as `/tmp`, where its copy of the project is mounted.
        own_tmp: Option<PathBuf>,
    },
    /// On this machine, with `scratch` for temporary files.
    Sandboxed {
        sandbox: Bubblewrap,
        scratch: PathBuf,
        git: Arc<GitControls>,
        /// What no undo could bring back, and so is read-only.
        unkept: Vec<PathBuf>,
    },
    Unconfined,
    /// Wherever this program and its arguments start a shell.
    Launcher(Vec<String>),
}

pub struct Finished {
    pub exit: Exit,
    pub output: String,
    /// Standard error where it is kept apart, and a launcher's own messages.
    pub errors: String,
    /// The new names of the settings that it made in a sandbox.
    pub set_aside: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// As a shell gives it: 128 and more for a signal.
    Code(i32),
    TimedOut,
    /// Its work was cancelled.
    Stopped,
    /// It printed more than a result can hold, and was stopped.
    Full,
    /// The launcher ended before the command could start.
    NotStarted,
    /// The launcher ended while the command ran, so its outcome is unknown.
    Lost,
}

/// A shell that waits to run its command. Dropping it, or its `run` future, kills its processes.
pub struct WaitingShell {
    process: Process,
    command: ShellCommand,
    /// What a launcher's shell is to read.
    script: Option<launcher::LauncherScript>,
    /// It is dropped after the process.
    untouched: WatchedPaths,
}

impl ShellCommand {
    pub fn start(mut self, config: &Config) -> io::Result<WaitingShell> {
        self.variables.push((descent::VARIABLE.to_owned(), descent::mark(&config.project).into()));
        let (mut script, mut untouched) = (None, WatchedPaths::default());
        let copy = self.isolation.as_deref();
        let mounter = copy.and_then(|copy| Some((copy, copy.bubblewrap.as_ref()?)));
        let process = match (&self.place, mounter) {
            // A process under Landlock can mount nothing, so the mounts stand in for it.
            (RunPlace::Guarded { writable, own_tmp }, Some((copy, mounter))) => {
                let tmp = own_tmp.as_deref().map(|own| (own, own_tmp::still_shown(&self, config)));
                local::start(&mounter.showing(copy, writable, tmp), &self, config)
            }
            (RunPlace::Unconfined, Some((copy, mounter))) => {
                local::start(&mounter.showing(copy, &["/".into()], None), &self, config)
            }
            (RunPlace::Guarded { writable, .. }, None) => {
                landlock::confined(writable, || local::start(&[], &self, config))
            }
            (RunPlace::Sandboxed { sandbox, scratch, git, unkept }, _) => {
                let words;
                (words, untouched) = sandbox.around(config, scratch, git, unkept, copy);
                local::start(&words, &self, config)
            }
            (RunPlace::Unconfined, None) => local::start(&[], &self, config),
            (RunPlace::Launcher(words), _) => {
                script = Some(launcher::LauncherScript::new(&self, config));
                launcher::start(words, &self, config)
            }
        }?;
        Ok(WaitingShell { process, command: self, script, untouched })
    }
}

impl WaitingShell {
    pub fn group(&self, project: &Project) -> ProcessGroup {
        self.process.tree.group(project)
    }

    /// Once `stop` is cancelled, the command is stopped as at its timeout.
    pub async fn run(mut self, sink: &OutputSink, stop: &CancellationToken) -> Finished {
        let finished = match self.script {
            None => local::run(self.process, &self.command, sink, stop).await,
            Some(script) => launcher::run(self.process, script, &self.command, sink, stop).await,
        };
        Finished { set_aside: self.untouched.restore(), ..finished }
    }

    /// Closes the gate as reyn's death would, and waits for the shell to end by itself.
    #[cfg(feature = "testing")]
    pub async fn abandon(self) {
        drop(self.process.input);
        self.process.tree.exit().await;
    }
}
