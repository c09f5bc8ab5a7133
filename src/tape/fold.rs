//! Where a job stands. A new worker folds the stored tape, and a running one adds what it records,
//! so both come to the same next move.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;

use super::{Child, Entry, Tape};
use crate::protocol::{
    Answer, FileVersion, Finish, Message, ModelReply, Purpose, Text, ToolCall, ToolResult,
};

/// The settings that stop a loop.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub max_rounds: usize,
    pub max_repeats: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Next {
    Model,
    Tool(ToolCall, Stage),
    Halt(Halt),
    Done(Text),
}

/// How far a tool call has got.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Stage {
    #[default]
    New,
    /// It began, and has no result.
    Begun {
        tool: String,
        action: Text,
        side_effects: bool,
    },
    Answered(Answer),
    /// It was handed to a skill, which may have answered.
    Handed(Option<ToolResult>),
}

/// Why the loop cannot go on until the operator revives it.
#[derive(Debug, Clone, PartialEq)]
pub enum Halt {
    BadReply(&'static str),
    Repeated(ToolCall),
    OutOfRounds(usize),
}

/// The same for calls that differ only in spacing or the order of their arguments.
type Identity = (String, String);

#[derive(Debug, Clone, Default)]
pub struct Fold {
    messages: Vec<Message>,
    /// The last reply's calls that have no result. `stage` is that of the first.
    calls: VecDeque<ToolCall>,
    stage: Stage,
    /// The last reply, if it made no call: its text, or what is wrong with it.
    ending: Option<Result<Text, &'static str>>,
    rounds: usize,
    repeats: HashMap<Identity, usize>,
    /// The call whose result is the last entry.
    latest: Option<(Identity, ToolCall)>,
    routing: Vec<(Purpose, ModelReply)>,
    children: Vec<(Child, Option<ToolResult>)>,
    is_revived: bool,
    posted: usize,
    versions: Arc<BTreeMap<String, String>>,
}

impl Fold {
    pub fn of(tape: &Tape) -> Self {
        let mut fold = Self::default();
        tape.entries().iter().cloned().for_each(|entry| fold.add(entry));
        fold
    }

    pub fn add(&mut self, entry: Entry) {
        let latest = self.latest.take();
        self.is_revived = matches!(entry, Entry::Revived);
        match entry {
            Entry::Reply { purpose: Purpose::Reply | Purpose::Step, reply } => self.reply(reply),
            Entry::Reply { purpose, reply } => self.routing.push((purpose, *reply)),
            Entry::Intent { tool, action, side_effects, .. } => {
                self.stage = Stage::Begun { tool, action, side_effects };
            }
            Entry::Answer(answer) => self.stage = Stage::Answered(answer),
            Entry::Result { result, .. } => self.result(result),
            Entry::Child { child, result } if self.calls.is_empty() => {
                self.children.push((child, result));
            }
            Entry::Child { result, .. } => self.stage = Stage::Handed(result),
            Entry::Posted => self.posted += 1,
            Entry::Revived => {
                self.ending.take_if(|ending| ending.is_err());
                self.rounds = 0;
                if let Some((identity, _)) = latest {
                    self.repeats.remove(&identity);
                }
            }
        }
    }

    fn reply(&mut self, reply: Box<ModelReply>) {
        (self.calls, self.stage) = (VecDeque::new(), Stage::New);
        self.ending = match reply.finish {
            Finish::Length => {
                Some(Err("the model ran out of output tokens, so its reply is truncated"))
            }
            Finish::Filtered => {
                Some(Err("the provider withheld the reply with its content filter"))
            }
            Finish::Stop if !reply.tool_calls.is_empty() => {
                self.calls.extend(reply.tool_calls.iter().cloned());
                self.messages.push(Message::Assistant(reply));
                None
            }
            Finish::Stop if reply.text.trim().is_empty() => {
                Some(Err("the model returned an empty reply"))
            }
            Finish::Stop => Some(Ok(reply.text)),
        };
    }

    fn result(&mut self, ToolResult { output, is_error, parts, version }: ToolResult) {
        if let Some(FileVersion { path, fingerprint }) = version {
            Arc::make_mut(&mut self.versions).insert(path, fingerprint);
        }
        let Some(call) = self.calls.pop_front() else { return };
        let output = if is_error { format!("Error: {output}").into() } else { output };
        self.messages.push(Message::Tool { call_id: call.id.clone(), output });
        self.messages.extend(parts.into_iter().map(Message::Media));
        self.stage = Stage::New;
        self.rounds += usize::from(self.calls.is_empty());
        let identity = identity(&call);
        *self.repeats.entry(identity.clone()).or_default() += 1;
        self.latest = Some((identity, call));
    }

    /// The next move of the loop of model calls and tool calls.
    pub fn next(&self, rules: Rules) -> Next {
        let is_repeated = |(identity, _): &&(_, _)| self.repeats[identity] >= rules.max_repeats;
        if let Some((_, call)) = self.latest.as_ref().filter(is_repeated) {
            return Next::Halt(Halt::Repeated(call.clone()));
        }
        match (self.calls.front(), &self.ending) {
            (Some(call), _) => Next::Tool(call.clone(), self.stage.clone()),
            (None, Some(Ok(text))) => Next::Done(text.clone()),
            (None, Some(Err(fault))) => Next::Halt(Halt::BadReply(fault)),
            (None, None) if self.rounds >= rules.max_rounds => {
                Next::Halt(Halt::OutOfRounds(self.rounds))
            }
            (None, None) => Next::Model,
        }
    }

    /// What the model has said and been given since its opening prompt.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The replies that the router has had for `purpose`.
    pub fn routing(&self, purpose: Purpose) -> impl Iterator<Item = &ModelReply> {
        self.routing.iter().filter(move |(own, _)| *own == purpose).map(|(_, reply)| reply)
    }

    /// The work that the job handed on as a whole, and not for a tool call.
    pub fn children(&self) -> &[(Child, Option<ToolResult>)] {
        &self.children
    }

    /// Whether the last thing to happen is that the operator told the job to go on.
    pub fn is_revived(&self) -> bool {
        self.is_revived
    }

    /// The fingerprint of each file as the model last saw it, by its path.
    pub fn versions(&self) -> &Arc<BTreeMap<String, String>> {
        &self.versions
    }

    /// How many lines the job has posted to the chat.
    pub fn posted(&self) -> usize {
        self.posted
    }
}

fn identity(call: &ToolCall) -> Identity {
    let arguments = serde_json::from_str(&call.arguments).map(|mut arguments: Value| {
        arguments.sort_all_objects();
        arguments.to_string()
    });
    (call.name.clone(), arguments.unwrap_or_else(|_| call.arguments.to_string()))
}
