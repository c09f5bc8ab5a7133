//! Finds what differs between the project and the index, and keeps a copy of each new version.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::{Duration, Instant, UNIX_EPOCH};

use indicatif::BinaryBytes;
use serde::{Deserialize, Serialize};

use super::index::{Entry, Head, Index, Listing, Update, Updates};
use super::name::Name;
use super::pack::Pack;
use super::rules::{FILE_NAME, Rules};
use super::tree::{self, Stamp};
use super::version::{FileChange, Version, with_content};
use crate::config::folder::Folder;

const PATIENCE: Duration = Duration::from_secs(30);

/// The settings under `undo`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub file_bytes: u64,
    pub files: usize,
    pub total_bytes: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Side {
    #[default]
    Absent,
    Known(Version),
    Unknown,
}

#[derive(Default)]
struct Difference {
    before: Side,
    after: Side,
    /// Of the file, or of the folder that it has left.
    stamp: Stamp,
    /// When a file that is new at this path was made, where the disk says.
    born: Option<i64>,
}

#[derive(Default)]
pub struct Scan {
    pub updates: Updates,
    differences: BTreeMap<Name, Difference>,
    /// Of the known files that have changed or gone, and so may have been renamed.
    stirred: HashSet<u64>,
    /// The ignored files that have gone, and may now be under another name.
    lost_ignored: Vec<Name>,
    /// The ignored folders that have gone.
    lost_folders: Vec<Name>,
}

impl Scan {
    /// The changes made from `began` to `ended`, and the paths that cannot be taken back.
    pub fn changes(&self, began: i64, ended: i64) -> (Vec<FileChange>, Vec<Name>) {
        let (mut changes, mut left_out, output) = (Vec::new(), Vec::new(), own_output());
        let known = |side| match side {
            Side::Absent => Some(None),
            Side::Known(version) => Some(Some(version)),
            Side::Unknown => None,
        };
        for (path, Difference { before, after, stamp, born }) in &self.differences {
            // Deleting it would lose a file that was ignored, or outside the project.
            let is_moved_in =
                born.is_some_and(|born| born < began) && !self.stirred.contains(&stamp.inode);
            match known(*before).zip(known(*after)) {
                _ if output.contains(&stamp.inode) => {}
                Some((before, after)) if before == after => {}
                Some((before, after)) if !is_moved_in && stamp.changed <= ended => {
                    changes.push(FileChange { path: path.clone(), before, after });
                }
                _ => left_out.push(path.clone()),
            }
        }
        if changes.iter().any(|change| with_content(change.after).is_some()) {
            left_out.extend(self.lost_ignored.iter().cloned());
        }
        (changes, left_out)
    }

    /// The files and folders that have gone, and of which no version is kept.
    pub fn lost(&self) -> Vec<Name> {
        let is_lost = |it: &Difference| (it.before, it.after) == (Side::Unknown, Side::Absent);
        let seen = self.differences.iter().filter(|(_, it)| is_lost(it)).map(|(path, _)| path);
        seen.chain(&self.lost_ignored).chain(&self.lost_folders).cloned().collect()
    }
}

/// The inodes of any files that reyn itself prints to, as in `reyn plan run plan.yaml > run.log`.
#[allow(clippy::unnecessary_cast, reason = "the type differs by system")]
fn own_output() -> Vec<u64> {
    let streams = [rustix::stdio::stdout(), rustix::stdio::stderr()];
    let found = streams.into_iter().filter_map(|stream| rustix::fs::fstat(stream).ok());
    let files = found.filter(|it| rustix::fs::FileType::from_raw_mode(it.st_mode).is_file());
    files.map(|file| file.st_ino as u64).collect()
}

pub struct Scanner<'a> {
    pub root: &'a Folder,
    pub index: &'a Index,
    pub rules: &'a mut Rules,
    pub limits: Limits,
    /// By the disk's clock, just before the scan.
    pub now: i64,
}

struct Walk<'a> {
    scanner: Scanner<'a>,
    scan: Scan,
    todo: Vec<Visit>,
    visited: HashSet<Name>,
    /// By folder. Nothing is read until the project is known to be within the limits.
    unread: BTreeMap<Name, Vec<(Name, Stamp)>>,
    size: usize,
    deadline: Instant,
}

struct Visit {
    folder: Name,
    has_new_rules: bool,
    /// What it held before is not known, so nothing in it counts as new.
    was_hidden: bool,
}

/// An error of the kind `QuotaExceeded` with no code is one of the limits.
fn over_limit(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, reason)
}

pub fn is_over_limit(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::QuotaExceeded && error.raw_os_error().is_none()
}

impl Scanner<'_> {
    /// Changes nothing but `pack`, which gets each new version.
    pub fn scan(self, pack: Option<&mut Pack>, has_new_rules: bool) -> io::Result<Scan> {
        let (index, root) = (self.index, Name::default());
        let is_first = !index.folders.contains_key(&root);
        let suspects =
            if is_first || has_new_rules { vec![&root] } else { index.suspects(self.root) };
        let visit =
            |folder: &Name| Visit { folder: folder.clone(), has_new_rules, was_hidden: false };
        let mut walk = Walk {
            scanner: self,
            scan: Scan::default(),
            todo: suspects.into_iter().rev().map(visit).collect(),
            visited: HashSet::new(),
            unread: BTreeMap::new(),
            size: index.size(),
            deadline: Instant::now() + PATIENCE,
        };
        while let Some(visit) = walk.todo.pop() {
            if walk.visited.insert(visit.folder.clone()) {
                walk.visit(visit)?;
            }
        }
        walk.read_files(pack)?;
        Ok(walk.scan)
    }
}

impl Walk<'_> {
    fn check_limits(&self) -> io::Result<()> {
        let most = self.scanner.limits.files;
        if self.size > most {
            return Err(over_limit(format!("the project has over {most} files (undo.max_files)")));
        }
        if Instant::now() > self.deadline {
            let seconds = PATIENCE.as_secs();
            return Err(over_limit(format!("reading the project took over {seconds} seconds")));
        }
        Ok(())
    }

    fn difference(&mut self, path: &Name) -> &mut Difference {
        self.scan.differences.entry(path.clone()).or_default()
    }

    fn visit(&mut self, mut visit: Visit) -> io::Result<()> {
        let (root, now, folder) = (self.scanner.root, self.scanner.now, visit.folder.clone());
        let old = self.scanner.index.folders.get(&folder);
        let (opened, stamp, names) = match list(root, &folder) {
            Ok(Some(listed)) => listed,
            Err(error) if folder.is_root() => {
                return Err(io::Error::other(format!("the project cannot be read: {error}")));
            }
            Ok(None) => {
                self.lose(&folder, Entry::Folder, Some(Stamp::default()));
                return Ok(());
            }
            Err(_) => {
                self.close(&folder, old);
                return Ok(());
            }
        };
        let rules = Stamp::at(opened.as_file(), FILE_NAME.as_ref()).ok();
        let rules = rules.map(|rules| rules.trusted_at(now));
        let head = Head { stamp: Some(stamp.trusted_at(now)), rules };
        let old_rules = old.and_then(|old| old.head.rules);
        if old_rules != rules || rules.is_some_and(|rules| rules.changed == 0) {
            self.scanner.rules.distrust(&folder);
            visit.has_new_rules = true;
        }
        visit.was_hidden |= old.map_or(folder.is_root(), |old| old.head.stamp.is_none());
        if old.is_none() && !visit.was_hidden {
            let made = self.difference(&folder);
            (made.after, made.stamp) = (Side::Known(Version::folder(stamp.mode)), stamp);
        }
        let (mut entries, mut within) = (Vec::new(), None);
        for (name, entry) in old.iter().flat_map(|old| &old.entries) {
            if !names.contains_key(name) {
                self.lose(&folder.join(name), *entry, Some(stamp));
                self.size = self.size.saturating_sub(1);
                entries.push((name.clone(), None));
            }
        }
        for (name, is_folder) in names {
            let (path, was) = (folder.join(&name), old.and_then(|old| old.entries.get(&name)));
            self.size += usize::from(was.is_none());
            self.check_limits()?;
            let like = was.copied().filter(|was| was.is_folder() == is_folder);
            if let Some(&other) = was.filter(|_| like.is_none()) {
                self.lose(&path, other, Some(stamp));
            }
            let was_ignored = matches!(like, Some(Entry::Ignored { .. }));
            let is_ignored = if like.is_some() && !visit.has_new_rules {
                was_ignored
            } else {
                let rules = &mut *self.scanner.rules;
                let within = within.get_or_insert_with(|| rules.within(root.as_file(), &folder));
                rules.ignore(within, &path, is_folder)
            };
            let was_hidden = visit.was_hidden || was_ignored;
            let entry = if is_ignored {
                if let Some(Entry::File(was, _)) = like
                    && Stamp::at(opened.as_file(), name.path())
                        .is_ok_and(|now| now.differs_from(was))
                {
                    self.difference(&path).after = Side::Unknown;
                }
                like.into_iter().for_each(|like| self.lose(&path, like, None));
                Entry::Ignored { is_folder }
            } else if is_folder {
                if visit.has_new_rules || !self.scanner.index.folders.contains_key(&path) {
                    self.todo.push(Visit { folder: path, was_hidden, ..visit });
                }
                Entry::Folder
            } else {
                let stamp = Stamp::at(opened.as_file(), name.path()).unwrap_or_default();
                if self.is_to_read(&path, like, stamp, was_hidden) {
                    self.unread.entry(folder.clone()).or_default().push((name, stamp));
                }
                continue;
            };
            if was != Some(&entry) {
                entries.push((name, Some(entry)));
            }
        }
        let is_same = entries.is_empty() && old.is_some_and(|old| old.head == head);
        if !is_same || self.unread.contains_key(&folder) {
            self.scan.updates.insert(folder, Some(Update { head, entries }));
        }
        Ok(())
    }

    fn is_to_read(
        &mut self,
        path: &Name,
        was: Option<Entry>,
        now: Stamp,
        was_hidden: bool,
    ) -> bool {
        match was {
            Some(Entry::File(stamp, _)) if stamp == now && stamp.changed != 0 => return false,
            Some(Entry::File(stamp, version)) => {
                self.scan.stirred.extend(version.map(|_| stamp.inode));
                self.difference(path).before = version.map_or(Side::Unknown, Side::Known);
            }
            _ if was_hidden => self.difference(path).before = Side::Unknown,
            _ => {}
        }
        true
    }

    /// The folder cannot be read, so what it holds is no longer known.
    fn close(&mut self, folder: &Name, old: Option<&Listing>) {
        if old.is_none_or(|old| old.head.stamp.is_some()) {
            self.lose(folder, Entry::Folder, None);
            self.difference(folder).after = Side::Unknown;
            self.scan.updates.insert(folder.clone(), Some(Update::default()));
        }
    }

    /// Takes `entry` and all that is in it out of the index. It has gone from a folder with the
    /// stamp `gone_from`, or else is only hidden now.
    fn lose(&mut self, path: &Name, entry: Entry, gone_from: Option<Stamp>) {
        let (index, mut lost) = (self.scanner.index, vec![(path.clone(), entry)]);
        while let Some((path, entry)) = lost.pop() {
            let before = match (entry, index.folders.get(&path)) {
                (Entry::File(stamp, version), _) => {
                    self.scan.stirred.extend(version.map(|_| stamp.inode));
                    version.map_or(Side::Unknown, Side::Known)
                }
                (Entry::Folder, Some(Listing { head, entries })) => {
                    lost.extend(entries.iter().map(|(name, entry)| (path.join(name), *entry)));
                    self.size = self.size.saturating_sub(entries.len());
                    self.visited.insert(path.clone());
                    self.scan.updates.insert(path.clone(), None);
                    head.stamp.map_or(Side::Unknown, |it| Side::Known(Version::folder(it.mode)))
                }
                (Entry::Ignored { is_folder }, _) => {
                    let Scan { lost_folders, lost_ignored, .. } = &mut self.scan;
                    if is_folder { lost_folders } else { lost_ignored }
                        .extend(gone_from.map(|_| path));
                    continue;
                }
                (Entry::Folder, None) => continue,
            };
            if let Some(stamp) = gone_from {
                let gone = self.difference(&path);
                (gone.before, gone.stamp) = (before, stamp);
            }
        }
    }

    fn read_files(&mut self, mut pack: Option<&mut Pack>) -> io::Result<()> {
        let Scanner { root, limits, now, .. } = self.scanner;
        let sizes = self.unread.values().flatten().map(|(_, stamp)| stamp.size);
        if sizes.filter(|&size| size <= limits.file_bytes).sum::<u64>() > limits.total_bytes {
            let most = BinaryBytes(limits.total_bytes);
            return Err(over_limit(format!("the project holds over {most} (undo.max_total)")));
        }
        let has_lost_ignored = !self.scan.lost_ignored.is_empty();
        for (folder, files) in std::mem::take(&mut self.unread) {
            let (opened, mut entries) = (root.enter(folder.path()).ok(), Vec::new());
            for (name, stamp) in files {
                self.check_limits()?;
                let found = self.difference(&folder.join(&name));
                let read = |at: &Folder| {
                    tree::content(at.as_file(), name.path(), stamp, limits.file_bytes)
                };
                let content = opened.as_ref().and_then(|at| read(at).ok());
                let version = content.as_ref().map(|content| Version::of(stamp.mode, content));
                (found.after, found.stamp) = (version.map_or(Side::Unknown, Side::Known), stamp);
                let is_there = |at: &Folder| at.identity_of(name.path()).is_some();
                // A command that still runs may have removed it this moment.
                if version.is_none() && !opened.as_ref().is_some_and(is_there) {
                    found.after = Side::Absent;
                    entries.push((name, None));
                    continue;
                }
                if let Some((version, content)) = version.zip(content)
                    && found.before != found.after
                    && let Some(pack) = &mut pack
                {
                    pack.put(version.hash, &content)?;
                }
                if found.before == Side::Absent || has_lost_ignored {
                    found.born = opened.as_ref().and_then(|at| birth(at, &name));
                }
                entries.push((name, Some(Entry::File(stamp.trusted_at(now), version))));
            }
            if let Some(Some(update)) = self.scan.updates.get_mut(&folder) {
                update.entries.extend(entries);
            }
        }
        Ok(())
    }
}

/// The open folder, its stamp, and each name in it with whether that is a folder.
type Listed = (Folder, Stamp, BTreeMap<Name, bool>);

fn list(root: &Folder, folder: &Name) -> io::Result<Option<Listed>> {
    let Some(opened) = tree::enter(root, folder.path())? else { return Ok(None) };
    let stamp = Stamp::at(opened.as_file(), ".".as_ref())?;
    let names = opened.list(".".as_ref())?.into_iter();
    let names = names.filter_map(|(name, is_folder)| Some((Name::new(name)?, is_folder)));
    Ok(Some((opened, stamp, names.collect())))
}

fn birth(folder: &Folder, name: &Name) -> Option<i64> {
    let born = tree::open(folder.as_file(), name.path()).ok()?.metadata().ok()?.created().ok()?;
    Some(born.duration_since(UNIX_EPOCH).ok()?.as_nanos() as i64).filter(|&born| born > 0)
}
