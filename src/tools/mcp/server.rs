//! One server's life: started in the background, and again by the first call after it dies.

use std::sync::{Arc, Weak};
use std::time::Duration;

use rmcp::model::{CallToolRequestParams, JsonObject};
use rmcp::{Peer, RoleClient, ServiceError};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::McpStatus;
use super::connection::Connection;
use super::convert::{self, Tool};
use super::recipe::Recipe;
use crate::clock::timeout;
use crate::protocol::text;
use crate::tools::Fallible;
use crate::tools::web::cause;

/// Generous, because `npx` and `uvx` download a server before they start it.
const START_TIME: Duration = Duration::from_mins(1);

pub struct Server {
    pub recipe: Recipe,
    /// Locked while it starts, so that parallel calls start it once.
    connection: Mutex<Option<Arc<Connection>>>,
    state: watch::Sender<State>,
    /// The last list is kept while the server is down, so that a call can restart it.
    tools: watch::Sender<Vec<Arc<Tool>>>,
    closing: CancellationToken,
}

enum State {
    Starting,
    Connected(Weak<Connection>),
    Failed(String),
}

impl Server {
    pub fn start(recipe: Recipe, closing: CancellationToken) -> Arc<Self> {
        let server = Arc::new(Self {
            recipe,
            connection: Mutex::default(),
            state: watch::Sender::new(State::Starting),
            tools: watch::Sender::default(),
            closing,
        });
        tokio::spawn(Arc::clone(&server).connect());
        server
    }

    pub fn start_again_if_failed(self: &Arc<Self>) {
        // The state changes at once, so that `settled` waits for this start.
        let restart = |state: &mut State| {
            let has_failed = matches!(state, State::Failed(_));
            if has_failed {
                *state = State::Starting;
            }
            has_failed
        };
        if self.state.send_if_modified(restart) {
            tokio::spawn(Arc::clone(self).connect());
        }
    }

    pub fn tools(&self) -> Vec<Arc<Tool>> {
        self.tools.borrow().clone()
    }

    pub fn status(&self) -> McpStatus {
        let (state, error) = match &*self.state.borrow() {
            State::Starting => ("starting", None),
            State::Connected(to) if to.upgrade().is_some_and(|to| to.is_open()) => ("ready", None),
            State::Connected(_) => ("stopped", Some("its next call starts it again".to_owned())),
            State::Failed(error) => ("failed", Some(error.clone())),
        };
        let tools = self.tools().iter().map(|tool| tool.spec.name.clone()).collect();
        McpStatus { name: self.recipe.name.clone(), state: state.to_owned(), tools, error }
    }

    pub async fn settled(&self) {
        _ = self.state.subscribe().wait_for(|state| !matches!(state, State::Starting)).await;
    }

    pub async fn wait_for(&self, names: &[String]) {
        let (prefix, tools) = (convert::prefix(&self.recipe.name), self.tools());
        let is_missing = |name: &String| !tools.iter().any(|tool| tool.spec.name == *name);
        if names.iter().any(|name| name.starts_with(&prefix) && is_missing(name)) {
            self.settled().await;
        }
    }

    pub fn instructions(&self) -> Option<String> {
        let State::Connected(connection) = &*self.state.borrow() else { return None };
        let info = connection.upgrade()?.service.peer_info()?;
        Some(text::abridge(info.instructions.as_ref()?, 4096).into_owned())
    }

    /// A call is never sent twice: one that broke off may have acted.
    pub async fn call(
        self: &Arc<Self>,
        tool: &str,
        arguments: JsonObject,
        limit: Duration,
    ) -> Fallible<String> {
        let failed = |problem: &str| format!("MCP server {}: {problem}", self.recipe.name);
        // In a task of its own, so that a cancelled call leaves no server half started.
        let connection = tokio::spawn(Arc::clone(self).connect()).await;
        let connection = connection.unwrap_or_else(|error| Err(error.to_string()));
        let connection = connection.map_err(|error| failed(&error))?;
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        match timeout(limit, connection.service.call_tool(request)).await {
            Some(Ok(result)) => convert::result(&result),
            Some(Err(ServiceError::McpError(error))) => Err(failed(&error.message)),
            Some(Err(error @ (ServiceError::TransportClosed | ServiceError::TransportSend(_)))) => {
                self.connection.lock().await.take_if(|now| Arc::ptr_eq(now, &connection));
                Err(failed(&format!(
                    "it stopped during the call, which may or may not have acted ({}); the next \
                     call starts it again",
                    cause(&error)
                )))
            }
            Some(Err(error)) => Err(failed(&error.to_string())),
            None => Err(failed(&format!(
                "the call timed out after {} (limits.mcp_timeout), and may or may not have acted",
                text::duration(limit.as_millis() as u64)
            ))),
        }
    }

    pub async fn list_tools(&self, peer: &Peer<RoleClient>) -> Fallible<()> {
        let listed = match peer.peer_info() {
            Some(info) if info.capabilities.tools.is_none() => Vec::new(),
            _ => peer.list_all_tools().await.map_err(|error| format!("no tool list: {error}"))?,
        };
        let tools = listed.iter().map(|tool| Arc::new(convert::tool(&self.recipe.name, tool)));
        self.tools.send_replace(tools.collect());
        Ok(())
    }

    pub async fn shut_down(self: Arc<Self>) {
        self.closing.cancel();
        if let Some(connection) = self.connection.lock().await.take() {
            connection.close().await;
        }
    }

    async fn connect(self: Arc<Self>) -> Fallible<Arc<Connection>> {
        let mut current = self.connection.lock().await;
        if let Some(open) = current.as_ref().filter(|connection| connection.is_open()) {
            return Ok(Arc::clone(open));
        }
        *current = None;
        self.state.send_replace(State::Starting);
        let open = async {
            let connection = Connection::open(&self).await?;
            self.list_tools(connection.service.peer()).await?;
            Ok(Arc::new(connection))
        };
        let opened =
            match self.closing.run_until_cancelled(timeout(START_TIME, Box::pin(open))).await {
                Some(Some(opened)) => opened,
                Some(None) => Err(format!("it did not start within {}s", START_TIME.as_secs())),
                None => Err("reyn is closing".to_owned()),
            };
        self.state.send_replace(match &opened {
            Ok(connection) => State::Connected(Arc::downgrade(connection)),
            Err(error) => {
                tracing::warn!(server = self.recipe.name, "MCP server failed: {error}");
                State::Failed(error.clone())
            }
        });
        *current = opened.clone().ok();
        opened
    }
}
