//! What keys, pastes and the mouse do, by what has the focus.

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;

use super::{App, TerminalEffect};
use crate::deed::OperatorAction;
use crate::input::{Completion, Editor, KeyAction, KeyContext, typed_character};
use crate::overlay::{Reaction, dialogs};
use crate::panes::ChatSearch;
use reyn_protocol::{Ask, Command, Refusal, RoutingMode, mention, slash};

pub const PANES: [KeyContext; 3] = [KeyContext::Chat, KeyContext::Plans, KeyContext::Events];
const WHEEL_ROWS: isize = 3;

impl App {
    pub fn on_input(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.toast = None;
                self.on_key(key);
            }
            Event::Paste(text) => self.on_paste(&text),
            Event::Mouse(mouse) => self.on_mouse(mouse),
            Event::Resize(..) => self.effects.push(TerminalEffect::Redraw),
            _ => {}
        }
        self.leave_picker_for_message();
        self.link_panes();
    }

    /// After a stray `Tab`, the rest of a sentence would act as keys, and could discard a plan. So
    /// while there is a draft, a character that means nothing where it lands goes back to it.
    fn return_to_draft(&mut self, key: KeyEvent) {
        if self.focus == KeyContext::Chat
            || self.events.editor.is_some()
            || self.chat.composer.editor.is_empty()
        {
            return;
        }
        let keymap = &self.scene.keymap;
        let is_stray = match &mut self.overlay {
            Some(overlay) => overlay.ignores(key, keymap),
            None => typed_character(key).is_some() && keymap.action(key, self.focus).is_none(),
        };
        if is_stray {
            self.overlay = None;
            self.set_focus(KeyContext::Chat);
        }
    }

    fn on_key(&mut self, key: KeyEvent) {
        self.return_to_draft(key);
        let is_typing = self.overlay.is_some() || self.events.editor.is_some();
        let action =
            self.scene.keymap.action(key, if is_typing { KeyContext::Chat } else { self.focus });
        let was_leaving = std::mem::take(&mut self.is_leaving);
        match action {
            Some(KeyAction::Suspend) => return self.effects.push(TerminalEffect::Suspend),
            Some(KeyAction::Redraw) => return self.effects.push(TerminalEffect::Redraw),
            Some(KeyAction::Mouse) => return self.toggle_mouse(),
            Some(KeyAction::Interrupt) => return self.interrupt(was_leaving),
            _ => {}
        }
        if let Some(overlay) = &mut self.overlay {
            let reaction = overlay.key(key, &self.scene.keymap);
            return self.react(reaction);
        }
        let is_taken = match self.focus {
            KeyContext::Chat => self.search_key(key, action) || self.completion_key(key, action),
            _ => self.filter_key(key),
        };
        match action {
            _ if is_taken => {}
            Some(action) => self.act(action),
            None if self.focus == KeyContext::Chat => {
                self.chat.composer.key(key);
                self.complete();
            }
            None => {}
        }
    }

    fn react(&mut self, reaction: Reaction) {
        match reaction {
            Reaction::Stay => {}
            Reaction::Keep(deed) => self.carry_out(deed),
            Reaction::Do(deed) => {
                self.overlay = None;
                self.carry_out(deed);
            }
        }
    }

    fn interrupt(&mut self, is_second: bool) {
        if let Some(mut overlay) = self.overlay.take() {
            match overlay.interrupt() {
                OperatorAction::Quit => return self.effects.push(TerminalEffect::Quit),
                deed => self.carry_out(deed),
            }
        } else if is_second {
            return self.quit();
        } else if !self.stop_turn() {
            let draft = self.chat.composer.take();
            self.host.keep_typed(&draft, self.scene.conversation_id());
            self.chat.completion = None;
        }
        self.is_leaving = true;
        let key = self.scene.keymap.label(KeyAction::Interrupt, KeyContext::Chat);
        self.say(format!("Press {key} again to quit"));
    }

    /// Gives whether there is one to stop.
    fn stop_turn(&mut self) -> bool {
        let conversation = self.scene.conversation_id();
        let has_turn = self.scene.state.turn_to_stop(&conversation).is_some();
        if has_turn {
            self.request(Command::StopTurn { conversation });
        }
        has_turn
    }

    /// With no turn to stop, the key lets go of what narrows the pane.
    fn stop_or_widen(&mut self) {
        match (self.stop_turn(), self.focus) {
            (false, KeyContext::Plans) => self.plans.chosen = None,
            (false, KeyContext::Events) => self.events.filter_words(String::new()),
            _ => {}
        }
    }

    fn act(&mut self, action: KeyAction) {
        let turn = |by| PANES[(PANES.iter().position(|p| *p == self.focus).unwrap_or(0) + by) % 3];
        match action {
            KeyAction::NextPane => self.set_focus(turn(1)),
            KeyAction::PreviousPane => self.set_focus(turn(2)),
            KeyAction::Help => self.overlay = Some(dialogs::help(&self.scene.keymap)),
            KeyAction::Inbox => self.open_inbox(),
            KeyAction::Stop if self.summary.is_some() => self.summary = None,
            KeyAction::Stop if self.is_zoomed => self.is_zoomed = false,
            KeyAction::Stop => self.stop_or_widen(),
            KeyAction::Zoom => self.is_zoomed = !self.is_zoomed,
            KeyAction::PageUp => self.scroll(self.focus, -self.page()),
            KeyAction::PageDown => self.scroll(self.focus, self.page()),
            KeyAction::Up => self.scroll(self.focus, -1),
            KeyAction::Down => self.scroll(self.focus, 1),
            _ if self.focus == KeyContext::Chat => self.act_in_chat(action),
            _ if self.focus == KeyContext::Plans => self.act_in_plans(action),
            _ => self.act_in_events(action),
        }
    }

    pub(super) fn set_focus(&mut self, focus: KeyContext) {
        self.is_zoomed &= focus == self.focus;
        self.summary.take_if(|_| focus != KeyContext::Chat);
        self.events.editor = None;
        self.focus = focus;
    }

    fn page(&self) -> isize {
        match self.focus {
            KeyContext::Plans => self.plans.page(),
            KeyContext::Events => self.events.page(),
            _ => self.chat.transcript.reader.page(),
        }
    }

    fn scroll(&mut self, pane: KeyContext, rows: isize) {
        match pane {
            KeyContext::Plans => self.plans.move_by(&self.scene.state, rows),
            KeyContext::Events => self.events.move_by(rows),
            _ => self.chat.transcript.reader.scroll(rows),
        }
    }

    fn act_in_chat(&mut self, action: KeyAction) {
        match action {
            KeyAction::Send => self.send(),
            KeyAction::Newline => self.chat.composer.editor.insert("\n"),
            KeyAction::Editor => {
                self.effects.push(TerminalEffect::Editor(self.chat.composer.text()));
            }
            KeyAction::Search => self.search(""),
            KeyAction::Details => self.chat.transcript.toggle_details(),
            KeyAction::CopyMessage => self.pick_copy(),
            _ => {}
        }
        self.chat.completion = None;
    }

    fn act_in_plans(&mut self, action: KeyAction) {
        match (action, self.plans.selected(&self.scene.state)) {
            (_, None) => {}
            (KeyAction::First, _) => self.scroll(KeyContext::Plans, isize::MIN),
            (KeyAction::Last, _) => self.scroll(KeyContext::Plans, isize::MAX),
            (KeyAction::Fold | KeyAction::Unfold, _) => {
                self.plans.fold(&self.scene.state, action == KeyAction::Fold);
            }
            (_, Some(target)) => self.act_on(action, target),
        }
    }

    fn act_in_events(&mut self, action: KeyAction) {
        match (action, self.events.selected_event()) {
            (KeyAction::First, _) => self.events.show_first(),
            (KeyAction::Last, _) => self.events.follow(),
            (KeyAction::Follow, _) => self.events.toggle_follow(),
            (KeyAction::Filter, _) => self.events.editor = Some(Editor::new(self.events.words())),
            (KeyAction::AllEvents, _) => self.events.shows_all = !self.events.shows_all,
            (KeyAction::Record, Some(event)) => self.overlay = Some(dialogs::record(&event)),
            (KeyAction::Jump, Some(event)) => self.carry_out(OperatorAction::Jump(event)),
            _ => {}
        }
    }

    /// The event log follows the selection, once the operator has shown an interest in one.
    pub(super) fn link_panes(&mut self) {
        let is_linked = !self.events.shows_all
            && (self.plans.chosen.is_some() || self.focus == KeyContext::Plans);
        let state = &self.scene.state;
        let target = is_linked.then(|| self.plans.selected(state)).flatten();
        let step = target.as_ref().and_then(|target| target.step.clone());
        self.events.narrow(target.map(|target| target.plan), step);
    }

    pub(super) fn send(&mut self) {
        if self.chat.composer.text().trim().is_empty() {
            return self.chat.transcript.reader.show_end();
        }
        self.summary = None;
        let text = self.chat.composer.take();
        self.host.keep_typed(&text, self.scene.conversation_id());
        self.chat.transcript.reader.show_end();
        // An input method for Japanese types the slash in full width.
        let command = text.strip_prefix('／').map(|rest| format!("/{rest}"));
        let text = command.filter(|command| slash::parse(command).is_ok()).unwrap_or(text);
        let to = self.scene.addressee();
        if let Some(line) = text.strip_prefix('!').filter(|line| !line.trim().is_empty()) {
            return self.request(Command::Send {
                to,
                text: line.trim().into(),
                mode: RoutingMode::Command,
            });
        }
        let text = text.strip_prefix(" !").map(|rest| format!("!{rest}")).unwrap_or(text);
        // A dragged file begins with a slash too.
        if text.strip_prefix('/').is_none_or(|rest| slash::next_word(rest).0.contains('/')) {
            self.point_to_open_question();
            return self.request(Command::Send { to, text: text.into(), mode: RoutingMode::Route });
        }
        let ran = self.run_slash(&text);
        self.or_complain(ran);
    }

    fn point_to_open_question(&mut self) {
        let mut questions = self.scene.state.questions.iter();
        if questions.any(|question| matches!(question.ask, Ask::User { .. })) {
            let key = self.scene.keymap.label(KeyAction::Inbox, KeyContext::Chat);
            self.say(format!("That went as a new message. To answer the question, press {key}"));
        }
    }

    pub(super) fn search(&mut self, words: &str) {
        self.chat.search = Some(ChatSearch { editor: Editor::new(words), missed: false });
        self.chat.search_again();
    }

    fn search_key(&mut self, key: KeyEvent, action: Option<KeyAction>) -> bool {
        let Some(search) = &mut self.chat.search else { return false };
        let transcript = &mut self.chat.transcript;
        match (action, key.code) {
            (Some(KeyAction::Stop), _) => {
                transcript.search("");
                self.chat.search = None;
            }
            (Some(KeyAction::Send | KeyAction::Search), _) | (_, KeyCode::Up) => {
                transcript.next_match(true);
            }
            (_, KeyCode::Down) => _ = transcript.next_match(false),
            (Some(_), _) => return false,
            (None, _) => {
                search.editor.key(key);
                self.chat.search_again();
            }
        }
        true
    }

    fn completion_key(&mut self, key: KeyEvent, action: Option<KeyAction>) -> bool {
        let Some(completion) = &mut self.chat.completion else {
            // It was meant to complete, and not to leave the composer.
            let (line, _) = self.chat.composer.editor.around_caret();
            return key.code == KeyCode::Tab && mention::unfinished(line).is_some();
        };
        let accepts =
            key.code == KeyCode::Tab || (action == Some(KeyAction::Send) && completion.takes_enter);
        match key.code {
            KeyCode::Up => completion.step(-1),
            KeyCode::Down => completion.step(1),
            KeyCode::Esc => self.chat.completion = None,
            _ if accepts => {
                completion.accept(&mut self.chat.composer.editor);
                self.complete();
            }
            _ => return false,
        }
        true
    }

    fn complete(&mut self) {
        match self.chat.composer.editor.around_caret().0 {
            line if line.ends_with(mention::SIGNS) || line == "/plan run " => {
                self.read(
                    |host| host.project_files(),
                    |app, files| {
                        app.names.files = files;
                        app.find_completion();
                    },
                );
            }
            "/skill " | "/attach " => {
                let agent = self.scene.agent.clone();
                self.read(
                    move |host| (host.skills(&agent), host.agents()),
                    |app, (skills, agents)| {
                        (app.names.skills, app.names.agents) = (skills.items, agents.items);
                        app.find_completion();
                    },
                );
            }
            _ => {}
        }
        self.find_completion();
    }

    fn find_completion(&mut self) {
        let composer = &self.chat.composer;
        let found = Completion::find(&composer.editor, &self.scene.state, &self.names);
        self.chat.completion = found.filter(|_| !composer.is_recalled());
    }

    fn filter_key(&mut self, key: KeyEvent) -> bool {
        let Some(editor) = &mut self.events.editor else { return false };
        let words = match key.code {
            KeyCode::Esc => String::new(),
            KeyCode::Enter | KeyCode::Tab => editor.text(),
            _ => {
                editor.key(key);
                editor.text()
            }
        };
        self.events
            .editor
            .take_if(|_| matches!(key.code, KeyCode::Esc | KeyCode::Enter | KeyCode::Tab));
        self.events.filter_words(words);
        true
    }

    fn on_paste(&mut self, text: &str) {
        let line = || text.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Some(overlay) = &mut self.overlay {
            overlay.paste(text);
        } else if let Some(editor) = &mut self.events.editor {
            editor.insert(&line());
            let words = editor.text();
            self.events.filter_words(words);
        } else if let Some(search) = &mut self.chat.search {
            search.editor.insert(&line());
            self.chat.search_again();
        } else {
            self.set_focus(KeyContext::Chat);
            self.chat.composer.paste(text);
            self.chat.completion = None;
        }
    }

    pub fn on_edited(&mut self, edited: Result<String, String>) {
        let Some(text) = self.or_complain(edited.map_err(Refusal::invalid)) else { return };
        match self.overlay.as_mut().and_then(|overlay| overlay.field()) {
            Some(field) => field.set(&text),
            None => self.chat.composer.set(&text),
        }
    }

    fn on_mouse(&mut self, mouse: MouseEvent) {
        let rows = match mouse.kind {
            MouseEventKind::ScrollUp => -WHEEL_ROWS,
            MouseEventKind::ScrollDown => WHEEL_ROWS,
            MouseEventKind::Down(MouseButton::Left) => 0,
            _ => return,
        };
        let at = Position::new(mouse.column, mouse.row);
        self.toast = None;
        if let Some(overlay) = &mut self.overlay {
            let reaction = overlay.mouse(at, rows);
            return self.react(reaction);
        }
        let Some(&(pane, _)) = self.areas.iter().find(|(_, area)| area.contains(at)) else {
            if rows == 0 && at.y == 0 && !self.scene.state.questions.is_empty() {
                self.open_inbox();
            }
            return;
        };
        if rows != 0 {
            return self.scroll(pane, rows);
        }
        self.set_focus(pane);
        match pane {
            KeyContext::Plans if self.plans.click(at.y) => self.act(KeyAction::Inspect),
            KeyContext::Events if self.events.click(at.y) => self.act(KeyAction::Record),
            KeyContext::Chat => self.chat.transcript.click(at.y),
            _ => {}
        }
    }

    pub(super) fn toggle_mouse(&mut self) {
        self.options.mouse = !self.options.mouse;
        self.effects.push(TerminalEffect::Mouse(self.options.mouse));
        self.say(if self.options.mouse {
            "The mouse scrolls and selects again"
        } else {
            "The mouse is released, so the terminal can select text"
        });
    }
}
