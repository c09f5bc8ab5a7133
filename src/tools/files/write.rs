//! `write_file` and `edit_file`.
//!
//! A change is worked out twice: for the diff that the operator approves, and again under a lock
//! from what the file holds by then. So parallel edits to one file all land.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use regex::Regex;
use similar::TextDiff;

use super::edit::{Edit, replacing_whole};
use super::encoding::Charset;
use super::lines::Opened;
use super::reach::{Reach, Target};
use super::read::version;
use crate::protocol::{ToolResult, text};
use crate::tools::arguments::Arguments;
use crate::tools::{Call, Caller, Fallible, blocking, lock};

const BOM: char = '\u{feff}';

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

pub fn write_file(reach: &Reach, arguments: &Arguments, caller: &Caller) -> Fallible<Call> {
    let (given, content) = (arguments.required("path")?, arguments.text("content")?);
    if given.ends_with('/') {
        return Err(format!("{given} names a folder; give a file, and its folders are created"));
    }
    let (charset, target) = (Charset::of(arguments)?, reach.to_write(&given)?);
    let (seen, shown) = (current(&target)?, target.shown.clone());
    let is_stale = seen.as_ref().is_some_and(|seen| differs(caller.versions.get(&shown), seen));
    let checked = seen.as_deref().map(text::fingerprint);
    writing(reach, target, seen.as_deref(), move |now| {
        let old = now.unwrap_or_default();
        let before = charset.decode(old)?;
        let mut after = replacing_whole(&before, &content);
        let is_marked = before.starts_with(BOM) || (old.is_empty() && charset.needs_mark());
        if is_marked && !after.starts_with(BOM) {
            after.insert(0, BOM);
        }
        let bytes = charset.encode(old, &before, &after)?;
        let problem = if now == Some(&bytes) {
            None
        } else if is_stale {
            Some(
                "it has changed since you read it; read it again, all of it, and keep those changes",
            )
        } else {
            let has_changed = now.map(text::fingerprint) != checked;
            has_changed.then_some("it has changed meanwhile; read it again first")
        };
        let report = format!("wrote {shown} ({} bytes)", bytes.len());
        let change = Change { before, after, bytes, report, is_known: true };
        problem.map_or(Ok(change), |problem| Err(problem.to_owned()))
    })
}

pub fn edit_file(reach: &Reach, arguments: &Arguments, caller: &Caller) -> Fallible<Call> {
    let given = arguments.required("path")?;
    let edit = Edit {
        old: arguments.text("old_string")?,
        new: arguments.text("new_string")?,
        all: arguments.flag("replace_all")?,
    };
    let (charset, target) = (Charset::of(arguments)?, reach.to_write(&given)?);
    let Some(seen) = current(&target)? else {
        return Err(format!("{}\nTo create a file, use write_file.", reach.absence(&given)));
    };
    let (shown, known) = (target.shown.clone(), caller.versions.get(&target.shown).cloned());
    writing(reach, target, Some(&seen), move |now| {
        let old = now.ok_or("it has been deleted")?;
        let is_known = !differs(known.as_ref(), old);
        let news = if is_known { "" } else { "\n[it has other changes since you read it]" };
        let before = charset.decode(old)?;
        let (after, places) = edit.apply(&before).map_err(|problem| problem + news)?;
        let bytes = charset.encode(old, &before, &after)?;
        let report = format!("edited {shown}: {places}{news}");
        Ok(Change { before, after, bytes, report, is_known })
    })
}

/// Whether `bytes` are not the version that the job knows, if it knows one.
fn differs(known: Option<&String>, bytes: &[u8]) -> bool {
    known.is_some_and(|known| *known != text::fingerprint(bytes))
}

/// `change` gets the file's bytes if it exists: `seen` at once, and later those that it has by then.
fn writing(
    reach: &Reach,
    target: Target,
    seen: Option<&[u8]>,
    change: impl Fn(Option<&[u8]>) -> Fallible<Change> + Send + 'static,
) -> Fallible<Call> {
    let (diff, refusal) = match change(seen) {
        Ok(Change { before, after, .. }) => {
            (Some(diff(reach, &target, seen.map(|_| &*before), &after)), None)
        }
        // Whether text occurs in a guarded file is itself something to ask before telling.
        Err(problem) if target.caution.is_some() => (None, Some(problem)),
        Err(problem) => return Err(unchanged(&target, &problem)),
    };
    let Target { shown, caution, .. } = target.clone();
    let work = blocking(move || {
        let _lock = lock(&WRITING);
        let target = target.confirm()?;
        let now = current(&target)?;
        let Change { bytes, report, is_known, .. } = refusal
            .map_or_else(|| change(now.as_deref()), Err)
            .map_err(|problem| unchanged(&target, &problem))?;
        replace(&target, &bytes).map_err(|error| unchanged(&target, &error.to_string()))?;
        let version = is_known.then(|| version(&target, &bytes));
        Ok(ToolResult { version, ..ToolResult::ok(report) })
    });
    let grant = format!("write {shown}");
    Ok(Call { side_effects: true, diff, caution, ..Call::giving(shown, grant, work) })
}

fn unchanged(target: &Target, problem: &str) -> String {
    format!("{} was not changed: {problem}", target.shown)
}

fn current(target: &Target) -> Fallible<Option<Vec<u8>>> {
    match fs::metadata(&target.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        // Replacing a file needs no permission on the file itself, so its mode is honoured here.
        Ok(file) if file.permissions().readonly() => Err(unchanged(target, "it is read-only")),
        // A replaced file would part from its other names, and those may be outside the project.
        Ok(file) if file.is_file() && file.nlink() > 1 => Err(unchanged(
            target,
            "it has other hard links, which would change too or part from it; use a command for that",
        )),
        _ => Opened::at(&target.path, &target.shown)?.bytes(&target.shown).map(Some),
    }
}

/// Keeps the mode and owner of a file that exists.
fn replace(target: &Target, bytes: &[u8]) -> io::Result<()> {
    target.create_folders()?;
    let mut file = AtomicWriteFile::open(&target.path)?;
    file.write_all(bytes)?;
    file.commit()
}

fn diff(reach: &Reach, target: &Target, before: Option<&str>, after: &str) -> String {
    let name = text::printable(&target.shown);
    // The diff is stored, so it holds none of the values that a file of secrets has now.
    let is_secret = reach.is_secret(&target.path);
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(before.unwrap_or_default(), after)
        .unified_diff()
        .context_radius(if is_secret { 0 } else { 3 })
        .header(before.map_or("/dev/null", |_| &name), &name)
        .to_string();
    if is_secret { without_removed_values(&diff) } else { diff }
}

fn without_removed_values(diff: &str) -> String {
    static REMOVED: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"(?:export )?[A-Z][A-Z0-9_]*=| *[a-z_]+: ";
        Regex::new(&format!("\n-({name})?.*")).expect("a valid pattern")
    });
    REMOVED.replace_all(diff, "\n-${1}(hidden)").into_owned()
}
