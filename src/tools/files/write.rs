//! `write_file` and `edit_file`.
//!
//! A change is worked out twice: for the diff that the operator approves, and again under a lock
//! from what the file holds by then. So parallel edits to one file all land.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use regex::Regex;

use super::edit::{Edit, replacing_whole};
use super::encoding::Charset;
use super::lines::RegularFile;
use super::masked::{check_secrets_stay, with_values};
use super::reach::{FileAccess, TargetPath};
use super::read::version;
use super::replace::replace;
use crate::arguments::Arguments;
use crate::{Call, CallerContext, Fallible, SideEffect, blocking, lock};
use reyn_host::config::secrets::Masks;
use reyn_protocol::{FilePart, FileVersion, ToolResult, diff, text};

const BOM: char = '\u{feff}';
/// What a job has seen of a file that it edits without having read it.
const NO_PART: FilePart = FilePart { start: (1, 1), next: Some((1, 1)) };

/// Held from reading a file to replacing it. Writes are short, so one lock serves all files.
static WRITING: Mutex<()> = Mutex::new(());

/// What a call makes of a file.
struct Change {
    before: String,
    after: String,
    bytes: Vec<u8>,
    report: String,
    /// Whether the model knows all that the file will hold.
    is_known: bool,
}

pub fn write_file(
    reach: &FileAccess,
    arguments: &Arguments,
    caller: &CallerContext,
) -> Fallible<Call> {
    let (given, content) = (arguments.required("path")?, arguments.text("content")?);
    if given.ends_with('/') {
        return Err(format!("{given} names a folder; give a file, and its folders are created"));
    }
    let (charset, target) = (Charset::of(arguments)?, reach.to_write(&given)?);
    let (seen, shown) = (current(&target)?, target.shown.clone());
    let known = caller.versions.get(&shown).cloned();
    let checked = seen.as_deref().map(text::fingerprint);
    writing(reach, target, seen.as_deref(), move |now, masks| {
        let old = now.unwrap_or_default();
        let before = charset.decode(old)?;
        let mut after = replacing_whole(&before, &with_values(&content, &before, masks)?);
        let is_marked = before.starts_with(BOM) || (old.is_empty() && charset.needs_mark());
        if is_marked && !after.starts_with(BOM) {
            after.insert(0, BOM);
        }
        let bytes = charset.encode(old, &before, &after)?;
        let problem = if now == Some(&bytes) {
            None
        } else if now.map(text::fingerprint) != checked {
            Some("it has changed meanwhile; read it again first")
        } else if old.is_empty() || known == checked {
            None
        } else if known.is_some() {
            Some(
                "it has changed since you read it; read it again, all of it, and keep those changes",
            )
        } else {
            Some(
                "it exists, and you have not read all of it, so this would lose the rest. Read it \
                 to its end first, or change a part with edit_file",
            )
        };
        let report = format!("wrote {shown} ({} bytes)", bytes.len());
        let change = Change { before, after, bytes, report, is_known: true };
        problem.map_or(Ok(change), |problem| Err(problem.to_owned()))
    })
}

pub fn edit_file(
    reach: &FileAccess,
    arguments: &Arguments,
    caller: &CallerContext,
) -> Fallible<Call> {
    let given = arguments.required("path")?;
    let old_string = arguments.text("old_string")?;
    let new_string = arguments.text("new_string")?;
    let all = arguments.flag("replace_all")?;
    let (charset, target) = (Charset::of(arguments)?, reach.to_write(&given)?);
    let Some(seen) = current(&target)? else {
        return Err(format!("{}\nTo create a file, use write_file.", reach.absence(&given)));
    };
    let (shown, known) = (target.shown.clone(), caller.versions.get(&target.shown).cloned());
    writing(reach, target, Some(&seen), move |now, masks| {
        let old = now.ok_or("it has been deleted")?;
        let is_known = known == Some(text::fingerprint(old));
        let is_stale = known.is_some() && !is_known;
        let news = if is_stale { "\n[it has other changes since you read it]" } else { "" };
        let before = charset.decode(old)?;
        let edit = Edit {
            old: with_values(&old_string, &before, masks)?,
            new: with_values(&new_string, &before, masks)?,
            all,
        };
        let (after, places) = edit.apply(&before).map_err(|problem| problem + news)?;
        let bytes = charset.encode(old, &before, &after)?;
        let report = format!("edited {shown}: {places}{news}");
        Ok(Change { before, after, bytes, report, is_known })
    })
}

/// `change` gets the file's bytes if it exists: `seen` at once, and later those that it has by then.
fn writing(
    reach: &FileAccess,
    target: TargetPath,
    seen: Option<&[u8]>,
    change: impl Fn(Option<&[u8]>, &Masks) -> Fallible<Change> + Send + 'static,
) -> Fallible<Call> {
    let masks = reach.masks(&target.path, seen.unwrap_or_default());
    let change = move |now: Option<&[u8]>| {
        let change = change(now, &masks)?;
        check_secrets_stay(&change.before, &change.after, &masks).map(|()| change)
    };
    let (diff, refusal) = match change(seen) {
        Ok(Change { before, after, .. }) => {
            let diff = diff(reach, &target, seen.map(|_| &*before), &after);
            (Some(reach.secrets().masks_so_far(after.as_bytes()).hide(&diff).into_owned()), None)
        }
        // Whether text occurs in a guarded file is itself something to ask before telling.
        Err(problem) if target.caution.is_some() => (None, Some(problem)),
        Err(problem) => return Err(unchanged(&target, &problem)),
    };
    let TargetPath { shown, caution, .. } = target.clone();
    let side_effect = Some(SideEffect::WritesFile(reach.in_project(&target.path)));
    let reach = reach.clone();
    let work = blocking(move || {
        let _lock = lock(&WRITING);
        let target = target.confirm()?;
        let now = current(&target)?;
        let Change { bytes, report, is_known, .. } = refusal
            .map_or_else(|| change(now.as_deref()), Err)
            .map_err(|problem| unchanged(&target, &problem))?;
        target
            .create_folders()
            .and_then(|()| replace(&target.path, &bytes, &reach.own_folders()))
            .map_err(|error| unchanged(&target, &error.to_string()))?;
        let part = (!is_known).then(|| NO_PART.into());
        let version = Some(FileVersion { part, ..version(&target, &bytes) });
        Ok(ToolResult { version, ..ToolResult::ok(report) })
    });
    let grant = format!("write {shown}");
    Ok(Call { side_effect, diff, caution, ..Call::giving(shown, grant, work) })
}

fn unchanged(target: &TargetPath, problem: &str) -> String {
    format!("{} was not changed: {problem}", target.shown)
}

fn current(target: &TargetPath) -> Fallible<Option<Vec<u8>>> {
    match fs::metadata(&target.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        // Replacing a file needs no permission on the file itself, so its mode is honoured here.
        Ok(file) if file.permissions().readonly() => Err(unchanged(target, "it is read-only")),
        // A replaced file would part from its other names, and those may be outside the project.
        Ok(file) if file.is_file() && file.nlink() > 1 => Err(unchanged(
            target,
            "it has other hard links, which would change too or part from it; use a command for that",
        )),
        _ => RegularFile::at(&target.path, &target.shown)?.bytes(&target.shown).map(Some),
    }
}

fn diff(reach: &FileAccess, target: &TargetPath, before: Option<&str>, after: &str) -> String {
    let name = text::printable(&target.shown);
    // The diff is stored, so it holds none of the values that a file of secrets has now.
    let is_secret = reach.is_secret(&target.path);
    let names = [before.map_or("/dev/null", |_| &name), &name];
    let context = if is_secret { 0 } else { 3 };
    let diff =
        diff::unified(names, [before.unwrap_or_default(), after], context, Duration::from_secs(1));
    if is_secret { without_removed_values(&diff) } else { diff }
}

fn without_removed_values(diff: &str) -> String {
    static REMOVED: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"(?:export )?[A-Z][A-Z0-9_]*=| *[a-z_]+: ";
        Regex::new(&format!("\n-({name})?.*")).expect("a valid pattern")
    });
    REMOVED.replace_all(diff, "\n-${1}(hidden)").into_owned()
}
