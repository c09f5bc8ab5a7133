//! The tools that act on files, processes, the web and MCP servers, and the guards around them.
//!
//! A call goes through three stages, so that the engine can record each: [`Tools::prepare`] checks
//! it and changes nothing, [`PreparedCall::arm`] gets it ready, and [`ArmedCall::run`] acts.

mod arguments;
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

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;

pub use files::{Attached, attachments, operator_attachments, project_files, typed_names};
pub use mcp::{Login, PREFIX as MCP_PREFIX, Person};
pub use mend::mended;
pub use pool::ToolPool;
pub use shell::{Scratch, StepScript, plain, sweep_scratch};
pub use specs::built_in;

use self::arguments::Arguments;
use self::masking::{Masker, refuse_masks};
use reyn_core::tape::Exposure;
use reyn_exec::{Bubblewrap, Isolation};
pub use reyn_exec::{Slot, end_orphan};
use reyn_host::config::{Config, Permission};
use reyn_host::threads;
use reyn_protocol::limits::{MIB, RESULT_BYTES};
use reyn_protocol::{
    Approval, McpStatus, ProcessGroup, Sink, Text, Tier, ToolResult, ToolSpec, WiderGrants, lock,
    text,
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

    /// Whether calls of this tool change nothing, and so can run side by side.
    pub fn is_read_only(&self, name: &str) -> bool {
        matches!(name, "read_file" | "list_dir" | "glob" | "grep" | "web_search" | "web_fetch")
            || self.mcp.is_read_only(name)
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

    /// Whether the settings forbid this tool outright.
    pub fn is_denied(&self, name: &str) -> bool {
        self.permission(name).1 == Permission::Deny
    }

    /// An error is the result to give the model.
    pub async fn prepare(
        &self,
        name: &str,
        arguments: &str,
        caller: &CallerContext,
    ) -> Result<PreparedCall, ToolResult> {
        let permission = self.permitted(name)?;
        // These two put a file's own values back.
        if !matches!(name, "write_file" | "edit_file") {
            refuse_masks(arguments).map_err(ToolResult::error)?;
        }
        let arguments = Arguments::parse(name, arguments).map_err(ToolResult::error)?;
        if name == "shell" {
            return self.shell.call(&arguments, caller).await.map_err(ToolResult::error);
        }
        let masker = Masker::new(&self.config, caller.isolation.as_deref());
        let call = match self.check(name, arguments, caller).await {
            Ok(call) => call.masked(masker),
            Err(problem) => return Err(masker.hide(ToolResult::error(problem)).await),
        };
        let Call { action, side_effects, grant, diff, caution, leak_risk, work } = call;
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
        Ok(PreparedCall { action, side_effects, approval, work })
    }

    /// As [`Self::prepare`], for a step's own command.
    pub async fn prepare_script(&self, script: StepScript) -> Result<PreparedCall, ToolResult> {
        self.permitted("shell")?;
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

    fn permitted(&self, name: &str) -> Result<Permission, ToolResult> {
        match self.permission(name) {
            (key, Permission::Deny) => {
                Err(ToolResult::error(format!("{name} is denied by the setting permissions.{key}")))
            }
            (_, permission) => Ok(permission),
        }
    }

    /// The key under `permissions` that governs a tool, and its value.
    fn permission(&self, name: &str) -> (&'static str, Permission) {
        let permissions = &self.config.settings.permissions;
        match name {
            "write_file" | "edit_file" => ("write", self.config.write_permission()),
            "shell" => ("shell", self.config.shell_permission()),
            "web_search" | "web_fetch" => ("web", permissions.web),
            _ if name.starts_with(mcp::PREFIX) => ("mcp", permissions.mcp),
            _ => ("", Permission::Allow),
        }
    }

    async fn check(
        &self,
        name: &str,
        arguments: Arguments,
        caller: &CallerContext,
    ) -> Fallible<Call> {
        type FileTool = fn(&files::FileAccess, &Arguments, &CallerContext) -> Fallible<Call>;
        let file_tool: FileTool = match name {
            "read_file" => files::read_file,
            "list_dir" => |reach, arguments, _| files::list_dir(reach, arguments),
            "glob" => |reach, arguments, _| files::glob(reach, arguments),
            "grep" => |reach, arguments, _| files::grep(reach, arguments),
            "write_file" => files::write_file,
            "edit_file" => files::edit_file,
            "web_search" => return web::search(&self.config, &arguments, &caller.exposure),
            "web_fetch" => return web::fetch(&self.config, &arguments, &caller.exposure),
            _ => {
                let call = self.mcp.call(name, arguments).await;
                return call.unwrap_or_else(|| Err(self.unknown(name)));
            }
        };
        let (config, caller, note) =
            (Arc::clone(&self.config), caller.clone(), arguments.unheeded());
        let check = move || {
            file_tool(
                &files::FileAccess::new(config, &caller.readable, caller.isolation.clone()),
                &arguments,
                &caller,
            )
        };
        Ok(blocking(check).await?.noting(note))
    }

    fn unknown(&self, name: &str) -> String {
        let known = self.known(Tier::Small).into_iter().map(|tool| tool.name);
        let usable = text::list(known.filter(|name| !self.is_denied(name)));
        format!("there is no tool {:?}; the tools are {usable}", text::one_line(name, 80))
    }

    pub async fn has_granted(&self, grant: &str) -> bool {
        let (config, grant) = (Arc::clone(&self.config), grant.to_owned());
        blocking(move || Ok(config.user.has_granted(&config.project, &grant))).await == Ok(true)
    }
}

/// A call whose arguments are sound, before the permissions are applied.
struct Call {
    action: String,
    side_effects: bool,
    /// What `always` saves. A later call is covered only if its own grant is the same text.
    grant: String,
    diff: Option<String>,
    caution: Option<Caution>,
    /// Why `permissions.web: guarded` asks. Unlike a caution, an answer of `plan` covers it.
    leak_risk: Option<&'static str>,
    work: Work<Box<shell::PreparedCommand>>,
}

impl Call {
    /// A call without side effects. `work` is not polled before [`ArmedCall::run`].
    fn new(
        action: String,
        grant: String,
        work: impl Future<Output = Fallible<String>> + Send + 'static,
    ) -> Self {
        Self::giving(action, grant, work.map_ok(ToolResult::ok))
    }

    /// As [`Self::new`], for work whose result is more than text.
    fn giving(
        action: String,
        grant: String,
        work: impl Future<Output = Fallible<ToolResult>> + Send + 'static,
    ) -> Self {
        let work = Work::Task(Box::pin(work));
        Self {
            action,
            side_effects: false,
            grant,
            diff: None,
            caution: None,
            leak_risk: None,
            work,
        }
    }

    fn masked(self, masker: Masker) -> Self {
        let work = match self.work {
            Work::Task(task) => Work::Task(Box::pin(async move {
                Ok(masker.hide(task.await.unwrap_or_else(ToolResult::error)).await)
            })),
            command @ Work::Command(_) => command,
        };
        Self { work, ..self }
    }

    /// Adds a last line to the result.
    fn noting(self, note: Option<String>) -> Self {
        let work = match (self.work, note) {
            (Work::Task(task), Some(note)) => Work::Task(Box::pin(task.map_ok(move |result| {
                ToolResult { output: format!("{}\n{note}", result.output).into(), ..result }
            }))),
            (work, _) => work,
        };
        Self { work, ..self }
    }
}

/// A reason to ask even where the permission is `allow`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Caution(&'static str);

enum Work<Command> {
    Task(BoxFuture<'static, Fallible<ToolResult>>),
    Command(Command),
}

pub struct PreparedCall {
    /// The exact command, path, address or arguments.
    pub action: Text,
    pub side_effects: bool,
    /// Present when the operator must be asked first. Saved grants are taken into account.
    pub approval: Option<Approval>,
    work: Work<Box<shell::PreparedCommand>>,
}

impl PreparedCall {
    /// Has no effect yet: a command's shell exists, and waits.
    pub fn arm(self) -> Result<ArmedCall, ToolResult> {
        Ok(ArmedCall(match self.work {
            Work::Task(task) => Work::Task(task),
            Work::Command(launch) => {
                Work::Command(Box::new(launch.arm().map_err(ToolResult::error)?))
            }
        }))
    }
}

/// Dropping it, or its `run` future, stops its processes.
pub struct ArmedCall(Work<Box<shell::WaitingCommand>>);

impl ArmedCall {
    pub fn process(&self) -> Option<ProcessGroup> {
        match &self.0 {
            Work::Task(_) => None,
            Work::Command(command) => Some(command.group()),
        }
    }

    pub async fn run(self, sink: &Sink) -> ToolResult {
        let outcome = match self.0 {
            Work::Task(task) => task.await,
            Work::Command(command) => Ok(command.run(sink).await),
        };
        let result = outcome.unwrap_or_else(ToolResult::error);
        if result.output.len() > RESULT_BYTES {
            ToolResult::error(too_large("the result"))
        } else {
            result
        }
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
