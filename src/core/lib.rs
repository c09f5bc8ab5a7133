//! Plans, tapes and the project's state, and what each event does to them. Nothing here reads a file
//! or the clock, so replay, the engine and the console all come to the same state.

pub mod link;
pub mod plan;
pub mod state;
pub mod tape;
#[cfg(any(test, feature = "testing"))]
#[allow(clippy::unwrap_used, reason = "only tests call it")]
pub mod testing;
