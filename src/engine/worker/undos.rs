//! Tells a job's model which of its changes the operator has undone.

use super::briefing::Section;
use super::dialogue::Dialogue;
use super::{Tracker, Worker};
use reyn_protocol::Job;
use reyn_workspace::{Author, Reversal, WorkSelection};

/// Older ones are not told again after a compaction.
const UNDOS_TOLD: usize = 10;

impl Worker {
    /// The undos of what this job's model may believe to be done. Those that stand come last.
    pub(super) async fn undos(&self, dialogue: &Dialogue) -> Vec<Section> {
        let first_known_attempt = dialogue.first_known_attempt;
        let has_past = self.turn.is_some() || self.progress.fold.has_results();
        if !has_past {
            return Vec::new();
        }
        let Some(Tracker { workspace, author }) = &self.line.tracker else { return Vec::new() };
        let is_own = |theirs: &Author| match &author.jobs[0] {
            job @ Job::Turn { .. } if author.conversation_id.is_none() => theirs.jobs.contains(job),
            Job::Turn { .. } => theirs.conversation_id == author.conversation_id,
            step @ Job::Step { .. } => theirs.jobs.iter().any(|job| {
                WorkSelection::of(step).includes(job)
                    && matches!(job, Job::Step { attempt, .. } if *attempt >= first_known_attempt)
            }),
        };
        let all = workspace.reversals().await;
        let own: Vec<_> = all.iter().filter(|undo| undo.authors.iter().any(is_own)).collect();
        let key = |id: u64| format!("undo {id}");
        let mut due = Vec::new();
        for (at, &undo) in own.iter().enumerate() {
            let was_told = dialogue.knows(&self.progress, &key(undo.id)).is_some();
            let later = &own[at + 1..];
            let is_outdated =
                || undo.is_redone && later.iter().any(|it| it.authors == undo.authors);
            if was_told || (later.len() < UNDOS_TOLD && !is_outdated()) {
                due.push(undo);
            }
        }
        due.sort_by_key(|undo| !undo.is_redone);
        let section = |Reversal { id, is_redone, summary, .. }: &Reversal| {
            let effect =
                if *is_redone { "are in the files again" } else { "are no longer in the files" };
            let text = format!("The operator {summary}. The changes made until then {effect}.");
            Section::new(key(*id), "", text)
        };
        due.into_iter().map(section).collect()
    }
}
