//! The next move of a job's loop of model calls and tool calls.

use std::collections::{BTreeSet, VecDeque};

use super::Child;
use super::repeats::Repeats;
use reyn_protocol::text::one_line;
use reyn_protocol::{Answer, EngineTool, Finish, ModelReply, Text, ToolCall, ToolResult};

const REFUSED: &str =
    "the model refused, or the provider withheld the reply with its content filter";

/// The settings that stop a loop.
#[derive(Debug, Clone, Copy)]
pub struct LoopLimits {
    pub max_rounds: usize,
    pub max_repeats: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub enum NextMove {
    Model,
    Tool(ToolCall, CallStage),
    Halt(Halt),
    Done(Text),
}

/// How far a tool call has got.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum CallStage {
    #[default]
    New,
    /// It began, and has no result.
    Begun {
        tool: String,
        action: Text,
        side_effects: bool,
    },
    Answered(Answer),
    /// It was handed to a plan or a peer, which may have answered.
    Handed(Child, Option<ToolResult>),
}

/// Why the loop cannot go on until the operator revives it.
#[derive(Debug, Clone, PartialEq)]
pub enum Halt {
    BadReply(String),
    GaveUp(Text),
    Repeated(ToolCall),
    OutOfRounds(usize),
}

#[derive(Debug, Clone, Default)]
pub struct Fold {
    /// All that the operator has said to the job while it worked.
    said: Vec<Text>,
    /// How many of those the model has been given.
    heard: usize,
    /// The last reply's calls that have no result. `stage` is that of the first.
    calls: VecDeque<ToolCall>,
    stage: CallStage,
    /// The children of `calls`, in their order.
    handed: VecDeque<(Child, Option<ToolResult>)>,
    /// The last reply's calls that have a result.
    round: Vec<(ToolCall, ToolResult)>,
    unposted: Option<Text>,
    /// How the loop ends once no call is left.
    ending: Option<Result<Text, Halt>>,
    used: BTreeSet<String>,
    rounds: usize,
    pub(super) repeats: Repeats,
}

/// The call that a result belongs to.
pub(super) struct AnsweredCall {
    pub call: ToolCall,
    /// The calls that came after `give_up` in the same reply.
    pub not_run: Vec<ToolCall>,
}

impl Fold {
    pub(super) fn of_call(call: ToolCall) -> Self {
        Self { calls: [call].into(), ..Self::default() }
    }

    pub fn next(&self, rules: LoopLimits) -> NextMove {
        if let Some(call) = self.repeats.latest_if_made(rules.max_repeats) {
            return NextMove::Halt(Halt::Repeated(call.clone()));
        }
        if let Some(call) = self.calls.front() {
            let stage = match self.handed.front() {
                Some((child, result)) => CallStage::Handed(child.clone(), result.clone()),
                None => self.stage.clone(),
            };
            return NextMove::Tool(call.clone(), stage);
        }
        match &self.ending {
            _ if !self.unread().is_empty() => NextMove::Model,
            Some(Ok(text)) => NextMove::Done(text.clone()),
            Some(Err(halt)) => NextMove::Halt(halt.clone()),
            None if self.rounds >= rules.max_rounds => {
                NextMove::Halt(Halt::OutOfRounds(self.rounds))
            }
            None => NextMove::Model,
        }
    }

    pub(super) fn add_words(&mut self, words: Text) {
        self.said.push(words);
    }

    /// The model has been told something, with so many of the operator's messages.
    pub(super) fn add_told(&mut self, heard: usize) {
        if heard > 0 {
            self.heard = self.said.len().min(self.heard + heard);
            self.round.clear();
            self.rounds = 0;
        }
        self.ending = None;
    }

    /// Gives whether the reply is of use, and so stays in the prompt.
    pub(super) fn add_reply(&mut self, reply: &ModelReply) -> bool {
        self.calls.clear();
        self.handed.clear();
        self.round.clear();
        self.stage = CallStage::New;
        self.unposted = None;
        if let Some(fault) = fault_of(reply) {
            self.ending = Some(Err(Halt::BadReply(fault)));
            return false;
        }
        if reply.tool_calls.is_empty() {
            self.ending = Some(Ok(reply.text.clone()));
        } else {
            self.ending = None;
            self.calls.extend(reply.tool_calls.iter().cloned());
            if !reply.text.trim().is_empty() {
                self.unposted = Some(reply.text.clone());
            }
        }
        true
    }

    pub(super) fn set_stage(&mut self, stage: CallStage) {
        self.stage = stage;
    }

    pub(super) fn add_child(&mut self, child: Child, result: Option<ToolResult>) {
        self.handed.push_back((child, result));
    }

    /// `None` if no call waits for a result.
    pub(super) fn add_result(&mut self, result: &ToolResult) -> Option<AnsweredCall> {
        let call = self.calls.pop_front()?;
        self.handed.pop_front();
        let mut not_run = Vec::new();
        // The action of a `give_up` is its reason.
        if let CallStage::Begun { tool, action, .. } = std::mem::take(&mut self.stage)
            && tool == EngineTool::GiveUp
        {
            self.ending = Some(Err(Halt::GaveUp(action)));
            not_run.extend(self.calls.drain(..));
        }
        if !result.is_error {
            self.used.insert(call.name.clone());
        }
        if self.calls.is_empty() {
            self.rounds += 1;
        }
        self.repeats.add(&call, result);
        self.round.push((call.clone(), result.clone()));
        Some(AnsweredCall { call, not_run })
    }

    pub(super) fn mark_posted(&mut self) {
        self.unposted = None;
    }

    pub(super) fn revive(&mut self) {
        self.ending.take_if(|ending| ending.is_err());
        self.rounds = 0;
        self.repeats.forgive_latest();
    }

    pub fn said(&self) -> &[Text] {
        &self.said
    }

    pub fn unread(&self) -> &[Text] {
        &self.said[self.heard..]
    }

    /// The last reply's calls that have no result.
    pub fn calls(&self) -> &VecDeque<ToolCall> {
        &self.calls
    }

    /// The last reply's calls that have one, unless the operator has been heard since.
    pub fn round(&self) -> &[(ToolCall, ToolResult)] {
        &self.round
    }

    /// What the last reply said beside its calls, if that is not in the chat yet.
    pub fn unposted(&self) -> Option<&Text> {
        self.unposted.as_ref()
    }

    /// Whether a call of this tool has succeeded.
    pub fn has_used(&self, tool: &str) -> bool {
        self.used.contains(tool)
    }

    /// Whether any call has had a result.
    pub fn has_results(&self) -> bool {
        !self.repeats.is_empty()
    }
}

fn fault_of(reply: &ModelReply) -> Option<String> {
    let has_text = !reply.text.trim().is_empty();
    Some(match reply.finish {
        Finish::Length => "the model ran out of output tokens, so its reply is truncated".into(),
        Finish::Filtered if has_text => format!("{REFUSED}: {}", one_line(&reply.text, 300)),
        Finish::Filtered => REFUSED.into(),
        Finish::Stop if has_text || !reply.tool_calls.is_empty() => return None,
        Finish::Stop => "the model returned an empty reply".into(),
    })
}
