//! The chat pane: the transcript, what the agent is doing, and the composer.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::text::Span;

use super::Border;
use super::transcript::ChatTranscript;
use crate::input::{Completion, Composer, Editor, KeyAction, KeyContext};
use crate::scene::Scene;
use crate::text::{Document, Reader, Row, columns, fit, pad, put, span, width};
use crate::theme::{self, ACCENT, BAD, BADGE, BOLD, CHOSEN, DIM, HEADING, PLAIN, SPECIAL};
use reyn_core::state::{Turn, TurnState};
use reyn_protocol::Language;
use reyn_protocol::text::one_line;
use reyn_protocol::{ChatEntry, RoutingMode, Seq};

const SHOWN_CANDIDATES: usize = 7;
const SHOWN_QUEUED: usize = 3;

#[derive(Default)]
pub struct ChatPane {
    pub transcript: ChatTranscript,
    pub composer: Composer,
    pub completion: Option<Completion>,
    pub search: Option<ChatSearch>,
    /// Stored entries before this event have yet to be read.
    pub unread_before: Option<Seq>,
    pub is_reading: bool,
    /// The event to show once the chat has been read that far back.
    sought: Option<Seq>,
}

/// Takes the composer's place while the operator searches.
#[derive(Default)]
pub struct ChatSearch {
    pub editor: Editor,
    pub missed: bool,
}

impl ChatPane {
    pub fn new(language: Language) -> Self {
        Self { transcript: ChatTranscript::new(language), ..Self::default() }
    }

    /// Empties the transcript, and keeps the draft.
    pub fn restart(&mut self, unread_before: Option<Seq>) {
        *self = Self {
            composer: std::mem::take(&mut self.composer),
            unread_before,
            ..Self::new(self.transcript.language)
        };
    }

    /// Takes entries from before those on show. `has_more` where there are earlier ones still.
    pub fn prepend(&mut self, entries: Vec<ChatEntry>, has_more: bool) {
        self.unread_before = entries.first().filter(|_| has_more).map(|entry| entry.seq);
        self.is_reading = false;
        self.transcript.prepend(entries);
        if self.search.as_ref().is_some_and(|search| search.missed) {
            self.search_again();
        }
        if let Some(seq) = self.sought.take() {
            self.show(seq);
        }
    }

    pub fn show(&mut self, seq: Seq) {
        self.sought = self.unread_before.is_some_and(|unread| seq < unread).then_some(seq);
        self.transcript.show(seq);
    }

    /// Whether the operator is looking for something that may be anywhere in the history.
    pub fn is_seeking(&self) -> bool {
        self.search.is_some() || self.sought.is_some()
    }

    pub fn search_again(&mut self) {
        if let Some(search) = &mut self.search {
            search.missed =
                !self.transcript.search(&search.editor.text()) && !search.editor.is_empty();
        }
    }

    /// Gives the place of the caret.
    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        scene: &Scene,
        focused: bool,
    ) -> Option<Position> {
        let inner = Border { title: "Chat", focused, ..Border::default() }.draw(buffer, area);
        let room = usize::from(inner.width);
        let editor = self.search.as_mut().map_or(&mut self.composer.editor, |s| &mut s.editor);
        let is_blank = editor.is_empty();
        let laid = editor.lay_out(inner.width.saturating_sub(2), inner.height / 3);
        let status = match self.completion.as_ref().filter(|_| focused) {
            Some(completion) => candidates(completion, room),
            None => status(scene, room),
        };
        let [messages, above, rule, input] = Layout::vertical([
            Constraint::Fill(1),
            Constraint::Length((status.len() as u16).min(inner.height.saturating_sub(2))),
            Constraint::Length(u16::from(inner.height > 1)),
            Constraint::Length(laid.height),
        ])
        .areas(inner);

        // Until the first message, the examples get whatever room the notes leave.
        let is_new = self.transcript.entries().next().is_none() && self.unread_before.is_none();
        let reader = &mut self.transcript.reader;
        let used =
            if is_new { reader.height(messages.width, messages.height) } else { messages.height };
        let [examples, messages] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(used)]).areas(messages);
        if is_new {
            Reader::from_top(welcome(scene)).draw(buffer, examples, &scene.painter);
        }
        reader.draw(buffer, messages, &scene.painter);
        for (line, row) in status.iter().enumerate() {
            put(buffer, above, line, row);
        }
        let rule = Rect { x: area.x, width: area.width, ..rule };
        put(buffer, rule, 0, &self.rule(area.width.into(), focused));

        let (mark, hint) = match self.search {
            Some(_) => ("/ ", "Search the chat"),
            None => ("❯ ", "Message, /command, !shell or @file"),
        };
        let text = Rect { x: input.x + 2, width: input.width.saturating_sub(2), ..input };
        let caret = laid.draw(buffer, text);
        let hint = span(if is_blank { hint } else { "" }, DIM);
        put(buffer, input, 0, &[span(mark, if focused { HEADING } else { DIM }), hint]);
        caret.filter(|_| focused)
    }

    fn rule(&mut self, room: usize, focused: bool) -> Row {
        let transcript = &mut self.transcript;
        transcript.has_news &= !transcript.reader.is_following();
        let note = match &self.search {
            Some(ChatSearch { missed: true, .. }) => span(" no match ", BAD),
            _ if transcript.has_news => span(" ↓ new output ", CHOSEN),
            _ if transcript.reader.has_more_below() => span(" ↓ more ", DIM),
            _ => Span::default(),
        };
        let style = if focused { ACCENT } else { DIM };
        let line = "─".repeat(room.saturating_sub(width(&note.content) + 3));
        vec![span(format!("├{line}"), style), note, span("─┤", style)]
    }
}

fn candidates(completion: &Completion, room: usize) -> Vec<Row> {
    let first = (completion.selected + 1).saturating_sub(SHOWN_CANDIDATES);
    let shown = || completion.candidates.iter().enumerate().skip(first).take(SHOWN_CANDIDATES);
    let labels = shown().map(|(_, candidate)| width(&candidate.label)).max().unwrap_or(0);
    let rows = shown().map(|(at, candidate)| {
        let (mark, style) =
            if at == completion.selected { ("› ", HEADING) } else { ("  ", PLAIN) };
        let mut row = pad(vec![span(mark, style), span(&candidate.label, style)], labels + 2);
        if labels + 12 < room {
            row.push(span(format!("  {}", candidate.detail), DIM));
        }
        fit(row, room)
    });
    [Row::new()].into_iter().chain(rows).collect()
}

/// What the agent is doing, the messages in line behind that, and what waits for the operator.
fn status(scene: &Scene, room: usize) -> Vec<Row> {
    let key = |action| scene.keymap.label(action, KeyContext::Chat);
    let turns = || scene.turns();
    let mut rows = Vec::new();
    for turn in
        turns().filter(|turn| matches!(turn.phase, TurnState::Running | TurnState::Delegated))
    {
        let doing = scene.activity(&turn.job()).unwrap_or_else(|| doing(scene, turn));
        let row = [vec![theme::spinner(scene.now), Span::raw(" ")], doing].concat();
        rows.push(fit(row, room));
    }
    rows.truncate(SHOWN_QUEUED);
    let mut queued = turns().filter(|turn| turn.phase == TurnState::Queued);
    for turn in queued.by_ref().take(SHOWN_QUEUED) {
        let row = vec![
            span("○ queued ", DIM),
            span(one_line(&turn.mode.wording(&turn.text), room), PLAIN),
        ];
        rows.push(fit(row, room));
    }
    if let more @ 1.. = queued.count() {
        rows.push(vec![span(format!("  and {more} more"), DIM)]);
    }
    if let Some(question) = scene.state.questions.first() {
        let asked = question.ask.line(room);
        let title = vec![span(" ? ", BADGE), span(format!(" {asked}"), SPECIAL)];
        rows.push(columns(title, vec![span(key(KeyAction::Inbox), BOLD)], room));
    }
    rows
}

fn doing(scene: &Scene, turn: &Turn) -> Row {
    let stream = scene.streams.get(&turn.job());
    let doing = match stream {
        _ if turn.phase == TurnState::Delegated => {
            format!(
                "waiting for {}",
                reyn_protocol::text::list(turn.tape.awaited().map(ToString::to_string))
            )
        }
        _ if turn.mode == RoutingMode::Compact => "compacting".to_owned(),
        _ if turn.mode == RoutingMode::Command => "running".to_owned(),
        _ if !turn.is_replying() => "routing".to_owned(),
        Some(stream) if stream.text.is_empty() && !stream.reasoning.is_empty() => {
            "reasoning".to_owned()
        }
        _ => "replying".to_owned(),
    };
    vec![span(doing + "…", DIM)]
}

fn welcome(scene: &Scene) -> Vec<Document> {
    let example = |text: &str, outcome: &str| {
        [
            Document::plain(text, PLAIN).marked("❯ ", HEADING).spaced(),
            Document::plain(outcome, DIM).marked("  ↳ ", DIM),
        ]
    };
    let help = scene.keymap.label(KeyAction::Help, KeyContext::Chat);
    let mut documents = vec![Document::plain("Ask for anything. For example:", BOLD).spaced()];
    documents.extend(example("What is a write-ahead log?", "answered here"));
    documents.extend(example(
        "First describe SQLite, then PostgreSQL, then recommend one",
        "a plan that runs in the background and survives a crash",
    ));
    documents.extend(example("Summarise @README.md", "a skill, with the file attached"));
    documents.push(Document::plain(format!("/ lists commands · {help} lists keys"), DIM).spaced());
    documents
}
