//! The console's state. It never waits: slow work runs elsewhere, and comes back as a [`Next`].

mod auto;
mod changes;
mod conversations;
mod deeds;
mod engine;
mod keys;
mod models;
mod slash;
mod updates;
mod view;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ratatui::layout::Rect;
use ratatui::text::Span;
use tokio::sync::mpsc;

use engine::EngineClient;

use super::input::{KeyContext, Keymap, Names};
use super::overlay::Overlay;
use super::panes::{ChatPane, EventsPane, PlansPane, Summary};
use super::scene::Scene;
use super::text::{Painter, span};
use super::theme::ACCENT;
use super::{Host, ModelStatus};
use reyn_core::link::ToEngine;
use reyn_core::plan::StepState;
use reyn_core::state::{LastSeen, State, TurnState};
use reyn_host::threads;
use reyn_protocol::{
    Addressee, AgentName, ChatEntry, Command, Language, Live, Refusal, Role, Text,
};

const CHAT_PAGE: usize = 200;

pub struct ConsoleOptions {
    pub to: Addressee,
    /// What the last console saw. Absent if one is still open.
    pub seen: Option<LastSeen>,
    pub keys: BTreeMap<String, Vec<String>>,
    pub mouse: bool,
    pub notify: bool,
    pub language: Language,
    pub warnings: Vec<String>,
}

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq)]
pub enum TerminalEffect {
    Quit,
    Suspend,
    Redraw,
    Mouse(bool),
    Copy(String),
    Notify(String),
    Editor(String),
}

pub type Next = Box<dyn FnOnce(&mut App) + Send>;

pub struct App {
    pub scene: Scene,
    pub effects: Vec<TerminalEffect>,
    chat: ChatPane,
    plans: PlansPane,
    events: EventsPane,
    summary: Option<Summary>,
    /// Where the summary starts.
    seen: LastSeen,
    overlay: Option<Overlay>,
    focus: KeyContext,
    is_zoomed: bool,
    /// Where each pane was drawn last.
    areas: Vec<(KeyContext, Rect)>,
    /// Takes the footer's place until the next key.
    toast: Option<Span<'static>>,
    /// The last key was the first of the two that quit.
    is_leaving: bool,
    engine: EngineClient,
    names: Names,
    recount: changes::Recount,
    model: ModelStatus,
    /// As the flag: absent until the operator has chosen.
    auto: Option<bool>,
    may_download: bool,
    download: Option<Live>,
    options: ConsoleOptions,
    host: Arc<dyn Host>,
    next: mpsc::UnboundedSender<Next>,
}

impl App {
    pub fn new(
        state: State,
        commands: mpsc::UnboundedSender<ToEngine>,
        host: Arc<dyn Host>,
        mut options: ConsoleOptions,
    ) -> (Self, mpsc::UnboundedReceiver<Next>) {
        let (keymap, warnings) = Keymap::new(&options.keys);
        options.warnings.extend(warnings);
        let (next, finished) = mpsc::unbounded_channel();
        let scene = Scene {
            state,
            streams: HashMap::new(),
            tallies: BTreeMap::new(),
            agent: options.to.agent.clone(),
            pinned: options.to.conversation.clone(),
            keymap,
            painter: Painter::default(),
            now: Timestamp::now(),
            zone: TimeZone::system(),
        };
        let seen = options.seen.take().unwrap_or_else(|| LastSeen::of(&scene.state, scene.now));
        let summary = Some(Summary::new(seen.clone(), &scene)).filter(Summary::is_worth_showing);
        let app = Self {
            scene,
            effects: Vec::new(),
            chat: ChatPane::new(options.language),
            plans: PlansPane::default(),
            events: EventsPane::default(),
            summary,
            seen,
            overlay: None,
            focus: KeyContext::Chat,
            is_zoomed: false,
            areas: Vec::new(),
            toast: None,
            is_leaving: false,
            engine: EngineClient::new(commands),
            names: Names::default(),
            recount: changes::Recount::default(),
            model: host.model(),
            auto: host.auto(),
            may_download: false,
            download: None,
            options,
            host,
            next,
        };
        (app, finished)
    }

    pub fn start(&mut self) {
        self.show_conversation();
        for warning in std::mem::take(&mut self.options.warnings) {
            self.note(Role::Status, format!("warning: {warning}"));
        }
        if !self.recover(Command::Recover) && self.model.name.is_none() {
            self.pick_model();
        }
        self.read(|host| host.typed(), |app, typed| app.chat.composer.prepend_history(typed));
        self.read_recent_plans();
        self.count_changes();
    }

    fn read_recent_plans(&self) {
        let recent = self.scene.state.recent.clone();
        self.read(
            move |host| {
                recent.iter().filter_map(|id| host.completed_plan(id.as_ref())).collect::<Vec<_>>()
            },
            |app, plans| {
                let state = &mut app.scene.state;
                for plan in plans.into_iter().filter(|plan| state.recent.contains(&plan.header.id))
                {
                    state.plans.entry(plan.header.id.clone()).or_insert(plan);
                }
            },
        );
    }

    fn attach(&mut self, agent: AgentName) {
        (self.scene.agent, self.scene.pinned) = (agent, None);
        self.show_conversation();
    }

    fn show_conversation(&mut self) {
        self.restart_chat(Some(self.scene.state.seq + 1));
        self.read_chat(CHAT_PAGE);
    }

    /// Asks for whatever the last frame came close to running out of.
    pub fn read_ahead(&mut self) {
        if self.chat.is_seeking() {
            self.read_chat(usize::MAX);
        } else if self.chat.transcript.reader.top_document().is_none_or(|top| top < CHAT_PAGE / 4) {
            self.read_chat(CHAT_PAGE);
        }
        if let Some(wanted) = self.events.wanted(self.scene.state.seq) {
            self.read(
                |host| (host.events(&wanted.query), wanted),
                |app, (page, wanted)| {
                    let page = app.or_complain(page).unwrap_or_default();
                    app.events.receive(&wanted, page, app.scene.state.seq);
                },
            );
        }
    }

    fn read_chat(&mut self, limit: usize) {
        let Some(before) = self.chat.unread_before.filter(|_| !self.chat.is_reading) else {
            return;
        };
        self.chat.is_reading = true;
        let conversation = self.scene.conversation();
        self.read(
            move |host| (host.chat(&conversation, 0..before, limit), conversation.id),
            move |app, (entries, id)| {
                if id != app.scene.conversation_id() || app.chat.unread_before != Some(before) {
                    return;
                }
                let entries = app.or_complain(entries).unwrap_or_default();
                let has_more = entries.len() == limit;
                app.chat.prepend(entries, has_more);
            },
        );
    }

    fn later<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let next = self.next.clone();
        tokio::spawn(async move {
            let value = work.await;
            let _ = next.send(Box::new(|app| then(app, value)));
        });
    }

    /// As [`Self::later`], for work that blocks.
    fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Host) -> T + Send + 'static,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let (host, next) = (self.host.clone(), self.next.clone());
        _ = threads::start(move || {
            let value = work(&*host);
            let _ = next.send(Box::new(|app| then(app, value)));
        });
    }

    /// Adds a line to the chat that is stored nowhere. [`Role::Agent`] takes Markdown.
    fn note(&mut self, role: Role, text: impl Into<Text>) {
        let (seq, ts, text) = (self.scene.state.seq, self.scene.now, text.into());
        self.chat.transcript.push_note(ChatEntry::new(seq, ts, role, text));
        self.chat.transcript.reader.show_end();
    }

    fn or_complain<T>(&mut self, result: Result<T, Refusal>) -> Option<T> {
        let Refusal { message: refusal, .. } = match result {
            Ok(value) => return Some(value),
            Err(refusal) => refusal,
        };
        if self.focus != KeyContext::Chat {
            self.toast = Some(span(&refusal, super::theme::BAD));
        }
        self.note(Role::Error, refusal);
        None
    }

    fn say(&mut self, text: impl AsRef<str>) {
        self.toast = Some(span(text, ACCENT));
    }

    /// Whether a spinner or a clock is on screen, which needs frames of its own.
    pub fn is_animated(&self) -> bool {
        let state = &self.scene.state;
        let is_working = state.turns.values().any(|turn| turn.phase == TurnState::Running)
            || state.plans.values().any(|plan| plan.count(StepState::Running) > 0);
        self.engine.absence.is_none() && (is_working || self.download.is_some())
    }

    /// An unsent message can be recalled in the next console.
    pub fn keep_draft(&self) {
        if !self.chat.composer.is_recalled() {
            self.host.keep_typed(&self.chat.composer.text(), self.scene.conversation_id());
        }
    }
}
