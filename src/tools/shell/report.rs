//! How a command ended, in the form that its reader needs.

use std::time::Duration;

use super::plain::plain;
use crate::exec::{Exit, Finished, landlock};
use crate::protocol::{ToolResult, text};
use crate::tools::too_large;

/// How much of each stream a failed `run` keeps.
const FAILURE_BYTES: usize = 8 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Model,
    /// Its failure goes to a model, and its first line to the operator.
    Check,
    /// Its standard output is a step's result.
    Run,
}

pub struct Report {
    pub reader: Reader,
    /// With what set it, for whoever wants another.
    pub timeout: (Duration, &'static str),
    /// Present if the command goes through a launcher.
    pub runner: Option<String>,
}

impl Report {
    pub fn result(&self, finished: &Finished) -> ToolResult {
        let Finished { exit, output, errors } = finished;
        if *exit == Exit::Code(0) {
            return ToolResult::ok(match self.reader {
                Reader::Run => output.clone(),
                Reader::Model if output.is_empty() => "[exit code 0, no output]".to_owned(),
                Reader::Model | Reader::Check => plain(output),
            });
        }
        let problem = self.problem(finished);
        let text = if *exit == Exit::Full {
            format!("{problem}:\n{}", plain(&text::abridge(output, 2000)))
        } else if self.reader == Reader::Run {
            let ends = |stream| plain(&text::abridge(stream, FAILURE_BYTES));
            lines(&[problem, ends(errors), ends(output)])
        } else {
            lines(&[plain(output), plain(errors), format!("[{problem}]")])
        };
        ToolResult { is_lost: *exit == Exit::Lost, ..ToolResult::error(text) }
    }

    fn problem(&self, Finished { exit, output, errors }: &Finished) -> String {
        let runner = self.runner.as_deref().unwrap_or_default();
        let is_denied = [output, errors].iter().any(|text| text.contains("ermission denied"));
        match exit {
            Exit::Code(code) if is_denied && self.runner.is_none() && landlock::is_enforced() => {
                format!("exit code {code}; commands can write only in the project and $TMPDIR")
            }
            Exit::Code(code) => format!("exit code {code}"),
            Exit::TimedOut => {
                let (time, source) =
                    (text::duration(self.timeout.0.as_millis() as u64), self.timeout.1);
                format!("timed out after {time} ({source}), and was stopped")
            }
            Exit::Full => format!("{}, so it was stopped", too_large("the output")),
            Exit::NotStarted => format!("the runner {runner} did not start the command"),
            Exit::Lost => format!("the connection to the runner {runner} was lost"),
        }
    }
}

/// Each part that is not empty starts a line.
fn lines(parts: &[String; 3]) -> String {
    parts.iter().filter(|part| !part.is_empty()).fold(String::new(), |mut text, part| {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text + part
    })
}
