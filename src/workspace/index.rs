//! The project as the last scan saw it.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;
use std::thread;

use rustix::fs::{self, OFlags};
use serde::{Deserialize, Serialize};

use super::name::ProjectPath;
use super::rules::FILE_NAME;
use super::tree::{FileTree, Stamp};
use super::version::{Hash, StoredVersion};

/// Fewer are not worth starting a thread for.
const ENTRIES_PER_THREAD: usize = 2000;
const MOST_THREADS: usize = 8;

#[derive(Default)]
pub struct FolderIndex {
    pub folders: BTreeMap<ProjectPath, FolderListing>,
    /// The rest follows from `folders`, and is kept up so that no scan has to go through those.
    pub size: usize,
    pub kept_bytes: u64,
    pub caches: BTreeSet<ProjectPath>,
    /// The files and folders of which no copy is kept, though they are no caches.
    pub unkept: BTreeSet<ProjectPath>,
    /// The folders with a `.reyn` of their own, which no scan enters.
    pub inner_projects: BTreeSet<ProjectPath>,
}

#[derive(Default)]
pub struct FolderListing {
    pub head: Head,
    pub entries: BTreeMap<ProjectPath, IndexEntry>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    /// Absent if the folder could not be read.
    pub stamp: Option<Stamp>,
    /// Of its `.gitignore`, which may ignore itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Stamp>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_inner_project: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexEntry {
    Folder,
    /// With no version if it is too large, or cannot be read.
    File(Stamp, Option<StoredVersion>),
    /// Listed, so that it is not taken for new if it ceases to be one.
    #[serde(rename = "ignored")]
    Cache {
        is_folder: bool,
    },
    /// An ignored folder with more files than are left to track.
    Crowded,
}

impl IndexEntry {
    pub fn is_folder(self) -> bool {
        matches!(self, Self::Folder | Self::Crowded | Self::Cache { is_folder: true })
    }
}

/// What has changed in one listing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Update {
    pub head: Head,
    pub entries: Vec<(ProjectPath, Option<IndexEntry>)>,
}

/// A folder with no update has gone.
pub type Updates = BTreeMap<ProjectPath, Option<Update>>;

impl FolderIndex {
    pub fn update(&mut self, updates: Updates) {
        for (folder, update) in updates {
            let mut listing = self.folders.remove(&folder).unwrap_or_default();
            let is_closed = update.as_ref().is_some_and(|update| update.head.stamp.is_none());
            if is_closed || update.is_none() {
                for (name, entry) in std::mem::take(&mut listing.entries) {
                    self.uncount(&folder.join(&name), entry);
                }
            }
            if is_closed {
                self.unkept.insert(folder.clone());
            } else if listing.head.stamp.is_none() && !self.is_unkept_entry(&folder) {
                self.unkept.remove(&folder);
            }
            self.inner_projects.remove(&folder);
            let Some(Update { head, entries }) = update else { continue };
            if head.is_inner_project {
                self.inner_projects.insert(folder.clone());
            }
            listing.head = head;
            for (name, entry) in entries {
                let path = folder.join(&name);
                if let Some(old) = listing.entries.remove(&name) {
                    self.uncount(&path, old);
                }
                if let Some(entry) = entry {
                    self.count(path, entry);
                    listing.entries.insert(name, entry);
                }
            }
            self.folders.insert(folder, listing);
        }
    }

    fn is_unkept_entry(&self, path: &ProjectPath) -> bool {
        matches!(self.entry(path), Some(IndexEntry::Crowded | IndexEntry::File(_, None)))
    }

    fn count(&mut self, path: ProjectPath, entry: IndexEntry) {
        self.size += 1;
        match entry {
            IndexEntry::File(stamp, Some(_)) => self.kept_bytes += stamp.size,
            IndexEntry::File(stamp, None) if !stamp.mode.is_file() => {}
            IndexEntry::File(_, None) | IndexEntry::Crowded => _ = self.unkept.insert(path),
            IndexEntry::Cache { .. } => _ = self.caches.insert(path),
            IndexEntry::Folder => {}
        }
    }

    fn uncount(&mut self, path: &ProjectPath, entry: IndexEntry) {
        self.size -= 1;
        match entry {
            IndexEntry::File(stamp, Some(_)) => self.kept_bytes -= stamp.size,
            IndexEntry::File(_, None) | IndexEntry::Crowded => _ = self.unkept.remove(path),
            IndexEntry::Cache { .. } => _ = self.caches.remove(path),
            IndexEntry::Folder => {}
        }
    }

    pub fn entry(&self, path: &ProjectPath) -> Option<IndexEntry> {
        let (folder, name) = path.split();
        self.folders.get(&folder)?.entries.get(&name).copied()
    }

    /// What makes an empty index into this one.
    pub fn whole(&self) -> Updates {
        let update = |FolderListing { head, entries }: &FolderListing| Update {
            head: *head,
            entries: entries.iter().map(|(name, entry)| (name.clone(), Some(*entry))).collect(),
        };
        self.folders.iter().map(|(name, listing)| (name.clone(), Some(update(listing)))).collect()
    }

    pub fn hashes(&self) -> impl Iterator<Item = Hash> {
        let entries = self.folders.values().flat_map(|listing| listing.entries.values());
        entries.filter_map(|entry| match entry {
            IndexEntry::File(_, version) => version.map(|version| version.hash),
            _ => None,
        })
    }

    /// The folders in which something may have changed, outermost first. It costs one `stat` for each
    /// file, and lists no folder.
    pub fn suspects(&self, tree: &FileTree) -> Vec<&ProjectPath> {
        let folders: Vec<_> = self.folders.iter().collect();
        let check = |first: usize, stride: usize| -> Vec<&ProjectPath> {
            let share = folders.iter().skip(first).step_by(stride);
            share.filter(|(name, own)| !own.holds(tree, name)).map(|(name, _)| *name).collect()
        };
        let threads = match (self.size / ENTRIES_PER_THREAD).min(MOST_THREADS) {
            0 | 1 => return check(0, 1),
            wanted => thread::available_parallelism().map_or(1, NonZero::get).min(wanted),
        };
        let mut suspects = thread::scope(|scope| {
            let start =
                |first| thread::Builder::new().spawn_scoped(scope, move || check(first, threads));
            let others: Vec<_> = (1..threads).map(|first| (first, start(first))).collect();
            let mut suspects = check(0, threads);
            for (first, other) in others {
                let found = other.ok().and_then(|other| other.join().ok());
                suspects.extend(found.unwrap_or_else(|| check(first, threads)));
            }
            suspects
        });
        suspects.sort_unstable();
        suspects
    }
}

impl FolderListing {
    fn holds(&self, tree: &FileTree, folder: &ProjectPath) -> bool {
        let (root, path) = tree.route(folder);
        let path = if path.as_os_str().is_empty() { ".".as_ref() } else { path };
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(opened) = fs::openat(root.as_file(), path, flags, fs::Mode::empty()) else {
            return false;
        };
        let opened = opened.into();
        let is = |name, stamp| Stamp::at(&opened, name).is_ok_and(|now| now == stamp);
        self.head.stamp.is_some_and(|stamp| is(".".as_ref(), stamp))
            && self.head.rules.is_none_or(|stamp| is(FILE_NAME.as_ref(), stamp))
            && self.entries.iter().all(|(name, entry)| match entry {
                IndexEntry::File(stamp, _) => is(name.path(), *stamp),
                _ => true,
            })
    }
}
