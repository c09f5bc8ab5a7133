//! One message of what a model is shown.

use super::{ModelReply, Text};

#[derive(Debug, Clone)]
pub enum Message {
    System(Text),
    User(Text),
    Assistant(Box<ModelReply>),
    Tool { call_id: String, output: Text },
}

impl Message {
    /// An earlier answer, from the history or an example.
    pub fn assistant(text: impl Into<Text>) -> Self {
        Self::Assistant(Box::new(ModelReply { text: text.into(), ..ModelReply::default() }))
    }
}
