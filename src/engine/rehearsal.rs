//! Takes a message as far as its decision, with nothing recorded and nothing changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::Context;
use super::worker::{self, EngineLink};
use reyn_coordinator::job::{JobTask, Permit, Stop, TurnTask, WorkerReport};
use reyn_core::state::Turn;
use reyn_core::tape::TapeEntry;
use reyn_protocol::{AgentName, Answer, Ask, ChainId, Choice, Decision, EventKind, Text};

pub struct Rehearsal {
    pub decision: Decision,
    /// What a turn would have told the operator on the way.
    pub notices: Vec<String>,
}

/// As the first message of a conversation. A reply may read whatever needs no approval.
pub async fn rehearse(
    context: &Arc<Context>,
    agent: AgentName,
    message: Text,
) -> Result<Rehearsal, String> {
    let (mut turn, mut notices) = (Turn::new(0, agent, ChainId::random(), message), Vec::new());
    loop {
        let ((opener, gate), (reports, mut reported)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let reporter = Arc::new(move |report| match report {
            WorkerReport::Wait(_) => drop(opener.send(Permit::default())),
            WorkerReport::Live(_) => {}
            report => drop(reports.send(report)),
        });
        let task = TurnTask {
            turn: turn.clone(),
            origins: BTreeSet::new(),
            conversation: None,
            last_plan: None,
            plans: Vec::new(),
        };
        worker::work(
            JobTask::Turn(Box::new(task)),
            context.clone(),
            EngineLink { reporter, gate, commander: None, tracker: None },
        )
        .await;
        while let Ok(report) = reported.try_recv() {
            match (report, turn.decision.clone()) {
                (WorkerReport::Record(EventKind::RoutingDecided(decision)), _) => {
                    turn.decision = Some(*decision);
                }
                (WorkerReport::Record(EventKind::Notice { text }), _) => {
                    notices.push(text.to_string());
                }
                (WorkerReport::Record(kind), _) => turn.tape.record(&kind),
                (WorkerReport::Ended(Err(Stop::Failed(error))), _) => return Err(error.to_string()),
                (WorkerReport::Ended(Err(Stop::Ask(Ask::Approval(_)))), _) => {
                    let text = "Nobody can be asked now.".into();
                    turn.tape.push(TapeEntry::Answer(Answer {
                        choice: Choice::Deny,
                        text,
                        approves: None,
                    }));
                }
                (WorkerReport::Ended(Err(Stop::Ask(ask))), _) => {
                    return Err(ask.body().to_string());
                }
                (WorkerReport::Ended(ended), Some(mut decision)) => {
                    decision.reply_text = ended.ok().flatten().or(decision.reply_text);
                    return Ok(Rehearsal { decision, notices });
                }
                (WorkerReport::Ended(_), None) => {
                    return Err("the turn ended with no decision".into());
                }
                _ => {}
            }
        }
    }
}
