//! Words for a failed call: what happened, and what to do. No key gets past this file.

use super::LlmError;
use super::dialect::Dialect;
use super::endpoint::Endpoint;
use super::fault::{Cause, Fault};
use super::provider::{Hosting, OLLAMA};
use super::remote::{LONGEST_WAIT, Remote};
use crate::protocol::limits::{MIB, RESULT_BYTES};
use crate::protocol::text;

/// For the countdown to the next attempt.
pub fn briefly(model: &Remote, fault: &Fault) -> String {
    let said = said(&model.endpoint, fault, 100);
    if fault.cause == Cause::RateLimit { format!("rate limited ({said})") } else { said }
}

pub fn failure(model: &Remote, fault: &Fault, dialect: Dialect, attempts: usize) -> LlmError {
    let Remote { label, endpoint, .. } = model;
    let said = said(endpoint, fault, 500);
    let tries = if attempts > 1 { format!(" after {attempts} attempts") } else { String::new() };
    let long_wait = fault.wait.filter(|wait| *wait > LONGEST_WAIT);
    LlmError::Failed(match (fault.cause, long_wait) {
        (Cause::Quota, _) => {
            return LlmError::Quota(format!(
                "the quota or credit for {label} is used up ({said}); add credit, wait for it to \
                 renew, or switch models"
            ));
        }
        (Cause::RateLimit, Some(wait)) => {
            return LlmError::Quota(format!(
                "the quota for {label} is used up for the next {} ({said}); wait, or switch models",
                text::duration(wait.as_millis() as u64)
            ));
        }
        (Cause::Transient, Some(wait)) => {
            return LlmError::Quota(format!(
                "{label} is unavailable for the next {} ({said}); wait, or switch models",
                text::duration(wait.as_millis() as u64)
            ));
        }
        (Cause::RateLimit, None) => format!(
            "{label} is still rate limited{tries} ({said}); try later, lower \
             plan.max_parallel_steps or raise limits.llm.max_retries"
        ),
        (Cause::OverAllowance, _) => format!(
            "this one request is over the rate limit of {label} for a whole minute ({said}); set \
             its context below that limit, or switch models"
        ),
        (Cause::Overflow, _) => format!(
            "the prompt does not fit the context of {label} even when shortened ({said}); offer \
             fewer tools, or use a model with a larger context"
        ),
        (Cause::TooLarge, _) => format!(
            "the reply of {label} is over the limit of {} MiB; ask for less",
            RESULT_BYTES / MIB
        ),
        (Cause::Rejected, _)
            if dialect.tools_without_reasoning && fault.mentions(&["reasoning_effort"]) =>
        {
            format!(
                "{label} takes tools only through the Responses API, and reyn uses chat completions \
             ({said}); use another model, or a gateway that translates"
            )
        }
        (Cause::Rejected, _)
            if fault.mentions(&["support tools", "enable-auto-tool-choice", "--jinja"]) =>
        {
            format!(
                "{label} cannot call tools ({said}); use another model for work that needs them"
            )
        }
        (Cause::Rejected, _) => format!("{label} refused the request ({said})"),
        (Cause::NotFound, _) if endpoint.provider.is_some_and(|p| p.name == OLLAMA) => {
            format!(
                "{endpoint} has no model {label} ({said}); check the name, or get it with `ollama pull`"
            )
        }
        (Cause::NotFound, _) => format!(
            "{endpoint} has no model {label} ({said}); check the name, and that the address is \
             whole (most end in /v1)"
        ),
        (Cause::Transient | Cause::BadGeneration, _) => format!("{label} failed{tries}: {said}"),
        (Cause::Unreachable | Cause::Key | Cause::Foreign, _) => about_endpoint(endpoint, fault),
    })
}

/// For a fault that concerns no one model.
pub fn about_endpoint(endpoint: &Endpoint, fault: &Fault) -> String {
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
        (Cause::Key, None) => format!(
            "{endpoint} wants an API key ({said}); set api_key for this model under models in reyn.yaml"
        ),
        (Cause::Foreign, _) => {
            format!("{endpoint} is not an OpenAI-compatible API ({said}); check the address")
        }
        _ => format!("{endpoint} failed: {said}"),
    }
}

fn said(endpoint: &Endpoint, fault: &Fault, chars: usize) -> String {
    let message = text::one_line(&endpoint.redact(&fault.message), chars);
    match fault.status {
        Some(status) if message.is_empty() => format!("HTTP {status}"),
        Some(status) => format!("HTTP {status}: {message}"),
        None => message,
    }
}
