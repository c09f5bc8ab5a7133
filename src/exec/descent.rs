//! Telling the commands that reyn started from the operator's own, so that none answers for them.

use std::collections::BTreeSet;
use std::fs;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::system;
use super::system::session_of;
use crate::config::Project;
use crate::protocol::Env;

/// Each command has its project's [`mark`] in this variable.
pub(super) const VARIABLE: &str = "REYN_COMMAND_OF";

pub const REFUSAL: &str = "this command was started by reyn's own work, so it may not steer that \
    work or answer its questions; run it from a terminal of your own";

pub(super) fn mark(project: &Project) -> String {
    let (device, inode) = project.identity();
    format!("{device}:{inode}")
}

/// The leaders of the sessions that this process has started, and not yet ended.
pub(super) fn sessions() -> MutexGuard<'static, BTreeSet<i32>> {
    static SESSIONS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());
    SESSIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn is_marked(env: &Env, project: &Project) -> bool {
    env.text(VARIABLE) == Some(&mark(project))
}

/// The mark that a process was started with, where the system tells.
pub(super) fn mark_of(pid: i32) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let mark =
        variables.find_map(|entry| entry.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"="));
    Some(String::from_utf8_lossy(mark?).into_owned())
}

/// Whether a process comes from a command of this project, or from the sandbox of any. Only one in
/// a sandbox cannot shed its ancestors.
pub fn is_started_by_work(pid: i32, project: &Project) -> bool {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
    let (is_apart, own) = (namespace(&pid.to_string()) != namespace("self"), mark(project));
    let mut at = pid;
    while at > 1 && at != std::process::id() as i32 {
        let session = session_of(at);
        if session.is_some_and(|session| sessions().contains(&session))
            || mark_of(at).is_some_and(|mark| is_apart || mark == own)
        {
            return true;
        }
        match system::parent(at) {
            Some(parent) => at = parent,
            // Its line is broken, as when it has passed the connection on and left.
            None => return is_apart,
        }
    }
    false
}
