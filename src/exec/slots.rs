//! How many commands each runner has going, over all the work in this process.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

#[derive(Default)]
pub struct Slots(Mutex<BTreeMap<String, Runner>>);

#[derive(Default)]
struct Runner {
    used: usize,
    tickets: u64,
    /// By the number of slots that the waiting job's settings allow, and then by ticket.
    waiting: BTreeMap<usize, BTreeMap<u64, oneshot::Sender<()>>>,
}

/// A place in a runner, or in the line for one, which is given up at the drop.
pub struct Slot {
    slots: Arc<Slots>,
    runner: String,
    limit: usize,
    ticket: u64,
}

impl Slots {
    /// Waits until the runner has fewer than `limit` commands. The first to come is served first.
    pub async fn take(self: &Arc<Self>, runner: &str, limit: usize) -> Slot {
        let (admit, admitted) = oneshot::channel();
        let ticket = {
            let mut runners = self.lock();
            let runner = runners.entry(runner.to_owned()).or_default();
            runner.tickets += 1;
            runner.waiting.entry(limit).or_default().insert(runner.tickets, admit);
            runner.admit();
            runner.tickets
        };
        let slot = Slot { slots: Arc::clone(self), runner: runner.to_owned(), limit, ticket };
        _ = admitted.await;
        slot
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Runner>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Runner {
    fn admit(&mut self) {
        let lines = self.waiting.range_mut(self.used + 1..);
        let heads = lines.filter_map(|(_, line)| line.first_entry());
        if let Some(first) = heads.min_by_key(|head| *head.key()) {
            _ = first.remove().send(());
            self.used += 1;
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut runners = self.slots.lock();
        let Some(runner) = runners.get_mut(&self.runner) else { return };
        if runner.waiting.entry(self.limit).or_default().remove(&self.ticket).is_none() {
            runner.used -= 1;
            runner.admit();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn all_work_counts_against_each_jobs_own_limit() {
        let slots = Arc::<Slots>::default();
        let take = |runner, limit| Box::pin(slots.take(runner, limit));
        let first = take("local", 1).now_or_never().unwrap();
        let (mut gone, mut narrow) = (take("local", 1), take("local", 1));
        assert!((&mut gone).now_or_never().is_none() && (&mut narrow).now_or_never().is_none());
        let wide = take("local", 2).now_or_never().unwrap();
        assert!(take("box", 1).now_or_never().is_some());
        drop((first, gone));
        assert!((&mut narrow).now_or_never().is_none());
        drop(wide);
        assert!(narrow.now_or_never().is_some());
        assert!(take("local", 1).now_or_never().is_some());
    }
}
