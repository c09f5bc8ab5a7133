//! Arguments, wiring, headless commands and exit codes.

mod approvals;
mod args;
mod catalogue;
mod changes;
mod console;
mod conversations;
mod doctor;
mod engine;
mod eval;
mod events;
mod global;
mod host;
mod inbox;
mod input;
mod mcp;
mod output;
mod plans;
mod process;
mod progress;
mod question;
mod route;
mod status;
mod stored;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use args::{Action, Arguments, Eval};
use global::Global;
pub use output::{Failure, Output};

use reyn_engine::Pools;
use reyn_host::config::Config;
use reyn_protocol::{Command, RoutingMode, Text, slash};

pub fn main() -> ExitCode {
    match process::block_on(run(Arguments::parse())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            if let Failure::Stopped(..) = failure {
                process::exit_soon(failure.exit_code());
            }
            failure.report();
            failure.exit_code().into()
        }
    }
}

async fn run(Arguments { action, global }: Arguments) -> Result<(), Failure> {
    let output = global.output();
    let action = match action.unwrap_or(Action::Chat { name: None }) {
        Action::Completions { shell } => return completions(shell),
        Action::Doctor => return doctor::run(global.load()?, output).await,
        Action::Engine => return engine::serve().await,
        // Broken settings must not keep an engine from being seen or stopped.
        Action::Status { all } => return status::print(all, output).await,
        Action::Stop => return engine::stop(&Global::project()?, output).await,
        action => action,
    };
    let mut config = global.load()?;
    let _diagnostics = process::log_diagnostics(&config.user);
    let agent = global.agent.clone().unwrap_or_default();
    if !matches!(action, Action::Chat { .. }) {
        warn_about(&config);
    }
    match action {
        Action::Chat { name } => {
            let to = global.addressee(&config, name)?;
            console::open(config, to).await
        }
        Action::Run { skill, message } => {
            let (to, text) =
                (global.addressee(&config, None)?, for_a_model(message.read(&mut config.launch)?)?);
            let mode = skill.map_or(RoutingMode::Route, RoutingMode::Skill);
            work::carry_out(config, Command::Send { to, text, mode }, &global).await
        }
        Action::Route(message) => {
            let message = for_a_model(message.read(&mut config.launch)?)?;
            route::print(
                &work::context_with_model(config, &Pools::default())?,
                agent,
                message,
                output,
            )
            .await
        }
        Action::Plan { action } => action.unwrap_or_default().run(config, &global).await,
        Action::Diff(target) => target.diff(config, &global).await,
        Action::Undo { target, preview, keep } => target.undo(preview, keep, config, &global).await,
        Action::Redo => work::carry_out(config, Command::Redo, &global).await,
        Action::Inbox { action } => action.unwrap_or_default().run(config, &global).await,
        Action::Approvals { action } => action.unwrap_or_default().run(&config, output),
        Action::Conversation { action } => action.unwrap_or_default().run(config, &global).await,
        Action::Mcp { action } => action.unwrap_or_default().run(config, output).await,
        Action::Events(events) => events.print(&config.project, global.agent.as_ref(), output),
        Action::Catalogue(catalogue) => catalogue.run(&config, &agent, output),
        Action::Eval(Eval::Routing { file }) => {
            eval::routing(
                &work::context_with_model(config, &Pools::default())?,
                &agent,
                &file,
                output,
            )
            .await
        }
        Action::Completions { .. }
        | Action::Doctor
        | Action::Engine
        | Action::Status { .. }
        | Action::Stop => Ok(()),
    }
}

fn for_a_model(message: Text) -> Result<Text, Failure> {
    if slash::parse(&message).is_ok() {
        let advice = "slash commands work in the console; `reyn --help` lists those of a shell";
        return Err(Failure::Usage(advice.to_owned()));
    }
    Ok(message)
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "reyn", &mut script);
    Ok(Output::bytes(&script)?)
}

fn warn_about(config: &Config) {
    output::warn(&config.warnings);
    if !config.withheld.is_empty() {
        let requests = config.withheld.join("\n  ");
        Output::note(&format!(
            "warning: this project is not trusted, so its files may not do this. Allow it with \
             --trust:\n  {requests}"
        ));
    }
}
