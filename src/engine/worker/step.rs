//! One attempt at a step.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::prompt::{Prompt, share_out};
use super::{Gate, Handover, Lineage, Stop, Worker};
use crate::engine::{Context, blocking};
use crate::llm::{Message, Request};
use crate::plan::{Outcome, Plan};
use crate::protocol::{AgentName, PlanId, Purpose, Refusal, StepId, StepSpec, Text, ToolResult};
use crate::tape::{Child, Tape};
use crate::tools;

const SYSTEM: &str = include_str!("../../../assets/prompts/step.md");
/// Two thirds of the context, at about three bytes a token.
const INPUT_BYTES_PER_TOKEN: usize = 2;

/// All that a worker needs to know about its step.
#[derive(Debug, Clone)]
pub struct StepTask {
    pub lineage: Lineage,
    pub tape: Tape,
    /// Of the models that have answered its plan.
    pub origins: BTreeSet<String>,
    goal: Text,
    /// The skill that the plan is a run of.
    skill: Option<String>,
    step: StepSpec,
    /// The direct dependencies. A discarded one has no result.
    inputs: Vec<(StepId, Option<Text>)>,
}

impl StepTask {
    pub fn new(plan: &Plan, step: usize) -> Self {
        let header = &plan.header;
        let dependencies = plan.graph().dependencies(step).iter().map(|&at| &plan.steps()[at]);
        Self {
            lineage: Lineage {
                agent: header.agent.clone(),
                chain_id: header.chain_id.clone(),
                root: header.root.clone(),
                hops: header.hops,
                nesting: header.nesting,
                conversation_id: header.conversation_id.clone(),
                unattended: header.unattended,
            },
            tape: plan.steps()[step].unit.current.tape.clone(),
            origins: plan.progress().origins.clone(),
            goal: plan.spec().goal.clone(),
            skill: header.skill.clone(),
            step: plan.step_spec(step).clone(),
            inputs: dependencies.map(|step| (step.id.clone(), step.output().cloned())).collect(),
        }
    }

    pub(super) async fn run(self, worker: &mut Worker) -> Result<Option<Text>, Stop> {
        if self.step.skill.is_some() || self.step.agent.is_some() {
            return self.delegate(worker).await.map(Some);
        }
        let context = worker.context.clone();
        context.wait_for_tools(&self.step.tools).await;
        let (request, readable) = blocking(move || self.request(&context)).await?;
        worker.tool_loop(Purpose::Step, request, readable.as_slice()).await.map(Some)
    }

    async fn delegate(&self, worker: &mut Worker) -> Result<Text, Stop> {
        let failed_plan = match worker.fold.children().last().cloned() {
            Some((_, None)) => return Err(Stop::Suspended),
            Some((_, Some(ToolResult { output, is_error: false, .. }))) => return Ok(output),
            Some((_, Some(failure))) if !worker.fold.is_revived() => {
                return Err(Stop::Failed(failure.output));
            }
            Some((Child::Plan(id), _)) => Some(id),
            Some((Child::Agent(_), _)) | None => None,
        };
        worker.pass(Gate::Action).await;
        let (context, agent) = (worker.context.clone(), self.lineage.agent.clone());
        let resumed = match failed_plan {
            Some(id) => blocking(move || resumed(&context, &agent, id)).await,
            None => None,
        };
        let child = match (resumed, &self.step.agent, &self.step.skill) {
            (Some(resumed), ..) => resumed,
            (_, Some(agent), _) => {
                worker.message_child(agent, self.brief(usize::MAX).into()).await?
            }
            (_, _, skill) => {
                let input = Text::from(self.brief(usize::MAX));
                worker
                    .skill_child(skill.as_deref().unwrap_or_default(), &input, true, false)
                    .await?
            }
        };
        worker.start(child);
        Err(Stop::Suspended)
    }

    /// The first request, from the files as they are now, and the skill's folder. Blocks.
    fn request(&self, context: &Context) -> Result<(Request, Option<PathBuf>), Refusal> {
        let (config, agent) = (&context.config, &self.lineage.agent);
        let mut system = Prompt::system(SYSTEM, config);
        let mut readable = None;
        if let Some(name) = &self.skill {
            let skill = context.skill(agent, name)?;
            system.part(&format!("Follow the skill {name}"), &skill.instructions(&self.goal));
            readable.clone_from(&skill.folder);
        }
        let tools = context.tools_named(&self.step.tools, agent, &self.step.description)?;
        system.surroundings(&tools, config);
        let tokens = context.models.context(self.step.model.as_deref());
        let mut user = Prompt::default();
        if self.lineage.hops == 0 && self.lineage.nesting <= 1 {
            user.text(&tools::attachments(config, &self.goal).text);
        }
        user.text(&Text::from(self.brief(tokens.saturating_mul(INPUT_BYTES_PER_TOKEN))));
        let messages = vec![Message::System(system.into()), Message::User(user.into())];
        let model = self.step.model.clone();
        Ok((Request { model, messages, tools, ..Request::default() }, readable))
    }

    /// The goal, the dependencies' results within `bytes`, and the step's own description.
    fn brief(&self, bytes: usize) -> Prompt {
        let discarded = || Text::from("(No result: the operator discarded this step.)");
        let results: Vec<Text> = self
            .inputs
            .iter()
            .map(|(_, result)| result.clone().unwrap_or_else(discarded))
            .collect();
        let mut brief = Prompt::default();
        brief.part("Goal", &self.goal);
        for ((id, _), result) in self.inputs.iter().zip(share_out(&results, bytes)) {
            brief.part(&format!("Result of {id}"), &result);
        }
        brief.part("Your step", &self.step.description);
        brief
    }
}

/// `None` if the plan has been deleted. Blocks.
fn resumed(context: &Context, agent: &AgentName, id: PlanId) -> Option<Handover> {
    let archive = &context.archive;
    let stored = archive.plan(&id).ok().flatten();
    let completed = stored.filter(|plan| plan.progress().outcome == Some(Outcome::Completed));
    let answer = completed.map(|plan| plan.answer());
    archive.layout().plan_dir(agent, &id).exists().then_some(Handover::Resumed { id, answer })
}

/// The prompt that the step gets if it runs now. Blocks.
pub fn step_prompt(context: &Context, plan: &Plan, step: usize) -> String {
    let task = StepTask::new(plan, step);
    if task.step.skill.is_some() || task.step.agent.is_some() {
        return Text::from(task.brief(usize::MAX)).to_string();
    }
    let messages = match task.request(context) {
        Ok((request, _)) => request.messages,
        Err(refusal) => return refusal.0,
    };
    let texts = messages.iter().filter_map(|message| match message {
        Message::System(text) | Message::User(text) => Some(&**text),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n\n")
}
