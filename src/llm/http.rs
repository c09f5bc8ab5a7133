//! Requests to a model's server. Each is tried once, and a failure becomes a [`CallFault`] that has the
//! status and headers.

use std::error::Error;
use std::time::Duration;

use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use reqwest::header::LOCATION;
use reqwest::{Response, redirect};
use serde_json::Value;
use tower::BoxError;
use tower::util::MapFutureLayer;

use super::endpoint::Endpoint;
use super::fault::{CallFault, FaultCause};
use super::halves;
use reyn_host::clock;
use reyn_host::network::Network;
use reyn_protocol::limits::{MIB, RESULT_BYTES};
use reyn_protocol::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A whole reply may come as one line, which JSON's escapes make longer than the reply.
pub const LINE_BYTES: usize = 2 * RESULT_BYTES + MIB;
const ERROR_BYTES: usize = 64 * 1024;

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

/// async-openai's own service retries out of sight, and loses statuses and headers.
pub fn api(client: reqwest::Client, endpoint: Endpoint) -> async_openai::Client<Endpoint> {
    async_openai::Client::build(client.clone(), endpoint).with_http_service(tower::service_fn(
        move |request: HttpRequestFactory| {
            let client = client.clone();
            async move {
                let response = fetch(&client, request.build().await?).await;
                response.map_err(|fault| OpenAIError::Boxed(Box::new(fault)))
            }
        },
    ))
}

async fn fetch(client: &reqwest::Client, request: reqwest::Request) -> Result<Response, CallFault> {
    let mut response = successful(client.execute(request).await?).await?;
    Ok(::http::Response::new(document(&mut response).await?.to_string()).into())
}

pub async fn successful(mut response: Response) -> Result<Response, CallFault> {
    let status = response.status();
    if status.is_redirection() {
        let target = response.headers().get(LOCATION).and_then(|target| target.to_str().ok());
        let target = target.unwrap_or("another address");
        return Err(CallFault::new(FaultCause::Foreign, format!("it redirects to {target}")));
    }
    if !status.is_success() {
        let body = read_up_to(&mut response, ERROR_BYTES).await.unwrap_or_default();
        return Err(CallFault::from_response(
            status.as_u16(),
            response.headers(),
            &text::decode(&body),
        ));
    }
    Ok(response)
}

pub async fn document(response: &mut Response) -> Result<Value, CallFault> {
    let body = read_up_to(response, LINE_BYTES).await?;
    if body.len() > LINE_BYTES {
        return Err(too_long());
    }
    let body = text::decode(&body);
    serde_json::from_str(&halves::readable(&body)).map_err(|error| {
        if error.is_eof() {
            CallFault::new(FaultCause::Transient, "the reply was cut short")
        } else {
            CallFault::new(FaultCause::Foreign, format!("it answered {body}"))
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

pub fn too_long() -> CallFault {
    CallFault::new(FaultCause::TooLarge, "line too long")
}

impl From<reqwest::Error> for CallFault {
    fn from(error: reqwest::Error) -> Self {
        let cause = match (error.is_connect(), error.is_request()) {
            (true, _) => FaultCause::Unreachable,
            (false, true) => FaultCause::HungUp,
            (false, false) => FaultCause::Transient,
        };
        let error = error.without_url();
        let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        Self::new(cause, chain.last().map(ToString::to_string).unwrap_or_default())
    }
}

impl From<OpenAIError> for CallFault {
    fn from(error: OpenAIError) -> Self {
        match error {
            OpenAIError::Boxed(error) => match error.downcast() {
                Ok(fault) => *fault,
                Err(other) => Self::new(FaultCause::Transient, other.to_string()),
            },
            OpenAIError::Reqwest(error) => error.into(),
            OpenAIError::JSONDeserialize(_, body) => Self::from_stream(&body),
            other => Self::new(FaultCause::Rejected, other.to_string()),
        }
    }
}
