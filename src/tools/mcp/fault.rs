//! Why a server cannot be reached, in words for its user.

use rmcp::service::{ClientInitializeError, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::transport::{AuthError, DynamicTransportError};

use super::http::{HttpError, is_unauthorised};
use super::recipe::{ServerRecipe, Transport};
use crate::web::cause;
use reyn_protocol::text;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct McpFault {
    pub kind: McpFaultKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum McpFaultKind {
    /// Nothing was carried out, and `reyn mcp login` would help.
    NeedsLogin,
    /// Nothing was carried out, and no other way of speaking would help.
    Refused,
    Other,
}

impl From<String> for McpFault {
    fn from(message: String) -> Self {
        Self { kind: McpFaultKind::Other, message }
    }
}

impl McpFault {
    pub fn of_start(error: &ClientInitializeError, recipe: &ServerRecipe) -> Self {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => {
                Self::of_start(fallback, recipe)
            }
            ClientInitializeError::TransportError { error, .. } => {
                Self::of_transport(error, recipe)
            }
            _ => Self::other(&error.to_string(), recipe),
        }
    }

    pub fn of_listing(error: &ServiceError, recipe: &ServerRecipe) -> Self {
        match error {
            ServiceError::TransportSend(error) => Self::of_transport(error, recipe),
            _ => Self::other(&format!("no tool list: {error}"), recipe),
        }
    }

    pub fn of_transport(error: &DynamicTransportError, recipe: &ServerRecipe) -> Self {
        match error.error.downcast_ref() {
            Some(error) => Self::of_http(error, recipe),
            None => Self::other(&cause(error), recipe),
        }
    }

    pub fn of_http(error: &HttpError, recipe: &ServerRecipe) -> Self {
        let command = format!("`reyn mcp login {}`", shell_words::quote(&recipe.name));
        let (kind, message) = match (error, recipe.login()) {
            (_, None) if is_unauthorised(error) => (
                McpFaultKind::Refused,
                "it refused the Authorization header in its settings".to_owned(),
            ),
            (_, Some(login)) if is_unauthorised(error) && login.exists() => (
                McpFaultKind::NeedsLogin,
                format!("its login has expired or was revoked; run {command}"),
            ),
            _ if is_unauthorised(error) => {
                (McpFaultKind::NeedsLogin, format!("it asks for a login; run {command}"))
            }
            (StreamableHttpError::InsufficientScope(lack), Some(_))
                if let Some(scope) = &lack.required_scope =>
            {
                let scope = text::one_line(scope, 200);
                let advice = format!("add it to the server's oauth.scopes, and run {command}");
                (McpFaultKind::Refused, format!("the login lacks the scope {scope:?}; {advice}"))
            }
            (StreamableHttpError::InsufficientScope(_), _) => {
                (McpFaultKind::Refused, "access is forbidden (HTTP 403)".to_owned())
            }
            (StreamableHttpError::Auth(AuthError::TokenRefreshFailed(why)), _) => {
                let why = Self::other(why, recipe).message;
                (
                    McpFaultKind::Refused,
                    format!("cannot renew its login: {why}; if that lasts, run {command}"),
                )
            }
            // rmcp does not name this one as its source.
            (StreamableHttpError::Client(error), _) => return Self::other(&cause(error), recipe),
            _ => return Self::other(&cause(error), recipe),
        };
        Self { kind, message }
    }

    /// For text that the server may have had a hand in.
    fn other(said: &str, recipe: &ServerRecipe) -> Self {
        let said = match &recipe.transport {
            // The address may hold a key.
            Ok(Transport::Http(remote)) => said.replace(remote.url.as_str(), "its url"),
            _ => said.to_owned(),
        };
        text::one_line(&recipe.secrets.hide(&recipe.without_tokens(&said)), 300).into()
    }
}
