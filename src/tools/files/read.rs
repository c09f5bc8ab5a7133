//! `read_file` and `list_dir`.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio_util::sync::CancellationToken;

use super::encoding::Charset;
use super::lines::{RegularFile, unreadable};
use super::page::Page;
use super::reach::{FileAccess, TargetPath};
use super::walk;
use crate::arguments::Arguments;
use crate::{Call, CallerContext, Fallible, blocking};
use reyn_protocol::{FilePart, FileVersion, Media, ToolResult, text};

const LISTED: usize = 1000;

pub fn read_file(
    reach: &FileAccess,
    arguments: &Arguments,
    caller: &CallerContext,
) -> Fallible<Call> {
    let number = |name, default| -> Fallible<usize> {
        Ok(arguments.number(name)?.filter(|&number| number > 0).unwrap_or(default))
    };
    let page = Page {
        first: number("offset", 1)?,
        column: number("column", 1)?,
        most: number("limit", Page::default().most)?,
        bytes: caller.page_bytes.unwrap_or(usize::MAX).clamp(1024, Page::default().bytes),
        encoding: Charset::of(arguments)?.encoding,
        is_numbered: true,
    };
    let target = reach.to_read(&arguments.required("path")?)?;
    let reach = reach.clone();
    Ok(reading(target, None, move |target, _| content(&reach, target, &page)))
}

pub fn list_dir(reach: &FileAccess, arguments: &Arguments) -> Fallible<Call> {
    let target = reach.to_read(arguments.optional("path")?.as_deref().unwrap_or("."))?;
    if !target.path.is_dir() {
        return Err(format!("{} is not a folder; use read_file", target.shown));
    }
    Ok(reading(target, None, |TargetPath { path, shown, .. }, _| {
        fs::read_dir(path).map_err(|error| format!("cannot list {shown}: {error}"))?;
        let names = walk::entries(path).map(|entry| walk::listed(&entry));
        Ok(ToolResult::ok(
            walk::first(names, LISTED).unwrap_or_else(|| format!("{shown} is empty")),
        ))
    }))
}

/// A call that only reads `target`. The token tells long work that its result is no longer wanted.
pub fn reading(
    target: TargetPath,
    pattern: Option<&str>,
    work: impl FnOnce(&TargetPath, &CancellationToken) -> Fallible<ToolResult> + Send + 'static,
) -> Call {
    let TargetPath { shown, caution, .. } = target.clone();
    let grant = format!("read {shown}");
    let action = pattern.map_or(shown.clone(), |pattern| format!("{pattern} in {shown}"));
    let work = async move {
        let unwanted = CancellationToken::new();
        let _guard = unwanted.clone().drop_guard();
        blocking(move || work(&target.confirm()?, &unwanted)).await
    };
    Call { caution, ..Call::giving(action, grant, work) }
}

/// An image or a PDF whole, and of a text the page that is wanted.
pub fn content(reach: &FileAccess, target: &TargetPath, page: &Page) -> Fallible<ToolResult> {
    let TargetPath { path, shown, .. } = target;
    let file = RegularFile::at(path, shown)?;
    if let Some(mime) = media_type(&file.start) {
        let bytes = file.bytes(shown)?;
        let data = BASE64_STANDARD.encode(&bytes).into();
        let parts = vec![Media { name: shown.clone(), mime: mime.to_owned(), data }];
        let line = format!("[{shown} is attached: {mime}, {} bytes]", bytes.len());
        return Ok(ToolResult {
            parts,
            version: Some(version(target, &bytes)),
            ..ToolResult::ok(line)
        });
    }
    file.expect_text(page.encoding, shown)?;
    if !file.can_be_held() {
        // No file tool changes a file of this size, so it needs no version.
        let masks = reach.masks(path, &file.start);
        let (text, _) = page.read(file.stream(), &masks, false).map_err(unreadable(shown))?;
        return Ok(ToolResult::ok(text));
    }
    let bytes = file.bytes(shown)?;
    let (text, part) =
        page.read(&bytes[..], &reach.masks(path, &bytes), true).map_err(unreadable(shown))?;
    let part = (part != FilePart::WHOLE).then(|| part.into());
    let version = Some(FileVersion { part, ..version(target, &bytes) });
    Ok(ToolResult { version, ..ToolResult::ok(text) })
}

pub fn version(target: &TargetPath, bytes: &[u8]) -> FileVersion {
    FileVersion { path: target.shown.clone(), fingerprint: text::fingerprint(bytes), part: None }
}

pub fn is_media(target: &TargetPath) -> bool {
    RegularFile::at(&target.path, &target.shown).is_ok_and(|file| media_type(&file.start).is_some())
}

pub fn media_type(start: &[u8]) -> Option<&'static str> {
    const SIGNS: [(&[u8], &str); 5] = [
        (b"\x89PNG\r\n\x1a\n", "image/png"),
        (b"\xff\xd8\xff", "image/jpeg"),
        (b"GIF87a", "image/gif"),
        (b"GIF89a", "image/gif"),
        (b"%PDF-", "application/pdf"),
    ];
    if start.starts_with(b"RIFF") && start.get(8..12) == Some(b"WEBP") {
        return Some("image/webp");
    }
    SIGNS.iter().find(|(sign, _)| start.starts_with(sign)).map(|found| found.1)
}
