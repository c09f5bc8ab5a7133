//! Has a command carried out: by the process that runs the project, or else by becoming it.

use std::pin::pin;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc;

use super::global::Global;
use super::stored::Stored;
use super::{Failure, Output, process, progress};
use crate::client::follow::{Followed, Follower, WorkAtRest};
use crate::client::{self, Connection, Pacing};
use reyn_core::link::{ClientRole, Farewell};
use reyn_core::plan::params;
use reyn_engine::{Context, Engine, EngineEnd, Pools, StartError};
use reyn_host::config::Config;
use reyn_protocol::{ChainId, Command, Launch, Params, RoutingMode, text};
use reyn_store::Layout;

const GOES_ON: &str = "the work goes on in the reyn that runs this project";

pub async fn carry_out(config: Config, command: Command, global: &Global) -> Result<(), Failure> {
    if global.detach && command.runs_work() {
        return detach(&config, command, global.output()).await;
    }
    match (attend(&config, &command, global.output()).await, &command) {
        // On a full disk a prune cannot be recorded until it has made room.
        (Err(Failure::Failed(cause)), Command::Prune(prune)) => {
            let (layout, now) = (Layout::new(&config.project), Timestamp::now());
            let freed = reyn_store::free_space(&layout, |plan| plan.is_due_for(prune, now))?;
            if freed == 0 {
                return Err(Failure::Failed(cause));
            }
            Output::note(&format!("removed {} to free space", text::counted(freed, "plan")));
            attend(&config, &command, global.output()).await
        }
        (result, _) => result,
    }
}

async fn attend(config: &Config, command: &Command, output: Output) -> Result<(), Failure> {
    let mut ending = pin!(process::ending_signal()?);
    let mut own = None;
    let work = progress::shown(output, config.settings.language(), async |shown| {
        give(config, command, &mut own, shown).await
    });
    let result = tokio::select! {
        result = work => Ok(result),
        signal = &mut ending => Err(signal),
    };
    let Some(mut engine) = own else {
        return result.unwrap_or_else(|signal| Err(Failure::Stopped(signal, GOES_ON)));
    };
    // It stays for the work of other clients too.
    let signal = match result {
        Err(signal) => signal,
        Ok(result) => tokio::select! {
            parting = engine.ended() => {
                let result = result.inspect(|()| warn_of(&parting));
                tokio::select! {
                    () = parting.notified(false) => return result,
                    _ = ending => return result,
                }
            }
            signal = &mut ending => signal,
        },
    };
    engine.close();
    let mut parting = engine.ended().await;
    hand_over(config, std::mem::take(&mut parting.stranded)).await;
    parting.notified(true).await;
    Err(Failure::Stopped(signal, "all recorded work is kept; go on with `reyn plan resume`"))
}

/// `reyn plan wait`
pub async fn wait(config: &Config, prefix: &str, output: Output) -> Result<(), Failure> {
    // An owner may be writing deleted files back.
    client::greeting(&config.project).await?;
    let ending = process::ending_signal()?;
    let plan = Stored::open(&config.project)?.plan(prefix)?;
    let work = progress::shown(output, config.settings.language(), async |shown| {
        Ok(Follower::new(config, shown).plan(&plan).await?)
    });
    tokio::select! {
        result = work => result,
        signal = ending => Err(Failure::Stopped(signal, "the plan is left as it is")),
    }
}

/// `own` becomes the engine that this process runs, if it has to.
async fn give(
    config: &Config,
    command: &Command,
    own: &mut Option<Engine>,
    shown: mpsc::UnboundedSender<Followed>,
) -> Result<WorkAtRest, Failure> {
    let Config { project, launch, user, .. } = config;
    let (mut pacing, pools, mut prepared) = (Pacing::default(), Pools::default(), None);
    while own.is_none() {
        let mut connection = client::connect(project, launch, ClientRole::Shell).await?;
        if connection.is_none() {
            let context = match prepared.take() {
                Some(context) => context,
                None => prepare(Context::new(config.clone(), &pools), command).await?,
            };
            match Engine::start(project, user, &pools, false) {
                Err(StartError::Owned) => prepared = Some(context),
                started => {
                    connection = Some(Connection::local(own.insert(started?).connect(context)));
                }
            }
        }
        if let Some(connection) = connection {
            let follower = Follower::new(config, shown.clone());
            if let Some(rest) = follower.command(connection, command.clone()).await? {
                return Ok(rest);
            }
        }
        pacing.wait(project).await?;
    }
    Err(Failure::Failed("this was stopped before it began".into()))
}

/// Refuses what it can before the project is taken over, so that a refusal changes no file.
async fn prepare(context: Arc<Context>, command: &Command) -> Result<Arc<Context>, Failure> {
    let stored = || Stored::open(&context.config.project);
    match command {
        Command::Resume { plan }
        | Command::Pause { plan }
        | Command::Tell { plan, .. }
        | Command::Revise { plan, .. } => {
            drop(stored()?.plan(plan)?);
        }
        Command::Rerun { plan, steps, .. } => drop(stored()?.plan(plan)?.find_steps(steps)?),
        Command::Send { to, mode, .. } => {
            context.check_model()?;
            if let RoutingMode::Skill(name) = mode {
                context.skill(&to.agent, name)?;
            }
        }
        Command::RunPlan { to, spec, params: typed } => {
            let given = params::read(spec, typed, &Params::new())?;
            if spec.needs_model() {
                context.check_model()?;
            }
            context.check_plan(&to.agent, spec, &given).await?;
        }
        _ => {}
    }
    Ok(context)
}

/// The command's own work is recorded, whatever failed after it.
fn warn_of(parting: &EngineEnd) {
    if let Farewell::Halted(reason) = &parting.farewell {
        Output::note(&format!("warning: {reason}"));
    }
}

async fn detach(config: &Config, command: Command, output: Output) -> Result<(), Failure> {
    let (shown, mut notes) = mpsc::unbounded_channel();
    let rest = leave_with_engine(config, &command, &shown).await?;
    let mut conversation = None;
    while let Ok(followed) = notes.try_recv() {
        match followed {
            Followed::Note(note) if !note.is_empty() => Output::note(&note),
            Followed::Event { event, .. } => {
                conversation.clone_from(&event.subject.conversation_id);
            }
            _ => {}
        }
    }
    for turn in rest.work.turns {
        let conversation =
            conversation.as_ref().filter(|_| matches!(command, Command::Send { .. }));
        output.item(&json!({"turn": turn, "conversation_id": conversation}), &turn.to_string())?;
    }
    for plan in rest.work.plans {
        output.item(&json!({"plan_id": plan}), plan.as_ref())?;
    }
    Ok(())
}

async fn leave_with_engine(
    config: &Config,
    command: &Command,
    shown: &mpsc::UnboundedSender<Followed>,
) -> Result<WorkAtRest, Failure> {
    let mut pacing = Pacing::default();
    loop {
        let connection =
            client::attach(&config.project, &config.launch, ClientRole::Detached).await?;
        let follower = Follower::new(config, shown.clone());
        match follower.command(connection, command.clone()).await? {
            Some(rest) => return Ok(rest),
            None => pacing.wait(&config.project).await?,
        }
    }
}

/// Work that other commands detached is not this one's to end.
async fn hand_over(config: &Config, stranded: Vec<(ChainId, Launch)>) {
    for (root, launch) in stranded {
        let theirs = Config::load(config.project.clone(), launch, false).map_err(Failure::from);
        let (command, (unheard, _)) = (Command::Continue { root }, mpsc::unbounded_channel());
        if let Err(failure) = async { leave_with_engine(&theirs?, &command, &unheard).await }.await
        {
            Output::note(&format!("warning: detached work was interrupted too: {failure}"));
        }
    }
}

/// For a command that calls a model itself. It says so if that is the built-in one.
pub fn context_with_model(config: Config, pools: &Pools) -> Result<Arc<Context>, Failure> {
    let context = Context::new(config, pools);
    context.check_model()?;
    for note in &context.model_notes(true) {
        Output::note(note);
    }
    Ok(context)
}
