//! What is asked of a model, in no provider's format.

use serde_json::Value;

pub use reyn_protocol::Message;
use reyn_protocol::ToolSpec;
use reyn_protocol::{Media, Text};

#[derive(Debug, Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
pub struct Request {
    /// A class or `provider/name`; `None` is the default model.
    pub model: Option<String>,
    pub messages: Vec<Message>,
    /// What the work is about. A system or user message that holds one of these is never shortened
    /// or left out: where they do not fit, the call fails.
    pub inputs: Vec<Text>,
    pub tools: Vec<ToolSpec>,
    /// Asks for JSON of this shape. Only local models take it together with `tools`.
    pub schema: Option<ReplySchema>,
    /// The reply restates what the prompt holds, so variety can only lose some of it.
    pub restates: bool,
    /// The model is small, and has called no tool for this message yet.
    pub asks_for_first_call: bool,
    /// The caller keeps it within the context, by the server's own counts. It is shortened only if
    /// the server refuses it.
    pub is_measured: bool,
    /// A person is waiting, so it goes before steps where calls have to queue.
    pub urgent: bool,
    /// How many of the first messages are reyn's own, and the same in every request with this schema.
    pub fixed: usize,
    /// The same question, in the form that the built-in embedding model can answer.
    pub labelling: Option<Labelling>,
}

/// Asks for classify's answer to the examples that a text is most like.
#[derive(Debug, Clone)]
pub struct Labelling {
    pub text: String,
    /// With a lower `confidence` in that answer, the language model is asked after all.
    pub least_confidence: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ReplySchema {
    pub name: &'static str,
    /// For hosted models, in the strict subset: every property required, and no others allowed.
    pub schema: Value,
}

impl Request {
    fn holds_input(&self, text: &str) -> bool {
        self.inputs.iter().any(|input| !input.is_empty() && text.contains(&**input))
    }

    /// The images and PDFs that go with its inputs. They are neither a tool's result nor part of an
    /// earlier exchange, and an answer without them would be to another question.
    pub(super) fn attached_files(&self) -> Vec<&Media> {
        let mut files = Vec::new();
        for input in self.inputs.iter().filter(|input| !input.is_empty()) {
            let holds_it = |message: &Message| matches!(message, Message::User(text) if text.contains(&**input));
            let Some(at) = self.messages.iter().rposition(holds_it) else { continue };
            for message in &self.messages[at + 1..] {
                let Message::Media(file) = message else { break };
                files.push(file);
            }
        }
        files
    }

    pub(super) fn is_input(&self, message: &Message) -> bool {
        matches!(message, Message::System(text) | Message::User(text) if self.holds_input(text))
    }

    /// Whether the model chooses or restates something, and does not write freely.
    pub(super) fn wants_steadiness(&self) -> bool {
        self.restates || self.schema.is_some() || !self.tools.is_empty()
    }
}
