//! One message of what a model is shown.

use super::media::Media;
use serde::{Deserialize, Serialize};

use super::{ModelReply, Text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    System(Text),
    User(Text),
    Assistant(Box<ModelReply>),
    Tool {
        call_id: String,
        output: Text,
    },
    /// It belongs to the last `User` or `Tool` message before it.
    Media(Media),
}

impl Message {
    /// An earlier answer, from the history or an example.
    pub fn assistant(text: impl Into<Text>) -> Self {
        Self::Assistant(Box::new(ModelReply { text: text.into(), ..ModelReply::default() }))
    }

    /// The texts that can be long.
    pub fn texts(&mut self) -> Vec<&mut Text> {
        match self {
            Self::System(text) | Self::User(text) | Self::Tool { output: text, .. } => vec![text],
            Self::Media(media) => vec![&mut media.data],
            Self::Assistant(reply) => reply.texts(),
        }
    }
}
