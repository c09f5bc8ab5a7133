//! How much of a project is tracked.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// For listing the project, and again for copying its files.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// The settings under `undo`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrackingLimits {
    pub file_bytes: u64,
    pub files: usize,
    pub total_bytes: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caches: Vec<String>,
}

/// An error of the kind `QuotaExceeded` with no code is one of the limits.
pub fn over_limit(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, reason)
}

pub fn is_over_limit(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::QuotaExceeded && error.raw_os_error().is_none()
}
