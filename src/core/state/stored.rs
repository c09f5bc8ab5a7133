//! What passes between the coordinator and the store.

use std::sync::Arc;

use crate::plan::Plan;
use reyn_protocol::{AgentName, Event, EventKind, PlanHeader, PlanId, PlanSpec, Refusal};

/// Events that become durable together.
#[derive(Debug, Default)]
pub struct Commit {
    /// The plans that these events start.
    pub plans: Vec<(PlanHeader, Arc<PlanSpec>)>,
    pub events: Vec<Arc<Event>>,
}

impl Commit {
    /// Whether its events delete files.
    pub fn removes(&self) -> bool {
        self.events.iter().any(|event| {
            matches!(
                event.kind,
                EventKind::PlanAborted { .. }
                    | EventKind::PlanPruned
                    | EventKind::ConversationRemoved
            )
        })
    }
}

/// Why a plan cannot be run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UnreadablePlan {
    #[error("its decomposition {0}")]
    Decomposition(String),
    #[error("its snapshot {0}")]
    Snapshot(String),
}

pub enum FoundPlan {
    Plan(Box<Plan>),
    Unreadable { id: PlanId, agent: AgentName, cause: UnreadablePlan },
}

impl FoundPlan {
    /// The refusal of whatever needs the plan's steps.
    pub fn refusal(id: &PlanId, cause: &UnreadablePlan) -> Refusal {
        Refusal::failed(format!(
            "plan {id} cannot be used: {cause}. Remove it with `reyn plan discard {id}`, and ask again"
        ))
    }

    pub fn plan(self) -> Result<Plan, Refusal> {
        match self {
            Self::Plan(plan) => Ok(*plan),
            Self::Unreadable { id, cause, .. } => Err(Self::refusal(&id, &cause)),
        }
    }
}
