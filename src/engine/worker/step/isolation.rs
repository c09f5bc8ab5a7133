//! A step or item with `isolate`: its copy, its merge, and what follows a conflict.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::worker::tracking::Tracker;
use crate::worker::{Gate, Stop, Worker};
use reyn_coordinator::PhaseEnd;
use reyn_core::tape::CallStage;
use reyn_exec::Isolation;
use reyn_protocol::{Ask, EventKind, Text};
use reyn_workspace::{CopyLease, CopySettings, Doer, MergeOutcome};

impl Worker {
    pub(in crate::worker) fn isolation(&self) -> Option<Arc<Isolation>> {
        self.lease.as_ref()?.isolation()
    }

    /// From here on, its tools act in a copy of the project.
    pub(super) async fn isolate(&mut self, doer: Doer) -> Result<(), Stop> {
        let Some(Tracker { workspace, author }) = &self.line.tracker else { return Ok(()) };
        let (bubblewrap, notices) = match self.context.tools.bubblewrap().await {
            Ok(found) => (Some(found), Vec::new()),
            Err(cause) => {
                let warning = format!(
                    "{cause}, so isolated work runs in a copy at another path. reyn redirects \
                     variables, editable installs and workspace packages there, and fails a check \
                     that reads a file in which the project's path is spelt out"
                );
                (None, workspace.once(warning).await)
            }
        };
        let share = self.context.config.settings.isolate.share.clone();
        let git_dir = self.context.config.launch.env.get("GIT_DIR").map(PathBuf::from);
        let terms = CopySettings { limits: self.tracking_limits(), share, bubblewrap, git_dir };
        let mut lease = CopyLease::new(workspace, author.clone(), terms, doer);
        self.notify(&notices);
        if self.progress.tries.conflicts > 0 {
            self.pass(Gate::TurnToLand).await;
        }
        lease.ready(false).await.map_err(unready)?;
        self.lease = Some(lease);
        Ok(())
    }

    pub(super) async fn land(&mut self) -> Result<PhaseEnd, Stop> {
        let Some(lease) = &self.lease else { return Ok(PhaseEnd::Merged) };
        let unmerged = |error| Stop::failed(format!("its changes were not merged: {error}"));
        let (merge, notices) = lease.merge().await.map_err(unmerged)?;
        self.notify(&notices);
        let MergeOutcome::Conflict(files) = merge else { return Ok(PhaseEnd::Merged) };
        self.record(EventKind::MergeConflicted { files: files.into() });
        Ok(PhaseEnd::Conflicted)
    }

    /// After a conflict, gives its files, and a copy in which those are the project's again. For a
    /// command, so are the others.
    pub(super) async fn start_over(&mut self) -> Result<Option<Text>, Stop> {
        let Some(files) = self.progress.tries.conflict.clone() else { return Ok(None) };
        if self.progress.tries.conflicts > 1
            && !matches!(self.progress.tries.stage, CallStage::Answered(_))
        {
            return Err(Stop::Ask(Ask::Conflict { files }));
        }
        self.renew_copy().await?;
        Ok(Some(files))
    }

    /// An isolated `run` is tried again on the project as it is, or its changes would land twice.
    pub(super) async fn drop_earlier_try(&mut self) -> Result<(), Stop> {
        let tries = &self.progress.tries;
        let has_failed = tries.untold.is_some();
        let may_have_begun = tries.stage != CallStage::New;
        if self.lease.is_some() && (has_failed || may_have_begun) {
            self.renew_copy().await?;
        }
        Ok(())
    }

    async fn renew_copy(&mut self) -> Result<(), Stop> {
        // After a crash, it must be known why the drafts were given up.
        self.pass(Gate::Action).await;
        if let Some(lease) = &mut self.lease {
            lease.start_over().await.map_err(unready)?;
        }
        Ok(())
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it maps errors")]
fn unready(error: io::Error) -> Stop {
    Stop::failed(format!("cannot make its copy of the project: {error}"))
}
