//! The rules that the types of the settings cannot state.

use super::document::Node;
use super::{ConfigError, Permission};
use reyn_protocol::LOCAL_RUNNER;

/// About 30 years: any timer can hold it.
const LONGEST_SECONDS: f64 = 1e9;
const SHORTEST_SECONDS: f64 = 0.001;

const RANGES: &[(&str, f64, f64)] = &[
    ("router.min_confidence", 0.0, 1.0),
    ("chat.compaction.head_size", 0.0, 10_000.0),
    ("chat.compaction.tail_size", 0.0, 10_000.0),
    ("plan.max_steps", 2.0, reyn_protocol::limits::PLAN_STEPS as f64),
    ("plan.max_parallel_steps", 1.0, 10_000.0),
    ("plan.step_max_turns", 1.0, f64::INFINITY),
    ("multi_agent.chain_timeout_seconds", SHORTEST_SECONDS, LONGEST_SECONDS),
    ("engine.idle_seconds", 0.0, LONGEST_SECONDS),
    ("limits.llm.timeout", SHORTEST_SECONDS, LONGEST_SECONDS),
    ("limits.llm.max_retries", 0.0, 10_000.0),
    ("limits.llm.outage", 0.0, LONGEST_SECONDS),
    ("limits.plan_tokens", 1.0, f64::INFINITY),
    ("limits.day_tokens", 1.0, f64::INFINITY),
    ("limits.plan_dollars", 0.0, f64::INFINITY),
    ("limits.day_dollars", 0.0, f64::INFINITY),
    ("limits.repeated_calls", 2.0, f64::INFINITY),
    ("limits.tool_output", 512.0, f64::INFINITY),
    ("limits.shell_timeout", SHORTEST_SECONDS, LONGEST_SECONDS),
    ("limits.web_timeout", SHORTEST_SECONDS, LONGEST_SECONDS),
    ("limits.mcp_timeout", SHORTEST_SECONDS, LONGEST_SECONDS),
];

pub fn check(settings: &Node) -> Result<(), ConfigError> {
    for &(key, least, most) in RANGES {
        in_range(settings, &key.split('.').collect::<Vec<_>>(), least, most)?;
    }
    is_address(settings, &["web", "search", "url"])?;
    is_address(settings, &["catalogue", "url"])?;
    for (class, entry) in settings.get(&["models"]).and_then(Node::entries).into_iter().flatten() {
        if entry
            .get(&["model"])
            .is_none_or(|name| name.text().is_some_and(|name| name.trim().is_empty()))
        {
            let message = "it names no model; write provider/name, or set \"model\" under it";
            return Err(entry.error(format_args!("models.{class}"), message));
        }
        is_address(settings, &["models", class, "api_base"])?;
        in_range(settings, &["models", class, "context"], 256.0, 1e9)?;
        for side in ["input", "output", "cached_input", "cache_write"] {
            in_range(settings, &["models", class, "price", side], 0.0, f64::INFINITY)?;
        }
    }
    permissions(settings)?;
    for (name, runner) in settings.get(&["runners"]).and_then(Node::entries).into_iter().flatten() {
        in_range(settings, &["runners", name, "slots"], 1.0, 100_000.0)?;
        if let Some(launcher) = runner.get(&["launcher"]).filter(|_| name == LOCAL_RUNNER) {
            let message = "this runner is your own machine; give the other one another name";
            return Err(launcher.error("runners.local.launcher", message));
        }
    }
    Ok(())
}

fn permissions(settings: &Node) -> Result<(), ConfigError> {
    for key in ["write", "shell", "web", "mcp"] {
        let Some(node) = settings.get(&["permissions", key]) else { continue };
        let message = match node.read(&mut Vec::new())? {
            Permission::Sandboxed if key != "shell" => "only shell can be sandboxed",
            Permission::Guarded if key != "web" => "only web can be guarded",
            _ => continue,
        };
        let message = format!("{message}; expected one of allow, ask, deny");
        return Err(node.error(format_args!("permissions.{key}"), message));
    }
    for key in ["allow", "deny"] {
        let Some(node) = settings.get(&["permissions", "commands", key]) else { continue };
        let is_unsound = |rule: &&String| {
            let is_operator = |word: &str| ["&&", "||", "|", ";", "&"].contains(&word);
            !shell_words::split(rule).is_ok_and(|words| !words.is_empty())
                || rule.split(' ').any(is_operator)
        };
        if let Some(rule) = node.read::<Vec<String>>(&mut Vec::new())?.iter().find(is_unsound) {
            let message =
                format!("{rule:?} is no rule; write one command, such as \"cargo test *\"");
            return Err(node.error(format_args!("permissions.commands.{key}"), message));
        }
    }
    Ok(())
}

fn in_range(settings: &Node, path: &[&str], least: f64, most: f64) -> Result<(), ConfigError> {
    let Some(node) = settings.get(path) else { return Ok(()) };
    match node.read::<Option<f64>>(&mut Vec::new())? {
        Some(value) if !(least..=most).contains(&value) => {
            let range = if most.is_finite() {
                format!("{least} to {most}")
            } else {
                format!("{least} or more")
            };
            Err(node.error(path.join("."), format_args!("expected {range}, found {value}")))
        }
        _ => Ok(()),
    }
}

/// The value is not repeated in the error, as it may be a key in the wrong place.
fn is_address(settings: &Node, path: &[&str]) -> Result<(), ConfigError> {
    let Some(node) = settings.get(path).filter(|node| !node.is_null()) else { return Ok(()) };
    let address = node.text().and_then(|text| url::Url::parse(text).ok());
    if address.is_some_and(|address| matches!(address.scheme(), "http" | "https")) {
        return Ok(());
    }
    Err(node.error(path.join("."), "expected a URL that starts with http:// or https://"))
}
