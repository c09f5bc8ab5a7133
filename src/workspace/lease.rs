//! A worker's hold on its copy of the project.

use std::io;
use std::sync::Arc;

use super::Workspace;
use super::drafting::DraftingTool;
use super::history::Author;
use super::landing::{Doer, MergeOutcome};
use super::mirror::CopySettings;
use super::recorder::Recorder;
use reyn_exec::Isolation;

/// Dropping it leaves the copy to the unit's next worker. The job's drafts stay on record.
pub struct CopyLease {
    workspace: Workspace,
    id: u64,
    author: Author,
    terms: CopySettings,
    doer: Doer,
    has_ended: bool,
    isolation: Option<Arc<Isolation>>,
}

impl CopyLease {
    /// It has no copy until [`Self::ready`].
    pub fn new(workspace: &Workspace, author: Author, terms: CopySettings, doer: Doer) -> Self {
        let (workspace, id) = (workspace.clone(), workspace.new_id());
        Self { workspace, id, author, terms, doer, has_ended: false, isolation: None }
    }

    pub fn isolation(&self) -> Option<Arc<Isolation>> {
        self.isolation.clone()
    }

    pub async fn ready(&mut self, is_anew: bool) -> io::Result<()> {
        let (id, author, terms) = (self.id, self.author.clone(), self.terms.clone());
        let lent = self.workspace.with(move |it| it.lend(id, &author, &terms, is_anew)).await?;
        self.isolation = Some(Arc::new(lent));
        Ok(())
    }

    /// Runs `work`, which is that of `tool`, and records what it has changed.
    pub async fn drafting<T>(
        &self,
        tool: DraftingTool,
        work: impl Future<Output = T>,
    ) -> io::Result<T> {
        let id = self.id;
        let named = self.workspace.with(move |it| it.before_drafting(id, &tool)).await?;
        let result = self.workspace.with_pulse(work).await;
        self.workspace.with(move |it| it.after_drafting(id, named)).await.map(|()| result)
    }

    /// Also gives what the operator should be told.
    pub async fn merge(&self) -> io::Result<(MergeOutcome, Vec<String>)> {
        let (author, doer) = (self.author.clone(), self.doer);
        let merge =
            move |it: &mut Recorder| io::Result::Ok((it.merge(&author, doer)?, it.take_notices()));
        self.workspace.with(merge).await
    }

    /// Gives up its drafts, a command's all and a model's where they conflict, and starts from the
    /// project as it is now.
    pub async fn start_over(&mut self) -> io::Result<()> {
        let (job, doer) = (self.author.jobs[0].clone(), self.doer);
        self.workspace.with(move |it| it.give_up_drafts(&job, doer)).await?;
        self.ready(true).await
    }

    /// The unit has completed or failed, so other work can have its copy.
    pub fn end(mut self) {
        self.has_ended = true;
    }
}

impl Drop for CopyLease {
    fn drop(&mut self) {
        self.workspace.end_lease(self.id, self.has_ended);
    }
}
