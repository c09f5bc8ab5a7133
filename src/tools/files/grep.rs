//! `grep`. A file is searched as a stream, and a long line through a window that moves along it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use encoding_rs::UTF_8;
use regex::bytes::{Regex, RegexBuilder};
use tokio_util::sync::CancellationToken;

use super::glob::{FILES, FileSelection, FoundFiles};
use super::lines::{
    LineReader, RegularFile, boundary, characters, decoded, unreadable, without_end,
};
use super::reach::FileAccess;
use super::read::reading;
use super::walk;
use crate::arguments::Arguments;
use crate::{Call, Fallible};
use reyn_host::config::secrets::{Masks, Secrets};
use reyn_protocol::{ToolResult, text};

const MATCHES: usize = 200;
const MOST_CONTEXT: usize = 100;
/// How much of a long line is shown on either side of a match's start.
const AROUND_BYTES: usize = 200;
/// In a folder, one minified file must not crowd out the others.
const MATCHES_IN_LINE: usize = 3;
const WINDOW_BYTES: usize = 1024 * 1024;
/// A match that crosses a window's edge is found if it is no longer than this.
const OVERLAP_BYTES: usize = 16 * 1024;

pub fn grep(reach: &FileAccess, arguments: &Arguments) -> Fallible<Call> {
    let pattern = arguments.text("pattern")?;
    let (regex, fault) = regex(&pattern, arguments.flag("ignore_case")?)?;
    let files_only = arguments.flag("files_only")?;
    let context =
        arguments.number("context")?.filter(|_| !files_only).unwrap_or(0).min(MOST_CONTEXT);
    let (path, glob) = match (arguments.optional("path")?, arguments.optional("glob")?) {
        (Some(path), None) if path.contains('*') => (None, path),
        (path, glob) => (path, glob.unwrap_or_default()),
    };
    let (target, selection) = FileSelection::new(reach, path, &glob)?;
    let hint =
        if pattern.contains(r"\|") { r". For either of two, write a|b, not a\|b" } else { "" };
    let reach = reach.clone();
    Ok(reading(target, Some(&pattern), move |target, unwanted| {
        let (reach, in_folder) = (reach.renewed(), target.path.is_dir());
        let mut search = Search {
            regex,
            context,
            files_only,
            in_folder,
            unwanted,
            secrets: reach.secrets(),
            masks: reach.masks(&target.path, &[]),
            rows: Vec::new(),
            matches: 0,
        };
        let FoundFiles { paths, note } = selection.find(&reach, target, unwanted)?;
        let (mut selected, mut searched) = (0, 0);
        for path in paths {
            selected += 1;
            if in_folder && (path.is_symlink() || reach.is_secret(&path)) {
                continue;
            }
            match search.file(&path, &reach.show(&path)) {
                Ok(()) => searched += 1,
                Err(problem) if !in_folder => return Err(problem),
                Err(_) => {}
            }
            if search.is_full() {
                search.rows.push(walk::only_first(search.most()));
                break;
            }
        }
        if !search.rows.is_empty() {
            let plain =
                if fault.is_some() { "[the pattern was taken as plain text]\n" } else { "" };
            return Ok(ToolResult::ok(format!("{plain}{note}{}", search.rows.join("\n"))));
        }
        let (place, files) = (&target.shown, text::counted(searched, "file"));
        let nothing = match selected {
            0 if glob.is_empty() => format!("nothing was searched: {place} holds no file"),
            0 => format!("nothing was searched: no file in {place} fits the glob {glob:?}"),
            _ if in_folder => format!(
                "no line matches in {files} (ignored files, links and files of keys are searched \
                 only if path names them){hint}"
            ),
            _ => format!("no line matches in {place}{hint}"),
        };
        fault.map_or(Ok(ToolResult::ok(nothing)), Err)
    }))
}

/// A pattern that is no regular expression, such as `main(`, is taken as plain text. The fault that
/// comes with it counts if that finds nothing.
fn regex(pattern: &str, ignores_case: bool) -> Fallible<(Regex, Option<String>)> {
    static PARTS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[(?:\\.|[^\]\\])*\]|\\.|\n").expect("a valid pattern"));
    if PARTS.find_iter(pattern.as_bytes()).any(|part| matches!(part.as_bytes(), b"\n" | br"\n")) {
        return Err(r"a match cannot span lines; search for one line, and set context. For a backslash and an n, write \\n".to_owned());
    }
    let build = |pattern: &str| RegexBuilder::new(pattern).case_insensitive(ignores_case).build();
    build(pattern).map(|regex| (regex, None)).or_else(|error| {
        let fault = format!(
            "the pattern is not a regular expression, and is not found as plain text: {error}"
        );
        Ok((build(&regex::escape(pattern)).map_err(|error| error.to_string())?, Some(fault)))
    })
}

struct Search<'a> {
    regex: Regex,
    context: usize,
    files_only: bool,
    in_folder: bool,
    unwanted: &'a CancellationToken,
    secrets: &'a Secrets,
    /// The whole result is masked later. These keep an excerpt from cutting a secret in two.
    masks: Arc<Masks>,
    rows: Vec<String>,
    /// Goes one past the most that are shown, if there are more.
    matches: usize,
}

impl Search<'_> {
    fn most(&self) -> usize {
        if self.files_only { FILES } else { MATCHES }
    }

    fn is_full(&self) -> bool {
        self.matches > self.most()
    }

    fn file(&mut self, path: &Path, shown: &str) -> Fallible<()> {
        let file = RegularFile::at(path, shown)?;
        file.expect_text(UTF_8, shown)?;
        // A match may be a line from the middle of a private key.
        self.masks = self.secrets.masks_so_far(&file.start);
        self.lines(&mut LineReader::new(decoded(file.stream(), UTF_8)), shown)
            .map_err(unreadable(shown))
    }

    fn lines(&mut self, lines: &mut LineReader, shown: &str) -> io::Result<()> {
        let (mut window, mut before) = (Vec::new(), VecDeque::new());
        let (mut number, mut last_match, mut last_shown) = (0, None, None);
        while lines.has_more()? && !self.unwanted.is_cancelled() {
            number += 1;
            window.clear();
            let has_ended = lines.read(&mut window, WINDOW_BYTES)?;
            let as_context = (self.context > 0).then(|| {
                format!("{shown}-{number}-{}", excerpt(without_end(&window), 0, false, &self.masks))
            });
            let found = self.line(lines, &mut window, has_ended)?;
            if found.is_empty() {
                if last_match.is_some_and(|last| number <= last + self.context) {
                    self.rows.extend(as_context);
                    last_shown = Some(number);
                } else {
                    before.extend(as_context);
                    before.drain(..before.len().saturating_sub(self.context));
                }
                continue;
            }
            let room = self.most() - self.matches;
            self.matches += found.len();
            if room > 0 && self.files_only {
                self.rows.push(shown.to_owned());
            } else if room > 0 {
                let is_apart = last_shown != Some(number - before.len() - 1);
                if self.context > 0 && is_apart && !self.rows.is_empty() {
                    self.rows.push("--".to_owned());
                }
                self.rows.extend(before.drain(..));
                self.rows
                    .extend(found.iter().take(room).map(|text| format!("{shown}:{number}:{text}")));
            }
            if self.files_only || self.is_full() {
                break;
            }
            (last_match, last_shown) = (Some(number), Some(number));
        }
        Ok(())
    }

    /// What to show of the line that starts in `window`: all of a short one, and of a long one the
    /// text around each match.
    fn line(
        &self,
        lines: &mut LineReader,
        window: &mut Vec<u8>,
        mut has_ended: bool,
    ) -> io::Result<Vec<String>> {
        if has_ended && window.len() <= 2 * AROUND_BYTES {
            let line = without_end(window);
            let whole =
                self.regex.is_match(line).then(|| String::from_utf8_lossy(line).into_owned());
            return Ok(Vec::from_iter(whole));
        }
        let most = match (self.files_only, self.in_folder) {
            (true, _) => 1,
            (_, true) => MATCHES_IN_LINE,
            _ => MATCHES + 1,
        };
        let (mut found, mut from, mut passed) = (Vec::<String>::new(), 0, 0);
        loop {
            let line = without_end(window);
            let edge = if has_ended { line.len() + 1 } else { line.len() - OVERLAP_BYTES };
            while from < edge
                && let Some(at) = self.regex.find_at(line, from).map(|hit| hit.start())
                && at < edge
            {
                if found.len() == most {
                    found[most - 1].push_str(" [more in this line; set path to this file]");
                    lines.skip_lines(usize::from(!has_ended))?;
                    return Ok(found);
                }
                let column = passed + characters(&line[..at]) + 1;
                found.push(format!("{} [column {column}]", excerpt(line, at, true, &self.masks)));
                from = at + AROUND_BYTES / 2;
            }
            if has_ended || self.unwanted.is_cancelled() {
                return Ok(found);
            }
            let done = boundary(line, edge - 2 * AROUND_BYTES);
            (passed, from) = (passed + characters(&line[..done]), from.max(edge) - done);
            window.drain(..done);
            has_ended = lines.read(window, WINDOW_BYTES)?;
        }
    }
}

fn excerpt(line: &[u8], at: usize, is_match: bool, masks: &Masks) -> String {
    let start = boundary(line, at.saturating_sub(AROUND_BYTES));
    let end = boundary(line, if is_match { at + AROUND_BYTES } else { 2 * AROUND_BYTES });
    let Range { start, end } = masks.widened(line, start..end);
    let mark = |is_cut| if is_cut { "…" } else { "" };
    let text = String::from_utf8_lossy(&line[start..end]);
    format!("{}{text}{}", mark(start > 0), mark(end < line.len()))
}
