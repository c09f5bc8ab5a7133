//! Finds a plan by a prefix of its id, in the state or among the completed plans on disk.

use std::collections::BTreeMap;

use crate::plan::Plan;
use crate::protocol::{AgentName, PlanId, Refusal, by_prefix};
use crate::state::State;
use crate::store::{Archive, Unreadable};

pub enum Found {
    InState(PlanId),
    Stored(Box<Plan>),
    Unreadable { id: PlanId, agent: AgentName, cause: Unreadable },
}

impl Found {
    /// The refusal of whatever needs the plan's steps.
    pub fn refusal(id: &PlanId, cause: &Unreadable) -> Refusal {
        Refusal(format!(
            "plan {id} cannot be used: {cause}. Remove it with `reyn plan discard {id}`, and ask again"
        ))
    }
}

/// Blocks, unless `prefix` is the whole id of a plan in the state.
pub fn find_plan(
    state: &State,
    unreadable: &BTreeMap<PlanId, Unreadable>,
    archive: &Archive,
    prefix: &str,
) -> Result<Found, Refusal> {
    if let Some((id, _)) = state.plans.get_key_value(prefix) {
        return Ok(Found::InState(id.clone()));
    }
    let mut ids = archive.stored_plan_ids();
    ids.extend(state.plans.keys().chain(state.unfinished.keys()).cloned());
    let id = by_prefix("plan", prefix, ids)?;
    if state.plans.contains_key(&id) {
        return Ok(Found::InState(id));
    }
    if let (Some(cause), Some(header)) = (unreadable.get(&id), state.unfinished.get(&id)) {
        return Ok(Found::Unreadable { id, agent: header.agent.clone(), cause: cause.clone() });
    }
    let stored = archive.stored_plan(&id).map_err(|error| Refusal(error.to_string()))?;
    match (stored, archive.layout().agent_of(&id)) {
        (Some(Ok(plan)), _) => Ok(Found::Stored(Box::new(plan))),
        (Some(Err(cause)), Some(agent)) => Ok(Found::Unreadable { id, agent, cause }),
        _ => Err(Refusal(format!("no plan {prefix:?}; it has just been removed"))),
    }
}
