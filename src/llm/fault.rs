//! Why one attempt failed. Providers agree on neither statuses nor envelopes, so this reads both.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use serde_json::Value;

/// A server that asks for more than this has run out of quota, whatever it calls it.
pub const LONG_WAIT: Duration = Duration::from_mins(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultCause {
    /// No connection was made.
    Unreachable,
    /// The connection closed before any answer, as a tunnel's does while its server is down.
    HungUp,
    Overloaded,
    /// The server or the stream broke, which may pass.
    Transient,
    RateLimit,
    Quota,
    /// This one request is larger than the allowance for a minute.
    OverAllowance,
    /// The prompt is longer than the context.
    Overflow,
    Key,
    NotFound,
    /// The provider's moderation objects to the prompt.
    Moderated,
    /// The server will not take the request as it is.
    Rejected,
    /// The model wrote a tool call that the server could not read.
    BadGeneration,
    /// What answered does not speak the protocol.
    Foreign,
    TooLarge,
}

impl FaultCause {
    /// Whether the model is down or out of quota, whatever is asked of it.
    pub fn is_downtime(self) -> bool {
        use FaultCause::{HungUp, Overloaded, Quota, RateLimit, Transient, Unreachable};
        matches!(self, Unreachable | HungUp | Overloaded | Transient | RateLimit | Quota)
    }
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct CallFault {
    pub cause: FaultCause,
    pub status: Option<u16>,
    /// May quote a key.
    pub message: String,
    /// How long the server asks us to wait.
    pub wait: Option<Duration>,
    /// The whole body in lower case, since markers hide in any field.
    evidence: String,
}

const QUOTA: [&str; 9] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "credit balance is too low",
    "spend_limit",
    "spend limit",
    "usage_limit_exceeded",
    "specified api usage limits",
    "budget_exceeded",
    "perday",
];

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "maximum context length",
    "exceeds the context window",
    "prompt is too long",
    "prompt too long",
    "request_too_large",
    "reduce the length of the messages",
    "exceed_context_size_error",
    "exceeds the available context size",
    "greater than the context length",
    "longer than the context length",
    "contextwindowexceedederror",
    "input is too long",
    "too many input tokens",
    "too many total text bytes",
    "maximum model length",
    "maximum prompt length",
    "context length of only",
    "context length is only",
    "exceeds the context length",
    "context size has been exceeded",
    "cannot truncate prompt",
    "exceed context limit",
    "exceeded model token limit",
];

const MODERATION: [&str; 7] = [
    "flagged_input",
    "content_policy_violation",
    "responsibleaipolicyviolation",
    "invalid_prompt",
    "cyber_policy",
    "bio_policy",
    "misalignment_policy_violation",
];

const RATE_LIMIT: [&str; 4] = ["rate_limit", "rate limit", "resource_exhausted", "slow_down"];

/// Gemini refuses a key with a 400.
const BAD_KEY: [&str; 3] = ["api_key_invalid", "api key not valid", "pass a valid api key"];

impl CallFault {
    pub fn new(cause: FaultCause, message: impl Into<String>) -> Self {
        Self { cause, status: None, message: message.into(), wait: None, evidence: String::new() }
    }

    pub fn from_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        Self::read(Some(status), retry_after(headers), body)
    }

    /// An error inside a response that began as a success.
    pub fn from_stream(body: &str) -> Self {
        Self::read(None, None, body)
    }

    fn read(status: Option<u16>, wait: Option<Duration>, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let outer = json.get(0).unwrap_or(&json);
        let error = outer.get("error").unwrap_or(outer);
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let mut fault = Self {
            cause: FaultCause::Transient,
            status: status
                .or(code.filter(|code| (400..600).contains(code)).map(|code| code as u16)),
            message: message_in(error).unwrap_or_else(|| body.to_owned()),
            wait,
            evidence: body.to_lowercase(),
        };
        // Gemini gives a delay of seconds even for a day's quota, so that is no time of reset.
        if !fault.mentions(&QUOTA) {
            fault.wait = wait.or_else(|| retry_delay(error));
        }
        fault.cause = fault.judge();
        fault
    }

    fn judge(&self) -> FaultCause {
        let overflows = self.mentions(OVERFLOW)
            || (self.mentions(&["input token count"]) && self.mentions(&["exceeds the maximum"]));
        match self.status {
            Some(402) if self.wait.is_some() => FaultCause::RateLimit,
            Some(402) => FaultCause::Quota,
            _ if self.mentions(&QUOTA) => FaultCause::Quota,
            Some(413) if self.mentions(&RATE_LIMIT) => FaultCause::OverAllowance,
            Some(429) | None if self.mentions(&["request too large for"]) => {
                FaultCause::OverAllowance
            }
            Some(429) => FaultCause::RateLimit,
            None | Some(400) if self.mentions(&RATE_LIMIT) => FaultCause::RateLimit,
            _ if overflows => FaultCause::Overflow,
            Some(413) => FaultCause::Overflow,
            _ if self.mentions(&MODERATION) => FaultCause::Moderated,
            Some(401 | 403) => FaultCause::Key,
            _ if self.mentions(&BAD_KEY) => FaultCause::Key,
            _ if self.mentions(&["tool_use_failed"]) => FaultCause::BadGeneration,
            Some(404 | 405) => FaultCause::NotFound,
            Some(502..=504 | 529) => FaultCause::Overloaded,
            None if self.mentions(&["overloaded"]) => FaultCause::Overloaded,
            None if self.mentions(&["invalid_request_error", "invalid_image"]) => {
                FaultCause::Rejected
            }
            None | Some(408 | 409 | 425 | 500 | 505..) => FaultCause::Transient,
            Some(_) => FaultCause::Rejected,
        }
    }

    /// Whether the server's answer holds any of these lower-case markers.
    pub fn mentions(&self, markers: &[&str]) -> bool {
        markers.iter().any(|marker| self.evidence.contains(marker))
    }

    /// The context size in tokens, where an overflow states it.
    pub fn stated_context(&self) -> Option<usize> {
        const BEFORE_THE_NUMBER: [&str; 7] = [
            "maximum context length is ",
            "maximum model length of ",
            "context length is only ",
            "\"n_ctx\":",
            " tokens > ",
            "maximum number of tokens allowed (",
            "context length of only ",
        ];
        BEFORE_THE_NUMBER.iter().find_map(|marker| {
            let rest = self.evidence.split_once(marker)?.1.trim_start();
            let digits = rest.chars().take_while(|c| c.is_ascii_digit() || *c == ',');
            digits.filter(char::is_ascii_digit).collect::<String>().parse().ok().filter(|n| *n > 0)
        })
    }
}

/// OpenRouter keeps the words of the provider behind it, as text or JSON, beside its own.
fn message_in(error: &Value) -> Option<String> {
    let words = |error: &Value| {
        let found =
            [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str);
        found.map(str::to_owned)
    };
    let raw = &error["metadata"]["raw"];
    let parsed = raw.as_str().and_then(|raw| serde_json::from_str::<Value>(raw).ok());
    let inner = parsed.as_ref().unwrap_or(raw);
    let inner = inner.get(0).unwrap_or(inner);
    let reasons = Some(&error["metadata"]["reasons"]).filter(|reasons| reasons.is_array());
    let detail = (words(inner.get("error").unwrap_or(inner)))
        .or_else(|| Some(inner).filter(|inner| !inner.is_null()).or(reasons).map(Value::to_string));
    [words(error), detail].into_iter().flatten().reduce(|own, detail| format!("{own}: {detail}"))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    if let Some(wait) = header("retry-after-ms").and_then(seconds) {
        return Some(wait / 1000);
    }
    let value = header("retry-after")?;
    seconds(value).or_else(|| {
        let at = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(at.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    })
}

/// Gemini puts the wait in the body.
fn retry_delay(error: &Value) -> Option<Duration> {
    let mut details = error["details"].as_array()?.iter();
    details.find_map(|detail| seconds(detail["retryDelay"].as_str()?.trim_end_matches('s')))
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse::<f64>().ok()?.min(f64::from(u32::MAX))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_in_each_form() {
        let wait = |name: &'static str, value: &str| {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            retry_after(&headers).map(|wait| wait.as_millis())
        };
        assert_eq!(wait("retry-after", "2"), Some(2000));
        assert_eq!(wait("retry-after", "0.5"), Some(500));
        assert_eq!(wait("retry-after-ms", "250"), Some(250));
        assert_eq!(wait("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT"), Some(0));
        assert!(wait("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > 1 << 30);
        assert_eq!(wait("retry-after", "-1"), None);
        assert_eq!(wait("retry-after", "soon"), None);
    }

    #[test]
    fn a_stated_context_size_is_found() {
        for (body, size) in [
            ("This model's maximum context length is 8,192 tokens. You sent 9000", Some(8192)),
            (r#"{"error":{"n_prompt_tokens":5000,"n_ctx":4096,"code":400}}"#, Some(4096)),
            ("prompt is too long: 213462 tokens > 200000 maximum", Some(200_000)),
            ("prompt too long", None),
        ] {
            assert_eq!(CallFault::from_stream(body).stated_context(), size, "{body}");
        }
    }
}
