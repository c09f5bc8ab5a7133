//! A job's prompt, and the calls that are made with it. The prompt only grows at its end.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::briefing::{self, Briefing, Section};
use super::{Stop, Worker};
use crate::Context;
use crate::instructions;
use reyn_core::tape::{JobProgress, LoopLimits, aside};
use reyn_host::threads::blocking;
use reyn_llm::fit::BYTES_PER_TOKEN;
use reyn_llm::{Message, Request};
use reyn_protocol::{
    BuiltInTool, EventKind, Finish, KnownToModel, OpenedPrompt, Opening, Purpose, Text, Tier,
    ToldMessage, ToolSpec, text,
};

pub struct Dialogue {
    pub purpose: Purpose,
    /// All but its messages.
    pub request: Request,
    /// It has its opening.
    pub opened: OpenedPrompt,
    pub briefing: Briefing,
    /// What the job's own messages follow: the conversation, or a step's brief.
    pub earlier: Vec<Message>,
    /// What `earlier` has told the model.
    pub known: KnownToModel,
    /// What is on record of `opened`: by this job, or else by its plan or conversation.
    pub recorded: Option<OpenedPrompt>,
    /// A skill's own folders.
    pub readable: Vec<PathBuf>,
    /// It carries the model's commands.
    pub runner: Option<String>,
    /// Of a step. An undo of only earlier attempts is no news to its model.
    pub first_known_attempt: u32,
    /// A step's own tools, where it lists too many to be offered at once.
    pub listed_tools: Option<Vec<String>>,
}

impl Dialogue {
    /// It goes on from the `recorded` opening where it can, and else opens with `lead`.
    pub fn new(
        context: &Context,
        (purpose, tier): (Purpose, Tier),
        request: Request,
        briefing: Briefing,
        recorded: Option<OpenedPrompt>,
        lead: impl FnOnce() -> ToldMessage,
    ) -> Self {
        let holds = |old: &&OpenedPrompt| {
            old.tier == tier && old.opening.as_ref().is_some_and(|old| briefing.upholds(old))
        };
        let opened = match recorded.as_ref().filter(holds) {
            Some(old) => old.clone(),
            None => opened_with(briefing.opening(lead()), OpenedPrompt::default()),
        };
        let model = context.models.name(request.model.as_deref());
        let tools = fingerprint(&request.tools);
        Self {
            purpose,
            request,
            opened: OpenedPrompt { tier, model, tools, ..opened },
            briefing,
            earlier: Vec::new(),
            known: KnownToModel::new(),
            recorded,
            readable: Vec::new(),
            runner: None,
            first_known_attempt: 0,
            listed_tools: None,
        }
    }

    pub fn tier(&self) -> Tier {
        self.opened.tier
    }

    pub fn model(&self) -> Option<&str> {
        self.request.model.as_deref()
    }

    pub fn offers(&self, tool: &str) -> bool {
        self.request.tools.iter().any(|offered| offered.name == tool)
    }

    pub fn can_read(&self) -> bool {
        can_read(&self.request.tools)
    }

    pub fn offer(&mut self, tools: Vec<ToolSpec>, picked: Vec<String>) {
        (self.opened.tools, self.opened.picked) = (fingerprint(&tools), picked);
        self.request.tools = tools;
    }

    /// Opens with things as they are now, which costs nothing when the rest is rewritten anyway.
    pub fn reopen(&mut self) {
        let opening = self.briefing.opening(ToldMessage::default());
        (self.opened, self.recorded) = (opened_with(opening, self.opened.clone()), None);
    }

    pub fn system(&self) -> Message {
        Message::System(
            self.opened.opening.as_ref().map(|own| own.system.clone()).unwrap_or_default(),
        )
    }

    /// All that follows the system message.
    pub fn messages(&self, progress: &JobProgress) -> Vec<Message> {
        let earlier = if progress.prompt.is_compacted { &[] } else { &self.earlier[..] };
        [earlier, &progress.prompt.messages].concat()
    }

    /// What must reach the model whole: the operator's requests, and a step's opening and brief.
    fn inputs(&self, progress: &JobProgress) -> Vec<Text> {
        let mut inputs = progress.prompt.requests.clone();
        if self.purpose == Purpose::Step {
            inputs.extend(self.opened.opening.as_ref().map(|opening| opening.system.clone()));
            if let Some(Message::User(brief)) = self.earlier.first() {
                inputs.push(brief.clone());
            }
        }
        inputs
    }

    /// The fingerprint of what the model was last told on this subject.
    pub fn knows<'a>(&'a self, progress: &'a JobProgress, key: &str) -> Option<&'a String> {
        let earlier = || self.known.get(key).filter(|_| !progress.prompt.is_compacted);
        let opening = || self.opened.opening.as_ref()?.known.get(key);
        progress.prompt.known.get(key).or_else(earlier).or_else(opening)
    }

    /// A small model would take tags for something to write itself.
    pub fn aside(&self, words: &str) -> String {
        if self.tier() == Tier::Small { words.to_owned() } else { aside(words) }
    }
}

pub fn can_read(tools: &[ToolSpec]) -> bool {
    tools.iter().any(|tool| tool.name == BuiltInTool::ReadFile || tool.name == BuiltInTool::Grep)
}

/// Whether `message` is a note that begins with `title`.
pub fn is_note(message: &Message, title: &str) -> bool {
    matches!(message, Message::User(text) if text.trim_start_matches("<reyn>\n").starts_with(title))
}

fn opened_with(opening: Opening, opened: OpenedPrompt) -> OpenedPrompt {
    OpenedPrompt { key: fingerprint(&opening), opening: Some(Arc::new(opening)), ..opened }
}

fn fingerprint(value: &impl serde::Serialize) -> String {
    text::fingerprint(&serde_json::to_vec(value).unwrap_or_default())[..16].to_owned()
}

/// Some servers take only roles that alternate.
fn joined(messages: impl Iterator<Item = Message>) -> Vec<Message> {
    messages.fold(Vec::new(), |mut joined, message| {
        match (joined.last_mut(), message) {
            (Some(Message::User(first)), Message::User(second)) => {
                *first = text::paragraphs([&*first, &second]).into();
            }
            (Some(Message::Assistant(first)), Message::Assistant(second))
                if [&*first, &second]
                    .iter()
                    .all(|own| own.tool_calls.is_empty() && own.echo.is_empty()) =>
            {
                first.text = text::paragraphs([&first.text, &second.text]).into();
            }
            (_, message) => joined.push(message),
        }
        joined
    })
}

impl Worker {
    pub(super) fn rules(&self, dialogue: &Dialogue) -> LoopLimits {
        let settings = &self.context.config.settings;
        let max_rounds = settings.plan.max_turns(dialogue.tier());
        LoopLimits { max_rounds, max_repeats: settings.limits.repeated_calls }
    }

    /// Records what the calls begin with, if the tape says something else.
    pub(super) fn record_opening(&mut self, dialogue: &mut Dialogue) {
        let bare = |opened: &OpenedPrompt| OpenedPrompt { opening: None, ..opened.clone() };
        let is_held = dialogue.recorded.as_ref().is_some_and(|old| old.key == dialogue.opened.key);
        if !is_held
            || self.progress.prompt.opened.as_ref().map(bare) != Some(bare(&dialogue.opened))
        {
            let opened = if is_held { bare(&dialogue.opened) } else { dialogue.opened.clone() };
            self.record(EventKind::PromptOpened(opened.into()));
            dialogue.recorded = Some(dialogue.opened.clone());
        }
    }

    /// Gives the model `told`, after `notes` and whatever else it has yet to learn.
    pub(super) async fn tell(&mut self, dialogue: &Dialogue, notes: &str, mut told: ToldMessage) {
        let mut nested = self.nested_instructions(dialogue, &told).await;
        nested.extend(self.undos(dialogue).await);
        // It is cut once and for all, as no compaction may touch a request.
        let most =
            self.context.models.context(dialogue.model()).saturating_mul(BYTES_PER_TOKEN) / 2;
        if dialogue.can_read() && told.text.len() > most {
            self.notify([&"the message is too long for the model's context, so it gets the start, the end, and a file with all of it".to_owned()]);
            let (shelf, whole) = (self.shelf(dialogue.can_read()), told.text.clone());
            told.text = blocking(move || shelf.clip(&whole, most / 2)).await;
            told.versions.clear();
        }
        let sections = dialogue.briefing.sections().iter().chain(&nested);
        let (memories, others): (Vec<_>, Vec<_>) =
            sections.partition(|section| section.is_memory());
        let [(recalled, remembered), (news, known)] = [memories, others]
            .map(|of| briefing::news(of, |key| dialogue.knows(&self.progress, key)));
        let notes = dialogue.aside(&text::paragraphs([&news, notes]));
        told.recalled = dialogue.aside(&text::paragraphs([&recalled, &*told.recalled])).into();
        told.text = text::paragraphs([&notes, &*told.text]).into();
        told.known.extend(known.into_iter().chain(remembered));
        self.report_problems();
        if !(told.text.is_empty() && told.recalled.is_empty()) {
            self.record(EventKind::ModelTold(told.into()));
        }
    }

    /// Answers a result that will not do. `corrects` where that is for its schema.
    pub(super) fn send_back(&mut self, dialogue: &mut Dialogue, words: &str, corrects: bool) {
        self.record_opening(dialogue);
        self.record(EventKind::ModelTold(
            ToldMessage { text: words.into(), corrects, ..ToldMessage::default() }.into(),
        ));
    }

    /// Those of the folders in which files are attached, or the last calls read or wrote one. After a
    /// compaction, those of every file that the model has seen. Any that it was told are read again,
    /// and taken back if they have been deleted.
    async fn nested_instructions(&self, dialogue: &Dialogue, told: &ToldMessage) -> Vec<Section> {
        let files =
            self.progress.fold.round().iter().filter_map(|(_, result)| result.version.as_ref());
        let is_afresh = self.progress.prompt.is_compacted && self.progress.prompt.known.is_empty();
        let earlier = self.progress.files.versions.keys().filter(|_| is_afresh);
        let paths = files.chain(&told.versions).map(|file| &file.path).chain(earlier);
        let mut folders: BTreeSet<PathBuf> =
            paths.filter_map(|path| Some(Path::new(path).parent()?.to_owned())).collect();
        folders.remove(Path::new(""));
        let known = self
            .progress
            .prompt
            .known
            .keys()
            .chain(dialogue.known.keys().filter(|_| !self.progress.prompt.is_compacted));
        let known: Vec<_> = known.filter(|key| instructions::is_nested(key)).cloned().collect();
        folders.extend(known.iter().filter_map(|path| Some(Path::new(path).parent()?.to_owned())));
        if folders.is_empty() {
            return Vec::new();
        }
        let context = self.context.clone();
        let bytes = briefing::instruction_bytes(context.models.context(dialogue.model()));
        blocking(move || {
            let files =
                folders.iter().flat_map(|at| instructions::down_to(&context.config, at, bytes));
            let gone = known
                .into_iter()
                .filter_map(|path| instructions::if_deleted(&context.config, path));
            files.chain(gone).map(|file| Section::of_instructions(&context, file)).collect()
        })
        .await
    }

    /// Tells the model what the operator has said meanwhile, and any other news.
    async fn catch_up(&mut self, dialogue: &Dialogue) {
        let unread = self.progress.fold.unread();
        let (heard, words) = (unread.len(), Text::from(text::paragraphs(unread)));
        let note = match dialogue.purpose {
            _ if heard == 0 => return self.tell(dialogue, "", ToldMessage::default()).await,
            Purpose::Step => {
                "The operator adds this about your step. It counts over what you were told before. \
                 Your last reply must again be the step's whole result."
            }
            _ => "The operator wrote this while you were working. Take it into account from here.",
        };
        let told = self.with_attachments(dialogue, words).await;
        self.tell(dialogue, note, ToldMessage { heard, ..told }).await;
    }

    /// The next model call. `beside` runs while it does, and is as free to call a model.
    pub(super) async fn ask<T>(
        &mut self,
        dialogue: &mut Dialogue,
        beside: impl Future<Output = T>,
    ) -> Result<T, Stop> {
        let is_turn = dialogue.purpose == Purpose::Reply;
        if is_turn {
            self.record_opening(dialogue);
        }
        self.pass_model_gate(dialogue.model(), self.measure(dialogue).fullness().tokens).await;
        self.catch_up(dialogue).await;
        let mut measure = self.measure(dialogue);
        if measure.is_near_the_end() && self.compact(dialogue, false).await? {
            self.catch_up(dialogue).await;
            measure = self.measure(dialogue);
        }
        let messages = [dialogue.system()].into_iter().chain(dialogue.messages(&self.progress));
        let request = Request {
            messages: joined(messages),
            inputs: dialogue.inputs(&self.progress),
            asks_for_first_call: dialogue.tier() == Tier::Small
                && !self.progress.fold.has_results(),
            is_measured: measure.fits(),
            ..dialogue.request.clone()
        };
        let call = async {
            let mut reply = self.complete(dialogue.purpose, &request).await?;
            // Arguments that were cut off are never mended, as their reply is not acted on.
            for call in reply.tool_calls.iter_mut().filter(|_| reply.finish == Finish::Stop) {
                call.arguments =
                    reyn_tools::mended(&call.arguments).map_or(call.arguments.clone(), Text::from);
            }
            reply.fullness = is_turn.then(|| measure.with(&reply, dialogue.tier()));
            // Most steps make one call, and so need no record of how it began.
            if !reply.tool_calls.is_empty() {
                self.record_opening(dialogue);
            }
            self.record(EventKind::LlmCalled { purpose: dialogue.purpose, reply: Box::new(reply) });
            Ok::<_, Stop>(())
        };
        let (called, beside) = tokio::join!(call, beside);
        called.map(|()| beside)
    }
}
