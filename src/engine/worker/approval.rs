//! Whether the operator has let a call go ahead.

use super::tool_call::CallConsent;
use super::{Stop, Worker};
use reyn_host::threads::blocking;
use reyn_protocol::Approval;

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
