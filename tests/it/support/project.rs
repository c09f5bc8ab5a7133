//! A temporary project with a home folder of its own, in which the real binary runs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::engine::{Reaper, SOCKET};
use super::{Model, PATIENCE};

pub const BINARY: &str = env!("CARGO_BIN_EXE_reyn");
pub const CATALOGUE: &str = ".cache/reyn/catalogue/public.json";

pub struct Project {
    /// Canonical, as is `home`.
    pub root: PathBuf,
    pub home: PathBuf,
    /// Go before the arguments of every command.
    pub flags: Vec<String>,
    /// The whole environment of every command.
    pub env: BTreeMap<String, OsString>,
    pub _reaper: Reaper,
    scratch: TempDir,
}

impl Project {
    /// Trusted, with every model class served by `model`.
    pub fn new(model: &Model) -> Self {
        let flags = ["--trust", "--api-base", &model.url(), "--model", Model::NAME];
        Self { flags: flags.map(String::from).into(), ..Self::bare() }
    }

    /// With no flags: not trusted, and no model configured.
    pub fn bare() -> Self {
        let scratch = TempDir::new().unwrap();
        let base = scratch.path().canonicalize().unwrap();
        let (root, home) = (base.join("project"), base.join("home"));
        fs::create_dir_all(root.join(".git")).unwrap();
        fs::create_dir_all(home.join("run")).unwrap();
        // While this copy is fresh, no command asks the real address for the public catalogue.
        fs::create_dir_all(home.join(CATALOGUE).parent().unwrap()).unwrap();
        fs::write(home.join(CATALOGUE), r#"{"models": {}, "providers": {}}"#).unwrap();
        let env = [
            ("PATH", env::var_os("PATH").unwrap_or_default()),
            ("LANG", "C.UTF-8".into()),
            ("HOME", home.clone().into()),
            ("XDG_CONFIG_HOME", home.join(".config").into()),
            ("XDG_DATA_HOME", home.join(".local/share").into()),
            ("XDG_STATE_HOME", home.join(".local/state").into()),
            ("XDG_CACHE_HOME", home.join(".cache").into()),
            ("XDG_RUNTIME_DIR", home.join("run").into()),
        ];
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { _reaper: Reaper(root.join(SOCKET)), root, home, flags: Vec::new(), env, scratch }
    }

    #[must_use]
    pub fn with_env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.insert(name.to_owned(), value.into());
        self
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    /// Writes a file, and the folders above it. A relative path starts at the project.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn write_home(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        self.write(self.home.join(path), content)
    }

    /// Writes `reyn.yaml`.
    pub fn config(&self, yaml: &str) -> &Self {
        self.write("reyn.yaml", yaml)
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// The binary with the project's folder, environment and flags, for a test to adjust.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.current_dir(&self.root).env_clear().envs(&self.env).stdin(Stdio::null());
        command.args(&self.flags).args(args);
        command
    }

    /// Runs a command to its end.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Run {
        self.spawn(args).wait()
    }

    #[track_caller]
    pub fn run_with_stdin(&self, args: &[&str], input: impl AsRef<[u8]>) -> Run {
        let file = NamedTempFile::new_in(self.scratch.path()).unwrap();
        fs::write(&file, input).unwrap();
        Running::start(self.command(args).stdin(File::open(&file).unwrap())).wait()
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    /// The event log, as `reyn events --json` prints it.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        self.run(&["events", "--json"]).success().json()
    }
}

/// A command in the background. It is killed when dropped.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// Output goes to files, so that a full pipe never blocks the child.
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// The whole `--json` lines so far.
    pub fn json(&self) -> Vec<Value> {
        json_lines(self.stdout().rsplit_once('\n').unwrap_or_default().0)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// The first `--json` line that matches, past or future.
    #[track_caller]
    pub fn wait_for_json(&mut self, matches: impl Fn(&Value) -> bool) -> Value {
        self.poll("a matching JSON line", |this| this.json().into_iter().find(&matches))
    }

    #[track_caller]
    pub fn wait_for_event(&mut self, kind: &str) -> Value {
        self.poll(kind, |this| this.json().into_iter().find(|event| event["kind"] == kind))
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        self.poll(text, |this| this.stderr().contains(text).then_some(()));
    }

    #[track_caller]
    pub fn wait(mut self) -> Run {
        let status = self.poll("its exit", |this| this.child.try_wait().unwrap());
        Run { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `kill -9`. The process is gone on return.
    #[track_caller]
    pub fn kill(mut self) -> Run {
        self.child.kill().unwrap();
        self.wait()
    }

    /// Fails as soon as the process has ended without `probe` finding anything.
    #[track_caller]
    fn poll<T>(&mut self, what: &str, mut probe: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let may_still_come = self.is_running() && Instant::now() < deadline;
            if let Some(found) = probe(self) {
                return found;
            }
            assert!(
                may_still_come,
                "gave up waiting for {what}\n--- stdout\n{:.4000}\n--- stderr\n{:.4000}",
                self.stdout(),
                self.stderr()
            );
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let Self { status, stdout, stderr } = &self;
        assert_eq!(
            status.code(),
            Some(code),
            "\n--- stdout\n{stdout:.4000}\n--- stderr\n{stderr:.4000}"
        );
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in stdout:\n{:.4000}", self.stdout);
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in stderr:\n{:.4000}", self.stderr);
        self
    }

    /// Standard output, one JSON value to a line.
    pub fn json(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }

    /// The `--json` lines with this `kind`.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.json().into_iter().filter(|event| event["kind"] == kind).collect()
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    text.lines().map(parse).collect()
}
