//! One server's life: started in the background, and again by the first call after it dies.

use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant, SystemTime};

use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, JsonObject};
use tokio::sync::{Mutex, Notify, watch};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::fault::{McpFault, McpFaultKind};
use super::listing::{self, ListedTool, ToolListing};
use super::oauth::Login;
use super::recipe::ServerRecipe;
use super::{McpStatus, result};
use crate::Fallible;
use reyn_host::clock::timeout;
use reyn_protocol::{ToolResult, text};

/// Generous, because `npx` and `uvx` download a server before they start it.
const START_TIME: Duration = Duration::from_mins(1);
/// The console and the first model call get the machine first, unless a server is waited for.
const HEAD_START: Duration = Duration::from_millis(300);
/// How long a turn waits for a server whose tools are not known from an earlier start.
const FIRST_WAIT: Duration = Duration::from_millis(2500);
/// A server that fails sooner holds up no turn.
const AT_ONCE: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_mins(1);
/// Progress keeps a call going for no longer.
const LONGEST_CALL: Duration = Duration::from_hours(1);

pub struct Server {
    pub recipe: Arc<ServerRecipe>,
    /// Locked while it starts, so that parallel calls start it once.
    connection: Mutex<Option<Arc<Connection>>>,
    state: watch::Sender<State>,
    recalled: Once,
    wanted: Notify,
    closing: CancellationToken,
}

struct State {
    phase: Phase,
    since: Instant,
    /// `None` while a turn should wait for it.
    listing: Option<Arc<ToolListing>>,
    /// Whether the listing is from this run. That one is kept while the server is down, so that a
    /// call can start it again.
    has_listed: bool,
}

enum Phase {
    Starting,
    Connected(Weak<Connection>),
    /// With when the login that it failed with was saved.
    Failed(McpFault, Option<SystemTime>),
}

impl Server {
    pub fn start(recipe: ServerRecipe, closing: CancellationToken) -> Arc<Self> {
        let state = State {
            phase: Phase::Starting,
            since: Instant::now(),
            listing: None,
            has_listed: false,
        };
        let server = Arc::new(Self {
            recipe: Arc::new(recipe),
            connection: Mutex::default(),
            state: watch::Sender::new(state),
            recalled: Once::new(),
            wanted: Notify::new(),
            closing,
        });
        let starting = Arc::clone(&server);
        tokio::spawn(async move {
            _ = tokio::time::timeout(HEAD_START, starting.wanted.notified()).await;
            starting.connect().await
        });
        server
    }

    pub fn start_again_if_failed(self: &Arc<Self>) {
        self.start_again(Duration::ZERO);
    }

    /// Nothing calls a server without tools, so it would else stay down for as long as a console is open.
    pub fn retry_if_due(self: &Arc<Self>) {
        self.start_again(RETRY_AFTER);
    }

    fn start_again(self: &Arc<Self>, pause: Duration) {
        // The state changes at once, so that `settled` waits for this start.
        let restart = |state: &mut State| {
            let Phase::Failed(_, failed_with) = state.phase else { return false };
            let has_new_login = self.login_saved().is_some_and(|saved| Some(saved) != failed_with);
            if !has_new_login && state.since.elapsed() < pause {
                return false;
            }
            if has_new_login && !state.has_listed {
                let saved =
                    ToolListing::saved(&self.recipe).filter(|saved| !saved.tools.is_empty());
                state.listing = saved.map(Arc::new);
            }
            state.enter(Phase::Starting);
            true
        };
        if self.state.send_if_modified(restart) {
            tokio::spawn(Arc::clone(self).connect());
        }
    }

    pub fn listing(&self) -> Arc<ToolListing> {
        self.recall();
        self.state.borrow().listing.clone().unwrap_or_default()
    }

    /// Not before it is needed, so that the console opens without reading any.
    pub fn recall(&self) {
        self.recalled.call_once(|| {
            let saved = ToolListing::saved(&self.recipe).map(Arc::new);
            self.state.send_modify(|state| state.listing = saved);
        });
    }

    /// Without its tools.
    pub fn status(&self) -> McpStatus {
        let (state, error) = match &self.state.borrow().phase {
            Phase::Starting => ("starting", None),
            Phase::Connected(to) if to.upgrade().is_some_and(|to| to.is_open()) => ("ready", None),
            Phase::Connected(_) => ("stopped", Some("its next call starts it again".to_owned())),
            Phase::Failed(McpFault { kind, message }, _) => (
                if *kind == McpFaultKind::NeedsLogin { "needs login" } else { "failed" },
                Some(message.clone()),
            ),
        };
        McpStatus::new(&self.recipe.name, state, error)
    }

    pub fn failure(&self) -> Option<String> {
        let Phase::Failed(fault, _) = &self.state.borrow().phase else { return None };
        Some(self.said(&fault.message))
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.state.borrow().phase, Phase::Starting)
    }

    pub fn may_have(&self, tool: &str) -> bool {
        tool.starts_with(&listing::prefix(&self.recipe.name))
    }

    pub async fn settled(&self) {
        self.until(|state| !matches!(state.phase, Phase::Starting)).await;
    }

    /// Waits only for a server that is new, and only once.
    pub async fn ready(&self) {
        self.recall();
        let left = FIRST_WAIT.saturating_sub(self.state.borrow().since.elapsed());
        if timeout(left, self.until(|state| state.listing.is_some())).await.is_none() {
            self.wait_no_more().await;
        }
    }

    pub async fn wait_for(&self, tools: &[String]) {
        self.recall();
        // Work has begun, and may be over soon. A new server should be known to the next command.
        if self.state.borrow().listing.is_none() {
            self.wanted.notify_one();
        }
        let (has_listed, listing) = (self.state.borrow().has_listed, self.listing());
        let has = |name: &str| has_listed && listing.tools.iter().any(|it| it.public_name == name);
        if tools.iter().any(|name| self.may_have(name) && !has(name)) {
            self.settled().await;
        }
    }

    /// A call is never sent twice: one that broke off may have acted.
    pub async fn call(
        self: &Arc<Self>,
        tool: &ListedTool,
        arguments: JsonObject,
        limit: Duration,
    ) -> Fallible<ToolResult> {
        // In a task of its own, so that a cancelled call leaves no server half started.
        let connection = tokio::spawn(Arc::clone(self).connect()).await;
        let connection = connection.unwrap_or_else(|error| Err(error.to_string().into()));
        let connection = connection.map_err(|fault| self.said(&fault.message))?;
        let login = self.login_saved();
        let mut progress = connection.service.service().progress.subscribe();
        let silence = async { while timeout(limit, progress.changed()).await.is_some() {} };
        let request = CallToolRequestParams::new(tool.name.clone()).with_arguments(arguments);
        let answer = tokio::select! {
            biased;
            answer = connection.service.call_tool(request) => answer,
            silent = timeout(LONGEST_CALL.max(limit), silence) => {
                let waited = silent.map_or(LONGEST_CALL.max(limit), |()| limit);
                return Err(self.said(&format!(
                    "the call timed out after {} (limits.mcp_timeout, or the server's own timeout), \
                     and may or may not have acted",
                    text::duration(waited.as_millis() as u64)
                )));
            }
        };
        let fault = match answer {
            Ok(answer) => {
                let result = result::convert(&answer, &tool.public_name);
                let output = self.recipe.without_tokens(&result.output).into();
                return Ok(ToolResult { output, ..result });
            }
            Err(ServiceError::TransportSend(error)) => McpFault::of_transport(&error, &self.recipe),
            Err(error @ ServiceError::TransportClosed) => error.to_string().into(),
            Err(ServiceError::McpError(error)) => return Err(self.said(&error.message)),
            Err(error) => return Err(self.said(&error.to_string())),
        };
        if fault.kind != McpFaultKind::Refused
            && self.connection.lock().await.take_if(|now| Arc::ptr_eq(now, &connection)).is_some()
            && fault.kind == McpFaultKind::NeedsLogin
        {
            self.state.send_modify(|state| state.enter(Phase::Failed(fault.clone(), login)));
        }
        Err(self.said(&match fault.kind {
            McpFaultKind::NeedsLogin | McpFaultKind::Refused => fault.message,
            McpFaultKind::Other => format!(
                "it stopped during the call, which may or may not have acted ({}); the next call \
                 starts it again",
                fault.message
            ),
        }))
    }

    pub async fn shut_down(self: Arc<Self>) {
        self.closing.cancel();
        if let Some(connection) = self.connection.lock().await.take() {
            connection.close().await;
        }
        if let Some(login) = self.recipe.login() {
            login.finish_renewal().await;
        }
    }

    fn said(&self, problem: &str) -> String {
        format!("MCP server {}: {}", self.recipe.name, self.recipe.without_tokens(problem))
    }

    fn login_saved(&self) -> Option<SystemTime> {
        self.recipe.login().and_then(Login::granted_at)
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        if !holds(&self.state.borrow()) {
            self.wanted.notify_one();
            _ = self.state.subscribe().wait_for(holds).await;
        }
    }

    /// Not in this run, and not in a later one.
    async fn wait_no_more(&self) {
        let give_up = |state: &mut State| {
            state.listing.is_none() && state.listing.replace(Arc::default()).is_none()
        };
        if self.state.send_if_modified(give_up) {
            ToolListing::save_none(Arc::clone(&self.recipe)).await;
        }
    }

    async fn connect(self: Arc<Self>) -> Result<Arc<Connection>, McpFault> {
        self.recall();
        let mut current = self.connection.lock().await;
        if let Some(open) = current.as_ref().filter(|connection| connection.is_open()) {
            return Ok(Arc::clone(open));
        }
        *current = None;
        let (began, login) = (Instant::now(), self.login_saved());
        self.state.send_modify(|state| state.enter(Phase::Starting));
        let open = timeout(START_TIME, Box::pin(self.open()));
        let opened = match self.closing.run_until_cancelled(open).await {
            Some(Some(opened)) => opened,
            Some(None) => Err(format!("it did not start within {}s", START_TIME.as_secs()).into()),
            None => Err("reyn is closing".to_owned().into()),
        };
        if let Some(fault) = opened.as_ref().err().filter(|_| !self.closing.is_cancelled()) {
            tracing::warn!(server = self.recipe.name, "MCP server failed: {}", fault.message);
            if began.elapsed() > AT_ONCE {
                self.wait_no_more().await;
            }
        }
        self.state.send_modify(|state| match &opened {
            Ok(connection) => state.enter(Phase::Connected(Arc::downgrade(connection))),
            Err(fault) => state.enter(Phase::Failed(fault.clone(), login)),
        });
        *current = opened.clone().ok();
        opened
    }

    async fn open(self: &Arc<Self>) -> Result<Arc<Connection>, McpFault> {
        let connection = Connection::open(&self.recipe, self.listing().is_legacy).await?;
        let mut changes = connection.service.service().tools_changed.subscribe();
        let peer = connection.service.peer().clone();
        self.list(&peer).await?;
        let server = Arc::downgrade(self);
        // It ends with the connection, which holds the other end.
        tokio::spawn(async move {
            while changes.changed().await.is_ok()
                && let Some(server) = server.upgrade()
            {
                if let Some(Err(fault)) = timeout(START_TIME, server.list(&peer)).await {
                    tracing::warn!("{}", server.said(&fault.message));
                }
            }
        });
        Ok(Arc::new(connection))
    }

    async fn list(&self, peer: &rmcp::Peer<rmcp::RoleClient>) -> Result<(), McpFault> {
        let listing = ToolListing::ask(peer, &self.recipe).await.map(Arc::new)?;
        self.state.send_modify(|state| {
            (state.listing, state.has_listed) = (Some(Arc::clone(&listing)), true);
        });
        listing.save(Arc::clone(&self.recipe)).await;
        Ok(())
    }
}

impl State {
    fn enter(&mut self, phase: Phase) {
        // The tools of an earlier run cannot be called.
        if matches!(phase, Phase::Failed(..)) && !self.has_listed {
            self.listing = Some(Arc::default());
        }
        if !matches!((&self.phase, &phase), (Phase::Starting, Phase::Starting)) {
            (self.phase, self.since) = (phase, Instant::now());
        }
    }
}
