//! `reyn plan`: each subcommand either reads the store, or becomes one command for the engine.

mod view;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::args::{Global, Message};
use super::stored::Stored;
use super::{Failure, Output, input, work};
use crate::config::{Config, Node};
use crate::plan::Graph;
use crate::protocol::{Command, Mode, PlanSpec, Prune, Rerun, Scope, StepEdit};

/// A unique prefix of a plan's or step's id is enough.
#[derive(Debug, Subcommand)]
pub enum Action {
    /// List the unfinished plans
    List {
        /// Add the completed ones
        #[arg(long)]
        all: bool,
    },
    /// Show a plan and its steps
    Show { id: String },
    /// Print a plan's exact answer, or the output of one step
    Result {
        id: String,
        step: Option<String>,
        /// That of an earlier attempt, from 1
        #[arg(long, value_name = "N", requires = "step")]
        attempt: Option<u32>,
    },
    /// Write a plan to a new file, which `plan run` takes
    Save { id: String, file: PathBuf },
    /// Run a plan file (YAML or JSON) to its end
    Run {
        /// The file, or - to read standard input
        file: PathBuf,
    },
    /// Plan a goal without routing it, and run the plan to its end
    New(Message),
    /// Go on with a plan; without an id, apply the resume policy to all that a crash cut short
    Resume {
        id: Option<String>,
        /// Run this step again, with every later one and all their dependents
        #[arg(long, value_name = "STEP", requires = "id")]
        from: Option<String>,
        /// Only show what would be kept and what would run again
        #[arg(long, requires = "from")]
        preview: bool,
    },
    /// Follow a plan to its end, as `plan run` does; ending this leaves the plan running
    Wait { id: String },
    /// Run steps again, with what depends on them
    Retry {
        id: String,
        #[arg(value_name = "STEP", required = true)]
        steps: Vec<String>,
        /// Only show what would be kept and what would run again
        #[arg(long)]
        preview: bool,
    },
    /// Give words to a step's model, or to those of all unfinished and failed steps
    #[command(allow_missing_positional = true)]
    Tell {
        id: String,
        /// A completed one goes on from its old calls, and its dependents run again
        step: Option<String>,
        /// In quotes, or - to read standard input
        text: String,
    },
    /// Change a step and run it again, or replace its output and run its dependents again
    Edit {
        id: String,
        step: String,
        #[command(flatten)]
        change: Change,
    },
    /// Let the calls in flight end, and start no more
    Pause { id: String },
    /// Stop a plan and delete it, or stop one step and let the rest go on
    Discard { id: String, step: Option<String> },
    /// Delete the completed plans
    Prune {
        /// Only those that ended at least this long ago
        #[arg(long, value_name = "DAYS", value_parser = Prune::days)]
        older_than: Option<f64>,
        /// The failed ones too
        #[arg(long)]
        failed: bool,
    },
}

#[derive(Debug, Args)]
#[group(required = true, multiple = true)]
pub struct Change {
    /// What the step is to do
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Its tools, with commas; "" for none
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tools: Option<Vec<String>>,
    /// Its class or provider/name; "" for the default
    #[arg(long, value_name = "MODEL")]
    step_model: Option<String>,
    /// Take this file, or - for standard input, as its output
    #[arg(long, value_name = "FILE", conflicts_with_all = ["description", "tools", "step_model"])]
    output: Option<PathBuf>,
}

impl Default for Action {
    fn default() -> Self {
        Self::List { all: false }
    }
}

impl Action {
    pub async fn run(self, config: Config, global: &Global) -> Result<(), Failure> {
        let (output, stored) = (global.output(), || Stored::open(&config.project));
        let to = || global.addressee(&config, None);
        let again = |plan, steps, scope| Command::Rerun { plan, steps, rerun: Rerun::Clear(scope) };
        let command = match self {
            Self::Wait { id } => return work::wait(&config, &id, output).await,
            Self::List { all } => return view::list(&stored()?, all, output),
            Self::Show { id } => return view::show(&stored()?, &id, output),
            Self::Result { id, step: None, .. } => return view::answer(&stored()?, &id, output),
            Self::Result { id, step: Some(step), attempt } => {
                return view::result(&stored()?.plan(&id)?, &step, attempt, output);
            }
            Self::Save { id, file } if file == Path::new("-") => {
                return Ok(Output::line(as_yaml(stored()?.plan(&id)?.spec())?.trim_end())?);
            }
            Self::Save { id, file } => return write_file(&file, stored()?.plan(&id)?.spec()),
            Self::Resume { id: Some(id), from: Some(step), preview: true } => {
                return view::preview(&stored()?.plan(&id)?, &[step], Scope::From, output);
            }
            Self::Retry { id, steps, preview: true } => {
                return view::preview(&stored()?.plan(&id)?, &steps, Scope::Only, output);
            }
            Self::Run { file } => Command::RunPlan { to: to()?, spec: read_file(&file)? },
            Self::New(goal) => Command::Send { to: to()?, text: goal.read()?, mode: Mode::Plan },
            Self::Resume { id: None, .. } => Command::Recover,
            Self::Resume { id: Some(plan), from: None, .. } => Command::Resume { plan },
            Self::Resume { id: Some(id), from: Some(step), .. } => {
                again(id, vec![step], Scope::From)
            }
            Self::Retry { id, steps, .. } => again(id, steps, Scope::Only),
            Self::Tell { id, step, text } => {
                Command::Tell { plan: id, step, text: Message { words: vec![text] }.read()? }
            }
            Self::Edit { id, step, change } => {
                Command::Rerun { plan: id, steps: vec![step], rerun: change.read()? }
            }
            Self::Pause { id } => Command::Pause { plan: id },
            Self::Discard { id, step } => Command::Discard { plan: id, step },
            Self::Prune { older_than, failed } => {
                Command::Prune(Prune { failed, older_than_days: older_than })
            }
        };
        work::carry_out(config, command, global).await
    }
}

impl Change {
    fn read(self) -> Result<Rerun, Failure> {
        if let Some(file) = self.output {
            return Ok(Rerun::Output(input::read_file(&file)?.into()));
        }
        let named = |tools: Vec<String>| {
            tools
                .iter()
                .map(|tool| tool.trim().to_owned())
                .filter(|tool| !tool.is_empty())
                .collect()
        };
        let (description, tools) = (self.description.map(Into::into), self.tools.map(named));
        Ok(Rerun::Edit(StepEdit { description, tools, model: self.step_model }))
    }
}

pub fn read_file(file: &Path) -> Result<PlanSpec, Failure> {
    let name = file.to_string_lossy();
    let invalid = |cause| Failure::Usage(format!("{name} is not a valid plan: {cause}"));
    let source = input::read_file(file)?;
    // A large plan is written by a program. Its exact JSON needs no leniency and no line numbers,
    // which would take most of the time before its first step.
    let spec = if let Ok(spec) = serde_json::from_str(&source) {
        spec
    } else {
        let document = Node::parse(&source, &name)?;
        if document.is_null() {
            return Err(invalid("it is empty; a plan has a goal and steps".to_owned()));
        }
        document.read(&mut Vec::new())?
    };
    Graph::new(&spec).map_err(|fault| invalid(fault.0))?;
    Ok(spec)
}

pub fn write_file(file: &Path, spec: &PlanSpec) -> Result<(), Failure> {
    let content = if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) {
        serde_json::to_string_pretty(spec).map_err(std::io::Error::from)? + "\n"
    } else {
        as_yaml(spec)?
    };
    super::output::create_file(file, &content)
}

fn as_yaml(spec: &PlanSpec) -> std::io::Result<String> {
    serde_yaml::to_string(spec).map_err(std::io::Error::other)
}
