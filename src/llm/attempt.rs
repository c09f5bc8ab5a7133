//! One request, and the stream that answers it.

use std::pin::pin;
use std::time::Duration;

use async_openai::config::Config;
use futures_util::{StreamExt, TryFutureExt};
use serde::Serialize;

use super::api::{self, EventReader, Recipient, chat, messages, responses};
use super::call_options::CallOptions;
use super::cost::Tokens;
use super::dialect::Dialect;
use super::echo::BINDING;
use super::events::{self, Pulse};
use super::fault::{CallFault, FaultCause};
use super::meter::Meter;
use super::outage_wait::OutageWait;
use super::remote::RemoteModel;
use super::reply::PartialReply;
use super::{Message, Request, fit, lock, media};
use reyn_host::clock::{Moment, timeout_at};
use reyn_protocol::{Api, ModelReply, Sink, Usage};

/// How long a finished reply waits for its token counts.
const USAGE_WAIT: Duration = Duration::from_secs(3);
/// While a model thinks unseen, its server sends only keep-alives. They could go on for ever, so
/// they stretch the timeout this many times and no more.
const KEPT_ALIVE: u32 = 5;
/// A reply's cost so far is reported each time that it has grown by so many bytes.
const METERED_BYTES: usize = 512;

pub struct CallAttempt<'a, 'p> {
    pub model: &'a RemoteModel,
    pub request: &'a Request,
    pub dialect: Dialect,
    pub patience: &'a mut OutageWait<'p>,
}

impl CallAttempt<'_, '_> {
    /// `messages` stand in for the request's own. `None` if the server has just turned out to be
    /// Ollama, which is asked in its own way.
    pub async fn run(
        mut self,
        messages: &[Message],
        options: CallOptions<'_>,
        sink: &Sink,
    ) -> Result<Option<ModelReply>, CallFault> {
        let Self { model, request, dialect, .. } = self;
        let messages = &*model.admission(dialect).admit(messages, dialect.drops_new_files);
        let prompt_bytes = fit::size(messages) + fit::fixed_size(request);
        let to = Recipient {
            provider: model.provider(),
            model: &model.name,
            origin: &model.origin,
            params: &model.settings.params,
            dialect,
            reasons: model.facts().reasons,
            room: model.room(prompt_bytes, dialect),
        };
        let mut draft = PartialReply::new(sink, &model.endpoint.secrets);
        let _only_request = options.one_at_a_time.lock().await;
        let bill = Bill { model, meter: options.meter, prompt_bytes };
        bill.report(&draft);
        let streamed = match dialect.api {
            Api::Chat => {
                let body = chat::body(&to, request, messages);
                self.stream::<chat::Stream>(body, &mut draft, &bill).await
            }
            Api::Responses => {
                let body = responses::body(&to, request, messages);
                self.stream::<responses::Stream>(body, &mut draft, &bill).await
            }
            Api::Messages => {
                let (body, binding) = messages::body(&to, request, messages);
                draft.echo.insert(BINDING.into(), binding.into());
                self.stream::<messages::Stream>(body, &mut draft, &bill).await
            }
        };
        let reply =
            streamed.and_then(|is_read| is_read.then(|| draft.finish(dialect.api)).transpose());
        let Ok(Some(reply)) = reply else {
            // A request that is turned away costs nothing. One that was taken up does.
            let has_broken_off = reply
                .as_ref()
                .is_err_and(|fault| fault.cause == FaultCause::Transient && fault.status.is_none());
            let is_paid = has_broken_off || draft.bytes() > 0 || draft.tokens.is_some();
            let lost = if is_paid { bill.of_unfinished(&draft) } else { Usage::default() };
            options.meter.note_loss(lost);
            return reply;
        };
        let tokens = bill.of_whole(&draft);
        if !tokens.has_cost() {
            model.await_price().await;
        }
        let usage = model.usage(tokens);
        let counted = draft.tokens.map_or(0, |tokens| tokens.input as usize);
        // A file's tokens have nothing to do with its size.
        let text_bytes = if media::files_in(messages).next().is_some() { 0 } else { prompt_bytes };
        if let Some(context) = model.context_cut_to(counted, text_bytes) {
            options.meter.note_loss(usage);
            let words = format!("the server has cut the prompt to its context of {context} tokens");
            return Err(CallFault::new(FaultCause::Overflow, words));
        }
        Ok(Some(ModelReply { usage, ..reply }))
    }

    /// Whether it was read to its end. A request that wants steadiness gives up at a first chunk
    /// from Ollama that is not a tool call. That has cached the prompt, so asking again costs little.
    async fn stream<R: EventReader>(
        &mut self,
        body: impl Serialize + Send,
        draft: &mut PartialReply<'_>,
        bill: &Bill<'_>,
    ) -> Result<bool, CallFault> {
        let (model, api) = (self.model, self.dialect.api);
        let mut stops_at_ollama = self.request.wants_steadiness() && !self.dialect.is_ollama;
        let pulse = Pulse::default();
        let endpoint = model.endpoint.speaking(api);
        let request = model.server.client().await?.post(endpoint.url(api::path(api)));
        let request = request.headers(endpoint.headers()).json(&body);
        let data = events::ask(request, pulse.clone()).try_flatten_stream();
        let mut events = pin!(data.map(|data| events::parse::<R::Event>(&data?)));

        let mut reader = R::default();
        let silence = model.limits.silence();
        let mut last_output = Moment::now();
        loop {
            let deadline = |last_output: Moment| {
                let heard = pulse.last().unwrap_or(last_output).max(last_output);
                (heard + silence).min(last_output + silence * KEPT_ALIVE)
            };
            let for_usage = draft.is_finished().then(|| last_output + silence.min(USAGE_WAIT));
            match timeout_at(for_usage.unwrap_or(deadline(last_output)), events.next()).await {
                Some(Some(Ok(event))) => {
                    if R::shows_ollama(&event) {
                        lock(&model.learnt).dialect.is_ollama = true;
                        if std::mem::take(&mut stops_at_ollama) && !R::has_tool_call(&event) {
                            return Ok(false);
                        }
                    }
                    let before = (draft.bytes(), draft.is_finished());
                    reader.push(event, draft)?;
                    if draft.bytes() / METERED_BYTES > before.0 / METERED_BYTES {
                        bill.report(draft);
                    }
                    if before != (draft.bytes(), draft.is_finished()) {
                        last_output = Moment::now();
                        model.server.note_output();
                        self.patience.got_through();
                    }
                }
                Some(None) => break,
                _ if draft.is_finished() => break,
                Some(Some(Err(fault))) => return Err(fault),
                None if !deadline(last_output).remaining().is_zero() => {}
                None => {
                    let busy = model.server.busy_at();
                    let busy = busy.filter(|at| draft.bytes() == 0 && *at > last_output);
                    last_output = busy.ok_or_else(|| timed_out(model, &pulse))?;
                }
            }
        }
        reader.close(draft);
        Ok(true)
    }
}

/// What one request costs. Limits have to hold also where the server counts nothing.
struct Bill<'a> {
    model: &'a RemoteModel,
    meter: &'a Meter<'a>,
    prompt_bytes: usize,
}

impl Bill<'_> {
    fn estimate(&self, draft: &PartialReply) -> Tokens {
        Tokens {
            input: fit::estimate_tokens(self.prompt_bytes),
            output: fit::estimate_tokens(draft.bytes()),
            ..Tokens::default()
        }
    }

    fn of_whole(&self, draft: &PartialReply) -> Tokens {
        draft.tokens.unwrap_or_default().or_estimate(self.estimate(draft))
    }

    /// A count that came with the start of a stream leaves out what has followed.
    fn of_unfinished(&self, draft: &PartialReply) -> Usage {
        let tokens = self.of_whole(draft);
        let output = tokens.output.max(self.estimate(draft).output);
        self.model.usage(Tokens { output, ..tokens })
    }

    fn report(&self, draft: &PartialReply) {
        self.meter.note_request(&self.model.label, self.of_unfinished(draft));
    }
}

fn timed_out(model: &RemoteModel, pulse: &Pulse) -> CallFault {
    let seconds = model.limits.timeout;
    let is_alive = pulse.last().is_some_and(|at| at + model.limits.silence() > Moment::now());
    let state = if is_alive {
        format!("only keep-alives for {KEPT_ALIVE} times {seconds}s")
    } else {
        format!("no output for {seconds}s")
    };
    CallFault::new(FaultCause::Transient, format!("timed out: {state} (limits.llm.timeout)"))
}
