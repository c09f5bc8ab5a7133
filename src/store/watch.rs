//! Wakes an idle writer when files of the store are deleted, or the project is moved.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use super::{Layout, deletion};
use notifier::Notifier;

/// Closing inotify holds up a process's exit by 10 ms or more, so a short command never opens it.
const LOOKS_BEFORE_NOTIFIER: usize = 6;
/// Until then, and where there is no inotify or this user has used up its instances.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Dropping it ends its thread.
pub struct DeletionWatch {
    layout: Layout,
    notifier: Arc<OnceLock<Notifier>>,
    running: Option<Sender<()>>,
}

impl DeletionWatch {
    /// `alarm` may be a false one. It is told whether a name has gone from `state/`.
    pub fn start(layout: &Layout, alarm: impl Fn(bool) + Send + 'static) -> Self {
        let (running, stopped) = mpsc::channel();
        let (layout, notifier) = (layout.clone(), Arc::new(OnceLock::new()));
        let shared = (layout.clone(), notifier.clone());
        thread::spawn(move || watch(&shared.0, &shared.1, &stopped, &alarm));
        Self { layout, notifier, running: Some(running) }
    }

    /// Follows folders that have been made again.
    pub fn renew(&self) {
        self.notifier.get().map(|notifier| notifier.follow(&self.layout));
    }
}

impl Drop for DeletionWatch {
    fn drop(&mut self) {
        self.running = None;
        self.notifier.get().inspect(|notifier| notifier.interrupt());
    }
}

fn watch(
    layout: &Layout,
    shared: &OnceLock<Notifier>,
    stopped: &Receiver<()>,
    alarm: &impl Fn(bool),
) {
    let runs_after = |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
    for look in 1.. {
        let mut suspects = shared.get().and_then(Notifier::wait).unwrap_or_else(|| {
            let names = layout.list(&layout.state_dir()).unwrap_or_default().into_iter();
            runs_after(POLL_INTERVAL);
            // The socket may have come and gone since the listing.
            let socket = [reyn_host::socket::NAME.into()];
            names.map(|(name, _)| name).chain(socket).collect()
        });
        if look == LOOKS_BEFORE_NOTIFIER {
            Notifier::open(layout).map(|notifier| shared.set(notifier));
        }
        // Asked after opening, since only a notifier that is shared by then can be interrupted.
        if !runs_after(Duration::ZERO) {
            return;
        }
        suspects.retain(|name| !name.as_encoded_bytes().ends_with(b".tmp"));
        let has_gone =
            || suspects.iter().any(|name| !layout.exists(&layout.state_dir().join(name)));
        // A name that soon comes back, as when the engine listens anew, must cause no further news.
        alarm(has_gone() && (deletion::wait_out(layout).is_err() || has_gone()));
    }
}

#[cfg(target_os = "linux")]
mod notifier {
    use std::collections::BTreeSet;
    use std::ffi::{OsStr, OsString};
    use std::mem::MaybeUninit;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;
    use std::sync::atomic::{AtomicI32, Ordering};

    use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};
    use rustix::io::Errno;

    use super::Layout;
    use reyn_host::config::Project;

    pub struct Notifier {
        inotify: OwnedFd,
        root_watch: i32,
        state_watch: AtomicI32,
    }

    impl Notifier {
        pub fn open(layout: &Layout) -> Option<Self> {
            let inotify = inotify::init(CreateFlags::CLOEXEC).ok()?;
            let root_watch =
                inotify::add_watch(&inotify, root(layout), WatchFlags::MOVE_SELF).ok()?;
            let notifier = Self { inotify, root_watch, state_watch: AtomicI32::new(-1) };
            notifier.follow(layout).then_some(notifier)
        }

        /// Says whether every folder that exists is watched. An open file keeps its folder from
        /// reporting its own deletion, so that of the names in it is watched for.
        pub fn follow(&self, layout: &Layout) -> bool {
            let watches = [layout.state_dir(), layout.dir(), layout.agents_dir()].map(|dir| {
                let path = std::path::Path::new(&root(layout)).join(Project::within(&dir));
                inotify::add_watch(&self.inotify, path, WatchFlags::DELETE | WatchFlags::MOVE_SELF)
            });
            self.state_watch.store(watches[0].unwrap_or(-1), Ordering::SeqCst);
            watches.iter().all(|watch| matches!(watch, Ok(_) | Err(Errno::NOENT)))
        }

        /// Blocks until something happens, and gives the names that were deleted from `state/`.
        pub fn wait(&self) -> Option<BTreeSet<OsString>> {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let (mut reader, mut deleted) =
                (Reader::new(&self.inotify, &mut buffer), BTreeSet::new());
            loop {
                match reader.next() {
                    Ok(event) if event.wd() == self.state_watch.load(Ordering::SeqCst) => {
                        let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                        deleted.extend(name.map(Into::into));
                    }
                    Ok(_) | Err(Errno::INTR) => {}
                    Err(_) => return None,
                }
                if reader.is_buffer_empty() {
                    return Some(deleted);
                }
            }
        }

        /// Ends a wait: removing a watch is an event too.
        pub fn interrupt(&self) {
            let _ = inotify::remove_watch(&self.inotify, self.root_watch);
        }
    }

    /// A path that is good even while the project is being renamed.
    fn root(layout: &Layout) -> String {
        format!("/proc/self/fd/{}", layout.project().folder().as_file().as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod notifier {
    use std::collections::BTreeSet;
    use std::ffi::OsString;

    use super::Layout;

    pub enum Notifier {}

    impl Notifier {
        pub fn open(_: &Layout) -> Option<Self> {
            None
        }

        pub fn follow(&self, _: &Layout) -> bool {
            match *self {}
        }

        pub fn wait(&self) -> Option<BTreeSet<OsString>> {
            match *self {}
        }

        pub fn interrupt(&self) {
            match *self {}
        }
    }
}
