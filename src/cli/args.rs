//! The command line. Help and shell completion both come from here.

use super::global::Global;
use super::input::Message;
use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::catalogue::Catalogue;
use super::events::Events;
use super::{changes, conversations, inbox, mcp, plans};
use reyn_protocol::AgentName;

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
        /// Leave this file or folder as it is; may repeat
        #[arg(long, value_name = "PATH")]
        keep: Vec<String>,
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_arguments_clash() {
        super::Arguments::command().debug_assert();
    }
}
