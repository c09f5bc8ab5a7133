//! A plan's folder: its decomposition, its snapshot, and outputs too long to be inline.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::difference::Difference;
use super::versioned::{self, Versioned};
use super::{Layout, StoreError, blobs, items, retyping, upgrade};
use reyn_core::plan::{Attempt, Plan, PlanProgress};
use reyn_core::state::UnreadablePlan;
use reyn_core::tape::Tape;
use reyn_host::config::Project;
use reyn_protocol::{Param, PlanHeader, PlanSpec, Seq, StepId, StepSpec, Text};

const INLINE_BYTES: usize = 32 * 1024;
pub const DECOMPOSITION: &str = "decomposition.json";
pub const SNAPSHOT: &str = "snapshot.json";

#[derive(Serialize, Deserialize)]
struct Snapshot {
    header: PlanHeader,
    progress: PlanProgress,
    #[serde(default, skip_serializing_if = "items::StoredItems::is_empty")]
    items: items::StoredItems,
}

impl Snapshot {
    fn tapes(&mut self) -> impl Iterator<Item = &mut Tape> {
        let attempts = self.progress.steps.iter_mut().flat_map(|step| step.unit.attempts_mut());
        attempts.map(|attempt| &mut attempt.tape).chain(self.items.tapes())
    }
}

pub fn decomposition(spec: &PlanSpec) -> Vec<u8> {
    versioned::to_bytes(spec)
}

pub struct SnapshotFiles {
    pub to_write: Vec<(PathBuf, Vec<u8>)>,
    /// Once all of those are written.
    pub to_remove: Vec<PathBuf>,
}

/// The files of a snapshot, in the order in which to write them. Long outputs up to `stored` are
/// in their files already; without it, nothing is.
pub fn snapshot(layout: &Layout, dir: &Path, plan: &Plan, stored: Option<Seq>) -> SnapshotFiles {
    let mut progress = plan.progress().clone();
    let (items, page) = items::StoredItems::take(layout, dir, &mut progress, stored.is_none());
    let to_remove = items.superseded(layout, dir, progress.seq);
    let (mut files, stored) = (Vec::from_iter(page), stored.unwrap_or(0));
    for step in &mut progress.steps {
        step.unit.attempts_mut().for_each(drop_repeated_words);
        // An earlier attempt gets its own file before a later one takes `step_results`.
        let mut previous: Option<Text> = None;
        for attempt in &mut step.unit.earlier {
            let Some(output) = take_long_output(attempt) else { continue };
            let whole = attempt_file(dir, &step.id, attempt);
            let partial = difference_file(&whole);
            if !layout.exists(&whole) && !layout.exists(&partial) {
                files.push(match previous.and_then(|old| Difference::between(&old, &output)) {
                    Some(difference) => (partial, versioned::to_bytes(&difference)),
                    None => (whole, output.as_bytes().to_vec()),
                });
            }
            previous = Some(output);
        }
        let output = take_long_output(&mut step.unit.current)
            .filter(|_| step.unit.current.output_seq > stored);
        files.extend(output.map(|output| (result_file(dir, &step.id), output.as_bytes().to_vec())));
    }
    let mut snapshot = Snapshot { header: plan.header.clone(), progress, items };
    files.extend(blobs::stow(layout, snapshot.tapes()));
    files.push((dir.join(SNAPSHOT), versioned::to_bytes(&snapshot)));
    SnapshotFiles { to_write: files, to_remove }
}

/// `started` is the plan's header when the log holds all of its events, so that it needs no
/// snapshot. Only the work of a newer reyn, and a file that cannot be opened, are errors.
pub fn read(
    layout: &Layout,
    dir: &Path,
    started: Option<&PlanHeader>,
) -> Result<Result<Plan, UnreadablePlan>, StoreError> {
    let snapshot = read_snapshot(layout, dir)?;
    let spec = match read_spec(layout, dir)? {
        Ok(spec) => spec,
        Err(cause) => return Ok(Err(cause)),
    };
    let plan = match (started, snapshot) {
        (_, Ok(Snapshot { header, mut progress, .. })) => {
            upgrade::start_of_run(&mut progress);
            retyping::snapshot(&mut progress);
            Plan::restore(header, spec, progress).map(|mut plan| {
                plan.renew_old_fingerprints();
                plan
            })
        }
        (Some(header), Err(_)) => Plan::new(header.clone(), spec),
        (None, Err(fault)) => return Ok(Err(UnreadablePlan::Snapshot(fault))),
    };
    Ok(plan.map_err(|invalid| UnreadablePlan::Decomposition(format!("is corrupt ({invalid})"))))
}

/// Whether both of its JSON files make sense to this reyn. It reads no long text.
pub fn is_readable(layout: &Layout, dir: &Path) -> bool {
    matches!(read_part(layout, &dir.join(SNAPSHOT), parse_snapshot), Ok(Ok(_)))
        && matches!(read_spec(layout, dir), Ok(Ok(_)))
}

fn parse_snapshot(file: &Versioned) -> Result<Snapshot, StoreError> {
    match file.format {
        1 => file.or_refused(serde_json::from_value(upgrade::snapshot(file.parse()?))),
        _ => file.parse(),
    }
}

fn read_snapshot(layout: &Layout, dir: &Path) -> Result<Result<Snapshot, String>, StoreError> {
    loop {
        let read = read_part(layout, &dir.join(SNAPSHOT), |file| {
            let mut snapshot = parse_snapshot(file)?;
            let is_whole = file.format == 1 || blobs::fetch(layout, snapshot.tapes())?;
            let snapshot = with_other_files(layout, dir, snapshot);
            // The owner removes what only a snapshot that it has replaced had need of.
            Ok(((is_whole && snapshot.is_ok()) || !file.is_stale(layout)).then_some(snapshot))
        })?;
        if let Some(read) = read.transpose() {
            return Ok(read.flatten());
        }
    }
}

pub fn read_spec(
    layout: &Layout,
    dir: &Path,
) -> Result<Result<PlanSpec, UnreadablePlan>, StoreError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Decomposition {
        #[serde(rename = "format")]
        _format: u64,
        goal: Text,
        #[serde(default)]
        params: BTreeMap<String, Option<Param>>,
        steps: Vec<StepSpec>,
    }
    let read = read_part(layout, &dir.join(DECOMPOSITION), Versioned::parse)?
        .map_err(UnreadablePlan::Decomposition);
    Ok(read.map(|Decomposition { goal, params, steps, .. }| PlanSpec { goal, params, steps }))
}

fn read_part<T>(
    layout: &Layout,
    path: &Path,
    parse: impl FnOnce(&Versioned) -> Result<T, StoreError>,
) -> Result<Result<T, String>, StoreError> {
    match versioned::read(layout, path).and_then(|file| file.as_ref().map(parse).transpose()) {
        Ok(part) => Ok(part.ok_or_else(|| "is missing".to_owned())),
        Err(StoreError::Damaged { cause, .. }) => Ok(Err(format!("is corrupt ({cause})"))),
        // A file that cannot be opened now may be whole, and must not get its plan discarded.
        Err(error) => Err(error),
    }
}

fn with_other_files(
    layout: &Layout,
    dir: &Path,
    mut snapshot: Snapshot,
) -> Result<Snapshot, String> {
    std::mem::take(&mut snapshot.items).put_back(layout, dir, &mut snapshot.progress)?;
    for step in &mut snapshot.progress.steps {
        let mut previous = Text::default();
        for attempt in step.unit.attempts_mut() {
            if attempt.output.is_none() && attempt.output_seq > 0 {
                previous = read_long_output(layout, dir, (&step.id, attempt), &previous)?;
                attempt.output = Some(previous.clone());
            }
            if let Some((words, output)) = attempt.tape.last_words().zip(attempt.output.as_ref())
                && words.is_empty()
            {
                *words = output.clone();
            }
        }
    }
    Ok(snapshot)
}

/// `previous` is the long output before it.
fn read_long_output(
    layout: &Layout,
    dir: &Path,
    (step, attempt): (&StepId, &Attempt),
    previous: &str,
) -> Result<Text, String> {
    let whole = attempt_file(dir, step, attempt);
    let partial = difference_file(&whole);
    let needs = |path: &Path, error: io::Error| format!("needs {} ({error})", path.display());
    if layout.exists(&partial) {
        let difference: Difference =
            versioned::read_current(layout, &partial).map_err(|error| needs(&partial, error))?;
        let output = difference.applied_to(previous).map(Text::from);
        return output.ok_or_else(|| needs(&partial, io::ErrorKind::InvalidData.into()));
    }
    let path = if layout.exists(&whole) { whole } else { result_file(dir, step) };
    let file = layout.project().folder().read(Project::within(&path));
    Ok(file.and_then(io::read_to_string).map_err(|error| needs(&path, error))?.into())
}

fn difference_file(whole: &Path) -> PathBuf {
    whole.with_extension("json")
}

/// An output that is the model's last reply is stored once.
fn drop_repeated_words(attempt: &mut Attempt) {
    if let Some(words) = attempt.tape.last_words()
        && attempt.output.as_ref() == Some(words)
    {
        *words = Text::default();
    }
}

fn take_long_output(attempt: &mut Attempt) -> Option<Text> {
    attempt.output.take_if(|output| output.len() > INLINE_BYTES)
}

fn result_file(dir: &Path, step: &StepId) -> PathBuf {
    dir.join(format!("step_results/{step}.txt"))
}

fn attempt_file(dir: &Path, step: &StepId, attempt: &Attempt) -> PathBuf {
    dir.join(format!("attempts/{step}.{}.txt", attempt.number))
}
