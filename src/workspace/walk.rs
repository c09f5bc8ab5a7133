//! The first half of a scan: it lists folders and compares stamps, and reads no file. So nothing is
//! copied until the project is known to be within the limits.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::time::Instant;

use super::caches::{self, Likeness};
use super::findings::{FileDifference, ScanFindings, Side};
use super::index::{FolderIndex, FolderListing, Head, IndexEntry, Update};
use super::limits::{PATIENCE, TrackingLimits, over_limit};
use super::name::{ProjectPath, STATE};
use super::rules::{FILE_NAME, ScanRules};
use super::tree::{FileTree, Stamp};
use super::version::StoredVersion;
use super::watch::Watcher;
use reyn_host::config::folder::Folder;

#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub tree: &'a FileTree,
    pub index: &'a FolderIndex,
    /// For a copy, the index of its project.
    pub original: Option<&'a FolderIndex>,
    pub limits: &'a TrackingLimits,
    /// By the disk's clock, just before the scan.
    pub now: i64,
}

/// How much of a folder to look at. New folders in it are always entered.
#[derive(Clone, PartialEq)]
pub enum WalkDepth {
    Names(BTreeSet<ProjectPath>),
    Folder,
    /// All that is beneath it too, and what counts as a cache is decided anew.
    Deep,
}

pub struct Unread {
    pub path: ProjectPath,
    pub stamp: Stamp,
    /// It is as it was, and no copy of it has been kept so far.
    pub is_untouched: bool,
}

#[derive(Default)]
pub struct Walked {
    pub findings: ScanFindings,
    /// Those of one folder are together.
    pub unread: Vec<Unread>,
    pub has_new_link: bool,
    pub has_new_cache: bool,
    pub has_unwatched_folder: bool,
}

struct Visit {
    folder: ProjectPath,
    reach: WalkDepth,
    /// What it held before is not known, so nothing in it counts as new.
    was_unseen: bool,
    /// It is known to fit, with all that is in it.
    is_counted: bool,
}

pub struct Walk<'a> {
    tree: &'a FileTree,
    index: &'a FolderIndex,
    original: Option<&'a FolderIndex>,
    limits: &'a TrackingLimits,
    now: i64,
    rules: &'a mut ScanRules,
    watcher: Option<&'a mut Watcher>,
    walked: Walked,
    todo: Vec<Visit>,
    /// New folders that are ignored, or are git's. They get the room that the others leave.
    postponed: Vec<Visit>,
    visited: HashSet<ProjectPath>,
    size: usize,
    deadline: Instant,
}

impl<'a> Walk<'a> {
    pub fn new(scan: Scan<'a>, rules: &'a mut ScanRules, watcher: Option<&'a mut Watcher>) -> Self {
        let Scan { tree, index, original, limits, now } = scan;
        Self {
            tree,
            index,
            original,
            limits,
            now,
            rules,
            watcher,
            walked: Walked::default(),
            todo: Vec::new(),
            postponed: Vec::new(),
            visited: HashSet::new(),
            size: index.size,
            deadline: Instant::now() + PATIENCE,
        }
    }

    /// `starts` are outermost first.
    pub fn run(mut self, starts: Vec<(ProjectPath, WalkDepth)>) -> io::Result<Walked> {
        for (folder, reach) in starts {
            // An event can come from a folder that has left the tree.
            if folder.is_root() || self.index.folders.contains_key(&folder) {
                self.todo.push(Visit { folder, reach, was_unseen: false, is_counted: false });
                self.visit_all()?;
            }
        }
        // git's folders come first, and their history is worth more.
        self.postponed.sort_by_key(|visit| visit.folder.is_git());
        while let Some(visit) = self.postponed.pop() {
            let (above, name) = visit.folder.split();
            let entry = if self.has_room_for(&visit.folder) {
                IndexEntry::Folder
            } else {
                IndexEntry::Crowded
            };
            let was = self.index.entry(&visit.folder);
            if let Some(Some(update)) = self.walked.findings.updates.get_mut(&above)
                && was != Some(entry)
            {
                update.entries.push((name, Some(entry)));
            }
            if entry == IndexEntry::Folder {
                self.todo.push(Visit { is_counted: true, ..visit });
                self.visit_all()?;
            } else if !visit.was_unseen {
                self.difference(&visit.folder).after = Side::Unkept;
            }
        }
        Ok(self.walked)
    }

    fn visit_all(&mut self) -> io::Result<()> {
        while let Some(visit) = self.todo.pop() {
            if self.visited.insert(visit.folder.clone()) {
                self.visit(visit)?;
            }
        }
        Ok(())
    }

    /// A tenth of the limit stays free, for what the work adds.
    fn has_room_for(&self, folder: &ProjectPath) -> bool {
        let mut room = (self.limits.files - self.limits.files / 10).saturating_sub(self.size);
        let mut todo = vec![folder.clone()];
        while let Some(folder) = todo.pop() {
            let Ok(Some(opened)) = self.tree.enter(&folder) else { continue };
            let names = self.tree.list(&opened, &folder).unwrap_or_default();
            let Some(left) = room.checked_sub(names.len()) else { return false };
            room = left;
            for (name, is_folder) in names {
                if is_folder && !caches::is_cache_name(name.file_name()) {
                    todo.push(folder.join(&name));
                }
            }
        }
        true
    }

    fn check_limits(&self) -> io::Result<()> {
        let most = self.limits.files;
        if self.size > most {
            return Err(over_limit(format!("the project has over {most} files (undo.max_files)")));
        }
        if Instant::now() > self.deadline {
            let seconds = PATIENCE.as_secs();
            return Err(over_limit(format!("listing the project took over {seconds} seconds")));
        }
        Ok(())
    }

    fn difference(&mut self, path: &ProjectPath) -> &mut FileDifference {
        self.walked.findings.differences.entry(path.clone()).or_default()
    }

    fn visit(&mut self, mut visit: Visit) -> io::Result<()> {
        let folder = visit.folder.clone();
        let old = self.index.folders.get(&folder);
        let Opened { at, head, stamp, names } = match self.open(&mut visit, old) {
            Ok(Some(opened)) => opened,
            Err(error) if folder.is_root() => {
                return Err(io::Error::other(format!("the project cannot be read: {error}")));
            }
            Ok(None) => {
                self.lose(&folder, IndexEntry::Folder, Some(Stamp::default()));
                return Ok(());
            }
            Err(_) => {
                self.close(&folder, old);
                return Ok(());
            }
        };
        visit.was_unseen |= old.map_or(folder.is_root(), |old| old.head.stamp.is_none());
        if old.is_none() && !visit.was_unseen {
            let made = self.difference(&folder);
            made.after = Side::Known(StoredVersion::folder(stamp.mode));
            made.stamp = stamp;
        }
        let mut entries = Vec::new();
        let waiting = self.walked.unread.len() + self.postponed.len();
        for (name, is_folder) in names {
            let path = folder.join(&name);
            let mut was = old.and_then(|old| old.entries.get(&name)).copied();
            self.size += usize::from(was.is_none() && is_folder.is_some());
            self.check_limits()?;
            if let Some(gone) = was.take_if(|was| Some(was.is_folder()) != is_folder) {
                self.lose(&path, gone, Some(stamp));
                self.size -= usize::from(is_folder.is_none());
                entries.push((name.clone(), None));
            }
            if let Some(is_folder) = is_folder
                && let Some(entry) = self.look_at(&visit, &at, path, is_folder, was)
                && was != Some(entry)
            {
                entries.push((name, Some(entry)));
            }
        }
        let has_more = self.walked.unread.len() + self.postponed.len() > waiting;
        if has_more || !entries.is_empty() || old.is_none_or(|old| old.head != head) {
            self.walked.findings.updates.insert(folder, Some(Update { head, entries }));
        }
        Ok(())
    }

    /// Widens the visit where its names would not be enough. `None` if no folder is there.
    fn open(
        &mut self,
        visit: &mut Visit,
        old: Option<&FolderListing>,
    ) -> io::Result<Option<Opened>> {
        let folder = &visit.folder;
        let Some(at) = self.tree.enter(folder)? else { return Ok(None) };
        let rules = Stamp::at(at.as_file(), FILE_NAME.as_ref()).ok();
        let old_rules = old.and_then(|old| old.head.rules);
        let mut rules = rules.map(|rules| rules.trusted_at(self.now));
        match &visit.reach {
            _ if old.is_none_or(|old| old.head.stamp.is_none()) => visit.reach = WalkDepth::Deep,
            WalkDepth::Names(names) if !names.iter().any(|name| name.file_name() == FILE_NAME) => {
                rules = old_rules;
            }
            _ if old_rules != rules || rules.is_some_and(|rules| rules.changed == 0) => {
                self.rules.distrust(folder);
                visit.reach = WalkDepth::Deep;
            }
            _ => {}
        }
        if let Some(watcher) = &mut self.watcher
            && visit.reach == WalkDepth::Deep
        {
            self.walked.has_unwatched_folder |= !watcher.add(folder, at.as_file());
        }
        let stamp = Stamp::at(at.as_file(), ".".as_ref())?;
        let mut names = BTreeMap::new();
        if let WalkDepth::Names(touched) = &visit.reach {
            for name in touched.iter().filter(|name| self.tree.counts(folder, name)) {
                let found = Stamp::at(at.as_file(), name.path()).ok();
                names.insert(name.clone(), found.map(|found| found.mode.is_folder()));
            }
        } else {
            for name in old.iter().flat_map(|old| old.entries.keys()) {
                names.insert(name.clone(), None);
            }
            for (name, is_folder) in self.tree.list(&at, folder)? {
                names.insert(name, Some(is_folder));
            }
        }
        let is_inner_project = !folder.is_root()
            && Stamp::at(at.as_file(), STATE.as_ref()).is_ok_and(|found| found.mode.is_folder());
        let head = Head { stamp: Some(stamp.trusted_at(self.now)), rules, is_inner_project };
        Ok(Some(Opened { at, head, stamp, names }))
    }

    /// Gives its entry, unless that is decided later. `was` is of the same kind.
    fn look_at(
        &mut self,
        visit: &Visit,
        at: &Folder,
        path: ProjectPath,
        is_folder: bool,
        was: Option<IndexEntry>,
    ) -> Option<IndexEntry> {
        let was_cache = matches!(was, Some(IndexEntry::Cache { .. }));
        // A name that was touched may be another folder now.
        let is_doubtful = was.is_none() || visit.reach != WalkDepth::Folder;
        if if is_doubtful { self.is_cache(at, &path, is_folder) } else { was_cache } {
            if let Some(was) = was {
                self.lose(&path, was, None);
            }
            if let Some(watcher) = &mut self.watcher {
                let is_new =
                    if is_folder { watcher.add_cache(self.tree, &path) } else { Some(is_doubtful) };
                self.walked.has_new_cache |= is_new == Some(true);
                self.walked.has_unwatched_folder |= is_new.is_none();
            }
            return Some(IndexEntry::Cache { is_folder });
        }
        let was_unseen = visit.was_unseen || was_cache || was == Some(IndexEntry::Crowded);
        if !is_folder {
            self.look_at_file(visit, at, path, was, was_unseen);
            return None;
        }
        let is_known = self.index.folders.contains_key(&path);
        if !is_doubtful && (is_known || was == Some(IndexEntry::Crowded)) {
            return was;
        }
        let is_optional = !is_known
            && !visit.is_counted
            && (path.is_git() || self.rules.is_ignored(self.tree.root(), &path, true));
        let inner = Visit {
            folder: path,
            reach: WalkDepth::Deep,
            was_unseen,
            is_counted: visit.is_counted,
        };
        if is_optional {
            self.postponed.push(inner);
            return None;
        }
        self.todo.push(inner);
        Some(IndexEntry::Folder)
    }

    fn is_cache(&mut self, at: &Folder, path: &ProjectPath, is_folder: bool) -> bool {
        // Files that are kept stay so, whatever is put beside them. A copy follows its project in that.
        let is_kept = |index: &FolderIndex| {
            let mut entries =
                index.folders.get(path).into_iter().flat_map(|it| it.entries.values());
            entries.any(|entry| !matches!(entry, IndexEntry::Cache { .. }))
        };
        match caches::likeness(at, path, is_folder, &self.limits.caches) {
            Likeness::Other => false,
            Likeness::Declared => !self.rules.tracked.includes(path),
            _ if is_kept(self.index) || self.original.is_some_and(is_kept) => false,
            Likeness::Cache => !self.rules.tracked.includes(path),
            Likeness::CacheIfIgnored => self.rules.is_ignored(self.tree.root(), path, is_folder),
        }
    }

    fn look_at_file(
        &mut self,
        visit: &Visit,
        at: &Folder,
        path: ProjectPath,
        was: Option<IndexEntry>,
        was_unseen: bool,
    ) {
        let (stamp, is_linked) =
            Stamp::with_links(at.as_file(), path.split().1.path()).unwrap_or_default();
        // git writes none of its linked files in place.
        if let Some(watcher) = &mut self.watcher
            && is_linked
            && !path.is_git()
        {
            self.walked.has_new_link |= watcher.add_linked(&path);
        }
        let mut is_untouched = false;
        match was {
            Some(IndexEntry::File(old, Some(version))) => {
                if old == stamp && old.changed != 0 {
                    return;
                }
                self.walked.findings.stirred.insert(old.inode);
                self.difference(&path).before = Side::Known(version);
            }
            Some(IndexEntry::File(old, None)) => {
                is_untouched = old.inode == stamp.inode && !old.differs_from(stamp);
                // It may fit now, as the limits can have changed.
                let may_fit =
                    visit.reach == WalkDepth::Deep && stamp.size <= self.limits.file_bytes;
                if is_untouched && old == stamp && !may_fit {
                    return;
                }
                self.difference(&path).before = side_of(old, None);
            }
            _ if was_unseen => self.difference(&path).before = Side::Unseen,
            _ => {}
        }
        self.walked.unread.push(Unread { path, stamp, is_untouched });
    }

    /// The folder cannot be read, so what it holds is no longer known.
    fn close(&mut self, folder: &ProjectPath, old: Option<&FolderListing>) {
        if old.is_none_or(|old| old.head.stamp.is_some()) {
            self.lose(folder, IndexEntry::Folder, None);
            self.difference(folder).after = Side::Unkept;
            self.walked.findings.updates.insert(folder.clone(), Some(Update::default()));
        }
    }

    /// Takes `entry` and all that is in it out of the index. It has gone from a folder with the
    /// stamp `gone_from`, or else is only out of sight now.
    fn lose(&mut self, path: &ProjectPath, entry: IndexEntry, gone_from: Option<Stamp>) {
        let index = self.index;
        let mut lost = vec![(path.clone(), entry)];
        while let Some((path, entry)) = lost.pop() {
            let before = match (entry, index.folders.get(&path)) {
                (IndexEntry::File(stamp, version), _) => {
                    self.walked.findings.stirred.extend(version.map(|_| stamp.inode));
                    side_of(stamp, version)
                }
                (IndexEntry::Folder, Some(FolderListing { head, entries })) => {
                    lost.extend(entries.iter().map(|(name, entry)| (path.join(name), *entry)));
                    self.size = self.size.saturating_sub(entries.len());
                    self.visited.insert(path.clone());
                    self.walked.findings.updates.insert(path.clone(), None);
                    Side::of(head.stamp.map(|stamp| StoredVersion::folder(stamp.mode)))
                }
                (IndexEntry::Crowded, _) => Side::Unkept,
                (IndexEntry::Cache { .. }, _) | (IndexEntry::Folder, None) => continue,
            };
            if let Some(stamp) = gone_from {
                let gone = self.difference(&path);
                gone.before = before;
                gone.stamp = stamp;
            }
        }
    }
}

struct Opened {
    at: Folder,
    head: Head,
    stamp: Stamp,
    /// Those to look at, each with whether it is a folder, if it is there.
    names: BTreeMap<ProjectPath, Option<bool>>,
}

fn side_of(stamp: Stamp, version: Option<StoredVersion>) -> Side {
    if stamp.mode.is_file() || stamp.mode.is_link() { Side::of(version) } else { Side::Absent }
}
