//! A worker's hold on its copy of the project.

use std::io;
use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use super::Workspace;
use super::history::Author;
use super::lending::Merge;
use super::mirror::Terms;
use super::name::Name;
use crate::exec::Isolation;

/// Dropping it frees the copy. The job's drafts stay on record.
pub struct Lease {
    workspace: Workspace,
    id: u64,
    author: Author,
    terms: Terms,
    isolation: Option<Arc<Isolation>>,
    /// Other merges wait while it has this.
    turn: Option<OwnedMutexGuard<()>>,
}

impl Lease {
    /// It has no copy until [`Self::ready`].
    pub fn new(workspace: &Workspace, author: Author, terms: Terms) -> Self {
        let (workspace, id) = (workspace.clone(), workspace.new_id());
        Self { workspace, id, author, terms, isolation: None, turn: None }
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

    /// Keeps other work from merging, until this has merged or ended.
    pub async fn hold_merges(&mut self) {
        if self.turn.is_none() {
            self.turn = Some(self.workspace.turn_to_merge().await);
        }
    }

    /// Runs `tool`, and records what it has changed. `path` is that of a file tool.
    pub async fn drafting<T>(
        &self,
        path: Option<&str>,
        tool: impl Future<Output = T>,
    ) -> io::Result<T> {
        let (id, path) = (self.id, path.and_then(Name::new));
        let named = self.workspace.with(move |it| it.before_drafting(id, path.as_ref())).await?;
        let result = self.workspace.with_pulse(tool).await;
        self.workspace.with(move |it| it.after_drafting(id, named)).await.map(|()| result)
    }

    /// After a conflict, it goes on holding other merges.
    pub async fn merge(&mut self) -> io::Result<Merge> {
        self.hold_merges().await;
        let author = self.author.clone();
        let merge = self.workspace.with(move |it| it.merge(&author)).await?;
        self.turn.take_if(|_| merge == Merge::Done);
        Ok(merge)
    }

    /// Gives up its drafts, all or those that conflict, and starts from the project as it is now.
    pub async fn start_over(&mut self, is_all: bool) -> io::Result<()> {
        let job = self.author.jobs[0].clone();
        self.workspace.with(move |it| it.give_up_drafts(&job, is_all)).await?;
        self.ready(true).await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.workspace.end_lease(self.id);
    }
}
