//! `reyn plan`: each subcommand either reads the store, or becomes one command for the engine.

pub mod file;
mod view;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use self::file::{as_yaml, write_file};
use super::global::Global;
use super::input::Message;
use super::input::Only;
use super::output::warn;
use super::stored::Stored;
use super::{Failure, Output, changes, input, work};
use reyn_core::plan::{self, keys, params};
use reyn_engine::{Context, Pools};
use reyn_host::config::Config;
use reyn_protocol::{
    AgentName, Command, Params, PlanSpec, Prune, Refusal, Rerun, RerunScope, RoutingMode, StepEdit,
};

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
        #[command(flatten)]
        only: Only,
    },
    /// Write a plan to a new file, which `plan run` takes
    Save { id: String, file: PathBuf },
    /// Run a plan file (YAML or JSON) to its end
    Run(Source),
    /// Check a plan file and draw its steps, without running it
    Check(Source),
    /// Print the JSON Schema of plan files, for editors
    Schema,
    /// Change a plan in place to be as a file says, and keep the work that still holds
    Revise {
        id: String,
        #[command(flatten)]
        source: Source,
        /// Only show what would be kept and what would run
        #[arg(long)]
        preview: bool,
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
        /// First undo what the steps that run again changed in the files
        #[arg(long, requires = "from")]
        undo: bool,
    },
    /// Follow a plan to its end, as `plan run` does; ending this leaves the plan running
    Wait { id: String },
    /// Run steps again, with what depends on them
    Retry {
        id: String,
        #[arg(value_name = "STEP", required_unless_present = "items")]
        steps: Vec<String>,
        #[command(flatten)]
        only: Only,
        /// Only show what would be kept and what would run again
        #[arg(long)]
        preview: bool,
        /// First undo what the steps that run again changed in the files
        #[arg(long)]
        undo: bool,
    },
    /// Give words to a step's model, or to those of all unfinished and failed steps
    // Clap can leave out a word in the middle only if no option follows it.
    #[command(override_usage = "reyn plan tell [OPTIONS] <ID> [STEP] <TEXT>")]
    Tell {
        id: String,
        /// The step, if the text follows. A completed one goes on from its old calls, and its dependents run again
        #[arg(value_name = "STEP|TEXT")]
        step_or_text: String,
        /// In quotes, or - to read standard input
        text: Option<String>,
        #[command(flatten)]
        only: Only,
    },
    /// Change a step and run it again, or replace its output and run its dependents again
    Edit {
        id: String,
        step: String,
        #[command(flatten)]
        change: Change,
        #[command(flatten)]
        only: Only,
    },
    /// Let the calls in flight end, and start no more
    Pause { id: String },
    /// Stop a plan and delete it, or stop one step and let the rest go on
    Discard {
        id: String,
        step: Option<String>,
        #[command(flatten)]
        only: Only,
        /// First undo what it changed in the files
        #[arg(long)]
        undo: bool,
    },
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
pub struct Source {
    /// The file, the name of a plan in .agents/plans, or - to read standard input
    file: PathBuf,
    /// Set a parameter; may repeat
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = params::assignment)]
    params: Vec<(String, String)>,
}

impl Source {
    fn read(&self, config: &Config) -> Result<PlanSpec, Failure> {
        let (spec, warnings) =
            file::read_file(&file::find(config, self.file.clone(), &self.file)?)?;
        warn(&warnings);
        Ok(spec)
    }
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
    pub async fn run(self, mut config: Config, global: &Global) -> Result<(), Failure> {
        let (output, stored) = (global.output(), || Stored::open(&config.project));
        let to = || global.addressee(&config, None);
        let again = |plan, steps, items, scope| Command::Rerun {
            plan,
            steps,
            items,
            rerun: Rerun::Clear(scope),
        };
        let command = match self {
            Self::Wait { id } => return work::wait(&config, &id, output).await,
            Self::List { all } => return view::list(&stored()?, all, output),
            Self::Show { id } => return view::show(&stored()?, &id, output),
            Self::Result { id, step: None, only, .. } if only.items.is_empty() => {
                return view::answer(&stored()?, &id, output);
            }
            Self::Result { id, step, attempt, only } => {
                let plan = stored()?.plan(&id)?;
                return view::results(
                    &plan,
                    &plan.find_places(step.as_deref(), &only.items)?,
                    attempt,
                    output,
                );
            }
            Self::Schema => return Ok(Output::line(plan::SCHEMA.trim_end())?),
            Self::Check(source) => {
                let (spec, agent) = (source.read(&config)?, to()?.agent);
                return check(config, &agent, &spec, &source.params, output).await;
            }
            Self::Revise { id, source, preview: true } => {
                let comparison =
                    stored()?.plan(&id)?.compare_with(&source.read(&config)?, &source.params)?;
                return Ok(output.item(&comparison, &comparison.describe())?);
            }
            Self::Revise { id, source, .. } => Command::Revise {
                plan: id,
                spec: source.read(&config)?,
                params: source.params,
                by: None,
            },
            Self::Save { id, file } if file == Path::new("-") => {
                return Ok(Output::line(
                    as_yaml(&stored()?.plan(&id)?.spec_to_save())?.trim_end(),
                )?);
            }
            Self::Save { id, file } => {
                return write_file(&file, &stored()?.plan(&id)?.spec_to_save());
            }
            Self::Resume { id: Some(id), from: Some(step), preview: true, undo } => {
                return preview(&config, global, &id, (&[step], &[], RerunScope::From), undo).await;
            }
            Self::Retry { id, steps, only, preview: true, undo } => {
                let named = (&steps[..], &only.items[..], RerunScope::Only);
                return preview(&config, global, &id, named, undo).await;
            }
            Self::Run(source) => {
                Command::RunPlan { to: to()?, spec: source.read(&config)?, params: source.params }
            }
            Self::New(goal) => Command::Send {
                to: to()?,
                text: goal.read(&mut config.launch)?,
                mode: RoutingMode::Plan,
            },
            Self::Resume { id: None, .. } => Command::Recover,
            Self::Resume { id: Some(plan), from: None, .. } => Command::Resume { plan },
            Self::Resume { id: Some(id), from: Some(step), undo, .. } => {
                again(id, vec![step], Vec::new(), RerunScope::From).undoing_if(undo)
            }
            Self::Retry { id, steps, only, undo, .. } => {
                again(id, steps, only.items, RerunScope::Only).undoing_if(undo)
            }
            Self::Tell { id, step_or_text, text, only } => {
                let (step, text) = match text {
                    Some(text) => (Some(step_or_text), text),
                    None => (None, step_or_text),
                };
                let text = Message { words: vec![text] }.read(&mut config.launch)?;
                Command::Tell { plan: id, step, items: only.items, text }
            }
            Self::Edit { id, step, change, only } => Command::Rerun {
                plan: id,
                steps: vec![step],
                items: only.items,
                rerun: change.read()?,
            },
            Self::Pause { id } => Command::Pause { plan: id },
            Self::Discard { id, step, only, undo } => {
                Command::Discard { plan: id, step, items: only.items }.undoing_if(undo)
            }
            Self::Prune { older_than, failed } => {
                Command::Prune(Prune { failed, older_than_days: older_than })
            }
        };
        let command = confirmed(command, &config, global).await?;
        work::carry_out(config, command, global).await
    }
}

/// With the files that the operator leaves out of its undo, if it has one that has to ask.
async fn confirmed(command: Command, config: &Config, global: &Global) -> Result<Command, Failure> {
    let Command::UndoBefore(then, _) = &command else { return Ok(command) };
    let whose = match &**then {
        Command::Rerun { plan, steps, items, rerun: Rerun::Clear(scope) } => {
            let plan = Stored::open(&config.project)?.plan(plan)?;
            let (steps, items) = plan.find_rerun(steps, items)?;
            Some(plan.undone_by(&steps, &items, *scope))
        }
        other => other.discarded(),
    };
    let Some(whose) = whose else { return Ok(command) };
    let asked = changes::confirm(&whose, &[], config, global).await?;
    Ok(Command::UndoBefore(then.clone(), asked.map(|preview| preview.kept).unwrap_or_default()))
}

async fn preview(
    config: &Config,
    global: &Global,
    id: &str,
    (steps, items, scope): (&[String], &[String], RerunScope),
    undo: bool,
) -> Result<(), Failure> {
    let plan = Stored::open(&config.project)?.plan(id)?;
    view::preview(&plan, steps, items, scope, global.output())?;
    if !undo {
        return Ok(());
    }
    let (steps, items) = plan.find_rerun(steps, items)?;
    changes::preview(&plan.undone_by(&steps, &items, scope), &[], config, global).await
}

/// A required parameter may be left out here.
async fn check(
    config: Config,
    agent: &AgentName,
    spec: &PlanSpec,
    typed: &[(String, String)],
    output: Output,
) -> Result<(), Failure> {
    let blank =
        params::missing(spec, |_| false).into_iter().map(|name| (name.to_owned(), "".into()));
    params::read(spec, typed, &blank.collect::<Params>())?;
    if let Ok(given) = params::read(spec, typed, &Params::new()) {
        keys::check_values(spec, &params::with_defaults(spec, &given)).map_err(Refusal::from)?;
    }
    let pools = Pools::default();
    let checked = Context::new(config, &pools).check_steps(agent, &spec.steps).await;
    pools.shut_down().await;
    checked?;
    view::outline(spec, output)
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
