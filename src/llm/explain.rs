//! Words for a failed call: what happened, and what to do. No key gets past this file.

use super::dialect::{Dialect, Route};
use super::endpoint::Endpoint;
use super::fault::{Cause, Fault, LONG_WAIT};
use super::provider::{Hosting, OLLAMA};
use super::remedy::needs_responses;
use super::remote::Remote;
use super::{LlmError, api};
use reyn_protocol::limits::{MIB, RESULT_BYTES};
use reyn_protocol::{Api, text};

/// For the countdown to the next attempt.
pub fn briefly(model: &Remote, fault: &Fault) -> String {
    let said = said(&model.endpoint, fault, 100);
    match fault.cause {
        Cause::RateLimit => format!("rate limited ({said})"),
        Cause::Quota => format!("the quota is used up ({said})"),
        Cause::Unreachable => format!("cannot connect to {} ({said})", model.endpoint),
        _ => said,
    }
}

/// For an outage that has lasted as long as the settings allow.
pub fn outlasted(model: &Remote, fault: &Fault) -> LlmError {
    if let Some(pause) = pause(model, fault) {
        return pause;
    }
    let Remote { label, endpoint, limits, .. } = model;
    let (state, advice) = match fault.cause {
        Cause::RateLimit => ("rate limited", "lower plan.max_parallel_steps".to_owned()),
        Cause::Unreachable | Cause::HungUp => ("unreachable", format!("check {endpoint}")),
        _ => ("unavailable", "switch models".to_owned()),
    };
    LlmError::Failed(format!(
        "{label} is still {state} after {} ({}); try later, {advice} or raise limits.llm.outage",
        text::duration(limits.outage().as_millis() as u64),
        said(endpoint, fault, 500),
    ))
}

/// For a request that the server refuses as if it were down, while it answers others.
pub fn unanswerable(model: &Remote, fault: &Fault, attempts: usize) -> LlmError {
    LlmError::Failed(format!(
        "{} failed this one request {attempts} times, though it answers others ({}); the prompt or \
         its reply may be too long for the server, so ask for less or switch models",
        model.label,
        said(&model.endpoint, fault, 500),
    ))
}

/// Where the work should pause and ask, rather than fail.
fn pause(model: &Remote, fault: &Fault) -> Option<LlmError> {
    let Remote { label, endpoint, limits, .. } = model;
    let said = said(endpoint, fault, 500);
    let longest =
        if fault.cause == Cause::Transient { LONG_WAIT } else { LONG_WAIT.min(limits.outage()) };
    let long_wait = fault.wait.filter(|wait| *wait > longest);
    let long_wait = long_wait.map(|wait| text::duration(wait.as_millis() as u64));
    Some(LlmError::Quota(match (fault.cause, long_wait) {
        (Cause::Quota, _) => format!(
            "the quota or credit for {label} is used up ({said}); add credit, wait for it to \
             renew, or switch models"
        ),
        (Cause::RateLimit, Some(wait)) => format!(
            "the quota for {label} is used up for the next {wait} ({said}); wait, or switch models"
        ),
        (Cause::Transient | Cause::Overloaded, Some(wait)) => {
            format!("{label} is unavailable for the next {wait} ({said}); wait, or switch models")
        }
        _ => return None,
    }))
}

pub fn failure(model: &Remote, fault: &Fault, dialect: Dialect, attempts: usize) -> LlmError {
    if let Some(pause) = pause(model, fault) {
        return pause;
    }
    let Remote { label, endpoint, .. } = model;
    let said = said(endpoint, fault, 500);
    let tries = if attempts > 1 { format!(" after {attempts} attempts") } else { String::new() };
    LlmError::Failed(match fault.cause {
        Cause::RateLimit => format!(
            "{label} is still rate limited{tries} ({said}); try later, lower \
             plan.max_parallel_steps or raise limits.llm.max_retries"
        ),
        Cause::OverAllowance => format!(
            "this one request is over the rate limit of {label} for a whole minute ({said}); set \
             its context below that limit, or switch models"
        ),
        Cause::Overflow => format!(
            "the prompt does not fit the context of {label} even when shortened ({said}); offer \
             fewer tools, or use a model with a larger context"
        ),
        Cause::TooLarge => format!(
            "the reply of {label} is over the limit of {} MiB; ask for less",
            RESULT_BYTES / MIB
        ),
        Cause::Moderated => format!(
            "the moderation of {label} refused the prompt ({said}); reword it, or switch models"
        ),
        _ if dialect.api == Api::Chat
            && (needs_responses(fault)
                || (dialect.tools_without_reasoning && fault.mentions(&["reasoning_effort"]))) =>
        {
            let advice = match dialect.route {
                Route::Set => "set api: responses for it",
                _ => "this server has none, so use another model or server",
            };
            format!("{label} needs the Responses API for this request ({said}); {advice}")
        }
        Cause::NotFound | Cause::Foreign if dialect.api != Api::Chat => format!(
            "{endpoint} does not serve {label} through {} ({said}); check the name, and that the \
             address is whole (most end in /v1), or set api: chat for it",
            api::title(dialect.api)
        ),
        Cause::Rejected
            if fault.mentions(&["support tools", "enable-auto-tool-choice", "--jinja"]) =>
        {
            format!(
                "{label} cannot call tools ({said}); use another model for work that needs them"
            )
        }
        Cause::Rejected => format!("{label} refused the request ({said})"),
        Cause::NotFound if endpoint.provider.is_some_and(|p| p.name == OLLAMA) => {
            format!(
                "{endpoint} has no model {label} ({said}); check the name, or get it with `ollama pull`"
            )
        }
        Cause::NotFound => format!(
            "{endpoint} has no model {label} ({said}); check the name, and that the address is \
             whole (most end in /v1)"
        ),
        Cause::Transient | Cause::Overloaded | Cause::HungUp if attempts > 1 => {
            format!("{label} failed{tries}: {said}; try later, or raise limits.llm.max_retries")
        }
        Cause::Transient
        | Cause::Overloaded
        | Cause::HungUp
        | Cause::BadGeneration
        | Cause::Quota => format!("{label} failed{tries}: {said}"),
        Cause::Unreachable | Cause::Key | Cause::Foreign => about_endpoint(endpoint, label, fault),
    })
}

/// For a fault that concerns no one model.
pub fn about_endpoint(endpoint: &Endpoint, model: &str, fault: &Fault) -> String {
    let said = said(endpoint, fault, 300);
    match (fault.cause, endpoint.key_source) {
        (Cause::Unreachable, _) => {
            let is_service = endpoint.provider.is_some_and(|p| p.hosting == Hosting::Service);
            let check = if is_service { "the network" } else { "that the server is running there" };
            format!("cannot connect to {endpoint} ({said}); check {check}")
        }
        (Cause::Key, Some(source)) => {
            format!("{endpoint} refused the API key ({said}); check {source}")
        }
        (Cause::Key, None) => match endpoint.provider.and_then(|it| it.key_variable) {
            Some(variable) => format!("{endpoint} wants an API key ({said}); set {variable}"),
            // A key stays with its server, so the entry has to name that too.
            None => format!(
                "{endpoint} wants an API key ({said}); set api_key for this model in \
                 ~/.reyn/config.yaml, or in reyn.yaml and run with --trust: models: {{standard: \
                 {{model: {model:?}, api_base: \"{endpoint}\", api_key: KEY}}}}"
            ),
        },
        (Cause::Foreign, _) => {
            format!("{endpoint} is not an OpenAI-compatible API ({said}); check the address")
        }
        _ => format!("{endpoint} failed: {said}"),
    }
}

fn said(endpoint: &Endpoint, fault: &Fault, chars: usize) -> String {
    let message = text::one_line(&endpoint.secrets.hide_in_error(&fault.message), chars);
    match fault.status {
        Some(status) if message.is_empty() => format!("HTTP {status}"),
        Some(status) => format!("HTTP {status}: {message}"),
        None => message,
    }
}
