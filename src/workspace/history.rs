//! The recorded changes and undos, and who made each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::git_entries::LostEntries;
use super::name::ProjectPath;
use super::version::FileChange;
use reyn_protocol::{AgentName, ChangeOwner, ConversationId, Item, Job, PlanId, Seq, StepId, text};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    /// Its own job, and then each job that the one before was started by.
    pub jobs: Vec<Job>,
    pub agent: AgentName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation_id: Option<ConversationId>,
}

impl Author {
    pub fn plans(&self) -> impl DoubleEndedIterator<Item = &PlanId> {
        self.jobs.iter().filter_map(Job::plan_id)
    }

    pub fn label(&self) -> String {
        self.jobs.first().map(|job| WorkSelection::of(job).to_string()).unwrap_or_default()
    }
}

/// Some work, with all that it handed on, in all of its attempts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WorkSelection {
    Turn(Seq),
    /// No steps means all of them. Any `items` narrow the first.
    Plan {
        id: PlanId,
        steps: Vec<StepId>,
        items: Vec<Item>,
    },
}

impl WorkSelection {
    pub fn of(job: &Job) -> Self {
        match job {
            Job::Turn { turn } => Self::Turn(*turn),
            Job::Step { plan_id, step_id, item, .. } => Self::Plan {
                id: plan_id.clone(),
                steps: vec![step_id.clone()],
                items: item.iter().cloned().collect(),
            },
        }
    }

    pub fn covers(&self, author: &Author) -> bool {
        author.jobs.iter().any(|job| self.includes(job))
    }

    pub fn includes(&self, job: &Job) -> bool {
        match (self, job) {
            (Self::Turn(wanted), Job::Turn { turn }) => wanted == turn,
            (Self::Plan { id, steps, items }, Job::Step { plan_id, step_id, item, .. }) => {
                let is_narrowed = !items.is_empty() && steps.first() == Some(step_id);
                id == plan_id
                    && (steps.is_empty() || steps.contains(step_id))
                    && (!is_narrowed || item.as_ref().is_some_and(|item| items.contains(item)))
            }
            _ => false,
        }
    }

    pub fn typed(&self) -> ChangeOwner {
        match self {
            Self::Turn(turn) => {
                ChangeOwner { id: Some(turn.to_string()), ..ChangeOwner::default() }
            }
            Self::Plan { id, steps, items } => ChangeOwner::of_plan(
                id.to_string(),
                steps.iter().map(ToString::to_string).collect(),
                items.iter().map(|item| item.json().to_owned()).collect(),
            ),
        }
    }
}

impl fmt::Display for WorkSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Turn(turn) => write!(f, "turn {turn}"),
            Self::Plan { id, steps, .. } if steps.is_empty() => write!(f, "plan {id}"),
            Self::Plan { id, steps, items } => {
                let mut names: Vec<_> = steps.iter().map(ToString::to_string).collect();
                if !items.is_empty() {
                    names[0] = format!(
                        "{} [{}]",
                        names[0],
                        text::list(items.iter().map(ToString::to_string))
                    );
                }
                write!(f, "plan {id} {}", text::list(names))
            }
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    pub id: u64,
    pub at: Timestamp,
    /// All whose commands were running, any of which may have made it.
    pub authors: Vec<Author>,
    pub files: Vec<FileChange>,
    /// These changed too, and cannot be taken back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<ProjectPath>,
    /// These went, and no version of them is kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<ProjectPath>,
    /// What those that are left out held before, where that is kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub displaced: Vec<FileChange>,
    /// Those of `files` that the project ignores.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ignored: BTreeSet<ProjectPath>,
    /// Those of `files` that a program still had open for writing, as `tee` has its log.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub in_use: BTreeSet<ProjectPath>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost_entries: Vec<LostEntries>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<SharedEdit>,
    /// It is what this undo was told to leave of earlier changes, and counts until that is redone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_by: Option<u64>,
    pub source: ChangeSource,
}

/// An edit that an earlier change had made already. It belongs to both, and stays while either does.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SharedEdit {
    /// The earlier change.
    pub with: u64,
    pub file: FileChange,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeSource {
    #[default]
    FileTool,
    Command,
    /// Of a draft: what a check did to files that the work had written.
    Check,
    /// It was made in a copy of the project.
    Copy,
    /// It was found at the next start.
    CutShort,
    /// A command ran, and for this reason nothing is known of what it did.
    Untracked(String),
}

impl Change {
    /// Of a draft.
    pub fn job(&self) -> Option<&Job> {
        self.authors.first()?.jobs.first()
    }

    pub fn has_content(&self) -> bool {
        self.files.iter().any(FileChange::has_content)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
            && self.left_out.is_empty()
            && self.shared.is_empty()
            && self.lost_entries.is_empty()
    }

    /// Whether `path` is likely a log or a build's output, which stands in no undo's way.
    pub fn is_incidental(&self, path: &ProjectPath) -> bool {
        self.ignored.contains(path) || self.in_use.contains(path)
    }

    /// A scan cannot tell who changed a file while a command ran in the project itself.
    pub fn is_unsure(&self) -> bool {
        matches!(self.source, ChangeSource::Command | ChangeSource::CutShort)
    }

    /// All that names a version.
    pub fn all_files(&self) -> impl Iterator<Item = &FileChange> {
        self.files.iter().chain(&self.displaced).chain(self.shared.iter().map(|edit| &edit.file))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Undo {
    pub id: u64,
    /// Whose changes it took back.
    pub label: String,
    pub changes: BTreeSet<u64>,
    /// What it wrote.
    pub files: Vec<FileChange>,
    #[serde(default)]
    pub is_redone: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryRecord {
    Change(Change),
    Undo(Undo),
    Redo(u64),
    /// A change in its one author's copy, which the project does not have.
    Draft(Change),
    /// The job's drafts are merged or given up: in these paths, or else in all.
    Settled(Job, Vec<ProjectPath>),
}

#[derive(Debug, Clone, Default)]
pub struct ChangeHistory {
    pub(super) changes: Vec<Change>,
    pub(super) undos: Vec<Undo>,
    pub(super) drafts: Vec<Change>,
}

impl ChangeHistory {
    pub(super) fn add(&mut self, record: HistoryRecord) {
        match record {
            HistoryRecord::Change(change) => self.changes.push(change),
            HistoryRecord::Undo(undo) => self.undos.push(undo),
            HistoryRecord::Redo(id) => {
                for undo in &mut self.undos {
                    undo.is_redone |= undo.id == id;
                }
            }
            HistoryRecord::Draft(draft) => self.drafts.push(draft),
            HistoryRecord::Settled(job, paths) => self.drafts.retain_mut(|draft| {
                let is_own = draft.job() == Some(&job);
                let is_settled = |file: &FileChange| paths.iter().any(|it| file.path.is_in(it));
                draft.files.retain(|file| !(is_own && is_settled(file)));
                !(is_own && paths.is_empty())
            }),
        }
    }

    pub(super) fn next_id(&self) -> u64 {
        let change = self.changes.last().map(|change| change.id);
        change.max(self.undos.last().map(|undo| undo.id)).map_or(1, |last| last + 1)
    }

    pub(super) fn undone(&self) -> BTreeSet<u64> {
        let undos = self.undos.iter().filter(|undo| !undo.is_redone);
        undos.flat_map(|undo| &undo.changes).copied().collect()
    }

    /// The changes that have not been undone, oldest first.
    pub(super) fn standing(&self) -> impl DoubleEndedIterator<Item = &Change> {
        let undone = self.undone();
        let redone: BTreeSet<_> =
            self.undos.iter().filter(|undo| undo.is_redone).map(|undo| undo.id).collect();
        self.changes.iter().filter(move |change| {
            !undone.contains(&change.id)
                && change.left_by.is_none_or(|undo| !redone.contains(&undo))
        })
    }

    /// Those of them that `selection` may have made.
    pub(super) fn standing_of(&self, selection: &WorkSelection) -> Vec<&Change> {
        let is_meant = |change: &&Change| change.authors.iter().any(|it| selection.covers(it));
        self.standing().filter(is_meant).collect()
    }

    pub(super) fn drafts_of<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Change> {
        self.drafts.iter().filter(move |draft| draft.job() == Some(job))
    }

    /// What a diff of `selection` shows, and the drafts that it leaves out. A draft is shown where its
    /// step or item is named, or where nothing else would be.
    pub(super) fn shown_of(&self, selection: &WorkSelection) -> (Vec<&Change>, Vec<&Change>) {
        let mut changes = self.standing_of(selection);
        let is_named = |draft: &&Change| match (selection, draft.job()) {
            (WorkSelection::Plan { steps, items, .. }, Some(Job::Step { step_id, item, .. })) => {
                steps.contains(step_id) && item.as_ref().is_none_or(|item| items.contains(item))
            }
            _ => false,
        };
        let is_meant = |draft: &&Change| draft.authors.iter().any(|it| selection.covers(it));
        let (named, others): (Vec<_>, _) =
            self.drafts.iter().filter(is_meant).partition(|it| changes.is_empty() || is_named(it));
        changes.extend(named);
        (changes, others)
    }

    /// The plan, or else the turn, of the last change that stands, even if it cannot be undone.
    pub fn latest(&self) -> Option<WorkSelection> {
        let is_unrecorded = |change: &Change| {
            matches!(change.source, ChangeSource::Untracked(_)) || !change.left_out.is_empty()
        };
        let has_other_edits =
            |change: &Change| !change.shared.is_empty() || !change.lost_entries.is_empty();
        let last = self
            .standing()
            .filter(|change| change.left_by.is_none())
            .rfind(|it| it.has_content() || has_other_edits(it) || is_unrecorded(it));
        let author = last.or(self.drafts.last())?.authors.last()?;
        match author.plans().next_back() {
            Some(id) => {
                Some(WorkSelection::Plan { id: id.clone(), steps: Vec::new(), items: Vec::new() })
            }
            None => author.jobs.last().map(WorkSelection::of),
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        let changes = self.changes.iter().chain(&self.drafts);
        changes.flat_map(|change| &change.authors).flat_map(|author| &author.jobs)
    }

    /// The jobs that an undo has covered, each with whether its changes are gone now. One that has
    /// changed files again since is left out, unless that was undone too.
    pub fn undone_jobs(&self) -> BTreeMap<Job, bool> {
        let undone = self.undone();
        let covered: BTreeSet<_> = self.undos.iter().flat_map(|undo| &undo.changes).collect();
        let mut jobs = BTreeMap::new();
        for change in self.changes.iter().filter(|change| change.left_by.is_none()) {
            for job in change.authors.iter().flat_map(|author| &author.jobs) {
                if covered.contains(&change.id) {
                    *jobs.entry(job.clone()).or_default() |= undone.contains(&change.id);
                } else {
                    jobs.remove(job);
                }
            }
        }
        jobs
    }

    pub(super) fn authors_of(&self, undo: &Undo) -> Vec<Author> {
        let undone = self.changes.iter().filter(|change| undo.changes.contains(&change.id));
        let mut authors: Vec<_> = undone.flat_map(|change| &change.authors).cloned().collect();
        authors.dedup();
        authors
    }

    /// Drops all that would write in a git folder. Gives whether there was any.
    pub(super) fn forget_git(&mut self) -> bool {
        let mut lists: Vec<_> = self.undos.iter_mut().map(|undo| &mut undo.files).collect();
        let mut has_dropped = false;
        for change in self.changes.iter_mut().chain(&mut self.drafts) {
            has_dropped |= change.shared.extract_if(.., |edit| edit.file.path.is_git()).count() > 0;
            has_dropped |= !std::mem::take(&mut change.lost_entries).is_empty();
            lists.push(&mut change.files);
        }
        for files in lists {
            has_dropped |= files.extract_if(.., |file| file.path.is_git()).count() > 0;
        }
        has_dropped
    }

    /// Drops the changes whose authors are all gone, and the undos of those.
    pub(super) fn forget(&mut self, is_gone: impl Fn(&Author, Timestamp) -> bool) {
        for changes in [&mut self.changes, &mut self.drafts] {
            changes.retain(|change| !change.authors.iter().all(|it| is_gone(it, change.at)));
        }
        let kept: BTreeSet<_> = self.changes.iter().map(|change| change.id).collect();
        self.undos.retain(|undo| !undo.changes.is_disjoint(&kept));
    }
}
