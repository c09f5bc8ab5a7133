//! One attempt at a step.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::briefing::Briefing;
use super::dialogue::{Dialogue, can_read};
use super::shelf::Shelf;
use super::{Gate, Handover, Lineage, Stop, Worker, attachments, surroundings};
use crate::engine::{Context, blocking, own_tools};
use crate::llm::{Message, Request};
use crate::memory::Memory;
use crate::plan::{Outcome, Plan};
use crate::protocol::{
    AgentName, Background, Opened, PlanId, Purpose, Refusal, StepId, StepSpec, Subject, Text, Tier,
    Told, ToolResult, text,
};
use crate::store::shelf_of;
use crate::tape::{Child, Tape};
use crate::tools::{self, Attached};

const SMALL: &str = include_str!("../../../assets/prompts/step.md");
const CAPABLE: &str = include_str!("../../../assets/prompts/capable/step.md");
const RECALL_BYTES: usize = 4096;
/// Two thirds of the context, at about three bytes a token.
const INPUT_BYTES_PER_TOKEN: usize = 2;

/// All that a worker needs to know about its step.
#[derive(Debug, Clone)]
pub struct StepTask {
    pub lineage: Lineage,
    pub subject: Subject,
    pub tape: Tape,
    pub background: Background,
    /// As on its tape, with its opening.
    opened: Option<Opened>,
    /// Where its plan was started, from the project's root.
    folder: PathBuf,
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
        let tape = &plan.steps()[step].unit.current.tape;
        let whole = |opened: &Opened| Opened {
            opening: plan.progress().openings.get(&opened.key).cloned(),
            ..opened.clone()
        };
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
            subject: plan.subject(step),
            tape: tape.clone(),
            background: header.background.clone(),
            opened: tape.opened().map(whole),
            folder: header.folder.as_str().into(),
            origins: plan.progress().origins.clone(),
            goal: plan.spec().goal.clone(),
            skill: header.skill.clone(),
            step: plan.step_spec(step).clone(),
            inputs: dependencies.map(|step| (step.id.clone(), step.output().cloned())).collect(),
        }
    }

    pub(super) async fn run(self, worker: &mut Worker) -> Result<Option<Text>, Stop> {
        if !self.step.has_model() {
            return self.delegate(worker).await.map(Some);
        }
        let context = worker.context.clone();
        context.wait_for_tools(&self.step.tools).await;
        let (tier, shelf) =
            (context.models.tier(self.step.model.as_deref()).await, worker.shelf.clone());
        let mut dialogue = blocking(move || self.dialogue(&context, tier, shelf.as_ref())).await?;
        if let Some(opening) = dialogue.opened.opening.clone() {
            worker.check_media(dialogue.model(), &opening.lead.parts).await?;
            worker.fold.inherit(opening.lead.versions.iter().cloned());
        }
        worker.tool_loop(&mut dialogue).await.map(Some)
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
        let task = &self.step.description;
        let background = self.background.and(&self.brief(self.results()));
        let child = match (resumed, &self.step.agent, &self.step.skill) {
            (Some(resumed), ..) => resumed,
            (_, Some(agent), _) => worker.message_child(agent, task.clone(), background).await?,
            (_, _, skill) => {
                let skill = skill.as_deref().unwrap_or_default();
                worker.skill_child(skill, task, background, true, false).await?
            }
        };
        worker.start(child);
        Err(Stop::Suspended)
    }

    /// Blocks.
    fn dialogue(
        &self,
        context: &Context,
        tier: Tier,
        shelf: Option<&String>,
    ) -> Result<Dialogue, Refusal> {
        let (config, agent, model) =
            (&context.config, &self.lineage.agent, self.step.model.clone());
        let mut tools =
            context.tools_named(&self.step.tools, tier, agent, &self.step.description)?;
        if tier == Tier::Capable && !tools.is_empty() {
            tools.push(own_tools::give_up());
        }
        let tokens = context.models.context(model.as_deref());
        let base = if tier == Tier::Small { SMALL } else { CAPABLE };
        let mut briefing = Briefing::new(context, base, tier, &self.folder, tokens);
        let skill = self.skill.as_ref().map(|name| context.skill(agent, name)).transpose()?;
        if let Some(skill) = &skill {
            let heading = format!("Follow the skill {}", skill.name);
            briefing.add_part(&heading, &skill.instructions(&self.goal));
        }
        // A capable model's steps go without, so that all of them open alike.
        briefing.add((tier == Tier::Small).then(|| surroundings::files(config, &tools)));
        briefing.add(surroundings::of(context, tier, &self.folder, &tools));
        let topic =
            if self.background.words.is_empty() { &self.goal } else { &self.background.words };
        briefing.add_memories(
            &Memory::load(&config.project, agent),
            topic,
            RECALL_BYTES.min(tokens / 4),
        );

        let shelf = Shelf::new(&context.archive, shelf.filter(|_| can_read(&tools)));
        let (most, bytes) =
            (config.settings.limits.tool_output, tokens.saturating_mul(INPUT_BYTES_PER_TOKEN));
        let request = Request { model, tools, ..Request::default() };
        let lead = || self.lead(context, &shelf, bytes);
        let mut dialogue = Dialogue::new(
            context,
            (Purpose::Step, tier),
            request,
            briefing,
            self.opened.clone(),
            lead,
        );
        let lead = dialogue
            .opened
            .opening
            .as_ref()
            .map(|opening| opening.lead.clone())
            .unwrap_or_default();
        let bytes = bytes.saturating_sub(lead.text.len()).max(bytes / 2);
        let brief = self.brief(shelf.share_out(&self.results(), most, bytes));
        let own = text::titled("Your step", &self.step.description);
        dialogue.earlier.push(Message::User(text::paragraphs([&*lead.text, &brief, &own]).into()));
        dialogue.earlier.extend(lead.parts.into_iter().map(Message::Media));
        dialogue.readable.extend(skill.and_then(|skill| skill.folder.clone()));
        Ok(dialogue)
    }

    /// What is the same for every step of the plan, within about `bytes`. Blocks.
    fn lead(&self, context: &Context, shelf: &Shelf, bytes: usize) -> Told {
        let Background { words, context: earlier } = self.background.clone();
        // Further away, a name may have been put there by any model or file on the way.
        let attached = if self.lineage.hops == 0 && self.lineage.nesting <= 1 {
            let naming = text::paragraphs([&self.goal, &words, &earlier]);
            let mut attached = tools::attachments(&context.config, &naming);
            let mut pasted = tools::operator_attachments(&context.config, &words).media;
            pasted.retain(|file| !attached.media.contains(file));
            attached.media.extend(pasted);
            attached
        } else {
            Attached::default()
        };
        let words = if words.trim() == self.goal.trim() { Text::default() } else { words };
        let most = context.config.settings.limits.tool_output;
        let fitted = shelf.share_out(&[earlier, words], most, bytes / 4 * 3);
        let words = text::titled("The operator's own words, which this plan serves", &fitted[1]);
        let told = attachments::told("", attached);
        Told { text: text::paragraphs([&*told.text, &fitted[0], &words]).into(), ..told }
    }

    fn results(&self) -> Vec<Text> {
        let discarded = || Text::from("(No result: the operator discarded this step.)");
        self.inputs.iter().map(|(_, result)| result.clone().unwrap_or_else(discarded)).collect()
    }

    /// The goal, and the dependencies' `results`.
    fn brief(&self, results: Vec<Text>) -> String {
        let results = self.inputs.iter().zip(results);
        let results =
            results.map(|((id, _), result)| text::titled(&format!("Result of {id}"), &result));
        text::paragraphs([text::titled("Goal", &self.goal)].into_iter().chain(results))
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

/// The prompt that the step gets if it runs anew.
pub async fn step_prompt(context: Arc<Context>, plan: &Plan, step: usize) -> String {
    let task = StepTask { opened: None, ..StepTask::new(plan, step) };
    if !task.step.has_model() {
        return text::paragraphs([&task.brief(task.results()), &*task.step.description]);
    }
    let (tier, shelf) =
        (context.models.tier(task.step.model.as_deref()).await, shelf_of(&task.subject));
    let dialogue = match blocking(move || task.dialogue(&context, tier, shelf.as_ref())).await {
        Ok(dialogue) => dialogue,
        Err(refusal) => return refusal.0,
    };
    let messages = [dialogue.system()].into_iter().chain(dialogue.earlier);
    text::paragraphs(messages.filter_map(|message| match message {
        Message::System(text) | Message::User(text) => Some(text),
        _ => None,
    }))
}
