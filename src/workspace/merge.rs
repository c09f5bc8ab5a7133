//! Three-way merges of one path, in memory.

use std::collections::HashMap;
use std::io;

use similar::TextMerge;

use super::pack::Pack;
use super::version::{FileChange, Hash, Mode, Version, with_content};

/// The stored versions, and those that have only been read or worked out so far.
pub struct Shelf<'a> {
    pack: &'a mut Pack,
    loose: HashMap<Hash, Vec<u8>>,
}

/// Both sides changed the same thing.
pub struct Conflict;

pub fn is_binary(content: &[u8]) -> bool {
    content.contains(&0)
}

impl<'a> Shelf<'a> {
    pub fn new(pack: &'a mut Pack) -> Self {
        Self { pack, loose: HashMap::new() }
    }

    pub fn hold(&mut self, hash: Hash, content: Vec<u8>) -> io::Result<()> {
        if !self.pack.has(hash)? {
            self.loose.insert(hash, content);
        }
        Ok(())
    }

    /// Empty for a folder, and for nothing.
    pub fn content(&mut self, version: Option<Version>) -> io::Result<Vec<u8>> {
        let Some(Version { hash, .. }) = with_content(version) else { return Ok(Vec::new()) };
        self.loose.get(&hash).cloned().map_or_else(|| self.pack.get(hash), Ok)
    }

    /// Stores the versions that `changes` name, and checks those that were stored already.
    pub fn keep(mut self, changes: &[FileChange]) -> io::Result<()> {
        for change in changes {
            for hash in change.hashes() {
                match self.loose.remove(&hash) {
                    Some(content) => self.pack.put(hash, &content)?,
                    None => drop(self.pack.get(hash).map_err(unusable(change))?),
                }
            }
        }
        Ok(())
    }

    /// What `ours` becomes when `change` is made to it.
    pub fn merge(
        &mut self,
        ours: Option<Version>,
        change: &FileChange,
    ) -> io::Result<Result<Option<Version>, Conflict>> {
        if ours == change.before {
            return Ok(Ok(change.after));
        }
        if ours == change.after || !change.has_content() {
            return Ok(Ok(ours));
        }
        let files = [change.before, ours, change.after].map(|it| it.filter(|it| it.mode.is_file()));
        let [Some(base), Some(ours), Some(theirs)] = files else { return Ok(Err(Conflict)) };
        // Each permission that the change flipped is as the change left it.
        let flipped = base.mode.0 ^ theirs.mode.0;
        let mode = Mode((ours.mode.0 & !flipped) | (theirs.mode.0 & flipped));
        let hash = if base.hash == ours.hash {
            theirs.hash
        } else if [base.hash, ours.hash].contains(&theirs.hash) {
            ours.hash
        } else {
            let [base, ours, theirs] = files.map(|it| self.content(it).map_err(unusable(change)));
            let Some(merged) = merge_lines(&base?, &ours?, &theirs?) else {
                return Ok(Err(Conflict));
            };
            let hash = Hash::of(&merged);
            self.hold(hash, merged)?;
            hash
        };
        Ok(Ok(Some(Version { mode, hash })))
    }
}

pub fn unusable(change: &FileChange) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", change.path))
}

fn merge_lines(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    if [base, ours, theirs].into_iter().any(is_binary) {
        return None;
    }
    let (merge, mut merged) = (TextMerge::from_lines(base, ours, theirs), Vec::new());
    (!merge.is_conflicted() && merge.to_writer(&mut merged).is_ok()).then_some(merged)
}
