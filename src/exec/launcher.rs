//! A command elsewhere, through a launcher such as `ssh` or `srun`.
//!
//! Launchers differ in what they do to arguments, folders and signals, but all pass the standard
//! streams on. So the launcher starts `bash -s`, and everything else is said over those.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::output::{OutputPipe, Streams};
use super::process::Process;
use super::{Exit, Finished, OutputSink, ShellCommand, descent, environment, group};
use reyn_host::clock;
use reyn_host::config::Config;

/// The shell says that it is ready and waits for a line, so a command that was never let go is
/// known not to have run. The end of its input ends the command: that comes with a discard, reyn's
/// death and a broken connection alike. Last it reports the status, which a launcher's own could
/// not be told from. The whole session is ended first, as a scheduler loses track of orphans.
/// It has three seconds after SIGTERM. A watcher that has begun to end it is left to finish.
/// Where the job's `$TMPDIR` is out of reach, as on another machine, the command gets one of its own.
const SUPERVISOR: &str = r#"
printf '\0%s ready\n' "$mark"
read -r _ || exit
if [ -O "$scratch" ] && [ -w "$scratch" ]; then made=; else made=$(mktemp -d); fi
export TMPDIR=${made:-$scratch}
exec 4>&2 2>/dev/null
if command -v setsid >/dev/null; then apart=setsid; else apart=; set -m; fi
$apart bash -c "$line" </dev/null 2>&"$errors" 4>&- &
job=$!
signal() { pkill "-$1" -s "$job" || kill -s "$1" -- "-$job"; }
end() {
    signal TERM || return 0
    for _ in {1..30}; do signal CONT || return 0; sleep 0.1; done
    signal KILL; return 0
}
{ read -r _; trap '' USR1; signal CONT || kill -s KILL "$job"; end; } <&0 >/dev/null 4>&- &
watcher=$!
wait "$job"
status=$?
kill -s USR1 "$watcher"
wait "$watcher" || end
[ -z "$made" ] || rm -rf -- "$made"
printf '\0%s %s\n' "$mark" "$status"
exit "$status"
"#;

const ROUND_TRIP: Duration = Duration::from_secs(2);

pub struct LauncherScript {
    text: Vec<u8>,
    /// Tells the supervisor's lines from the command's.
    mark: String,
}

impl LauncherScript {
    pub fn new(command: &ShellCommand, config: &Config) -> Self {
        let mark = format!("reyn-{:016x}", fastrand::u64(..));
        let (folder, line) = (quoted(command.folder.as_ref()), quoted(command.line.as_ref()));
        // In braces, the shell reads all of it before it runs any.
        let mut text = [b"{ cd -- ", &folder[..], b" || exit\n"].concat();
        let own = command.variables.iter().map(|(name, value)| (OsStr::new(name), &**value));
        let mut scratch = Vec::new();
        for (name, value) in environment::added(config).chain(own) {
            if name == "TMPDIR" {
                scratch = quoted(value);
                continue;
            }
            text.extend([&b"export "[..], &quoted(name), b"=", &quoted(value), b"\n"].concat());
        }
        // The user's environment may export these names, and the command is not to see our values.
        let errors = if command.merges { 1 } else { 4 };
        let locals = format!("local apart job made watcher status mark={mark} errors={errors}");
        text.extend(
            [b"run() { ", locals.as_bytes(), b" scratch=", &scratch, b" line=", &line].concat(),
        );
        text.extend([SUPERVISOR.as_bytes(), b"}; run; }\n"].concat());
        Self { text, mark: format!("\0{mark} ") }
    }

    /// Takes the supervisor's line out of the output, with what comes before it if `clears`.
    fn take_report(&self, output: &mut OutputPipe, clears: bool) -> Option<String> {
        let (start, report) = output.last_line_after(&self.mark)?;
        output.truncate(if clears { 0 } else { start });
        Some(report)
    }
}

fn quoted(text: &OsStr) -> Vec<u8> {
    let parts: Vec<_> = text.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
}

pub fn start(launcher: &[String], command: &ShellCommand, config: &Config) -> io::Result<Process> {
    let marking = descent::marking(&config.project);
    let script = format!(r#"{marking}cd -- "$1" && shift && exec "$@" bash -s"#);
    let start = ["/bin/sh", "-c", &script, "launcher"];
    let words = start.into_iter().map(OsStr::new).chain([command.folder.as_os_str()]);
    let words: Vec<_> = words.chain(launcher.iter().map(OsStr::new)).collect();
    let mut process = Process::spawn(&words, environment::of_commands(config))?;
    process.tree.is_launcher = true;
    Ok(process)
}

pub async fn run(
    process: Process,
    script: LauncherScript,
    command: &ShellCommand,
    sink: &OutputSink,
    stop: &CancellationToken,
) -> Finished {
    let Process { tree, mut input, output, errors } = process;
    let mut streams = Streams::new(output, errors, command.merges, sink);
    // A login may print a greeting first, and a queue may take hours.
    streams.output.is_live = false;
    let mut is_ready = false;
    let greeting = streams.read_until(|output| {
        is_ready = script.take_report(output, true).is_some();
        is_ready || !output.is_open
    });
    let started = async { tokio::join!(input.write_all(&script.text), greeting) };
    if stop.run_until_cancelled(started).await.is_none() {
        drop(tree);
        return streams.finish(Exit::Stopped).await;
    }
    if !is_ready || input.write_all(b"\n").await.is_err() {
        return streams.finish(Exit::NotStarted).await;
    }
    streams.output.is_live = true;
    let mut exit = Exit::Full;
    let report = streams.read_until(|output| {
        exit = match script.take_report(output, false).and_then(|code| code.parse().ok()) {
            Some(code) => Exit::Code(code),
            None if !output.is_open => Exit::Lost,
            None => return false,
        };
        true
    });
    match stop.run_until_cancelled(clock::timeout(command.timeout, report)).await {
        Some(Some(())) => {}
        Some(None) => exit = Exit::TimedOut,
        None => exit = Exit::Stopped,
    }
    drop(input);
    // Left to end by itself, the launcher passes on the last words, and its job is not cancelled.
    streams.output.is_live = matches!(exit, Exit::Code(_));
    if matches!(exit, Exit::TimedOut | Exit::Stopped) {
        let ended = streams.read_until(|output| !output.is_open);
        clock::timeout(group::GRACE + ROUND_TRIP, ended).await;
    }
    let mut finished = streams.finish(exit).await;
    drop(tree);
    // A command that was ended from here is reported only now.
    if let Some(report) = finished.output.rfind(&script.mark) {
        finished.output.truncate(report);
    }
    finished
}
