//! Reads the recorded changes, from any process and while they are being written. Everything blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::{fs, io};

use super::git_view::uses_sha256;
use super::history::{Author, Change, ChangeHistory, WorkSelection};
use super::merge::VersionCache;
use super::name::ProjectPath;
use super::pack::Pack;
use super::patch::{Pair, Repository};
use super::reversal::{self, Reversing, UndoError, doubts};
use super::store::{self, VERSIONS};
use super::tree::FileTree;
use super::version::{FileChange, Hash, by_path, with_content};
use reyn_exec::places::GitFolders;
use reyn_host::config::{Project, User};
use reyn_protocol::{Diff, Job, Restored, StepId, Tallied, Tallies, Tally, UndoPreview, text};

pub struct Review {
    project: Project,
    user: User,
    pub history: ChangeHistory,
    /// Absent if nothing has been recorded.
    pack: Option<Pack>,
}

/// The tallies of pairs of contents that have been compared before.
#[derive(Default)]
pub struct TallyCache(HashMap<[Option<Hash>; 2], Tally>);

impl Review {
    pub fn open(project: &Project, user: &User) -> io::Result<Self> {
        let history = ChangeHistory::read(project)?;
        Ok(Self {
            project: project.clone(),
            user: user.clone(),
            history,
            pack: store::open(project, VERSIONS)?.map(|file| Pack::of(file, user)),
        })
    }

    pub fn diff(&mut self, selection: &WorkSelection) -> io::Result<Diff> {
        let unsure = self.unsure(selection);
        let changes = self.history.shown_of(selection).0;
        let ignored: BTreeSet<_> = changes.iter().flat_map(|it| &it.ignored).cloned().collect();
        let mut files = Vec::new();
        self.each_file(selection, |pair| {
            let mut file = pair.described();
            file.unsure = unsure.contains(&pair.path);
            if ignored.contains(&pair.path) {
                file.remarks.push("ignored".to_owned());
            }
            files.push(file);
            Ok(())
        })?;
        let (whose, label, notes) =
            (selection.typed(), selection.to_string(), self.notes(selection));
        Ok(Diff { whose, label, files, notes })
    }

    /// The files that changed while a command ran in the project itself, and so may hold others' edits.
    fn unsure(&self, selection: &WorkSelection) -> BTreeSet<ProjectPath> {
        reversal::unsure(&self.history.standing_of(selection))
    }

    /// For a patch, which has no place to mark them.
    pub fn note_of_unsure(&self, selection: &WorkSelection) -> Option<String> {
        let unsure = self.unsure(selection);
        let mut files =
            unsure.iter().filter(|path| !path.is_git()).map(ToString::to_string).peekable();
        files.peek()?;
        Some(format!(
            "Unsure, as any edit of yours while a command ran is included: {}.",
            text::list(files)
        ))
    }

    /// Gives `write` each file's part of a patch that `git apply` takes.
    pub fn patch(
        &mut self,
        selection: &WorkSelection,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        // git takes a patch's paths from the top of the repository.
        let root = self.project.root();
        let top = root.ancestors().find(|above| above.join(".git").exists());
        let within =
            top.and_then(|top| ProjectPath::new(root.strip_prefix(top).ok()?)).unwrap_or_default();
        let config = GitFolders::find(&root, &self.user.home).map(|git| git.common.join("config"));
        let uses_sha256 =
            config.is_some_and(|file| fs::read(file).is_ok_and(|it| uses_sha256(&it)));
        let repository = Repository { within, uses_sha256 };
        self.each_file(selection, |pair| write(&pair.patch(&repository)?))
    }

    /// Others' edits between two changes are left out. Where they cannot be, a file comes twice.
    fn each_file(
        &mut self,
        selection: &WorkSelection,
        mut visit: impl FnMut(Pair) -> io::Result<()>,
    ) -> io::Result<()> {
        let (changes, _) = self.history.shown_of(selection);
        let shown: BTreeSet<_> = changes.iter().map(|change| change.id).collect();
        let mut files = Vec::new();
        let mut partners = BTreeSet::new();
        for change in changes {
            for edit in change.shared.iter().filter(|edit| !shown.contains(&edit.with)) {
                if partners.insert((edit.with, &edit.file.path)) {
                    files.push(edit.file.clone());
                }
            }
            files.extend(change.files.iter().filter(|file| !file.path.is_git()).cloned());
        }
        for runs in by_path(files).into_values() {
            let (mut shelf, mut whole) = (shelf(&mut self.pack)?, Vec::<FileChange>::new());
            for run in runs {
                // Someone took the earlier one back by hand.
                whole.pop_if(|last| last.before == run.before);
                let merged = whole.last().map(|last| shelf.merge(last.after, &run)).transpose()?;
                match whole.last_mut().zip(merged.and_then(Result::ok)) {
                    Some((last, merged)) => last.after = merged.version,
                    None => whole.push(run),
                }
            }
            for change in whole.iter().filter(|change| change.before != change.after) {
                Pair::of(&mut shelf, change)?.into_iter().try_for_each(&mut visit)?;
            }
        }
        Ok(())
    }

    /// What a diff leaves out, or may hold of someone else's.
    pub fn notes(&self, selection: &WorkSelection) -> Vec<String> {
        let changes = self.history.standing_of(selection);
        let shared = reversal::with_other_authors(selection, &changes).map(|(files, others)| {
            format!("{files} changed while commands of {others} ran too, and may be their work.")
        });
        let is_meant = |change: &&Change| change.authors.iter().any(|it| selection.covers(it));
        let has_undone = self.history.changes.iter().filter(is_meant).count() > changes.len();
        let undone = has_undone.then(|| "Changes that have been undone are left out.".to_owned());
        let (shown, hidden) = self.history.shown_of(selection);
        let whose = |drafts: &[&Change]| {
            let labels = drafts.iter().flat_map(|it| &it.authors).map(Author::label);
            Some(text::list(labels.collect::<BTreeSet<_>>())).filter(|_| !drafts.is_empty())
        };
        let unmerged = whose(&shown[changes.len()..]).map(|whose| {
            format!("The changes of {whose} are in its own copy, and not in the project.")
        });
        let hidden = whose(&hidden)
            .map(|whose| format!("Left out, as they were not merged: the changes of {whose}."));
        shared
            .into_iter()
            .chain(doubts(&changes))
            .chain(reversal::note_of_repositories(&changes))
            .chain(undone)
            .chain(unmerged)
            .chain(hidden)
            .collect()
    }

    /// The files in `kept` are to stay as they are.
    pub fn preview(
        &mut self,
        selection: &WorkSelection,
        kept: &[String],
    ) -> io::Result<UndoPreview> {
        let notes = doubts(&self.history.standing_of(selection));
        let (whose, label) = (selection.typed(), selection.to_string());
        let mut preview = UndoPreview { whose, label, notes, ..UndoPreview::default() };
        let tree = FileTree::of(&self.project, &self.user.home);
        let checked = Reversing::of(&self.history, selection, kept, &tree).and_then(|reversing| {
            let prepared = reversing.edits.prepare(&tree, &mut shelf(&mut self.pack)?)?;
            reversal::check(&prepared.conflicts)?;
            preview.notes = reversing.notes(&prepared.skipped);
            let mut listed = BTreeSet::new();
            // What a build wrote must not bury what the user did.
            let changes = self.history.standing_of(selection);
            let ignored: BTreeSet<_> = changes.iter().flat_map(|change| &change.ignored).collect();
            let mut writes = prepared.writes;
            writes.sort_by_key(|write| write.after.is_none() && ignored.contains(&write.path));
            for write in &writes {
                let unsure = reversing.edits.precious.contains(&write.path);
                if let Some(file) = restored(write, unsure)
                    && listed.insert(file.path.clone())
                {
                    preview.files.push(file);
                }
            }
            for lost in &reversing.lost_entries {
                let path = reversal::shown_path(&lost.repository);
                if listed.insert(path.clone()) {
                    preview.files.push(Restored { path, action: "restore", unsure: true });
                }
            }
            Ok(())
        });
        match checked {
            Ok(()) | Err(UndoError::Nothing(_)) => Ok(preview),
            Err(UndoError::Refused(why)) => {
                Ok(UndoPreview { refusal: Some(why.message), ..preview })
            }
            Err(UndoError::Io(error)) => Err(error),
        }
    }

    /// Adds the files of the steps `relisted`, of which a re-run undoes the items that it does not keep.
    pub fn add_relisted(
        &self,
        preview: &mut UndoPreview,
        rerun: &WorkSelection,
        relisted: &[StepId],
    ) {
        let WorkSelection::Plan { id, .. } = rerun else { return };
        let steps =
            WorkSelection::Plan { id: id.clone(), steps: relisted.to_vec(), items: Vec::new() };
        let changes = self.history.standing_of(&steps);
        if relisted.is_empty() || changes.is_empty() || preview.refusal.is_some() {
            return;
        }
        let unsure = reversal::unsure(&changes);
        let mut listed: BTreeSet<_> = preview.files.iter().map(|file| file.path.clone()).collect();
        let undone = changes.iter().rev().flat_map(|it| &it.files).map(FileChange::reversed);
        for run in by_path(undone).values().flatten() {
            let Some(file) = restored(run, unsure.contains(&run.path)) else { continue };
            if listed.insert(file.path.clone()) {
                preview.files.push(file);
            } else if file.unsure
                && let Some(same) = preview.files.iter_mut().find(|it| it.path == file.path)
            {
                same.unsure = true;
            }
        }
        preview
            .notes
            .push(format!("Of {steps}, the items that keep their results are not undone."));
    }

    /// Of all work that has changes standing.
    pub fn tallies(&mut self, cache: &mut TallyCache) -> io::Result<Tallies> {
        let mut rows = BTreeMap::<_, Vec<&Change>>::new();
        for change in self.history.standing().filter(|change| change.has_content()) {
            let jobs = change.authors.iter().flat_map(|author| &author.jobs);
            for row in jobs.flat_map(rows_of).collect::<BTreeSet<_>>() {
                rows.entry(row).or_default().push(change);
            }
        }
        let (mut tallies, mut known) = (Tallies::new(), std::mem::take(&mut cache.0));
        for (row, changes) in rows {
            let runs = by_path(changes.iter().flat_map(|change| change.files.clone()));
            for run in runs.values().flatten().filter(|run| run.has_content() && !run.path.is_git())
            {
                let key = [run.before, run.after].map(|it| with_content(it).map(|it| it.hash));
                let mut tally = Tally::default();
                if let Some(known) = known.get(&key) {
                    tally = *known;
                } else {
                    let pairs = Pair::of(&mut shelf(&mut self.pack)?, run)?;
                    for pair in &pairs {
                        tally += pair.hunks().1;
                    }
                    known.insert(key, tally);
                }
                cache.0.insert(key, tally);
                *tallies.entry(row.clone()).or_default() += tally;
            }
        }
        Ok(tallies)
    }
}

fn shelf(pack: &mut Option<Pack>) -> io::Result<VersionCache<'_>> {
    let missing = || io::Error::other(".reyn/changes/versions is missing");
    pack.as_mut().map(VersionCache::new).ok_or_else(missing)
}

fn rows_of(job: &Job) -> Vec<Tallied> {
    match job {
        Job::Turn { turn } => vec![Tallied::Turn(*turn)],
        Job::Step { plan_id, step_id, item, .. } => {
            let row = |step: Option<&_>, item| Tallied::Plan(plan_id.clone(), step.cloned(), item);
            vec![row(None, None), row(Some(step_id), None), row(Some(step_id), item.clone())]
        }
    }
}

/// A git folder counts as one file.
fn restored(write: &FileChange, unsure: bool) -> Option<Restored> {
    let action = match (with_content(write.before), with_content(write.after)) {
        (None, None) => return None,
        (None, Some(_)) => "recreate",
        (Some(_), None) => "delete",
        (Some(_), Some(_)) => "restore",
    };
    Some(Restored { path: reversal::shown_path(&write.path), action, unsure })
}
