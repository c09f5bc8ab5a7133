//! Finds a plan by a prefix of its id, in the state or among the completed plans on disk.

use std::collections::{BTreeMap, BTreeSet};

use super::Context;
use reyn_core::plan::Plan;
use reyn_core::state::FoundPlan;
use reyn_core::state::{State, UnreadablePlan};
use reyn_host::threads::blocking;
use reyn_protocol::{AgentName, PlanHeader, PlanId, Refusal, by_prefix};
use reyn_store::Archive;

/// Blocks.
pub fn find_plan(
    state: &State,
    unreadable: &BTreeMap<PlanId, UnreadablePlan>,
    archive: &Archive,
    prefix: &str,
) -> Result<FoundPlan, Refusal> {
    let id = whole_id(ids_in(state), archive, prefix)?;
    in_memory(state, unreadable, &id).map_or_else(|| on_disk(archive, &id), Ok)
}

/// The plan and the state, as they are on disk. Blocks.
pub(super) fn with_state(archive: &Archive, prefix: &str) -> Result<(State, Plan), Refusal> {
    let loaded = archive.load().map_err(|error| Refusal::failed(error.to_string()))?;
    let plan = find_plan(&loaded.state, &loaded.unreadable, archive, prefix)?.plan()?;
    Ok((loaded.state, plan))
}

/// A plan that the model of `agent` may act on.
pub(super) async fn of_agent(
    context: &Context,
    agent: &AgentName,
    prefix: String,
) -> Result<Plan, Refusal> {
    let archive = context.archive.clone();
    let (_, plan) = blocking(move || with_state(&archive, &prefix)).await?;
    match &plan.header {
        header if header.agent == *agent => Ok(plan),
        PlanHeader { id, agent, .. } => Err(Refusal::denied(format!(
            "plan {id} is the agent {agent}'s; only it or the operator can change it"
        ))),
    }
}

pub(super) fn ids_in(state: &State) -> BTreeSet<PlanId> {
    state.plans.keys().chain(state.unfinished.keys()).cloned().collect()
}

/// Blocks, unless `prefix` is one of the `known` ids.
pub(super) fn whole_id(
    mut known: BTreeSet<PlanId>,
    archive: &Archive,
    prefix: &str,
) -> Result<PlanId, Refusal> {
    if !known.contains(prefix) {
        known.extend(archive.stored_plan_ids());
    }
    by_prefix("plan", prefix, known)
}

pub(super) fn in_memory(
    state: &State,
    unreadable: &BTreeMap<PlanId, UnreadablePlan>,
    id: &PlanId,
) -> Option<FoundPlan> {
    if let Some(plan) = state.plans.get(id) {
        return Some(FoundPlan::Plan(Box::new(plan.clone())));
    }
    let (agent, cause) = (state.unfinished.get(id)?.agent.clone(), unreadable.get(id)?.clone());
    Some(FoundPlan::Unreadable { id: id.clone(), agent, cause })
}

/// Blocks.
pub(super) fn on_disk(archive: &Archive, id: &PlanId) -> Result<FoundPlan, Refusal> {
    let stored = archive.stored_plan(id).map_err(|error| Refusal::failed(error.to_string()))?;
    match (stored, archive.layout().agent_of(id)) {
        (Some(Ok(plan)), _) => Ok(FoundPlan::Plan(Box::new(plan))),
        (Some(Err(cause)), Some(agent)) => {
            Ok(FoundPlan::Unreadable { id: id.clone(), agent, cause })
        }
        _ => Err(Refusal::not_found(format!("no plan \"{id}\"; it has just been removed"))),
    }
}
