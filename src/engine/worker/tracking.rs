//! A job's changes to files: recording them, and telling its model of those that were undone.

use super::briefing::Section;
use super::dialogue::Dialogue;
use super::step::CHECK;
use super::{Stop, Worker};
use reyn_host::threads::joined;
use reyn_protocol::{Job, ToolResult};
use reyn_tools::{ArmedCall, MCP_PREFIX, PreparedCall};
use reyn_workspace::{Author, DraftingTool, Reversal, TrackingLimits, WorkSelection, Workspace};

/// Older ones are not told again after a compaction.
const UNDOS_TOLD: usize = 10;

pub struct Tracker {
    pub workspace: Workspace,
    pub author: Author,
}

impl Worker {
    /// Runs a tool that has side effects. The `action` of a file tool is its path.
    pub(super) async fn run_tracked(
        &mut self,
        tool: &str,
        action: &str,
        armed: ArmedCall,
    ) -> Result<ToolResult, Stop> {
        let (sink, path) =
            (self.sink(true), matches!(tool, "write_file" | "edit_file").then_some(action));
        let run = async move { armed.run(&sink).await };
        if tool.starts_with(MCP_PREFIX) {
            return Ok(self.run_to_its_end(run).await);
        }
        if let Some(lease) = &self.lease {
            let unrecorded =
                |error| Stop::failed(format!("cannot record what it changed in its copy: {error}"));
            let tool = match path {
                Some(path) => DraftingTool::File(path.to_owned()),
                None if tool == CHECK => DraftingTool::Check,
                None => DraftingTool::Command,
            };
            return lease.drafting(tool, run).await.map_err(unrecorded);
        }
        let Some(Tracker { workspace, author }) = &self.line.tracker else { return Ok(run.await) };
        let (result, notices) = match path {
            Some(path) => workspace.writing(author.clone(), path, run).await,
            None => workspace.tracking(author.clone(), self.tracking_limits(), run).await,
        };
        self.notify(&notices);
        Ok(result)
    }

    /// A server cannot be made to stop, so its call goes on being tracked when the job is stopped,
    /// until it answers or times out. It acts on the project itself, also for isolated work.
    async fn run_to_its_end(
        &mut self,
        call: impl Future<Output = ToolResult> + Send + 'static,
    ) -> ToolResult {
        let Some(Tracker { workspace, author }) = &self.line.tracker else { return call.await };
        let (workspace, author, limits) =
            (workspace.clone(), author.clone(), self.tracking_limits());
        let tracked = tokio::spawn(async move { workspace.tracking(author, limits, call).await });
        let (result, notices) = joined(tracked).await;
        self.notify(&notices);
        result
    }

    /// Keeps a command that would run unasked from destroying what no undo could bring back.
    pub(super) async fn guard_unkept(&self, prepared: &mut PreparedCall) {
        if let Some(Tracker { workspace, .. }) = &self.line.tracker
            && self.lease.is_none()
            && prepared.is_sandboxed()
        {
            prepared.guard(workspace.unkept(self.tracking_limits()).await).await;
        }
    }

    pub(super) fn tracking_limits(&self) -> TrackingLimits {
        let undo = &self.context.config.settings.undo;
        TrackingLimits {
            file_bytes: undo.max_file,
            files: undo.max_files,
            total_bytes: undo.max_total,
            caches: undo.caches.clone(),
        }
    }

    /// The undos of what this job's model may believe to be done. Those that stand come last.
    pub(super) async fn undos(&self, dialogue: &Dialogue) -> Vec<Section> {
        let first_known_attempt = dialogue.first_known_attempt;
        let has_past = self.turn.is_some() || self.progress.fold.has_results();
        let Some(Tracker { workspace, author }) = self.line.tracker.as_ref().filter(|_| has_past)
        else {
            return Vec::new();
        };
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
