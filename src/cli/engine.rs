//! `reyn engine`, which a client starts in the background, and `reyn stop`.

use std::fs::File;
use std::path::Path;
use std::pin::pin;

use serde_json::json;

use super::{Failure, Output, process};
use crate::client::{self, ClientError};
use reyn_engine::{Engine, Pools, StartError};
use reyn_host::config::{Project, User};
use reyn_protocol::{Flags, Launch};

/// Runs the project in the current folder. It reads no settings: each client brings its own.
pub async fn serve() -> Result<(), Failure> {
    // Out of reach of the terminal's signals. It fails only where a shell has run this by hand.
    let _ = rustix::process::setsid();
    let mut ending = pin!(process::ending_signal()?);
    let user = User::of(&Launch::of_this_process(Flags::default())?.env)?;
    let _diagnostics = process::log_diagnostics(&user);
    process::log_panics();
    let started = Engine::start(&Project::at(Path::new("."))?, &user, &Pools::default(), true);
    let (engine, report) = match started {
        Ok(engine) => (Some(engine), Ok(true)),
        Err(StartError::Owned) => (None, Ok(false)),
        Err(error) => match Failure::from(error) {
            Failure::Usage(reason) => (None, Err(ClientError::Refused(reason))),
            failure => {
                (None, Err(ClientError::Failed(format!("the engine could not start: {failure}"))))
            }
        },
    };
    Output::json_line(&report)?;
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)
        .map_err(std::io::Error::from)?;
    let Some(mut engine) = engine else { return Ok(()) };
    tokio::select! {
        parting = engine.ended() => tokio::select! {
            () = parting.notified(false) => {}
            _ = ending => {}
        },
        _ = &mut ending => {
            engine.close();
            engine.ended().await.notified(true).await;
        }
    }
    Ok(())
}

pub async fn stop(project: &Project, output: Output) -> Result<(), Failure> {
    let pid = client::stop(project).await?;
    if output.json {
        return Ok(Output::json_line(&json!({"stopped": pid.is_some(), "pid": pid}))?);
    }
    Output::note(&pid.map_or_else(
        || "no engine runs this project".to_owned(),
        |pid| format!("stopped process {pid}; unfinished work goes on with `reyn plan resume`"),
    ));
    Ok(())
}
