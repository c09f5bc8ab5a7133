//! What the tests stand on: a scripted model behind real HTTP, and a project for the real binary.

pub mod apis;
pub mod engine;
pub mod model;
pub mod plans;
pub mod port;
pub mod project;
pub mod routing;
pub mod system;
pub mod terminal;

use std::thread;
use std::time::{Duration, Instant};

pub use model::{Gate, Model, Reply, Request};
pub use port::Port;
pub use project::{Project, Run, Running};

/// Long enough for a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` finds something, and fails the test if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
