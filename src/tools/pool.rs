//! What the configurations in one process share, and what must not outlive the process.

use std::sync::Arc;

use super::mcp;
use reyn_exec::Slots;

#[derive(Default)]
pub struct ToolPool {
    pub(super) mcp: Arc<mcp::RunningServers>,
    pub(super) slots: Arc<Slots>,
}

impl ToolPool {
    /// Ends the MCP servers for good.
    pub async fn shut_down(&self) {
        self.mcp.shut_down().await;
    }
}
