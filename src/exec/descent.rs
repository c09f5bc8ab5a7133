//! Telling the commands that reyn started from the operator's own, so that none answers for them.
//!
//! A command can leave its session and drop its variables. So on Linux it also gets a lower hard
//! limit on file locks, which the kernel no longer enforces. Its descendants inherit that, and cannot
//! raise it again.

use std::collections::BTreeSet;
use std::fs;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use super::system;
use super::system::session_of;
use reyn_host::config::Project;
use reyn_protocol::{Env, text};

/// Each command has its project's [`mark`] in this variable.
pub(super) const VARIABLE: &str = "REYN_COMMAND_OF";

/// How many of the low bits of that limit name the project.
const TAG_BITS: u32 = 24;
static OWN_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| lock_limit("self"));

pub const REFUSAL: &str = "this command was started by reyn's own work, so it may not steer that \
    work or answer its questions; run it from a terminal of your own";

pub(super) fn mark(project: &Project) -> String {
    let (device, inode) = project.identity();
    format!("{device}:{inode}")
}

fn tag(project: &Project) -> u64 {
    let digits = text::fingerprint(mark(project).as_bytes());
    u64::from_str_radix(&digits[..TAG_BITS as usize / 4], 16).unwrap_or_default()
}

/// What a command's shell runs first, to lower its limit. The option is `-w` in dash.
pub(super) fn marking(project: &Project) -> String {
    let Some(own) = *OWN_LIMIT else { return String::new() };
    let limit = match (own.min(1 << 48) >> TAG_BITS).checked_sub(1) {
        Some(high_bits) => high_bits << TAG_BITS | tag(project),
        None => own.saturating_sub(1),
    };
    format!("{{ ulimit -x {limit} || ulimit -w {limit}; }} 2>/dev/null; ")
}

/// The hard limit, where the system tells.
fn lock_limit(process: &str) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{process}/limits")).ok()?;
    let values = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
    Some(values.split_whitespace().nth(1)?.parse().unwrap_or(u64::MAX))
}

/// Whether a process is held tighter than this one, or has gone before it could be asked.
fn is_restricted(pid: i32) -> bool {
    let is_confined = |process: &str| {
        let status = fs::read(format!("/proc/{process}/status")).unwrap_or_default();
        String::from_utf8_lossy(&status).contains("NoNewPrivs:\t1")
    };
    let process = pid.to_string();
    // Root can raise a limit, but not shed the flag that Landlock and bubblewrap set.
    lock_limit(&process) < *OWN_LIMIT
        || (rustix::process::geteuid().is_root() && is_confined(&process) && !is_confined("self"))
}

/// The leaders of the sessions that this process has started, and not yet ended.
pub(super) fn sessions() -> MutexGuard<'static, BTreeSet<i32>> {
    static SESSIONS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());
    SESSIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether this very process comes from a command of the project.
pub fn is_marked(env: &Env, project: &Project) -> bool {
    env.text(VARIABLE) == Some(&mark(project))
        || OWN_LIMIT.is_some_and(|own| own < u64::MAX && own % (1 << TAG_BITS) == tag(project))
}

/// The mark that a process was started with, where the system tells.
pub(super) fn mark_of(pid: i32) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let mark =
        variables.find_map(|entry| entry.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"="));
    Some(String::from_utf8_lossy(mark?).into_owned())
}

/// Whether a process comes from a command or a server of this project, or from a command of any.
pub fn is_started_by_work(pid: i32, project: &Project) -> bool {
    // The id of a process outside this one's container is given as 0.
    if pid > 0 && is_restricted(pid) {
        return true;
    }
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
