//! Whether the operator has let a call go ahead.

use super::{Stop, Worker};
use reyn_core::tape::CallStage;
use reyn_host::threads::blocking;
use reyn_protocol::{Answer, Approval, Ask, Choice, ToolResult};

/// How far the operator has let a call go ahead.
pub enum CallConsent {
    Unasked,
    /// With the fingerprint of what they were shown, where that is known.
    Given(Option<String>),
}

impl CallConsent {
    /// `Err` within is a result that the call has already.
    pub fn at(stage: CallStage) -> Result<Result<Self, ToolResult>, Stop> {
        Ok(match stage {
            CallStage::New => Ok(Self::Unasked),
            CallStage::Begun { tool, action, side_effects: true } => {
                return Err(Stop::Ask(Ask::UnknownOutcome { tool, action }));
            }
            // A read-only tool that was cut short had any approval that it needed.
            CallStage::Begun { .. } => Ok(Self::Given(None)),
            CallStage::Handed(_, result) => Err(result.ok_or(Stop::Suspended)?),
            CallStage::Answered(answer) => {
                result_of(&answer).map_or(Ok(Self::Given(answer.approves)), Err)
            }
        })
    }

    pub fn require(&self, approval: Approval) -> Result<(), Stop> {
        match self {
            Self::Given(None) => Ok(()),
            Self::Given(Some(shown)) if *shown == approval.fingerprint() => Ok(()),
            _ => Err(Stop::Ask(Ask::Approval(approval))),
        }
    }
}

impl Worker {
    /// Asks, unless the operator has allowed this call, or its kind for this plan or turn.
    pub(super) async fn require(
        &self,
        leave: &CallConsent,
        approval: Option<Approval>,
    ) -> Result<(), Stop> {
        match approval {
            Some(approval) if !self.has_leave_for(&approval).await => leave.require(approval),
            _ => Ok(()),
        }
    }

    /// Whether the operator has answered `plan` to a call of this kind.
    pub(super) async fn has_leave_for(&self, approval: &Approval) -> bool {
        let Some(kind) = approval.wider.kind.clone() else { return false };
        let (config, root, job) =
            (self.context.config.clone(), self.lineage.root.clone(), self.origin.clone());
        blocking(move || config.user.has_given_leave(&config.project, &root, &job, &kind)).await
    }
}

/// What the model reads in place of the tool's own result. `None` means that the tool is to run.
fn result_of(Answer { choice, text, .. }: &Answer) -> Option<ToolResult> {
    let note = if text.is_empty() { String::new() } else { format!(" They said: {text}") };
    match choice {
        Choice::Allow | Choice::Always | Choice::Similar | Choice::Plan | Choice::Rerun => None,
        Choice::Text => Some(ToolResult::ok(text.clone())),
        Choice::Deny | Choice::Discard => {
            Some(ToolResult::error(format!("The operator denied this call.{note}")))
        }
        Choice::Done => Some(ToolResult::ok(format!(
            "The operator confirmed that this call was done. Its output was lost in a crash.{note}"
        ))),
    }
}
