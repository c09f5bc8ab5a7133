//! What work has changed in the project's files, and taking it back. It needs no git repository, and
//! writes in one only to bring back what a command has destroyed.
//!
//! The project's owner records changes through a [`Workspace`], and gives isolated work a copy of the
//! project under a [`CopyLease`]. Any process can read the changes through a [`Review`].
//! `docs/changes.md` has the rules, and `docs/formats.md` the files.

mod apply;
mod by_products;
mod caches;
mod copies;
mod copy;
mod copy_git;
mod databases;
mod delta;
mod drafting;
mod edits;
mod envelope;
mod findings;
mod git_entries;
mod git_history;
mod git_view;
mod history;
mod index;
mod landing;
mod lease;
mod lending;
mod limits;
mod merge;
mod mirror;
mod name;
mod pack;
mod patch;
mod recorder;
mod removed;
mod replace;
mod reversal;
mod review;
mod rules;
mod scan;
mod shared;
mod shared_edits;
mod sharing;
mod store;
#[cfg(test)]
mod tests;
mod tracked;
mod tree;
mod undo;
mod unkept;
mod version;
mod walk;
mod watch;
mod writing;

pub use drafting::DraftingTool;
pub use edits::FileEdit;
pub use history::{Author, ChangeHistory, WorkSelection};
pub use landing::{Doer, MergeOutcome};
pub use lease::CopyLease;
pub use limits::TrackingLimits;
pub use mirror::CopySettings;
pub use reversal::UndoError;
pub use review::{Review, TallyCache};
pub use shared::Workspace;
pub use store::is_unsettled;
pub use undo::Reversal;
