//! Commands that are still tidying up, after whoever waited for them was cancelled.

use std::sync::Mutex;

use tokio_util::sync::CancellationToken;

use reyn_host::threads::joined;
use reyn_protocol::lock;

/// Each is cancelled once its command has ended.
static STOPPING: Mutex<Vec<CancellationToken>> = Mutex::new(Vec::new());

/// Runs a command in a task of its own. Dropping this future cancels the token that `command` is
/// given, and the task goes on until the command has stopped.
pub async fn run_stoppable<F>(command: impl FnOnce(CancellationToken) -> F) -> F::Output
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let waiter = Waiter { stop: CancellationToken::new(), ended: CancellationToken::new() };
    let running = command(waiter.stop.clone());
    let ending = waiter.ended.clone().drop_guard();
    let task = tokio::spawn(async move {
        let _ending = ending;
        running.await
    });
    joined(task).await
}

/// Waits until no cancelled command can write any more. That takes a few seconds at most.
pub async fn all_stopped() {
    loop {
        let next = {
            let mut stopping = lock(&STOPPING);
            stopping.retain(|ended| !ended.is_cancelled());
            stopping.last().cloned()
        };
        match next {
            Some(ended) => ended.cancelled().await,
            None => return,
        }
    }
}

struct Waiter {
    stop: CancellationToken,
    ended: CancellationToken,
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if !self.ended.is_cancelled() {
            lock(&STOPPING).push(self.ended.clone());
            self.stop.cancel();
        }
    }
}
