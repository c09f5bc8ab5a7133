//! Ending a command's processes, and never those of whoever was given its id later.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};

use super::{descent, system};
use reyn_host::config::Project;
use reyn_protocol::ProcessGroup;

/// How long a command has between SIGTERM and SIGKILL, as for git to remove its locks.
pub(super) const GRACE: Duration = Duration::from_secs(3);
/// How often reyn looks whether it has ended.
pub(super) const POLL: Duration = Duration::from_millis(10);

pub(super) fn record(id: i32, is_launcher: bool, project: &Project) -> ProcessGroup {
    let birth = system::birth(id).unwrap_or_default();
    ProcessGroup { id, birth, project: Some(project.identity()), is_launcher }
}

/// A session whose processes have been asked to end.
pub(super) struct Stopping {
    leader: i32,
    /// With those that had left the session.
    asked: Vec<i32>,
}

impl Stopping {
    pub fn begin(leader: i32) -> Self {
        let asked = system::with_descendants(system::session(leader));
        // Each gets one signal, as a second could cut its tidying short.
        let groups = asked.iter().filter_map(|&member| getpgid(Some(pid(member)?)).ok());
        let groups: BTreeSet<_> = groups.map(Pid::as_raw_pid).chain([leader]).collect();
        for group in groups.into_iter().filter_map(pid) {
            _ = kill_process_group(group, Signal::TERM);
            _ = kill_process_group(group, Signal::CONT);
        }
        Self { leader, asked }
    }

    pub fn is_over(&self) -> bool {
        !self.asked.iter().any(|&member| system::is_at_work(member))
            && !system::is_session_at_work(self.leader)
    }
}

/// Stops what is left of the commands that an earlier process started in this very folder. Blocks.
pub fn stop_orphans(groups: &[&ProcessGroup], project: &Project) {
    let mut stopping = Vec::new();
    for group in groups.iter().filter(|group| is_orphan(group, project)) {
        if group.is_launcher {
            ask_to_end(group.id);
        } else {
            stopping.push(Stopping::begin(group.id));
        }
    }
    let deadline = Instant::now() + GRACE;
    while !stopping.is_empty() && Instant::now() < deadline {
        thread::sleep(POLL);
        for over in stopping.extract_if(.., |session| session.is_over()) {
            kill_session(over.leader);
        }
    }
    for session in stopping {
        kill_session(session.leader);
    }
}

/// Kills what is left of a server that an earlier process started in this very folder.
pub fn end_orphan(group: &ProcessGroup, project: &Project) {
    if is_orphan(group, project) {
        kill_session(group.id);
    }
}

fn is_orphan(group: &ProcessGroup, project: &Project) -> bool {
    // A leader never leaves the folder that it was started in.
    let started_in = group.project.or_else(|| system::working_folder(group.id));
    // The jobs of a shell that has ended keep its id taken.
    let is_ours = |job| descent::mark_of(job) == Some(descent::mark(project));
    let has_jobs = || system::session(group.id).into_iter().any(is_ours);
    started_in == Some(project.identity())
        && system::birth(group.id).map_or_else(has_jobs, |birth| birth == group.birth)
}

/// To `kill`, group 1 means every process.
fn pid(id: i32) -> Option<Pid> {
    (id > 1).then(|| Pid::from_raw(id)).flatten()
}

pub(super) fn ask_to_end(leader: i32) {
    _ = pid(leader).map(|leader| kill_process(leader, Signal::TERM));
}

pub fn kill_session(leader: i32) {
    end_with(leader, || system::session(leader));
}

/// The members of a session that began a moment ago, whose ids were given out since its leader's.
pub(super) fn young_session(leader: i32) -> Vec<i32> {
    const MOST_PROBED: i32 = 64;
    match system::newest().filter(|newest| (0..MOST_PROBED).contains(&(newest - leader))) {
        Some(newest) => {
            (leader + 1..=newest).filter(|&it| system::session_of(it) == Some(leader)).collect()
        }
        None => system::session(leader),
    }
}

pub(super) fn end_with(leader: i32, members: impl FnOnce() -> Vec<i32>) {
    let Some(group) = pid(leader) else { return };
    descent::sessions().remove(&leader);
    // An error only says that they have ended already.
    _ = kill_process_group(group, Signal::KILL);
    // Programs such as `timeout` move to a group of their own, but stay in the session.
    for member in members().into_iter().filter_map(pid) {
        _ = kill_process_group(member, Signal::KILL);
        _ = kill_process(member, Signal::KILL);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::{Command, ExitStatus, Stdio};

    use super::*;

    /// How a process that waits in `/` ends, once the project at `root` has been given its record
    /// with this `change`.
    fn fate(root: &str, change: impl Fn(&mut ProcessGroup)) -> ExitStatus {
        let mut shell = Command::new("/bin/sh");
        let waiting = shell.args(["-c", "read -r _"]).stdin(Stdio::piped()).process_group(0);
        let mut child = waiting.current_dir("/").spawn().unwrap();
        let at = |root: &str| Project::at(root.as_ref()).unwrap();
        let (id, project) = (child.id() as i32, Some(at("/").identity()));
        let mut group =
            ProcessGroup { id, birth: system::birth(id).unwrap(), project, is_launcher: false };
        change(&mut group);
        end_orphan(&group, &at(root));
        _ = child.stdin.take().unwrap().write_all(b"\n");
        child.wait().unwrap()
    }

    #[test]
    fn an_orphan_is_ended() {
        assert_eq!(fate("/", |_| {}).signal(), Some(9));
    }

    #[test]
    fn a_later_process_with_the_same_id_is_left_alone() {
        assert!(fate("/", |group| group.birth.push('0')).success());
        assert!(fate("/", |group| group.birth.clear()).success());
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_record_that_names_no_project_goes_by_the_working_folder() {
        assert_eq!(fate("/", |group| group.project = None).signal(), Some(9));
        assert!(fate("/usr", |group| group.project = None).success());
    }
}
