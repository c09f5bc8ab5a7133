//! Requests to a remote server, each with the user's login as it is at that moment.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::AuthError;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};
use sse_stream::Sse;

use super::oauth::Login;
use super::recipe::RemoteServer;
use crate::{Fallible, web};
use reyn_protocol::limits::RESULT_BYTES;

pub type HttpError = StreamableHttpError<reqwest::Error>;
pub type Headers = HashMap<HeaderName, HeaderValue>;
pub type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub struct Http {
    pub client: Client,
    login: Option<Login>,
}

impl Http {
    pub async fn to(remote: &RemoteServer) -> Fallible<Self> {
        // Many servers send `/mcp` on to `/mcp/`. No other host may see the headers.
        let policy = Policy::custom(|attempt| {
            let keeps_method = matches!(attempt.status().as_u16(), 307 | 308);
            let stays = attempt.previous().iter().all(|it| it.origin() == attempt.url().origin());
            if keeps_method && stays && attempt.previous().len() < 5 {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        let client = web::client(remote.network.clone(), |it| it.redirect(policy)).await?;
        Ok(Self { client, login: remote.login.clone() })
    }

    /// A request that is refused for its token was not carried out, so it is sent once more.
    async fn authorised<T, F: Future<Output = Result<T, HttpError>>>(
        &self,
        send: impl Fn(Option<String>) -> F,
    ) -> Result<T, HttpError> {
        let Some(login) = &self.login else { return send(None).await };
        let token = login.token(None).await.map_err(AuthError::TokenRefreshFailed)?;
        match (send(token.clone()).await, token) {
            (Err(refusal), Some(refused)) if is_unauthorised(&refusal) => {
                match login.token(Some(refused)).await.map_err(AuthError::TokenRefreshFailed)? {
                    Some(renewed) => send(Some(renewed)).await,
                    None => Err(refusal),
                }
            }
            (answer, _) => answer,
        }
    }
}

/// Not every server adds a challenge to its 401.
pub fn is_unauthorised(error: &HttpError) -> bool {
    match error {
        HttpError::AuthRequired(_) => true,
        HttpError::UnexpectedServerResponse(answer) => answer.starts_with("HTTP 401"),
        HttpError::Client(error) => error.status() == Some(StatusCode::UNAUTHORIZED),
        _ => false,
    }
}

impl StreamableHttpClient for Http {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_sse_event_size, limits.max_json_response_size) = (RESULT_BYTES, RESULT_BYTES);
        self.authorised(|token| {
            self.client.post_message_with_response_limits(
                uri.clone(),
                message.clone(),
                session.clone(),
                token,
                headers.clone(),
                limits,
            )
        })
        .await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.authorised(|token| {
            self.client.delete_session(uri.clone(), session.clone(), token, headers.clone())
        })
        .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        self.authorised(|token| {
            self.client.get_stream_with_max_sse_event_size(
                uri.clone(),
                session.clone(),
                last_event.clone(),
                token,
                headers.clone(),
                RESULT_BYTES,
            )
        })
        .await
    }
}
