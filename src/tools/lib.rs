//! The tools that act on files, processes, the web and MCP servers, and the guards around them.
//!
//! A call goes through three stages, so that the engine can record each: [`Tools::prepare`] checks
//! it and changes nothing, [`PreparedCall::arm`] gets it ready, and [`ArmedCall::run`] acts.

mod arguments;
mod built_in;
mod call;
mod files;
mod masking;
mod mcp;
mod mend;
mod pool;
mod shell;
mod specs;
#[cfg(test)]
mod tests;
mod web;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use call::{ArmedCall, PreparedCall, SideEffect};
pub use files::{Attached, attachments, operator_attachments, project_files, typed_names};
pub use mcp::{Login, Person};
pub use mend::mended;
pub use pool::ToolPool;
pub use shell::{Scratch, StepScript, plain, sweep_scratch};

use self::arguments::Arguments;
use self::built_in::{FileHandler, Handler};
use self::call::{Call, Caution, Work};
use self::masking::{Masker, refuse_masks};
use reyn_core::tape::Exposure;
use reyn_exec::{Bubblewrap, Isolation};
pub use reyn_exec::{Slot, end_orphan};
use reyn_host::config::{Config, Permission};
use reyn_host::threads;
use reyn_protocol::limits::{MIB, RESULT_BYTES};
use reyn_protocol::{
    Approval, BuiltInTool, MaskedArguments, McpStatus, PermissionKey, Text, Tier, Tool, ToolResult,
    ToolSpec, WiderGrants, lock, text,
};

/// An error is a sentence for the model, which says what went wrong and what to try.
type Fallible<T> = Result<T, String>;

/// The tools as one configuration permits them. Dropping it lets go of its MCP servers.
pub struct Tools {
    config: Arc<Config>,
    shell: Arc<shell::Shell>,
    mcp: mcp::Servers,
}

/// What a call is checked against, of the job that makes it.
#[derive(Debug, Clone, Default)]
pub struct CallerContext {
    /// Folders outside the project that it may read unasked, such as a skill's own.
    pub readable: Vec<PathBuf>,
    /// The fingerprint that each file had when the job last read or wrote it, by its path.
    pub versions: Arc<BTreeMap<String, String>>,
    /// The operator typed this command, so it is not asked about, and runs where reyn was started.
    pub by_operator: bool,
    /// The runner that carries its commands.
    pub runner: Option<String>,
    /// The most that a page of a file may take of its context.
    pub page_bytes: Option<usize>,
    pub isolation: Option<Arc<Isolation>>,
    pub exposure: Exposure,
}

impl Tools {
    /// Starts nothing, and ends any MCP server that a killed reyn left running in the project.
    pub fn new(config: &Arc<Config>, pool: &Arc<ToolPool>) -> Self {
        let shell = Arc::new(shell::Shell::new(config, &pool.slots));
        Self { config: Arc::clone(config), shell, mcp: mcp::Servers::new(config, &pool.mcp) }
    }

    /// Starts the MCP servers in the background, if it has not yet, and waits for nothing.
    pub fn start(&self) {
        self.mcp.start();
    }

    /// The built-in tools, and those that MCP servers have listed so far, or at their last start.
    pub fn known(&self, tier: Tier) -> Vec<ToolSpec> {
        specs::described(tier).chain(self.mcp.specs()).collect()
    }

    /// Whether this crate carries the tool out, and its calls change nothing, so that they can run
    /// side by side.
    pub fn is_read_only(&self, name: &str) -> bool {
        match Tool::named(name) {
            Some(Tool::BuiltIn(tool)) => tool.rules().effect.is_read_only(),
            Some(Tool::Mcp) => self.mcp.is_read_only(name),
            Some(Tool::Engine(_)) | None => false,
        }
    }

    /// Starts the MCP servers if need be, and waits until each has listed its tools or failed.
    pub async fn settled(&self) {
        self.mcp.settled().await;
    }

    /// For a task that may need no server: it waits briefly for one that has never run, and fully for
    /// one that `message` names. Gives those that it has to go without.
    pub async fn ready(&self, message: &str) -> Vec<String> {
        self.mcp.ready(message).await
    }

    /// Waits for those servers alone that may yet bring one of the tools `names`.
    pub async fn wait_for(&self, names: &[String]) {
        self.mcp.wait_for(names).await;
    }

    /// Each MCP server's name and what it tells a model about its tools, in a stable order.
    pub fn instructions(&self) -> Vec<(String, String)> {
        self.mcp.instructions()
    }

    /// The state of each configured MCP server.
    pub fn mcp_status(&self) -> Vec<McpStatus> {
        self.mcp.status()
    }

    /// An error is the result to give the model.
    pub async fn prepare(
        &self,
        name: &str,
        arguments: &str,
        caller: &CallerContext,
    ) -> Result<PreparedCall, ToolResult> {
        let tool = Tool::named(name).ok_or_else(|| ToolResult::error(self.unknown(name)))?;
        let permission = self.permitted(name, tool)?;
        if tool.rules().masks == MaskedArguments::Refused {
            refuse_masks(arguments).map_err(ToolResult::error)?;
        }
        let arguments = Arguments::parse(name, arguments).map_err(ToolResult::error)?;
        let checked = match tool {
            Tool::BuiltIn(tool) => match built_in::definition(tool).handler {
                Handler::Files(handler) => self.check_file_call(handler, arguments, caller).await,
                Handler::Web(handler) => handler(&self.config, &arguments, &caller.exposure),
                Handler::Shell => {
                    return self.shell.call(&arguments, caller).await.map_err(ToolResult::error);
                }
            },
            Tool::Mcp => {
                self.mcp.call(name, arguments).await.unwrap_or_else(|| Err(self.unknown(name)))
            }
            Tool::Engine(_) => Err(self.unknown(name)),
        };
        let masker = Masker::new(&self.config, caller.isolation.as_deref());
        let call = match checked {
            Ok(call) => call.masked(masker),
            Err(problem) => return Err(masker.hide(ToolResult::error(problem)).await),
        };
        let Call { action, side_effect, grant, diff, caution, leak_risk, work } = call;
        let action = Text::from(action);
        let asks = permission == Permission::Ask || caution.is_some() || leak_risk.is_some();
        let approval = (asks && !self.has_granted(&grant).await).then(|| Approval {
            tool: name.to_owned(),
            action: Arc::clone(&action),
            diff: diff.map(Text::from),
            warning: caution.map(|Caution(text)| text).or(leak_risk).map(str::to_owned),
            grant,
            wider: Box::new(WiderGrants {
                kind: caution.is_none().then(|| name.to_owned()),
                ..WiderGrants::default()
            }),
        });
        Ok(PreparedCall { action, side_effect, approval, work })
    }

    /// As [`Self::prepare`], for a step's own command.
    pub async fn prepare_script(&self, script: StepScript) -> Result<PreparedCall, ToolResult> {
        self.permitted(BuiltInTool::Shell.name(), Tool::BuiltIn(BuiltInTool::Shell))?;
        refuse_masks(&script.command).map_err(ToolResult::error)?;
        self.shell.script(script).await.map_err(ToolResult::error)
    }

    /// Waits for a place in a runner. `None` is this machine.
    pub async fn slot(&self, runner: Option<&str>) -> Slot {
        self.shell.slot(runner).await
    }

    /// An error says why it cannot be used.
    pub async fn bubblewrap(&self) -> Result<Bubblewrap, String> {
        self.shell.bubblewrap().await
    }

    fn permitted(&self, name: &str, tool: Tool) -> Result<Permission, ToolResult> {
        match setting(&self.config, tool) {
            Some((key, Permission::Deny)) => {
                Err(ToolResult::error(format!("{name} is denied by the setting permissions.{key}")))
            }
            Some((_, permission)) => Ok(permission),
            None => Ok(Permission::Allow),
        }
    }

    async fn check_file_call(
        &self,
        handler: FileHandler,
        arguments: Arguments,
        caller: &CallerContext,
    ) -> Fallible<Call> {
        let config = Arc::clone(&self.config);
        let caller = caller.clone();
        let note = arguments.unheeded();
        let check = move || {
            let access = files::FileAccess::new(config, &caller.readable, caller.isolation.clone());
            handler(&access, &arguments, &caller)
        };
        Ok(blocking(check).await?.noting(note))
    }

    fn unknown(&self, name: &str) -> String {
        let known = self.known(Tier::Small).into_iter().map(|tool| tool.name);
        let usable = text::list(known.filter(|name| !is_denied(&self.config, name)));
        format!("there is no tool {:?}; the tools are {usable}", text::one_line(name, 80))
    }

    pub async fn has_granted(&self, grant: &str) -> bool {
        let config = Arc::clone(&self.config);
        let grant = grant.to_owned();
        blocking(move || Ok(config.user.has_granted(&config.project, &grant))).await == Ok(true)
    }
}

/// Whether the settings forbid a tool outright. A name that is no tool's is never allowed.
pub fn is_denied(config: &Config, name: &str) -> bool {
    let Some(tool) = Tool::named(name) else { return true };
    matches!(setting(config, tool), Some((_, Permission::Deny)))
}

/// The key under `permissions` that governs a tool, and its value.
fn setting(config: &Config, tool: Tool) -> Option<(&'static str, Permission)> {
    match tool.rules().permission {
        PermissionKey::Free => None,
        PermissionKey::Write => Some(("write", config.write_permission())),
        PermissionKey::Shell => Some(("shell", config.shell_permission())),
        PermissionKey::Web => Some(("web", config.settings.permissions.web)),
        PermissionKey::Mcp => Some(("mcp", config.settings.permissions.mcp)),
    }
}

fn too_large(what: &str) -> String {
    format!("{what} is over the limit of {} MiB", RESULT_BYTES / MIB)
}

fn seconds(setting: f64) -> Duration {
    Duration::try_from_secs_f64(setting).unwrap_or(Duration::MAX)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Fallible<T> + Send + 'static,
) -> Fallible<T> {
    threads::start(work).await.map_err(|error| format!("the tool failed: {error}"))?
}
