//! What a path holds at one moment, and a step from one such version to another.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use ring::digest;
use serde::{Deserialize, Serialize};

use super::name::ProjectPath;

const KIND: u32 = 0o170_000;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_000;
const FOLDER: u32 = 0o040_000;

/// SHA-256
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hash = Self::default();
        hash.0.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
        hash
    }
}

impl From<Hash> for String {
    fn from(hash: Hash) -> Self {
        BASE64_STANDARD_NO_PAD.encode(hash.0)
    }
}

impl TryFrom<String> for Hash {
    type Error = &'static str;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD_NO_PAD.decode(stored).ok();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or("not a SHA-256")
    }
}

/// A file's kind and permissions, as `stat` gives them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMode(pub u32);

impl FileMode {
    pub const PLAIN_FILE: Self = Self(FILE | 0o644);

    pub fn is_file(self) -> bool {
        self.0 & KIND == FILE
    }

    pub fn is_link(self) -> bool {
        self.0 & KIND == LINK
    }

    pub fn is_folder(self) -> bool {
        self.0 & KIND == FOLDER
    }

    pub fn permissions(self) -> u32 {
        self.0 & !KIND
    }
}

/// A file, a link or a folder. A link's content is its target, and a folder has none.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct StoredVersion {
    pub mode: FileMode,
    pub hash: Hash,
}

impl StoredVersion {
    pub const NEW_FOLDER: Self = Self::folder(FileMode(FOLDER | 0o755));

    pub fn of(mode: FileMode, content: &[u8]) -> Self {
        let mode = if mode.is_link() { FileMode(LINK) } else { mode };
        Self { mode, hash: Hash::of(content) }
    }

    pub const fn folder(mode: FileMode) -> Self {
        Self { mode, hash: Hash([0; 32]) }
    }
}

/// A folder's mode is kept only to make it again.
impl PartialEq for StoredVersion {
    fn eq(&self, other: &Self) -> bool {
        (self.mode.is_folder() && other.mode.is_folder())
            || (self.mode, self.hash) == (other.mode, other.hash)
    }
}

pub fn is_folder(version: Option<StoredVersion>) -> bool {
    version.is_some_and(|version| version.mode.is_folder())
}

/// `version`, if it is a file or a link.
pub fn with_content(version: Option<StoredVersion>) -> Option<StoredVersion> {
    version.filter(|version| !version.mode.is_folder())
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: ProjectPath,
    pub before: Option<StoredVersion>,
    pub after: Option<StoredVersion>,
}

impl FileChange {
    pub fn reversed(&self) -> Self {
        Self { path: self.path.clone(), before: self.after, after: self.before }
    }

    /// Whether it does more than make or remove a folder.
    pub fn has_content(&self) -> bool {
        self.hashes().next().is_some()
    }

    pub fn hashes(&self) -> impl Iterator<Item = Hash> {
        [self.before, self.after].into_iter().filter_map(with_content).map(|version| version.hash)
    }
}

/// Each path's changes in order. Those with nobody else's edit between them become one.
pub fn by_path(
    changes: impl IntoIterator<Item = FileChange>,
) -> BTreeMap<ProjectPath, Vec<FileChange>> {
    let mut paths = BTreeMap::<_, Vec<FileChange>>::new();
    for change in changes {
        let runs = paths.entry(change.path.clone()).or_default();
        match runs.last_mut() {
            Some(last) if last.after == change.before => last.after = change.after,
            _ => runs.push(change),
        }
    }
    paths.retain(|_, runs| {
        runs.retain(|run| run.before != run.after);
        !runs.is_empty()
    });
    paths
}
