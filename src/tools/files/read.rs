//! `read_file` and `list_dir`.

use std::fmt::Write;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::reach::{Reach, Target};
use super::search;
use crate::protocol::limits::RESULT_BYTES;
use crate::protocol::text;
use crate::tools::arguments::Arguments;
use crate::tools::{Call, Fallible, blocking, too_large};

pub const PAGE_LINES: usize = 2000;
const PAGE_BYTES: usize = 64 * 1024;
const LISTED: usize = 1000;

pub fn read_file(reach: &Reach, arguments: &Arguments) -> Fallible<Call> {
    let first = arguments.number("offset")?.unwrap_or(1).max(1);
    let lines = arguments.number("limit")?.filter(|&lines| lines > 0).unwrap_or(PAGE_LINES);
    let target = reach.to_read(&arguments.required("path")?)?;
    Ok(reading(target, None, move |target, _| {
        page(&read_text(&target.path, &target.shown)?, first, lines)
    }))
}

pub fn list_dir(reach: &Reach, arguments: &Arguments) -> Fallible<Call> {
    let target = reach.to_read(arguments.optional("path")?.as_deref().unwrap_or("."))?;
    if !target.path.is_dir() {
        return Err(format!("{} is not a folder; use read_file", target.shown));
    }
    Ok(reading(target, None, |Target { path, shown, .. }, _| {
        fs::read_dir(path).map_err(|error| format!("cannot list {shown}: {error}"))?;
        let names = search::entries(path).map(|entry| search::listed(&entry));
        Ok(search::first(names, LISTED).unwrap_or_else(|| format!("{shown} is empty")))
    }))
}

/// A call that only reads `target`. The token tells long work that its result is no longer wanted.
pub fn reading(
    target: Target,
    pattern: Option<&str>,
    work: impl FnOnce(&Target, &CancellationToken) -> Fallible<String> + Send + 'static,
) -> Call {
    let Target { shown, caution, .. } = target.clone();
    let grant = format!("read {shown}");
    let action = pattern.map_or(shown.clone(), |pattern| format!("{pattern} in {shown}"));
    let work = async move {
        let unwanted = CancellationToken::new();
        let _guard = unwanted.clone().drop_guard();
        blocking(move || work(&target.confirm()?, &unwanted)).await
    };
    Call { caution, ..Call::new(action, grant, work) }
}

/// Opens only regular files, since a pipe or a device may never end.
pub fn read_bytes(path: &Path, shown: &str) -> Fallible<Vec<u8>> {
    let failed = |error| format!("cannot read {shown}: {error}");
    let metadata = fs::metadata(path).map_err(failed)?;
    if metadata.is_dir() {
        return Err(format!("{shown} is a folder; use list_dir"));
    }
    if !metadata.is_file() {
        return Err(format!("{shown} is not a regular file"));
    }
    if metadata.len() > RESULT_BYTES as u64 {
        return Err(too_large(shown));
    }
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(failed)?;
    file.take(RESULT_BYTES as u64).read_to_end(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

pub fn read_text(path: &Path, shown: &str) -> Fallible<String> {
    let bytes = read_bytes(path, shown)?;
    // Zero bytes mark a binary file, unless a byte-order mark says that it is UTF-16.
    if bytes.contains(&0) && encoding_rs::Encoding::for_bom(&bytes).is_none() {
        return Err(format!("{shown} is a binary file of {} bytes, not text", bytes.len()));
    }
    Ok(text::decode(&bytes).into_owned())
}

/// Whole lines from line `first`, with a note on how to go on if more remain.
pub fn page(text: &str, first: usize, most: usize) -> Fallible<String> {
    let total = text.lines().count();
    if total == 0 {
        return Ok("[the file is empty]".to_owned());
    }
    if first > total {
        let lines = text::counted(total, "line");
        return Err(format!("offset {first} is past the end; the file has {lines}"));
    }
    let (mut page, mut last) = (String::new(), first - 1);
    for line in text.split_inclusive('\n').skip(last).take(most) {
        if !page.is_empty() && page.len() + line.len() > PAGE_BYTES {
            break;
        }
        page.push_str(line);
        last += 1;
    }
    let mut page = page.replace("\r\n", "\n");
    if page.contains(char::REPLACEMENT_CHARACTER) {
        page.push_str("\n[each \u{fffd} stands for bytes that are not UTF-8]\n");
    }
    if last < total {
        let next = last + 1;
        _ = write!(page, "[lines {first}-{last} of {total}; read on with offset {next}]");
    }
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_says_where_the_next_begins() {
        assert_eq!(
            page("a\r\nb\r\nc", 2, 1).unwrap(),
            "b\n[lines 2-2 of 3; read on with offset 3]"
        );
        assert_eq!(page("a\nb\nc", 2, 9).unwrap(), "b\nc");
        assert!(page("a\n", 2, 9).unwrap_err().ends_with("has 1 line"));
    }

    #[test]
    fn a_page_in_another_encoding_says_so() {
        let page = page(&text::decode(b"caf\xe9"), 1, 9).unwrap();
        assert_eq!(page, "caf\u{fffd}\n[each \u{fffd} stands for bytes that are not UTF-8]\n");
    }

    #[test]
    fn a_line_longer_than_a_page_comes_whole() {
        let line = "é".repeat(PAGE_BYTES);
        let page = page(&format!("{line}\nnext\n"), 1, 9).unwrap();
        assert_eq!(page, format!("{line}\n[lines 1-1 of 2; read on with offset 2]"));
    }
}
