//! A command's output: kept whole up to the limit, and shown live at a bounded rate.

use std::time::Duration;

use encoding_rs::{Decoder, UTF_8};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::time::{Instant, sleep_until};

use super::{Exit, Finished, OutputSink};
use reyn_host::clock;
use reyn_protocol::limits::{MIB, RESULT_BYTES};
use reyn_protocol::{Live, bytes, text};

const LIVE_EVERY: Duration = Duration::from_millis(50);
const LIVE_BYTES: usize = 4096;
/// A daemon that has left the session can keep the pipe open for ever.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct Streams<'a> {
    pub output: OutputPipe,
    errors: OutputPipe,
    sink: &'a OutputSink,
}

impl<'a> Streams<'a> {
    /// Output that is not `merged` is data, and keeps every byte.
    pub fn new(output: Receiver, errors: Receiver, merged: bool, sink: &'a OutputSink) -> Self {
        let readable = || Reading::Text(UTF_8.new_decoder());
        let reading = if merged { readable() } else { Reading::Exact(Vec::new()) };
        Self {
            output: OutputPipe::new(output, reading),
            errors: OutputPipe::new(errors, readable()),
            sink,
        }
    }

    /// Ends too when the output is over the limit.
    pub async fn read_until(&mut self, mut is_done: impl FnMut(&mut OutputPipe) -> bool) {
        let mut next_show = Instant::now();
        while !is_done(&mut self.output) && !self.output.is_full() {
            tokio::select! {
                () = sleep_until(next_show), if self.output.is_fresh() || self.errors.is_fresh() => {
                    self.show().await;
                    next_show = Instant::now() + LIVE_EVERY;
                }
                () = self.output.read(), if self.output.is_open => {}
                () = self.errors.read(), if self.errors.is_open => self.errors.thin(),
                else => std::future::pending().await,
            }
        }
    }

    /// All of the output, once the processes have been ended.
    pub async fn finish(mut self, exit: Exit) -> Finished {
        let rest = async { tokio::join!(self.output.drain(), self.errors.drain()) };
        clock::timeout(LAST_WORDS, rest).await;
        // What has been held back for its rest counts also where a daemon keeps the pipe open.
        if self.output.is_open {
            self.output.reading.push(&mut self.output.text, &[], true);
        }
        self.show().await;
        let is_full = self.output.is_full() && matches!(exit, Exit::Code(_));
        let exit = if is_full { Exit::Full } else { exit };
        Finished { exit, output: self.output.text, errors: self.errors.text, set_aside: Vec::new() }
    }

    async fn show(&mut self) {
        self.output.show(self.sink).await;
        self.errors.show(self.sink).await;
    }
}

enum Reading {
    Text(Decoder),
    /// With the start of a character whose rest has yet to come.
    Exact(Vec<u8>),
}

impl Reading {
    fn push(&mut self, text: &mut String, read: &[u8], is_last: bool) {
        match self {
            Self::Text(decoder) => {
                let mut piece = String::with_capacity(3 * read.len() + 16);
                _ = decoder.decode_to_string(read, &mut piece, is_last);
                text.push_str(&piece);
            }
            Self::Exact(waiting) => {
                waiting.extend_from_slice(read);
                let unfinished = match waiting.utf8_chunks().last() {
                    Some(chunk) if !is_last => chunk.invalid().len(),
                    _ => 0,
                };
                let whole = waiting.len() - unfinished;
                bytes::push_escaped(text, &waiting[..whole]);
                waiting.drain(..whole);
            }
        }
    }
}

pub struct OutputPipe {
    pipe: Receiver,
    pub is_open: bool,
    /// Whether it is shown as it arrives.
    pub is_live: bool,
    reading: Reading,
    text: String,
    /// Where the last piece that was read begins.
    piece: usize,
    shown: usize,
    /// Whether the text ends in what may be the start of a secret, which waits for more.
    is_held_back: bool,
}

impl OutputPipe {
    fn new(pipe: Receiver, reading: Reading) -> Self {
        Self {
            pipe,
            is_open: true,
            is_live: true,
            reading,
            text: String::new(),
            piece: 0,
            shown: 0,
            is_held_back: false,
        }
    }

    /// Where `mark` is, and the few characters from there to the end of its line, if the last read
    /// completed that.
    pub fn last_line_after(&self, mark: &str) -> Option<(usize, String)> {
        let from = self.text.floor_char_boundary(self.piece.saturating_sub(2 * mark.len()));
        let start = from + self.text[from..].find(mark)?;
        Some((start, self.text[start + mark.len()..].split_once('\n')?.0.to_owned()))
    }

    pub fn truncate(&mut self, length: usize) {
        self.text.truncate(length);
        (self.piece, self.shown) = (self.piece.min(length), self.shown.min(length));
    }

    fn is_full(&self) -> bool {
        self.text.len() > RESULT_BYTES
    }

    fn is_fresh(&self) -> bool {
        self.is_live && !self.is_held_back && self.shown < self.text.len()
    }

    async fn read(&mut self) {
        let mut read = Vec::with_capacity(64 * 1024);
        self.is_open = self.pipe.read_buf(&mut read).await.unwrap_or(0) > 0;
        self.piece = self.text.len();
        self.is_held_back = false;
        self.reading.push(&mut self.text, &read, !self.is_open);
    }

    async fn drain(&mut self) {
        while self.is_open && !self.is_full() {
            self.read().await;
        }
    }

    /// Only the ends of standard error are ever used, so any amount of it is no fault.
    fn thin(&mut self) {
        if self.text.len() > MIB {
            self.text = text::abridge(&self.text, MIB / 4).into_owned();
            (self.piece, self.shown) = (self.text.len(), self.text.len());
        }
    }

    async fn show(&mut self, sink: &OutputSink) {
        if !self.is_fresh() {
            return;
        }
        let fresh = &self.text[self.shown..];
        let skipped = fresh.floor_char_boundary(fresh.len().saturating_sub(LIVE_BYTES));
        // The command itself may have made the file that it prints from.
        sink.read_key_files(fresh.as_bytes()[skipped..].to_vec()).await;
        let gap = if skipped > 0 { "\n…\n" } else { "" };
        let (masked, end) =
            sink.secrets.hide_in_stream(self.text.as_bytes(), self.shown + skipped, !self.is_open);
        (sink.show)(Live::ToolOutput(format!("{gap}{}", String::from_utf8_lossy(&masked))));
        self.shown = end;
        self.is_held_back = end < self.text.len();
    }
}
