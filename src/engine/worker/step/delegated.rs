//! The work of a step that a skill or another agent does.

use super::StepWork;
use super::prompt::results_for_model;
use crate::Context;
use crate::worker::{ChildWork, Gate, Stop, Worker};
use reyn_core::plan::PlanOutcome;
use reyn_core::tape::Child;
use reyn_host::threads::blocking;
use reyn_protocol::{AgentName, PlanId, Text, ToolResult, text};

pub(super) enum Delegate {
    Skill(String),
    Peer(AgentName),
}

impl StepWork {
    pub(super) async fn delegate(
        &self,
        worker: &mut Worker,
        to: &Delegate,
        description: &str,
    ) -> Result<Text, Stop> {
        let failed_plan = match worker.progress.children.last().cloned() {
            Some((_, None)) => return Err(Stop::Suspended),
            Some((_, Some(ToolResult { output, is_error: false, .. }))) => return Ok(output),
            Some((_, Some(failure))) if !worker.progress.is_revived => {
                return Err(Stop::Failed(failure.output));
            }
            Some((Child::Plan(id), _)) => Some(id),
            Some((Child::Agent(_), _)) | None => None,
        };
        worker.pass(Gate::Action).await;
        let context = worker.context.clone();
        let agent = self.task.lineage.agent.clone();
        let resumed = match failed_plan {
            Some(id) => blocking(move || resumed(&context, &agent, id)).await,
            None => None,
        };
        let task = Text::from(description);
        let background = self.task.background.and(&text::paragraphs([
            self.brief(results_for_model(&self.task.inputs)),
            self.demands(),
        ]));
        let child = match (resumed, to) {
            (Some(resumed), _) => resumed,
            (None, Delegate::Peer(agent)) => worker.message_child(agent, task, background).await?,
            (None, Delegate::Skill(skill)) => {
                worker.skill_child(skill, &task, background, true, false).await?
            }
        };
        worker.start(child);
        Err(Stop::Suspended)
    }
}

/// `None` if the plan has been deleted. Blocks.
fn resumed(context: &Context, agent: &AgentName, id: PlanId) -> Option<ChildWork> {
    let archive = &context.archive;
    let stored = archive.plan(&id).ok().flatten();
    let completed = stored.filter(|plan| plan.progress().outcome == Some(PlanOutcome::Completed));
    let answer = completed.map(|plan| plan.answer());
    archive.layout().plan_dir(agent, &id).exists().then_some(ChildWork::Resumed { id, answer })
}
