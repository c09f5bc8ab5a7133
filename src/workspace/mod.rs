//! What work has changed in the project's files, and taking it back. It needs no git repository, and
//! writes nothing in one.
//!
//! The project's owner records changes through a [`Workspace`]. Any process can read them through a
//! [`Review`]. `docs/changes.md` has the rules, and `docs/formats.md` the files.

mod apply;
mod history;
mod index;
mod merge;
mod name;
mod pack;
mod patch;
mod recorder;
mod review;
mod rules;
mod scan;
mod shared;
mod store;
#[cfg(test)]
mod tests;
mod tree;
mod undo;
mod version;

pub use history::{Author, History, Selection};
pub use review::{Review, TallyCache};
pub use scan::Limits;
pub use shared::Workspace;
pub use store::is_unsettled;
pub use undo::{Reversal, UndoError};
