//! Has a command carried out: by the process that runs the project, or else by becoming it.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::DecimalBytes;

use super::stored::Stored;
use super::{Failure, Output, process, progress};
use crate::config::Config;
use crate::engine::{Engine, Services, StartError, socket};
use crate::plan::{Outcome, Plan};
use crate::protocol::{Command, Mode};
use crate::store::{self, Layout};

/// An owner that is starting or ending holds the lock without listening.
const OWNER_PATIENCE: Duration = Duration::from_secs(30);

pub async fn carry_out(config: Config, command: Command, output: Output) -> Result<(), Failure> {
    let layout = Layout::new(&config.project);
    match attempt(config.clone(), command.clone(), output).await {
        Err(Failure::Failed(_)) if command == Command::Prune => {
            let is_completed = |plan: &Plan| plan.progress().outcome == Some(Outcome::Completed);
            let freed = store::free_space(&layout, is_completed)?;
            Output::note(&format!("removed {freed} to free space"));
            attempt(config, command, output).await
        }
        result => result,
    }
}

async fn attempt(config: Config, command: Command, output: Output) -> Result<(), Failure> {
    let layout = Layout::new(&config.project);
    let ending = pin!(process::ending_signal()?);
    let deadline = Instant::now() + OWNER_PATIENCE;
    let mut prepared = None;
    let mut engine = loop {
        if let Some((owner, updates)) = socket::submit(&layout, &command).await {
            if runs_work(&command) && owner.settings != config.settings.fingerprint() {
                Output::note(&format!(
                    "warning: process {} runs this project, so it carries this out with its own \
                     model and settings, which differ from this command's",
                    owner.pid
                ));
            }
            return tokio::select! {
                result = progress::follow(updates, output) => result,
                signal = ending => Err(Failure::Stopped(signal, "the work goes on in the reyn that runs this project")),
            };
        }
        let services = match prepared.take() {
            Some(services) => services,
            None => prepare(config.clone(), &command).await?,
        };
        match Engine::start(services.clone()) {
            Err(StartError::Owned { .. }) if Instant::now() < deadline => prepared = Some(services),
            started => break started?,
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    };
    let work = async {
        let result = progress::follow(engine.submit(command), output).await;
        engine.drain().await;
        result
    };
    let result = tokio::select! {
        result = work => result,
        signal = ending => Err(Failure::Stopped(signal, "all recorded work is kept; go on with `reyn plan resume`")),
    };
    engine.shut_down().await;
    result
}

/// Refuses what it can before the project is taken over, so that a refusal changes no file.
async fn prepare(config: Config, command: &Command) -> Result<Arc<Services>, Failure> {
    let stored = || Stored::open(&config.project);
    match command {
        Command::Resume { plan } | Command::Pause { plan } => drop(stored()?.plan(plan)?),
        Command::Rerun { plan, step, .. } => drop(stored()?.plan(plan)?.find_step(step)?),
        _ => {}
    }
    if !runs_work(command) {
        return Ok(Services::new(config));
    }
    let services = services_with_model(config)?;
    match command {
        Command::RunPlan { agent, spec } => services.check_plan(agent, spec).await?,
        Command::Send { agent, mode: Mode::Skill(name), .. } => drop(services.skill(agent, name)?),
        _ => {}
    }
    Ok(services)
}

fn runs_work(command: &Command) -> bool {
    !matches!(command, Command::Pause { .. } | Command::Discard { .. } | Command::Prune)
}

/// For a command that calls a model. It says so if that is the built-in one.
pub fn services_with_model(config: Config) -> Result<Arc<Services>, Failure> {
    let services = Services::new(config);
    let models = &services.models;
    models.check(&services.config.settings.model).map_err(Failure::Usage)?;
    if !models.is_configured() {
        Output::note(
            "No model is configured, so the built-in one answers: a small English model, for trying \
             reyn. Switch with --model provider/name, or with /model in the console.",
        );
    }
    if let Some(bytes) = models.pending_download() {
        Output::note(&format!(
            "Its first call downloads {} from Hugging Face.",
            DecimalBytes(bytes)
        ));
    }
    Ok(services)
}
