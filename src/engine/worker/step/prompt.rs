//! What a step's model, skill or agent is told.

use std::sync::Arc;

use super::StepWork;
use crate::memory::Memory;
use crate::worker::briefing::Briefing;
use crate::worker::dialogue::{Dialogue, can_read};
use crate::worker::long_texts::LongTexts;
use crate::worker::{attachments, offer, surroundings};
use crate::{Context, own_tools};
use reyn_coordinator::job::StepTask;
use reyn_core::plan::expression::DependencyResult;
use reyn_core::plan::{CommandMentions, Plan, StepInputs, StepState, UnitPlace, output};
use reyn_host::threads::blocking;
use reyn_llm::{Message, Request, fit};
use reyn_protocol::{
    Background, EngineTool, Purpose, Refusal, Text, Tier, ToldMessage, Work, text,
};
use reyn_store::shelf_of;
use reyn_tools::Attached;

const SMALL: &str = include_str!("../../assets/prompts/step.md");
const CAPABLE: &str = include_str!("../../assets/prompts/capable/step.md");
const RECALL_BYTES: usize = 4096;

impl StepWork {
    /// What the step's result must be like.
    pub(super) fn demands(&self) -> String {
        let schema = self.step().schema.as_ref().map(|schema| {
            format!("Your last reply must be only JSON that fits this schema:\n{schema}")
        });
        let check = self.step().check.as_ref().map(|check| {
            let mentions = CommandMentions::of_command(check);
            let mut names = String::new();
            if self.task.inputs.item.is_some() && mentions.names_variable("ITEM") {
                names.push_str(" $ITEM is your item.");
            }
            if mentions.names_variable("OUTPUT") {
                names.push_str(" $OUTPUT is a file that holds your reply.");
            }
            format!("After your last reply this check is run for you, and if it fails you get its output.{names}\n$ {check}")
        });
        let copy = self.step().is_isolated().then(|| {
            "You work in a copy of the project of your own, where nobody else is at work; use relative paths. Your changes to files are merged into the project once you are done. Commits, caches and changes to installed dependencies are not.".to_owned()
        });
        text::paragraphs(copy.into_iter().chain(schema).chain(check))
    }

    /// Blocks.
    pub(super) fn dialogue(
        &self,
        context: &Context,
        tier: Tier,
        shelf: Option<&String>,
        description: &str,
    ) -> Result<Dialogue, Refusal> {
        let config = &context.config;
        let agent = &self.task.lineage.agent;
        let model = self.step().model().map(str::to_owned);
        let mut tools = context.tools_named(self.step().tools(), tier, agent, description)?;
        if tier == Tier::Capable && !tools.is_empty() {
            tools.push(own_tools::spec(EngineTool::GiveUp, tier));
        }
        let is_narrowed = tools.len() > offer::MOST_IN_ALL;
        let mut picked = Vec::new();
        if is_narrowed {
            let before = self.task.opened.as_ref().map_or(&[][..], |opened| &opened.picked);
            (tools, picked) = offer::choose(tools, before, description);
        }
        let tokens = context.models.context(model.as_deref());
        let base = if tier == Tier::Small { SMALL } else { CAPABLE };
        let mut briefing = Briefing::new(context, base, tier, &self.task.folder, tokens);
        let skill = self.task.skill.as_ref().map(|name| context.skill(agent, name)).transpose()?;
        if let Some(skill) = &skill {
            let heading = format!("Follow the skill {}", skill.name);
            briefing.add_part(&heading, &skill.instructions(&self.task.goal));
        }
        // A capable model's steps go without, so that all of them open alike.
        briefing.add((tier == Tier::Small).then(|| surroundings::files(config, &tools)));
        briefing.add(surroundings::of(context, tier, &self.task.folder, &tools));
        let topic = if self.task.background.words.is_empty() {
            &self.task.goal
        } else {
            &self.task.background.words
        };
        briefing.add_memories(
            &Memory::load(&config.project, agent),
            topic,
            RECALL_BYTES.min(tokens / 4),
        );

        let shelf = LongTexts::new(&context.archive, if can_read(&tools) { shelf } else { None });
        // A provider refuses what its strict mode does not take. A local server enforces any schema.
        let schema = match self.step().schema.as_deref() {
            Some(_) if !tools.is_empty() => None,
            Some(schema) if tier == Tier::Small && schema["type"] == "object" => {
                Some(schema.clone())
            }
            other => other.and_then(output::strict_form),
        };
        let schema = schema.map(|schema| reyn_llm::ReplySchema { name: "result", schema });
        let request = Request { model, tools, schema, ..Request::default() };
        let room = fit::budget(&request, tokens);
        let lead = || self.lead(context, &shelf, room / 2);
        let mut dialogue = Dialogue::new(
            context,
            (Purpose::Step, tier),
            request,
            briefing,
            self.task.opened.clone(),
            lead,
        );
        let lead = dialogue
            .opened
            .opening
            .as_ref()
            .map(|opening| opening.lead.clone())
            .unwrap_or_default();
        let own = text::paragraphs([text::titled("Your step", description), self.demands()]);
        let taken =
            fit::size(&[dialogue.system()]) + lead.text.len() + self.task.goal.len() + own.len();
        // A model that reads on needs room for what it reads.
        let bytes = room.saturating_sub(taken) / 4 * 3;
        let most = config.settings.limits.tool_output;
        let brief = self.brief(shelf.share_out(&results_for_model(&self.task.inputs), most, bytes));
        dialogue.earlier.push(Message::User(text::paragraphs([&*lead.text, &brief, &own]).into()));
        dialogue.earlier.extend(lead.parts.into_iter().map(Message::Media));
        dialogue.opened.picked = picked;
        dialogue.listed_tools = is_narrowed.then(|| self.step().tools().to_vec());
        dialogue.first_known_attempt = self.task.first_known_attempt;
        dialogue.runner = self.step().runner.as_deref().map(str::to_owned);
        dialogue.readable.extend(skill.and_then(|skill| skill.folder.clone()));
        Ok(dialogue)
    }

    /// What is the same for every step of the plan, within about `bytes` if the model can read the
    /// rest. Blocks.
    fn lead(&self, context: &Context, shelf: &LongTexts, bytes: usize) -> ToldMessage {
        let Background { words, context: earlier, .. } = self.task.background.clone();
        // Further away, a name may have been put there by any model or file on the way.
        let attached = if self.task.lineage.hops == 0 && self.task.lineage.nesting <= 1 {
            let naming = text::paragraphs([&self.task.goal, &words, &earlier]);
            let mut attached = reyn_tools::attachments(&context.config, &naming);
            let mut pasted = reyn_tools::operator_attachments(&context.config, &words).media;
            pasted.retain(|file| !attached.media.contains(file));
            attached.media.extend(pasted);
            attached
        } else {
            Attached::default()
        };
        let words = if words.trim() == self.task.goal.trim() { Text::default() } else { words };
        let most = context.config.settings.limits.tool_output;
        let fitted = shelf.share_out(&[earlier, words], most, bytes / 2);
        let words = text::titled("The operator's own words, which this plan serves", &fitted[1]);
        let mut told = attachments::told("", attached.for_model(shelf.is_readable()));
        let left = bytes.saturating_sub(fitted[0].len() + words.len());
        if shelf.is_readable() && told.text.len() > left {
            told.text = shelf.clip(&told.text, left);
            told.versions.clear();
        }
        ToldMessage { text: text::paragraphs([&*told.text, &fitted[0], &words]).into(), ..told }
    }

    /// The goal, and the dependencies' `results`.
    pub(super) fn brief(&self, results: Vec<Text>) -> String {
        let results = self.task.inputs.told().zip(results);
        let results = results
            .map(|(input, result)| text::titled(&format!("Result of {}", input.id), &result));
        let undone = text::titled(
            "The operator has undone the work of these, so their changes are not in the files, \
             whatever their results say",
            &self.task.undone,
        );
        text::paragraphs(
            [text::titled("Goal", &self.task.goal)].into_iter().chain(results).chain([undone]),
        )
    }
}

/// The prompt that the step gets if it runs anew.
pub async fn step_prompt(context: Arc<Context>, plan: &Plan, place: UnitPlace) -> String {
    let work = StepWork { task: StepTask { opened: None, ..StepTask::new(plan, place) } };
    let description =
        work.task.inputs.description().unwrap_or_else(|_| work.step().description.clone());
    match work.step().work {
        Work::Model(_) => {}
        Work::Command(_) => return String::new(),
        Work::Skill(_) | Work::Peer(_) => {
            let brief = work.brief(results_for_model(&work.task.inputs));
            return text::paragraphs([&brief, &*description]);
        }
    }
    let tier = context.models.tier(work.step().model()).await;
    let shelf = shelf_of(&work.task.subject);
    let dialogue =
        match blocking(move || work.dialogue(&context, tier, shelf.as_ref(), &description)).await {
            Ok(dialogue) => dialogue,
            Err(refusal) => return refusal.message,
        };
    let messages = [dialogue.system()].into_iter().chain(dialogue.earlier);
    text::paragraphs(messages.filter_map(|message| match message {
        Message::System(text) | Message::User(text) => Some(text),
        _ => None,
    }))
}

/// What each dependency that a model is told of came to.
pub fn results_for_model(inputs: &StepInputs) -> Vec<Text> {
    let uncoloured = |output: &Text| {
        if output.contains('\x1b') { reyn_tools::plain(output).into() } else { output.clone() }
    };
    let result =
        |input: &DependencyResult| match (input.state, input.output.as_ref().map(uncoloured)) {
            (StepState::Tolerated, Some(output)) => {
                let error = input.error.as_deref().unwrap_or_default();
                // The error quotes a short output whole.
                let rest = if error.contains(output.trim_end()) { "" } else { &output };
                let rest = text::titled("Its whole output", rest);
                text::paragraphs([format!("(This step failed.)\n{error}"), rest]).into()
            }
            (_, Some(output)) if output.trim().is_empty() => {
                "(It completed, with no output.)".into()
            }
            (_, Some(output)) => output,
            (StepState::Skipped, _) => {
                "(No result: this step was skipped, as its condition was false.)".into()
            }
            _ => "(No result: the operator discarded this step.)".into(),
        };
    inputs.told().map(result).collect()
}
