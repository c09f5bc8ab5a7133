//! A plan's graph and its state machine. Nothing here touches tokio, a file or the clock.

mod causes;
mod graph;
mod machine;
mod preview;
mod step;
#[cfg(test)]
mod tests;
mod timing;

pub use causes::{Cause, causes};
pub use graph::{Graph, InvalidPlan, Known, check_names};
pub use machine::{Outcome, Plan, Progress};
pub use step::{Attempt, Step, StepState};
