//! The full-screen console. It knows the engine only as commands, events and a [`Host`].

mod app;
mod deed;
mod host;
mod input;
mod marks;
mod overlay;
mod panes;
mod reports;
mod scene;
mod session;
mod target;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod theme;

pub use app::ConsoleOptions;
pub use host::{Host, ListEntry, Listing, ModelStatus};
pub use session::{ask_trust, run};
