//! Timeouts that count only the time in which this process ran.
//!
//! A stopped process cannot see that it is stopped, only that a beat came late. So one thread beats
//! while any timeout is pending, and a longer gap between two beats counts as a short one.

use std::ops::Add;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use tokio::task::coop::unconstrained;

const BEAT: Duration = Duration::from_millis(100);
/// The most that one suspension counts for.
const LONGEST_GAP: Duration = Duration::from_millis(200);

static CLOCK: Mutex<Clock> = Mutex::new(Clock { ran: Duration::ZERO, read_at: None, pending: 0 });
static NEEDED: Condvar = Condvar::new();

/// A reading of this clock, which keeps time only while a timeout is pending.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Duration);

impl Moment {
    pub fn now() -> Self {
        lock().read()
    }

    /// Zero once it has come.
    pub fn remaining(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later))
    }
}

/// `None` if this process has run for `limit`, and `work` is not done.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    timeout_at(Moment::now() + limit, work).await
}

pub async fn timeout_at<T>(deadline: Moment, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        // Work that always uses up the task's budget must not starve its own deadline.
        () = unconstrained(sleep_until(deadline)) => None,
    }
}

async fn sleep_until(deadline: Moment) {
    let _pending = Pending::new();
    while let Some(left) = Some(deadline.remaining()).filter(|left| !left.is_zero()) {
        tokio::time::sleep(left).await;
    }
}

struct Clock {
    ran: Duration,
    read_at: Option<Instant>,
    pending: usize,
}

impl Clock {
    /// Every reading is a beat, so it does not matter who wakes first after a suspension.
    fn read(&mut self) -> Moment {
        let now = Instant::now();
        let gap = self.read_at.replace(now).map_or(Duration::ZERO, |before| now - before);
        self.ran += gap.min(LONGEST_GAP);
        Moment(self.ran)
    }
}

/// Keeps the beat going.
struct Pending;

impl Pending {
    fn new() -> Self {
        static THREAD: Once = Once::new();
        THREAD.call_once(|| drop(thread::spawn(beat)));
        let mut clock = lock();
        clock.pending += 1;
        if clock.pending == 1 {
            NEEDED.notify_one();
        }
        Self
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        lock().pending -= 1;
    }
}

fn beat() {
    loop {
        let needed = NEEDED.wait_while(lock(), |clock| clock.pending == 0);
        needed.unwrap_or_else(PoisonError::into_inner).read();
        thread::sleep(BEAT);
    }
}

fn lock() -> MutexGuard<'static, Clock> {
    CLOCK.lock().unwrap_or_else(PoisonError::into_inner)
}
