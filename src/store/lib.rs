//! The files under `.reyn/`: the write-ahead log, and all that is derived from it.
//!
//! The log is the truth. A checkpoint brings the snapshots and projections up to one event, after
//! which the log before that event can go. `docs/formats.md` describes each file.

mod answers;
mod archive;
mod blobs;
mod checkpoint;
mod conversations;
mod deletion;
mod difference;
mod disk;
mod forget;
mod items;
mod journal;
mod layout;
mod lines;
mod listings;
mod load;
mod lock;
mod outputs;
mod plans;
mod projections;
mod repeats;
mod retyping;
mod seen;
mod space;
#[cfg(test)]
mod tests;
mod typed;
mod upgrade;
mod versioned;
mod watch;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

pub use archive::Archive;
pub use checkpoint::Checkpoint;
pub use layout::Layout;
pub use listings::NamedFiles;
pub use load::LoadedState;
pub use lock::Lock;
pub use outputs::shelf_of;
pub use space::free_space;
pub use typed::TypedLine;
pub use versioned::unknown_name;
pub use writer::{Writer, WriterNews};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is damaged: {cause}. It was left as it is; restore it from a backup", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} was written by a newer reyn: {cause}. It was left as it is; upgrade reyn", path.display())]
    Newer { path: PathBuf, cause: String },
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
