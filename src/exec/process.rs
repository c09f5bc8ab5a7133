//! A process in a session of its own. That has no terminal, so nothing can prompt on the console.
//!
//! The standard library can start a session only after a `fork`, whose cost grows with reyn's
//! memory. `posix_spawn` has no such cost, so commands use it. But before glibc 2.29 it cannot enter
//! a folder, so a program that has no shell before it is forked.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::{SigSet, Signal};
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, waitid, waitpid};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::signal::unix::{SignalKind, signal};

use super::group::{self, Stopping};
use super::{descent, system};
use reyn_host::clock;
use reyn_host::config::Project;
use reyn_protocol::ProcessGroup;

/// `POSIX_SPAWN_SETSID`, which the `nix` crate does not name.
const NEW_SESSION: i32 = if cfg!(target_os = "linux") { 0x80 } else { 0x400 };
/// `POSIX_SPAWN_CLOEXEC_DEFAULT`. On macOS a new pipe can be inherited for a moment, so a command
/// could else hold open the pipes that another thread is making for another command.
const ONLY_NAMED_FILES: i32 = if cfg!(target_os = "macos") { 0x4000 } else { 0 };
/// How long a launcher has to end its job before it is killed, in tenths of a second.
const LAUNCHER_GRACE: usize = 100;
/// Too short for the system to give out all its process ids, and begin again.
const YOUNG: Duration = Duration::from_millis(100);

pub struct Process {
    pub tree: ProcessTree,
    pub input: Sender,
    pub output: Receiver,
    pub errors: Receiver,
}

impl Process {
    /// The first of `words` is the program's path. Of two values for one name, the later counts.
    pub fn spawn<'a>(
        words: &[&OsStr],
        env: impl Iterator<Item = (&'a OsStr, &'a OsStr)>,
    ) -> io::Result<Self> {
        let words = words.iter().map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let env = env.collect::<BTreeMap<_, _>>().into_iter();
        let env =
            env.map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')));
        let env = env.collect::<Result<Vec<_>, _>>()?;

        let mut attributes = PosixSpawnAttr::init()?;
        // Rust ignores this signal, and a pipeline relies on it.
        attributes.set_sigdefault(&SigSet::from(Signal::SIGPIPE))?;
        attributes.set_sigmask(&SigSet::empty())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
                | PosixSpawnFlags::from_bits_retain(NEW_SESSION | ONLY_NAMED_FILES),
        )?;
        Self::with_pipes(|pipes| {
            let mut files = PosixSpawnFileActions::init()?;
            for (pipe, number) in pipes.iter().zip(0..) {
                files.add_dup2(pipe.as_raw_fd(), number)?;
            }
            Ok(posix_spawn(words[0].as_c_str(), &files, &attributes, &words, &env)?.as_raw())
        })
    }

    /// For a program that needs a folder, and exactly its own variables. Blocks.
    pub fn fork(mut command: Command) -> io::Result<Self> {
        Self::with_pipes(|[stdin, stdout, stderr]| {
            give_own_session(&mut command);
            Ok(command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?.id().cast_signed())
        })
    }

    /// `start` gets the child's ends of its three pipes, and gives its id.
    fn with_pipes(start: impl FnOnce([OwnedFd; 3]) -> io::Result<i32>) -> io::Result<Self> {
        let (stdin, input) = io::pipe()?;
        let (output, stdout) = io::pipe()?;
        let (errors, stderr) = io::pipe()?;
        let input = Sender::from_owned_fd(input.into())?;
        let output = Receiver::from_owned_fd(output.into())?;
        let errors = Receiver::from_owned_fd(errors.into())?;
        let id = start([stdin.into(), stdout.into(), stderr.into()])?;
        let leader = Pid::from_raw(id).ok_or(io::ErrorKind::NotFound)?;
        descent::sessions().insert(id);
        let tree =
            ProcessTree { leader, began: Instant::now(), is_launcher: false, is_empty: false };
        Ok(Self { tree, input, output, errors })
    }
}

#[expect(unsafe_code, reason = "the standard library has no stable way to start a session")]
pub fn give_own_session(command: &mut Command) {
    // SAFETY: between the fork and the exec this makes one system call, and allocates nothing.
    unsafe {
        command.pre_exec(|| rustix::process::setsid().map(drop).map_err(io::Error::from));
    }
}

/// A session's processes, which are killed at the drop. Its leader is not reaped before then, which keeps
/// its id taken.
pub struct ProcessTree {
    leader: Pid,
    began: Instant,
    /// A launcher is asked to end, so that it can take its job out of a queue.
    pub is_launcher: bool,
    /// All of them are known to have ended.
    is_empty: bool,
}

impl ProcessTree {
    pub fn group(&self, project: &Project) -> ProcessGroup {
        group::record(self.leader.as_raw_pid(), self.is_launcher, project)
    }

    /// The leader's status, as a shell gives it.
    pub async fn exit(&self) -> i32 {
        let mut changes = signal(SignalKind::child()).expect("the runtime handles signals");
        loop {
            if let Some(status) = status(self.leader) {
                return status;
            }
            changes.recv().await;
        }
    }

    /// Asks whatever still runs to end, and gives it a few seconds before it is killed.
    pub async fn stop(mut self) {
        if status(self.leader).is_some() {
            let jobs = self.jobs();
            self.is_empty = jobs.is_empty();
            if !jobs.into_iter().any(system::is_at_work) {
                return;
            }
        }
        let stopping = Stopping::begin(self.leader.as_raw_pid());
        let ended = async {
            while !stopping.is_over() {
                tokio::time::sleep(group::POLL).await;
            }
        };
        clock::timeout(group::GRACE, ended).await;
    }

    /// The processes beside the leader.
    fn jobs(&self) -> Vec<i32> {
        let id = self.leader.as_raw_pid();
        let mut members = if self.began.elapsed() < YOUNG {
            group::young_session(id)
        } else {
            system::session(id)
        };
        members.retain(|&member| member != id);
        members
    }
}

fn status(child: Pid) -> Option<i32> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let ended = waitid(WaitId::Pid(child), options).ok()??;
    ended.exit_status().or(ended.terminating_signal().map(|signal| 128 + signal))
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let leader = self.leader;
        let id = leader.as_raw_pid();
        let reap = move || _ = waitpid(Some(leader), WaitOptions::empty());
        if status(leader).is_some() {
            group::end_with(id, || if self.is_empty { Vec::new() } else { self.jobs() });
            reap();
        } else if self.is_launcher {
            group::ask_to_end(id);
            _ = thread::Builder::new().spawn(move || {
                // On this machine, the supervisor's own processes may still be ending the command.
                let has_members = || system::session(id).iter().any(|&member| member != id);
                let waits =
                    (0..LAUNCHER_GRACE).take_while(|_| status(leader).is_none() || has_members());
                for _ in waits {
                    thread::sleep(Duration::from_millis(100));
                }
                group::kill_session(id);
                reap();
            });
        } else {
            group::kill_session(id);
            _ = thread::Builder::new().spawn(reap);
        }
    }
}
