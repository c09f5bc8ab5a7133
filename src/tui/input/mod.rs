//! What the operator types: key bindings, text editing, the composer and its completions.

mod complete;
mod composer;
mod editor;
mod keymap;

pub use complete::{Completion, Names};
pub use composer::Composer;
pub use editor::Editor;
pub use keymap::{BINDINGS, KeyAction, KeyContext, Keymap, typed_character};
