//! A path inside the project.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::protocol::text;

/// From the project's root, which is the empty one. It never leads out of the project, or into
/// `.git` or `.reyn`, whatever a stored record says. A folder sorts before all that is in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Name(Vec<u8>);

impl Name {
    pub fn new(path: impl AsRef<OsStr>) -> Option<Self> {
        let bytes = path.as_ref().as_bytes();
        let is_closed = |part: &[u8]| {
            [&b""[..], b".", b"..", b".git", b".reyn"]
                .iter()
                .any(|it| part.eq_ignore_ascii_case(it))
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

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&String::from_utf8_lossy(&self.0).replace('\n', "␊")))
    }
}

/// No path holds a NUL, so that marks one that is not UTF-8.
impl From<Name> for String {
    fn from(name: Name) -> Self {
        Self::from_utf8(name.0)
            .unwrap_or_else(|error| format!("\0{}", BASE64_STANDARD.encode(error.as_bytes())))
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(stored: String) -> Result<Self, String> {
        let name = match stored.strip_prefix('\0').map(|coded| BASE64_STANDARD.decode(coded)) {
            Some(bytes) => bytes.ok().and_then(|bytes| Self::new(OsStr::from_bytes(&bytes))),
            None => Self::new(&stored),
        };
        name.ok_or_else(|| format!("{stored:?} is not a path that reyn may change"))
    }
}
