//! The tools that read, search and change files.

mod attach;
mod reach;
mod read;
mod search;
mod write;

pub use attach::attachments;
pub(super) use reach::Reach;
pub(super) use read::{list_dir, read_file};
pub use search::project_files;
pub(super) use search::{glob, grep};
pub(super) use write::{edit_file, write_file};
