//! Serves clients on the project's socket.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::handle::EngineHandle;
use super::{Context, session};
use reyn_coordinator::Input;
use reyn_core::link::{Farewell, Greeting, ToClient, ToEngine, Version};
use reyn_exec::descent;
use reyn_host::clock;
use reyn_host::config::Config;
use reyn_host::socket;
use reyn_host::threads::blocking;
use reyn_protocol::limits;

/// JSON can take six bytes for one.
const LINE_BYTES: usize = 7 * limits::RESULT_BYTES;
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
/// A client that takes no byte for this long, or falls this far behind, is dropped.
const STALL: Duration = Duration::from_secs(5);
const BACKLOG: usize = 200_000;
/// How many messages share a write.
const BATCH: usize = 256;

type Lines = FramedRead<OwnedReadHalf, LinesCodec>;

pub struct SocketServer {
    engine: EngineHandle,
    accepting: Option<AbortOnDropHandle<()>>,
    connections: TaskTracker,
    closing: CancellationToken,
}

impl SocketServer {
    pub fn start(engine: &EngineHandle) -> io::Result<Self> {
        let mut server = Self {
            engine: engine.clone(),
            accepting: None,
            connections: TaskTracker::new(),
            closing: CancellationToken::new(),
        };
        server.listen()?;
        Ok(server)
    }

    pub fn listen_if_lost(&mut self) -> io::Result<()> {
        if socket::is_there(&self.engine.project) { Ok(()) } else { self.listen() }
    }

    fn listen(&mut self) -> io::Result<()> {
        let listener = UnixListener::from_std(socket::listen(&self.engine.project)?)?;
        let engine = self.engine.clone();
        let connections = self.connections.clone();
        let closing = self.closing.clone();
        self.accepting = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        connections.spawn(serve(stream, engine.clone(), closing.clone()));
                    }
                    // Out of descriptors, most likely: give running work the time to free some.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        })));
        Ok(())
    }

    pub fn stop_listening(&mut self) {
        self.accepting = None;
        self.closing.cancel();
        socket::remove(&self.engine.project);
    }

    /// Waits until every client has been sent its last message, or has been dropped.
    pub async fn ended(&self) {
        self.connections.close();
        self.connections.wait().await;
    }
}

async fn serve(
    stream: UnixStream,
    engine: EngineHandle,
    closing: CancellationToken,
) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    if peer.uid() != rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    let is_work = peer.pid().is_some_and(|pid| descent::is_started_by_work(pid, &engine.project));
    let (reader, mut writer) = stream.into_split();
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(LINE_BYTES));
    let opening = clock::timeout(HELLO_TIMEOUT, greet(&engine, &mut lines, &mut writer));
    let Some(first) = closing.run_until_cancelled(opening).await.flatten().flatten() else {
        return Ok(());
    };
    if is_work {
        return refuse(writer, descent::REFUSAL.to_owned()).await;
    }
    let (role, launch) = match serde_json::from_str(&first) {
        Ok(ToEngine::Hello { version, role, launch }) if version == Version::own() => {
            (role, launch)
        }
        Ok(ToEngine::Stop) => {
            engine.input(Input::Close(Farewell::Stopped));
            // The end of this process closes it, and that is what the client waits for.
            std::mem::forget((lines, writer));
            return Ok(());
        }
        Ok(ToEngine::Retire) => {
            engine.input(Input::Retire);
            return Ok(());
        }
        _ => {
            let reason = format!(
                "process {} runs this project with {}, which is not this version; use that reyn, \
                 or end it with its `reyn stop`",
                std::process::id(),
                Version::own()
            );
            return refuse(writer, reason).await;
        }
    };
    let project = engine.project.clone();
    let config = match blocking(move || Config::load(project, launch, false)).await {
        Ok(config) => config,
        Err(error) => return refuse(writer, error.0).await,
    };
    let (incoming, outgoing) = session::open(&engine, role, Context::new(config, &engine.pools));
    tokio::select! {
        biased;
        () = read(lines, incoming) => Ok(()),
        written = write(writer, outgoing) => written,
    }
}

/// Gives the client's first line.
async fn greet(
    engine: &EngineHandle,
    lines: &mut Lines,
    writer: &mut OwnedWriteHalf,
) -> Option<String> {
    let look = engine.peek(|own| (own.consoles(), own.is_idle(), own.delay()));
    let (consoles, is_idle, delay) = look.await;
    let greeting = Greeting {
        pid: std::process::id(),
        version: Version::own(),
        project: Some(engine.project.identity()),
        consoles,
        is_idle,
        delay,
    };
    writer.write_all(&socket::line(&greeting)).await.ok()?;
    lines.next().await?.ok()
}

async fn refuse(mut writer: OwnedWriteHalf, reason: String) -> io::Result<()> {
    writer.write_all(&socket::line(&ToClient::Bye(Farewell::Refused(reason)))).await
}

async fn read(mut lines: Lines, incoming: mpsc::UnboundedSender<ToEngine>) {
    while let Some(Ok(line)) = lines.next().await {
        match serde_json::from_str(&line) {
            Ok(message) => drop(incoming.send(message)),
            // The error could quote the line, and so a key.
            Err(_) => return tracing::warn!("a client sent a line that is no message"),
        }
    }
}

async fn write(
    mut writer: OwnedWriteHalf,
    mut outgoing: mpsc::UnboundedReceiver<ToClient>,
) -> io::Result<()> {
    let mut messages = Vec::new();
    while outgoing.recv_many(&mut messages, BATCH).await > 0 {
        let mut bytes = Vec::new();
        for message in messages.drain(..) {
            socket::push_line(&mut bytes, &message);
        }
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            match clock::timeout(STALL, writer.write(rest)).await {
                Some(written) if outgoing.len() < BACKLOG => rest = &rest[written?..],
                _ => return Err(io::ErrorKind::TimedOut.into()),
            }
        }
    }
    Ok(())
}
