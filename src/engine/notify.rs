//! `notify.command`: tells the operator, wherever they are, that work has ended or waits.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

use reyn_host::clock;
use reyn_host::config::Config;
use reyn_host::socket;
use reyn_protocol::Event;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Hundreds of steps can start to wait at once.
static AT_ONCE: Semaphore = Semaphore::const_new(4);

/// Its failure is logged, and holds up no work.
pub async fn run(config: Arc<Config>, event: Arc<Event>) {
    let _turn = AT_ONCE.acquire().await;
    if let Err(error) = execute(&config, &event).await {
        tracing::warn!("notify.command failed: {error}");
    }
}

async fn execute(config: &Config, event: &Event) -> io::Result<()> {
    let (program, arguments) = match config.settings.notify.command.as_deref() {
        None | Some([]) => return Ok(()),
        Some([line]) => ("/bin/sh", vec!["-c".to_owned(), line.clone()]),
        Some([program, arguments @ ..]) => (program.as_str(), arguments.to_vec()),
    };
    let mut command = Command::new(program);
    command.args(arguments).current_dir(config.project.root());
    command.env_clear().envs(config.launch.env.iter());
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // It is the operator's own: it may answer a question, and what it leaves running stays.
    reyn_exec::give_own_session(command.as_std_mut());
    let mut child = command.spawn()?;
    let input = child.stdin.take();
    let ended = async {
        if let Some(mut input) = input {
            // A command that only rings a bell reads nothing.
            let _ = input.write_all(&socket::line(event)).await;
        }
        child.wait().await
    };
    match clock::timeout(TIMEOUT, ended).await.transpose()? {
        Some(status) if status.success() => Ok(()),
        Some(status) => Err(io::Error::other(status.to_string())),
        None => {
            if let Some(leader) = child.id() {
                reyn_exec::kill_session(leader.cast_signed());
            }
            Err(io::ErrorKind::TimedOut.into())
        }
    }
}
