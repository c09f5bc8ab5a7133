//! The only place where a call is tried again.

use super::attempt::CallAttempt;
use super::call_options::CallOptions;
use super::call_options::{CallFailure, ServerDown};
use super::dialect::{self, Dialect};
use super::echo::{FRESH_START, WITHOUT_FILES};
use super::fault::{CallFault, FaultCause, LONG_WAIT};
use super::outage::interval;
use super::outage_wait::{OutageScope, OutageWait};
use super::remedy::refused_tool;
use super::remote::RemoteModel;
use super::{LlmError, Message, Request, explain, first_call, fit, halves, lock, media};
use backon::BackoffBuilder;
use backon::ExponentialBuilder;
use jiff::Timestamp;
use reyn_core::plan::output::only_object;
use reyn_protocol::Sink;
use reyn_protocol::{Finish, Live, ModelReply, text};
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How long a fallback stands in before the model is tried again. Each change back and forth
/// costs a provider's cache.
const REST: Duration = Duration::from_mins(1);

/// With a fallback, a call bears this many short rate limits.
const BRIEF_REFUSALS: usize = 2;

/// Each halves the prompt, so this covers a context 64 times smaller than was assumed.
const MAX_COMPACTIONS: usize = 6;

/// A request fails once it has been refused so often in a row by a server that then answered another.
const OWN_REFUSALS: usize = 3;
const TEST_QUESTION: &str = "Reply with the one word OK.";

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(7))
    .with_jitter();

impl RemoteModel {
    pub async fn complete(
        &self,
        request: &Request,
        options: CallOptions<'_>,
        sink: &Sink,
    ) -> Result<ModelReply, CallFailure> {
        let rest = lock(&self.rest).clone().filter(|(until, _)| Instant::now() < *until);
        if let Some((_, mut setback)) = rest.filter(|_| options.has_fallback) {
            // It has not been tried this time, so it is if the fallback fails.
            if let Some(down) = &mut setback.down {
                down.may_pass = true;
            }
            return Err(setback);
        }
        let outcome = self.ask_with_usable_tools(request, options, sink).await;
        *lock(&self.rest) = outcome.as_ref().err().and_then(|setback| {
            let wait = setback.down.as_ref()?.wait.unwrap_or(REST).min(10 * REST);
            Some((Instant::now() + wait, setback.clone()))
        });
        outcome
    }

    /// One MCP tool whose schema the provider refuses would else fail every turn.
    async fn ask_with_usable_tools(
        &self,
        request: &Request,
        options: CallOptions<'_>,
        sink: &Sink,
    ) -> Result<ModelReply, CallFailure> {
        let mut request = Cow::Borrowed(request);
        loop {
            let refused = lock(&self.learnt).refused_tools.clone();
            if request.tools.iter().any(|tool| refused.contains(tool)) {
                request.to_mut().tools.retain(|tool| !refused.contains(tool));
            }
            let outcome = self.ask(&request, options, sink).await;
            let is_refused = |tool| lock(&self.learnt).refused_tools.contains(tool);
            if outcome.is_ok() || !request.tools.iter().any(is_refused) {
                return outcome;
            }
        }
    }

    async fn ask(
        &self,
        request: &Request,
        options: CallOptions<'_>,
        sink: &Sink,
    ) -> Result<ModelReply, CallFailure> {
        self.inquire().await;
        if !self.dialect().is_ollama {
            if let Some(reply) = self.call(request, options, sink).await? {
                return Ok(reply);
            }
            self.inquire().await;
        }
        let ask = |request, sink| async move {
            Ok(self.call(&request, options, &sink).await?.unwrap_or_default())
        };
        Box::pin(first_call::complete(request, sink, ask)).await
    }

    /// `None` if the server has just turned out to be Ollama, which is asked in its own way.
    async fn call(
        &self,
        request: &Request,
        options: CallOptions<'_>,
        sink: &Sink,
    ) -> Result<Option<ModelReply>, CallFailure> {
        let mut dialect = self.dialect().for_request(request);
        let mut messages = self.fitted(request)?;
        let most_delays =
            self.limits.retries().min(if options.has_fallback { 1 } else { usize::MAX });
        let mut delays = BACKOFF.with_max_times(most_delays).build();
        let mut patience = OutageWait::new(self, sink);
        let outlasted = |fault| self.setback(explain::outlasted(self, &fault), &fault, false);
        let (mut retries, mut compactions, mut has_broken) = (0, 0, false);
        let mut own_refusals = 0;
        loop {
            if let Some(fault) = patience.standing_outage().filter(|_| options.has_fallback) {
                return Err(self.setback(explain::failure(self, &fault, dialect, 1), &fault, true));
            }
            patience.wait_for_turn(options.meter).await.map_err(outlasted)?;
            let attempt = CallAttempt { model: self, request, dialect, patience: &mut patience };
            let fault = match attempt.run(&messages, options, sink).await {
                Ok(reply) => {
                    patience.got_whole_reply();
                    return Ok(reply.map(|reply| self.accept(reply, request, dialect, options)));
                }
                Err(fault) => fault,
            };
            let is_busy = matches!(fault.cause, FaultCause::Overloaded | FaultCause::RateLimit);
            if fault.status.is_some() || is_busy {
                self.server.note_answer();
            }
            let reason = explain::briefly(self, &fault);
            tracing::warn!(model = self.label, "{reason}");
            let failure = move |fault: &CallFault, may_pass| {
                self.setback(explain::failure(self, fault, dialect, retries + 1), fault, may_pass)
            };

            if let Some(tool) = refused_tool(&fault, request) {
                lock(&self.learnt).refused_tools.push(tool.clone());
                options.notify(format!("{reason}; the tool {} is left out", tool.name));
                return Err(failure(&fault, false));
            }
            let mut other_dialect = dialect.after(&fault, request);
            let may_retry = self.limits.max_retries.is_none_or(|most| retries < most);
            if let Some(scope) = patience.scope_of(&fault).filter(|_| other_dialect.is_none()) {
                let may_pass = may_retry && patience.can_wait_for(&fault);
                let is_brief = scope == OutageScope::Key && retries < BRIEF_REFUSALS;
                if !may_pass || (options.has_fallback && !is_brief) {
                    patience.give_up(scope, &fault);
                    return Err(failure(&fault, may_pass));
                }
                retries += 1;
                if patience.doubts_outage(scope, &fault)
                    && self.answers_test_question(&mut patience, options).await
                {
                    own_refusals += 1;
                    if own_refusals == OWN_REFUSALS {
                        return Err(explain::unanswerable(self, &fault, retries).into());
                    }
                    count_down(interval(own_refusals), reason, options, sink).await;
                } else {
                    own_refusals = 0;
                    patience.refused(scope, fault).map_err(outlasted)?;
                }
                continue;
            }
            patience.got_through();

            if fault.cause == FaultCause::Overflow {
                let sent = fit::size(&messages);
                let shorter = fit::fit(request, self.budget_after(&fault, request, sent));
                let can_shorten = compactions < MAX_COMPACTIONS && fit::size(&shorter) < sent;
                other_dialect = self.with_fewer_files(dialect, request, &messages, can_shorten);
                if can_shorten && other_dialect.is_none() {
                    (messages, compactions) = (shorter, compactions + 1);
                    let news = "the prompt is too long, so it is shortened";
                    count_down(Duration::ZERO, news.into(), options, sink).await;
                    continue;
                } else if other_dialect.is_none() && !request.inputs.is_empty() {
                    return Err(self.overflowed(request, &reason).into());
                }
            }
            if let Some(next) = other_dialect {
                self.check_attached_files(request, next, &reason)?;
                if let Some(news) = next.news_since(dialect, request) {
                    options.notify(format!("{reason}; {news}"));
                }
                let has_broken_off =
                    matches!(fault.cause, FaultCause::Transient | FaultCause::Overloaded);
                if has_broken_off || fault.status.is_none() {
                    count_down(Duration::ZERO, reason, options, sink).await;
                }
                dialect = next;
                continue;
            }
            let delay = delays.next().filter(|_| may_retry);
            let is_first = !std::mem::replace(&mut has_broken, true);
            let Some(wait) = delay.and_then(|delay| wait_after(&fault, is_first, delay)) else {
                let may_pass = options.has_fallback && fault.cause == FaultCause::Transient;
                return Err(failure(&fault, may_pass));
            };
            retries += 1;
            count_down(wait, reason, options, sink).await;
        }
    }

    fn fitted<'a>(&self, request: &'a Request) -> Result<Cow<'a, [Message]>, LlmError> {
        if let Some(refusal) = fit::refusal(request, &self.label, self.context()) {
            return Err(LlmError::Failed(refusal));
        }
        let budget =
            if request.is_measured { usize::MAX } else { fit::budget(request, self.context()) };
        Ok(fit::fit(request, budget))
    }

    /// Fails if `dialect`, which would get round the refusal `reason`, leaves out an attached file.
    fn check_attached_files(
        &self,
        request: &Request,
        dialect: Dialect,
        reason: &str,
    ) -> Result<(), LlmError> {
        let admission = self.admission(dialect);
        for file in request.attached_files() {
            let is_new = || media::new_files(&request.messages).any(|new| std::ptr::eq(new, file));
            if admission.refusal_of(file).is_some() || (dialect.drops_new_files && is_new()) {
                let name = text::one_line(&file.name, 200);
                return Err(LlmError::Failed(format!(
                    "{} does not take the attached {name} ({reason}); use a model that does",
                    self.label
                )));
            }
        }
        Ok(())
    }

    /// After an overflow. A PDF's tokens cannot be estimated, so it is to blame where the rest should
    /// fit. Work on an attached file is of no use without that file.
    fn with_fewer_files(
        &self,
        dialect: Dialect,
        request: &Request,
        sent: &[Message],
        can_shorten: bool,
    ) -> Option<Dialect> {
        if !request.attached_files().is_empty() {
            return None;
        }
        let should_fit = fit::size(sent) <= fit::budget(request, self.context());
        let has = |pdf| media::files_in(sent).any(|it| media::is_pdf(it) == pdf);
        let mut lighter = dialect;
        lighter.drops_pdfs |= has(true) && (should_fit || !can_shorten);
        lighter.drops_images |= has(false) && !can_shorten;
        (lighter != dialect).then_some(lighter)
    }

    fn overflowed(&self, request: &Request, reason: &str) -> LlmError {
        let sizes = fit::too_long(request, &self.label, self.context());
        let files =
            if request.attached_files().is_empty() { "" } else { "with its attached files, " };
        LlmError::Failed(format!("{files}{sizes} ({reason})"))
    }

    /// Tells an outage from a request that the server cannot manage. Other calls are no guide, as
    /// there may be none.
    async fn answers_test_question(
        &self,
        patience: &mut OutageWait<'_>,
        options: CallOptions<'_>,
    ) -> bool {
        let messages = vec![Message::User(TEST_QUESTION.into())];
        let request = Request { messages, ..Request::default() };
        let quiet: Sink = Arc::new(drop);
        let attempt =
            CallAttempt { model: self, request: &request, dialect: self.dialect(), patience };
        let Ok(Some(reply)) = Box::pin(attempt.run(&request.messages, options, &quiet)).await
        else {
            return false;
        };
        options.meter.note_loss(reply.usage);
        patience.got_whole_reply();
        true
    }

    fn setback(&self, error: LlmError, fault: &CallFault, may_pass: bool) -> CallFailure {
        let down =
            || ServerDown { reason: explain::briefly(self, fault), may_pass, wait: fault.wait };
        CallFailure { error, down: fault.cause.is_downtime().then(down) }
    }

    fn budget_after(&self, overflow: &CallFault, request: &Request, sent: usize) -> usize {
        if let Some(stated) = overflow.stated_context().filter(|stated| *stated < self.context()) {
            lock(&self.learnt).context = Some(stated);
        }
        Some(fit::budget(request, self.context()))
            .filter(|budget| *budget < sent / 10 * 9)
            .unwrap_or(sent / 2)
    }

    fn accept(
        &self,
        mut reply: ModelReply,
        request: &Request,
        mut dialect: Dialect,
        options: CallOptions<'_>,
    ) -> ModelReply {
        options.meter.note_answer(reply.usage);
        if let Some(schema) = &request.schema
            && reply.tool_calls.is_empty()
            && reply.finish == Finish::Stop
        {
            dialect.describes_schema |= dialect::ignored(schema, &reply.text);
            let json = only_object(&reply.text).unwrap_or(&reply.text);
            reply.text = halves::mend_json(json).into();
        }
        // Only now, so that a change that did not help is not kept.
        lock(&self.learnt).note_reply(dialect, reply.usage);
        if dialect.drops_new_files {
            reply.echo.insert(WITHOUT_FILES.into(), true.into());
        }
        if dialect.drops_reasoning {
            reply.echo.insert(FRESH_START.into(), true.into());
        }
        ModelReply { model: self.label.clone(), origin: self.origin.clone(), ..reply }
    }
}

/// For a fault that is no outage. `None` where trying again cannot help.
fn wait_after(fault: &CallFault, is_first: bool, delay: Duration) -> Option<Duration> {
    let may_pass = match fault.cause {
        FaultCause::Transient | FaultCause::HungUp => true,
        FaultCause::BadGeneration => is_first,
        _ => false,
    };
    Some(fault.wait.unwrap_or(delay)).filter(|wait| may_pass && *wait <= LONG_WAIT)
}

pub async fn count_down(wait: Duration, reason: String, options: CallOptions<'_>, sink: &Sink) {
    sink(Live::Retry { reason, at: Timestamp::now() + wait });
    if !wait.is_zero() {
        options.meter.note_wait();
    }
    tokio::time::sleep(wait).await;
}
