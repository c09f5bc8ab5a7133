//! Confines what a command can write, with Landlock on Linux. Elsewhere there is no sandbox.

pub use system::{confined, is_enforced};

#[cfg(target_os = "linux")]
mod system {
    use std::io;
    use std::path::PathBuf;
    use std::sync::{LazyLock, Mutex};
    use std::thread;

    use landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
        RulesetCreatedAttr, RulesetError, path_beneath_rules,
    };

    use reyn_host::config::folder::{FileIdentity, identity};
    use reyn_protocol::lock;

    /// The first version that also stops truncation (Linux 6.2).
    const VERSION: ABI = ABI::V3;
    /// Everyday programs fail without these. `/dev/shm` holds their semaphores.
    const DEVICES: [&str; 7] =
        ["/dev/null", "/dev/zero", "/dev/full", "/dev/shm", "/dev/ptmx", "/dev/pts", "/dev/tty"];

    pub fn is_enforced() -> bool {
        static ENFORCED: LazyLock<bool> = LazyLock::new(|| {
            let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
            strict.handle_access(AccessFs::from_write(VERSION)).and_then(Ruleset::create).is_ok()
        });
        *ENFORCED
    }

    /// Calls `spawn` so that the processes it starts can write only under `writable`.
    ///
    /// Landlock binds one thread and its children, so a thread that exists only for this call
    /// confines the command and leaves reyn free.
    pub fn confined<T: Send>(
        writable: &[PathBuf],
        spawn: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<T> {
        let (runtime, ruleset) = (tokio::runtime::Handle::current(), ruleset_for(writable)?);
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, || {
                ruleset.restrict_self().map_err(io::Error::other)?;
                let _runtime = runtime.enter();
                spawn()
            })?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The last one serves again while each path is the same folder, as making one costs about as much
    /// as starting a shell.
    fn ruleset_for(writable: &[PathBuf]) -> io::Result<RulesetCreated> {
        type Made = (Vec<Option<FileIdentity>>, RulesetCreated);
        static LAST: Mutex<Option<Made>> = Mutex::new(None);
        let folders: Vec<_> =
            writable.iter().map(|path| Some(identity(&path.metadata().ok()?))).collect();
        let mut last = lock(&LAST);
        let ruleset = match last.take().filter(|(own, _)| *own == folders) {
            Some((_, ruleset)) => ruleset,
            None => make_ruleset(writable).map_err(io::Error::other)?,
        };
        last.insert((folders, ruleset)).1.try_clone()
    }

    fn make_ruleset(writable: &[PathBuf]) -> Result<RulesetCreated, RulesetError> {
        let write = AccessFs::from_write(VERSION);
        let ruleset = Ruleset::default().handle_access(write)?.create()?;
        ruleset
            .add_rules(path_beneath_rules(writable, write))?
            .add_rules(path_beneath_rules(DEVICES, write))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::path::PathBuf;

    pub fn is_enforced() -> bool {
        false
    }

    pub fn confined<T>(_: &[PathBuf], spawn: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        spawn()
    }
}
