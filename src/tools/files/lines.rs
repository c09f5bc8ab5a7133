//! A file's lines as UTF-8, a piece at a time, so that neither a file nor a line is held whole.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::encoding::is_utf16;
use crate::{Fallible, too_large};
use reyn_protocol::limits::RESULT_BYTES;

const BUFFER_BYTES: usize = 64 * 1024;
/// How much of a file's start says what kind of file it is.
const START_BYTES: usize = 8 * 1024;

/// A regular file, since a pipe or a device may never end.
pub struct RegularFile {
    pub size: u64,
    pub start: Vec<u8>,
    rest: File,
}

impl RegularFile {
    pub fn at(path: &Path, shown: &str) -> Fallible<Self> {
        let metadata = fs::metadata(path).map_err(unreadable(shown))?;
        if metadata.is_dir() {
            return Err(format!("{shown} is a folder; use list_dir"));
        }
        if !metadata.is_file() {
            return Err(format!("{shown} is not a regular file"));
        }
        let (rest, mut start) = (File::open(path).map_err(unreadable(shown))?, Vec::new());
        (&rest).take(START_BYTES as u64).read_to_end(&mut start).map_err(unreadable(shown))?;
        Ok(Self { size: metadata.len(), start, rest })
    }

    /// Zero bytes mark a binary file, unless it is UTF-16.
    pub fn expect_text(&self, encoding: &Encoding, shown: &str) -> Fallible<()> {
        if self.start.contains(&0)
            && !is_utf16(encoding)
            && Encoding::for_bom(&self.start).is_none()
        {
            return Err(format!("{shown} is a binary file of {} bytes, not text", self.size));
        }
        Ok(())
    }

    pub fn can_be_held(&self) -> bool {
        self.size <= RESULT_BYTES as u64
    }

    pub fn bytes(self, shown: &str) -> Fallible<Vec<u8>> {
        if !self.can_be_held() {
            return Err(too_large(shown));
        }
        let mut bytes = Vec::with_capacity(self.size as usize);
        let mut whole = self.stream().take(RESULT_BYTES as u64);
        whole.read_to_end(&mut bytes).map_err(unreadable(shown))?;
        Ok(bytes)
    }

    pub fn stream(self) -> impl Read {
        io::Cursor::new(self.start).chain(self.rest)
    }
}

pub fn unreadable(shown: &str) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot read {shown}: {error}")
}

/// A byte-order mark counts over `encoding`. Bytes that should be UTF-8 come as they are.
pub fn decoded(bytes: impl Read, encoding: &'static Encoding) -> impl Read {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(Some(encoding).filter(|&encoding| encoding != UTF_8));
    decoder.bom_override(true).strip_bom(true).utf8_passthru(encoding == UTF_8);
    decoder.build(bytes)
}

pub struct LineReader<'a>(BufReader<Box<dyn Read + 'a>>);

impl<'a> LineReader<'a> {
    pub fn new(text: impl Read + 'a) -> Self {
        Self(BufReader::with_capacity(BUFFER_BYTES, Box::new(text)))
    }

    pub fn has_more(&mut self) -> io::Result<bool> {
        Ok(self.peek()?.is_some())
    }

    /// Adds about `most` bytes of the current line to `piece`, in whole characters, and tells
    /// whether the line has ended. Its end, if it has one, is added as LF.
    pub fn read(&mut self, piece: &mut Vec<u8>, most: usize) -> io::Result<bool> {
        (&mut self.0).take(most as u64).read_until(b'\n', piece)?;
        for _ in 0..4 {
            match self.peek()? {
                Some(next) if !piece.ends_with(b"\n") && (next == b'\n' || continues(next)) => {
                    piece.push(next);
                    self.0.consume(1);
                }
                _ => break,
            }
        }
        if piece.ends_with(b"\r\n") {
            piece.remove(piece.len() - 2);
        }
        Ok(piece.ends_with(b"\n") || !self.has_more()?)
    }

    /// Passes up to `most` lines, and tells how many there were.
    pub fn skip_lines(&mut self, most: usize) -> io::Result<usize> {
        let mut passed = 0;
        while passed < most && self.0.skip_until(b'\n')? > 0 {
            passed += 1;
        }
        Ok(passed)
    }

    /// Passes up to `most` characters. Gives how many there were, if the line ends with them.
    pub fn skip_characters(&mut self, most: usize) -> io::Result<Option<usize>> {
        let (mut passed, mut piece) = (0, Vec::new());
        while passed < most {
            piece.clear();
            let has_ended = self.read(&mut piece, BUFFER_BYTES.min(most - passed))?;
            passed += characters(without_end(&piece));
            if has_ended {
                return Ok(Some(passed));
            }
        }
        Ok(None)
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.0.fill_buf()?.first().copied())
    }
}

pub fn without_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

pub fn characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| !continues(byte)).count()
}

/// The start of the character at `at`, or the end of `bytes`.
pub fn boundary(bytes: &[u8], at: usize) -> usize {
    let at = at.min(bytes.len());
    let starts = |&at: &usize| bytes.get(at).is_none_or(|&byte| !continues(byte));
    (at.saturating_sub(3)..=at).rfind(starts).unwrap_or(at)
}

fn continues(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}
