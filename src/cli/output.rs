//! Standard output, standard error and exit codes.

use std::io::{self, Write};

use serde::Serialize;

use crate::config::ConfigError;
use crate::protocol::{Refusal, text};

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
}

impl Failure {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::Waiting(_) => 3,
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Usage(refusal.0)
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
        let json = serde_json::to_string(value)?;
        // JSON lets these stand unescaped, and some terminals act on them.
        let is_control = |c: char| ('\u{7f}'..='\u{9f}').contains(&c);
        let mut line = String::with_capacity(json.len() + 1);
        for c in json.chars() {
            if is_control(c) {
                line.extend(format_args!("\\u{:04x}", u32::from(c)).to_string().chars());
            } else {
                line.push(c);
            }
        }
        line.push('\n');
        Self::bytes(line.as_bytes())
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
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }

    /// Progress or a warning, on standard error.
    pub fn note(line: &str) {
        // With standard error gone, there is nowhere left to report that.
        let _ = io::stderr().write_all(format!("{}\n", text::printable(line)).as_bytes());
    }
}
