//! `glob` and `grep`, and the walk that they share: it obeys ignore files and follows no link.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use ignore::{DirEntry, WalkBuilder};
use regex::Regex;
use tokio_util::sync::CancellationToken;

use super::reach::Reach;
use super::read::{read_text, reading};
use crate::config::Config;
use crate::tools::arguments::Arguments;
use crate::tools::{Call, Fallible};

const FILES: usize = 500;
const MATCHES: usize = 200;
/// How much of a matching line is shown on either side of the match's start.
const AROUND_BYTES: usize = 200;

pub fn glob(reach: &Reach, arguments: &Arguments) -> Fallible<Call> {
    let given = arguments.required("pattern")?;
    let (folder, pattern) = split_folder(&given);
    let folder = Path::new(&arguments.optional("path")?.unwrap_or_default()).join(folder);
    let target = reach.to_read(&folder.to_string_lossy())?;
    // A bare name matches at any depth; after a folder, it matches in that folder.
    let matcher = matcher(pattern, pattern == given)?;
    let reach = reach.clone();
    Ok(reading(target, Some(pattern), move |target, unwanted| {
        let reach = reach.renewed();
        let found = files(&target.path, Some(matcher), unwanted);
        let paths = found.map(|entry| reach.show(entry.path()));
        Ok(first(paths, FILES).unwrap_or_else(|| "no file matches".to_owned()))
    }))
}

pub fn grep(reach: &Reach, arguments: &Arguments) -> Fallible<Call> {
    let pattern = arguments.text("pattern")?;
    let regex = Regex::new(&pattern).map_err(|error| {
        format!("the pattern is not a regular expression; escape ( [ {{ * + ? with \\: {error}")
    })?;
    let only = arguments.optional("glob")?.map(|glob| matcher(&glob, true)).transpose()?;
    let target = reach.to_read(arguments.optional("path")?.as_deref().unwrap_or("."))?;
    let reach = reach.clone();
    Ok(reading(target, Some(&pattern), move |target, unwanted| {
        let reach = reach.renewed();
        let found = if target.path.is_dir() {
            let texts = files(&target.path, only, unwanted)
                .filter(|entry| !entry.path_is_symlink() && !reach.is_secret(entry.path()))
                .filter_map(|entry| {
                    let shown = reach.show(entry.path());
                    Some((read_text(entry.path(), &shown).ok()?, shown))
                });
            first(texts.flat_map(|(text, shown)| matches(&regex, &text, &shown)), MATCHES)
        } else {
            let text = read_text(&target.path, &target.shown)?;
            first(matches(&regex, &text, &target.shown).into_iter(), MATCHES)
        };
        let none = "no line matches (ignored, binary, oversized and .env files are left out)";
        Ok(found.unwrap_or_else(|| none.to_owned()))
    }))
}

/// Project files as relative paths, leaving out ignored ones. Blocks.
pub fn project_files(config: &Config, limit: usize) -> Vec<String> {
    let root = &config.project.root();
    let relative = |entry: DirEntry| Some(entry.path().strip_prefix(root).ok()?.to_str()?.into());
    files(root, None, &CancellationToken::new()).filter_map(relative).take(limit).collect()
}

/// What is directly inside `folder`, ignored or not.
pub fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> {
    walk(folder).standard_filters(false).max_depth(Some(1)).build().flatten().skip(1)
}

pub fn listed(entry: &DirEntry) -> String {
    format!("{}{}", entry.file_name().display(), if entry.path().is_dir() { "/" } else { "" })
}

/// Up to `most` lines, with a note if there were more. `None` if there are none.
pub fn first(mut lines: impl Iterator<Item = String>, most: usize) -> Option<String> {
    let mut shown: Vec<_> = lines.by_ref().take(most).collect();
    if lines.next().is_some() {
        shown.push(format!("[only the first {most} are shown; narrow the search]"));
    }
    (!shown.is_empty()).then(|| shown.join("\n"))
}

fn walk(folder: &Path) -> WalkBuilder {
    let mut walk = WalkBuilder::new(folder);
    walk.hidden(false).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != ".reyn");
    walk
}

fn files(
    folder: &Path,
    only: Option<GlobMatcher>,
    unwanted: &CancellationToken,
) -> impl Iterator<Item = DirEntry> {
    // In a repository, ignore files above it do not apply. Outside one, `.gitignore` still does.
    let in_repository = folder.ancestors().any(|above| above.join(".git").exists());
    let entries = walk(folder).require_git(in_repository).build().flatten();
    entries.take_while(|_| !unwanted.is_cancelled()).filter(move |entry| {
        let relative = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        entry.file_type().is_some_and(|kind| !kind.is_dir())
            && only.as_ref().is_none_or(|glob| glob.is_match(relative))
    })
}

/// Parts a pattern's leading folders from the rest, so that they are checked like any other path.
fn split_folder(pattern: &str) -> (&str, &str) {
    let literal = pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len());
    pattern.split_at(pattern[..literal].rfind('/').map_or(0, |slash| slash + 1))
}

fn matcher(pattern: &str, any_depth: bool) -> Fallible<GlobMatcher> {
    let prefix = if any_depth && !pattern.contains('/') { "**/" } else { "" };
    let glob = GlobBuilder::new(&format!("{prefix}{pattern}")).literal_separator(true).build();
    Ok(glob.map_err(|error| error.to_string())?.compile_matcher())
}

fn matches(regex: &Regex, text: &str, shown: &str) -> Vec<String> {
    let found = text.lines().zip(1..).filter_map(|(line, number): (_, usize)| {
        let at = regex.find(line)?.start();
        let start = line.floor_char_boundary(at.saturating_sub(AROUND_BYTES));
        let end = line.floor_char_boundary(at + AROUND_BYTES);
        let mark = |is_cut| if is_cut { "…" } else { "" };
        let (before, after) = (mark(start > 0), mark(end < line.len()));
        Some(format!("{shown}:{number}:{before}{}{after}", &line[start..end]))
    });
    found.take(MATCHES + 1).collect()
}
