//! Everything that the log says about a project: its plans, open turns, questions and spending.
//!
//! The engine, replay and the console each hold a [`State`] and feed it the same events.

mod apply;
mod bulletin;
mod conversation;
mod news;
mod query;
mod spend;
mod status;
mod stored;
mod turn;
mod waiters;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

pub use bulletin::{Medium, Tone};
pub use conversation::Conversation;
pub use news::{FailedTurn, LastSeen, News};
pub use query::EventQuery;
pub use spend::Spend;
pub use status::PlanStatus;
pub use stored::{Commit, FoundPlan, UnreadablePlan};
pub use turn::{Turn, TurnState};

use crate::plan::Plan;
use crate::tape::Tape;
use reyn_protocol::{
    AgentName, ChainId, ConversationId, Job, Phase, PlanHeader, PlanId, Question, Seq, Subject,
};

/// Serialised, this is the checkpoint. Plans are stored apart, each in its own folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// The last event applied.
    pub seq: Seq,
    /// Every plan that has not completed, whether or not its files could be read.
    pub unfinished: BTreeMap<PlanId, PlanHeader>,
    /// The last few plans to complete, oldest first.
    pub recent: VecDeque<PlanId>,
    /// How often a plan has completed with an answer for the operator.
    #[serde(default)]
    pub completions: u64,
    /// The last few, oldest first.
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    pub failed_turns: VecDeque<FailedTurn>,
    /// The plans in memory: the readable unfinished ones, and completed ones that are in use.
    #[serde(skip)]
    pub plans: BTreeMap<PlanId, Plan>,
    /// The plans that events may have changed since this was last taken. A child's result changes a
    /// plan that its event does not name.
    #[serde(skip)]
    pub changed: BTreeSet<PlanId>,
    /// Messages that have not been answered, oldest first. They are the agents' inboxes.
    pub turns: BTreeMap<Seq, Turn>,
    /// The operator's inbox, oldest first.
    pub questions: Vec<Question>,
    pub conversations: BTreeMap<ConversationId, Conversation>,
    /// An agent that is not listed is still in its first conversation.
    pub current: BTreeMap<AgentName, ConversationId>,
    pub spend: Spend,
}

impl State {
    pub fn insert_plan(&mut self, plan: Plan) {
        self.plans.insert(plan.header.id.clone(), plan);
    }

    /// No process runs anything any more, and none could record that.
    pub fn interrupt(&mut self) {
        let plans = self.plans.values_mut();
        plans.filter(|plan| plan.progress().outcome.is_none()).for_each(Plan::interrupt);
        self.turns
            .values_mut()
            .filter(|turn| turn.phase == TurnState::Running)
            .for_each(Turn::release_worker);
    }

    /// The tape of a job that has not ended or been replaced.
    /// Of the unit that `job` works on.
    pub fn phase(&self, job: &Job) -> Option<Phase> {
        let plan = self.plans.get(job.plan_id()?)?;
        Some(plan.unit(plan.current(job)?).phase)
    }

    pub fn tape(&self, job: &Job) -> Option<&Tape> {
        match job {
            Job::Turn { turn } => Some(&self.turns.get(turn)?.tape),
            Job::Step { plan_id, .. } => {
                let plan = self.plans.get(plan_id)?;
                Some(&plan.unit(plan.current(job)?).current.tape)
            }
        }
    }

    /// The subject of the events of a job that has not ended or been replaced.
    pub fn subject(&self, job: &Job) -> Option<Subject> {
        match job {
            Job::Turn { turn } => Some(self.turns.get(turn)?.subject()),
            Job::Step { plan_id, .. } => {
                let plan = self.plans.get(plan_id)?;
                Some(plan.subject(plan.current(job)?))
            }
        }
    }

    /// Whether all that is left of a chain is plans that have failed.
    pub fn has_ended(&self, root: &ChainId) -> bool {
        let mut plans = self.plans.values().filter(|plan| plan.header.root == *root);
        plans.all(|plan| plan.progress().outcome.is_some())
            && self.turns.values().all(|turn| turn.root != *root)
    }

    pub fn waits_at_limit(&self, id: &PlanId) -> bool {
        self.questions
            .iter()
            .any(|Question { origin, ask, .. }| origin.own_plan() == Some(id) && ask.pauses_plan())
    }

    pub fn header(&self, id: &PlanId) -> Option<&PlanHeader> {
        self.unfinished.get(id).or_else(|| Some(&self.plans.get(id)?.header))
    }

    /// The chain of the operator's message or command that `subject` serves.
    pub fn root(&self, subject: &Subject) -> Option<&ChainId> {
        if let Some(turn) = subject.turn {
            return Some(&self.turns.get(&turn)?.root);
        }
        Some(&self.header(subject.plan_id.as_ref()?)?.root)
    }
}
