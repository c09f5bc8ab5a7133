//! Where a job stands. A new worker folds the stored tape, and a running one adds what it records,
//! so both come to the same next move.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::Value;

use super::sight::Sight;
use super::{Child, Entry, Exposure, Tape};
use reyn_protocol::text::one_line;
use reyn_protocol::{
    Answer, Choice, FileVersion, Finish, Known, Message, ModelReply, Opened, Purpose, Text, Told,
    ToolCall, ToolResult,
};

/// The tool with which a step fails itself. The action of its intent is the reason.
pub const GIVE_UP: &str = "give_up";
/// In place of a tool, on the result that says in which files a merge has met a conflict.
pub const MERGE: &str = "merge";
const REFUSED: &str =
    "the model refused, or the provider withheld the reply with its content filter";
const NOT_RUN: &str = "Error: it was not run, as it came after give_up.";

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

/// The same for calls with equal results that differ only in spacing or the order of arguments.
type Identity = u64;

/// How a step's result has fared with its own commands and its schema.
#[derive(Debug, Clone, Default)]
pub struct Trials {
    /// The results of `run` and `check` for the result in hand, in order.
    pub latest: Vec<ToolResult>,
    /// Those that have failed since the operator last let it go on.
    pub failures: Vec<Text>,
    /// The last of those, until the model has been told of it.
    pub untold: Option<Text>,
    /// How often in a row it has been sent back for its schema.
    pub corrections: usize,
    /// How often its merge has met a conflict.
    pub conflicts: usize,
    /// The files of the last one, until it has begun again.
    pub conflict: Option<Text>,
    /// The operator has said that its `run` took effect, so that may not start again unasked.
    pub is_vouched_for: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Fold {
    /// A worker adds what came before the tape.
    pub exposure: Exposure,
    opened: Option<Opened>,
    messages: Vec<Message>,
    is_compacted: bool,
    has_begun: bool,
    known: Known,
    sight: Sight,
    /// What the last reply has read again, while it has calls left.
    unseen: Vec<FileVersion>,
    said: Vec<Text>,
    /// How many of those the model has been given.
    heard: usize,
    requests: Vec<Text>,
    /// The last reply's calls that have no result. `stage` is that of the first.
    calls: VecDeque<ToolCall>,
    stage: Stage,
    /// The children of `calls`, in their order.
    handed: VecDeque<(Child, Option<ToolResult>)>,
    /// The last reply's calls that have a result.
    round: Vec<(ToolCall, ToolResult)>,
    unposted: Option<Text>,
    /// How the loop ends once no call is left.
    ending: Option<Result<Text, Halt>>,
    /// A summary that was paid for, and is in no compaction yet.
    summary: Option<Text>,
    used: BTreeSet<String>,
    trials: Trials,
    rounds: usize,
    /// How often each file has been changed in each way.
    writes: HashMap<Identity, usize>,
    /// How often each other call has been made since a file was changed in a new way.
    repeats: HashMap<Identity, usize>,
    /// The call whose result is the last move.
    latest: Option<(Identity, ToolCall)>,
    routing: Vec<(Purpose, ModelReply)>,
    children: Vec<(Child, Option<ToolResult>)>,
    is_revived: bool,
    posted: usize,
    remembered: usize,
}

impl Fold {
    pub fn of(tape: &Tape) -> Self {
        Self::default().with(tape.entries().iter().cloned())
    }

    /// Of a job that makes this one call, which no model asked for.
    pub fn of_call(call: ToolCall, tape: &Tape) -> Self {
        Self { calls: [call].into(), ..Self::default() }.with(tape.entries().iter().cloned())
    }

    pub(super) fn with(mut self, entries: impl Iterator<Item = Entry>) -> Self {
        entries.for_each(|entry| self.add(entry));
        self
    }

    pub fn add(&mut self, entry: Entry) {
        self.exposure.add(&entry);
        if let Entry::Said { text } = entry {
            return self.said.push(text);
        }
        let latest = self.latest.take();
        self.is_revived = matches!(entry, Entry::Revived);
        match entry {
            Entry::Said { .. } => {}
            Entry::Opened(opened) => self.opened = Some(opened.following(self.opened.as_ref())),
            Entry::Told(told) => self.told(*told),
            Entry::Compacted { messages, versions, .. } => {
                self.inherit(versions);
                (self.messages, self.is_compacted, self.summary) = (messages, true, None);
                self.known.clear();
            }
            Entry::Reply { purpose: Purpose::Reply | Purpose::Step, reply } => self.reply(reply),
            Entry::Reply { purpose: Purpose::Summary, reply } => {
                let is_whole = reply.finish == Finish::Stop && !reply.text.trim().is_empty();
                self.summary = is_whole.then_some(reply.text);
            }
            Entry::Reply { purpose, reply } => self.routing.push((purpose, *reply)),
            Entry::Intent { tool, action, side_effects, .. } => {
                (self.stage, self.trials.conflict) =
                    (Stage::Begun { tool, action, side_effects }, None);
            }
            Entry::Answer(answer) => {
                self.trials.is_vouched_for = answer.choice == Choice::Done && self.calls.is_empty();
                self.stage = Stage::Answered(answer);
            }
            Entry::Result { tool, result, .. } if self.calls.is_empty() && tool == MERGE => {
                let (conflicts, conflict) = (self.trials.conflicts + 1, Some(result.output));
                (self.trials, self.stage) =
                    (Trials { conflicts, conflict, ..Trials::default() }, Stage::New);
            }
            Entry::Result { result, .. } if self.calls.is_empty() => self.verdict(result),
            Entry::Result { result, .. } => self.result(result),
            Entry::Child { child, result } if self.calls.is_empty() => {
                self.children.push((child, result));
            }
            Entry::Child { child, result } => self.handed.push_back((child, result)),
            Entry::Posted => (self.posted, self.unposted) = (self.posted + 1, None),
            Entry::Remembered => self.remembered += 1,
            Entry::Revived => {
                self.ending.take_if(|ending| ending.is_err());
                self.trials.latest.pop_if(|last| last.is_error);
                (self.trials.failures, self.trials.corrections) = (Vec::new(), 0);
                (self.trials.conflicts, self.trials.is_vouched_for) = (0, false);
                if self.calls.is_empty() && matches!(self.stage, Stage::Answered(_)) {
                    self.stage = Stage::New;
                }
                self.rounds = 0;
                if let Some((identity, _)) = latest {
                    self.repeats.remove(&identity);
                    self.writes.entry(identity).and_modify(|count| *count = 0);
                }
            }
        }
    }

    fn told(&mut self, Told { recalled, text, parts, versions, known, heard, corrects }: Told) {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if heard > 0 || is_first {
            self.requests.push(text.clone());
        }
        if heard > 0 {
            self.heard = self.said.len().min(self.heard + heard);
            self.round.clear();
            self.trials = Trials::default();
            self.rounds = 0;
        }
        (self.ending, self.summary) = (None, None);
        self.trials.corrections += usize::from(corrects);
        (self.trials.untold, self.trials.conflict) = (None, None);
        let texts = [recalled, text].into_iter().filter(|text| !text.is_empty());
        self.messages.extend(texts.map(Message::User));
        self.messages.extend(parts.into_iter().map(Message::Media));
        self.known.extend(known);
        versions.into_iter().for_each(|version| self.sight.see(version));
    }

    fn reply(&mut self, reply: Box<ModelReply>) {
        (self.calls, self.handed, self.stage) = (VecDeque::new(), VecDeque::new(), Stage::New);
        (self.round, self.unposted, self.summary) = (Vec::new(), None, None);
        self.has_begun = true;
        self.trials.latest.clear();
        let has_text = !reply.text.trim().is_empty();
        let fault = match reply.finish {
            Finish::Length => {
                "the model ran out of output tokens, so its reply is truncated".into()
            }
            Finish::Filtered if has_text => format!("{REFUSED}: {}", one_line(&reply.text, 300)),
            Finish::Filtered => REFUSED.into(),
            Finish::Stop if reply.tool_calls.is_empty() && !has_text => {
                "the model returned an empty reply".into()
            }
            Finish::Stop => {
                self.calls.extend(reply.tool_calls.iter().cloned());
                self.ending = self.calls.is_empty().then_some(Ok(reply.text.clone()));
                self.unposted = (has_text && !self.calls.is_empty()).then(|| reply.text.clone());
                return self.messages.push(Message::Assistant(reply));
            }
        };
        self.ending = Some(Err(Halt::BadReply(fault)));
    }

    fn result(&mut self, result: ToolResult) {
        let Some(call) = self.calls.pop_front() else { return };
        self.handed.pop_front();
        if let Stage::Begun { tool, action, .. } = std::mem::take(&mut self.stage)
            && tool == GIVE_UP
        {
            self.ending = Some(Err(Halt::GaveUp(action)));
        }
        let ToolResult { output, is_error, parts, version, .. } = result.clone();
        let output = if is_error { format!("Error: {output}").into() } else { output };
        self.messages.push(Message::Tool { call_id: call.id.clone(), output });
        self.messages.extend(parts.into_iter().map(Message::Media));
        // The reply's other calls were written before the model saw what this one read.
        let whole = version.as_ref().filter(|own| own.part.is_none());
        self.unseen.retain(|read| whole.is_none_or(|own| own.path != read.path));
        match version {
            Some(read)
                if call.name == "read_file" && self.sight.versions.contains_key(&read.path) =>
            {
                self.unseen.push(read);
            }
            version => version.into_iter().for_each(|version| self.sight.see(version)),
        }
        if matches!(self.ending, Some(Err(Halt::GaveUp(_)))) {
            let not_run =
                |call: ToolCall| Message::Tool { call_id: call.id, output: NOT_RUN.into() };
            self.messages.extend(self.calls.drain(..).map(not_run));
        }
        if self.calls.is_empty() {
            std::mem::take(&mut self.unseen)
                .into_iter()
                .for_each(|version| self.sight.see(version));
        }
        self.used.extend((!is_error).then(|| call.name.clone()));
        self.rounds += usize::from(self.calls.is_empty());
        let identity = identity(&call, &result);
        if !is_error && matches!(&*call.name, "write_file" | "edit_file") {
            if !self.writes.contains_key(&identity) {
                self.repeats = HashMap::new();
            }
            *self.writes.entry(identity).or_default() += 1;
        } else {
            *self.repeats.entry(identity).or_default() += 1;
        }
        self.latest = Some((identity, call.clone()));
        self.round.push((call, result));
    }

    /// Of a command that the step runs itself.
    fn verdict(&mut self, result: ToolResult) {
        let trials = &mut self.trials;
        if trials.latest.last().is_some_and(|last| last.is_error) {
            trials.latest.clear();
        }
        trials.untold = result.is_error.then(|| result.output.clone());
        trials.failures.extend(trials.untold.clone());
        trials.latest.push(result);
        (trials.corrections, self.stage) = (0, Stage::New);
    }

    /// Takes in files that the model saw before this job's own tape began.
    pub fn inherit(&mut self, versions: impl IntoIterator<Item = FileVersion>) {
        self.sight.inherit(versions);
    }

    /// The next move of the loop of model calls and tool calls.
    pub fn next(&self, rules: Rules) -> Next {
        let is_repeated = |(identity, _): &&(_, _)| {
            let count = self.writes.get(identity).or(self.repeats.get(identity));
            count.is_some_and(|count| *count >= rules.max_repeats)
        };
        if let Some((_, call)) = self.latest.as_ref().filter(is_repeated) {
            return Next::Halt(Halt::Repeated(call.clone()));
        }
        match (self.calls.front(), &self.ending) {
            (Some(call), _) => {
                let handed = self.handed.front().cloned();
                let handed = handed.map(|(child, result)| Stage::Handed(child, result));
                Next::Tool(call.clone(), handed.unwrap_or_else(|| self.stage.clone()))
            }
            (None, _) if !self.unread().is_empty() => Next::Model,
            (None, Some(Ok(text))) => Next::Done(text.clone()),
            (None, Some(Err(halt))) => Next::Halt(halt.clone()),
            (None, None) if self.rounds >= rules.max_rounds => {
                Next::Halt(Halt::OutOfRounds(self.rounds))
            }
            (None, None) => Next::Model,
        }
    }

    pub fn opened(&self) -> Option<&Opened> {
        self.opened.as_ref()
    }

    /// What the model has said and been given in this job. Once [`Self::is_compacted`], they stand
    /// for what came before the job too.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Whether the model has been told anything, or has replied.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn is_compacted(&self) -> bool {
        self.is_compacted
    }

    /// What those messages have told it.
    pub fn known(&self) -> &Known {
        &self.known
    }

    /// The fingerprint of each file as the model last saw it, by its path.
    pub fn versions(&self) -> &Arc<BTreeMap<String, String>> {
        &self.sight.versions
    }

    pub fn seen(&self) -> Vec<FileVersion> {
        let versions = (*self.sight.versions).clone().into_iter();
        versions.map(|(path, fingerprint)| FileVersion { path, fingerprint, part: None }).collect()
    }

    /// All that the operator has said to the job while it worked.
    pub fn said(&self) -> &[Text] {
        &self.said
    }

    pub fn unread(&self) -> &[Text] {
        &self.said[self.heard..]
    }

    /// The messages that say what the job is to do, which no summary may stand in for.
    pub fn requests(&self) -> &[Text] {
        &self.requests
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

    pub fn trials(&self) -> &Trials {
        &self.trials
    }

    /// How far the step's own next command has got.
    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn summary(&self) -> Option<&Text> {
        self.summary.as_ref()
    }

    /// Whether a call of this tool has succeeded.
    pub fn has_used(&self, tool: &str) -> bool {
        self.used.contains(tool)
    }

    /// Whether any call has had a result.
    pub fn has_results(&self) -> bool {
        !(self.repeats.is_empty() && self.writes.is_empty())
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

    /// How many lines the job has posted to the chat. Format 1 counts those on memories here too.
    pub fn posted(&self) -> usize {
        self.posted
    }

    pub fn remembered(&self) -> usize {
        self.remembered
    }
}

fn identity(call: &ToolCall, result: &ToolResult) -> Identity {
    let arguments = serde_json::from_str(&call.arguments).map(|mut arguments: Value| {
        arguments.sort_all_objects();
        arguments.to_string()
    });
    let mut hasher = DefaultHasher::new();
    (&call.name, arguments.as_deref().unwrap_or(&call.arguments), &result.output).hash(&mut hasher);
    result.parts.iter().for_each(|part| part.data.hash(&mut hasher));
    hasher.finish()
}
