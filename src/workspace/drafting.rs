//! Records what isolated work changes in its copy, tool by tool. Everything blocks.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::path::PathBuf;

use jiff::Timestamp;

use super::apply;
use super::copy::{CopyHolder, ProjectCopy};
use super::findings::{ScanFindings, Window};
use super::git_history::is_link_to_repository;
use super::history::{Change, ChangeSource, HistoryRecord};
use super::index::Updates;
use super::lending::gone;
use super::merge::VersionCache;
use super::name::ProjectPath;
use super::pack::Storage;
use super::recorder::Recorder;
use super::store::JournalLine;
use super::tree::{FileTree, Stamp};
use super::version::{FileChange, StoredVersion, with_content};

/// What is about to act in a copy.
#[derive(Clone)]
pub enum DraftingTool {
    /// With its path from the project's root, or else from the top.
    File(PathBuf),
    Command,
    Check,
}

/// What some paths held before a tool.
pub type PathsBefore = Vec<(Option<StoredVersion>, ProjectPath)>;

impl Recorder {
    /// Call it before a tool acts in the copy. It gives what a file tool's path holds, with its
    /// folders, as no scan sees into a cache.
    pub fn before_drafting(&mut self, lease: u64, tool: &DraftingTool) -> io::Result<PathsBefore> {
        let Self { copies, store: Some(store), .. } = self else { return Err(gone()) };
        let copy =
            copies.lent.get(&lease).and_then(|it| copies.open.get_mut(it)).ok_or_else(gone)?;
        let mut holder = copy.holder.clone().ok_or_else(gone)?;
        copy.is_known = false;
        let mut seen = Updates::new();
        if !holder.by_products.is_empty() {
            // So the work goes on from what would land, and cannot come to rely on anything else.
            let reversed: Vec<_> =
                holder.by_products.drain(..).map(|file| file.reversed()).collect();
            for step in apply::in_order(&reversed) {
                if let Ok(content) = VersionCache::new(&mut store.pack).content(step.after) {
                    copy.put(&step.path, step.after, &content)?;
                }
            }
            seen = copy.scan(&store.contents.index, &holder.limits, None)?.updates;
        }
        holder.is_writing = true;
        holder.since = Some(copy.clock()?);
        holder.owns_it |= !matches!(tool, DraftingTool::File(_));
        holder.tool = match tool {
            DraftingTool::File(_) => ChangeSource::FileTool,
            DraftingTool::Command => ChangeSource::Command,
            DraftingTool::Check => ChangeSource::Check,
        };
        copy.note(seen, Some(holder))?;
        store.clock()?;

        let tree = copy.tree.clone();
        let mut named = Vec::new();
        if let DraftingTool::File(path) = tool
            && let Some(path) = ProjectPath::new(path)
        {
            for path in [path.clone()].into_iter().chain(path.folders()) {
                let mut before = self.keep_from(&tree, &path, None)?;
                // A copy lacks the project's caches, and a file written there is to replace the original.
                let caches = &self.opened()?.contents.index.caches;
                if before.is_none() && path.folders().any(|folder| caches.contains(&folder)) {
                    let project = self.tree();
                    before = with_content(self.keep_from(&project, &path, None)?);
                }
                named.push((before, path));
            }
        }
        Ok(named)
    }

    pub fn after_drafting(&mut self, lease: u64, named: PathsBefore) -> io::Result<()> {
        self.draft(*self.copies.lent.get(&lease).ok_or_else(gone)?, named)
    }

    /// Records what has changed in a copy since its tool began.
    pub fn draft(&mut self, number: usize, named: PathsBefore) -> io::Result<()> {
        self.store()?;
        let mut copy = self.copies.open.remove(&number).ok_or_else(gone)?;
        let drafted = self.draft_in(&mut copy, named);
        if drafted.is_err() {
            copy.forget_scans();
        }
        self.copies.open.insert(number, copy);
        drafted
    }

    fn draft_in(&mut self, copy: &mut ProjectCopy, named: PathsBefore) -> io::Result<()> {
        let Some(mut holder) = copy.holder.clone().filter(|it| it.is_writing) else {
            return Ok(());
        };
        let store = self.opened()?;
        let is_check = holder.tool == ChangeSource::Check;
        let findings = copy.scan(
            &store.contents.index,
            &holder.limits,
            if is_check { None } else { Some(&mut store.pack) },
        )?;
        let began = holder.since.unwrap_or(i64::MAX);
        let mut draft =
            findings.change(Window { began, ended: i64::MAX, owns_arrivals: true, outputs: &[] });
        draft.displaced.clear();

        let mut drafted = BTreeMap::new();
        for file in
            store.contents.history.drafts_of(&holder.author.jobs[0]).flat_map(|it| &it.files)
        {
            drafted.insert(file.path.clone(), file.after);
        }
        // A kill may have come between the last draft and the copy's own note of it.
        draft.files.retain(|file| drafted.get(&file.path) != Some(&file.after));
        leave_out_what_is_not_the_copys(&mut draft, &holder);
        if is_check {
            holder.by_products =
                self.part_from_check(&mut draft, &findings, &drafted, &copy.tree, began)?;
        } else {
            leave_out_checkouts(&mut draft, &findings, &mut holder.checkouts, &copy.tree);
        }
        if !holder.layout.is_mounted {
            self.aim_links_at_project(&mut draft, &copy.tree)?;
        }
        for (before, path) in named {
            let after = self.keep_from(&copy.tree, &path, before)?;
            let is_in_checkout = holder.checkouts.iter().any(|folder| path.is_in(folder));
            if before != after && after.is_some() && !is_in_checkout {
                draft.left_out.retain(|other| *other != path);
                draft.files.retain(|file| file.path != path);
                draft.files.push(FileChange { path, before, after });
            }
        }
        if !draft.is_empty() {
            draft.at = Timestamp::now();
            draft.authors = vec![holder.author.clone()];
            draft.source = holder.tool.clone();
            self.opened()?.commit(JournalLine {
                history: vec![HistoryRecord::Draft(draft)],
                ..JournalLine::default()
            })?;
        }
        copy.note(findings.updates, Some(CopyHolder { is_writing: false, ..holder }))?;
        copy.is_known = true;
        Ok(())
    }

    /// A link that names the copy's own path, as after `ln -s "$PWD/a" b`, is to name the project's.
    fn aim_links_at_project(&mut self, draft: &mut Change, copy: &FileTree) -> io::Result<()> {
        let (from, to) = (copy.project.root(), self.project.root());
        for file in &mut draft.files {
            let Some(link) = file.after.filter(|after| after.mode.is_link()) else { continue };
            let pack = &mut self.opened()?.pack;
            if let Ok(inside) =
                Path::new(OsStr::from_bytes(&pack.get(link.hash)?)).strip_prefix(&from)
            {
                let target = to.join(inside).into_os_string();
                let aimed = StoredVersion::of(link.mode, target.as_bytes());
                pack.put(aimed.hash, target.as_bytes(), Storage::default())?;
                file.after = Some(aimed);
            }
        }
        Ok(())
    }

    /// Leaves in `draft` what a check has written to the work's own files, as a formatter does: that
    /// is what has passed. Gives the rest, which does not land.
    fn part_from_check(
        &mut self,
        draft: &mut Change,
        findings: &ScanFindings,
        drafted: &BTreeMap<ProjectPath, Option<StoredVersion>>,
        tree: &FileTree,
        began: i64,
    ) -> io::Result<Vec<FileChange>> {
        let mut by_products = std::mem::take(&mut draft.files);
        draft.left_out.clear();
        draft.lost.clear();
        for (path, difference) in &findings.differences {
            let Some(before) = drafted.get(path).copied().and_then(with_content) else { continue };
            if difference.stamp.changed >= began && difference.after.has_content() {
                // Also where it wrote the same again, as that tells a by-product from the work.
                let before = difference.before.version().or(Some(before));
                let after = self.keep_from(tree, path, before)?;
                draft.files.push(FileChange { path: path.clone(), before, after });
            }
        }
        by_products
            .retain(|file| draft.files.binary_search_by(|it| it.path.cmp(&file.path)).is_err());
        Ok(by_products)
    }
}

/// What is shared is not changed there, and commits are not merged. A repository that the work has
/// moved or deleted cannot land, as the copy has only borrowed its history.
fn leave_out_what_is_not_the_copys(draft: &mut Change, holder: &CopyHolder) {
    let layout = &holder.layout;
    let is_gone = |folder: &&ProjectPath| {
        draft.files.iter().any(|file| file.after.is_none() && file.path == **folder)
    };
    let data = layout.shared.iter().filter(|it| !layout.dependencies.contains(it));
    let mut unlandable: Vec<_> = layout.repositories.iter().filter(is_gone).cloned().collect();
    // Without mounts, a command can put something else in the place of a link.
    unlandable.extend(data.filter(|it| draft.files.iter().any(|file| file.path == **it)).cloned());
    let is_borrowed = |path: &ProjectPath| {
        layout.shared.iter().chain(&layout.repositories).any(|it| path.is_in(it))
    };
    draft.files.retain(|file| !is_borrowed(&file.path));
    draft.left_out.retain(|path| !is_borrowed(path));
    draft.left_out.extend(unlandable);
}

/// A submodule that is checked out in the copy alone is a dependency: its history is in the copy's
/// git folder, so its files stay behind with that. An edit in it cannot land.
fn leave_out_checkouts(
    draft: &mut Change,
    findings: &ScanFindings,
    checkouts: &mut Vec<ProjectPath>,
    tree: &FileTree,
) {
    let links = || draft.files.iter().filter(|file| is_link_to_repository(file));
    let made: Vec<_> =
        links().filter(|link| link.before.is_none()).map(|link| link.path.split().0).collect();
    if links().any(|link| link.after.is_none()) {
        // It may have been moved.
        draft.left_out.extend(made);
    } else {
        checkouts.extend(made);
    }
    for folder in checkouts {
        let written = checked_out_at(tree, folder).unwrap_or_default();
        for file in draft.files.extract_if(.., |file| file.path.is_in(folder)) {
            let is_later =
                findings.differences.get(&file.path).is_some_and(|it| it.stamp.changed > written);
            let is_edit = file.before.is_some() || is_later;
            if is_edit
                && with_content(file.after).is_some()
                && !file.path.is_git()
                && !draft.ignored.contains(&file.path)
            {
                draft.left_out.push(file.path);
            }
        }
    }
}

/// git writes a submodule's index after its files.
fn checked_out_at(tree: &FileTree, folder: &ProjectPath) -> Option<i64> {
    let (_, link) = tree.read(&folder.child(".git")).ok()??;
    let way = str::from_utf8(&link).ok()?.strip_prefix("gitdir:")?.trim();
    Some(Stamp::at(tree.root(), &folder.path().join(way).join("index")).ok()?.changed)
}
