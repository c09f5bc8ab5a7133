//! Whether the operator has let a call go ahead.

use super::tool_call::Leave;
use super::{Stop, Worker};
use crate::engine::blocking;
use crate::protocol::Approval;

impl Worker {
    /// Asks, unless the operator has allowed this call, or its kind for this plan or turn.
    pub(super) async fn require(
        &mut self,
        leave: &Leave,
        approval: Option<Approval>,
    ) -> Result<(), Stop> {
        let Some(approval) = approval else { return Ok(()) };
        if let Some(kind) = approval.wider.kind.clone() {
            let (config, root, job) =
                (self.context.config.clone(), self.lineage.root.clone(), self.origin.clone());
            if blocking(move || config.user.has_given_leave(&config.project, &root, &job, &kind))
                .await
            {
                return Ok(());
            }
        }
        leave.require(approval)
    }
}
