//! What has happened since a console was last attached, and what is left to do.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::apply::RECENT_PLANS;
use super::{PlanStatus, State, Turn, TurnState};
use crate::plan::{self, Plan, StepState};
use reyn_protocol::{
    AgentName, ConversationId, Event, Item, PlanId, Question, QuestionId, Seq, StepId, Text, Usage,
};

const FAILED_TURNS_KEPT: usize = 20;

/// Where the project stood when a console last showed it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastSeen {
    pub seq: Seq,
    pub ts: Timestamp,
    pub spent: Usage,
    pub completions: u64,
}

impl LastSeen {
    pub fn of(state: &State, now: Timestamp) -> Self {
        Self { seq: state.seq, ts: now, spent: state.spend.total, completions: state.completions }
    }
}

/// A message of the operator's that got no answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedTurn {
    /// The event that ended it.
    seq: Seq,
    turn: Seq,
    agent: AgentName,
    conversation_id: Option<ConversationId>,
    error: Text,
}

/// The counts are of the plans and turns that answer to the operator.
#[derive(Debug, Clone, Default, Serialize)]
pub struct News {
    pub running: usize,
    pub waiting: usize,
    /// A plan counts until it is resumed or deleted, and a turn until a console has shown it.
    pub failed: usize,
    pub paused: usize,
    pub interrupted: usize,
    /// Absent if no console has ever been attached.
    pub since: Option<Timestamp>,
    /// Plans that have completed since then. Only the last few are in `plans`.
    pub completed: usize,
    /// Spent since then.
    pub usage: Usage,
    pub questions: Vec<AskedQuestion>,
    /// The unfinished and the newly completed, latest first.
    pub plans: Vec<PlanNews>,
    pub causes: Vec<SharedFailure>,
    /// Whether anything is new, or waits for an answer.
    #[serde(skip)]
    pub is_worth_showing: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct AskedQuestion {
    pub id: QuestionId,
    pub agent: AgentName,
    pub plan_id: Option<PlanId>,
    pub step_id: Option<StepId>,
    pub text: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct PlanNews {
    pub plan_id: PlanId,
    pub status: PlanStatus,
    pub goal: Text,
    pub skill: Option<String>,
    pub completed_steps: usize,
    pub total_steps: usize,
    pub completed_items: usize,
    pub total_items: usize,
    /// Some step or item is.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undone: bool,
    pub duration_ms: u64,
    /// With what its skills and agents spent.
    pub usage: Usage,
    pub ended: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize)]
pub struct SharedFailure {
    pub error: Text,
    pub hits: Vec<FailedWork>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum FailedWork {
    Step {
        plan_id: PlanId,
        step_id: StepId,
        #[serde(skip_serializing_if = "Option::is_none")]
        item: Option<Item>,
    },
    Turn {
        turn: Seq,
        agent: AgentName,
        conversation_id: Option<ConversationId>,
    },
}

impl News {
    /// It names only the completed plans that are in `state.plans`.
    pub fn of(state: &State, seen: &LastSeen, now: Timestamp) -> Self {
        // After `state/` has been restored from a backup, the mark is of another history.
        let seen = &Some(seen.clone()).filter(|seen| seen.seq <= state.seq).unwrap_or_default();
        let is_new = |plan: &Plan| plan.progress().ended.is_some_and(|ended| ended > seen.ts);
        let recent = state.recent.iter().filter_map(|id| state.plans.get(id));
        let unfinished = state.unfinished.keys().filter_map(|id| state.plans.get(id));
        let plans = unfinished.chain(recent.filter(|plan| is_new(plan)));
        let mut plans: Vec<_> = plans.filter(|plan| answers_to_operator(state, plan)).collect();
        plans.sort_by_key(|plan| Reverse(plan.progress().ended.unwrap_or(plan.header.created)));
        let failed_turns: Vec<_> =
            state.failed_turns.iter().filter(|turn| turn.seq > seen.seq).collect();

        let mut news = Self {
            failed: failed_turns.len(),
            // Those whose files cannot be read.
            interrupted: state
                .unfinished
                .keys()
                .filter(|id| !state.plans.contains_key(*id))
                .count(),
            since: Some(seen.ts).filter(|ts| *ts != Timestamp::default()),
            usage: spent_since(state.spend.total, seen.spent),
            questions: state.questions.iter().map(AskedQuestion::of).collect(),
            plans: plans.iter().map(|plan| PlanNews::of(state, plan, now)).collect(),
            causes: causes(&plans, &failed_turns),
            ..Self::default()
        };
        let turns = state.turns.values().filter(|turn| turn.from.is_none());
        let turns = turns.map(|turn| turn_status(state, turn));
        for status in news.plans.iter().map(|plan| plan.status).chain(turns) {
            *match status {
                PlanStatus::Running => &mut news.running,
                PlanStatus::Waiting => &mut news.waiting,
                PlanStatus::Paused => &mut news.paused,
                PlanStatus::Interrupted => &mut news.interrupted,
                PlanStatus::Failed => &mut news.failed,
                PlanStatus::Completed => &mut news.completed,
            } += 1;
        }
        let completions = state.completions.saturating_sub(seen.completions);
        // That counts a plan again for each re-run, so it serves only where some are not at hand.
        let mut recent = state.recent.iter().map(|id| state.plans.get(id));
        let has_overflowed =
            recent.clone().flatten().filter(|it| is_new(it)).count() >= RECENT_PLANS;
        if has_overflowed || matches!(recent.next_back(), Some(None)) {
            news.completed = news.completed.max(completions as usize);
        }
        let has_new_failure = |plan: &Plan| {
            plan.failures().any(|(at, _)| plan.unit(at).current.touched > Some(seen.ts))
        };
        news.is_worth_showing = news.completed + failed_turns.len() + news.questions.len() > 0
            || news.usage.tokens() > 0
            || plans.iter().any(|plan| is_new(plan) || has_new_failure(plan));
        news
    }
}

/// Once a skill's run has ended, only its own header still says that a step waited for it.
fn answers_to_operator(state: &State, plan: &Plan) -> bool {
    let open = state.header(&plan.header.id).filter(|_| plan.progress().outcome.is_none());
    !open.unwrap_or(&plan.header).awaited
}

fn turn_status(state: &State, turn: &Turn) -> PlanStatus {
    let is_at_work = |other: &Turn| {
        let is_ahead =
            turn.conversation_id.is_some() && other.conversation_id == turn.conversation_id;
        other.phase == TurnState::Running && (is_ahead || other.root == turn.root)
    };
    let runs =
        |plan: &Plan| plan.header.root == turn.root && state.status(plan) == PlanStatus::Running;
    match turn.phase {
        TurnState::Waiting => PlanStatus::Waiting,
        TurnState::Delegated if state.children_wait_for_operator(&turn.job()) => {
            PlanStatus::Waiting
        }
        _ if state.turns.values().any(is_at_work) || state.plans.values().any(runs) => {
            PlanStatus::Running
        }
        _ => PlanStatus::Interrupted,
    }
}

fn spent_since(total: Usage, before: Usage) -> Usage {
    let dollars = total.dollars.map(|dollars| dollars - before.dollars.unwrap_or(0.0));
    Usage {
        input_tokens: total.input_tokens.saturating_sub(before.input_tokens),
        cached_tokens: total.cached_tokens.saturating_sub(before.cached_tokens),
        output_tokens: total.output_tokens.saturating_sub(before.output_tokens),
        dollars: dollars.map(|dollars| dollars.max(0.0)),
    }
}

/// Over all plans at once, since one bad key fails them all.
fn causes(plans: &[&Plan], turns: &[&FailedTurn]) -> Vec<SharedFailure> {
    let steps = plans.iter().flat_map(|plan| {
        plan.failures().map(|(at, error)| {
            let (step_id, item) = (plan.steps()[at.step].id.clone(), plan.item(at).cloned());
            (
                FailedWork::Step { plan_id: plan.header.id.clone(), step_id, item },
                plan.own_name(at),
                error,
            )
        })
    });
    let turns = turns.iter().map(|FailedTurn { turn, agent, conversation_id, error, .. }| {
        let (agent, conversation_id) = (agent.clone(), conversation_id.clone());
        (FailedWork::Turn { turn: *turn, agent, conversation_id }, "", error)
    });
    let causes = plan::causes(steps.chain(turns)).into_iter();
    causes.map(|plan::FailureCause { error, hits }| SharedFailure { error, hits }).collect()
}

impl AskedQuestion {
    fn of(Question { id, origin, ask, .. }: &Question) -> Self {
        Self {
            id: id.clone(),
            agent: origin.agent.clone(),
            plan_id: origin.plan_id.clone(),
            step_id: origin.step_id.clone(),
            text: ask.line(200),
        }
    }
}

impl PlanNews {
    fn of(state: &State, plan: &Plan, now: Timestamp) -> Self {
        let id = &plan.header.id;
        let lists = || (0..plan.steps().len()).filter_map(|at| plan.items(at));
        let is_asked = || state.questions.iter().any(|asked| asked.origin.own_plan() == Some(id));
        Self {
            plan_id: id.clone(),
            status: match state.status(plan) {
                // A limit pauses the plan that it asks about.
                PlanStatus::Paused if is_asked() => PlanStatus::Waiting,
                status => status,
            },
            goal: plan.goal().clone(),
            skill: plan.header.skill.clone(),
            completed_steps: plan.count(StepState::Completed),
            total_steps: plan.steps().len(),
            completed_items: lists().map(|items| items.count(StepState::Completed)).sum(),
            total_items: lists().map(|items| items.list.len()).sum(),
            undone: plan.undone().next().is_some(),
            duration_ms: plan.busy_ms(now),
            usage: plan.progress().cost(),
            ended: plan.progress().ended,
        }
    }
}

impl State {
    /// A turn leaves the state when it ends, and nobody may be there to see it fail.
    pub(super) fn remember_failure(&mut self, event: &Event, error: &Text) {
        let turn = event.subject.turn.and_then(|turn| self.turns.get(&turn));
        let Some(turn) = turn.filter(|turn| turn.from.is_none()) else { return };
        self.failed_turns.push_back(FailedTurn {
            seq: event.seq,
            turn: turn.id,
            agent: turn.agent.clone(),
            conversation_id: turn.conversation_id.clone(),
            error: error.clone(),
        });
        if self.failed_turns.len() > FAILED_TURNS_KEPT {
            self.failed_turns.pop_front();
        }
    }

    /// An error can quote the message that it was about.
    pub(super) fn forget_failures(&mut self, conversation: &ConversationId) {
        self.failed_turns.retain(|turn| turn.conversation_id.as_ref() != Some(conversation));
    }
}
