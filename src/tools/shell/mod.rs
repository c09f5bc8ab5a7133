//! `shell`: a command in a session of its own, which cannot start before reyn has recorded it.

mod environment;
mod group;
mod output;
mod plain;
mod sandbox;

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use process_wrap::tokio::{CommandWrap, ProcessSession};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

pub use group::{Leader, end_orphan};

use self::output::{Ending, Output};
use super::arguments::Arguments;
use super::{Call, Caution, Fallible, Work, lock, seconds, too_large};
use crate::clock;
use crate::config::Config;
use crate::llm::Sink;
use crate::protocol::{ProcessGroup, text};

/// Linux takes no longer argument.
const COMMAND_BYTES: usize = 127 * 1024;
/// The longest `timeout` that a model can ask for, unless `limits.shell_timeout` is longer.
const LONGEST_SECONDS: f64 = 3600.0;

/// Leads the group. It waits for a line from reyn, and exits if the pipe closes instead. It reports
/// the command's status on standard error and then kills the whole group, so a group never
/// outlives its leader, and the leader's start time identifies the group.
const LEADER: &str = r#"read -r _ || exit
trap : HUP INT PIPE TERM
shell=$(command -v bash) || shell=/bin/sh
("$shell" -c "$1" </dev/null 2>&1)
echo "$?" >&2
kill -s KILL 0"#;

pub struct Shell {
    config: Arc<Config>,
    /// `$TMPDIR` for every command, made when the first one needs it.
    scratch: Mutex<Option<TempDir>>,
}

impl Shell {
    pub fn new(config: &Arc<Config>) -> Self {
        Self { config: Arc::clone(config), scratch: Mutex::default() }
    }

    pub fn call(self: &Arc<Self>, arguments: &Arguments, by_operator: bool) -> Fallible<Call> {
        let command = arguments.required("command")?.replace("\r\n", "\n");
        if command.len() > COMMAND_BYTES {
            return Err("the command is over the limit of 127 KiB; put it in a file".to_owned());
        }
        // The operator must see exactly what will run.
        if text::printable(&command) != command {
            return Err(r"the command holds control characters; write them as escapes".to_owned());
        }
        // Other agents' tools take these. Unheeded, they would have it act in the wrong folder.
        for name in ["cwd", "workdir", "working_directory"] {
            if arguments.optional(name)?.is_some_and(|folder| folder != ".") {
                return Err(format!("shell takes no {name}; start the command with cd FOLDER &&"));
            }
        }
        let (asked, usual) =
            (arguments.seconds("timeout")?, self.config.settings.limits.shell_timeout);
        let longest = usual.max(LONGEST_SECONDS);
        let (time, source) = match asked {
            None => (usual, "limits.shell_timeout"),
            Some(asked) if asked < longest => (asked, "the call's timeout"),
            Some(_) => (longest, "the longest timeout"),
        };
        let timeout = Timeout { time: seconds(time), source };
        Ok(Call {
            action: command.clone(),
            side_effects: true,
            grant: format!("shell {command}"),
            diff: None,
            caution: (!sandbox::is_enforced()).then_some(Caution::Mention(
                "No sandbox is enforced on this system: the command can change any of your files.",
            )),
            work: Work::Command(Launch { shell: Arc::clone(self), command, timeout, by_operator }),
        })
    }

    pub fn clean_up(&self) {
        lock(&self.scratch).take();
    }

    fn scratch(&self) -> io::Result<PathBuf> {
        let mut scratch = lock(&self.scratch);
        // A command or a cleaner of temporary files may have removed it.
        if let Some(path) = scratch.as_ref().map(TempDir::path).filter(|path| path.is_dir()) {
            return Ok(path.to_owned());
        }
        let private = Permissions::from_mode(0o700);
        let launch = &self.config.launch;
        let given = launch.env.get("TMPDIR").filter(|folder| !folder.is_empty());
        let parent = launch.folder().join(given.unwrap_or("/tmp".as_ref()));
        let folder =
            tempfile::Builder::new().prefix("reyn-").permissions(private).tempdir_in(parent)?;
        Ok(scratch.insert(folder).path().to_owned())
    }
}

pub struct Launch {
    shell: Arc<Shell>,
    command: String,
    timeout: Timeout,
    by_operator: bool,
}

struct Timeout {
    time: Duration,
    /// What set it, for whoever wants another.
    source: &'static str,
}

impl Launch {
    pub fn arm(self) -> Fallible<Gated> {
        self.spawn().map_err(|error| format!("cannot start a shell: {error}"))
    }

    fn spawn(self) -> io::Result<Gated> {
        let Config { project, launch, .. } = &*self.shell.config;
        let (root, scratch) = (project.root(), self.shell.scratch()?);
        // The starting folder may have been removed, or renamed with the project.
        let folder = Some(launch.folder()).filter(|folder| self.by_operator && folder.is_dir());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", LEADER, "reyn", &self.command]).current_dir(folder.unwrap_or(&root));
        command
            .env_clear()
            .envs(environment::of_commands(&self.shell.config))
            .env("TMPDIR", &scratch);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A new session has no terminal, so nothing can prompt on the console or draw over it.
        let mut command = CommandWrap::from(command);
        command.wrap(ProcessSession);
        let runtime = tokio::runtime::Handle::current();
        let mut child = sandbox::confined(&[&root, &scratch], || {
            let _runtime = runtime.enter();
            command.spawn()
        })?;
        let pipes = (child.stdin().take(), child.stdout().take(), child.stderr().take());
        let (Some(gate), Some(output), Some(status)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let Self { timeout, shell, .. } = self;
        Ok(Gated { leader: Leader::new(child)?, gate, output, status, timeout, shell })
    }
}

/// A shell that waits to run its command.
pub struct Gated {
    leader: Leader,
    gate: ChildStdin,
    output: ChildStdout,
    status: ChildStderr,
    timeout: Timeout,
    /// Keeps `$TMPDIR` for as long as the command runs.
    shell: Arc<Shell>,
}

impl Gated {
    pub fn group(&self) -> ProcessGroup {
        self.leader.group(&self.shell.config.project)
    }

    /// Closes the gate as reyn's death would, and waits for the shell to end by itself.
    #[cfg(test)]
    pub async fn abandon(mut self) {
        drop(self.gate);
        self.status.read_to_end(&mut Vec::new()).await.unwrap();
    }

    pub async fn run(self, sink: &Sink) -> Fallible<String> {
        let Self { leader, mut gate, output, mut status, timeout, shell: _shell } = self;
        gate.write_all(b"\n").await.map_err(|error| format!("the shell has gone: {error}"))?;
        let mut output = Output::new(output, sink);
        let mut report = String::new();
        let exit = clock::timeout(timeout.time, status.read_to_string(&mut report));
        let ending = output.read_until(exit).await;
        drop(leader);
        let printed = output.finish().await;
        let Ending::Done(ending) = ending else {
            let start = plain::plain(&text::abridge(&printed, 2000));
            return Err(format!("{}, so it was stopped:\n{start}", too_large("the output")));
        };
        let printed = plain::plain(&printed);
        let problem = match (ending, report.lines().last().map(str::parse::<u8>)) {
            (None, _) => format!(
                "timed out after {} ({}), and was stopped",
                text::duration(timeout.time.as_millis() as u64),
                timeout.source
            ),
            (_, Some(Ok(0))) if printed.is_empty() => return Ok("[exit code 0, no output]".into()),
            (_, Some(Ok(0))) => return Ok(printed),
            (_, Some(Ok(code)))
                if printed.contains("ermission denied") && sandbox::is_enforced() =>
            {
                format!("exit code {code}; commands can write only in the project and $TMPDIR")
            }
            (_, Some(Ok(code))) => format!("exit code {code}"),
            _ => "killed by a signal".to_owned(),
        };
        let gap = if printed.is_empty() || printed.ends_with('\n') { "" } else { "\n" };
        Err(format!("{printed}{gap}[{problem}]"))
    }
}
