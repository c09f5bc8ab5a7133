//! The files under `.reyn/`: the write-ahead log, and all that is derived from it.
//!
//! The log is the truth. A checkpoint brings the snapshots and projections up to one event, after
//! which the log before that event can go. `docs/formats.md` describes each file.

mod archive;
mod conversations;
mod disk;
mod journal;
mod layout;
mod lines;
mod load;
mod lock;
mod plans;
mod seen;
#[cfg(test)]
mod tests;
mod upgrade;
mod versioned;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

pub use archive::Archive;
pub use journal::{Checkpoint, Commit};
pub use layout::Layout;
pub use load::Loaded;
pub use lock::Lock;
pub use plans::Unreadable;
pub use writer::{Writer, Written};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is damaged: {cause}. It was left as it is; restore it from a backup", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "{} has format {found}, and this reyn reads up to format {}. It was left as it is; upgrade reyn",
        path.display(),
        versioned::FORMAT
    )]
    Newer { path: PathBuf, found: u64 },
}

impl StoreError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        |source| Self::Io { path: path.to_owned(), source }
    }

    fn damaged(path: &Path, cause: &impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }
}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> Self {
        Self::other(error)
    }
}
