//! A plan's graph and its state machine. Nothing here touches tokio, a file or the clock.

mod answer;
mod causes;
mod comparing;
mod events;
pub mod expression;
mod graph;
mod inputs;
mod items;
mod jinja;
pub mod keys;
mod lanes;
mod list;
mod machine;
mod mentions;
mod old_fingerprints;
pub mod output;
pub mod params;
mod placeholders;
mod preview;
mod queue;
mod readiness;
pub mod references;
mod respelling;
mod revision;
pub mod spelling;
mod step;
#[cfg(test)]
mod tests;
mod timing;
mod trial;
mod undoing;
mod unit;
mod variables;
mod words;

pub use causes::{FailureCause, causes, tally};
pub use graph::{Graph, InvalidPlan, KnownNames, check_names};
pub use inputs::{InputFiles, StepInputs};
pub use items::{EarlierList, Items, ListedItem};
pub use lanes::Lanes;
pub use list::ItemList;
pub use machine::{Plan, PlanOutcome, PlanProgress, UnitPlace};
pub use mentions::CommandMentions;
pub use preview::Preview;
pub use queue::Lane;
pub use revision::{Comparison, essence};
pub use step::Step;
pub use trial::TRIAL_ITEMS;
pub use unit::{Attempt, StepState, Unit};

/// The JSON Schema of plan files.
pub const SCHEMA: &str = include_str!("../assets/plan.schema.json");
