//! What a provider counted for one request, and what that costs.

use serde_json::Value;

use reyn_host::config::Price;
use reyn_protocol::Usage;

/// What both Anthropic and OpenAI charge for writing to the cache, as a multiple of plain input.
const CACHE_WRITE_FACTOR: f64 = 1.25;
/// In tokens. For so short a reply, a server that counts the prompt is taken at its word.
const NEGLIGIBLE: u64 = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tokens {
    /// With those that were read from the cache or written to it.
    pub input: u64,
    pub cached: u64,
    pub written: u64,
    /// Those of them that are kept for an hour, at twice the price of plain input.
    pub written_for_long: u64,
    pub output: u64,
    /// The provider's own figure.
    pub dollars: Option<f64>,
}

impl Tokens {
    pub fn of_chat(usage: &Value) -> Option<Self> {
        Self::of_openai(usage, "prompt_tokens", "prompt_tokens_details", "completion_tokens")
    }

    pub fn of_responses(usage: &Value) -> Option<Self> {
        Self::of_openai(usage, "input_tokens", "input_tokens_details", "output_tokens")
    }

    fn of_openai(usage: &Value, input: &str, details: &str, output: &str) -> Option<Self> {
        let (input, details) = (usage[input].as_u64()?, &usage[details]);
        let most = |counts: [&Value; 2]| counts.map(count).into_iter().max().unwrap_or(0);
        Some(Self {
            input,
            cached: most([&details["cached_tokens"], &usage["prompt_cache_hit_tokens"]]),
            written: most([&details["cache_write_tokens"], &usage["cache_creation_input_tokens"]]),
            written_for_long: 0,
            // Thinking is billed as output, but some servers count it only in the total.
            output: count(&usage[output]).max(count(&usage["total_tokens"]).saturating_sub(input)),
            dollars: reported_cost(usage),
        })
    }

    /// Anthropic's `input_tokens` leaves out the cache.
    pub fn of_messages(usage: &Value) -> Option<Self> {
        let cached = count(&usage["cache_read_input_tokens"]);
        let written = count(&usage["cache_creation_input_tokens"]);
        let input = count(&usage["input_tokens"]).saturating_add(cached).saturating_add(written);
        let output = count(&usage["output_tokens"]);
        let written_for_long = count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]);
        let tokens = Self {
            input,
            cached,
            written,
            written_for_long,
            output,
            dollars: reported_cost(usage),
        };
        (tokens != Self::default()).then_some(tokens)
    }

    /// With the estimate in place of a count of 0, which is what some gateways always report.
    pub fn or_estimate(self, estimate: Self) -> Self {
        let input = if self.input == 0 { estimate.input } else { self.input };
        let is_uncounted = self.output == 0 && (self.input == 0 || estimate.output > NEGLIGIBLE);
        let output = if is_uncounted { estimate.output } else { self.output };
        Self { input, output, ..self }
    }

    /// A gateway reports a cost of 0 for a model whose price it does not know.
    pub fn has_cost(self) -> bool {
        self.dollars.is_some_and(|dollars| dollars > 0.0)
    }

    pub fn priced(self, price: Option<Price>) -> Usage {
        let cached = self.cached.min(self.input);
        let written = self.written.min(self.input - cached);
        let for_long = self.written_for_long.min(written);
        let at = |price: Price| {
            let parts = [
                (self.input - cached - written, price.input),
                (cached, price.cached_input.unwrap_or(price.input)),
                (for_long, price.input * 2.0),
                (written - for_long, price.cache_write.unwrap_or(price.input * CACHE_WRITE_FACTOR)),
                (self.output, price.output),
            ];
            parts.into_iter().map(|(tokens, each)| tokens as f64 * each).sum::<f64>() / 1e6
        };
        Usage {
            input_tokens: self.input,
            cached_tokens: cached,
            output_tokens: self.output,
            dollars: if self.has_cost() { self.dollars } else { price.map(at).or(self.dollars) },
        }
    }
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn reported_cost(usage: &Value) -> Option<f64> {
    // With the user's own key at OpenRouter, `cost` is only its fee.
    let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64();
    let cost =
        usage["cost"].as_f64()? + upstream.filter(|_| usage["is_byok"] == true).unwrap_or(0.0);
    (cost >= 0.0).then_some(cost)
}
