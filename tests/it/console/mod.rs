//! The console, through a pseudo-terminal and a terminal emulator.

mod chat;
mod composer;
mod conversations;
mod news;
mod plans;
mod questions;
mod story;
mod terminal;

use crate::support::routing::{self, Route};
use crate::support::{Model, Reply, Request};

/// Every message gets a direct reply.
fn chatting(reply: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Model {
    routing::model(|_| Route::chitchat(), reply)
}

/// The left half of the screen.
fn chat_pane(screen: &str) -> String {
    let rows = screen.lines().filter_map(|row| row.strip_prefix('│')?.split('│').next());
    rows.map(str::trim_end).collect::<Vec<_>>().join("\n")
}
