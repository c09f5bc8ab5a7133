//! Finds what differs between a tree and its index, and keeps a copy of each new version.

use std::io;
use std::path::Path;
use std::time::{Instant, UNIX_EPOCH};

use super::findings::{ScanFindings, Side};
use super::index::IndexEntry;
use super::limits::{PATIENCE, TrackingLimits};
use super::name::ProjectPath;
use super::pack::{Pack, Storage};
use super::rules::ScanRules;
use super::tree;
use super::version::StoredVersion;
use super::walk::{Scan, Unread, Walk, WalkDepth, Walked};
use super::watch::{Touched, Watcher};
use reyn_host::config::Project;
use reyn_host::config::folder::Folder;

/// With fewer entries, looking at each costs less than a watcher does.
const WORTH_WATCHING: usize = if cfg!(test) { 4 } else { 500 };

/// What one tree's scans remember for each other. It holds only if each scan's updates reach the
/// index; where they do not, make a new one.
pub struct Scanner {
    pub rules: ScanRules,
    watcher: Option<Watcher>,
    /// The system would not watch this tree.
    is_unwatchable: bool,
    /// Those of the last scan.
    limits: Option<TrackingLimits>,
}

impl Scanner {
    /// For `project`, or a copy of it.
    pub fn new(project: &Project, home: &Path) -> Self {
        Self {
            rules: ScanRules::new(project, home),
            watcher: None,
            is_unwatchable: false,
            limits: None,
        }
    }

    /// Changes nothing but `pack`, which gets each new version.
    pub fn scan(&mut self, scan: Scan, pack: Option<&mut Pack>) -> io::Result<ScanFindings> {
        let starts = self.places_to_look(scan);
        let is_whole = starts == [(ProjectPath::default(), WalkDepth::Deep)];
        let mut walked = self.walk(scan, starts)?;
        if walked.has_new_cache && !is_whole && !walked.has_unwatched_folder {
            // It may hold a hard link, through which a file was written.
            walked = self.walk(scan, suspects(scan))?;
        }
        if walked.has_new_link || (walked.has_unwatched_folder && !is_whole) {
            // A file may have changed through another name, and raised no event.
            walked = self.walk(scan, vec![(ProjectPath::default(), WalkDepth::Deep)])?;
        }
        let Walked { mut findings, unread, .. } = walked;
        self.read_files(scan, unread, &mut findings, pack)?;
        if scan.index.size > 0 {
            for (path, difference) in &mut findings.differences {
                difference.is_ignored = self.rules.is_ignored(scan.tree.root(), path, false);
            }
        }
        Ok(findings)
    }

    fn walk(&mut self, scan: Scan, starts: Vec<(ProjectPath, WalkDepth)>) -> io::Result<Walked> {
        let walked = Walk::new(scan, &mut self.rules, self.watcher.as_mut()).run(starts)?;
        if walked.has_unwatched_folder {
            self.watcher = None;
            self.is_unwatchable = true;
            self.limits = None;
        }
        Ok(walked)
    }

    /// Outermost first.
    fn places_to_look(&mut self, scan: Scan) -> Vec<(ProjectPath, WalkDepth)> {
        self.rules.refresh();
        let mut is_all = std::mem::take(&mut self.rules.are_new) || scan.index.size == 0;
        if self.limits.as_ref() != Some(scan.limits) {
            self.limits = Some(scan.limits.clone());
            is_all = true;
        }
        if self.rules.tracked.refresh() {
            is_all |= scan.index.caches.iter().any(|cache| self.rules.tracked.includes(cache));
        }
        if self.watcher.is_none() && !self.is_unwatchable && scan.index.size >= WORTH_WATCHING {
            self.watcher = Watcher::new();
            self.is_unwatchable = self.watcher.is_none();
            is_all |= self.watcher.is_some();
        }
        match self.watcher.as_mut().map(|watcher| watcher.touched(scan.tree)) {
            Some(Some(touched)) if !is_all => with_silent_changes(touched, scan),
            None if !is_all => suspects(scan),
            _ => vec![(ProjectPath::default(), WalkDepth::Deep)],
        }
    }

    fn read_files(
        &mut self,
        scan: Scan,
        unread: Vec<Unread>,
        findings: &mut ScanFindings,
        mut pack: Option<&mut Pack>,
    ) -> io::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let fits = within_limits(scan, &unread);
        let mut opened: Option<(ProjectPath, Folder)> = None;
        for (Unread { path, stamp, is_untouched }, fits) in unread.into_iter().zip(fits) {
            let (folder, name) = path.split();
            if opened.as_ref().is_none_or(|(open, _)| *open != folder) {
                opened = scan.tree.enter(&folder).ok().flatten().map(|at| (folder.clone(), at));
            }
            let at = opened.as_ref().map(|(_, at)| at);
            let mut content = None;
            if let Some(at) = at
                && fits
                && Instant::now() < deadline
            {
                content =
                    tree::content(at.as_file(), name.path(), stamp, scan.limits.file_bytes).ok();
            }
            let version = content.as_ref().map(|content| StoredVersion::of(stamp.mode, content));
            // A command that still runs may have removed it this moment.
            let is_there =
                version.is_some() || at.is_some_and(|at| at.identity_of(name.path()).is_some());

            let found = findings.differences.entry(path.clone()).or_default();
            found.stamp = stamp;
            found.after = match version {
                // A pipe or a socket holds nothing that could be lost.
                None if !is_there || !(stamp.mode.is_file() || stamp.mode.is_link()) => {
                    Side::Absent
                }
                version => Side::of(version),
            };
            if let Some((version, content)) = version.zip(content)
                && found.before != found.after
                && let Some(pack) = &mut pack
            {
                let like = found.before.version().map(|before| before.hash);
                let is_private = self.rules.is_private(scan.tree.root(), &path);
                pack.put(version.hash, &content, Storage { like, is_private })?;
            }
            let was = scan.index.entry(&path);
            let is_another_file =
                !matches!(was, Some(IndexEntry::File(was, _)) if was.inode == stamp.inode);
            if is_another_file && found.before != Side::Unseen {
                found.born = at.and_then(|at| birth(at, &name));
            }
            if is_untouched && is_there {
                findings.differences.remove(&path);
            }
            if let Some(Some(update)) = findings.updates.get_mut(&folder) {
                update.entries.push((
                    name,
                    is_there.then(|| IndexEntry::File(stamp.trusted_at(scan.now), version)),
                ));
            }
        }
        Ok(())
    }
}

fn suspects(scan: Scan) -> Vec<(ProjectPath, WalkDepth)> {
    let folders = scan.index.suspects(scan.tree).into_iter();
    folders.map(|folder| (folder.clone(), WalkDepth::Folder)).collect()
}

/// A write through another hard link raises no event in the file's own folder.
fn with_silent_changes(touched: Touched, scan: Scan) -> Vec<(ProjectPath, WalkDepth)> {
    let Touched { mut names, may_hide_link } = touched;
    if may_hide_link {
        for folder in scan.index.suspects(scan.tree) {
            let entries = scan.index.folders[folder].entries.iter();
            let files =
                entries.filter(|(_, entry)| !entry.is_folder()).map(|(name, _)| name.clone());
            names.entry(folder.clone()).or_default().extend(files);
        }
    }
    names.into_iter().map(|(folder, names)| (folder, WalkDepth::Names(names))).collect()
}

/// Which of the files to read. The smallest go first, so that few are left.
///
/// What is seen for the first time shares `undo.max_total` with all that is kept already. What has
/// just been written has that much to itself, so that a full project still records its changes.
fn within_limits(scan: Scan, unread: &[Unread]) -> Vec<bool> {
    let total = if scan.tree.is_copy { u64::MAX } else { scan.limits.total_bytes };
    let mut room_for_written = total;
    let mut room_for_old = total.saturating_sub(scan.index.kept_bytes);
    let mut by_size: Vec<_> = (0..unread.len()).collect();
    by_size.sort_by_key(|&at| unread[at].stamp.size);
    let mut fits = vec![false; unread.len()];
    for at in by_size {
        let Unread { stamp, is_untouched, .. } = unread[at];
        let room = if is_untouched { &mut room_for_old } else { &mut room_for_written };
        if stamp.size <= scan.limits.file_bytes.min(*room) {
            *room -= stamp.size;
            fits[at] = true;
        }
    }
    fits
}

fn birth(folder: &Folder, name: &ProjectPath) -> Option<i64> {
    let born = tree::open(folder.as_file(), name.path()).ok()?.metadata().ok()?.created().ok()?;
    Some(born.duration_since(UNIX_EPOCH).ok()?.as_nanos() as i64).filter(|&born| born > 0)
}
