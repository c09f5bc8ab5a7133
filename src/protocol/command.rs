//! What a front end can ask the engine to do. Ids are as typed: a unique prefix is enough.

use serde::{Deserialize, Serialize};

use super::{AgentName, PlanSpec, StepEdit, Text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    /// `@path` in `text` attaches that project file.
    Send {
        agent: AgentName,
        text: Text,
        mode: Mode,
    },
    /// Stops the agent's current turn, never a plan.
    StopTurn {
        agent: AgentName,
    },
    /// Starts a new conversation. `history.jsonl` keeps the old one.
    Clear {
        agent: AgentName,
    },
    RunPlan {
        agent: AgentName,
        spec: PlanSpec,
    },
    /// Applies the resume policy to everything that an earlier process left unfinished.
    Recover,
    /// Continues a paused, interrupted or failed plan, keeping every recorded call.
    Resume {
        plan: String,
    },
    Rerun {
        plan: String,
        step: String,
        rerun: Rerun,
    },
    Pause {
        plan: String,
    },
    Discard {
        plan: String,
        step: Option<String>,
    },
    /// Deletes the completed plans.
    Prune,
    /// `answer` is a choice with an optional reason, or text; see `Ask::read_answer`.
    Answer {
        question: String,
        answer: String,
    },
}

/// How a message is routed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Route,
    /// Straight to the planner.
    Plan,
    /// Straight to this skill.
    Skill(String),
}

impl Mode {
    /// A message as the chat shows it. A skill can be run with no words.
    pub fn wording(&self, text: &Text) -> Text {
        match self {
            Self::Skill(name) if text.trim().is_empty() => format!("Run the skill {name}").into(),
            _ => text.clone(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rerun {
    Clear(Scope),
    /// Changes the step, then runs it and its dependents again.
    Edit(StepEdit),
    /// Takes this as the step's output, and runs its dependents again.
    Output(Text),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// `resume --from`: the step, every later one in plan order, and all their dependents.
    From,
    /// `retry`: the step and what depends on it.
    Only,
}

/// Why a command changed nothing, and what to do instead.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);
