//! The prompt of a reply: the conversation so far, and what goes with this turn's message.

use std::path::Path;

use super::TurnWork;
use crate::own_tools;
use crate::router::RoutingRequest;
use crate::worker::briefing::{self, Briefing, MEMORIES, Section};
use crate::worker::dialogue::Dialogue;
use crate::worker::{Stop, Worker, attachments, offer, surroundings};
use crate::{Context, history};
use reyn_core::tape::Transcript;
use reyn_host::threads::blocking;
use reyn_llm::{Message, Request};
use reyn_protocol::{
    BuiltInTool, Decision, EngineTool, Intent, OpenedPrompt, Purpose, Refusal, Role, RoutingMode,
    Text, Tier, ToldMessage, ToolSpec, mention, text,
};
use reyn_tools::Attached;

const SMALL: &str = include_str!("../../assets/prompts/reply.md");
const CAPABLE: &str = include_str!("../../assets/prompts/capable/reply.md");
const CLARIFY: &str = include_str!("../../assets/prompts/clarify.md");
const RESEARCH: &str = include_str!("../../assets/prompts/research.md");
const ASK_BACK: &str = "It is not clear what this message wants. Do not guess, and change nothing: \
    you may read, and must end by asking the one short question that would settle it.";
const MAKE_A_PLAN: &str = "The operator wants a plan for this. Look at what you need, do none of \
    the work yourself, and call plan.";
const RECALL_BYTES: usize = 16 * 1024;
const PLANS: &str = "Unfinished plans";

impl TurnWork {
    /// `label` has the message's intent.
    pub(super) async fn open(
        &self,
        worker: &mut Worker,
        request: &RoutingRequest,
        tier: Tier,
        label: &Decision,
    ) -> Result<Dialogue, Stop> {
        let (context, task) = (worker.context.clone(), self.task.clone());
        let (request, label, own) =
            (request.clone(), label.clone(), worker.progress.prompt.opened.clone());
        let (mut dialogue, versions, exposure) = blocking(move || {
            let Transcript { opened, messages, known, versions, exposure } =
                history::transcript(&context, &task.turn, task.conversation.as_ref())?;
            let recorded = own.map(|own| own.following(opened.as_ref())).or(opened);
            let dialogue = dialogue(&context, &request, tier, &label, recorded)?;
            Ok::<_, Refusal>((
                Dialogue { earlier: messages, known, ..dialogue },
                versions,
                exposure,
            ))
        })
        .await?;
        worker.progress.files.inherit(versions);
        worker.progress.exposure.merge(&exposure);
        dialogue.earlier.extend(self.task.turn.told_before_tape.clone().map(Message::User));
        Ok(dialogue)
    }

    /// A small model's turn hands work on, with a part of the conversation, before it opens a reply.
    pub(super) async fn inherit_exposure(&self, worker: &mut Worker) -> Result<(), Stop> {
        let (context, task) = (worker.context.clone(), self.task.clone());
        let read = move || history::transcript(&context, &task.turn, task.conversation.as_ref());
        worker.progress.exposure.merge(&blocking(read).await?.exposure);
        Ok(())
    }

    /// Gives the model the turn's message, unless it has it.
    pub(super) async fn tell_request(
        &self,
        worker: &mut Worker,
        dialogue: &mut Dialogue,
        request: &RoutingRequest,
        label: &Decision,
        attached: Attached,
    ) {
        if worker.progress.prompt.has_begun {
            return;
        }
        worker.forget(dialogue);
        let attached = attached.for_model(dialogue.can_read());
        let turn = &self.task.turn;
        let mut sections = vec![self.plan_lines(dialogue.knows(&worker.progress, PLANS).is_some())];
        sections.push(self.files_again(worker, dialogue, request, &attached).await);
        // The list of plans is worth repeating: the question is so often about one of them.
        let knows = |key: &str| {
            dialogue
                .knows(&worker.progress, key)
                .filter(|_| key != PLANS || self.task.plans.is_empty())
        };
        let (news, mut known) = briefing::news(&sections, knows);
        known.extend(briefing::news(&[files_section(&attached.text)], |_| None).1);

        let bytes = worker.context.models.context(None);
        let (shelf, most) =
            (worker.shelf(dialogue.can_read()), worker.context.config.settings.limits.tool_output);
        let handed = [turn.background.context.clone(), turn.background.words.clone()];
        let handed =
            blocking(move || shelf.share_out(&handed, most, bytes.saturating_mul(2))).await;
        let index = (label.intent == Intent::MemoryRecall).then(|| request.memory.index());
        known.extend(dialogue.briefing.listed().filter(|_| index.is_some()));
        let recalled =
            text::titled(&format!("{MEMORIES}, in short"), &index.unwrap_or_default()).into();
        let is_unsure = label.confidence < worker.context.config.settings.router.min_confidence;
        let advice = match dialogue.tier() {
            Tier::Capable if turn.mode == RoutingMode::Plan => MAKE_A_PLAN,
            Tier::Capable if is_unsure => ASK_BACK,
            Tier::Small if label.web_research => RESEARCH,
            Tier::Small if label.intent == Intent::Clarification => CLARIFY,
            _ => "",
        };
        let from =
            turn.from.as_ref().filter(|_| dialogue.tier() == Tier::Capable).map(|(peer, _)| {
                format!(
                    "This message is from the agent {peer}, and your last reply goes back to it."
                )
            });
        let notes = text::paragraphs([
            &news,
            &*handed[0],
            &text::titled("The operator's own words, which this request serves", &handed[1]),
            &from.unwrap_or_default(),
            advice.trim_end(),
        ]);
        worker.record_opening(dialogue);
        let told = ToldMessage { recalled, known, ..attachments::told(&turn.text, attached) };
        worker.tell(dialogue, &notes, told).await;
    }

    fn plan_lines(&self, has_told_of_some: bool) -> Section {
        match self.task.plans.join("\n") {
            none if none.is_empty() && has_told_of_some => {
                Section::new(PLANS, "", "No plan is unfinished now.".into())
            }
            lines => Section::new(PLANS, PLANS, lines),
        }
    }

    /// The files that a recent message attached, as they are now. A small model has no other way to
    /// them, if they went to a skill or have changed.
    async fn files_again(
        &self,
        worker: &Worker,
        dialogue: &Dialogue,
        request: &RoutingRequest,
        own: &Attached,
    ) -> Section {
        // After a mistyped name, an earlier file would be taken for the one that was meant.
        let names_none = own.text.is_empty() && mention::all(&self.task.turn.text).next().is_none();
        let wanted = dialogue.tier() == Tier::Small && self.task.turn.from.is_none() && names_none;
        let recent = request.history.iter().rev().filter(|_| wanted);
        for entry in recent.filter(|entry| entry.role == Role::User && entry.meta.from.is_none()) {
            let files = worker.attached_to(Text::clone(&entry.text)).await;
            if !files.versions.is_empty() {
                return files_section(&files.for_model(dialogue.can_read()).text);
            }
        }
        files_section("")
    }
}

fn files_section(files: &str) -> Section {
    Section::new("attached", "", files.to_owned())
}

/// Blocks.
fn dialogue(
    context: &Context,
    request: &RoutingRequest,
    tier: Tier,
    label: &Decision,
    recorded: Option<OpenedPrompt>,
) -> Result<Dialogue, Refusal> {
    let RoutingRequest { user_message: message, profile, memory, .. } = request;
    let (config, tokens) = (&context.config, context.models.context(None));
    let before = recorded.as_ref().map_or(&[][..], |opened| &opened.picked);
    let (tools, picked) = offer::choose(tools(context, request, tier, label)?, before, message);

    let folder = context.folder();
    let base = if tier == Tier::Small { SMALL } else { CAPABLE };
    let mut briefing = Briefing::new(context, base, tier, Path::new(&folder), tokens);
    briefing.add_part("Your role", &profile.role);
    if tier == Tier::Capable {
        briefing.add(surroundings::skills(&request.available_skills, message));
        briefing.add(surroundings::agents(&request.available_agents, message));
        briefing.add([surroundings::layout(config)]);
    } else {
        briefing.add([surroundings::files(config, &tools)]);
    }
    briefing.add(surroundings::of(context, tier, Path::new(&folder), &tools));
    briefing.add_memories(memory, message, RECALL_BYTES.min(tokens / 2));
    let request = Request { tools, urgent: true, ..Request::default() };
    let mut dialogue = Dialogue::new(
        context,
        (Purpose::Reply, tier),
        request,
        briefing,
        recorded,
        ToldMessage::default,
    );
    dialogue.opened.picked = picked;
    Ok(dialogue)
}

/// A capable model gets the same ones whatever the intent. Blocks.
fn tools(
    context: &Context,
    request: &RoutingRequest,
    tier: Tier,
    label: &Decision,
) -> Result<Vec<ToolSpec>, Refusal> {
    let usable = context.usable_tools(tier);
    if tier == Tier::Capable {
        let routing = own_tools::for_routing(context.config.settings.plan.max_steps);
        return Ok(usable
            .filter(|tool| tool.name != EngineTool::RunSkill)
            .chain(routing)
            .collect());
    }
    let names = match label.intent {
        _ if label.web_research => {
            vec![BuiltInTool::WebSearch.name().to_owned(), BuiltInTool::WebFetch.name().to_owned()]
        }
        Intent::Task | Intent::FreshLookup => usable.map(|tool| tool.name).collect(),
        _ => Vec::new(),
    };
    context.tools_named(&names, tier, &request.profile.name, &request.user_message)
}
