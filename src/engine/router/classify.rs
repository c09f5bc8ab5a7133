//! The first phase: what kind of message is this? It sees no skills, which would draw greetings to
//! them.

use serde::Deserialize;
use serde_json::json;

use super::prompt::Prompt;
use super::{ModelCaller, Routed, Router, schema};
use reyn_llm::Labelling;
use reyn_protocol::{Intent, Purpose, Tier};

const CLASSIFY: Prompt = Prompt {
    name: "classify",
    purpose: Purpose::Classify,
    file: include_str!("../assets/prompts/classify.md"),
};
const FOR_CAPABLE: Prompt =
    Prompt { file: include_str!("../assets/prompts/capable/classify.md"), ..CLASSIFY };
const MESSAGE_BYTES: usize = 1500;
/// A longer message is like none of the labelled examples.
const EXAMPLE_BYTES: usize = 400;
const CLEAR: f64 = 0.8;

#[derive(Debug, Deserialize)]
pub struct Label {
    pub intent: Intent,
    pub confidence: f64,
    #[serde(default)]
    pub memory: MemoryWish,
    /// How many steps the message lists. A small model overlooks them once it has seen the skills.
    #[serde(default)]
    pub steps: i64,
}

/// Only a flag, so that the many messages with nothing to remember cost no more tokens for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryWish {
    #[default]
    None,
    Save,
    Forget,
}

impl<C: ModelCaller> Router<'_, C> {
    pub(super) async fn classify(&mut self) -> Routed<Label, C> {
        let (earlier, message) = (self.request.earlier(), self.request.message(MESSAGE_BYTES));
        let question = format!("{earlier}Message: {message}");
        let labelling = (message.len() <= EXAMPLE_BYTES).then(|| Labelling {
            text: message.into(),
            // What is vague by itself may be clear from what came before.
            least_confidence: if earlier.is_empty() {
                0.0
            } else {
                CLEAR.max(self.settings.router.min_confidence)
            },
        });
        let schema = schema::object([
            // Never read. A small model that first says what the user does picks far better.
            ("user", schema::string()),
            ("intent", schema::one_of(Intent::ALL.map(Intent::name))),
            ("confidence", json!({"type": "number"})),
            ("memory", schema::one_of(["none", "save", "forget"])),
            ("steps", json!({"type": "integer"})),
        ]);
        let prompt = if self.request.labeller == Tier::Small { CLASSIFY } else { FOR_CAPABLE };
        let mut label = self
            .ask_until_valid(prompt.purpose, prompt.request(&question, schema, labelling), check)
            .await?;
        if self.request.from.is_some() {
            label.memory = MemoryWish::None;
        }
        if label.confidence < self.settings.router.min_confidence {
            label.intent = Intent::Clarification;
        }
        Ok(label)
    }
}

fn check(label: Label) -> Result<Label, String> {
    if (0.0..=1.0).contains(&label.confidence) {
        return Ok(label);
    }
    Err(format!("confidence must be from 0 to 1, not {}", label.confidence))
}
