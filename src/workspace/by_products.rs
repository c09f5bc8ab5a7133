//! Tells what a model's commands leave behind in passing, such as a test report, from its work. Both
//! land. But where a by-product clashes, the project keeps its own, and no model is asked again.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Change, Source};
use super::name::Name;

/// What tests write.
const REPORT_WORDS: &[&str] = &["cover", "junit", "lcov", "report", "result"];
const REPORT_ENDINGS: &[&str] = &["log", "out", "prof", "xml"];
/// What builds write.
const BUILD_FOLDERS: &[&str] =
    &["bin", "build", "dist", "htmlcov", "log", "logs", "obj", "target", "tmp"];
const BUILD_ENDINGS: &[&str] =
    &["a", "class", "d", "jar", "js", "lock", "map", "o", "pid", "so", "stamp", "tmp"];
/// What is likely to be wanted whole, wherever it lies.
const DATA_ENDINGS: &[&str] = &["csv", "db", "jsonl", "md", "sqlite", "tsv", "xlsx"];

#[derive(Default)]
struct Writers {
    is_by_model: bool,
    is_by_check: bool,
    is_ignored: bool,
}

/// In doubt a file counts as work, since a wrong guess then costs a call, and loses nothing.
pub fn among(drafts: &[Change]) -> BTreeSet<Name> {
    let mut files = BTreeMap::<&Name, Writers>::new();
    for draft in drafts {
        for file in draft.files.iter().filter(|file| file.has_content()) {
            let writers = files.entry(&file.path).or_default();
            writers.is_by_model |= !matches!(draft.source, Source::Command | Source::Check);
            writers.is_by_check |= draft.source == Source::Check;
            writers.is_ignored |= draft.ignored.contains(&file.path);
        }
    }
    files.retain(|path, writers| match writers {
        Writers { is_by_model: true, .. } => false,
        Writers { is_by_check: true, is_ignored, .. } => *is_ignored || is_report(path),
        Writers { is_ignored, .. } => {
            *is_ignored && !has_ending(path, DATA_ENDINGS) && (is_report(path) || is_built(path))
        }
    });
    files.into_keys().cloned().collect()
}

fn has_ending(path: &Name, endings: &[&str]) -> bool {
    path.path().extension().is_some_and(|ending| endings.iter().any(|it| ending == *it))
}

/// `report.json` is one, and `report.py` is not.
fn is_report(path: &Name) -> bool {
    let has_word = REPORT_WORDS.iter().any(|word| path.to_string().contains(word));
    let is_document =
        path.path().extension().is_none() || has_ending(path, &["html", "info", "json", "txt"]);
    has_ending(path, REPORT_ENDINGS) || (has_word && is_document)
}

fn is_built(path: &Name) -> bool {
    has_ending(path, BUILD_ENDINGS) || BUILD_FOLDERS.iter().any(|folder| path.has_part(folder))
}
