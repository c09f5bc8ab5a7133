//! The settings of a chain that decisions depend on.

use std::collections::BTreeMap;

use reyn_core::plan::Lane;
use reyn_protocol::Usage;

/// A limit that the project shares counts all of its work against each chain's own setting.
#[derive(Debug, Clone, Default)]
pub struct ChainSettings {
    pub max_parallel_steps: usize,
    /// By runner.
    pub slots: BTreeMap<String, usize>,
    /// The address of the default model. It is empty for one in this process.
    pub default_server: String,
    /// The same for each class, and each model that the settings name.
    pub servers: BTreeMap<String, String>,
    pub chain_timeout_seconds: f64,
    pub plan_budget: Budget,
    pub day_budget: Budget,
    /// `plan_resume.default` is `discard`.
    pub discards_interrupted: bool,
    /// Nothing may wait for the operator.
    pub unattended: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub dollars: Option<f64>,
}

impl ChainSettings {
    /// What tells one model's server from another's. A model that only its step names counts as alone
    /// on its own.
    pub fn server_of<'a>(&'a self, model: Option<&'a str>) -> &'a str {
        let Some(model) = model else { return &self.default_server };
        self.servers.get(model).map_or(model, String::as_str)
    }

    /// How many units may run there at once. Those of an unknown runner fail as they start.
    pub fn room(&self, lane: &Lane) -> usize {
        match lane {
            Lane::Models => self.max_parallel_steps,
            Lane::Runner(name) => self.slots.get(&**name).copied().unwrap_or(1),
        }
    }
}

impl Budget {
    pub fn raised(self, by: Usage) -> Self {
        Self {
            tokens: self.tokens.map(|limit| limit.saturating_add(by.tokens())),
            dollars: self
                .dollars
                .map(|limit| limit + (by.dollars.unwrap_or(0.0) * 100.0).ceil() / 100.0),
        }
    }

    /// Whether spending `more` would reach a limit. Spending nothing never does.
    pub fn is_used_up_by(self, mut spent: Usage, more: Usage) -> bool {
        spent += more;
        let of_tokens = self.tokens.is_some_and(|limit| spent.counted() >= limit);
        let of_dollars =
            self.dollars.zip(spent.dollars).is_some_and(|(limit, spent)| spent >= limit);
        more.tokens() > 0 && (of_tokens || of_dollars)
    }

    /// Which limit on a `plan` or a `day` has been reached, in words.
    pub fn reached(self, scope: &str, spent: Usage) -> Option<String> {
        let of_tokens = self.tokens.filter(|&limit| spent.counted() >= limit);
        let of_dollars =
            self.dollars.filter(|&limit| spent.dollars.is_some_and(|spent| spent >= limit));
        let limit = of_tokens
            .map(|limit| format!("{limit} tokens (limits.{scope}_tokens)"))
            .or_else(|| of_dollars.map(|limit| format!("${limit} (limits.{scope}_dollars)")))?;
        Some(format!(
            "the {scope} has used {spent}, and its limit is {limit}; allow grants as much again"
        ))
    }
}
