//! The flags that every command takes.

use super::{Failure, Output};
use clap::Args;
use reyn_core::state::Conversation;
use reyn_engine::agents::Roster;
use reyn_host::config::{Config, Project};
use reyn_protocol::{Addressee, AgentName, ConversationId, Flags, Launch};
use reyn_store::Archive;
use std::fmt::Display;
use std::path::{self, Path, PathBuf};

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
            unattended: self.unattended,
            auto: self.auto,
            ..Flags::default()
        };
        let launch = Launch::of_this_process(flags).map_err(lost)?;
        Ok(Config::load(Self::project()?, launch, self.trust)?)
    }
}
