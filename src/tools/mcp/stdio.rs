//! A server that is a process of ours.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::watch;

use super::orphans::ProcessRecord;
use super::recipe::{Program, ServerRecipe};
use crate::{Fallible, blocking};
use reyn_exec::{Process, ProcessTree};
use reyn_host::clock::timeout;
use reyn_protocol::limits::{MIB, RESULT_BYTES};
use reyn_protocol::text;

/// How long a server has to exit by itself once its input is closed.
pub const EXIT_TIME: Duration = Duration::from_secs(1);
/// Of one process's standard error.
const LOGGED_BYTES: usize = MIB / 2;
const LINE_BYTES: usize = 16 * 1024;

type Pipes = AsyncRwTransport<RoleClient, Receiver, Sender>;

/// Dropping it ends the server's processes.
pub struct ServerProcess {
    _tree: ProcessTree,
    _record: Option<ProcessRecord>,
    /// The latest complaint on standard error. The channel closes when the process has ended.
    complaint: watch::Receiver<String>,
}

impl ServerProcess {
    /// Off the engine's thread, which twenty starts would hold up.
    pub async fn start(recipe: &Arc<ServerRecipe>, program: &Program) -> Fallible<(Self, Pipes)> {
        let recipe = Arc::clone(recipe);
        let program = program.clone();
        blocking(move || Self::spawn(recipe, &program)).await
    }

    fn spawn(recipe: Arc<ServerRecipe>, program: &Program) -> Fallible<(Self, Pipes)> {
        let Program { name, args, env, cwd } = program;
        let mut folder = recipe.project.root();
        folder.extend(cwd);
        if !folder.is_dir() {
            return Err(format!("its cwd {} is not a folder", folder.display()));
        }
        let mut command = Command::new(name);
        command.args(args).env_clear().envs(env).current_dir(folder);
        let Process { tree, input, output, errors } =
            Process::fork(command).map_err(|error| format!("cannot run {name}: {error}"))?;
        let record =
            ProcessRecord::of(&tree.group(&recipe.project), &recipe.project, &recipe.folder);
        let record = record.inspect_err(|error| tracing::warn!("{error}")).ok();
        let (complain, complaint) = watch::channel(String::new());
        tokio::spawn(log(recipe, errors, complain));
        let pipes = AsyncRwTransport::new(output, input).with_max_line_length(RESULT_BYTES);
        Ok((Self { _tree: tree, _record: record, complaint }, pipes))
    }

    pub async fn last_complaint(mut self) -> String {
        timeout(EXIT_TIME, self.complaint.wait_for(|_| false)).await;
        self.complaint.borrow().clone()
    }
}

async fn log(recipe: Arc<ServerRecipe>, stderr: Receiver, complaint: watch::Sender<String>) {
    /// The time, the level and the like.
    const HEADING_BYTES: usize = 100;
    let (server, mut stderr) = (&recipe.name, BufReader::new(stderr));
    let (mut bytes, mut logged, mut was_cut) = (Vec::new(), 0, false);
    while let Ok(1..) = (&mut stderr).take(LINE_BYTES as u64).read_until(b'\n', &mut bytes).await {
        // A secret that is cut in two would not be recognised.
        let is_cut = bytes.len() == LINE_BYTES && !bytes.ends_with(b"\n");
        let line = match (was_cut, is_cut) {
            (true, _) => String::new(),
            (false, true) => "[a line that is too long]".to_owned(),
            (false, false) => text::one_line(&recipe.secrets.hide(&text::decode(&bytes)), 4096),
        };
        if !line.is_empty() {
            tracing::info!(server, "MCP stderr: {line}");
            // A stack trace or a version banner often follows the line that matters.
            let is_error = |line: &str| line.to_lowercase().contains("error");
            if is_error(&line) || !is_error(&complaint.borrow()) {
                complaint.send_replace(text::one_line(&line, 300));
            }
        }
        logged += HEADING_BYTES + server.len() + line.len();
        if logged > LOGGED_BYTES {
            tracing::info!(server, "MCP stderr: it is too much, and the rest is left out");
            break;
        }
        was_cut = is_cut;
        bytes.clear();
    }
    // A full pipe would stop the server.
    _ = tokio::io::copy_buf(&mut stderr, &mut tokio::io::sink()).await;
}
