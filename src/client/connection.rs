//! One connection to an owner, which gives up on it if it stops answering.

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, future};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{ClientError, PATIENCE};
use reyn_core::link::{Greeting, ToClient, ToEngine};
use reyn_host::clock;
use reyn_host::config::Project;
use reyn_host::socket;

/// How many pings go unanswered in [`PATIENCE`].
const PINGS: u32 = 5;

pub struct Connection {
    /// The owner's, as the system names it. Absent where that is this process.
    pid: Option<u32>,
    outgoing: mpsc::UnboundedSender<ToEngine>,
    /// It is read only on demand, so a client that is held up takes no more memory.
    incoming: BoxStream<'static, ToClient>,
    unanswered: u32,
}

impl Connection {
    /// To the engine in this process.
    pub fn local(
        (outgoing, mut incoming): (
            mpsc::UnboundedSender<ToEngine>,
            mpsc::UnboundedReceiver<ToClient>,
        ),
    ) -> Self {
        let incoming = stream::poll_fn(move |context| incoming.poll_recv(context)).boxed();
        Self { pid: None, outgoing, incoming, unanswered: 0 }
    }

    /// `None` if nothing listens, as on a socket that a crash left behind.
    pub(super) async fn open(project: &Project) -> Result<Option<(Greeting, Self)>, ClientError> {
        let Ok(stream) = socket::connect(project).and_then(UnixStream::from_std) else {
            return Ok(None);
        };
        let pid = stream.peer_cred().ok().and_then(|peer| u32::try_from(peer.pid()?).ok());
        let (reader, mut writer) = stream.into_split();
        let mut lines = FramedRead::new(reader, LinesCodec::new());
        let first = clock::timeout(PATIENCE, lines.next()).await.ok_or(ClientError::silent(pid))?;
        let greeting = first.and_then(|line| serde_json::from_str::<Greeting>(&line.ok()?).ok());
        // A copy made with hard links has the original's socket.
        let is_ours =
            |greeting: &Greeting| greeting.project.is_none_or(|id| id == project.identity());
        let Some(greeting) = greeting.filter(is_ours) else { return Ok(None) };
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(message) = queue.recv().await {
                writer.write_all(&socket::line(&message)).await?;
            }
            std::io::Result::Ok(())
        });
        // The last line of a dropped client is cut short.
        let read = |(): &mut (), line: Result<String, _>| {
            future::ready(line.ok().and_then(|line| serde_json::from_str(&line).ok()))
        };
        let incoming = lines.scan((), read).boxed();
        Ok(Some((greeting, Self { pid, outgoing, incoming, unanswered: 0 })))
    }

    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    pub fn send(&self, message: ToEngine) {
        // That the owner has gone shows in what it sends.
        let _ = self.outgoing.send(message);
    }

    /// `None` once the owner has hung up. A slow model is no silence, as the owner answers pings.
    pub async fn next(&mut self) -> Result<Option<ToClient>, ClientError> {
        if self.pid.is_none() {
            return Ok(self.next_whenever().await);
        }
        while self.unanswered < PINGS {
            if let Some(message) = clock::timeout(PATIENCE / PINGS, self.next_whenever()).await {
                return Ok(message);
            }
            self.unanswered += 1;
            self.send(ToEngine::Ping);
        }
        self.unanswered = 0;
        Err(ClientError::silent(self.pid))
    }

    /// As [`Self::next`], for a client that expects nothing, and so sets no timer.
    pub async fn next_whenever(&mut self) -> Option<ToClient> {
        let message = self.incoming.next().await;
        self.unanswered = 0;
        message
    }

    pub(super) async fn closed(&mut self) -> Result<(), ClientError> {
        let ended = clock::timeout(PATIENCE, self.incoming.by_ref().count()).await;
        ended.map(drop).ok_or(ClientError::silent(self.pid))
    }
}
