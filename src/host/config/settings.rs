//! The keys of `reyn.yaml`. Their defaults are in `assets/defaults.yaml`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::McpServer;
use reyn_protocol::{Api, Language, Tier};

#[derive(Debug, Clone, Deserialize)]
pub struct Settings {
    /// A class, or `provider/name`.
    pub model: String,
    pub models: BTreeMap<String, ModelSettings>,
    pub catalogue: CatalogueSettings,
    pub output_language: Option<String>,
    pub router: RouterSettings,
    pub chat: ChatSettings,
    pub plan: PlanSettings,
    pub plan_resume: PlanResume,
    pub multi_agent: MultiAgent,
    pub permissions: super::Permissions,
    pub sandbox: super::Sandbox,
    pub limits: LimitSettings,
    pub shell: ShellSettings,
    pub undo: UndoSettings,
    pub isolate: Isolate,
    pub runners: BTreeMap<String, super::Runner>,
    pub web: Web,
    pub mcp: Mcp,
    pub console: Console,
    pub engine: EngineSettings,
    pub notify: Notify,
    /// Action name to keys.
    pub keys: BTreeMap<String, Vec<String>>,
}

impl Settings {
    pub fn language(&self) -> Language {
        Language::of(self.output_language.as_deref())
    }
}

/// Written as a mapping, or as just the `model` string.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ModelSettings {
    /// `provider/name`, or a bare name with `api_base`.
    pub model: String,
    pub api_base: Option<String>,
    pub api_key: Option<String>,
    pub api: Option<Api>,
    pub headers: BTreeMap<String, String>,
    /// In tokens.
    pub context: Option<usize>,
    pub price: Option<Price>,
    pub tier: Option<Tier>,
    pub reasoning: Option<Reasoning>,
    /// The kinds of file that it takes.
    pub media: Option<Vec<MediaKind>>,
    /// The class or model that answers while this one is down or out of quota.
    pub fallback: Option<String>,
    /// Added to each request as they are.
    pub params: Map<String, Value>,
}

/// Dollars per million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached_input: Option<f64>,
    pub cache_write: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reasoning {
    None,
    Low,
    Medium,
    High,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MediaKind {
    Image,
    Pdf,
}

#[derive(Debug, Clone, Deserialize)]
pub struct CatalogueSettings {
    pub url: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct RouterSettings {
    pub min_confidence: f64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct ChatSettings {
    pub compaction: Compaction,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Compaction {
    pub head_size: usize,
    pub tail_size: usize,
}

#[derive(Debug, Clone, Deserialize)]
pub struct PlanSettings {
    pub max_steps: usize,
    pub max_parallel_steps: usize,
    step_max_turns: Option<usize>,
    pub trial_over: usize,
    pub review: bool,
}

impl PlanSettings {
    pub fn max_turns(&self, tier: Tier) -> usize {
        self.step_max_turns.unwrap_or(if tier == Tier::Small { 25 } else { 200 })
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct PlanResume {
    pub default: ResumePolicy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResumePolicy {
    RetryPending,
    Discard,
}

#[derive(Debug, Clone, Deserialize)]
pub struct MultiAgent {
    pub max_hop_depth: u32,
    pub chain_timeout_seconds: f64,
}

/// `null` lifts a token or dollar limit. Times are in seconds.
#[derive(Debug, Clone, Deserialize)]
pub struct LimitSettings {
    pub llm: LlmLimits,
    pub plan_tokens: Option<u64>,
    pub plan_dollars: Option<f64>,
    pub day_tokens: Option<u64>,
    pub day_dollars: Option<f64>,
    pub repeated_calls: usize,
    /// In bytes.
    pub tool_output: usize,
    pub shell_timeout: f64,
    pub web_timeout: f64,
    pub mcp_timeout: f64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct LlmLimits {
    /// The longest silence, in seconds, before a call is given up and tried again.
    pub timeout: f64,
    /// Where it is set, it ends an outage too.
    pub max_retries: Option<usize>,
    /// How long an outage is waited out, in seconds.
    pub outage: f64,
}

impl LlmLimits {
    /// For a fault that is no outage.
    pub fn retries(&self) -> usize {
        self.max_retries.unwrap_or(3)
    }

    pub fn silence(&self) -> std::time::Duration {
        std::time::Duration::from_secs_f64(self.timeout)
    }

    pub fn outage(&self) -> std::time::Duration {
        std::time::Duration::from_secs_f64(self.outage)
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct ShellSettings {
    /// Variables that commands get as they are, though reyn would hide or replace them.
    pub pass_env: Vec<String>,
}

/// How much is tracked of what commands change. Sizes are in bytes.
#[derive(Debug, Clone, Deserialize)]
pub struct UndoSettings {
    pub max_file: u64,
    pub max_files: usize,
    pub max_total: u64,
    /// More files and folders that a build makes again: names, or paths from the project's root.
    pub caches: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Isolate {
    /// The ignored folders that copies share with the project: names, or paths from its root.
    pub share: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Web {
    pub allow_hosts: Vec<String>,
    pub search: SearchSettings,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct SearchSettings {
    pub backend: Option<SearchBackend>,
    pub api_key: Option<String>,
    pub url: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SearchBackend {
    Tavily,
    Brave,
    Searxng,
    Wikipedia,
}

/// `mcp.servers`, joined with the user's `mcp.json` and the project's `.mcp.json`.
#[derive(Debug, Clone, Deserialize)]
pub struct Mcp {
    pub servers: BTreeMap<String, McpServer>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Console {
    pub mouse: bool,
    pub notify: bool,
}

#[derive(Debug, Clone, Deserialize)]
pub struct EngineSettings {
    pub idle_seconds: f64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Notify {
    /// One line for the shell, or a program and its arguments.
    pub command: Option<Vec<String>>,
}
