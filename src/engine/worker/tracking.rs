//! Records the changes that a job's calls make to files.

use super::{Stop, Worker};
use reyn_host::threads::joined;
use reyn_protocol::ToolResult;
use reyn_tools::{ArmedCall, PreparedCall, SideEffect};
use reyn_workspace::{Author, DraftingTool, TrackingLimits, Workspace};

pub struct Tracker {
    pub workspace: Workspace,
    pub author: Author,
}

impl Worker {
    pub(super) async fn run_tracked(
        &mut self,
        side_effect: SideEffect,
        armed: ArmedCall,
    ) -> Result<ToolResult, Stop> {
        let sink = self.sink(true);
        let run = async move { armed.run(&sink).await };
        let tool = match side_effect {
            SideEffect::CallsServer => return Ok(self.run_to_its_end(run).await),
            SideEffect::WritesFile(path) => DraftingTool::File(path),
            SideEffect::RunsCommand => DraftingTool::Command,
            SideEffect::RunsCheck => DraftingTool::Check,
        };
        if let Some(lease) = &self.lease {
            let unrecorded =
                |error| Stop::failed(format!("cannot record what it changed in its copy: {error}"));
            return lease.drafting(tool, run).await.map_err(unrecorded);
        }
        let Some(Tracker { workspace, author }) = &self.line.tracker else { return Ok(run.await) };
        let (result, notices) = match tool {
            DraftingTool::File(path) => workspace.writing(author.clone(), &path, run).await,
            DraftingTool::Command | DraftingTool::Check => {
                workspace.tracking(author.clone(), self.tracking_limits(), run).await
            }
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
        let workspace = workspace.clone();
        let author = author.clone();
        let limits = self.tracking_limits();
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
}
