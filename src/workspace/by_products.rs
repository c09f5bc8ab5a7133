//! Tells what a model's commands leave behind in passing, such as a test report, from its work. Both
//! land. But where a by-product clashes, the project keeps its own, and no model is asked again.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Change, ChangeSource};
use super::name::ProjectPath;
use super::tracked::TrackedFiles;

/// What tests write.
const REPORT_WORDS: &[&str] = &["coverage", "junit", "lcov", "report"];
const REPORT_FOLDERS: &[&str] = &["coverage", "htmlcov", "test-results"];
const REPORT_ENDINGS: &[&str] = &["html", "info", "json", "txt", "xml"];
/// What builds and servers write.
const PASSING_ENDINGS: &[&str] =
    &["a", "class", "d", "log", "map", "o", "pid", "prof", "so", "stamp", "tmp"];
/// What is likely to be wanted whole, whoever else writes it.
const DATA_ENDINGS: &[&str] = &["csv", "jsonl", "md", "tsv", "xlsx"];

#[derive(Default)]
struct Writers {
    is_by_model: bool,
    is_by_check: bool,
    is_ignored: bool,
}

/// In doubt a file counts as work, since a wrong guess then costs a call, and loses nothing.
pub fn among(drafts: &[Change], tracked: &mut TrackedFiles) -> BTreeSet<ProjectPath> {
    let mut files = BTreeMap::<&ProjectPath, Writers>::new();
    for draft in drafts {
        for file in draft.files.iter().filter(|file| file.has_content()) {
            let writers = files.entry(&file.path).or_default();
            writers.is_by_model |=
                !matches!(draft.source, ChangeSource::Command | ChangeSource::Check);
            writers.is_by_check |= draft.source == ChangeSource::Check;
            writers.is_ignored |= draft.ignored.contains(&file.path);
        }
    }
    files.retain(|path, writers| match (writers.is_by_check, writers.is_ignored) {
        _ if writers.is_by_model || has_ending(path, DATA_ENDINGS) => false,
        (true, true) => true,
        (true, false) => is_named_as_one(path) && !tracked.includes(path),
        (false, is_ignored) => is_ignored && is_named_as_one(path),
    });
    files.into_keys().cloned().collect()
}

fn has_ending(path: &ProjectPath, endings: &[&str]) -> bool {
    path.path().extension().is_some_and(|ending| endings.iter().any(|it| ending == *it))
}

/// `report.json` is, and neither `report.py` nor `pom.xml`.
fn is_named_as_one(path: &ProjectPath) -> bool {
    let has_word = REPORT_WORDS.iter().any(|word| path.file_name().contains(word));
    let is_document = path.path().extension().is_none() || has_ending(path, REPORT_ENDINGS);
    (has_word && is_document)
        || has_ending(path, PASSING_ENDINGS)
        || (is_document && REPORT_FOLDERS.iter().any(|folder| path.has_part(folder)))
}
