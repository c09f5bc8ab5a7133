//! A plan's graph and its state machine. Nothing here touches tokio, a file or the clock.

mod graph;
mod machine;
mod preview;
mod step;
#[cfg(test)]
mod tests;

pub use graph::{Graph, InvalidPlan, Known, check_names};
pub use machine::{Outcome, Plan, Progress};
pub use step::{Attempt, Step, StepState};
