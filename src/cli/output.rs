//! Standard output, standard error and exit codes.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde::de::IgnoredAny;
use unicode_width::UnicodeWidthStr;

use crate::client::ClientError;
use reyn_engine::StartError;
use reyn_host::config::{ConfigError, cannot};
use reyn_protocol::{Refusal, bytes, text};
use reyn_store::StoreError;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Why a command does not exit with 0.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The work failed. An empty message means that the cause has been shown already.
    #[error("{0}")]
    Failed(String),
    /// Bad usage, configuration or input.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Waiting(String),
    /// By this signal.
    #[error("stopped; {1}")]
    Stopped(i32, &'static str),
}

impl Failure {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::Waiting(_) => 3,
            Self::Stopped(signal, _) => 128 + *signal as u8,
        }
    }

    pub fn report(&self) {
        match self {
            Self::Failed(message) if message.is_empty() => {}
            Self::Failed(_) | Self::Usage(_) => Output::note(&format!("error: {self}")),
            Self::Waiting(_) | Self::Stopped(..) => Output::note(&self.to_string()),
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Io { .. } => Self::Failed(error.to_string()),
            StoreError::Damaged { .. } | StoreError::Newer { .. } => Self::Usage(error.to_string()),
        }
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Owned => Self::Failed(error.to_string()),
            StartError::Store(error) => error.into(),
            StartError::Io(error) => error.into(),
        }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(reason) => Self::Usage(reason),
            ClientError::Failed(reason) => Self::Failed(reason),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Usage(refusal.message)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Everything that a headless command prints goes through here, so no text can drive a terminal.
#[derive(Debug, Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// One item on standard output: `value` with `--json`, and otherwise `line`.
    pub fn item(self, value: &impl Serialize, line: &str) -> io::Result<()> {
        if self.json { Self::json_line(value) } else { Self::line(line) }
    }

    pub fn json_line(value: &impl Serialize) -> io::Result<()> {
        Self::json_text(&serde_json::to_string(value)?)
    }

    /// With an escape for each character that JSON lets stand, and a terminal may act on.
    fn json_text(json: &str) -> io::Result<()> {
        let mut line = String::with_capacity(json.len() + 1);
        for c in json.trim_end().chars() {
            if ('\u{7f}'..='\u{9f}').contains(&c) || text::is_direction_mark(c) {
                line.push_str(&format_args!("\\u{:04x}", u32::from(c)).to_string());
            } else if c != '\r' {
                line.push(c);
            }
        }
        line.push('\n');
        Self::bytes(line.as_bytes())
    }

    /// A pipe or a file gets the exact values of JSON, and of other text all but its control codes.
    pub fn answer(answer: &str) -> io::Result<()> {
        if io::stdout().is_terminal() {
            return Self::line(answer);
        }
        if serde_json::from_str::<IgnoredAny>(answer).is_ok() {
            return Self::json_text(answer);
        }
        let is_kept = |c: char| text::is_direction_mark(c) || bytes::is_stand_in(c);
        let mut line = String::with_capacity(answer.len() + 1);
        for part in answer.split_inclusive(is_kept) {
            let words = part.trim_end_matches(is_kept);
            line.push_str(&text::printable(words));
            line.push_str(&part[words.len()..]);
        }
        if !line.ends_with('\n') {
            line.push('\n');
        }
        Self::bytes(&bytes::restored(&line))
    }

    pub fn line(line: &str) -> io::Result<()> {
        let line = text::printable(line);
        let end = if line.ends_with('\n') { "" } else { "\n" };
        Self::bytes(format!("{line}{end}").as_bytes())
    }

    /// A reader that has seen enough, such as `head`, is no failure.
    pub fn bytes(bytes: &[u8]) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                IS_CLOSED.store(true, Ordering::Relaxed);
                Ok(())
            }
            result => result,
        }
    }

    /// Whether the reader of standard output has gone.
    pub fn is_closed() -> bool {
        IS_CLOSED.load(Ordering::Relaxed)
    }

    /// Progress or a warning, on standard error.
    pub fn note(line: &str) {
        // With standard error gone, there is nowhere left to report that.
        let _ = io::stderr().write_all(format!("{}\n", text::printable(line)).as_bytes());
    }
}

/// Refuses to replace a file.
pub fn create_file(path: &Path, content: &str) -> Result<(), Failure> {
    let written = File::create_new(path).and_then(|mut new| new.write_all(content.as_bytes()));
    written.map_err(|error| Failure::Usage(cannot("create", path)(error).to_string()))
}

pub fn warn(problems: &[String]) {
    for problem in problems {
        Output::note(&format!("warning: {problem}"));
    }
}

/// One line for each row: its value with `--json`, and otherwise its cells in columns.
pub fn table<const N: usize>(
    output: Output,
    rows: impl IntoIterator<Item = (impl Serialize, [String; N])>,
    when_empty: &str,
) -> io::Result<()> {
    const WIDEST_COLUMN: usize = 32;
    let rows: Vec<_> = rows
        .into_iter()
        .map(|(value, cells)| (value, cells.map(|cell| text::one_line(&cell, 130))))
        .collect();
    if rows.is_empty() {
        Output::note(when_empty);
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|(_, cells)| cells[column].width()).max().unwrap_or(0).min(WIDEST_COLUMN)
    });
    rows.iter().try_for_each(|(value, cells)| {
        let pad = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width())))
        };
        let cells: Vec<_> = cells.iter().zip(widths).map(pad).collect();
        output.item(value, cells.join("  ").trim_end())
    })
}
