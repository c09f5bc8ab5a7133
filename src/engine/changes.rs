//! Who is the author of a job's changes, and whose changes the operator means.

use std::collections::{BTreeMap, BTreeSet};

use super::lookup;
use reyn_coordinator::job::Lineage;
use reyn_core::plan::Plan;
use reyn_core::state::FoundPlan;
use reyn_core::state::{EventQuery, State};
use reyn_protocol::{
    ChangeOwner, EventKind, Item, Job, PlanId, Refusal, Seq, StepId, by_prefix, text,
};
use reyn_store::Archive;
use reyn_workspace::{Author, ChangeHistory, WorkSelection};

pub(super) fn author(state: &State, job: &Job, lineage: Lineage) -> Author {
    let mut jobs = vec![job.clone()];
    while let Some(parent) = jobs.last().and_then(|job| starter(state, job)) {
        if jobs.contains(parent) {
            break;
        }
        jobs.push(parent.clone());
    }
    Author { jobs, agent: lineage.agent, conversation_id: lineage.conversation_id }
}

fn starter<'a>(state: &'a State, job: &Job) -> Option<&'a Job> {
    let waiter = match job {
        Job::Turn { turn } => &state.turns.get(turn)?.from.as_ref()?.1,
        Job::Step { plan_id, .. } => state.header(plan_id)?.parent.as_ref()?,
    };
    Some(&waiter.job)
}

/// `None` if no id is given, and no change stands. A discarded plan is known by its changes. Blocks.
pub fn select(
    archive: &Archive,
    history: &ChangeHistory,
    whose: &ChangeOwner,
) -> Result<Option<WorkSelection>, Refusal> {
    let Some(typed) = &whose.id else {
        let refusal = || Refusal::invalid("--item needs a plan's id");
        return whose.items.is_empty().then(|| history.latest()).ok_or_else(refusal);
    };
    if let Ok(turn) = typed.parse() {
        if !(whose.steps.is_empty() && whose.items.is_empty()) {
            return Err(Refusal::invalid(format!(
                "{turn} is a turn, and only a plan has steps and items"
            )));
        }
        return select_turn(archive, history, turn).map(Some);
    }
    let loaded = archive.load().map_err(|error| Refusal::failed(error.to_string()))?;
    let mut ids: BTreeSet<PlanId> = history.jobs().filter_map(Job::plan_id).cloned().collect();
    ids.extend(lookup::ids_in(&loaded.state));
    let id = lookup::whole_id(ids, archive, typed)?;
    let mut known = Known::new();
    for job in history.jobs().filter(|job| job.plan_id() == Some(&id)) {
        if let Job::Step { step_id, item, .. } = job {
            known.entry(step_id.clone()).or_default().extend(item.clone());
        }
    }
    let found = lookup::find_plan(&loaded.state, &loaded.unreadable, archive, id.as_ref());
    for step in found.and_then(FoundPlan::plan).iter().flat_map(Plan::steps) {
        let items =
            step.items.iter().flat_map(|items| &items.list).map(|listed| listed.item.clone());
        known.entry(step.id.clone()).or_default().extend(items);
    }
    let find = |typed: &String| match known.get_key_value(typed.as_str()) {
        Some((step, _)) => Ok(step.clone()),
        None => by_prefix("step", typed, known.keys()).cloned(),
    };
    let mut steps = whose.steps.iter().map(find).collect::<Result<_, _>>()?;
    let items = select_items(&known, &mut steps, &whose.items)?;
    Ok(Some(WorkSelection::Plan { id, steps, items }))
}

/// A plan's steps and their items, also those that only its changes still name.
type Known = BTreeMap<StepId, BTreeSet<Item>>;

fn select_items(
    known: &Known,
    steps: &mut Vec<StepId>,
    typed: &[String],
) -> Result<Vec<Item>, Refusal> {
    if typed.is_empty() {
        return Ok(Vec::new());
    }
    let listing: Vec<_> = known.keys().filter(|step| !known[*step].is_empty()).collect();
    if let ([], [only]) = (&steps[..], &listing[..]) {
        steps.push((*only).clone());
    }
    let Some(step) = steps.first().filter(|step| listing.contains(step)) else {
        return Err(Refusal::invalid(format!(
            "name a step that has items; those are: {}",
            text::list(listing)
        )));
    };
    let find = |typed: &String| {
        Item::readings(typed).find(|item| known[step].contains(item)).ok_or_else(|| {
            let some = text::list(known[step].iter().take(10).map(ToString::to_string));
            Refusal::not_found(format!(
                "{step} has no item {:?}; its first are: {some}",
                text::one_line(typed, 80)
            ))
        })
    };
    typed.iter().map(find).collect()
}

fn select_turn(
    archive: &Archive,
    history: &ChangeHistory,
    turn: Seq,
) -> Result<WorkSelection, Refusal> {
    let is_logged = || {
        let query = EventQuery { after: turn.checked_sub(1), limit: 1, ..EventQuery::default() };
        archive.events(&query).unwrap_or_default().iter().any(|event| {
            event.seq == turn
                && matches!(
                    event.kind,
                    EventKind::UserMessageReceived { .. } | EventKind::AgentMessageSent { .. }
                )
        })
    };
    if history.jobs().any(|job| *job == Job::Turn { turn }) || is_logged() {
        return Ok(WorkSelection::Turn(turn));
    }
    Err(Refusal::not_found(format!(
        "no turn {turn}; a turn's id is the number of its message in `reyn events --filter \
         user_message_received`"
    )))
}
