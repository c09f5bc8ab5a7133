//! Learns from the system which names have changed, so that a scan need not look at every file.
//!
//! Linux queues an event within the call that makes the change. So once a command has ended, all of
//! its events can be read. Wherever events could be missing, the scan looks at everything.

use std::collections::{BTreeMap, BTreeSet};

use super::name::ProjectPath;
use super::tree::FileTree;

#[derive(Default)]
pub struct Touched {
    /// The names to look at, by their folder.
    pub names: BTreeMap<ProjectPath, BTreeSet<ProjectPath>>,
    /// Something was made that no scan sees, as it is in a cache or was deleted again.
    pub may_hide_link: bool,
}

#[cfg(target_os = "linux")]
pub use linux::{Watcher, is_local};

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{BTreeSet, HashMap};
    use std::ffi::OsStr;
    use std::fs::{self, File};
    use std::mem::MaybeUninit;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::{FileTree, ProjectPath, Touched};

    /// The user's editors and build tools need watches too, so one tree takes this share at most.
    const SHARE_OF_WATCHES: usize = 16;

    pub struct Watcher {
        events: OwnedFd,
        folders: HashMap<i32, ProjectPath>,
        /// The folders in caches. Only their new names matter, as each may be a hard link.
        caches: HashMap<i32, ProjectPath>,
        most: usize,
        /// A write through another hard link raises no event here, so these are always looked at.
        linked: BTreeSet<ProjectPath>,
    }

    impl Watcher {
        pub fn new() -> Option<Self> {
            let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
            Some(Self {
                most: limit.trim().parse::<usize>().ok()? / SHARE_OF_WATCHES,
                events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?,
                folders: HashMap::new(),
                caches: HashMap::new(),
                linked: BTreeSet::new(),
            })
        }

        /// Call it before the folder is listed. Gives whether it is watched.
        pub fn add(&mut self, folder: &ProjectPath, opened: &File) -> bool {
            let wanted = WatchFlags::ATTRIB
                | WatchFlags::CLOSE_WRITE
                | WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MODIFY
                | WatchFlags::MOVE;
            let Some(id) = self.watch(opened, wanted) else { return false };
            self.caches.remove(&id);
            self.folders.insert(id, folder.clone());
            true
        }

        /// Watches it with all that is in it. Gives whether that is news, or `None` if it cannot.
        pub fn add_cache(&mut self, tree: &FileTree, cache: &ProjectPath) -> Option<bool> {
            let mut is_new = false;
            let mut todo = vec![cache.clone()];
            while let Some(folder) = todo.pop() {
                let Ok(Some(opened)) = tree.enter(&folder) else { continue };
                let id = self.watch(opened.as_file(), WatchFlags::CREATE | WatchFlags::MOVED_TO)?;
                self.folders.remove(&id);
                if self.caches.insert(id, folder.clone()).as_ref() == Some(&folder) {
                    continue;
                }
                is_new = true;
                for (name, is_folder) in opened.list(".".as_ref()).unwrap_or_default() {
                    if is_folder {
                        todo.extend(ProjectPath::new(name).map(|name| folder.join(&name)));
                    }
                }
            }
            Some(is_new)
        }

        fn watch(&self, opened: &File, wanted: WatchFlags) -> Option<i32> {
            if self.folders.len() + self.caches.len() >= self.most || !is_local(opened) {
                return None;
            }
            let path = format!("/proc/self/fd/{}", opened.as_raw_fd());
            inotify::add_watch(&self.events, path, wanted).ok()
        }

        /// Notes a file that has other hard links. Gives whether that is news.
        pub fn add_linked(&mut self, path: &ProjectPath) -> bool {
            self.linked.insert(path.clone())
        }

        /// What has changed since the last call. `None` if events were lost.
        pub fn touched(&mut self, tree: &FileTree) -> Option<Touched> {
            let mut new_in_caches = BTreeSet::new();
            let touched = self.read_events(&mut new_in_caches);
            if touched.is_some()
                && new_in_caches.iter().all(|folder| self.add_cache(tree, folder).is_some())
            {
                return touched;
            }
            // They count as new, so that the scan goes through them again.
            self.caches.clear();
            None
        }

        fn read_events(&mut self, new_in_caches: &mut BTreeSet<ProjectPath>) -> Option<Touched> {
            let mut touched = Touched::default();
            let mut made = BTreeSet::new();
            let mut is_whole = true;
            let mut buffer = [MaybeUninit::uninit(); 8192];
            let mut reader = inotify::Reader::new(&self.events, &mut buffer);
            loop {
                let event = match reader.next() {
                    Ok(event) => event,
                    Err(Errno::AGAIN) => break,
                    Err(Errno::INTR) => continue,
                    Err(_) => return None,
                };
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                let name = name.and_then(ProjectPath::new);
                if event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                    is_whole = false;
                } else if event.events().contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                    self.caches.remove(&event.wd());
                } else if let Some(folder) = self.caches.get(&event.wd()) {
                    touched.may_hide_link = true;
                    if event.events().contains(ReadFlags::ISDIR) {
                        new_in_caches.extend(name.map(|name| folder.join(&name)));
                    }
                } else if let Some(folder) = self.folders.get(&event.wd())
                    && event.file_name().is_some()
                {
                    // That a `.reyn` has come or gone shows in the folder itself.
                    let names = touched.names.entry(folder.clone()).or_default();
                    let Some(name) = name else { continue };
                    let path = folder.join(&name);
                    if event.events().contains(ReadFlags::DELETE) {
                        touched.may_hide_link |= made.contains(&path);
                    } else if event.events().contains(ReadFlags::CREATE) && !path.is_git() {
                        made.insert(path);
                    }
                    names.insert(name);
                }
            }
            for (folder, name) in self.linked.iter().map(ProjectPath::split) {
                touched.names.entry(folder).or_default().insert(name);
            }
            is_whole.then_some(touched)
        }
    }

    /// Whether every change to this file system goes through this machine's kernel.
    #[allow(clippy::unnecessary_cast, reason = "the type differs by system")]
    pub fn is_local(file: &File) -> bool {
        // btrfs, ext4, f2fs, overlay, tmpfs, xfs and zfs
        const KINDS: [u32; 7] =
            [0x9123_683e, 0xef53, 0xf2f5_2010, 0x794c_7630, 0x0102_1994, 0x5846_5342, 0x2fc1_2fc1];
        rustix::fs::fstatfs(file).is_ok_and(|found| KINDS.contains(&(found.f_type as u32)))
    }
}

/// Other systems deliver their events some time after the change, so none is ever made.
#[cfg(not(target_os = "linux"))]
pub enum Watcher {}

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub fn new() -> Option<Self> {
        None
    }

    pub fn add(&mut self, _: &ProjectPath, _: &std::fs::File) -> bool {
        match *self {}
    }

    pub fn add_linked(&mut self, _: &ProjectPath) -> bool {
        match *self {}
    }

    pub fn add_cache(&mut self, _: &FileTree, _: &ProjectPath) -> Option<bool> {
        match *self {}
    }

    pub fn touched(&mut self, _: &FileTree) -> Option<Touched> {
        match *self {}
    }
}
