//! `write_file` and `edit_file`.
//!
//! A change is worked out twice: for the diff that the operator approves, and again under a lock
//! from what the file holds by then. So parallel edits to one file all land.

use std::fs;
use std::io::{self, Write};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use regex::Regex;
use similar::TextDiff;

use super::reach::{Reach, Target};
use super::read::read_bytes;
use crate::protocol::limits::RESULT_BYTES;
use crate::protocol::text;
use crate::tools::arguments::Arguments;
use crate::tools::{Call, Fallible, blocking, lock, too_large};

const BOM: char = '\u{feff}';

/// Held from reading a file to replacing it. Writes are short, so one lock serves all files.
static WRITING: Mutex<()> = Mutex::new(());

pub fn write_file(reach: &Reach, arguments: &Arguments) -> Fallible<Call> {
    let (given, content) = (arguments.required("path")?, arguments.text("content")?);
    if given.ends_with('/') {
        return Err(format!("{given} names a folder; give a file, and its folders are created"));
    }
    let target = reach.to_write(&given)?;
    let seen = current(&target)?;
    let before = String::from_utf8_lossy(seen.as_deref().unwrap_or_default()).into_owned();
    let mut after = with_line_ends_of(&before, &content);
    if before.starts_with(BOM) && !after.starts_with(BOM) {
        after.insert(0, BOM);
    }
    let diff = diff(reach, &target, seen.is_some().then_some(&before), &after);
    Ok(writing(target, Some(diff), move |now| {
        if now == seen || now.is_some_and(|now| now == after.as_bytes()) {
            Ok(after)
        } else {
            Err("it has changed meanwhile; read it again first".to_owned())
        }
    }))
}

pub fn edit_file(reach: &Reach, arguments: &Arguments) -> Fallible<Call> {
    let given = arguments.required("path")?;
    let edit = Edit {
        old: arguments.text("old_string")?,
        new: arguments.text("new_string")?,
        all: arguments.flag("replace_all")?,
    };
    let target = reach.to_write(&given)?;
    let Some(seen) = current(&target)? else {
        let hint = reach.to_read(&given).err().unwrap_or_default();
        return Err(format!("cannot edit {}; write_file creates files. {hint}", target.shown));
    };
    match edit.apply(&seen) {
        Ok(after) => {
            let diff = diff(reach, &target, Some(&String::from_utf8_lossy(&seen)), &after);
            Ok(writing(target, Some(diff), move |now| edit.apply(&now.unwrap_or_default())))
        }
        // Whether text occurs in a guarded file is itself something to ask before telling.
        Err(problem) if target.caution.is_some() => Ok(writing(target, None, |_| Err(problem))),
        Err(problem) => Err(unchanged(&target, &problem)),
    }
}

struct Edit {
    old: String,
    new: String,
    all: bool,
}

impl Edit {
    fn apply(&self, bytes: &[u8]) -> Fallible<String> {
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or("it is not UTF-8 text, and an edit would damage it")?;
        if self.old.is_empty() {
            return Err("old_string is empty; give the text to replace".to_owned());
        }
        // Reads show LF, so a line end matches either kind.
        let lines: Vec<_> = self.old.replace("\r\n", "\n").split('\n').map(regex::escape).collect();
        let old = regex::RegexBuilder::new(&lines.join("\r?\n")).size_limit(RESULT_BYTES).build();
        let old = old.map_err(|_| "old_string is too long; use write_file")?;
        let new = with_line_ends_of(text, &self.new);
        match old.find_iter(text).count() {
            0 => Err("old_string does not occur in it; read it, and copy the text exactly".into()),
            count @ 2.. if !self.all => Err(format!(
                "old_string occurs {count} times; add the lines around it, or set replace_all"
            )),
            count if count.saturating_mul(new.len()) > RESULT_BYTES => {
                Err(too_large("the edited file"))
            }
            _ => Ok(old.replace_all(text, regex::NoExpand(&new)).into_owned()),
        }
    }
}

/// `change` gets the file's bytes, if it exists, and gives its new text.
fn writing(
    target: Target,
    diff: Option<String>,
    change: impl FnOnce(Option<Vec<u8>>) -> Fallible<String> + Send + 'static,
) -> Call {
    let Target { shown, caution, .. } = target.clone();
    let work = blocking(move || {
        let _lock = lock(&WRITING);
        let target = target.confirm()?;
        let text = change(current(&target)?).map_err(|problem| unchanged(&target, &problem))?;
        replace(&target, &text).map_err(|error| unchanged(&target, &error.to_string()))?;
        Ok(format!("wrote {} ({} bytes)", target.shown, text.len()))
    });
    let grant = format!("write {shown}");
    Call { side_effects: true, diff, caution, ..Call::new(shown, grant, work) }
}

fn unchanged(target: &Target, problem: &str) -> String {
    format!("{} was not changed: {problem}", target.shown)
}

fn current(target: &Target) -> Fallible<Option<Vec<u8>>> {
    match fs::metadata(&target.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        // Replacing a file needs no permission on the file itself, so its mode is honoured here.
        Ok(file) if file.permissions().readonly() => Err(unchanged(target, "it is read-only")),
        _ => read_bytes(&target.path, &target.shown).map(Some),
    }
}

/// Keeps the mode and owner of a file that exists.
fn replace(target: &Target, text: &str) -> io::Result<()> {
    target.create_folders()?;
    let mut file = AtomicWriteFile::open(&target.path)?;
    file.write_all(text.as_bytes())?;
    file.commit()
}

fn with_line_ends_of(file: &str, text: &str) -> String {
    let is_mostly_crlf = file.matches("\r\n").count() * 2 > file.matches('\n').count();
    if is_mostly_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.to_owned() }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(file: &str, old: &str, new: &str, all: bool) -> Fallible<String> {
        Edit { old: old.into(), new: new.into(), all }.apply(file.as_bytes())
    }

    #[test]
    fn an_edit_leaves_the_line_ends_around_it_alone() {
        let edited = edit("\u{feff}a\r\nb\r\nc\nd\r\n", "a\nb", "x\ny", false);
        assert_eq!(edited.unwrap(), "\u{feff}x\r\ny\r\nc\nd\r\n");
    }

    #[test]
    fn both_strings_of_an_edit_are_literal() {
        assert_eq!(edit("a.* ab", "a.*", "$0", false).unwrap(), "$0 ab");
    }

    #[test]
    fn an_ambiguous_edit_is_refused_unless_it_is_for_all() {
        assert!(edit("a a", "a", "b", false).unwrap_err().contains("occurs 2 times"));
        assert_eq!(edit("a a", "a", "b", true).unwrap(), "b b");
    }

    #[test]
    fn an_edit_cannot_blow_a_file_up() {
        let refusal = edit(&"a".repeat(10_000), "a", &"b".repeat(10_000), true).unwrap_err();
        assert!(refusal.contains("32 MiB"));
    }
}
