//! Replacing exact text, and saying what is wrong where that cannot be done.

use std::time::Duration;

use similar::DiffTag;

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

use crate::{Fallible, too_large};
use reyn_protocol::limits::RESULT_BYTES;
use reyn_protocol::{diff, text};

pub struct Edit {
    pub old: String,
    pub new: String,
    pub all: bool,
}

impl Edit {
    /// The new text, and where it has changed.
    pub fn apply(&self, text: &str) -> Fallible<(String, String)> {
        if self.old.is_empty() {
            return Err("old_string is empty; give the text to replace".to_owned());
        }
        if self.old == self.new {
            return Err("old_string and new_string are the same".to_owned());
        }
        // Reads show LF, so a line end matches either kind.
        let old = joined(self.old.replace("\r\n", "\n").split('\n'), "\r?\n");
        let old = old.ok_or("old_string is too long; use write_file")?;
        let new = with_line_ends_of(text, &self.new);
        let starts: Vec<_> = old.find_iter(text).map(|found| found.start()).collect();
        let lines = lines_at(text, &starts);
        match starts.len() {
            0 => Err(format!("old_string does not occur in it{}", self.near_miss(text))),
            count @ 2.. if !self.all => Err(format!(
                "old_string occurs {count} times, at {lines}; add the lines around it, or set \
                 replace_all"
            )),
            count if count.saturating_mul(new.len()) > RESULT_BYTES => {
                Err(too_large("the edited file"))
            }
            count => Ok((
                old.replace_all(text, regex::NoExpand(&new)).into_owned(),
                format!("{} at {lines}", text::counted(count, "replacement")),
            )),
        }
    }

    /// Gives away no text of the file that the model has not written itself.
    fn near_miss(&self, text: &str) -> String {
        static NUMBER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^ *\d+(\t|$)").expect("a valid pattern"));
        let is_numbered =
            |skipped| self.old.lines().skip(skipped).all(|line| NUMBER.is_match(line));
        if self.old.contains('\t') && is_numbered(usize::from(self.old.lines().count() > 1)) {
            return ". It holds read_file's line numbers, which are not in the file: leave out \
                    each number and the tab after it, in new_string too"
                .to_owned();
        }
        let find = |part: &str| {
            let found = joined(part.split_whitespace(), r"\s+")?.find(text)?;
            (!found.is_empty()).then(|| found.range())
        };
        if let Some(found) = find(&self.old) {
            let indented = text[..found.start].trim_end_matches([' ', '\t']).len();
            let (line, exact) = (lines_at(text, &[found.start]), &text[indented..found.end]);
            return format!(
                ". At {line} it differs only in white space:\n{}",
                exact.replace("\r\n", "\n")
            );
        }
        let start = self.old.lines().find(|line| !line.trim().is_empty()).and_then(find);
        let start = start.map(|found| lines_at(text, &[found.start]));
        let hint = start.map(|line| format!(", though its first line does, at {line}"));
        format!("{}; read it, and copy the text exactly", hint.unwrap_or_default())
    }
}

/// Matches each of `parts` as it stands, with what `between` matches between them.
fn joined<'a>(parts: impl Iterator<Item = &'a str>, between: &str) -> Option<Regex> {
    let parts: Vec<_> = parts.map(regex::escape).collect();
    RegexBuilder::new(&parts.join(between)).size_limit(RESULT_BYTES).build().ok()
}

/// `line 3`, `lines 3, 8`.
fn lines_at(text: &str, starts: &[usize]) -> String {
    let (mut line, mut counted) = (1, 0);
    let lines = starts.iter().map(|&start| {
        line += text[counted..start].matches('\n').count();
        counted = start;
        line
    });
    let mut lines: Vec<_> = lines.collect();
    lines.dedup();
    format!(
        "line{} {}",
        if lines.len() == 1 { "" } else { "s" },
        text::list(lines.iter().map(usize::to_string))
    )
}

/// `text` in place of all of `file`. Where the file has line ends of both kinds, each line that stays
/// keeps its own, as the model was shown neither.
pub fn replacing_whole(file: &str, text: &str) -> String {
    let text = with_line_ends_of(file, text);
    if [0, file.matches('\n').count()].contains(&file.matches("\r\n").count()) {
        return text;
    }
    let [old, mut new] = [file, &text].map(|it| it.split_inclusive('\n').collect::<Vec<_>>());
    let [before, after] =
        [&old, &new].map(|all| all.iter().map(|it| it.replace("\r\n", "\n")).collect::<Vec<_>>());
    for step in diff::steps(&before, &after, Duration::from_secs(1)) {
        if let (DiffTag::Equal, from, to) = step.as_tag_tuple() {
            new[to].copy_from_slice(&old[from]);
        }
    }
    new.concat()
}

fn with_line_ends_of(file: &str, text: &str) -> String {
    let is_mostly_crlf = file.matches("\r\n").count() * 2 > file.matches('\n').count();
    if is_mostly_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(file: &str, old: &str, new: &str, all: bool) -> Fallible<String> {
        Edit { old: old.into(), new: new.into(), all }.apply(file).map(|edited| edited.0)
    }

    #[test]
    fn a_whole_text_leaves_the_ends_of_unchanged_lines_alone() {
        assert_eq!(replacing_whole("a\r\nb\r\nc\nd\r\n", "x\nb\nc\nd\n"), "x\r\nb\r\nc\nd\r\n");
        assert_eq!(replacing_whole("a\nb\r\nc\n", "x\nb\nc"), "x\nb\r\nc");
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
