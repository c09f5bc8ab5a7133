//! How a second shell has its command carried out by the process that runs the project.
//!
//! The owner greets, the client sends one command as a line of JSON, and the owner answers with
//! lines of [`Progress`]. A client that was not greeted knows that it can safely try again.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::sync::CancellationToken;

use super::{Handle, Progress};
use crate::config::Settings;
use crate::protocol::{Command, Refusal, limits};
use crate::store::Layout;

const NAME: &str = "owner.sock";
/// JSON can take six bytes for one.
const COMMAND_BYTES: usize = 7 * limits::MESSAGE_BYTES;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Greeting {
    pub pid: u32,
    /// The fingerprint of the settings that the owner runs with.
    pub settings: String,
}

/// Gives `open` a path to the socket. A socket's path may have only about 100 bytes, so on Linux
/// it goes through the open folder.
fn with_address<T>(layout: &Layout, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(layout.state_dir())?;
    let short = PathBuf::from(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&dir)));
    open(&if cfg!(target_os = "linux") { short } else { layout.state_dir() }.join(NAME))
}

fn connect(layout: &Layout) -> io::Result<std::os::unix::net::UnixStream> {
    let found = fs::symlink_metadata(layout.state_dir().join(NAME))?;
    if found.is_symlink() || found.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    with_address(layout, |path| std::os::unix::net::UnixStream::connect(path))
}

/// Whether a process runs the project now. Trying the lock could make a starting owner fail.
pub fn has_owner(layout: &Layout) -> bool {
    connect(layout).is_ok()
}

/// `None` if no owner took the command.
pub async fn submit(
    layout: &Layout,
    command: &Command,
) -> Option<(Greeting, mpsc::UnboundedReceiver<Progress>)> {
    let stream = connect(layout).ok()?;
    stream.set_nonblocking(true).ok()?;
    let (reader, mut writer) = UnixStream::from_std(stream).ok()?.into_split();
    let mut lines = FramedRead::new(reader, LinesCodec::new());
    let greeting = tokio::time::timeout(COMMAND_TIMEOUT, lines.next()).await.ok()??.ok()?;
    let greeting = serde_json::from_str(&greeting).ok()?;
    write_line(&mut writer, command).await.ok()?;
    let (progress, updates) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(line)) = lines.next().await {
            // An owner of a later release may have more to say.
            if let Ok(update) = serde_json::from_str(&line) {
                let _ = progress.send(update);
            }
        }
        drop(writer);
    });
    Some((greeting, updates))
}

pub(super) struct Server {
    draining: CancellationToken,
    closing: CancellationToken,
    task: Option<JoinHandle<()>>,
}

impl Server {
    /// The caller holds the project's lock, so a socket that is there already is stale.
    pub fn start(
        layout: &Layout,
        engine: Handle,
        settings: &Settings,
        relisten: mpsc::UnboundedReceiver<()>,
    ) -> io::Result<Self> {
        let (listener, layout) = (listen(layout)?, layout.clone());
        let (draining, closing) = (CancellationToken::new(), CancellationToken::new());
        let greeting = Greeting { pid: std::process::id(), settings: settings.fingerprint() };
        let accepting =
            accept(listener, layout.clone(), relisten, engine, greeting, draining.clone());
        let serving = closing.clone().run_until_cancelled_owned(accepting);
        let task = tokio::spawn(async move {
            serving.await;
            let _ = fs::remove_file(layout.socket());
        });
        Ok(Self { draining, closing, task: Some(task) })
    }

    pub async fn drain(&mut self) {
        self.draining.cancel();
        self.join().await;
    }

    pub async fn close(mut self) {
        self.closing.cancel();
        self.join().await;
    }

    async fn join(&mut self) {
        if let Some(task) = &mut self.task {
            let _ = task.await;
        }
        self.task = None;
    }
}

fn listen(layout: &Layout) -> io::Result<UnixListener> {
    let path = layout.state_dir().join(NAME);
    let _ = fs::remove_file(&path);
    let listener = with_address(layout, |path| UnixListener::bind(path)).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {}: {error}", path.display()))
    })?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

async fn accept(
    mut listener: UnixListener,
    layout: Layout,
    mut relisten: mpsc::UnboundedReceiver<()>,
    engine: Handle,
    greeting: Greeting,
    draining: CancellationToken,
) {
    let mut clients = JoinSet::new();
    loop {
        let drained = async {
            while clients.join_next().await.is_some() {}
            draining.cancelled().await;
            engine.idle().await;
        };
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(()) = relisten.recv() => {
                listener = listen(&layout).unwrap_or(listener);
                continue;
            }
            () = drained => return,
        };
        match accepted {
            Ok((stream, _)) => drop(clients.spawn(serve(stream, engine.clone(), greeting.clone()))),
            // Out of descriptors, most likely: give running work the time to free some.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(mut stream: UnixStream, engine: Handle, greeting: Greeting) -> io::Result<()> {
    if stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    let (reader, mut writer) = stream.split();
    write_line(&mut writer, &greeting).await?;
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(COMMAND_BYTES));
    let Some(Ok(line)) = tokio::time::timeout(COMMAND_TIMEOUT, lines.next()).await? else {
        return Ok(());
    };
    let mut updates = match serde_json::from_str(&line) {
        Ok(command) => engine.submit(command),
        Err(error) => {
            let refusal =
                Refusal(format!("the running reyn cannot read this command ({error}); restart it"));
            return write_line(&mut writer, &Progress::Receipt(Err(refusal))).await;
        }
    };
    while let Some(update) = updates.recv().await {
        write_line(&mut writer, &update).await?;
    }
    Ok(())
}

async fn write_line(
    writer: &mut (impl AsyncWrite + Unpin),
    value: &impl Serialize,
) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    writer.write_all(&line).await
}
