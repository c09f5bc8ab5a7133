//! The HTTP service under async-openai. Its own service retries out of sight, loses statuses and
//! headers, and takes any 200 for a stream; this one tries once, and reports a [`Fault`].

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{Body, Method, Response, redirect};
use serde_json::Value;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};
use tokio_util::io::StreamReader;
use tower::BoxError;
use tower::util::MapFutureLayer;

use super::endpoint::Endpoint;
use super::fault::{Cause, Fault};
use super::network::Network;
use super::{halves, lock};
use crate::clock::{self, Moment};
use crate::protocol::limits::{MIB, RESULT_BYTES};
use crate::protocol::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A whole reply may come as one line, which JSON's escapes make longer than the reply.
const LINE_BYTES: usize = 2 * RESULT_BYTES + MIB;
const ERROR_BYTES: usize = 64 * 1024;
/// Reports the limit as an event, because async-openai hides the cause of a stream's error.
const LINE_TOO_LONG: &str = "line too long";

/// Blocks for https, while it loads the certificates of the system.
pub fn client(network: &Network) -> reqwest::Result<reqwest::Client> {
    network
        .client()
        .connector_layer(MapFutureLayer::new(connect_in_time))
        // A redirect would take the prompt and custom key headers to another host.
        .redirect(redirect::Policy::none())
        .build()
}

/// In place of reqwest's own limit, which runs while the process is suspended.
async fn connect_in_time<T>(
    connect: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    clock::timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|| Err("timed out".into()))
}

/// When bytes last came, whether or not they held an event.
#[derive(Clone, Default)]
pub struct Pulse(Arc<Mutex<Option<Moment>>>);

impl Pulse {
    pub fn last(&self) -> Option<Moment> {
        *lock(&self.0)
    }

    fn beat(&self) {
        *lock(&self.0) = Some(Moment::now());
    }
}

pub fn api(
    client: reqwest::Client,
    endpoint: Endpoint,
    pulse: Pulse,
) -> async_openai::Client<Endpoint> {
    async_openai::Client::build(client.clone(), endpoint).with_http_service(tower::service_fn(
        move |request: HttpRequestFactory| {
            let (client, pulse) = (client.clone(), pulse.clone());
            async move {
                let response = send(&client, request.build().await?, pulse).await;
                response.map_err(|fault| OpenAIError::Boxed(Box::new(fault)))
            }
        },
    ))
}

async fn send(
    client: &reqwest::Client,
    request: reqwest::Request,
    pulse: Pulse,
) -> Result<Response, Fault> {
    let wants_events = request.method() == Method::POST;
    let mut response = client.execute(request).await?;
    let status = response.status();
    let header = |name| response.headers().get(name)?.to_str().ok();
    if status.is_redirection() {
        let target = header(LOCATION).unwrap_or("another address");
        return Err(Fault::new(Cause::Foreign, format!("it redirects to {target}")));
    }
    let is_document =
        header(CONTENT_TYPE).is_some_and(|kind| kind.contains("/json") || kind.contains("/html"));
    if !status.is_success() {
        let body = read_up_to(&mut response, ERROR_BYTES).await.unwrap_or_default();
        return Err(Fault::from_response(
            status.as_u16(),
            response.headers(),
            &text::decode(&body),
        ));
    }
    let body = if wants_events && !is_document {
        Body::wrap_stream(lines(response, pulse))
    } else {
        let document = document(&mut response).await?;
        // A server that does not stream gives its reply as the only event.
        if wants_events { format!("data: {document}\n\n") } else { document.to_string() }.into()
    };
    Ok(::http::Response::new(body).into())
}

async fn document(response: &mut Response) -> Result<Value, Fault> {
    let body = read_up_to(response, LINE_BYTES).await?;
    if body.len() > LINE_BYTES {
        return Err(Fault::new(Cause::TooLarge, LINE_TOO_LONG));
    }
    let body = text::decode(&body);
    serde_json::from_str(&halves::readable(&body)).map_err(|error| {
        if error.is_eof() {
            Fault::new(Cause::Transient, "the reply was cut short")
        } else {
            Fault::new(Cause::Foreign, format!("it answered {body}"))
        }
    })
}

/// Stops soon after `limit`.
pub async fn read_up_to(response: &mut Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The body, a whole line of clean text at a time. Fed anything else, the event parser takes
/// quadratic time, buffers without limit, and panics on a byte-order mark.
fn lines(response: Response, pulse: Pulse) -> impl Stream<Item = io::Result<String>> {
    let mut is_after_cr = false;
    let body = response.bytes_stream().map_err(io::Error::other).map_ok(move |bytes| {
        pulse.beat();
        // A line may end in CR, LF or both.
        let ends = bytes.iter().filter_map(|&byte| {
            let is_rest = std::mem::replace(&mut is_after_cr, byte == b'\r') && byte == b'\n';
            (!is_rest).then_some(if byte == b'\r' { b'\n' } else { byte })
        });
        io::Cursor::new(ends.collect::<Vec<_>>())
    });
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LINE_BYTES);
    let lines = FramedRead::new(StreamReader::new(body), codec);
    stream::unfold(Some((lines, 0)), |state| async {
        let (mut lines, event_bytes) = state?;
        match lines.next().await {
            Some(Ok(line)) if event_bytes + line.len() <= LINE_BYTES => {
                let line = text::decode(&line);
                let data = line.strip_prefix("data:");
                if data.is_some_and(|data| data.trim() == "[DONE]") {
                    // Only a connection whose body was read to its end is used again.
                    tokio::spawn(clock::timeout(Duration::from_secs(1), lines.count()));
                    return Some((Ok("\n".to_owned()), None));
                }
                let event_bytes = if line.is_empty() { 0 } else { event_bytes + line.len() };
                Some((Ok(format!("{}\n", halves::readable(&line))), Some((lines, event_bytes))))
            }
            Some(Err(AnyDelimiterCodecError::Io(error))) => Some((Err(error), None)),
            // The unfinished event gets the one name that async-openai passes over.
            Some(_) => Some((Ok(format!("event: keepalive\n\ndata: {LINE_TOO_LONG}\n\n")), None)),
            // Completes a last event that lacks its blank line.
            None => Some((Ok("\n".to_owned()), None)),
        }
    })
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let cause = match (error.is_connect(), error.is_request()) {
            (true, _) => Cause::Unreachable,
            (false, true) => Cause::HungUp,
            (false, false) => Cause::Transient,
        };
        let error = error.without_url();
        let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        Self::new(cause, chain.last().map(ToString::to_string).unwrap_or_default())
    }
}

impl From<OpenAIError> for Fault {
    fn from(error: OpenAIError) -> Self {
        match error {
            OpenAIError::Boxed(error) => match error.downcast() {
                Ok(fault) => *fault,
                Err(other) => Self::new(Cause::Transient, other.to_string()),
            },
            OpenAIError::Reqwest(error) => error.into(),
            OpenAIError::JSONDeserialize(_, body) if body == LINE_TOO_LONG => {
                Self::new(Cause::TooLarge, body)
            }
            OpenAIError::JSONDeserialize(error, _) if error.is_eof() => {
                Self::new(Cause::Transient, "the stream was cut")
            }
            OpenAIError::JSONDeserialize(_, body) => Self::from_stream(&body),
            OpenAIError::StreamError(_) => Self::new(Cause::Transient, "the stream was cut"),
            other => Self::new(Cause::Rejected, other.to_string()),
        }
    }
}
