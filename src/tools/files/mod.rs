//! The tools that read, search and change files.

mod attach;
mod edit;
mod encoding;
mod glob;
mod grep;
mod lines;
mod masked;
mod named;
mod page;
mod pattern;
mod reach;
mod read;
mod replace;
mod walk;
mod write;

pub use attach::{Attached, attachments, operator_attachments};
pub(super) use glob::glob;
pub(super) use grep::grep;
pub(super) use reach::FileAccess;
pub(super) use read::{list_dir, media_type, read_file};
pub use walk::{project_files, typed_names};
pub(super) use write::{edit_file, write_file};
