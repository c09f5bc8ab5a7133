//! What the configurations in one process share, and what must not outlive the process.

use std::sync::Arc;

use super::mcp;
use reyn_exec::Slots;

#[derive(Default)]
pub struct Pool {
    pub(super) mcp: Arc<mcp::Running>,
    pub(super) slots: Arc<Slots>,
}

impl Pool {
    /// Ends the MCP servers for good.
    pub async fn shut_down(&self) {
        self.mcp.shut_down().await;
    }
}
