//! The servers of a process: one for each recipe, for as long as any configuration uses it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::recipe::ServerRecipe;
use super::server::Server;
use crate::lock;

/// How long a server outlasts its last user, so that the next command finds it running.
pub const GRACE: Duration =
    if cfg!(test) { Duration::from_millis(50) } else { Duration::from_secs(10) };

#[derive(Default)]
pub struct RunningServers {
    entries: Mutex<Vec<Entry>>,
    closing: CancellationToken,
    /// The tasks that end unused servers.
    enders: TaskTracker,
}

struct Entry {
    server: Arc<Server>,
    users: usize,
    /// Dropping it calls off the server's end.
    ending: Option<DropGuard>,
}

/// Keeps a server running.
pub struct ServerLease {
    pub server: Arc<Server>,
    running: Arc<RunningServers>,
    /// A lease may be dropped on any thread.
    runtime: Handle,
}

impl RunningServers {
    /// Starts the server in the background, unless an equal one runs.
    pub fn lease(self: &Arc<Self>, recipe: ServerRecipe) -> ServerLease {
        let mut entries = lock(&self.entries);
        let server = if let Some(entry) = entries.iter_mut().find(|it| *it.server.recipe == recipe)
        {
            entry.users += 1;
            entry.ending = None;
            // Whatever it lacked may have been put right before this command.
            entry.server.start_again_if_failed();
            Arc::clone(&entry.server)
        } else {
            let server = Server::start(recipe, self.closing.child_token());
            entries.push(Entry { server: Arc::clone(&server), users: 1, ending: None });
            server
        };
        ServerLease { server, running: Arc::clone(self), runtime: Handle::current() }
    }

    pub async fn shut_down(&self) {
        self.closing.cancel();
        let entries = std::mem::take(&mut *lock(&self.entries));
        join_all(entries.into_iter().map(|entry| entry.server).map(Server::shut_down)).await;
        self.enders.close();
        self.enders.wait().await;
    }

    async fn end_after_grace(self: Arc<Self>, server: Arc<Server>, called_off: CancellationToken) {
        called_off.run_until_cancelled(tokio::time::sleep(GRACE)).await;
        {
            // Under the lock, so that nobody leases it between the check and the removal.
            let mut entries = lock(&self.entries);
            if called_off.is_cancelled() {
                return;
            }
            entries.retain(|entry| !Arc::ptr_eq(&entry.server, &server));
        }
        server.shut_down().await;
    }
}

impl Drop for ServerLease {
    fn drop(&mut self) {
        let mut entries = lock(&self.running.entries);
        let is_ours = |entry: &&mut Entry| Arc::ptr_eq(&entry.server, &self.server);
        let Some(entry) = entries.iter_mut().find(is_ours) else { return };
        entry.users -= 1;
        if entry.users == 0 {
            let called_off = CancellationToken::new();
            entry.ending = Some(called_off.clone().drop_guard());
            let end =
                Arc::clone(&self.running).end_after_grace(Arc::clone(&self.server), called_off);
            self.running.enders.spawn_on(end, &self.runtime);
        }
    }
}
