//! What the built-in model is asked, and what it needs from its caller.

use std::sync::Arc;

use serde_json::Value;

use reyn_protocol::{Message, Text, ToolCall};

/// Gives the call that some JSON holds, if it is of one of the tools.
pub type CallReader = Arc<dyn Fn(&str) -> Option<ToolCall> + Send + Sync>;

#[derive(Default)]
pub struct Request {
    pub messages: Vec<Message>,
    /// A message that holds one of these is never shortened.
    pub inputs: Vec<Text>,
    /// `None` if there are none.
    pub tools: Option<Tools>,
    pub schema: Option<Schema>,
    /// A person is waiting, so it goes first.
    pub urgent: bool,
    /// How many of the first messages are the same in every request with this schema.
    pub fixed: usize,
    /// The same question, in the form that the embedding model can answer.
    pub labelling: Option<Labelling>,
}

#[derive(Clone)]
pub struct Tools {
    /// A list, with the name, description and parameters of each.
    pub descriptions: Value,
    /// For each, the schema of its name and arguments.
    pub call_schemas: Vec<Value>,
    pub read_call: CallReader,
}

pub struct Schema {
    pub name: &'static str,
    pub schema: Value,
}

#[derive(Clone)]
pub struct Labelling {
    pub text: String,
    /// With a lower `confidence` in the answer, the language model is asked after all.
    pub least_confidence: f64,
}

impl Request {
    pub(super) fn holds_input(&self, text: &str) -> bool {
        self.inputs.iter().any(|input| !input.is_empty() && text.contains(&**input))
    }
}
