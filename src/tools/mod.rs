//! The tools that act on files, processes, the web and MCP servers, and the guards around them.
//!
//! A call goes through three stages, so that the engine can record each: [`Tools::prepare`] checks
//! it and changes nothing, [`Prepared::arm`] gets it ready, and [`Armed::run`] acts.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::Config;
use crate::llm::{Sink, ToolSpec};
use crate::protocol::{Approval, ProcessGroup, Text, ToolResult};

pub struct Tools {}

impl Tools {
    /// Starts MCP servers in the background, and waits for nothing.
    pub fn start(_config: &Arc<Config>) -> Self {
        todo!()
    }

    /// The built-in tools, and those that MCP servers have listed so far.
    pub fn known(&self) -> Vec<ToolSpec> {
        todo!()
    }

    /// Waits until each MCP server has listed its tools or failed. At once if there are none.
    pub async fn settled(&self) {
        todo!()
    }

    /// Whether the settings forbid this tool outright.
    pub fn is_denied(&self, _name: &str) -> bool {
        todo!()
    }

    /// An error is the result to give the model. `readable` are folders outside the project that
    /// this call may read unasked, such as a skill's own.
    pub async fn prepare(
        &self,
        _name: &str,
        _arguments: &str,
        _readable: &[PathBuf],
    ) -> Result<Prepared, ToolResult> {
        todo!()
    }

    /// Ends the MCP servers.
    pub async fn shut_down(&self) {
        todo!()
    }
}

pub struct Prepared {
    /// The exact command, path, address or arguments.
    pub action: Text,
    pub side_effects: bool,
    /// Present when the operator must be asked first. Saved grants are taken into account.
    pub approval: Option<Approval>,
}

impl Prepared {
    /// Has no effect yet: a command's shell exists, and waits.
    pub fn arm(self) -> Result<Armed, ToolResult> {
        todo!()
    }
}

/// Dropping it, or its `run` future, ends its processes.
pub struct Armed {}

impl Armed {
    pub fn process(&self) -> Option<ProcessGroup> {
        todo!()
    }

    pub async fn run(self, _sink: &Sink) -> ToolResult {
        todo!()
    }
}

/// Ends what is left of a command that an earlier process started.
pub fn end_orphan(_group: &ProcessGroup) {
    todo!()
}

/// The text of each project file that `message` names as `@path`, ready to add to a prompt.
/// Empty if it names none. Blocks.
pub fn attachments(_config: &Config, _message: &str) -> String {
    todo!()
}

/// Project files as relative paths, leaving out ignored ones. Blocks.
pub fn project_files(_config: &Config, _limit: usize) -> Vec<String> {
    todo!()
}
