//! What is set up once for the whole process: its threads, limits, signals and diagnostics.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;
use std::{io, thread};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Resource, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Failure;
use reyn_host::config::User;

/// The front end keeps this thread, and the engine gets one of its own, so neither delays the other.
pub fn block_on(front_end: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    allow_many_connections();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let result = runtime.block_on(async {
        // With this handled, a file-size limit is a write error like a full disk, and does not kill.
        let _file_too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
        front_end.await
    });
    // A search or a download may still be under way, and nothing waits for it.
    runtime.shutdown_background();
    result
}

/// Each step in flight holds a connection, and the usual soft limit is 1,024 files or fewer.
fn allow_many_connections() {
    const WANTED: u64 = 10_240;
    let mut limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < WANTED) {
        limit.current = Some(limit.maximum.unwrap_or(WANTED).min(WANTED));
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

/// Starts to listen at once, and gives the number of the first signal that asks reyn to end. One
/// that was ignored at the start, as under `nohup`, stays ignored.
pub fn ending_signal() -> io::Result<impl Future<Output = i32>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut arrivals = FuturesUnordered::new();
    for kind in kinds.into_iter().filter(|kind| !is_ignored(*kind)) {
        let mut listener = signal(kind)?;
        arrivals.push(async move { listener.recv().await.map(|()| kind.as_raw_value()) });
    }
    Ok(async move {
        match arrivals.next().await.flatten() {
            Some(number) => number,
            None => std::future::pending().await,
        }
    })
}

#[expect(unsafe_code, reason = "no safe crate reads a signal's action without changing it")]
fn is_ignored(kind: SignalKind) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`. With no new action, the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(kind.as_raw_value(), std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends the process even if its last words wait on a pipe that nobody reads.
pub fn exit_soon(code: u8) {
    thread::spawn(move || {
        thread::sleep(Duration::from_secs(1));
        std::process::exit(code.into());
    });
}

/// An engine has no standard error.
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

/// Logs to `logs/` in the user's data folder until the guard is dropped. No command needs the log,
/// so none fails for want of it.
pub fn log_diagnostics(user: &User) -> Option<WorkerGuard> {
    const DAYS_KEPT: usize = 7;
    let dir = user.data_dir().join("logs");
    DirBuilder::new().recursive(true).mode(0o700).create(&dir).ok()?;
    // Opening a pipe there would wait for ever.
    let mut logs = fs::read_dir(&dir).ok()?.flatten();
    logs.all(|log| log.path().is_file() || log.path().is_dir()).then_some(())?;
    let files = RollingFileAppender::builder().rotation(Rotation::DAILY).max_log_files(DAYS_KEPT);
    let files = files.filename_prefix("reyn").filename_suffix("log").build(dir).ok()?;
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(1024).finish(files);
    let targets = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target("reyn", LevelFilter::INFO)
        // They log the bodies of errors, which can quote a key.
        .with_target("rmcp", LevelFilter::OFF)
        .with_target("async_openai", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(writer);
    tracing_subscriber::registry().with(lines).with(targets).try_init().ok()?;
    Some(guard)
}
