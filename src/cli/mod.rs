//! Arguments, wiring, headless commands and exit codes.

mod args;
mod catalogue;
mod console;
mod doctor;
mod eval;
mod events;
mod host;
mod inbox;
mod input;
mod output;
mod plans;
mod process;
mod progress;
mod route;
mod stored;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use args::{Action, Arguments, Eval};
pub use output::{Failure, Output};

use crate::agents::Roster;
use crate::config::Config;
use crate::protocol::{AgentName, Command, Mode, Text, slash};

pub fn main() -> ExitCode {
    match process::block_on(run(Arguments::parse())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.report();
            failure.exit_code().into()
        }
    }
}

async fn run(Arguments { action, global }: Arguments) -> Result<(), Failure> {
    let output = Output { json: global.json };
    let action = match action.unwrap_or(Action::Chat { name: None }) {
        Action::Completions { shell } => return completions(shell),
        Action::Doctor => return doctor::run(global.load()?, output).await,
        action => action,
    };
    let config = global.load()?;
    let _diagnostics = process::log_diagnostics(&config.user);
    let agent = global.agent.clone().unwrap_or_default();
    if !matches!(action, Action::Chat { .. }) {
        warn_about(&config);
    }
    match action {
        Action::Chat { name } => {
            let agent = known_agent(&config, name.unwrap_or(agent))?;
            console::open(config, agent).await
        }
        Action::Run { skill, message } => {
            let (agent, text) = (known_agent(&config, agent)?, for_a_model(message.read()?)?);
            let mode = skill.map_or(Mode::Route, Mode::Skill);
            work::carry_out(config, Command::Send { agent, text, mode }, output).await
        }
        Action::Route(message) => {
            let message = for_a_model(message.read()?)?;
            route::print(&work::services_with_model(config)?, agent, message, output).await
        }
        Action::Plan { action } => action.unwrap_or_default().run(config, agent, output).await,
        Action::Inbox { action } => action.unwrap_or_default().run(config, output).await,
        Action::Events(events) => events.print(&config.project, global.agent.as_ref(), output),
        Action::Catalogue(catalogue) => catalogue.run(&config, &agent, output),
        Action::Eval(Eval::Routing { file }) => {
            eval::routing(&work::services_with_model(config)?, &agent, &file, output).await
        }
        Action::Completions { .. } | Action::Doctor => Ok(()),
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

fn known_agent(config: &Config, agent: AgentName) -> Result<AgentName, Failure> {
    Roster::load(&config.project).get(agent.as_ref())?;
    Ok(agent)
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
