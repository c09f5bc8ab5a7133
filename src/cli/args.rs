//! The command line. Help and shell completion both come from here.

use std::fmt::Display;
use std::path::{self, Path, PathBuf};

use clap::{Args, Parser, Subcommand};

use super::catalogue::Catalogue;
use super::events::Events;
use super::{Failure, Output, changes, conversations, inbox, mcp, plans};
use crate::agents::Roster;
use crate::config::{Config, Project};
use crate::protocol::{Addressee, AgentName, ConversationId, Flags, Launch};
use crate::state::Conversation;
use crate::store::Archive;

const EXAMPLES: &str = "\
Examples:
  reyn                                       Open the console
  reyn --model ollama/qwen3:4b               Open it on a model of your own
  reyn run \"Summarise README.md\"             One turn; the answer goes to standard output
  reyn plan run plan.yaml                    Run a plan file to its end
  reyn plan run plan.yaml --detach           Leave it to run in the background
  reyn status                                See what has happened, and what waits
  reyn plan resume                           Go on with whatever a crash cut short
  reyn plan resume abc1 --from step_2        Run a plan again from a step
  reyn events --filter plan_step_completed   Read the event log

Exit codes: 0 done, 1 failed, 2 bad usage, configuration or input, 3 waiting for the operator";

/// A terminal console for LLM agents, with plans that survive a crash
#[derive(Debug, Parser)]
#[command(name = "reyn", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Option<Action>,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Global {
    /// Read these settings on top of all other files
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use this model for every class: provider/name, or a bare name with --api-base
    #[arg(long, global = true)]
    model: Option<String>,
    /// The address of an OpenAI-compatible server, which usually ends in /v1
    #[arg(long, global = true, value_name = "URL")]
    api_base: Option<String>,
    /// The agent to talk to [default: default]
    #[arg(long, global = true, value_name = "NAME")]
    pub agent: Option<AgentName>,
    /// Trust this project's files, now and until what they ask for changes
    #[arg(long, global = true)]
    trust: bool,
    /// Use this conversation, without making it the current one
    #[arg(long, global = true, value_name = "ID", conflicts_with_all = ["new", "unattended"])]
    conversation: Option<String>,
    /// Use a new conversation, without making it the current one
    #[arg(long, global = true, conflicts_with = "unattended")]
    new: bool,
    /// Return once the work is recorded, print its id, and leave it to an engine
    #[arg(long, global = true)]
    pub detach: bool,
    /// For cron and CI: a question fails its step, and the work joins no conversation
    #[arg(long, global = true, value_name = "false", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    unattended: Option<bool>,
    /// Change the project's files, and run commands in the sandbox, without asking
    #[arg(long, global = true, value_name = "false", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    auto: Option<bool>,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    pub json: bool,
}

fn lost(error: impl Display) -> Failure {
    Failure::Usage(format!("cannot open the current folder: {error}"))
}

impl Global {
    pub fn output(&self) -> Output {
        Output { json: self.json }
    }

    pub fn project() -> Result<Project, Failure> {
        Project::find(Path::new(".")).map_err(lost)
    }

    /// Whom new work is for. A conversation that is named brings its own agent.
    pub fn addressee(
        &self,
        config: &Config,
        named: Option<AgentName>,
    ) -> Result<Addressee, Failure> {
        let mut agent = named.or_else(|| self.agent.clone());
        let mut conversation = self.new.then(ConversationId::random);
        if let Some(prefix) = &self.conversation {
            let state = Archive::new(&config.project).load()?.state;
            let Conversation { id, agent: theirs, .. } = state.find_conversation(prefix)?;
            if let Some(other) = agent.replace(theirs.clone()).filter(|agent| agent != theirs) {
                let refusal = format!("conversation {id} is with the agent {theirs}, not {other}");
                return Err(Failure::Usage(refusal));
            }
            conversation = Some(id.clone());
        }
        let agent = agent.unwrap_or_default();
        Roster::load(&config.project).get(agent.as_ref())?;
        Ok(Addressee { agent, conversation })
    }

    /// Finds the project from the current folder, and reads its settings.
    pub fn load(&self) -> Result<Config, Failure> {
        let config = self.config.as_deref().map(path::absolute).transpose().map_err(lost)?;
        let flags = Flags {
            config: config.map(PathBuf::into_os_string),
            model: self.model.clone(),
            api_base: self.api_base.clone(),
            chosen: None,
            unattended: self.unattended,
            auto: self.auto,
        };
        let launch = Launch::of_this_process(flags).map_err(lost)?;
        Ok(Config::load(Self::project()?, launch, self.trust)?)
    }
}

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Open the console, as `reyn` alone does
    Chat {
        /// The agent to attach to
        #[arg(value_name = "AGENT")]
        name: Option<AgentName>,
    },
    /// Send one message, and wait for all the work that it starts
    Run {
        /// Run this skill on the message, without routing
        #[arg(long, value_name = "NAME")]
        skill: Option<String>,
        #[command(flatten)]
        message: Message,
    },
    /// Print the router's decision for a message, and act on nothing
    Route(Message),
    /// Run, list, inspect and control plans
    #[command(alias = "plans")]
    Plan {
        #[command(subcommand)]
        action: Option<plans::Action>,
    },
    /// Print what a turn, plan or step changed in the files, as a patch that `git apply` takes
    Diff(changes::Target),
    /// Take those changes back; later edits stay, and on a conflict nothing changes
    Undo {
        #[command(flatten)]
        target: changes::Target,
        /// Only show what it would do
        #[arg(long)]
        preview: bool,
    },
    /// Take back the last undo
    Redo,
    /// List the questions that wait for you, or answer one
    Inbox {
        #[command(subcommand)]
        action: Option<inbox::Action>,
    },
    /// List or take back the approvals that you have saved
    Approvals {
        #[command(subcommand)]
        action: Option<super::approvals::Action>,
    },
    /// List, print or delete conversations
    #[command(alias = "conversations")]
    Conversation {
        #[command(subcommand)]
        action: Option<conversations::Action>,
    },
    /// Show the engine, what has happened since a console was last open, and what waits
    Status {
        /// For every project in which you have an engine
        #[arg(long)]
        all: bool,
    },
    /// End the engine; its plans become interrupted
    Stop,
    /// Run this project's engine. A console, or --detach, starts it when it is needed
    #[command(hide = true)]
    Engine,
    /// Read the event log
    Events(Events),
    #[command(flatten)]
    Catalogue(Catalogue),
    /// List, add or remove MCP servers, and log in to them
    Mcp {
        #[command(subcommand)]
        action: Option<mcp::Action>,
    },
    /// Measure reyn on cases of your own
    #[command(subcommand)]
    Eval(Eval),
    /// Check the configuration, and each model's key, streaming, schema and tool support
    Doctor,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Subcommand)]
pub enum Eval {
    /// Print the router's accuracy and confusion table
    Routing {
        /// JSON lines of `message` and `intent`, and optionally `skill`, `agent` or `plan`
        file: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct Message {
    /// The text. A last - adds standard input to it
    #[arg(value_name = "MESSAGE", required = true)]
    pub words: Vec<String>,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_arguments_clash() {
        super::Arguments::command().debug_assert();
    }
}
