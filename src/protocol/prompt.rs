//! The recorded parts of a prompt. With them it reads the same in every later call, so that a
//! provider's cache holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FileVersion, Media, Text, Tier, text};

/// What a model has been told that can change: a fingerprint of each text, by its subject.
pub type KnownToModel = BTreeMap<String, String>;

/// What a job's calls begin with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenedPrompt {
    pub tier: Tier,
    pub model: String,
    /// A fingerprint of the tools on offer.
    pub tools: String,
    /// Those that were picked from more than a request should hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub picked: Vec<String>,
    /// A fingerprint of `opening`.
    pub key: String,
    /// Left out where the plan or the conversation has it already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opening: Option<Arc<Opening>>,
}

impl OpenedPrompt {
    /// With the opening of `earlier`, if that is the one that it leaves out.
    pub fn following(self, earlier: Option<&Self>) -> Self {
        let same = earlier.filter(|earlier| earlier.key == self.key);
        Self { opening: self.opening.or_else(|| same?.opening.clone()), ..self }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub system: Text,
    pub known: KnownToModel,
    /// What every step of a plan reads before its own part.
    #[serde(default)]
    pub lead: ToldMessage,
}

/// A message to the model, as it reads it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToldMessage {
    /// Memories, which come first. They are kept apart, so that they can be forgotten.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub recalled: Text,
    pub text: Text,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Media>,
    /// Of the files that it attaches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<FileVersion>,
    #[serde(skip_serializing_if = "KnownToModel::is_empty")]
    pub known: KnownToModel,
    /// How many of the operator's unread messages it holds.
    pub heard: usize,
    /// It sends back a result that does not fit its schema.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub corrects: bool,
}

/// What goes with work that is handed on, for its model alone: no title or chat line shows it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Background {
    /// The operator's own.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub words: Text,
    /// What they refer to, and what earlier work has found.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub context: Text,
    /// That of the job which hands it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposure: Option<Arc<ExposureRecord>>,
}

/// What a model had seen and been given, as far as `permissions.web: guarded` goes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ExposureRecord {
    /// Its files, or a command's output.
    pub has_seen_project: bool,
    /// Fingerprints of those that it may fetch unasked.
    pub addresses: BTreeSet<String>,
}

impl Background {
    pub fn is_empty(&self) -> bool {
        self.words.is_empty() && self.context.is_empty() && self.exposure.is_none()
    }

    /// For a plan that revises one which was started with `old`.
    pub fn revising(&self, old: &Self) -> Self {
        let first =
            text::titled("For the plan that this one revises, the operator said", &old.words);
        Self {
            context: text::paragraphs([&*old.context, &first, &self.context]).into(),
            exposure: old.exposure.clone(),
            ..self.clone()
        }
    }

    /// With `more` after its context.
    pub fn and(&self, more: &str) -> Self {
        Self { context: text::paragraphs([&*self.context, more]).into(), ..self.clone() }
    }
}
