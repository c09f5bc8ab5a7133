//! Removes completed plans. Their files are read off the coordinator, which must never wait.

use super::commands::{Done, Requester};
use super::{Coordinator, Message};
use crate::engine::blocking;
use crate::plan::{Outcome, Plan};
use crate::protocol::{AgentName, Kind, PlanId, Refusal, Subject, text};
use crate::store::Archive;

/// A plan's folder, as it was a moment ago.
pub struct Stored {
    agent: AgentName,
    id: PlanId,
    is_open: bool,
}

pub type Survey = Result<Vec<Stored>, Refusal>;

impl Coordinator {
    pub(super) fn survey_plans(&mut self, requester: Requester) {
        let (archive, mailbox) = (self.services.archive.clone(), self.mailbox.clone());
        self.workers.spawn(async move {
            let stored = blocking(move || survey(&archive)).await;
            drop(mailbox.send(Message::Surveyed(stored, requester)));
        });
    }

    pub(super) fn prune(&mut self, survey: Survey, requester: Requester) {
        self.serve(requester, |coordinator| {
            let (mut stored, state) = (survey?, &coordinator.state);
            stored.retain(|plan| {
                !state.unfinished.contains_key(&plan.id)
                    && !state.plans.get(&plan.id).map_or(plan.is_open, is_open)
            });
            let receipt = format!("removed {}", text::counted(stored.len(), "completed plan"));
            for Stored { agent, id, .. } in stored {
                let subject = Subject { plan_id: Some(id), ..Subject::agent(agent) };
                coordinator.record(subject, Kind::PlanPruned);
            }
            Ok(Done::saying(receipt))
        });
    }
}

/// A plan that is in a newer format, or cannot be opened now, may be unfinished.
fn survey(archive: &Archive) -> Survey {
    let (layout, mut stored) = (archive.layout(), Vec::new());
    for agent in layout.agents() {
        for id in layout.plans(&agent) {
            let plan = archive.plan(&id).map_err(|error| Refusal(error.to_string()))?;
            let is_open = plan.as_ref().is_some_and(is_open);
            stored.push(Stored { agent: agent.clone(), id, is_open });
        }
    }
    Ok(stored)
}

fn is_open(plan: &Plan) -> bool {
    plan.progress().outcome != Some(Outcome::Completed)
}
