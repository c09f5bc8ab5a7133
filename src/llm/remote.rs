//! One model behind HTTP, and the only place where a call is tried again.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_openai::error::OpenAIError;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{StreamExt, TryFutureExt};
use jiff::Timestamp;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use super::dialect::{self, Dialect};
use super::endpoint::Endpoint;
use super::fault::{Cause, Fault, LONG_WAIT};
use super::http::{self, Api};
use super::patience::{Outages, Patience};
use super::pool::{Learnt, Pool};
use super::provider::{DEFAULT_CONTEXT, OLLAMA};
use super::reply::{Assembler, Chunk};
use super::server::Server;
use super::wire::{Body, Recipient};
use super::{LlmError, Message, Request, Sink, explain, first_call, fit, halves, lock, size};
use crate::clock::{Moment, timeout, timeout_at};
use crate::config::{Config, LlmLimits, ModelSettings, Price};
use crate::protocol::{Finish, Live, ModelReply, Tier, Usage};

/// How long a finished reply waits for its token counts.
const USAGE_WAIT: Duration = Duration::from_secs(3);
/// Each halves the prompt, so this covers a context 64 times smaller than was assumed.
const MAX_COMPACTIONS: usize = 6;
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(7))
    .with_jitter();

pub struct Remote {
    /// As configured, and as shown to the operator.
    pub label: String,
    pub endpoint: Endpoint,
    name: String,
    origin: String,
    params: Map<String, Value>,
    price: Option<Price>,
    tier: Option<Tier>,
    pub limits: LlmLimits,
    pub server: Arc<Server>,
    pub outages: Outages,
    /// When this configuration first asked for the model.
    pub first_needed: Moment,
    api: OnceCell<Api>,
    learnt: Arc<Mutex<Learnt>>,
}

impl Remote {
    pub fn new(settings: &ModelSettings, config: &Config, pool: &Pool) -> Result<Self, String> {
        let (endpoint, name) = Endpoint::of(settings, &config.launch.env)?;
        let own_fields = ["model", "messages", "tools"];
        if let Some(field) = own_fields.iter().find(|field| settings.params.contains_key(**field)) {
            return Err(format!(
                "params of {name} cannot set {field}, which reyn fills in; remove it"
            ));
        }
        let origin = format!("{name}@{endpoint}");
        let server = pool.server(&endpoint, &config.launch);
        Ok(Self {
            label: settings.model.trim().to_owned(),
            name: name.to_owned(),
            params: settings.params.clone(),
            price: settings.price,
            tier: settings.tier,
            limits: config.settings.limits.llm.clone(),
            outages: server.outages(&endpoint.account(), name),
            server,
            first_needed: Moment::now(),
            api: OnceCell::new(),
            learnt: pool.learnt(&origin, &endpoint, settings),
            origin,
            endpoint,
        })
    }

    pub fn recall_answer(&self, origins: &BTreeSet<String>) {
        if origins.contains(&self.origin) {
            self.server.note_answer();
        }
    }

    pub fn context(&self) -> usize {
        let usual = self.endpoint.provider.map_or(DEFAULT_CONTEXT, |provider| provider.context);
        lock(&self.learnt).context.unwrap_or(usual)
    }

    /// A server that cannot be reached is asked again next time.
    pub async fn tier(&self) -> Tier {
        if let Some(tier) = self.tier {
            return tier;
        }
        let reported = Arc::clone(&lock(&self.learnt).parameters);
        let ask = || size::parameters(&self.server, &self.endpoint, &self.name);
        match reported.get_or_try_init(ask).await {
            Ok(Some(parameters)) if *parameters < size::LEAST_CAPABLE => Tier::Small,
            _ => Tier::Capable,
        }
    }

    pub fn dialect(&self) -> Dialect {
        lock(&self.learnt).dialect
    }

    pub async fn complete(&self, request: &Request, sink: &Sink) -> Result<ModelReply, LlmError> {
        self.ask_ollama_for_context().await;
        let dialect = self.dialect();
        if !dialect.is_ollama
            && let Some(reply) = self.call(request, dialect, sink).await?
        {
            return Ok(reply);
        }
        let ask = |request, sink| async move {
            Ok(self.call(&request, self.dialect(), &sink).await?.unwrap_or_default())
        };
        Box::pin(first_call::complete(request, sink, ask)).await
    }

    /// `None` if the server has just turned out to be Ollama, which is asked in its own way.
    async fn call(
        &self,
        request: &Request,
        mut dialect: Dialect,
        sink: &Sink,
    ) -> Result<Option<ModelReply>, LlmError> {
        let budget =
            if request.is_measured { usize::MAX } else { fit::budget(request, self.context()) };
        let mut messages = fit::fit(&request.messages, budget);
        let mut delays = BACKOFF.with_max_times(self.limits.retries()).build();
        let mut patience = Patience::new(self, sink);
        let outlasted = |fault| explain::outlasted(self, &fault);
        let (mut retries, mut compactions, mut has_broken) = (0, 0, false);
        loop {
            patience.wait_for_turn().await.map_err(outlasted)?;
            let fault = match self.attempt(request, &messages, dialect, &mut patience, sink).await {
                Ok(reply) => {
                    patience.got_whole_reply();
                    return Ok(reply.map(|reply| self.accept(reply, request, dialect)));
                }
                Err(fault) => fault,
            };
            if fault.status.is_some() || matches!(fault.cause, Cause::Overloaded | Cause::RateLimit)
            {
                self.server.note_answer();
            }
            let reason = explain::briefly(self, &fault);
            tracing::warn!(model = self.label, "{reason}");

            let other_dialect = dialect.after(&fault, request);
            let may_retry = self.limits.max_retries.is_none_or(|most| retries < most);
            if let Some(scope) = patience.scope_of(&fault).filter(|_| other_dialect.is_none()) {
                if !may_retry || !patience.can_wait_for(&fault) {
                    patience.give_up(scope, &fault);
                    return Err(explain::failure(self, &fault, dialect, retries + 1));
                }
                retries += 1;
                patience.refused(scope, fault).map_err(outlasted)?;
                continue;
            }
            patience.got_through();

            if let Some(next) = other_dialect {
                dialect = next;
                if matches!(fault.cause, Cause::Transient | Cause::Overloaded) {
                    count_down(Duration::ZERO, reason, sink).await;
                }
                continue;
            }
            if fault.cause == Cause::Overflow && compactions < MAX_COMPACTIONS {
                let sent = fit::size(&messages);
                messages = fit::fit(&request.messages, self.budget_after(&fault, request, sent));
                if fit::size(&messages) < sent {
                    compactions += 1;
                    count_down(
                        Duration::ZERO,
                        "the prompt is too long, so it is shortened".into(),
                        sink,
                    )
                    .await;
                    continue;
                }
            }
            let delay = delays.next().filter(|_| may_retry);
            let is_first = !std::mem::replace(&mut has_broken, true);
            let Some(wait) = delay.and_then(|delay| wait_after(&fault, is_first, delay)) else {
                return Err(explain::failure(self, &fault, dialect, retries + 1));
            };
            retries += 1;
            count_down(wait, reason, sink).await;
        }
    }

    fn budget_after(&self, overflow: &Fault, request: &Request, sent: usize) -> usize {
        if let Some(stated) = overflow.stated_context().filter(|stated| *stated < self.context()) {
            lock(&self.learnt).context = Some(stated);
        }
        Some(fit::budget(request, self.context()))
            .filter(|budget| *budget < sent / 10 * 9)
            .unwrap_or(sent / 2)
    }

    fn accept(&self, mut reply: ModelReply, request: &Request, mut dialect: Dialect) -> ModelReply {
        if let Some(schema) = request.schema.as_ref().filter(|_| reply.tool_calls.is_empty()) {
            dialect.describes_schema |=
                reply.finish == Finish::Stop && dialect::ignored(schema, &reply.text);
            let json = dialect::json_in(&reply.text).unwrap_or(&reply.text);
            reply.text = halves::mend_json(json).into();
        }
        // Only now, so that a change that did not help is not kept.
        lock(&self.learnt).dialect.learn(dialect);
        let Usage { input_tokens, output_tokens, .. } = reply.usage;
        reply.usage.dollars = self.price.map(|price| {
            (input_tokens as f64 * price.input + output_tokens as f64 * price.output) / 1e6
        });
        ModelReply { model: self.label.clone(), origin: self.origin.clone(), ..reply }
    }

    async fn attempt(
        &self,
        request: &Request,
        messages: &[Message],
        dialect: Dialect,
        patience: &mut Patience<'_>,
        sink: &Sink,
    ) -> Result<Option<ModelReply>, Fault> {
        let recipient =
            Recipient { model: &self.name, origin: &self.origin, params: &self.params, dialect };
        let stops_at_ollama = request.wants_steadiness() && !dialect.is_ollama;
        let body = recipient.body(request, messages);
        let Some(assembler) = self.stream(body, stops_at_ollama, patience, sink).await? else {
            return Ok(None);
        };
        let written = assembler.bytes();
        let (reply, usage) = assembler.finish(sink)?;
        // Token limits have to hold on a server that reports no usage, too.
        let usage = usage.unwrap_or_else(|| Usage {
            input_tokens: fit::estimate_tokens(fit::size(messages)),
            output_tokens: fit::estimate_tokens(written),
            ..Usage::default()
        });
        Ok(Some(ModelReply { usage, ..reply }))
    }

    /// With `stops_at_ollama`, gives up at a first chunk from Ollama that is not a tool call. It
    /// has cached the prompt by then, so asking again costs little.
    async fn stream(
        &self,
        body: Body<'_>,
        mut stops_at_ollama: bool,
        patience: &mut Patience<'_>,
        sink: &Sink,
    ) -> Result<Option<Assembler>, Fault> {
        let connect = async || {
            Ok::<_, Fault>(http::api(self.server.client().await?.clone(), self.endpoint.clone()))
        };
        let chat = self.api.get_or_try_init(connect).await?.chat();
        let mut chunks = pin!(chat.create_stream_byot::<_, Chunk>(body).try_flatten_stream());

        let silence = Duration::from_secs_f64(self.limits.timeout.clamp(0.0, 1e9));
        let mut reply = Assembler::default();
        // Only output counts, since keep-alives and empty chunks can go on for ever.
        let mut last_output = Moment::now();
        loop {
            let limit = if reply.is_finished() { silence.min(USAGE_WAIT) } else { silence };
            match timeout_at(last_output + limit, chunks.next()).await {
                Some(Some(Ok(chunk))) => {
                    if chunk.is_from_ollama() {
                        lock(&self.learnt).dialect.is_ollama = true;
                        if std::mem::take(&mut stops_at_ollama) && !chunk.has_tool_call() {
                            return Ok(None);
                        }
                    }
                    let before = (reply.bytes(), reply.is_finished());
                    reply.push(chunk, sink)?;
                    if before != (reply.bytes(), reply.is_finished()) {
                        last_output = Moment::now();
                        self.server.note_output();
                        patience.got_through();
                    }
                }
                Some(Some(Err(OpenAIError::JSONDeserialize(_, data))))
                    if data.trim().is_empty() => {}
                Some(None) => return Ok(Some(reply)),
                _ if reply.is_finished() => return Ok(Some(reply)),
                Some(Some(Err(error))) => return Err(error.into()),
                None => {
                    let busy =
                        self.server.busy_at().filter(|at| reply.bytes() == 0 && *at > last_output);
                    last_output = busy.ok_or_else(|| {
                        let seconds = self.limits.timeout;
                        Fault::new(
                            Cause::Transient,
                            format!("timed out: no output for {seconds}s (limits.llm.timeout)"),
                        )
                    })?;
                }
            }
        }
    }

    /// Ollama never reports an overflow, but it tells the context of a model that it has loaded.
    async fn ask_ollama_for_context(&self) {
        let is_ollama = self.endpoint.provider.is_some_and(|provider| provider.name == OLLAMA);
        if !is_ollama || lock(&self.learnt).context.is_some() {
            return;
        }
        let ask = async {
            let url = self.endpoint.url.join("/api/ps").ok()?;
            let response = self.server.client().await.ok()?.get(url).send().await.ok()?;
            let loaded: Value = response.json().await.ok()?;
            let is_ours = |model: &&Value| {
                let name = model["name"].as_str().unwrap_or_default();
                name == self.name || name.strip_suffix(":latest") == Some(&self.name)
            };
            loaded["models"].as_array()?.iter().find(is_ours)?["context_length"].as_u64()
        };
        if let Some(Some(context @ 1..)) = timeout(Duration::from_secs(2), ask).await {
            lock(&self.learnt).context = Some(context as usize);
        }
    }
}

/// For a fault that is no outage. `None` where trying again cannot help.
fn wait_after(fault: &Fault, is_first: bool, delay: Duration) -> Option<Duration> {
    let may_pass = match fault.cause {
        Cause::Transient | Cause::HungUp => true,
        Cause::BadGeneration => is_first,
        _ => false,
    };
    Some(fault.wait.unwrap_or(delay)).filter(|wait| may_pass && *wait <= LONG_WAIT)
}

async fn count_down(wait: Duration, reason: String, sink: &Sink) {
    sink(Live::Retry { reason, at: Timestamp::now() + wait });
    tokio::time::sleep(wait).await;
}
