//! Where a job stands. A new worker folds the stored tape, and a running one adds what it records,
//! so both come to the same next move. This gives each entry to the parts that it concerns.

use super::{CallStage, Child, Exposure, Fold, PromptSoFar, SeenFiles, Tape, TapeEntry, Tries};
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

    pub(super) fn with(mut self, entries: impl Iterator<Item = TapeEntry>) -> Self {
        for entry in entries {
            self.add(entry);
        }
        self
    }

    pub fn add(&mut self, entry: TapeEntry) {
        self.exposure.add(&entry);
        // The operator can speak at any moment, and that is no move of the job.
        if entry.words().is_none() {
            self.is_revived = matches!(entry, TapeEntry::Revived);
            if !self.is_revived {
                self.fold.repeats.move_on();
            }
        }
        // What follows a reply's calls belongs to them. All else is the job's own doing.
        let is_for_call = !self.fold.calls().is_empty();
        match entry {
            TapeEntry::Said { text } | TapeEntry::ResultReplaced { text } => {
                self.fold.add_words(text);
            }
            TapeEntry::Opened(opened) => self.prompt.open(*opened),
            TapeEntry::Told(mut told) => {
                self.fold.add_told(told.heard);
                self.tries.add_told(&told);
                for version in std::mem::take(&mut told.versions) {
                    self.files.see(version);
                }
                self.prompt.add_told(*told);
            }
            TapeEntry::Compacted { messages, versions, .. } => {
                self.files.inherit(versions);
                self.prompt.compact(messages);
            }
            TapeEntry::Reply { purpose: Purpose::Reply | Purpose::Step, reply } => {
                let is_of_use = self.fold.add_reply(&reply);
                self.prompt.add_reply(reply, is_of_use);
                self.tries.add_reply();
            }
            TapeEntry::Reply { purpose: Purpose::Summary, reply } => {
                self.prompt.add_summary(*reply);
            }
            TapeEntry::Reply { purpose, reply } => self.routing.push((purpose, *reply)),
            TapeEntry::Intent { tool, action, side_effects, .. } if is_for_call => {
                self.fold.set_stage(CallStage::Begun { tool, action, side_effects });
            }
            TapeEntry::Intent { tool, action, side_effects, .. } => {
                self.tries.begin(CallStage::Begun { tool, action, side_effects });
            }
            TapeEntry::Answer(answer) if is_for_call => {
                self.fold.set_stage(CallStage::Answered(answer));
            }
            TapeEntry::Answer(answer) => self.tries.add_answer(answer),
            TapeEntry::Result { result, .. } => self.add_result(result),
            TapeEntry::Conflict { files } => self.tries.add_conflict(files),
            TapeEntry::Child { child, result } if is_for_call => self.fold.add_child(child, result),
            TapeEntry::Child { child, result } => self.children.push((child, result)),
            TapeEntry::Posted => {
                self.posted += 1;
                self.fold.mark_posted();
            }
            TapeEntry::Remembered => self.remembered += 1,
            TapeEntry::Revived => {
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
