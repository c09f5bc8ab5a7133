//! What a front end can ask the engine to do. Ids and items are as typed: of an id, a unique prefix is
//! enough.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    AgentName, Background, ChainId, ChangeOwner, ConversationId, PlanSpec, StepEdit, Text,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// `@path` in `text` attaches that project file.
    Send {
        to: Addressee,
        text: Text,
        mode: RoutingMode,
    },
    RunPlan {
        to: Addressee,
        spec: PlanSpec,
        /// As typed.
        params: Vec<(String, String)>,
    },
    /// Changes a plan in place, and keeps the work that still holds.
    Revise {
        plan: String,
        spec: PlanSpec,
        params: Vec<(String, String)>,
        /// The chain of the message that asks for it in words, and those words.
        by: Option<(ChainId, Background)>,
    },
    /// Stops the conversation's current turn, never a plan.
    StopTurn {
        conversation: ConversationId,
    },
    /// Starts a new conversation, which becomes the agent's current one.
    Clear {
        agent: AgentName,
    },
    ResumeConversation {
        conversation: String,
    },
    RemoveConversation {
        conversation: String,
    },
    /// Applies the resume policy to everything that an earlier process left unfinished.
    Recover,
    /// As `Recover`, for a console whose engine has gone. Its flags replace none of the work's.
    CarryOn,
    /// Takes over a chain from an owner that has just left.
    Continue {
        root: ChainId,
    },
    /// Changes nothing, and wakes nothing.
    Follow {
        roots: BTreeSet<ChainId>,
    },
    /// Continues a paused, interrupted or failed plan, keeping every recorded call.
    Resume {
        plan: String,
    },
    Rerun {
        plan: String,
        steps: Vec<String>,
        items: Vec<String>,
        rerun: Rerun,
    },
    /// Adds words to the next model call of one step, or of every unfinished or failed one.
    Tell {
        plan: String,
        step: Option<String>,
        items: Vec<String>,
        text: Text,
    },
    Pause {
        plan: String,
    },
    Discard {
        plan: String,
        step: Option<String>,
        items: Vec<String>,
    },
    Prune(Prune),
    /// Takes back changes to files, other than those at the paths given.
    Undo(ChangeOwner, Vec<String>),
    /// Takes back the last undo.
    Redo,
    /// A re-run or a discard, which first undoes the steps that it clears, other than at the paths given.
    UndoBefore(Box<Self>, Vec<String>),
    /// `answer` is a choice with an optional reason, or text; see `Ask::read_answer`.
    Answer {
        question: String,
        answer: String,
    },
    /// For the work that this client starts or continues from now on.
    ChooseModel {
        name: String,
    },
    /// For the work that this client starts from now on.
    SetAuto {
        is_on: bool,
    },
    /// Downloads and loads the models that run in the engine's own process.
    PrepareModel,
    ListServers,
    /// The receipt's note is the prompt that the step would get now.
    ShowPrompt {
        plan: String,
        step: String,
        item: Option<String>,
    },
}

impl Command {
    #[must_use]
    pub fn undoing_if(self, undoes: bool) -> Self {
        if undoes { Self::UndoBefore(Box::new(self), Vec::new()) } else { self }
    }

    /// The work that it gives up, if it is a discard.
    pub fn discarded(&self) -> Option<ChangeOwner> {
        let Self::Discard { plan, step, items } = self else { return None };
        Some(ChangeOwner::of_plan(plan.clone(), step.iter().cloned().collect(), items.clone()))
    }

    pub fn may_wait_for_server(&self) -> bool {
        matches!(self, Self::RunPlan { .. } | Self::PrepareModel | Self::ShowPrompt { .. })
    }

    /// Whether it undoes or redoes changes to files.
    pub fn reverses_changes(&self) -> bool {
        matches!(self, Self::Undo(..) | Self::Redo | Self::UndoBefore(..))
    }

    /// Whether it can lead to a model call.
    pub fn runs_work(&self) -> bool {
        if let Self::UndoBefore(command, _) = self {
            return command.runs_work();
        }
        matches!(
            self,
            Self::Send { .. }
                | Self::RunPlan { .. }
                | Self::Recover
                | Self::CarryOn
                | Self::Continue { .. }
                | Self::Resume { .. }
                | Self::Rerun { .. }
                | Self::Revise { .. }
                | Self::Tell { .. }
                | Self::Answer { .. }
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addressee {
    pub agent: AgentName,
    /// The agent's current one if it is absent. One that does not exist begins here.
    pub conversation: Option<ConversationId>,
}

/// Which plans to delete: the completed ones, with these changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Prune {
    /// The failed ones too.
    pub failed: bool,
    /// Only those that ended at least this long ago.
    pub older_than_days: Option<f64>,
}

impl Prune {
    pub fn days(typed: &str) -> Result<f64, &'static str> {
        let days = typed.trim().parse::<f64>().ok().filter(|days| days.is_finite() && *days >= 0.0);
        days.ok_or("expected a number of days, such as 7 or 0.5")
    }
}

/// How a message is routed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RoutingMode {
    #[default]
    Route,
    /// Straight to the planner.
    Plan,
    /// Straight to this skill.
    Skill(String),
    /// The text is a shell command, whose output joins the conversation.
    Command,
    /// There is no text: the conversation is compacted.
    Compact,
}

impl RoutingMode {
    /// Whether a line of the chat is the operator's own deed, and asks nothing of a model.
    pub fn is_deed(wording: &str) -> bool {
        wording.starts_with('!') || wording == "/compact"
    }

    /// A message as the chat shows it. A skill can be run with no words.
    pub fn wording(&self, text: &Text) -> Text {
        match self {
            Self::Skill(name) if text.trim().is_empty() => format!("Run the skill {name}").into(),
            Self::Command => format!("!{text}").into(),
            Self::Compact => "/compact".into(),
            _ => text.clone(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rerun {
    Clear(RerunScope),
    /// Changes the step, then runs it and its dependents again.
    Edit(StepEdit),
    /// Takes this as the step's output, and runs its dependents again.
    Output(Text),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RerunScope {
    /// `resume --from`: the step, every later one in plan order, and all their dependents.
    From,
    /// `retry`: the step and what depends on it.
    Only,
}
