//! Counts the calls that a model makes again with the same result, which shows that it is stuck.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use reyn_protocol::{Tool, ToolCall, ToolEffect, ToolResult};

/// The same for calls with equal results that differ only in spacing or the order of arguments.
type CallHash = u64;

#[derive(Debug, Clone, Default)]
pub struct Repeats {
    /// How often each file has been changed in each way.
    writes: HashMap<CallHash, usize>,
    /// How often each other call has been made since a file was changed in a new way.
    others: HashMap<CallHash, usize>,
    /// The call whose result is the job's last move.
    latest: Option<(CallHash, ToolCall)>,
}

impl Repeats {
    pub fn add(&mut self, call: &ToolCall, result: &ToolResult) {
        let hash = hash_of(call, result);
        if !result.is_error && Tool::has_effect(&call.name, ToolEffect::WritesFile) {
            if !self.writes.contains_key(&hash) {
                self.others = HashMap::new();
            }
            *self.writes.entry(hash).or_default() += 1;
        } else {
            *self.others.entry(hash).or_default() += 1;
        }
        self.latest = Some((hash, call.clone()));
    }

    /// The job has made a move that is no result.
    pub fn move_on(&mut self) {
        self.latest = None;
    }

    /// The operator has let the job go on, so the call that stopped it is counted afresh.
    pub fn forgive_latest(&mut self) {
        if let Some((hash, _)) = self.latest.take() {
            self.others.remove(&hash);
            self.writes.entry(hash).and_modify(|count| *count = 0);
        }
    }

    pub fn latest_if_made(&self, times: usize) -> Option<&ToolCall> {
        let (hash, call) = self.latest.as_ref()?;
        let count = self.writes.get(hash).or(self.others.get(hash))?;
        (*count >= times).then_some(call)
    }

    pub fn is_empty(&self) -> bool {
        self.others.is_empty() && self.writes.is_empty()
    }
}

fn hash_of(call: &ToolCall, result: &ToolResult) -> CallHash {
    let arguments = serde_json::from_str(&call.arguments).map(|mut arguments: Value| {
        arguments.sort_all_objects();
        arguments.to_string()
    });
    let mut hasher = DefaultHasher::new();
    (&call.name, arguments.as_deref().unwrap_or(&call.arguments), &result.output).hash(&mut hasher);
    for part in &result.parts {
        part.data.hash(&mut hasher);
    }
    hasher.finish()
}
