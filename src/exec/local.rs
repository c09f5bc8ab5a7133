//! A command on this machine: one shell, which waits at a gate and then runs it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::pin::pin;

use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::output::Streams;
use super::process::Process;
use super::{Exit, Finished, OutputSink, ShellCommand, descent, environment};
use reyn_host::clock;
use reyn_host::config::Config;

/// It waits for a line from reyn, and exits if the pipe closes instead. The folder is entered first,
/// as it may be renamed meanwhile.
const GATE: &str =
    r#"cd -- "$1" && read -r _ || exit; unset OLDPWD; _reyn=$2; set --; exec </dev/null"#;

/// `prefix` is a program and its arguments, which start the shell.
pub fn start(prefix: &[OsString], command: &ShellCommand, config: &Config) -> io::Result<Process> {
    let shell = environment::program("bash", config).unwrap_or_else(|| "/bin/sh".into());
    let marking = descent::marking(&config.project);
    let merging = if command.merges { " 2>&1" } else { "" };
    let script = format!(r#"{marking}{GATE}{merging}; eval "$_reyn""#);
    let name = shell.file_name().unwrap_or_default();
    let (folder, line) = (command.folder.as_os_str(), command.line.as_ref());
    let words = [shell.as_os_str(), "-c".as_ref(), script.as_ref(), name, folder, line];
    let words: Vec<_> = prefix.iter().map(OsString::as_os_str).chain(words).collect();
    let own = command.variables.iter().map(|(name, value)| (OsStr::new(name), &**value));
    let variables = environment::of_commands(config).chain(own);
    let Some(copy) = &command.isolation else { return Process::spawn(&words, variables) };
    let variables = copy.environment(variables);
    Process::spawn(&words, variables.iter().map(|(name, value)| (&**name, &**value)))
}

pub async fn run(
    process: Process,
    command: &ShellCommand,
    sink: &OutputSink,
    stop: &CancellationToken,
) -> Finished {
    let Process { tree, mut input, output, errors } = process;
    // A shell that has gone gives its reason and status below.
    _ = input.write_all(b"\n").await;
    let mut streams = Streams::new(output, errors, command.merges, sink);
    let exit = tokio::select! {
        code = clock::timeout(command.timeout, tree.exit()) => code.map_or(Exit::TimedOut, Exit::Code),
        () = streams.read_until(|_| false) => Exit::Full,
        () = stop.cancelled() => Exit::Stopped,
    };
    // What tidies up may print, and must not block on that.
    let mut stopping = pin!(tree.stop());
    tokio::select! {
        biased;
        () = &mut stopping => {}
        () = streams.read_until(|_| false) => stopping.await,
    }
    streams.finish(exit).await
}
