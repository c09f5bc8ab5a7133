//! Whose work an event or a question belongs to.

use super::{AgentName, ChainId, ConversationId, Item, Job, PlanHeader, PlanId, Seq, StepId};
use serde::{Deserialize, Serialize};

/// What an event is about.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub agent: AgentName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain_id: Option<ChainId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_id: Option<PlanId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_id: Option<StepId>,
    #[serde(default, deserialize_with = "Item::present", skip_serializing_if = "Option::is_none")]
    pub item: Option<Item>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Seq>,
    /// Absent for unattended work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation_id: Option<ConversationId>,
    /// On a question of delegated work: the outermost plan that waits for it, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_plan_id: Option<PlanId>,
}

impl Subject {
    pub fn agent(agent: AgentName) -> Self {
        Self { agent, ..Self::default() }
    }

    pub fn plan(header: &PlanHeader) -> Self {
        Self {
            chain_id: Some(header.chain_id.clone()),
            plan_id: Some(header.id.clone()),
            ..Self::agent(header.agent.clone())
        }
    }

    /// The plan that the event changes. A turn's question only names the step that it serves.
    pub fn own_plan(&self) -> Option<&PlanId> {
        self.plan_id.as_ref().filter(|_| self.turn.is_none())
    }

    pub fn job(&self) -> Option<Job> {
        if let Some(turn) = self.turn {
            return Some(Job::Turn { turn });
        }
        let (plan_id, step_id) = (self.plan_id.clone()?, self.step_id.clone()?);
        Some(Job::Step { plan_id, step_id, item: self.item.clone(), attempt: self.attempt? })
    }

    /// `plan abc1 step_2`, `plan abc1` or `agent default`.
    pub fn label(&self) -> String {
        let item = self.item.as_ref().map(|item| format!("[{item}]")).unwrap_or_default();
        match (&self.plan_id, self.step_id.as_ref().map(|step| format!("{step}{item}"))) {
            (Some(plan), Some(step)) if self.turn.is_some() => {
                format!("agent {} for plan {plan} {step}", self.agent)
            }
            (Some(plan), Some(step)) => format!("plan {plan} {step}"),
            (Some(plan), None) => format!("plan {plan}"),
            (None, _) => format!("agent {}", self.agent),
        }
    }
}
