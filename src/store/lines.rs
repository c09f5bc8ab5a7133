//! JSON-lines files in `seq` order, read from any point in either direction.
//!
//! Every line starts with `{"seq":N`, so a binary search finds a place without an index.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Layout;
use reyn_protocol::Seq;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// A file as long as it was when it was opened. A missing file has no lines.
pub struct LineFile {
    file: Option<File>,
    length: u64,
}

impl LineFile {
    pub fn open(layout: &Layout, path: &Path) -> io::Result<Self> {
        Self::of(layout.open(path)?)
    }

    pub fn of(file: Option<File>) -> io::Result<Self> {
        let length = file.as_ref().map(File::metadata).transpose()?.map_or(0, |found| found.len());
        Ok(Self { file, length })
    }

    pub fn bytes_from(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (self.length - offset) as usize];
        self.file.as_ref().map_or(Ok(()), |file| file.read_exact_at(&mut bytes, offset))?;
        Ok(bytes)
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn first_seq(&self) -> io::Result<Option<Seq>> {
        self.file.as_ref().map_or(Ok(None), |file| seq_at(file, 0))
    }

    pub fn last_seq(&self) -> io::Result<Option<Seq>> {
        let mut last = None;
        let _ = self.scan(0..Seq::MAX, Direction::Backward, &mut |line| {
            last = seq_of(line);
            ControlFlow::Break(())
        })?;
        Ok(last)
    }

    /// Where the first line from `seq` on starts. A torn line counts as later than any.
    pub fn offset_of(&self, seq: Seq) -> io::Result<u64> {
        let Some(file) = &self.file else { return Ok(0) };
        let (mut low, mut high, mut found) = (0, self.length, self.length);
        while low < high {
            let middle = low + (high - low) / 2;
            let start = line_start_from(file, middle)?;
            if start >= high {
                high = middle;
            } else if seq_at(file, start)?.is_some_and(|at| at < seq) {
                low = start + 1;
            } else {
                (found, high) = (start, middle);
            }
        }
        Ok(found)
    }

    /// Gives `visit` the lines in `range` until it breaks, and says whether it did.
    pub fn scan(
        &self,
        range: Range<Seq>,
        direction: Direction,
        visit: &mut impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<ControlFlow<()>> {
        let Some(file) = self.file.as_ref().filter(|_| !range.is_empty()) else {
            return Ok(ControlFlow::Continue(()));
        };
        let bytes = self.offset_of(range.start)?..self.offset_of(range.end)?;
        match direction {
            Direction::Forward => forward(file, bytes, visit),
            Direction::Backward => backward(file, bytes, visit),
        }
    }
}

fn seq_at(file: &File, offset: u64) -> io::Result<Option<Seq>> {
    let mut head = [0; 32];
    let read = file.read_at(&mut head, offset)?;
    Ok(seq_of(&head[..read]))
}

pub fn seq_of(line: &[u8]) -> Option<Seq> {
    let rest = line.strip_prefix(b"{\"seq\":")?;
    let digits = rest.iter().position(|&byte| byte == b',')?;
    str::from_utf8(&rest[..digits]).ok()?.parse().ok()
}

/// Reads without the file's own position, so that one scan can run inside another.
struct Section<'a> {
    file: &'a File,
    bytes: Range<u64>,
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.bytes.end.saturating_sub(self.bytes.start).min(buffer.len() as u64);
        let read = self.file.read_at(&mut buffer[..room as usize], self.bytes.start)?;
        self.bytes.start += read as u64;
        Ok(read)
    }
}

/// The start of the first line that begins at or after `offset`.
fn line_start_from(file: &File, offset: u64) -> io::Result<u64> {
    let Some(before) = offset.checked_sub(1) else { return Ok(0) };
    let rest = Section { file, bytes: before..u64::MAX };
    let skipped = BufReader::with_capacity(2048, rest).skip_until(b'\n')?;
    Ok(before + skipped.max(1) as u64)
}

fn forward(
    file: &File,
    bytes: Range<u64>,
    visit: &mut impl FnMut(&[u8]) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let mut reader = BufReader::new(Section { file, bytes });
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line)? > 0 {
        if visit(&line).is_break() {
            return Ok(ControlFlow::Break(()));
        }
        line.clear();
    }
    Ok(ControlFlow::Continue(()))
}

fn backward(
    file: &File,
    Range { start, mut end }: Range<u64>,
    visit: &mut impl FnMut(&[u8]) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let mut size = 32 * 1024;
    while start < end {
        let from = end.saturating_sub(size).max(start);
        let mut block = vec![0; (end - from) as usize];
        file.read_exact_at(&mut block, from)?;
        let mut lines = block.split_inclusive(|&byte| byte == b'\n');
        // The block's first line may begin before it, and is read with the next block.
        let partial = if from > start { lines.next().map_or(0, <[u8]>::len) } else { 0 };
        if partial == block.len() {
            size *= 4;
        }
        if lines.rev().try_for_each(&mut *visit).is_break() {
            return Ok(ControlFlow::Break(()));
        }
        end = from + partial as u64;
    }
    Ok(ControlFlow::Continue(()))
}
