//! A command's output: kept whole up to the limit, and shown live at a bounded rate.

use std::pin::pin;
use std::time::Duration;

use encoding_rs::{Decoder, UTF_8};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;
use tokio::time::{Instant, sleep_until};

use crate::clock;
use crate::llm::Sink;
use crate::protocol::Live;
use crate::protocol::limits::RESULT_BYTES;

const LIVE_EVERY: Duration = Duration::from_millis(50);
const LIVE_BYTES: usize = 4096;
/// A daemon that has left the session can keep the pipe open for ever.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub enum Ending<T> {
    Done(T),
    Full,
}

pub struct Output<'a> {
    pipe: ChildStdout,
    is_open: bool,
    decoder: Decoder,
    text: String,
    sink: &'a Sink,
    shown: usize,
}

impl<'a> Output<'a> {
    pub fn new(pipe: ChildStdout, sink: &'a Sink) -> Self {
        let decoder = UTF_8.new_decoder();
        Self { pipe, is_open: true, decoder, text: String::new(), sink, shown: 0 }
    }

    pub async fn read_until<T>(&mut self, done: impl Future<Output = T>) -> Ending<T> {
        let mut done = pin!(done);
        let mut next_show = Instant::now();
        while self.text.len() <= RESULT_BYTES {
            tokio::select! {
                value = &mut done => return Ending::Done(value),
                () = sleep_until(next_show), if self.shown < self.text.len() => {
                    self.show();
                    next_show = Instant::now() + LIVE_EVERY;
                }
                () = self.read(), if self.is_open => {}
            }
        }
        Ending::Full
    }

    /// All of the output, once the processes have been ended.
    pub async fn finish(mut self) -> String {
        let rest = async {
            while self.is_open && self.text.len() <= RESULT_BYTES {
                self.read().await;
            }
        };
        clock::timeout(LAST_WORDS, rest).await;
        self.show();
        self.text
    }

    async fn read(&mut self) {
        let mut bytes = Vec::with_capacity(64 * 1024);
        let count = self.pipe.read_buf(&mut bytes).await.unwrap_or(0);
        self.is_open = count > 0;
        let mut piece = String::with_capacity(3 * count + 16);
        _ = self.decoder.decode_to_string(&bytes, &mut piece, !self.is_open);
        self.text.push_str(&piece);
    }

    fn show(&mut self) {
        let fresh = &self.text[self.shown..];
        let skipped = fresh.floor_char_boundary(fresh.len().saturating_sub(LIVE_BYTES));
        if !fresh.is_empty() {
            let gap = if skipped > 0 { "\n…\n" } else { "" };
            (self.sink)(Live::ToolOutput(format!("{gap}{}", &fresh[skipped..])));
        }
        self.shown = self.text.len();
    }
}
