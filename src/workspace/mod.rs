//! What work has changed in the project's files, and taking it back. It needs no git repository, and
//! writes nothing in one.
//!
//! The project's owner records changes through a [`Workspace`], and lends isolated work a copy of the
//! project under a [`Lease`]. Any process can read the changes through a [`Review`]. `docs/changes.md` has the rules, and `docs/formats.md` the files.

mod apply;
mod copies;
mod copy;
mod copy_git;
mod history;
mod index;
mod lease;
mod lending;
mod merge;
mod mirror;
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
pub use lease::Lease;
pub use lending::Merge;
pub use mirror::Terms;
pub use review::{Review, TallyCache};
pub use scan::Limits;
pub use shared::Workspace;
pub use store::is_unsettled;
pub use undo::{Reversal, UndoError};
