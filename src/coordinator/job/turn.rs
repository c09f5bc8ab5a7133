//! What the worker of a turn is given.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Lineage;
use reyn_core::plan::Plan;
use reyn_core::state::{Conversation, Turn};
use reyn_protocol::{Background, PlanId, PlanSpec};

#[derive(Debug, Clone)]
pub struct TurnTask {
    pub turn: Turn,
    /// Of the models that have answered it, or the plan that it works for.
    pub origins: BTreeSet<String>,
    /// Absent for unattended work.
    pub conversation: Option<Conversation>,
    /// The plan that a request to revise refers to, if it is in memory.
    pub last_plan: Option<LastPlan>,
    /// A line on each of the agent's unfinished plans.
    pub plans: Vec<String>,
}

impl TurnTask {
    pub fn lineage(&self) -> Lineage {
        let Turn { agent, chain_id, root, hops, conversation_id, .. } = &self.turn;
        Lineage {
            agent: agent.clone(),
            chain_id: chain_id.clone(),
            root: root.clone(),
            hops: *hops,
            nesting: 0,
            conversation_id: conversation_id.clone(),
            unattended: conversation_id.is_none(),
        }
    }

    pub fn background(&self) -> Background {
        match self.turn.from {
            None => Background { words: self.turn.text.clone(), ..Background::default() },
            Some(_) => self.turn.background.clone(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct LastPlan {
    pub id: PlanId,
    pub spec: Arc<PlanSpec>,
    pub background: Background,
}

impl LastPlan {
    pub fn of(plan: &Plan) -> Self {
        let (id, background) = (plan.header.id.clone(), plan.background().clone());
        Self { id, spec: plan.spec().clone(), background }
    }
}
