//! One attempt at a step, or at one of its items.

use std::sync::Arc;

use super::briefing::Briefing;
use super::commands::Commands;
use super::dialogue::{Dialogue, can_read};
use super::shelf::Shelf;
use super::{Gate, Handover, Stop, Worker, attachments, offer, surroundings};
use crate::memory::Memory;
use crate::{Context, own_tools};
use reyn_coordinator::job::StepTask;
use reyn_core::plan::expression::Input;
use reyn_core::plan::output::{self, Schema};
use reyn_core::plan::{ItemList, Outcome, Place, Plan, StepInputs, StepState, TRIAL_ITEMS};
use reyn_core::tape::Child;
use reyn_host::threads::blocking;
use reyn_llm::{Message, Request, fit};
use reyn_protocol::limits::ITEM_BYTES;
use reyn_protocol::{
    AgentName, Background, Kind, PlanId, Purpose, Refusal, StepSpec, Text, Tier, Told, ToolResult,
    text,
};
use reyn_store::shelf_of;
use reyn_tools::Attached;
use reyn_workspace::Doer;

const SMALL: &str = include_str!("../assets/prompts/step.md");
const CAPABLE: &str = include_str!("../assets/prompts/capable/step.md");
/// How often a model is sent back for its schema.
const CORRECTIONS: usize = 2;
const RECALL_BYTES: usize = 4096;

pub struct StepWork {
    pub task: StepTask,
}

impl StepWork {
    fn step(&self) -> &StepSpec {
        self.task.step()
    }

    pub(super) async fn run(self, worker: &mut Worker) -> Result<Option<Text>, Stop> {
        if worker.is_skipped(&self.task.inputs).await? {
            return Err(Stop::Became(Kind::PlanStepSkipped.into()));
        }
        if let Some(item) = self.task.inputs.item.as_ref().filter(|it| it.json().len() > ITEM_BYTES)
        {
            return Err(Stop::failed(format!(
                "the item has {} bytes, and the limit is 64 KiB; put it in a file, and list its path",
                item.json().len()
            )));
        }
        let work = Arc::new(self);
        let schema =
            work.step().schema.as_deref().map(Schema::new).transpose().map_err(Stop::failed)?;
        let commands = Commands {
            inputs: &work.task.inputs,
            schema: schema.as_ref(),
            approved: work.task.approved.as_deref(),
            variables: work.skill_variables(worker).await?,
        };
        if work.task.inputs.lists() {
            return Err(Stop::Became(work.list(worker, &commands).await?.into()));
        }
        if let Some(command) = &work.step().run {
            if work.step().isolate {
                worker.isolate(Doer::Command).await?;
            }
            return commands.run(worker, command).await.map(Some);
        }
        let description = work.task.inputs.description().map_err(Stop::failed)?;
        worker.expose_step(&work.task.exposure, &description, work.task.skill.clone()).await;
        // No model is paid for work whose check may then not run.
        if !worker.progress.prompt.has_begun && worker.progress.children.is_empty() {
            commands.require_approval(worker).await?;
        }
        if work.step().has_model() {
            return work.converse(worker, &commands, description).await.map(Some);
        }
        let result = work.delegate(worker, &description).await?;
        let result = schema
            .as_ref()
            .map_or(Ok(result.clone()), |schema| schema.read(&result))
            .map_err(|fault| unfit(&fault))?;
        if commands.passes(worker, &result).await? {
            return Ok(Some(result));
        }
        Err(commands.failure(
            worker,
            true,
            worker.progress.tries.failures.last().map_or("", AsRef::as_ref),
        ))
    }

    /// Only those that a command names, as a request can be too long for a variable.
    async fn skill_variables(&self, worker: &Worker) -> Result<Vec<(String, String)>, Stop> {
        const REQUEST: &str = "ARGUMENTS";
        const FOLDER: &str = "CLAUDE_SKILL_DIR";
        let (step, mut variables) = (self.step(), Vec::new());
        let Some(skill) = self.task.skill.clone() else { return Ok(variables) };
        let is_named = |name| step.run.iter().chain(&step.check).any(|it| text::has_word(it, name));
        variables
            .extend(is_named(REQUEST).then(|| (REQUEST.to_owned(), self.task.goal.to_string())));
        if is_named(FOLDER) {
            let (context, agent) = (worker.context.clone(), self.task.lineage.agent.clone());
            let folder = blocking(move || context.skill(&agent, &skill)).await?.folder.clone();
            variables.extend(folder.map(|it| (FOLDER.to_owned(), it.display().to_string())));
        }
        Ok(variables)
    }

    async fn list(
        self: &Arc<Self>,
        worker: &mut Worker,
        commands: &Commands<'_>,
    ) -> Result<Kind, Stop> {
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
        Ok(Kind::PlanStepListed {
            count: items.len(),
            items,
            given,
            trial: trial.filter(|_| is_attended).map(|count| count as usize),
            repeats,
        })
    }

    /// The model works until its result fits the schema and passes the check.
    async fn converse(
        self: &Arc<Self>,
        worker: &mut Worker,
        commands: &Commands<'_>,
        description: Text,
    ) -> Result<Text, Stop> {
        let (context, work) = (worker.context.clone(), self.clone());
        context.wait_for_tools(&self.step().tools).await;
        let (tier, shelf) =
            (context.models.tier(self.step().model.as_deref()).await, worker.shelf.clone());
        let mut dialogue =
            blocking(move || work.dialogue(&context, tier, shelf.as_ref(), &description)).await?;
        if let Some(opening) = dialogue.opened.opening.clone() {
            worker.check_media(dialogue.model(), &opening.lead.parts).await?;
            worker.progress.files.inherit(opening.lead.versions.iter().cloned());
            worker.progress.exposure.add_told(&opening.lead);
        }
        if self.step().isolate {
            worker.isolate(Doer::Model).await?;
        }
        loop {
            if let Some(files) = worker.start_over().await? {
                let words = format!(
                    "Your changes could not be merged, as others have meanwhile changed the same places in: {files}\nYour copy now has their version of those files, without your edits to them. Your other changes are kept. Read those files again, make your changes to them anew, and then give your whole result again."
                );
                worker.send_back(&mut dialogue, &words, false);
            }
            self.report_check(worker, &mut dialogue, commands).await?;
            let reply = worker.tool_loop(&mut dialogue).await?;
            match commands.schema.map_or(Ok(reply.clone()), |schema| schema.read(&reply)) {
                Ok(result)
                    if commands.passes(worker, &result).await?
                        && worker.progress.fold.unread().is_empty()
                        && worker.merge().await? =>
                {
                    return Ok(result);
                }
                Ok(_) => {}
                Err(fault) if worker.progress.tries.corrections >= CORRECTIONS => {
                    return Err(unfit(&fault));
                }
                Err(fault) => {
                    let words = format!(
                        "That does not fit the schema: {fault}\nReply again, with only the JSON."
                    );
                    worker.send_back(&mut dialogue, &words, true);
                }
            }
        }
    }

    /// Gives the model the output of a check that has failed, if a try is left. After the operator
    /// has resumed a step without a word, the check goes first: they may have mended it themselves.
    async fn report_check(
        &self,
        worker: &mut Worker,
        dialogue: &mut Dialogue,
        commands: &Commands<'_>,
    ) -> Result<(), Stop> {
        let (tries, has_words) = (&worker.progress.tries, !worker.progress.fold.unread().is_empty());
        let Some(output) =
            tries.untold.clone().filter(|_| has_words || !tries.failures.is_empty())
        else {
            return Ok(());
        };
        if !has_words && tries.failures.len() >= self.step().tries() {
            return Err(commands.failure(worker, true, &output));
        }
        let (shelf, most) =
            (worker.shelf(dialogue.can_read()), worker.context.config.settings.limits.tool_output);
        let most = most.min(worker.context.models.context(dialogue.model()) / 2);
        let output = blocking(move || shelf.clip(&output, most)).await;
        let words = format!(
            "The check failed, and the work counts only once it passes. Mend the cause, not the check, and then give your whole result again.\n$ {}\n{output}",
            self.step().check.as_deref().unwrap_or_default().trim_end()
        );
        worker.send_back(dialogue, &words, false);
        Ok(())
    }

    /// What the step's result must be like.
    fn demands(&self) -> String {
        let schema = self.step().schema.as_ref().map(|schema| {
            format!("Your last reply must be only JSON that fits this schema:\n{schema}")
        });
        let check = self.step().check.as_ref().map(|check| {
            let item = self.task.inputs.item.as_ref().filter(|_| check.contains("ITEM")).map(|_| " $ITEM is your item.");
            let output = check.contains("OUTPUT").then_some(" $OUTPUT is a file that holds your reply.");
            let names: String = item.into_iter().chain(output).collect();
            format!("After your last reply this check is run for you, and if it fails you get its output.{names}\n$ {check}")
        });
        let copy = self.step().isolate.then(|| {
            "You work in a copy of the project of your own, where nobody else is at work; use relative paths. Your changes to files are merged into the project once you are done. Commits, caches and changes to installed dependencies are not.".to_owned()
        });
        text::paragraphs(copy.into_iter().chain(schema).chain(check))
    }

    async fn delegate(&self, worker: &mut Worker, description: &str) -> Result<Text, Stop> {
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
        let (context, agent) = (worker.context.clone(), self.task.lineage.agent.clone());
        let resumed = match failed_plan {
            Some(id) => blocking(move || resumed(&context, &agent, id)).await,
            None => None,
        };
        let task = Text::from(description);
        let background = self.task.background.and(&text::paragraphs([
            self.brief(results_for_model(&self.task.inputs)),
            self.demands(),
        ]));
        let child = match (resumed, &self.step().agent, &self.step().skill) {
            (Some(resumed), ..) => resumed,
            (_, Some(agent), _) => worker.message_child(agent, task.clone(), background).await?,
            (_, _, skill) => {
                let skill = skill.as_deref().unwrap_or_default();
                worker.skill_child(skill, &task, background, true, false).await?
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
        description: &str,
    ) -> Result<Dialogue, Refusal> {
        let (config, agent, model) =
            (&context.config, &self.task.lineage.agent, self.step().model.clone());
        let mut tools = context.tools_named(&self.step().tools, tier, agent, description)?;
        if tier == Tier::Capable && !tools.is_empty() {
            tools.push(own_tools::give_up());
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

        let shelf = Shelf::new(&context.archive, shelf.filter(|_| can_read(&tools)));
        // A provider refuses what its strict mode does not take. A local server enforces any schema.
        let schema = match self.step().schema.as_deref() {
            Some(_) if !tools.is_empty() => None,
            Some(schema) if tier == Tier::Small && schema["type"] == "object" => {
                Some(schema.clone())
            }
            other => other.and_then(output::strict_form),
        };
        let schema = schema.map(|schema| reyn_llm::Schema { name: "result", schema });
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
        dialogue.listed_tools = is_narrowed.then(|| self.step().tools.clone());
        dialogue.first_known_attempt = self.task.first_known_attempt;
        dialogue.runner = self.step().runner.as_deref().map(str::to_owned);
        dialogue.readable.extend(skill.and_then(|skill| skill.folder.clone()));
        Ok(dialogue)
    }

    /// What is the same for every step of the plan, within about `bytes` if the model can read the
    /// rest. Blocks.
    fn lead(&self, context: &Context, shelf: &Shelf, bytes: usize) -> Told {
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
        Told { text: text::paragraphs([&*told.text, &fitted[0], &words]).into(), ..told }
    }

    /// The goal, and the dependencies' `results`.
    fn brief(&self, results: Vec<Text>) -> String {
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

fn unfit(fault: &str) -> Stop {
    Stop::failed(format!("its result does not fit the output schema: {fault}"))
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
pub async fn step_prompt(context: Arc<Context>, plan: &Plan, place: Place) -> String {
    let work = StepWork { task: StepTask { opened: None, ..StepTask::new(plan, place) } };
    let description =
        work.task.inputs.description().unwrap_or_else(|_| work.step().description.clone());
    if work.step().run.is_some() {
        return String::new();
    }
    if !work.step().has_model() {
        return text::paragraphs([
            &work.brief(results_for_model(&work.task.inputs)),
            &*description,
        ]);
    }
    let (tier, shelf) =
        (context.models.tier(work.step().model.as_deref()).await, shelf_of(&work.task.subject));
    let dialogue =
        match blocking(move || work.dialogue(&context, tier, shelf.as_ref(), &description)).await {
            Ok(dialogue) => dialogue,
            Err(refusal) => return refusal.0,
        };
    let messages = [dialogue.system()].into_iter().chain(dialogue.earlier);
    text::paragraphs(messages.filter_map(|message| match message {
        Message::System(text) | Message::User(text) => Some(text),
        _ => None,
    }))
}

/// What each dependency that a model is told of came to.
fn results_for_model(inputs: &StepInputs) -> Vec<Text> {
    let uncoloured = |output: &Text| {
        if output.contains('\x1b') { reyn_tools::plain(output).into() } else { output.clone() }
    };
    let result = |input: &Input| match (input.state, input.output.as_ref().map(uncoloured)) {
        (StepState::Tolerated, Some(output)) => {
            let error = input.error.as_deref().unwrap_or_default();
            // The error quotes a short output whole.
            let rest = if error.contains(output.trim_end()) { "" } else { &output };
            let rest = text::titled("Its whole output", rest);
            text::paragraphs([format!("(This step failed.)\n{error}"), rest]).into()
        }
        (_, Some(output)) if output.trim().is_empty() => "(It completed, with no output.)".into(),
        (_, Some(output)) => output,
        (StepState::Skipped, _) => {
            "(No result: this step was skipped, as its condition was false.)".into()
        }
        _ => "(No result: the operator discarded this step.)".into(),
    };
    inputs.told().map(result).collect()
}
