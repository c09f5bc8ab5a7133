//! A path inside the project.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use reyn_protocol::text;

/// The name, in the project's root, of a git folder that lies outside, as that of a linked worktree does.
pub const OUTER_GIT: &str = ".reyn-outer.git";
/// Where reyn keeps all that it knows of a project.
pub const STATE: &str = ".reyn";

/// From the project's root, which is the empty one. It never leads out of the project, or into
/// `.reyn`, whatever a stored record says. A folder sorts before all that is in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ProjectPath(Vec<u8>);

impl ProjectPath {
    pub fn new(path: impl AsRef<OsStr>) -> Option<Self> {
        let bytes = path.as_ref().as_bytes();
        let is_closed = |part: &[u8]| {
            [&b""[..], b".", b"..", STATE.as_bytes()].iter().any(|it| part.eq_ignore_ascii_case(it))
        };
        let is_sound = bytes.is_empty() || !bytes.split(|&byte| byte == b'/').any(is_closed);
        is_sound.then(|| Self(bytes.to_vec()))
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn join(&self, name: &Self) -> Self {
        if self.is_root() { name.clone() } else { Self([&self.0[..], &name.0].join(&b'/')) }
    }

    /// `name` is one that reyn knows, such as `HEAD`.
    pub fn child(&self, name: &str) -> Self {
        self.join(&Self(name.into()))
    }

    /// The folder that it is in, and its name there.
    pub fn split(&self) -> (Self, Self) {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(at) => (Self(self.0[..at].to_vec()), Self(self.0[at + 1..].to_vec())),
            None => (Self::default(), self.clone()),
        }
    }

    /// Its last part, or nothing if that is not text.
    pub fn file_name(&self) -> &str {
        self.path().file_name().and_then(OsStr::to_str).unwrap_or_default()
    }

    pub fn has_part(&self, name: &str) -> bool {
        self.path().iter().any(|part| part == name)
    }

    /// The `.git` that it is, or is in.
    pub fn git_folder(&self) -> Option<Self> {
        let mut end = 0;
        for part in self.0.split(|&byte| byte == b'/') {
            end += part.len();
            if part.eq_ignore_ascii_case(b".git") || part.eq_ignore_ascii_case(OUTER_GIT.as_bytes())
            {
                return Some(Self(self.0[..end].to_vec()));
            }
            end += 1;
        }
        None
    }

    pub fn is_git(&self) -> bool {
        self.git_folder().is_some()
    }

    /// Or is it.
    pub fn is_in(&self, folder: &Self) -> bool {
        self.path().starts_with(folder.path())
    }

    /// The folders above it, innermost first, without the root.
    pub fn folders(&self) -> impl Iterator<Item = Self> {
        let ends = self.0.iter().enumerate().rev().filter(|(_, byte)| **byte == b'/');
        ends.map(|(end, _)| Self(self.0[..end].to_vec()))
    }

    pub fn path(&self) -> &Path {
        OsStr::from_bytes(&self.0).as_ref()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for ProjectPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&String::from_utf8_lossy(&self.0).replace('\n', "␊")))
    }
}

/// No path holds a NUL, so that marks one that is not UTF-8.
impl From<ProjectPath> for String {
    fn from(name: ProjectPath) -> Self {
        Self::from_utf8(name.0)
            .unwrap_or_else(|error| format!("\0{}", BASE64_STANDARD.encode(error.as_bytes())))
    }
}

impl TryFrom<String> for ProjectPath {
    type Error = String;

    fn try_from(stored: String) -> Result<Self, String> {
        let name = match stored.strip_prefix('\0').map(|coded| BASE64_STANDARD.decode(coded)) {
            Some(bytes) => bytes.ok().and_then(|bytes| Self::new(OsStr::from_bytes(&bytes))),
            None => Self::new(&stored),
        };
        name.ok_or_else(|| format!("{stored:?} is not a path that reyn may change"))
    }
}
