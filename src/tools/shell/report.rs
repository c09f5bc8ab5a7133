//! How a command ended, in the form that its reader needs.

use std::path::PathBuf;
use std::time::Duration;

use super::leave::Confinement;
use super::plain::plain;
use crate::too_large;
use reyn_exec::{Exit, Finished, landlock};
use reyn_protocol::{ToolResult, bytes, text};

/// How much of each stream the error of a failed `run` quotes.
const FAILURE_BYTES: usize = 8 * 1024;

/// How programs say that they met the sandbox's mounts, or its lack of a network.
const OF_MOUNTS: [&str; 3] = ["ead-only file system", "EROFS", "evice or resource busy"];
const OF_NETWORK: [&str; 9] = [
    "etwork is unreachable",
    "ENETUNREACH",
    "ould not resolve",
    "failure in name resolution",
    "EAI_AGAIN",
    "onnection refused",
    "ECONNREFUSED",
    "ailed to connect",
    "dial tcp",
];
const OF_LANDLOCK: [&str; 2] = ["ermission denied", "EACCES"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputReader {
    Model,
    /// Its failure goes to a model, and its first line to the operator.
    Check,
    /// Its standard output is a step's result.
    Run,
}

pub struct CommandReport {
    pub reader: OutputReader,
    /// With what set it, for whoever wants another.
    pub timeout: (Duration, &'static str),
    pub confinement: Confinement,
    /// What the sandbox makes read-only, as reyn keeps no copy of it.
    pub unkept: Vec<PathBuf>,
}

impl CommandReport {
    pub fn result(&self, finished: &Finished) -> ToolResult {
        let Finished { exit, output, errors, .. } = finished;
        let (problem, note) = (self.problem(*exit), self.note(finished));
        let is_error = *exit != Exit::Code(0) || !finished.set_aside.is_empty();
        let text = match self.reader {
            OutputReader::Run if !is_error => output.clone(),
            OutputReader::Model if !is_error && output.is_empty() => {
                "[exit code 0, no output]".to_owned()
            }
            _ if !is_error => lines(&[plain(output), note]),
            _ if *exit == Exit::Full => {
                format!("{problem}:\n{}", plain(&bytes::lossy(&text::abridge(output, 2000))))
            }
            OutputReader::Run => lines(&[problem, ends(errors), ends(output), note]),
            _ => lines(&[plain(output), plain(errors), note, format!("[{problem}]")]),
        };
        let keeps_output = self.reader == OutputReader::Run && is_error && *exit != Exit::Full;
        let printed = keeps_output.then(|| output.as_str().into());
        ToolResult { is_error, printed, is_lost: *exit == Exit::Lost, ..ToolResult::ok(text) }
    }

    /// Says that the command seems to have been blocked, and how to go on. Else it is empty.
    fn note(&self, Finished { exit, output, errors, set_aside }: &Finished) -> String {
        let says = |signs: &[&str]| {
            signs.iter().any(|sign| output.contains(sign) || errors.contains(sign))
        };
        let is_named = |path: &PathBuf| {
            !path.ends_with(".reyn")
                && says(&[&path.file_name().unwrap_or_default().to_string_lossy()])
        };
        let is_sandboxed = matches!(self.confinement, Confinement::Sandboxed(_));
        let is_guarded =
            matches!(self.confinement, Confinement::Guarded | Confinement::GuardedInstead(_));
        let cause = if !set_aside.is_empty() {
            let names = text::list(set_aside.iter().map(|path| path.to_string_lossy()));
            format!(
                "blocked by the sandbox: reyn's and git's settings cannot be made here, so they were renamed to {names}"
            )
        } else if let Some(path) = self.unkept.iter().find(|path| is_named(path))
            && says(&OF_MOUNTS)
        {
            format!(
                "blocked by the sandbox: {} is read-only there, as it cannot be read, or is too large for an undo to \
                 bring back (undo.max_file, undo.max_total)",
                path.display()
            )
        } else if is_sandboxed
            && (says(&OF_MOUNTS) || (*exit != Exit::Code(0) && says(&OF_NETWORK)))
        {
            "this may have been blocked by the sandbox: it has no network, and writes only in the \
             project and $TMPDIR, but not to .reyn/, reyn's settings, or git's hooks and config"
                .to_owned()
        } else if is_guarded
            && *exit != Exit::Code(0)
            && says(&OF_LANDLOCK)
            && landlock::is_enforced()
        {
            "this may have been blocked by the sandbox: commands write only in the project, \
             temporary folders and package caches"
                .to_owned()
        } else {
            return String::new();
        };
        let way = match self.reader {
            OutputReader::Model => {
                "If it must do that, call shell again with unconfined: true, which asks the operator. They can also add a folder to sandbox.write"
            }
            _ if is_sandboxed => {
                "Add a folder to sandbox.write, or run the plan with permissions.shell: ask and without --auto"
            }
            _ => "To open a folder, add it to sandbox.write",
        };
        format!("[{cause}. {way}]")
    }

    fn problem(&self, exit: Exit) -> String {
        let runner = if let Confinement::Launcher(name, _) = &self.confinement { name } else { "" };
        match exit {
            Exit::Code(code) => format!("exit code {code}"),
            Exit::TimedOut => {
                let (time, source) =
                    (text::duration(self.timeout.0.as_millis() as u64), self.timeout.1);
                format!("timed out after {time} ({source}), and was stopped")
            }
            Exit::Stopped => "it was stopped".to_owned(),
            Exit::Full => format!("{}, so it was stopped", too_large("the output")),
            Exit::NotStarted => format!("the runner {runner} did not start the command"),
            Exit::Lost => format!("the connection to the runner {runner} was lost"),
        }
    }
}

/// A test runner gives its verdict last, as does reyn when it names the command that failed.
fn ends(stream: &str) -> String {
    if stream.len() <= FAILURE_BYTES {
        return plain(&bytes::lossy(stream));
    }
    let note = format!("{} bytes in all", stream.len());
    plain(&bytes::lossy(&text::ends(stream, FAILURE_BYTES, &note)))
}

/// Each part that is not empty starts a line.
fn lines(parts: &[String]) -> String {
    parts.iter().filter(|part| !part.is_empty()).fold(String::new(), |mut text, part| {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text + part
    })
}
