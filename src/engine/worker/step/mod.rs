//! One attempt at a step, or at one of its items. The worker carries out each phase, and the
//! coordinator says which comes next.

mod commands;
mod delegated;
mod isolation;
mod model;
mod prompt;

use std::sync::Arc;

pub use prompt::step_prompt;

use self::commands::Commands;
use self::delegated::Delegate;
use super::dialogue::Dialogue;
use super::{Stop, Worker};
use reyn_coordinator::job::StepTask;
use reyn_coordinator::{PhaseEnd, Transition};
use reyn_core::plan::output::OutputSchema;
use reyn_core::plan::{CommandMentions, ItemList, TRIAL_ITEMS};
use reyn_host::threads::blocking;
use reyn_protocol::limits::ITEM_BYTES;
use reyn_protocol::{EventKind, Phase, StepSpec, Text, Work};
use reyn_workspace::Doer;

/// What carries out the phase `working`.
enum Performer {
    Model(Box<Dialogue>),
    Command(Text),
    /// With its task.
    Delegate(Delegate, Text),
}

pub struct StepWork {
    pub task: StepTask,
}

impl StepWork {
    fn step(&self) -> &StepSpec {
        self.task.step()
    }

    pub(super) async fn run(self, worker: &mut Worker) -> Result<Option<Text>, Stop> {
        if worker.is_skipped(&self.task.inputs).await? {
            return Err(Stop::Became(EventKind::PlanStepSkipped.into()));
        }
        if let Some(item) = self.task.inputs.item.as_ref().filter(|it| it.json().len() > ITEM_BYTES)
        {
            return Err(Stop::failed(format!(
                "the item has {} bytes, and the limit is 64 KiB; put it in a file, and list its path",
                item.json().len()
            )));
        }
        let work = Arc::new(self);
        let schema = work
            .step()
            .schema
            .as_deref()
            .map(OutputSchema::new)
            .transpose()
            .map_err(Stop::failed)?;
        let commands = Commands {
            inputs: &work.task.inputs,
            schema: schema.as_ref(),
            approved: work.task.approved.as_deref(),
            variables: work.skill_variables(worker).await?,
        };
        if work.task.inputs.lists() {
            return Err(Stop::Became(work.list(worker, &commands).await?.into()));
        }
        let performer = work.prepare(worker, &commands).await?;
        work.go_through_phases(worker, &commands, performer).await.map(Some)
    }

    async fn prepare(
        self: &Arc<Self>,
        worker: &mut Worker,
        commands: &Commands<'_>,
    ) -> Result<Performer, Stop> {
        match &self.step().work {
            Work::Model(work) => {
                let description = self.begin_task(worker, commands).await?;
                let dialogue = self.open_dialogue(worker, description).await?;
                if work.isolate {
                    worker.isolate(Doer::Model).await?;
                }
                Ok(Performer::Model(Box::new(dialogue)))
            }
            Work::Command(work) => {
                if work.isolate {
                    worker.isolate(Doer::Command).await?;
                }
                Ok(Performer::Command(work.run.clone()))
            }
            Work::Skill(skill) => {
                let task = self.begin_task(worker, commands).await?;
                Ok(Performer::Delegate(Delegate::Skill(skill.clone()), task))
            }
            Work::Peer(agent) => {
                let task = self.begin_task(worker, commands).await?;
                Ok(Performer::Delegate(Delegate::Peer(agent.clone()), task))
            }
        }
    }

    /// Gives the description of a step that is put to a model, its own or another's.
    async fn begin_task(&self, worker: &mut Worker, commands: &Commands<'_>) -> Result<Text, Stop> {
        let description = self.task.inputs.description().map_err(Stop::failed)?;
        worker.expose_step(&self.task.exposure, &description, self.task.skill.clone()).await;
        // No model is paid for work whose check may then not run.
        if !worker.progress.prompt.has_begun && worker.progress.children.is_empty() {
            commands.require_approval(worker).await?;
        }
        Ok(description)
    }

    /// A phase whose outcome is on the tape ends at once, so a new worker always begins with the first.
    async fn go_through_phases(
        &self,
        worker: &mut Worker,
        commands: &Commands<'_>,
        mut performer: Performer,
    ) -> Result<Text, Stop> {
        let mut result = self.work(worker, commands, &mut performer).await?;
        let mut end = PhaseEnd::Worked;
        // Where there is nothing to decide, asking would cost the step a second sync.
        if Transition::after(end, self.step(), false) == Transition::Complete {
            return Ok(result);
        }
        loop {
            end = match worker.end_phase(end).await {
                Transition::Begin(Phase::Working) => {
                    result = self.work(worker, commands, &mut performer).await?;
                    PhaseEnd::Worked
                }
                Transition::Begin(Phase::Checking) => commands.check(worker, &result).await?,
                Transition::Begin(Phase::Landing) => worker.land().await?,
                Transition::Begin(Phase::Ready) => unreachable!("a ready unit is kept waiting"),
                Transition::Complete => return Ok(result),
                Transition::Fail => return Err(commands::failure_of_check(worker)),
            };
        }
    }

    async fn work(
        &self,
        worker: &mut Worker,
        commands: &Commands<'_>,
        performer: &mut Performer,
    ) -> Result<Text, Stop> {
        match performer {
            Performer::Model(dialogue) => self.converse(worker, dialogue, commands.schema).await,
            Performer::Command(command) => commands.run(worker, command).await,
            Performer::Delegate(to, task) => {
                let answer = self.delegate(worker, to, task).await?;
                let Some(schema) = commands.schema else { return Ok(answer) };
                schema.read(&answer).map_err(|fault| unfit(&fault))
            }
        }
    }

    /// Only those that a command names, as a request can be too long for a variable.
    async fn skill_variables(&self, worker: &Worker) -> Result<Vec<(String, String)>, Stop> {
        const REQUEST: &str = "ARGUMENTS";
        const FOLDER: &str = "CLAUDE_SKILL_DIR";
        let mut variables = Vec::new();
        let Some(skill) = self.task.skill.clone() else { return Ok(variables) };
        let mentions = CommandMentions::of_step(self.step());
        if mentions.names_variable(REQUEST) {
            variables.push((REQUEST.to_owned(), self.task.goal.to_string()));
        }
        if mentions.names_variable(FOLDER) {
            let context = worker.context.clone();
            let agent = self.task.lineage.agent.clone();
            let folder = blocking(move || context.skill(&agent, &skill)).await?.folder.clone();
            variables.extend(folder.map(|it| (FOLDER.to_owned(), it.display().to_string())));
        }
        Ok(variables)
    }

    async fn list(
        self: &Arc<Self>,
        worker: &mut Worker,
        commands: &Commands<'_>,
    ) -> Result<EventKind, Stop> {
        let work = self.clone();
        let source = self.step().for_each.as_deref().and_then(|list| list.as_str());
        let unmasked = worker.unmask_for(source, &self.task.inputs).await?;
        let (items, given) = blocking(move || {
            let items =
                unmasked.map_or_else(|| work.task.inputs.items(), |unmasked| unmasked.items());
            (items, work.task.inputs.fingerprint())
        })
        .await;
        let ItemList { items, repeats } = items.map_err(Stop::failed)?;
        let over = worker.context.config.settings.plan.trial_over;
        if !items.is_empty() {
            commands.require_approval(worker).await?;
        }
        worker.prepare_list(&items, &given, self.task.earlier_list.as_ref()).await?;
        let trial = self.step().trial.filter(|&count| count > 0);
        let trial = trial.or((self.task.by_model && items.len() > over).then_some(TRIAL_ITEMS));
        let is_attended = worker.context.config.launch.flags.unattended != Some(true);
        Ok(EventKind::PlanStepListed {
            count: items.len(),
            items,
            given,
            trial: if is_attended { trial.map(|count| count as usize) } else { None },
            repeats,
        })
    }
}

fn unfit(fault: &str) -> Stop {
    Stop::failed(format!("its result does not fit the output schema: {fault}"))
}
