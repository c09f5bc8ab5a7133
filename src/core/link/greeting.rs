//! An owner's first line. Every version must read it, so it only ever gains fields, each with a default.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Raise this with any change to the messages, or to the events, commands and state inside them.
const PROTOCOL: u32 = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Greeting {
    pub pid: u32,
    pub version: Version,
    /// The device and inode of the project's folder.
    pub project: Option<(u64, u64)>,
    #[serde(default)]
    pub consoles: usize,
    /// It has no work and no client.
    #[serde(default)]
    pub is_idle: bool,
    /// Why a model call is waiting to be tried again, if one is.
    pub delay: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub release: String,
    protocol: u32,
}

impl Version {
    pub fn own() -> Self {
        Self { release: env!("CARGO_PKG_VERSION").to_owned(), protocol: PROTOCOL }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let rank = |version: &Self| {
            let numbers = version.release.split('.').map(|part| part.parse::<u64>().ok());
            (numbers.collect::<Vec<_>>(), version.protocol)
        };
        rank(self).cmp(&rank(other))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reyn {} (protocol {})", self.release, self.protocol)
    }
}
