//! Removes completed plans. Their files are read off the coordinator, which must never wait.

use super::commands::{Done, Requester};
use super::{Coordinator, Message};
use crate::engine::blocking;
use crate::plan::{Outcome, Plan};
use crate::protocol::{AgentName, Kind, PlanId, Subject, text};
use crate::store::Archive;

/// A plan's folder, as it was a moment ago.
pub struct Stored {
    agent: AgentName,
    id: PlanId,
    is_open: bool,
}

impl Coordinator {
    pub(super) fn survey_plans(&mut self, requester: Requester) {
        let (archive, mailbox) = (self.services.archive.clone(), self.mailbox.clone());
        self.workers.spawn(async move {
            let stored = blocking(move || survey(&archive)).await;
            drop(mailbox.send(Message::Surveyed(stored, requester)));
        });
    }

    pub(super) fn prune(&mut self, mut stored: Vec<Stored>, requester: Requester) {
        self.serve(requester, |coordinator| {
            let state = &coordinator.state;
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

fn survey(archive: &Archive) -> Vec<Stored> {
    let layout = archive.layout();
    let of_agent = |agent: AgentName| {
        layout.plans(&agent).into_iter().map(move |id| Stored {
            is_open: archive.plan(&id).ok().flatten().as_ref().is_some_and(is_open),
            agent: agent.clone(),
            id,
        })
    };
    layout.agents().into_iter().flat_map(of_agent).collect()
}

fn is_open(plan: &Plan) -> bool {
    plan.progress().outcome != Some(Outcome::Completed)
}
