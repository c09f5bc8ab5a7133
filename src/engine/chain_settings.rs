//! Takes from a chain's settings those that the coordinator decides by.

use std::collections::BTreeSet;

use reyn_coordinator::{Budget, ChainSettings};
use reyn_host::config::{CLASSES, Config, ResumePolicy};
use reyn_llm::Models;

pub fn chain_settings(config: &Config, models: &Models) -> ChainSettings {
    let (settings, limits) = (&config.settings, &config.settings.limits);
    let mut names = BTreeSet::from(CLASSES);
    for (class, model) in &settings.models {
        names.extend([class.as_str(), model.model.as_str()]);
    }
    let address = |model: Option<&str>| models.address(model).unwrap_or_default();
    ChainSettings {
        default_server: address(None),
        servers: names.into_iter().map(|name| (name.to_owned(), address(Some(name)))).collect(),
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
