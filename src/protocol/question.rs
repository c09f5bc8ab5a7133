//! Questions that wait in the operator's inbox, and their answers.

use serde::{Deserialize, Serialize};

use super::{ChainId, ChangeOwner, QuestionId, Refusal, StepCommand, Subject, Text, text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub id: QuestionId,
    /// Who asks: the agent, and the turn, plan or step.
    pub origin: Subject,
    pub root: ChainId,
    pub ask: Ask,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Ask {
    Approval(Approval),
    /// A tool with side effects was cut short. `action` is the exact command or path.
    UnknownOutcome {
        tool: String,
        action: Text,
    },
    /// An isolated step or item has run again for a conflict, and has met another.
    Conflict {
        files: Text,
    },
    /// The model's own question, from `ask_user`.
    User {
        question: Text,
    },
    /// A new plan waits to be started.
    Review {
        outline: Text,
    },
    /// A step's first items have ended, and the rest wait.
    Trial {
        report: Text,
        forecast: Forecast,
    },
    Limit {
        limit: Limit,
        reason: Text,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub tool: String,
    /// The exact command, path, address or arguments.
    pub action: Text,
    /// A unified diff of the change to a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Text>,
    /// What else the operator should know, such as that no sandbox is enforced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// What an answer of `always` saves.
    pub grant: String,
    #[serde(flatten)]
    pub wider: Box<WiderGrants>,
}

/// What answers can cover beyond the call itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WiderGrants {
    /// The rules that an answer of `similar` saves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub similar: Vec<String>,
    /// The calls that an answer of `plan` allows. Absent for one that reaches outside the project.
    #[serde(default, rename = "call_kind", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// No answer covers more than this call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_once: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    PlanSpend,
    DaySpend,
    RepeatedCall,
    /// The provider's own quota or credit.
    Quota,
    /// A step's first items have all failed. It alone waits, and not its plan.
    Failures,
}

/// What the items that are left should take.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub items: usize,
    pub tokens: u64,
    pub dollars: Option<f64>,
    pub duration_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Choice {
    Allow,
    Always,
    Similar,
    Plan,
    Deny,
    Rerun,
    Done,
    Discard,
    Text,
}

impl Choice {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub choice: Choice,
    /// The answer to `ask_user`, or a reason or note that the model reads.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub text: Text,
    /// The [`Approval::fingerprint`] of what the operator was shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approves: Option<String>,
}

impl Question {
    /// Whether answering this with `choice` allows `other` too.
    pub fn settles(&self, choice: Choice, other: &Self) -> bool {
        let span = |it: &Self| (it.origin.own_plan().cloned(), it.origin.turn);
        match (choice, &self.ask, &other.ask) {
            (Choice::Plan, Ask::Approval(own), Ask::Approval(theirs)) => {
                own.wider.kind == theirs.wider.kind && span(self) == span(other)
            }
            (Choice::Similar, Ask::Approval(own), Ask::Approval(theirs)) => {
                let similar = &theirs.wider.similar;
                !similar.is_empty() && similar.iter().all(|rule| own.wider.similar.contains(rule))
            }
            _ => self.ask.settles(choice, &other.ask),
        }
    }

    /// The changes that the answer should be based on.
    pub fn changes(&self) -> Option<ChangeOwner> {
        let Subject { plan_id, step_id, item, .. } = &self.origin;
        matches!(self.ask, Ask::Trial { .. } | Ask::Conflict { .. }).then(|| ChangeOwner {
            id: plan_id.as_ref().map(ToString::to_string),
            steps: step_id.iter().map(ToString::to_string).collect(),
            items: item.iter().map(|item| item.json().to_owned()).collect(),
            relisted: Vec::new(),
        })
    }
}

impl Approval {
    fn choices(&self) -> &'static [Choice] {
        use Choice::{Allow, Always, Deny, Plan, Similar};
        match &self.wider.kind {
            _ if self.wider.is_once => &[Allow, Deny],
            None => &[Allow, Always, Deny],
            Some(_) if self.wider.similar.is_empty() => &[Allow, Always, Plan, Deny],
            Some(_) => &[Allow, Always, Similar, Plan, Deny],
        }
    }

    /// What an answer of `similar` would allow, for the operator.
    pub fn about_similar(&self) -> Option<String> {
        let rules = &self.wider.similar;
        (!rules.is_empty()).then(|| format!("similar commands: {}", rules.join(", ")))
    }

    /// Changes with the target or the changed lines, but not when they only move within the file.
    pub fn fingerprint(&self) -> String {
        let diff = self.diff.as_deref().unwrap_or_default();
        let changes = diff.split_inclusive('\n').filter(|line| line.starts_with(['+', '-']));
        text::fingerprint(format!("{}\n{}", self.grant, changes.collect::<String>()).as_bytes())
    }
}

impl Ask {
    pub fn choices(&self) -> &'static [Choice] {
        match self {
            Self::Approval(approval) => approval.choices(),
            Self::UnknownOutcome { .. } => &[Choice::Rerun, Choice::Done, Choice::Discard],
            Self::Conflict { .. } => &[Choice::Rerun, Choice::Discard],
            Self::User { .. } => &[Choice::Text],
            Self::Review { .. } | Self::Trial { .. } | Self::Limit { .. } => {
                &[Choice::Allow, Choice::Discard]
            }
        }
    }

    pub fn title(&self) -> String {
        match self {
            Self::Approval(approval) => format!("Allow {}?", approval.tool),
            Self::UnknownOutcome { tool, .. } => {
                format!("{tool} was cut short, and its outcome is unknown")
            }
            Self::Conflict { .. } => {
                "Its changes conflict again with others in the project, and were not merged"
                    .to_owned()
            }
            Self::User { .. } => "The model asks".to_owned(),
            Self::Review { .. } => "Start this plan?".to_owned(),
            Self::Trial { .. } => "The trial has ended. Run the rest?".to_owned(),
            Self::Limit { limit: Limit::Failures, .. } => {
                "The first items have all failed. Go on?".to_owned()
            }
            Self::Limit { .. } => "Paused at a limit. Go on?".to_owned(),
        }
    }

    /// Whether it is about a step's items as a whole.
    pub fn holds_items(&self) -> bool {
        matches!(self, Self::Trial { .. } | Self::Limit { limit: Limit::Failures, .. })
    }

    pub fn pauses_plan(&self) -> bool {
        matches!(self, Self::Limit { .. }) && !self.holds_items()
    }

    /// The approval that covers a step's own commands, for all its items.
    pub fn of_commands(&self) -> Option<&Approval> {
        match self {
            Self::Approval(approval) if StepCommand::named(&approval.tool).is_some() => {
                Some(approval)
            }
            _ => None,
        }
    }

    /// The title and the start of the body.
    pub fn line(&self, chars: usize) -> String {
        let body = text::one_line(self.body(), chars);
        match self {
            Self::User { .. } => body,
            Self::UnknownOutcome { .. } | Self::Conflict { .. } => {
                format!("{}: {body}", self.title())
            }
            _ => format!("{} {body}", self.title()),
        }
    }

    /// Whether answering this with `choice` allows `other` too.
    pub fn settles(&self, choice: Choice, other: &Self) -> bool {
        let is_daily = |ask: &Self| matches!(ask, Self::Limit { limit: Limit::DaySpend, .. });
        match (choice, self, other) {
            (Choice::Always, Self::Approval(own), Self::Approval(other)) => {
                own.grant == other.grant
            }
            _ => choice == Choice::Allow && is_daily(self) && is_daily(other),
        }
    }

    /// What the question is about, whole.
    pub fn body(&self) -> &Text {
        match self {
            Self::Approval(Approval { action, .. }) | Self::UnknownOutcome { action, .. } => action,
            Self::Conflict { files } => files,
            Self::User { question } => question,
            Self::Review { outline } | Self::Trial { report: outline, .. } => outline,
            Self::Limit { reason, .. } => reason,
        }
    }

    /// Reads a typed answer: a choice and an optional reason, or any text for `ask_user`.
    pub fn read_answer(&self, typed: &str) -> Result<Answer, Refusal> {
        let typed = typed.trim();
        if let Self::User { .. } = self {
            if typed.is_empty() {
                return Err(Refusal::invalid(
                    "the answer is empty; type what the model should read",
                ));
            }
            return Ok(Answer { choice: Choice::Text, text: typed.into(), approves: None });
        }
        let (word, rest) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
        let choices = self.choices();
        let approves =
            if let Self::Approval(shown) = self { Some(shown.fingerprint()) } else { None };
        match choices.iter().find(|choice| choice.name().eq_ignore_ascii_case(word)) {
            Some(&choice) => Ok(Answer { choice, text: rest.trim().into(), approves }),
            None => Err(Refusal::invalid(format!(
                "{word:?} does not answer this question; its choices are {}",
                text::list(choices.iter().map(|choice| choice.name()))
            ))),
        }
    }
}
