//! What is asked of a model, in no provider's format.

use serde::Serialize;
use serde_json::Value;

pub use crate::protocol::Message;

#[derive(Debug, Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
pub struct Request {
    /// A class or `provider/name`; `None` is the default model.
    pub model: Option<String>,
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    /// Asks for JSON of this shape. Only local models take it together with `tools`.
    pub schema: Option<Schema>,
    /// The reply restates what the prompt holds, so variety can only lose some of it.
    pub restates: bool,
    /// The model is small, and has called no tool for this message yet.
    pub asks_for_first_call: bool,
    /// The caller keeps it within the context, by the server's own counts. It is shortened only if
    /// the server refuses it.
    pub is_measured: bool,
    /// A person is waiting, so it goes before steps where calls have to queue.
    pub urgent: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema without references.
    pub parameters: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Schema {
    pub name: &'static str,
    /// For hosted models, in the strict subset: every property required, and no others allowed.
    pub schema: Value,
}

impl Request {
    /// Whether the model chooses or restates something, and does not write freely.
    pub(super) fn wants_steadiness(&self) -> bool {
        self.restates || self.schema.is_some() || !self.tools.is_empty()
    }
}
