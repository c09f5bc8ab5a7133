//! Where a job stands. A new worker folds the stored tape, and a running one adds what it records,
//! so both come to the same next move. This gives each entry to the parts that it concerns.

use super::{Child, Entry, Exposure, Fold, PromptSoFar, SeenFiles, Stage, Tape, Tries};
use reyn_protocol::{ModelReply, Purpose, ToolCall, ToolResult};

#[derive(Debug, Clone, Default)]
pub struct JobProgress {
    pub fold: Fold,
    pub prompt: PromptSoFar,
    pub files: SeenFiles,
    pub tries: Tries,
    /// A worker adds what came before the tape.
    pub exposure: Exposure,
    routing: Vec<(Purpose, ModelReply)>,
    /// The work that the job handed on as a whole, and not for a tool call.
    pub children: Vec<(Child, Option<ToolResult>)>,
    /// Whether the last thing to happen is that the operator told the job to go on.
    pub is_revived: bool,
    /// How many lines the job has posted to the chat. Format 1 counts those on memories here too.
    pub posted: usize,
    /// How many lines on memories it has posted.
    pub remembered: usize,
}

impl JobProgress {
    pub fn of(tape: &Tape) -> Self {
        Self::default().with(tape.entries().iter().cloned())
    }

    /// Of a job that makes this one call, which no model asked for.
    pub fn of_call(call: ToolCall, tape: &Tape) -> Self {
        Self { fold: Fold::of_call(call), ..Self::default() }.with(tape.entries().iter().cloned())
    }

    pub(super) fn with(mut self, entries: impl Iterator<Item = Entry>) -> Self {
        for entry in entries {
            self.add(entry);
        }
        self
    }

    pub fn add(&mut self, entry: Entry) {
        self.exposure.add(&entry);
        // The operator can speak at any moment, and that is no move of the job.
        if entry.words().is_none() {
            self.is_revived = matches!(entry, Entry::Revived);
            if !self.is_revived {
                self.fold.repeats.move_on();
            }
        }
        // What follows a reply's calls belongs to them. All else is the job's own doing.
        let is_for_call = !self.fold.calls().is_empty();
        match entry {
            Entry::Said { text } | Entry::ResultReplaced { text } => self.fold.add_words(text),
            Entry::Opened(opened) => self.prompt.open(*opened),
            Entry::Told(mut told) => {
                self.fold.add_told(told.heard);
                self.tries.add_told(&told);
                for version in std::mem::take(&mut told.versions) {
                    self.files.see(version);
                }
                self.prompt.add_told(*told);
            }
            Entry::Compacted { messages, versions, .. } => {
                self.files.inherit(versions);
                self.prompt.compact(messages);
            }
            Entry::Reply { purpose: Purpose::Reply | Purpose::Step, reply } => {
                let is_of_use = self.fold.add_reply(&reply);
                self.prompt.add_reply(reply, is_of_use);
                self.tries.add_reply();
            }
            Entry::Reply { purpose: Purpose::Summary, reply } => self.prompt.add_summary(*reply),
            Entry::Reply { purpose, reply } => self.routing.push((purpose, *reply)),
            Entry::Intent { tool, action, side_effects, .. } if is_for_call => {
                self.fold.set_stage(Stage::Begun { tool, action, side_effects });
            }
            Entry::Intent { tool, action, side_effects, .. } => {
                self.tries.begin(Stage::Begun { tool, action, side_effects });
            }
            Entry::Answer(answer) if is_for_call => self.fold.set_stage(Stage::Answered(answer)),
            Entry::Answer(answer) => self.tries.add_answer(answer),
            Entry::Result { result, .. } => self.add_result(result),
            Entry::Conflict { files } => self.tries.add_conflict(files),
            Entry::Child { child, result } if is_for_call => self.fold.add_child(child, result),
            Entry::Child { child, result } => self.children.push((child, result)),
            Entry::Posted => {
                self.posted += 1;
                self.fold.mark_posted();
            }
            Entry::Remembered => self.remembered += 1,
            Entry::Revived => {
                self.fold.revive();
                self.tries.revive();
            }
        }
    }

    fn add_result(&mut self, mut result: ToolResult) {
        let Some(answered) = self.fold.add_result(&result) else {
            return self.tries.add_result(result);
        };
        if let Some(version) = result.version.take() {
            self.files.add_result(&answered.call, version);
        }
        if self.fold.calls().is_empty() {
            self.files.end_round();
        }
        self.prompt.add_result(answered, result);
    }

    /// The replies that the router has had for `purpose`.
    pub fn routing(&self, purpose: Purpose) -> impl Iterator<Item = &ModelReply> {
        self.routing.iter().filter(move |(own, _)| *own == purpose).map(|(_, reply)| reply)
    }
}
