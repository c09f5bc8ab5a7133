//! Starts an engine: this same binary, as `reyn engine`.

use std::path::PathBuf;
use std::process::Stdio;
use std::{env, io};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::ClientError;
use reyn_host::config::Project;
use reyn_protocol::Launch;

/// Gives whether it now listens; if not, another process holds the lock. The engine says which on
/// the one line that it prints.
pub async fn engine(project: &Project, launch: &Launch) -> Result<bool, ClientError> {
    let cannot = |cause: &dyn std::fmt::Display| {
        ClientError::Failed(format!("the engine could not start: {cause}. Nothing was changed"))
    };
    // A pipe or lock that the shell passed down must not stay open for as long as the engine runs.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    let mut command = Command::new(binary().map_err(|error| cannot(&error))?);
    command.arg("engine").current_dir(project.root()).env_clear().envs(launch.env.iter());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|error| cannot(&error))?;
    let mut report = String::new();
    if let Some(output) = child.stdout.take() {
        BufReader::new(output).read_line(&mut report).await.map_err(|error| cannot(&error))?;
    }
    match serde_json::from_str(&report) {
        Ok(started) => {
            // It would otherwise linger as a zombie, which looks alive.
            tokio::spawn(async move { child.wait().await });
            started
        }
        Err(_) => Err(match child.wait().await {
            Ok(status) => cannot(&format_args!("it ended with {status}")),
            Err(error) => cannot(&error),
        }),
    }
}

/// The running one, also if an upgrade has replaced its file.
fn binary() -> io::Result<PathBuf> {
    let path = env::current_exe()?;
    Ok(if cfg!(target_os = "linux") && !path.exists() { "/proc/self/exe".into() } else { path })
}
