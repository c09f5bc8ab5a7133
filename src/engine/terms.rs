//! The settings of a chain that decisions depend on.

use std::collections::BTreeMap;

use crate::config::{Config, ResumePolicy};
use crate::plan::Lane;
use crate::protocol::Usage;

/// A limit that the project shares counts all of its work against each chain's own setting.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    pub max_parallel_steps: usize,
    /// By runner.
    pub slots: BTreeMap<String, usize>,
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

impl Terms {
    pub fn of(config: &Config) -> Self {
        let (settings, limits) = (&config.settings, &config.settings.limits);
        Self {
            max_parallel_steps: settings.plan.max_parallel_steps,
            slots: settings
                .runners
                .keys()
                .filter_map(|name| Some((name.clone(), settings.slots(Some(name))?)))
                .collect(),
            chain_timeout_seconds: settings.multi_agent.chain_timeout_seconds,
            plan_budget: Budget { tokens: limits.plan_tokens, dollars: limits.plan_dollars },
            day_budget: Budget { tokens: limits.day_tokens, dollars: limits.day_dollars },
            discards_interrupted: settings.plan_resume.default == ResumePolicy::Discard,
            unattended: config.launch.flags.unattended == Some(true),
        }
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
