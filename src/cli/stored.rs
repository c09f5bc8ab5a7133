//! A project's state as the commands that only read see it, whether or not a process runs it.

use super::Failure;
use reyn_core::plan::Plan;
use reyn_engine::find_plan;
use reyn_host::config::Project;
use reyn_host::socket;
use reyn_protocol::Refusal;
use reyn_store::{Archive, LoadedState};

pub struct Stored {
    pub archive: Archive,
    pub loaded: LoadedState,
}

impl Stored {
    pub fn open(project: &Project) -> Result<Self, Failure> {
        let archive = Archive::new(project);
        let mut loaded = archive.load()?;
        if !socket::has_owner(project) {
            loaded.state.interrupt();
        }
        Ok(Self { archive, loaded })
    }

    pub fn plan(&self, prefix: &str) -> Result<Plan, Refusal> {
        let LoadedState { state, unreadable, .. } = &self.loaded;
        find_plan(state, unreadable, &self.archive, prefix)?.plan()
    }
}
