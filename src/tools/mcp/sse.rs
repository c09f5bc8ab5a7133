//! The HTTP+SSE transport of 2024, which rmcp lacks: one stream brings every message of the server,
//! and its first event names the address for ours.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::streamable_http_client::StreamableHttpClient;

use super::http::{Events, Headers, Http, HttpError};
use super::recipe::RemoteServer;
use reyn_host::clock::timeout;

/// A server of the newer transport may open a stream too, and then say nothing.
const ENDPOINT_TIME: Duration = Duration::from_secs(10);

pub struct Sse {
    http: Http,
    headers: Headers,
    endpoint: Arc<str>,
    events: Events,
}

impl Sse {
    pub async fn open(http: Http, remote: &RemoteServer) -> Result<Self, HttpError> {
        let (url, headers) = (&remote.url, remote.headers.clone());
        let first_event = async {
            let mut events =
                http.get_stream(url.as_str().into(), None, None, None, headers.clone()).await?;
            while let Some(event) = events.next().await.transpose()? {
                if event.event.as_deref() == Some("endpoint") {
                    return Ok((event.data.unwrap_or_default(), events));
                }
            }
            Err(HttpError::UnexpectedEndOfStream)
        };
        let unexpected = |what: &'static str| HttpError::UnexpectedServerResponse(what.into());
        let (endpoint, events) = timeout(ENDPOINT_TIME, first_event)
            .await
            .ok_or(unexpected("its stream names no endpoint"))??;
        // The headers and the login are for this server alone.
        let endpoint = url.join(endpoint.trim()).ok().filter(|it| it.origin() == url.origin());
        let endpoint = endpoint.ok_or(unexpected("its endpoint is on another host"))?;
        Ok(Self { http, headers, endpoint: endpoint.as_str().into(), events })
    }
}

impl Transport<RoleClient> for Sse {
    type Error = HttpError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), HttpError>> + Send + 'static {
        let (http, endpoint, headers) =
            (self.http.clone(), self.endpoint.clone(), self.headers.clone());
        async move {
            match http.post_message(endpoint, message, None, None, headers).await {
                // A success may have any body, as the answer comes on the stream.
                Ok(_) | Err(HttpError::UnexpectedContentType(_)) => Ok(()),
                Err(error) => Err(error),
            }
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let data = self.events.next().await?.ok()?.data.unwrap_or_default();
            if let Ok(message) = serde_json::from_str(&data) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), HttpError> {
        Ok(())
    }
}
