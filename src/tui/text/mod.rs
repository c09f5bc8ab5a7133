//! Turning text into rows of cells: wrapping, Markdown, and scrolling through any amount of it.

mod document;
mod highlight;
mod markdown;
mod reader;
mod row;
mod table;

pub use document::{Document, Format};
pub use highlight::Painter;
pub use markdown::code_blocks;
pub use reader::Reader;
pub use row::{Row, columns, fit, pad, put, row_width, span, width, wrap};
