//! Keeps the caller told of what one call has cost so far, and of whether it is only waiting.
//!
//! A call is stopped by dropping it, so it has no last word. Whoever stops it goes by its last report.

use std::sync::Mutex;

use reyn_protocol::CallProgress;
use reyn_protocol::{Usage, lock};

pub type Watcher<'a> = &'a (dyn Fn(CallProgress) + Sync);

pub struct Meter<'a> {
    watcher: Watcher<'a>,
    reading: Mutex<Reading>,
}

#[derive(Default)]
struct Reading {
    model: String,
    /// Of requests whose replies broke off, or are of no use to the caller.
    lost: Usage,
    /// Of those that gave a reply, which carries this itself.
    answered: Usage,
    /// Of the request that is out.
    current: Option<Usage>,
}

impl<'a> Meter<'a> {
    pub fn new(watcher: Watcher<'a>) -> Self {
        Self { watcher, reading: Mutex::default() }
    }

    pub fn lost(&self) -> Usage {
        lock(&self.reading).lost
    }

    /// A request to `model` is out, and has cost about this much.
    pub fn note_request(&self, model: &str, so_far: Usage) {
        let mut reading = lock(&self.reading);
        model.clone_into(&mut reading.model);
        reading.current = Some(so_far);
        self.report(&reading, false);
    }

    pub fn note_answer(&self, usage: Usage) {
        let mut reading = lock(&self.reading);
        reading.answered += usage;
        reading.current = None;
    }

    pub fn note_loss(&self, usage: Usage) {
        let mut reading = lock(&self.reading);
        reading.lost += usage;
        reading.current = None;
        self.report(&reading, false);
    }

    /// While it waits for one model, it may have a request out to another.
    pub fn note_wait(&self) {
        let reading = lock(&self.reading);
        self.report(&reading, reading.current.is_none());
    }

    fn report(&self, reading: &Reading, is_waiting: bool) {
        let parts = [reading.lost, reading.answered, reading.current.unwrap_or_default()];
        let spent = parts.into_iter().sum();
        (self.watcher)(CallProgress { model: reading.model.clone(), spent, is_waiting });
    }
}
