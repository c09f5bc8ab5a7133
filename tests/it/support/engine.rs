//! The process that owns a test's project. None outlives its test.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Project, wait_for, wait_until};

pub const SOCKET: &str = ".reyn/state/owner.sock";

impl Project {
    pub fn greeting(&self) -> Option<Value> {
        let mut greeting = String::new();
        BufReader::new(UnixStream::connect(self.path(SOCKET)).ok()?)
            .read_line(&mut greeting)
            .ok()?;
        serde_json::from_str(&greeting).ok()
    }

    /// The owner's process id.
    pub fn owner(&self) -> Option<u32> {
        self.greeting()?["pid"].as_u64().map(|pid| pid as u32)
    }

    #[track_caller]
    pub fn wait_for_owner(&self) -> u32 {
        wait_for("an owner", || self.owner())
    }

    /// `kill -9`. It has let go of the project on return.
    #[track_caller]
    pub fn kill_engine(&self) -> u32 {
        let pid = self.wait_for_owner();
        signal(pid, Signal::KILL);
        wait_until("the engine's end", || !is_alive(pid));
        pid
    }
}

/// Kills whatever listens on this socket when it is dropped.
pub struct Reaper(pub PathBuf);

impl Drop for Reaper {
    /// It asks the system and not the owner, which a test may have suspended.
    fn drop(&mut self) {
        if let Some(pid) = listener(&self.0).filter(|pid| *pid != rustix::process::getpid()) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

/// The process that listens on a socket. Each system tells that in its own way, and tokio knows them.
fn listener(socket: &Path) -> Option<Pid> {
    let stream = UnixStream::connect(socket).ok()?;
    stream.set_nonblocking(true).ok()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().ok()?;
    let _entered = runtime.enter();
    Pid::from_raw(tokio::net::UnixStream::from_std(stream).ok()?.peer_cred().ok()?.pid()?)
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

/// A zombie is not, once all its threads have gone.
pub fn is_alive(pid: u32) -> bool {
    if !cfg!(target_os = "linux") {
        let ps = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
        return ps.status.success() && !ps.stdout.contains(&b'Z');
    }
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    !(status.is_empty() || (status.contains("State:\tZ") && status.contains("Threads:\t1\n")))
}
