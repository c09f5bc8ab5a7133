//! Three-way merges of one path, in memory.

use std::collections::HashMap;
use std::io;

use similar::{MergeResolution, TextMerge};

use super::name::ProjectPath;
use super::pack::{Pack, Storage};
use super::version::{FileChange, FileMode, Hash, StoredVersion, with_content};

/// A longer file is not compared by line.
const LONGEST_TEXT: usize = 32 << 20;

/// The stored versions, and those that have only been read or worked out so far.
pub struct VersionCache<'a> {
    pack: &'a mut Pack,
    loose: HashMap<Hash, Vec<u8>>,
}

/// Both sides changed the same thing, each in its own way.
pub struct Conflict;

pub struct Outcome {
    pub version: Option<StoredVersion>,
    /// Both sides had made one of the edits.
    pub is_repeat: bool,
}

pub fn is_binary(content: &[u8]) -> bool {
    content.len() > LONGEST_TEXT || content.contains(&0)
}

impl<'a> VersionCache<'a> {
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
    pub fn content(&mut self, version: Option<StoredVersion>) -> io::Result<Vec<u8>> {
        let Some(StoredVersion { hash, .. }) = with_content(version) else { return Ok(Vec::new()) };
        self.loose.get(&hash).cloned().map_or_else(|| self.pack.get(hash), Ok)
    }

    /// Stores the versions that `changes` name, and checks those that were stored already.
    pub fn keep(
        &mut self,
        changes: &[FileChange],
        mut is_private: impl FnMut(&ProjectPath) -> bool,
    ) -> io::Result<()> {
        for change in changes {
            let mut like = None;
            for hash in change.hashes() {
                if let Some(content) = self.loose.remove(&hash) {
                    self.pack.put(
                        hash,
                        &content,
                        Storage { like, is_private: is_private(&change.path) },
                    )?;
                } else {
                    self.pack.get(hash).map_err(unusable(change))?;
                }
                like = Some(hash);
            }
        }
        Ok(())
    }

    /// What `ours` becomes when `change` is made to it.
    pub fn merge(
        &mut self,
        ours: Option<StoredVersion>,
        change: &FileChange,
    ) -> io::Result<Result<Outcome, Conflict>> {
        if ours == change.before {
            return Ok(Ok(Outcome { version: change.after, is_repeat: false }));
        }
        if ours == change.after || !change.has_content() {
            return Ok(Ok(Outcome { version: ours, is_repeat: change.has_content() }));
        }
        let files = [change.before, ours, change.after].map(|it| it.filter(|it| it.mode.is_file()));
        let [Some(base), Some(ours), Some(theirs)] = files else { return Ok(Err(Conflict)) };
        // Each permission that the change flipped is as the change left it.
        let flipped = base.mode.0 ^ theirs.mode.0;
        let mode = FileMode((ours.mode.0 & !flipped) | (theirs.mode.0 & flipped));
        let (hash, is_repeat) = if base.hash == ours.hash {
            (theirs.hash, false)
        } else if [base.hash, ours.hash].contains(&theirs.hash) {
            (ours.hash, theirs.hash != base.hash)
        } else {
            let Some([base, ours, theirs]) = self.texts(files, change)? else {
                return Ok(Err(Conflict));
            };
            let merge = TextMerge::from_lines(&base[..], &ours[..], &theirs[..]);
            if merge.is_conflicted() {
                return Ok(Err(Conflict));
            }
            let mut merged = Vec::new();
            merge.to_writer(&mut merged)?;
            let hash = Hash::of(&merged);
            self.hold(hash, merged)?;
            (
                hash,
                merge.regions().iter().any(|region| region.resolution() == MergeResolution::Both),
            )
        };
        Ok(Ok(Outcome { version: Some(StoredVersion { mode, hash }), is_repeat }))
    }

    /// The edits of `change` that `other` has too, which starts from the same version.
    pub fn common_part(
        &mut self,
        change: &FileChange,
        other: Option<StoredVersion>,
    ) -> io::Result<Option<FileChange>> {
        if other == change.after {
            return Ok(Some(change.clone()));
        }
        let files =
            [change.before, change.after, other].map(|it| it.filter(|it| it.mode.is_file()));
        let [Some(StoredVersion { mode, .. }), Some(_), Some(_)] = files else { return Ok(None) };
        let Some([base, ours, theirs]) = self.texts(files, change)? else { return Ok(None) };
        let merge = TextMerge::from_lines(&base[..], &ours[..], &theirs[..]);
        let mut common = Vec::new();
        for region in merge.regions() {
            if region.resolution() == MergeResolution::Both {
                common.extend(region.ours_range().filter_map(|at| merge.ours_line(at)).flatten());
            } else {
                common.extend(region.base_range().filter_map(|at| merge.base_line(at)).flatten());
            }
        }
        if common == base {
            return Ok(None);
        }
        let hash = Hash::of(&common);
        self.hold(hash, common)?;
        Ok(Some(FileChange { after: Some(StoredVersion { mode, hash }), ..change.clone() }))
    }

    /// `None` unless all are text.
    fn texts(
        &mut self,
        files: [Option<StoredVersion>; 3],
        change: &FileChange,
    ) -> io::Result<Option<[Vec<u8>; 3]>> {
        let [first, second, third] = files.map(|it| self.content(it).map_err(unusable(change)));
        let texts = [first?, second?, third?];
        Ok((!texts.iter().any(|text| is_binary(text))).then_some(texts))
    }
}

pub fn unusable(change: &FileChange) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", change.path))
}
