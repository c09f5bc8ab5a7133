//! Lends isolated work a copy of the project, records its drafts, and merges them. Everything blocks.

use super::copies::Copies;
use super::mirror::Terms;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::apply::{self, Merged};
use super::copy::{Copy, Holder};
use super::history::{Author, Change, Record, Selection, Source};
use super::merge::Shelf;
use super::mirror::Mirror;
use super::name::Name;
use super::recorder::{AFTERMATH, Recorder};
use super::store::Line;
use super::version::{FileChange, Version, by_path, is_folder};
use super::{copy_git, tree};
use crate::config::remove;
use crate::exec::places::Git;
use crate::exec::{Isolation, OwnGit};
use crate::protocol::{Job, text};

#[derive(Debug, PartialEq)]
pub enum Merge {
    Done,
    /// Nothing was changed, as others have changed the same lines of these files.
    Conflict(String),
}

fn gone() -> io::Error {
    io::Error::other("its copy of the project is no longer its own")
}

impl Recorder {
    /// The user's repository, and the project's path in that.
    fn repository(&self) -> (Option<Git>, PathBuf) {
        let root = self.project.root();
        let git = Git::find(&root, &self.home);
        let within = git.as_ref().and_then(|git| root.strip_prefix(git.entry.parent()?).ok());
        let within = within.map(Path::to_owned).unwrap_or_default();
        (git, within)
    }

    /// Records what the tools that a crash cut short had changed in their copies.
    pub fn recover_copies(&mut self) -> io::Result<()> {
        let until = self.store()?.last_alive.saturating_add(AFTERMATH);
        for number in self.copies.on_disk() {
            if Copy::was_left_writing(&self.copies.folder(number)) {
                let copy = Copy::open(&self.copies.folder(number), &self.repository().1)?;
                self.copies.open.insert(number, copy);
                self.draft(number, Vec::new(), until)?;
            }
        }
        Ok(())
    }

    /// A copy of the project as it is now, with the drafts of `author`'s job in it. Unless `is_anew`,
    /// the job gets its last copy if that is free, with the ignored files and the commits that it made.
    pub fn lend(
        &mut self,
        lease: u64,
        author: &Author,
        terms: &Terms,
        is_anew: bool,
    ) -> io::Result<Isolation> {
        let job = &author.jobs[0];
        self.take_back(|holder| holder.author.jobs[0] == *job);
        self.look(terms.limits)?.map_err(io::Error::other)?;
        let store = self.store()?;
        let attempts = store.contents.history.drafts.iter().filter_map(Change::job);
        let earlier: BTreeSet<_> =
            attempts.filter(|it| *it != job && Selection::of(job).includes(it)).collect();
        let history: Vec<_> =
            earlier.into_iter().map(|it| Record::Settled(it.clone(), Vec::new())).collect();
        if !history.is_empty() {
            store.commit(Line { history, ..Line::default() })?;
        }
        let mut ready = || {
            let number = self.copies.choose(job);
            let readied = self.ready(number, author, terms, is_anew).map(|it| (number, it));
            readied.inspect_err(|_| {
                self.copies.open.remove(&number);
                self.copies
                    .spoilt
                    .extend(remove(&self.copies.folder(number)).err().map(|_| number));
            })
        };
        // Its last work may have left it in any state.
        let (number, isolation) = ready().or_else(|_| ready())?;
        self.copies.lent.insert(lease, number);
        self.store()?.is_lending = true;
        Ok(isolation)
    }

    fn ready(
        &mut self,
        number: usize,
        author: &Author,
        terms: &Terms,
        is_anew: bool,
    ) -> io::Result<Isolation> {
        let ((git, within), job) = (self.repository(), &author.jobs[0]);
        let Self { project, home, copies, store: Some(store), .. } = self else {
            return Err(gone());
        };
        if !copies.open.contains_key(&number) {
            let copy = Copy::open(&copies.folder(number), &within)?;
            copies.open.insert(number, copy);
        }
        let copy = copies.open.get_mut(&number).ok_or_else(gone)?;
        let goes_on = !is_anew && copy.holder.as_ref().is_some_and(|it| it.author.jobs[0] == *job);
        if !std::mem::take(&mut copy.is_known) {
            let seen = copy.scan((project, home), terms.limits, None)?.updates;
            copy.note(seen, None)?;
        }
        let (wanted, pack) = (&store.contents.index, &mut store.pack);
        copy.shared = Mirror { project, wanted, copy, pack, terms, goes_on }.make()?;
        let drafts = store.contents.history.drafts_of(job).flat_map(|it| it.files.clone());
        put_drafts(copy, Shelf::new(&mut store.pack), &drafts.collect::<Vec<_>>())?;

        let (folder, shared) = (copy.top.join(".git"), copy.shared.iter().map(Name::path));
        let shared: Vec<_> = shared.map(Path::to_owned).collect();
        let is_mounted = terms.bubblewrap.is_some();
        if !goes_on || folder.join(crate::exec::BORROWED).is_symlink() == is_mounted {
            remove(&folder)?;
            let hidden: Vec<_> =
                shared.iter().map(|it| format!("/{}", within.join(it).display())).collect();
            git.iter().try_for_each(|git| copy_git::make(&folder, git, is_mounted, &hidden))?;
        }
        let seen = copy.scan((project, home), terms.limits, None)?.updates;
        let holder = Holder { author: author.clone(), limits: terms.limits, is_writing: false };
        copy.note(seen, Some(holder))?;
        copy.is_known = true;
        Ok(Isolation {
            project: project.clone(),
            copy: copy.folder.clone(),
            shared,
            git: git.map(|original| OwnGit { folder, original }),
            bubblewrap: terms.bubblewrap.clone(),
        })
    }

    /// Call it before a tool acts in the copy. It gives what a file tool's `path` holds, with its
    /// folders, as no scan sees an ignored one.
    pub fn before_drafting(&mut self, lease: u64, path: Option<&Name>) -> io::Result<Named> {
        let Self { copies, store: Some(store), .. } = self else { return Err(gone()) };
        let copy =
            copies.lent.get(&lease).and_then(|it| copies.open.get_mut(it)).ok_or_else(gone)?;
        let holder = copy.holder.clone().map(|holder| Holder { is_writing: true, ..holder });
        copy.is_known = false;
        copy.note(BTreeMap::new(), holder)?;
        store.clock()?;
        let paths =
            path.into_iter().flat_map(|path| [path.clone()].into_iter().chain(path.folders()));
        paths.map(|path| Ok((store.pack.keep(copy.folder.folder(), &path)?, path))).collect()
    }

    pub fn after_drafting(&mut self, lease: u64, named: Named) -> io::Result<()> {
        self.draft(*self.copies.lent.get(&lease).ok_or_else(gone)?, named, i64::MAX)
    }

    /// Records what has changed in a copy up to `until`.
    fn draft(&mut self, number: usize, named: Named, until: i64) -> io::Result<()> {
        self.store()?;
        let Self { project, home, copies, store: Some(store), .. } = self else {
            return Err(gone());
        };
        let copy = copies.open.get_mut(&number).ok_or_else(gone)?;
        let Some(holder) = copy.holder.clone().filter(|it| it.is_writing) else { return Ok(()) };
        let scan = copy.scan((project, home), holder.limits, Some(&mut store.pack))?;
        let (mut files, mut left_out) = scan.changes(0, until);
        files.retain(|file| !copy.shared.iter().any(|folder| file.path.is_in(folder)));
        for (before, path) in named {
            let after = store.pack.keep(copy.folder.folder(), &path)?;
            if before != after && !files.iter().any(|file| file.path == path) {
                left_out.retain(|other| *other != path);
                files.push(FileChange { path, before, after });
            }
        }
        left_out.retain(|path| copy.is_larger(path, holder.limits.file_bytes));
        if !(files.is_empty() && left_out.is_empty()) {
            let (at, authors) = (Timestamp::now(), vec![holder.author.clone()]);
            let draft =
                Change { at, authors, files, left_out, source: Source::Copy, ..Change::default() };
            store.commit(Line { history: vec![Record::Draft(draft)], ..Line::default() })?;
        }
        copy.note(scan.updates, Some(Holder { is_writing: false, ..holder }))?;
        copy.is_known = true;
        Ok(())
    }

    pub fn give_back(&mut self, lease: u64) {
        let Some(number) = self.copies.lent.remove(&lease) else { return };
        if let Err(error) = self.draft(number, Vec::new(), i64::MAX) {
            tracing::warn!("the last changes in an isolated copy were not recorded: {error}");
            self.copies.open.get_mut(&number).into_iter().for_each(|copy| copy.holder = None);
        }
        self.store.iter_mut().for_each(|store| store.is_lending = !self.copies.lent.is_empty());
    }

    /// Ends the leases of workers that have ended, and have yet to say so.
    pub fn take_back(&mut self, is_over: impl Fn(&Holder) -> bool) {
        let Copies { lent, open, .. } = &self.copies;
        let over =
            lent.iter().filter(|(_, number)| open[number].holder.as_ref().is_none_or(&is_over));
        over.map(|(lease, _)| *lease)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.give_back(it));
    }

    fn drafted(&mut self, job: &Job) -> io::Result<Vec<FileChange>> {
        self.catch_up()?;
        let drafts = self.store()?.contents.history.drafts_of(job);
        Ok(drafts.flat_map(|draft| draft.files.clone()).collect())
    }

    /// Makes the drafts of `author`'s job in the project, all or none. They are settled by the line
    /// that records them there, so no crash can merge them twice.
    pub fn merge(&mut self, author: &Author) -> io::Result<Merge> {
        let job = &author.jobs[0];
        let (edits, history) = (self.drafted(job)?, &self.store()?.contents.history);
        let large: BTreeSet<_> = history.drafts_of(job).flat_map(|it| &it.left_out).collect();
        if !large.is_empty() {
            let large = text::list(large.iter().map(ToString::to_string));
            return Err(io::Error::other(format!("it changed files over undo.max_file: {large}")));
        }
        let id = history.next_id();
        let record = |files: &[FileChange]| {
            let (at, authors, files) = (Timestamp::now(), vec![author.clone()], files.to_vec());
            let change =
                Change { id, at, authors, files, source: Source::Copy, ..Change::default() };
            let change = (!change.files.is_empty()).then_some(Record::Change(change));
            change.into_iter().chain([Record::Settled(job.clone(), Vec::new())]).collect()
        };
        let conflicts = if edits.is_empty() { BTreeSet::new() } else { self.apply(edits, record)? };
        if !conflicts.is_empty() {
            return Ok(Merge::Conflict(text::list(conflicts.iter().map(ToString::to_string))));
        }
        for copy in self.copies.open.values_mut() {
            copy.holder.take_if(|holder| holder.author.jobs[0] == *job && !holder.is_writing);
        }
        Ok(Merge::Done)
    }

    /// Gives up the job's drafts: all, or only in the files where they conflict.
    pub fn give_up_drafts(&mut self, job: &Job, is_all: bool) -> io::Result<()> {
        let (edits, project) = (self.drafted(job)?, self.project.clone());
        let store = self.store()?;
        let merged = apply::merge(project.folder(), &mut Shelf::new(&mut store.pack), edits)?;
        let paths: Vec<_> = merged.conflicts.into_iter().filter(|_| !is_all).collect();
        if paths.is_empty() && !is_all {
            return Ok(());
        }
        store.commit(Line { history: vec![Record::Settled(job.clone(), paths)], ..Line::default() })
    }
}

/// What some paths held before a tool.
pub type Named = Vec<(Option<Version>, Name)>;

/// Merges them with what others have done meanwhile. Where that cannot be done, a file is as the work
/// left it, and the conflict comes up at its merge.
fn put_drafts(copy: &Copy, mut shelf: Shelf, drafts: &[FileChange]) -> io::Result<()> {
    let root = copy.folder.folder();
    let Merged { mut writes, conflicts } = apply::merge(root, &mut shelf, drafts.to_vec())?;
    let theirs = drafts.iter().filter(|draft| conflicts.contains(&draft.path));
    for (path, runs) in by_path(theirs.cloned()) {
        let (before, after) = (tree::version(root, &path)?, runs.last().and_then(|run| run.after));
        let has_folder = root.enter(path.path().parent().unwrap_or(path.path())).is_ok();
        if has_folder && before != after && !is_folder(before) && !is_folder(after) {
            writes.push(FileChange { path, before, after });
        }
    }
    for step in apply::in_order(&writes) {
        // Beneath a conflict, there may be no folder to write in.
        if !step.path.folders().any(|above| conflicts.contains(&above)) {
            tree::write(root, &step, &shelf.content(step.after)?)?;
        }
    }
    shelf.keep(
        &writes
            .iter()
            .map(|write| FileChange { before: None, ..write.clone() })
            .collect::<Vec<_>>(),
    )
}
