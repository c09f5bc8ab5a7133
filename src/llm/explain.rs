//! Words for a failed call: what happened, and what to do. No key gets past this file.

use super::dialect::{ApiChoice, Dialect};
use super::endpoint::Endpoint;
use super::fault::{CallFault, FaultCause, LONG_WAIT};
use super::provider::{Hosting, OLLAMA};
use super::remedy::needs_responses;
use super::remote::RemoteModel;
use super::{LlmError, api};
use reyn_protocol::limits::{MIB, RESULT_BYTES};
use reyn_protocol::{Api, text};

/// For the countdown to the next attempt.
pub fn briefly(model: &RemoteModel, fault: &CallFault) -> String {
    let said = said(&model.endpoint, fault, 100);
    match fault.cause {
        FaultCause::RateLimit => format!("rate limited ({said})"),
        FaultCause::Quota => format!("the quota is used up ({said})"),
        FaultCause::Unreachable => format!("cannot connect to {} ({said})", model.endpoint),
        _ => said,
    }
}

/// For an outage that has lasted as long as the settings allow.
pub fn outlasted(model: &RemoteModel, fault: &CallFault) -> LlmError {
    if let Some(pause) = pause(model, fault) {
        return pause;
    }
    let RemoteModel { label, endpoint, limits, .. } = model;
    let (state, advice) = match fault.cause {
        FaultCause::RateLimit => ("rate limited", "lower plan.max_parallel_steps".to_owned()),
        FaultCause::Unreachable | FaultCause::HungUp => {
            ("unreachable", format!("check {endpoint}"))
        }
        _ => ("unavailable", "switch models".to_owned()),
    };
    LlmError::Failed(format!(
        "{label} is still {state} after {} ({}); try later, {advice} or raise limits.llm.outage",
        text::duration(limits.outage().as_millis() as u64),
        said(endpoint, fault, 500),
    ))
}

/// For a request that the server refuses as if it were down, while it answers others.
pub fn unanswerable(model: &RemoteModel, fault: &CallFault, attempts: usize) -> LlmError {
    LlmError::Failed(format!(
        "{} failed this one request {attempts} times, though it answers others ({}); the prompt or \
         its reply may be too long for the server, so ask for less or switch models",
        model.label,
        said(&model.endpoint, fault, 500),
    ))
}

/// Where the work should pause and ask, rather than fail.
fn pause(model: &RemoteModel, fault: &CallFault) -> Option<LlmError> {
    let RemoteModel { label, endpoint, limits, .. } = model;
    let said = said(endpoint, fault, 500);
    let longest = if fault.cause == FaultCause::Transient {
        LONG_WAIT
    } else {
        LONG_WAIT.min(limits.outage())
    };
    let long_wait = fault.wait.filter(|wait| *wait > longest);
    let long_wait = long_wait.map(|wait| text::duration(wait.as_millis() as u64));
    Some(LlmError::Quota(match (fault.cause, long_wait) {
        (FaultCause::Quota, _) => format!(
            "the quota or credit for {label} is used up ({said}); add credit, wait for it to \
             renew, or switch models"
        ),
        (FaultCause::RateLimit, Some(wait)) => format!(
            "the quota for {label} is used up for the next {wait} ({said}); wait, or switch models"
        ),
        (FaultCause::Transient | FaultCause::Overloaded, Some(wait)) => {
            format!("{label} is unavailable for the next {wait} ({said}); wait, or switch models")
        }
        _ => return None,
    }))
}

pub fn failure(
    model: &RemoteModel,
    fault: &CallFault,
    dialect: Dialect,
    attempts: usize,
) -> LlmError {
    if let Some(pause) = pause(model, fault) {
        return pause;
    }
    let RemoteModel { label, endpoint, .. } = model;
    let said = said(endpoint, fault, 500);
    let tries = if attempts > 1 { format!(" after {attempts} attempts") } else { String::new() };
    LlmError::Failed(match fault.cause {
        FaultCause::RateLimit => format!(
            "{label} is still rate limited{tries} ({said}); try later, lower \
             plan.max_parallel_steps or raise limits.llm.max_retries"
        ),
        FaultCause::OverAllowance => format!(
            "this one request is over the rate limit of {label} for a whole minute ({said}); set \
             its context below that limit, or switch models"
        ),
        FaultCause::Overflow => format!(
            "the prompt does not fit the context of {label} even when shortened ({said}); offer \
             fewer tools, or use a model with a larger context"
        ),
        FaultCause::TooLarge => format!(
            "the reply of {label} is over the limit of {} MiB; ask for less",
            RESULT_BYTES / MIB
        ),
        FaultCause::Moderated => format!(
            "the moderation of {label} refused the prompt ({said}); reword it, or switch models"
        ),
        _ if dialect.api == Api::Chat
            && (needs_responses(fault)
                || (dialect.tools_without_reasoning && fault.mentions(&["reasoning_effort"]))) =>
        {
            let advice = match dialect.route {
                ApiChoice::Set => "set api: responses for it",
                _ => "this server has none, so use another model or server",
            };
            format!("{label} needs the Responses API for this request ({said}); {advice}")
        }
        FaultCause::NotFound | FaultCause::Foreign if dialect.api != Api::Chat => format!(
            "{endpoint} does not serve {label} through {} ({said}); check the name, and that the \
             address is whole (most end in /v1), or set api: chat for it",
            api::title(dialect.api)
        ),
        FaultCause::Rejected
            if fault.mentions(&["support tools", "enable-auto-tool-choice", "--jinja"]) =>
        {
            format!(
                "{label} cannot call tools ({said}); use another model for work that needs them"
            )
        }
        FaultCause::Rejected => format!("{label} refused the request ({said})"),
        FaultCause::NotFound if endpoint.provider.is_some_and(|p| p.name == OLLAMA) => {
            format!(
                "{endpoint} has no model {label} ({said}); check the name, or get it with `ollama pull`"
            )
        }
        FaultCause::NotFound => format!(
            "{endpoint} has no model {label} ({said}); check the name, and that the address is \
             whole (most end in /v1)"
        ),
        FaultCause::Transient | FaultCause::Overloaded | FaultCause::HungUp if attempts > 1 => {
            format!("{label} failed{tries}: {said}; try later, or raise limits.llm.max_retries")
        }
        FaultCause::Transient
        | FaultCause::Overloaded
        | FaultCause::HungUp
        | FaultCause::BadGeneration
        | FaultCause::Quota => format!("{label} failed{tries}: {said}"),
        FaultCause::Unreachable | FaultCause::Key | FaultCause::Foreign => {
            about_endpoint(endpoint, label, fault)
        }
    })
}

/// For a fault that concerns no one model.
pub fn about_endpoint(endpoint: &Endpoint, model: &str, fault: &CallFault) -> String {
    let said = said(endpoint, fault, 300);
    match (fault.cause, endpoint.key_source) {
        (FaultCause::Unreachable, _) => {
            let is_service = endpoint.provider.is_some_and(|p| p.hosting == Hosting::Service);
            let check = if is_service { "the network" } else { "that the server is running there" };
            format!("cannot connect to {endpoint} ({said}); check {check}")
        }
        (FaultCause::Key, Some(source)) => {
            format!("{endpoint} refused the API key ({said}); check {source}")
        }
        (FaultCause::Key, None) => match endpoint.provider.and_then(|it| it.key_variable) {
            Some(variable) => format!("{endpoint} wants an API key ({said}); set {variable}"),
            // A key stays with its server, so the entry has to name that too.
            None => format!(
                "{endpoint} wants an API key ({said}); set api_key for this model in \
                 ~/.reyn/config.yaml, or in reyn.yaml and run with --trust: models: {{standard: \
                 {{model: {model:?}, api_base: \"{endpoint}\", api_key: KEY}}}}"
            ),
        },
        (FaultCause::Foreign, _) => {
            format!("{endpoint} is not an OpenAI-compatible API ({said}); check the address")
        }
        _ => format!("{endpoint} failed: {said}"),
    }
}

fn said(endpoint: &Endpoint, fault: &CallFault, chars: usize) -> String {
    let message = text::one_line(&endpoint.secrets.hide_in_error(&fault.message), chars);
    match fault.status {
        Some(status) if message.is_empty() => format!("HTTP {status}"),
        Some(status) => format!("HTTP {status}: {message}"),
        None => message,
    }
}
