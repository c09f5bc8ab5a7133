//! A reply as server-sent events.
//!
//! async-openai's reader hides the cause of a stream's error, buffers without limit, and panics on a
//! byte-order mark, so they are read here.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};
use tokio_util::io::StreamReader;

use super::fault::{CallFault, FaultCause};
use super::http::{self, LINE_BYTES};
use super::{halves, lock};
use reyn_host::clock::{self, Moment};
use reyn_protocol::text;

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

/// Sends `request`, and gives the data of each event that answers it.
pub async fn ask(
    request: RequestBuilder,
    pulse: Pulse,
) -> Result<BoxStream<'static, Result<String, CallFault>>, CallFault> {
    let mut response = http::successful(request.send().await?).await?;
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    // A server that does not stream gives its reply as the only event.
    if kind.is_some_and(|kind| kind.contains("/json") || kind.contains("/html")) {
        let document = http::document(&mut response).await?;
        return Ok(stream::iter([Ok(document.to_string())]).boxed());
    }
    let lines = Some(lines(response, pulse).boxed());
    let events = stream::try_unfold(lines, async |mut lines| {
        Ok(next_event(&mut lines).await?.map(|data| (data, lines)))
    });
    Ok(events.boxed())
}

/// Data that is no `Event` is mostly a provider's report of an error.
pub fn parse<Event: DeserializeOwned>(data: &str) -> Result<Event, CallFault> {
    serde_json::from_str(data)
        .map_err(|error| if error.is_eof() { cut() } else { CallFault::from_stream(data) })
}

/// `rest` is `None` once the stream has ended. Its last event need not have a blank line after it.
async fn next_event(
    rest: &mut Option<BoxStream<'static, Result<String, CallFault>>>,
) -> Result<Option<String>, CallFault> {
    while let Some(mut lines) = rest.take() {
        let mut data = Vec::new();
        let mut bytes = 0;
        let mut is_keepalive = false;
        while let Some(line) = lines.try_next().await? {
            if line.is_empty() {
                *rest = Some(lines);
                break;
            }
            bytes += line.len();
            if bytes > LINE_BYTES {
                return Err(http::too_long());
            }
            let (field, value) = line.split_once(':').unwrap_or((&line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "data" if value.trim() == "[DONE]" => {
                    // Only a connection whose body was read to its end is used again.
                    tokio::spawn(clock::timeout(Duration::from_secs(1), lines.count()));
                    break;
                }
                "data" => data.push(halves::readable(value).into_owned()),
                "event" => is_keepalive = value == "keepalive",
                _ => {}
            }
        }
        let data = data.join("\n");
        if !is_keepalive && !data.trim().is_empty() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

fn lines(response: Response, pulse: Pulse) -> impl Stream<Item = Result<String, CallFault>> {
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
    FramedRead::new(StreamReader::new(body), codec).map(|line| match line {
        Ok(line) => Ok(text::decode(&line).into_owned()),
        Err(AnyDelimiterCodecError::Io(_)) => Err(cut()),
        Err(AnyDelimiterCodecError::MaxChunkLengthExceeded) => Err(http::too_long()),
    })
}

fn cut() -> CallFault {
    CallFault::new(FaultCause::Transient, "the stream was cut")
}
