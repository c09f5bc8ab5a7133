//! Reads the terminal on a thread of its own: crossterm never returns from a read once the
//! terminal has hung up, and that must not keep the console from closing.

use std::thread;

use crossterm::event::{Event, EventStream};
use futures_util::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

pub struct Keyboard {
    events: mpsc::UnboundedReceiver<Event>,
    reading: Option<DropGuard>,
}

impl Keyboard {
    pub fn start() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let (stop, runtime) = (CancellationToken::new(), Handle::current());
        let reading = Some(stop.clone().drop_guard());
        thread::spawn(move || {
            runtime.block_on(stop.run_until_cancelled(async {
                let mut stream = EventStream::new();
                while let Some(Ok(event)) = stream.next().await {
                    let _ = sender.send(event);
                }
            }));
        });
        Self { events, reading }
    }

    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    pub fn pending(&mut self) -> Option<Event> {
        self.events.try_recv().ok()
    }

    /// Returns once nothing more is being read.
    pub async fn stop(&mut self) {
        self.reading = None;
        while self.events.recv().await.is_some() {}
    }
}
