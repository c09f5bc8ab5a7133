//! A scripted OpenAI-compatible server on a loopback port of its own.
//!
//! ```ignore
//! let gate = Gate::new();
//! let held = gate.clone();
//! let model = Model::start(move |request| match request.tool_results().as_slice() {
//!     [] => Reply::tool("read_file", &json!({"path": "notes.txt"})),
//!     _ => Reply::text("It says ").wait(&held).more("hello"),
//! });
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router, routing};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Port, wait_for, wait_until};

/// Holds back the rest of a reply until the test opens it. It then stays open.
#[derive(Debug, Clone, Default)]
pub struct Gate(CancellationToken);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.cancel();
    }
}

/// One request for a chat completion.
#[derive(Debug, Clone)]
pub struct Request {
    /// Its place among all that this server has received, from 0.
    pub index: usize,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Arc<Value>,
}

impl Request {
    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The content of each message with this role.
    pub fn contents(&self, role: &str) -> Vec<&str> {
        self.messages().iter().filter(|message| message["role"] == role).map(content).collect()
    }

    /// The content of all messages, one after another.
    pub fn text(&self) -> String {
        self.messages().iter().map(content).collect::<Vec<_>>().join("\n")
    }

    pub fn contains(&self, text: &str) -> bool {
        self.messages().iter().any(|message| content(message).contains(text))
    }

    pub fn system(&self) -> String {
        self.contents("system").join("\n")
    }

    /// The last user message.
    pub fn user(&self) -> &str {
        self.contents("user").pop().unwrap_or_default()
    }

    pub fn tool_results(&self) -> Vec<&str> {
        self.contents("tool")
    }

    /// The names of the tools on offer.
    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.filter_map(|tool| tool["function"]["name"].as_str()).collect()
    }

    /// The name of the JSON schema that the reply must fit.
    pub fn schema(&self) -> Option<&str> {
        self.body["response_format"]["json_schema"]["name"].as_str()
    }
}

fn content(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

#[derive(Debug, Clone)]
enum Part {
    Bytes(Bytes),
    Wait(Gate),
    Cut,
}

/// What the server answers. A stream ends properly, with 10 input and 5 output tokens, unless told
/// otherwise.
#[derive(Debug, Clone)]
#[must_use]
pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    parts: Vec<Part>,
    calls: usize,
    /// `None` leaves out the last chunks: finish reason, usage and `[DONE]`.
    finish: Option<&'static str>,
    usage: (u64, u64),
}

impl Reply {
    /// A stream with nothing in it yet.
    pub fn new() -> Self {
        let headers = vec![("content-type".into(), "text/event-stream".into())];
        Self { status: 200, headers, parts: vec![], calls: 0, finish: Some("stop"), usage: (10, 5) }
    }

    pub fn text(text: impl AsRef<str>) -> Self {
        Self::new().more(text)
    }

    /// `value` as the text of the reply.
    pub fn json(value: &Value) -> Self {
        Self::text(value.to_string())
    }

    pub fn tool(name: &str, arguments: &Value) -> Self {
        Self::new().and_tool(name, arguments)
    }

    /// Exactly these chunks, then `[DONE]`.
    pub fn chunks(chunks: impl IntoIterator<Item = Value>) -> Self {
        let reply = chunks.into_iter().fold(Self::new(), |reply, chunk| reply.chunk(&chunk));
        reply.raw("data: [DONE]\n\n").unfinished()
    }

    /// An HTTP error in OpenAI's envelope.
    pub fn error(status: u16, message: &str) -> Self {
        Self::http(status, json!({"error": {"message": message}}).to_string())
    }

    /// Any status with exactly this body, labelled as JSON.
    pub fn http(status: u16, body: impl Into<String>) -> Self {
        let reply = Self { status, ..Self::new() }.header("content-type", "application/json");
        reply.raw(body.into()).unfinished()
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Another chunk of text.
    pub fn more(self, text: impl AsRef<str>) -> Self {
        self.delta(&json!({"content": text.as_ref()}))
    }

    pub fn reasoning(self, text: &str) -> Self {
        self.delta(&json!({"reasoning_content": text}))
    }

    /// Another tool call. Its id is `call_N`, with N unique in the test run.
    pub fn and_tool(mut self, name: &str, arguments: &Value) -> Self {
        static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(1);
        let id = format!("call_{}", NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        let function = json!({"name": name, "arguments": arguments.to_string()});
        let call = json!({"index": self.calls, "id": id, "type": "function", "function": function});
        self.calls += 1;
        self.delta(&json!({"tool_calls": [call]})).finish("tool_calls")
    }

    pub fn delta(self, delta: &Value) -> Self {
        self.chunk(&json!({"choices": [{"index": 0, "delta": delta}]}))
    }

    pub fn chunk(self, chunk: &Value) -> Self {
        self.raw(format!("data: {chunk}\n\n"))
    }

    /// These bytes, as they are.
    pub fn raw(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.parts.push(Part::Bytes(bytes.into().into()));
        self
    }

    /// What follows, the end included, is sent once `gate` is open.
    pub fn wait(mut self, gate: &Gate) -> Self {
        self.parts.push(Part::Wait(gate.clone()));
        self
    }

    /// The whole reply is sent once `gate` is open.
    pub fn after(mut self, gate: &Gate) -> Self {
        self.parts.insert(0, Part::Wait(gate.clone()));
        self
    }

    /// Sends nothing more, and keeps the connection open.
    pub fn stall(self) -> Self {
        self.wait(&Gate::new())
    }

    /// Breaks the connection.
    pub fn cut(mut self) -> Self {
        self.parts.push(Part::Cut);
        self
    }

    /// Ends the body cleanly, but with no finish reason.
    pub fn unfinished(self) -> Self {
        Self { finish: None, ..self }
    }

    pub fn finish(self, reason: &'static str) -> Self {
        Self { finish: Some(reason), ..self }
    }

    pub fn usage(self, input: u64, output: u64) -> Self {
        Self { usage: (input, output), ..self }
    }

    fn into_response(mut self, live: Live) -> Response {
        if let Some(reason) = self.finish {
            let usage = json!({"prompt_tokens": self.usage.0, "completion_tokens": self.usage.1});
            self = self
                .chunk(&json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
                .chunk(&json!({"choices": [], "usage": usage}))
                .raw("data: [DONE]\n\n");
        }
        let body = stream::iter(self.parts).filter_map(move |part| {
            let _held_by_the_body = &live;
            part.send()
        });
        let response = Response::builder().status(self.status);
        let response = self.headers.iter().fold(response, |r, (name, value)| r.header(name, value));
        response.body(Body::from_stream(body)).unwrap()
    }
}

impl Part {
    async fn send(self) -> Option<io::Result<Bytes>> {
        match self {
            Self::Bytes(bytes) => Some(Ok(bytes)),
            Self::Wait(gate) => {
                gate.0.cancelled().await;
                None
            }
            Self::Cut => {
                // An error at once would discard what is still in the server's buffer.
                tokio::time::sleep(Duration::from_millis(5)).await;
                Some(Err(io::ErrorKind::ConnectionReset.into()))
            }
        }
    }
}

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    live: BTreeSet<usize>,
    connections: usize,
    documents: BTreeMap<String, Value>,
}

struct Shared {
    script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    log: Mutex<Log>,
}

/// Marks a request as live until its reply has ended or its client has gone.
struct Live(Arc<Shared>, usize);

impl Drop for Live {
    fn drop(&mut self) {
        self.0.log.lock().unwrap().live.remove(&self.1);
    }
}

pub struct Model {
    pub port: Port,
    shared: Arc<Shared>,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Model {
    /// The model that [`super::Project`] asks for, and that `/models` lists.
    pub const NAME: &str = "scripted";

    /// `script` runs on the server's only thread, so it must not block: use a [`Gate`].
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_at(Port::new(), script)
    }

    /// For a server that comes back at the address of an earlier one.
    pub fn start_at(
        port: Port,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let shared = Arc::new(Shared { script: Box::new(script), log: Mutex::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let socket = port.socket();
        let counted = Arc::clone(&shared);
        let listener =
            runtime.block_on(async { socket.listen(4096).unwrap() }).tap_io(move |tcp| {
                counted.log.lock().unwrap().connections += 1;
                tcp.set_nodelay(true).ok();
            });
        let app = Router::new()
            .fallback(routing::post(answer).get(document))
            .layer(DefaultBodyLimit::disable())
            .with_state(Arc::clone(&shared));
        let stop = CancellationToken::new();
        let serve =
            stop.clone().run_until_cancelled_owned(axum::serve(listener, app).into_future());
        let thread = thread::spawn(move || drop(runtime.block_on(serve)));
        let model = Self { port, shared, stop, thread: Some(thread) };
        model.sized(1_700_000_000)
    }

    /// Reports a size, as llama.cpp does, that puts any model on this server in the capable tier.
    #[must_use]
    pub fn capable(self) -> Self {
        self.sized(70_000_000_000)
    }

    fn sized(self, parameters: u64) -> Self {
        let listed = json!({"id": Self::NAME, "meta": {"n_params": parameters}});
        self.serve("/v1/models", json!({"object": "list", "data": [listed]}));
        self
    }

    /// Answers `GET path` with `document`.
    pub fn serve(&self, path: &str, document: Value) {
        self.shared.log.lock().unwrap().documents.insert(path.to_owned(), document);
    }

    pub fn always(text: &str) -> Self {
        Self::replies([Reply::text(text)])
    }

    /// Gives these replies in order, and then the last one again and again.
    pub fn replies(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies: Vec<_> = replies.into_iter().collect();
        Self::start(move |request| replies[request.index.min(replies.len() - 1)].clone())
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The value for `--api-base`.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address())
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.log.lock().unwrap().requests.clone()
    }

    pub fn count(&self, matches: impl Fn(&Request) -> bool) -> usize {
        self.requests().iter().filter(|request| matches(request)).count()
    }

    /// The requests whose replies are unfinished and whose client is still connected.
    pub fn live(&self) -> Vec<Request> {
        let log = self.shared.log.lock().unwrap();
        log.live.iter().map(|&index| log.requests[index].clone()).collect()
    }

    pub fn connections(&self) -> usize {
        self.shared.log.lock().unwrap().connections
    }

    /// The first request that matches, past or future.
    #[track_caller]
    pub fn wait_for(&self, matches: impl Fn(&Request) -> bool) -> Request {
        wait_for("a matching model request", || self.requests().into_iter().find(&matches))
    }

    /// Waits until at least `count` requests have arrived.
    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        let enough = || Some(self.requests()).filter(|requests| requests.len() >= count);
        wait_for(&format!("{count} model requests"), enough)
    }

    /// Waits until exactly `count` requests are live.
    #[track_caller]
    pub fn wait_for_live(&self, count: usize) {
        wait_until(&format!("{count} live model requests"), || self.live().len() == count);
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.stop.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

async fn document(State(shared): State<Arc<Shared>>, uri: Uri) -> impl IntoResponse {
    let document = shared.log.lock().unwrap().documents.get(uri.path()).cloned();
    document.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> impl IntoResponse {
    let request = {
        let mut log = shared.log.lock().unwrap();
        let index = log.requests.len();
        let request = Request { index, path: uri.to_string(), headers, body: Arc::new(body) };
        log.requests.push(request.clone());
        log.live.insert(index);
        request
    };
    let live = Live(Arc::clone(&shared), request.index);
    (shared.script)(&request).into_response(live)
}
