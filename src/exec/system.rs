//! What the operating system tells of processes.

use std::sync::LazyLock;

pub use own::{
    birth, is_at_work, is_session_at_work, newest, parent, session, with_descendants,
    working_folder,
};

/// It changes when the machine starts. Only Linux has one.
pub fn boot_id() -> Option<&'static str> {
    static BOOT: LazyLock<Option<String>> =
        LazyLock::new(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
    BOOT.as_deref().map(str::trim)
}

pub(super) fn session_of(pid: i32) -> Option<i32> {
    nix::unistd::getsid(Some(nix::unistd::Pid::from_raw(pid))).ok().map(nix::unistd::Pid::as_raw)
}

#[cfg(target_os = "linux")]
mod own {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use reyn_host::config::FileIdentity;

    const PARENT: usize = 4;
    const START_TIME: usize = 22;

    pub fn birth(pid: i32) -> Option<String> {
        Some(format!("{} {}", super::boot_id()?, stat(pid, START_TIME)?))
    }

    pub fn working_folder(pid: i32) -> Option<FileIdentity> {
        fs::metadata(format!("/proc/{pid}/cwd")).ok().map(|folder| (folder.dev(), folder.ino()))
    }

    fn processes() -> impl Iterator<Item = i32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    pub fn session(leader: i32) -> Vec<i32> {
        processes().filter(|&pid| super::session_of(pid) == Some(leader)).collect()
    }

    pub fn with_descendants(mut family: Vec<i32>) -> Vec<i32> {
        let others = processes().filter(|pid| !family.contains(pid));
        let mut others: Vec<_> = others.filter_map(|pid| Some((pid, parent(pid)?))).collect();
        while let Some(at) = others.iter().position(|(_, parent)| family.contains(parent)) {
            family.push(others.swap_remove(at).0);
        }
        family
    }

    /// A zombie is not, and neither is the first process of a sandbox, which only waits for the rest.
    pub fn is_at_work(pid: i32) -> bool {
        let Ok(status) = fs::read(format!("/proc/{pid}/status")) else { return false };
        !String::from_utf8_lossy(&status).lines().any(|line| {
            line.starts_with("State:\tZ") || (line.starts_with("NSpid:") && line.ends_with("\t1"))
        })
    }

    pub fn is_session_at_work(leader: i32) -> bool {
        session(leader).into_iter().any(is_at_work)
    }

    /// The id that was given out last.
    pub fn newest() -> Option<i32> {
        fs::read_to_string("/proc/sys/kernel/ns_last_pid").ok()?.trim().parse().ok()
    }

    pub fn parent(pid: i32) -> Option<i32> {
        stat(pid, PARENT).map(|parent| parent as i32)
    }

    /// A field by its number in `proc_pid_stat(5)`. The second is a name, which may hold anything.
    fn stat(pid: i32, field: usize) -> Option<u64> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(after_name).ok()?.split_whitespace().nth(field - 3)?.parse().ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod own {
    use std::process::Command;

    use reyn_host::config::FileIdentity;

    pub fn birth(pid: i32) -> Option<String> {
        let mut ps = Command::new("/bin/ps");
        ps.args(["-o", "lstart=", "-p", &pid.to_string()]).env("LC_ALL", "C").env("TZ", "UTC");
        let started = String::from_utf8(ps.output().ok()?.stdout).ok()?.trim().to_owned();
        (!started.is_empty()).then_some(started)
    }

    pub fn working_folder(_pid: i32) -> Option<FileIdentity> {
        None
    }

    pub fn newest() -> Option<i32> {
        None
    }

    pub fn parent(_pid: i32) -> Option<i32> {
        None
    }

    pub fn with_descendants(family: Vec<i32>) -> Vec<i32> {
        family
    }

    pub fn is_at_work(_pid: i32) -> bool {
        false
    }

    /// A group of zombies takes no signal.
    pub fn is_session_at_work(leader: i32) -> bool {
        let group = rustix::process::Pid::from_raw(leader);
        group.is_some_and(|group| rustix::process::test_kill_process_group(group).is_ok())
    }

    pub fn session(_leader: i32) -> Vec<i32> {
        Vec::new()
    }
}
