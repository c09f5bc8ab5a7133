//! What a job's model has been given and has said, from which its next prompt is made.

use super::fold::AnsweredCall;
use reyn_protocol::{
    Finish, KnownToModel, Message, ModelReply, OpenedPrompt, Text, ToldMessage, ToolResult,
};

const NOT_RUN: &str = "Error: it was not run, as it came after give_up.";

#[derive(Debug, Clone, Default)]
pub struct PromptSoFar {
    pub opened: Option<OpenedPrompt>,
    /// Once it `is_compacted`, they stand for what came before the job too.
    pub messages: Vec<Message>,
    pub is_compacted: bool,
    /// Whether the model has been told anything, or has replied.
    pub has_begun: bool,
    /// What those messages have told it.
    pub known: KnownToModel,
    /// The messages that say what the job is to do, which no summary may stand in for.
    pub requests: Vec<Text>,
    /// A summary that was paid for, and is in no compaction yet.
    pub summary: Option<Text>,
}

impl PromptSoFar {
    pub(super) fn open(&mut self, opened: OpenedPrompt) {
        self.opened = Some(opened.following(self.opened.as_ref()));
    }

    pub(super) fn add_told(&mut self, told: ToldMessage) {
        if told.heard > 0 || !self.has_begun {
            self.requests.push(told.text.clone());
        }
        self.has_begun = true;
        self.summary = None;
        for text in [told.recalled, told.text] {
            if !text.is_empty() {
                self.messages.push(Message::User(text));
            }
        }
        self.messages.extend(told.parts.into_iter().map(Message::Media));
        self.known.extend(told.known);
    }

    pub(super) fn add_reply(&mut self, reply: Box<ModelReply>, is_of_use: bool) {
        self.has_begun = true;
        self.summary = None;
        if is_of_use {
            self.messages.push(Message::Assistant(reply));
        }
    }

    pub(super) fn add_result(&mut self, answered: AnsweredCall, result: ToolResult) {
        let ToolResult { output, is_error, parts, .. } = result;
        let output = if is_error { format!("Error: {output}").into() } else { output };
        self.messages.push(Message::Tool { call_id: answered.call.id, output });
        self.messages.extend(parts.into_iter().map(Message::Media));
        for call in answered.not_run {
            self.messages.push(Message::Tool { call_id: call.id, output: NOT_RUN.into() });
        }
    }

    pub(super) fn add_summary(&mut self, reply: ModelReply) {
        let is_whole = reply.finish == Finish::Stop && !reply.text.trim().is_empty();
        self.summary = is_whole.then_some(reply.text);
    }

    pub(super) fn compact(&mut self, messages: Vec<Message>) {
        self.messages = messages;
        self.is_compacted = true;
        self.summary = None;
        self.known.clear();
    }
}
