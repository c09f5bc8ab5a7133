//! The first phase: what kind of message is this? It sees no skills, which would draw greetings to
//! them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::json;

use super::prompt::Prompt;
use super::{Caller, Routed, Router, schema};
use crate::protocol::{Intent, Purpose};
use crate::ranking::Ranking;

const CLASSIFY: Prompt = Prompt {
    name: "classify",
    purpose: Purpose::Classify,
    file: include_str!("../../../assets/prompts/classify.md"),
};
const EXAMPLES: &str = include_str!("../../../assets/prompts/classify-examples.yaml");
const EXAMPLES_SHOWN: usize = 4;
const MESSAGE_BYTES: usize = 1500;

#[derive(Debug, Deserialize)]
pub struct Label {
    pub intent: Intent,
    pub confidence: f64,
    #[serde(default)]
    pub memory: MemoryWish,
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

impl<C: Caller> Router<'_, C> {
    pub(super) async fn classify(&mut self) -> Routed<Label, C> {
        let (earlier, message) = (self.request.earlier(), self.request.message(MESSAGE_BYTES));
        let question = format!("{earlier}{}Message: {message}", examples_like(&message));
        let schema = schema::object([
            ("intent", schema::one_of(Intent::ALL.map(Intent::name))),
            ("confidence", json!({"type": "number"})),
            ("memory", schema::one_of(["none", "save", "forget"])),
        ]);
        let mut label = self.ask(&CLASSIFY, &question, schema, check).await?;
        if label.confidence < self.settings.router.min_confidence {
            label.intent = Intent::Clarification;
        }
        Ok(label)
    }
}

/// A small model tells intents apart far better beside a few similar messages, and these cost
/// fewer tokens than a prompt with examples of everything.
fn examples_like(message: &str) -> String {
    static BANK: LazyLock<(Vec<String>, Ranking)> = LazyLock::new(|| {
        let by_intent: BTreeMap<Intent, Vec<String>> =
            serde_yaml::from_str(EXAMPLES).expect("the examples are valid");
        let all = || {
            by_intent.iter().flat_map(|(intent, messages)| {
                messages.iter().map(move |message| (message, intent))
            })
        };
        let lines = all().map(|(message, intent)| format!("\"{message}\": {}\n", intent.name()));
        (lines.collect(), Ranking::new(all().map(|(message, _)| message.clone())))
    });
    let (lines, ranking) = &*BANK;
    ranking.matches(message).into_iter().take(EXAMPLES_SHOWN).map(|at| lines[at].as_str()).collect()
}

fn check(label: Label) -> Result<Label, String> {
    if (0.0..=1.0).contains(&label.confidence) {
        return Ok(label);
    }
    Err(format!("confidence must be from 0 to 1, not {}", label.confidence))
}
