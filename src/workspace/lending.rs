//! Gives isolated work its copy of the project, and takes that back. Everything blocks.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::apply::{self, Merged};
use super::copy::{CopyHolder, CopyLayout, ProjectCopy};
use super::copy_git::{GitCopy, RefCache};
use super::findings::Window;
use super::history::{Author, Change, ChangeSource, HistoryRecord, WorkSelection};
use super::index::Updates;
use super::merge::VersionCache;
use super::mirror::{CopySettings, Mirror};
use super::name::ProjectPath;
use super::recorder::Recorder;
use super::store::JournalLine;
use super::version::{FileChange, by_path, is_folder};
use reyn_exec::places::GitFolders;
use reyn_exec::{Isolation, OwnGit};
use reyn_host::config::remove;

/// Has Python import from a copy what an editable install finds in the project.
const PYTHON_HOOK: &str = include_str!("assets/isolation/sitecustomize.py");

pub fn gone() -> io::Error {
    io::Error::other("its copy of the project is no longer its own")
}

impl Recorder {
    /// The user's repository, and the project's path in that.
    fn repository(&self) -> (Option<GitFolders>, PathBuf) {
        let root = self.project.root();
        let git = GitFolders::find(&root, &self.user.home);
        let within = git.as_ref().and_then(|git| root.strip_prefix(git.entry.parent()?).ok());
        let within = within.map(Path::to_owned).unwrap_or_default();
        (git, within)
    }

    fn open_copy(&mut self, number: usize) -> io::Result<&mut ProjectCopy> {
        if !self.copies.open.contains_key(&number) {
            let (folder, within) = (self.copies.folder(number), self.repository().1);
            self.copies.open.insert(
                number,
                ProjectCopy::open(&folder, &within, &self.project, &self.user.home)?,
            );
        }
        self.copies.open.get_mut(&number).ok_or_else(gone)
    }

    /// Records what the tools that a crash cut short had changed in their copies.
    pub fn recover_copies(&mut self) -> io::Result<()> {
        self.store()?;
        let mut holders = self.copies.holders();
        holders.retain(|_, holder| holder.is_some_and(|holder| holder.is_writing));
        for number in holders.into_keys().collect::<Vec<_>>() {
            self.open_copy(number)?;
            self.draft(number, Vec::new())?;
        }
        Ok(())
    }

    /// A copy for `author`'s job. One that the job owns is as the job left it, unless `is_anew`. Any
    /// other is the project as it is now, with the job's drafts in it.
    pub fn lend(
        &mut self,
        lease: u64,
        author: &Author,
        terms: &CopySettings,
        is_anew: bool,
    ) -> io::Result<Isolation> {
        let job = &author.jobs[0];
        self.take_back(|holder| holder.author.jobs[0] == *job);
        self.look(&terms.limits)?.map_err(io::Error::other)?;
        let store = self.store()?;
        let attempts = store.contents.history.drafts.iter().filter_map(Change::job);
        let earlier: BTreeSet<_> =
            attempts.filter(|it| *it != job && WorkSelection::of(job).includes(it)).collect();
        let history: Vec<_> =
            earlier.into_iter().map(|it| HistoryRecord::Settled(it.clone(), Vec::new())).collect();
        if !history.is_empty() {
            store.commit(JournalLine { history, ..JournalLine::default() })?;
        }
        let mut ready = || {
            let number = self.copies.choose(job);
            let readied = self.ready(number, author, terms, is_anew);
            readied
                .map(|isolation| (number, isolation))
                .inspect_err(|_| _ = self.copies.delete(number))
        };
        // Its last work may have left it in any state.
        let (number, isolation) = ready().or_else(|_| ready())?;
        self.copies.lent.insert(lease, number);
        Ok(isolation)
    }

    fn ready(
        &mut self,
        number: usize,
        author: &Author,
        terms: &CopySettings,
        is_anew: bool,
    ) -> io::Result<Isolation> {
        let (git, within) = self.repository();
        let git = git.or_else(|| GitFolders::named(terms.git_dir.as_ref()?, &self.project.root()));
        self.open_copy(number)?;
        let Self { project, copies, store: Some(store), scanner, .. } = self else {
            return Err(gone());
        };
        let copy = copies.open.get_mut(&number).ok_or_else(gone)?;
        let job = &author.jobs[0];
        let own = copy.holder.clone().filter(|it| !is_anew && it.author.jobs[0] == *job);
        let own = own.filter(|it| it.layout.is_mounted == terms.bubblewrap.is_some());

        let mut is_intact = copy.index.size > 0;
        if !copy.is_known {
            let findings = copy.scan(&store.contents.index, &terms.limits, None)?;
            let window = Window { began: 0, ended: i64::MAX, owns_arrivals: true, outputs: &[] };
            is_intact &= findings.change(window).is_empty();
            copy.note(findings.updates, own.clone().filter(|_| is_intact))?;
        }
        let isolation = |copy: &ProjectCopy, layout: &CopyLayout, git: Option<GitFolders>| {
            let paths =
                |names: &[ProjectPath]| names.iter().map(|name| name.path().to_owned()).collect();
            Isolation {
                project: project.clone(),
                copy: copy.tree.project.clone(),
                shared: paths(&layout.shared),
                dependencies: paths(&layout.dependencies),
                repositories: paths(&layout.repositories),
                git: git.map(|original| OwnGit { folder: copy.top.join(".git"), original }),
                bubblewrap: terms.bubblewrap.clone(),
                python_hook: copy.top.with_file_name("python"),
            }
        };
        if let Some(holder) = own.as_ref().filter(|it| it.owns_it && is_intact) {
            copy.is_known = true;
            return Ok(isolation(copy, &holder.layout, git));
        }

        copy.is_known = false;
        let goes_on = own.is_some();
        let (wanted, pack, rules) = (&store.contents.index, &mut store.pack, &mut scanner.rules);
        let layout = Mirror { project, rules, wanted, copy, pack, terms, goes_on }.make()?;
        let drafts: Vec<_> =
            store.contents.history.drafts_of(job).flat_map(|it| it.files.clone()).collect();
        let mut shelf = VersionCache::new(&mut store.pack);
        let made = put_drafts(copy, &mut shelf, &drafts)?;
        shelf.keep(&made, |path| rules.is_private(project.folder().as_file(), path))?;

        let isolation = isolation(copy, &layout, git);
        if !goes_on {
            remove(&copy.top.join(".git"))?;
        }
        make_git_folders(&isolation, &within, &mut copies.refs, store.clock()?)?;
        if !layout.is_mounted {
            fs::create_dir_all(&isolation.python_hook)?;
            fs::write(isolation.python_hook.join("sitecustomize.py"), PYTHON_HOOK)?;
        }
        let holder = CopyHolder {
            author: author.clone(),
            limits: terms.limits.clone(),
            is_writing: false,
            tool: ChangeSource::FileTool,
            since: None,
            owns_it: own.is_some_and(|it| it.owns_it),
            layout,
            by_products: Vec::new(),
            checkouts: Vec::new(),
        };
        let seen = copy.scan(&store.contents.index, &terms.limits, None)?.updates;
        copy.note(seen, Some(holder))?;
        copy.is_known = true;
        Ok(isolation)
    }

    /// Unless its unit `has_ended`, a copy that the unit owns waits for it.
    pub fn give_back(&mut self, lease: u64, has_ended: bool) {
        let Some(number) = self.copies.lent.remove(&lease) else { return };
        let drafted = self.draft(number, Vec::new());
        let Some(copy) = self.copies.open.get_mut(&number) else { return };
        let mut holder = copy.holder.clone();
        if let Err(error) = drafted {
            tracing::warn!("the last changes in an isolated copy were not recorded: {error}");
            holder = None;
        }
        match &mut holder {
            Some(holder) if holder.owns_it && !has_ended => return self.copies.close(number),
            Some(holder) => {
                holder.owns_it = false;
                holder.by_products.clear();
            }
            None => {}
        }
        _ = copy.note(Updates::new(), holder);
    }

    /// The units of `selection` have ended without a worker, so other work can have their copies.
    pub fn disown(&mut self, selection: &WorkSelection) -> io::Result<()> {
        let mut holders = self.copies.holders();
        holders.retain(|_, holder| {
            holder.is_some_and(|it| it.owns_it && selection.covers(&it.author))
        });
        for number in holders.into_keys().collect::<Vec<_>>() {
            let copy = self.open_copy(number)?;
            let holder = copy.holder.clone().map(|holder| CopyHolder { owns_it: false, ..holder });
            copy.note(Updates::new(), holder)?;
            if !self.copies.lent.values().any(|&lent| lent == number) {
                self.copies.close(number);
            }
        }
        Ok(())
    }

    /// Ends the leases of workers that have ended, and have yet to say so.
    pub fn take_back(&mut self, is_over: impl Fn(&CopyHolder) -> bool) {
        for (lease, number) in self.copies.lent.clone() {
            if self
                .copies
                .open
                .get(&number)
                .and_then(|copy| copy.holder.as_ref())
                .is_none_or(&is_over)
            {
                self.give_back(lease, false);
            }
        }
    }
}

/// Makes those that are missing.
fn make_git_folders(
    isolation: &Isolation,
    within: &Path,
    refs: &mut RefCache,
    now: i64,
) -> io::Result<()> {
    let is_mounted = isolation.bubblewrap.is_some();
    if let Some(git) = isolation.git.as_ref().filter(|git| !git.folder.exists()) {
        // A rule for a folder does not match a link to one.
        let shared = isolation.shared.iter().map(|it| format!("/{}", within.join(it).display()));
        let mounted_at = is_mounted.then(|| isolation.git_place(git));
        GitCopy { original: &git.original, folder: &git.folder, mounted_at, refs, now }
            .make(&shared.collect::<Vec<_>>())?;
    }
    for inside in &isolation.repositories {
        let (entry, folder) =
            (isolation.project.root().join(inside), isolation.copy.root().join(inside));
        if !folder.exists() && folder.parent().is_some_and(Path::is_dir) {
            let mounted_at = is_mounted.then(|| entry.clone());
            let original = &GitFolders { own: entry.clone(), common: entry.clone(), entry };
            GitCopy { original, folder: &folder, mounted_at, refs, now }.make(&[])?;
        }
    }
    Ok(())
}

/// Merges them with what others have done meanwhile. Where that cannot be done, a file is as the work
/// left it, and the conflict comes up at its merge. Gives the versions that it has made.
fn put_drafts(
    copy: &ProjectCopy,
    shelf: &mut VersionCache,
    drafts: &[FileChange],
) -> io::Result<Vec<FileChange>> {
    let Merged { mut writes, conflicts, .. } = apply::merge(&copy.tree, shelf, drafts.to_vec())?;
    let theirs = drafts.iter().filter(|draft| conflicts.contains(&draft.path));
    for (path, runs) in by_path(theirs.cloned()) {
        let (before, after) = (copy.tree.version(&path)?, runs.last().and_then(|run| run.after));
        if before != after && !is_folder(before) && !is_folder(after) {
            writes.push(FileChange { path, before, after });
        }
    }
    for step in apply::in_order(&writes) {
        copy.put(&step.path, step.after, &shelf.content(step.after)?)?;
    }
    Ok(writes.into_iter().map(|write| FileChange { before: None, ..write }).collect())
}
