//! What the configurations in one process share, and what must not outlive the process.

use std::sync::{Arc, Mutex, Weak};

use super::shell::Shell;
use super::{lock, mcp};
use crate::exec::Slots;

#[derive(Default)]
pub struct Pool {
    pub(super) mcp: Arc<mcp::Running>,
    pub(super) slots: Arc<Slots>,
    shells: Mutex<Vec<Weak<Shell>>>,
}

impl Pool {
    /// Ends the MCP servers for good, and removes the commands' temporary folders.
    pub async fn shut_down(&self) {
        self.mcp.shut_down().await;
        let shells = std::mem::take(&mut *lock(&self.shells));
        shells.iter().filter_map(Weak::upgrade).for_each(|shell| shell.clean_up());
    }

    pub(super) fn watch(&self, shell: &Arc<Shell>) {
        let mut shells = lock(&self.shells);
        shells.retain(|shell| shell.strong_count() > 0);
        shells.push(Arc::downgrade(shell));
    }
}
