//! Overlays: text that scrolls, above controls that always stay in view.

pub mod changes;
pub mod conversations;
pub mod dialogs;
mod draw;
pub mod inbox;
pub mod inspector;
pub mod picker;
pub mod rerun;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Position, Rect};

use super::input::{Composer, KeyAction, KeyContext, Keymap, typed_character};
use super::scene::Scene;
use super::text::{Document, Reader};
use crate::deed::OperatorAction;
use crate::target::Target;
use reyn_protocol::{Command, QuestionId, RerunScope, Text};

pub struct Overlay {
    title: String,
    pub topic: Topic,
    body: Reader,
    controls: Controls,
    /// Listed on the last row, if they have a label. Each works by its key alone.
    buttons: Vec<Button>,
    /// What closing it without an answer does.
    dismissal: OperatorAction,
    /// It takes the whole height, because its text changes or is long.
    is_tall: bool,
    /// Its topic has changed since its text was written.
    pub is_stale: bool,
    pub is_submitted: bool,
    error: Option<String>,
    /// Where the menu's items were drawn, and the first of them.
    listed: (Rect, usize),
}

/// What an overlay shows, where that can change while it is open.
pub enum Topic {
    Fixed,
    Quit,
    Models,
    Question(QuestionId),
    Inspector { target: Target, prompt: Text },
    Preview(Target, RerunScope),
}

enum Controls {
    None,
    Menu(Menu),
    Form(Form),
}

#[derive(Clone)]
struct Button {
    key: Option<KeyCode>,
    label: String,
    detail: String,
    /// A filter finds it by the start of this too.
    alias: String,
    deed: OperatorAction,
}

#[derive(Default)]
struct Menu {
    items: Vec<Button>,
    /// Among those shown. Without one, `Enter` does nothing.
    selected: Option<usize>,
    filter: Option<Filter>,
}

/// Narrows a menu's items.
struct Filter {
    field: Box<Composer>,
    hint: &'static str,
    /// What text that no item fits does.
    unlisted: Option<fn(String) -> OperatorAction>,
}

impl Filter {
    fn new(hint: &'static str, unlisted: Option<fn(String) -> OperatorAction>) -> Self {
        Self { field: Box::default(), hint, unlisted }
    }
}

struct Form {
    fields: Vec<(String, Composer)>,
    at: usize,
    command: Box<FromTexts>,
}

type FromTexts = dyn Fn(&[String]) -> Command;

pub enum Reaction {
    Stay,
    /// Close, and do this.
    Do(OperatorAction),
    /// Do this, and stay open.
    Keep(OperatorAction),
}

impl Button {
    fn new(
        key: impl Into<Option<KeyCode>>,
        label: impl Into<String>,
        deed: OperatorAction,
    ) -> Self {
        let (detail, alias) = Default::default();
        Self { key: key.into(), label: label.into(), detail, alias, deed }
    }

    fn letter(letter: char, label: impl Into<String>, deed: OperatorAction) -> Self {
        Self::new(KeyCode::Char(letter), label, deed)
    }

    fn press(&self) -> Reaction {
        match self.deed.clone() {
            deed @ OperatorAction::ListLocalModels => Reaction::Keep(deed),
            deed => Reaction::Do(deed),
        }
    }
}

impl Overlay {
    fn new(title: impl Into<String>, body: Vec<Document>, buttons: Vec<Button>) -> Self {
        Self {
            title: title.into(),
            topic: Topic::Fixed,
            body: Reader::from_top(body),
            controls: Controls::None,
            buttons,
            dismissal: OperatorAction::Nothing,
            is_tall: false,
            is_stale: false,
            is_submitted: false,
            error: None,
            listed: Default::default(),
        }
    }

    pub fn key(&mut self, key: KeyEvent, keymap: &Keymap) -> Reaction {
        let context = if self.field().is_some() { KeyContext::Chat } else { KeyContext::Lists };
        let action = keymap.action(key, context);
        if let Some(button) = self.button(key) {
            return button.press();
        }
        match (&mut self.controls, action) {
            (_, Some(KeyAction::Stop)) => return Reaction::Do(self.dismissal.clone()),
            (_, Some(KeyAction::Interrupt)) => return Reaction::Do(OperatorAction::Quit),
            (_, Some(KeyAction::PageUp)) => self.body.scroll(-self.body.page()),
            (_, Some(KeyAction::PageDown)) => self.body.scroll(self.body.page()),
            (Controls::Menu(menu), _) => return menu.key(key, action),
            (Controls::Form(_), Some(KeyAction::Send)) if self.is_submitted => {}
            (Controls::Form(form), _) => {
                self.is_submitted |= action == Some(KeyAction::Send);
                return form.key(key, action);
            }
            (_, Some(KeyAction::Up)) => self.body.scroll(-1),
            (_, Some(KeyAction::Down)) => self.body.scroll(1),
            (_, Some(KeyAction::First)) => self.body.show_start(),
            (_, Some(KeyAction::Last)) => self.body.show_end(),
            _ => {}
        }
        Reaction::Stay
    }

    /// Whether `key` is a character that means nothing here.
    pub fn ignores(&mut self, key: KeyEvent, keymap: &Keymap) -> bool {
        let moves = matches!(
            keymap.action(key, KeyContext::Lists),
            Some(KeyAction::Up | KeyAction::Down | KeyAction::First | KeyAction::Last)
        );
        typed_character(key).is_some()
            && !moves
            && self.field().is_none()
            && self.button(key).is_none()
    }

    fn button(&self, key: KeyEvent) -> Option<&Button> {
        let items = match &self.controls {
            Controls::Menu(menu) => &menu.items[..],
            _ => &[],
        };
        let is_plain = (key.modifiers - KeyModifiers::SHIFT).is_empty();
        self.buttons.iter().chain(items).find(|button| is_plain && button.key == Some(key.code))
    }

    /// What the interrupt key does here.
    pub fn interrupt(&mut self) -> OperatorAction {
        if matches!(self.topic, Topic::Quit) {
            OperatorAction::Quit
        } else {
            self.dismissal.clone()
        }
    }

    /// The wheel turned by `rows`, or with 0 a click. Only a second click on an item chooses it.
    pub fn mouse(&mut self, at: Position, rows: isize) -> Reaction {
        let (area, first) = self.listed;
        match &mut self.controls {
            Controls::Menu(menu) if area.contains(at) && rows != 0 => menu.step(rows.signum()),
            Controls::Menu(menu) if area.contains(at) => {
                let item = first + usize::from(at.y - area.y);
                if menu.selected.replace(item) == Some(item) {
                    return menu.choose();
                }
            }
            _ => self.body.scroll(rows),
        }
        Reaction::Stay
    }

    /// The text box that has the keyboard.
    pub fn field(&mut self) -> Option<&mut Composer> {
        match &mut self.controls {
            Controls::None => None,
            Controls::Menu(menu) => menu.filter.as_mut().map(|filter| &mut *filter.field),
            Controls::Form(form) => Some(&mut form.fields[form.at].1),
        }
    }

    pub fn paste(&mut self, text: &str) {
        if let Some(field) = self.field() {
            field.paste(text);
        }
    }

    pub fn refuse(&mut self, reason: String) {
        (self.error, self.is_submitted) = (Some(reason), false);
    }
}

impl Menu {
    fn shown(&self) -> Vec<&Button> {
        let words = self
            .filter
            .as_ref()
            .map(|filter| filter.field.text().to_lowercase())
            .unwrap_or_default();
        let fits = |item: &&Button| {
            item.label.to_lowercase().contains(&words) || item.alias.starts_with(&words)
        };
        self.items.iter().filter(fits).collect()
    }

    fn step(&mut self, by: isize) {
        let count = self.shown().len().max(1) as isize;
        let from = self.selected.map_or(if by > 0 { -1 } else { 0 }, |at| at as isize);
        self.selected = Some((from + by).rem_euclid(count) as usize);
    }

    fn choose(&self) -> Reaction {
        match (self.selected.and_then(|at| self.shown().get(at).copied()), &self.filter) {
            (Some(item), _) => item.press(),
            (None, Some(Filter { field, unlisted: Some(deed), .. })) => {
                Reaction::Do(deed(field.text()))
            }
            (None, _) => Reaction::Stay,
        }
    }

    fn key(&mut self, key: KeyEvent, action: Option<KeyAction>) -> Reaction {
        match (key.code, action, &mut self.filter) {
            (KeyCode::Enter, ..) => return self.choose(),
            (KeyCode::Up, ..) | (_, Some(KeyAction::Up), _) => self.step(-1),
            (KeyCode::Down, ..) | (_, Some(KeyAction::Down), _) => self.step(1),
            (_, None, Some(filter)) => {
                filter.field.key(key);
                self.selected = Some(0);
            }
            _ => {}
        }
        Reaction::Stay
    }
}

impl Form {
    fn controls<'a>(
        fields: impl IntoIterator<Item = (impl Into<String>, &'a str)>,
        command: impl Fn(&[String]) -> Command + 'static,
    ) -> Controls {
        let field = |(label, text)| {
            let mut composer = Composer::default();
            composer.set(text);
            (Into::into(label), composer)
        };
        Controls::Form(Self {
            fields: fields.into_iter().map(field).collect(),
            at: 0,
            command: Box::new(command),
        })
    }

    fn key(&mut self, key: KeyEvent, action: Option<KeyAction>) -> Reaction {
        let count = self.fields.len();
        let field = &mut self.fields[self.at].1;
        match action {
            Some(KeyAction::Send) => {
                let texts: Vec<_> = self.fields.iter().map(|(_, field)| field.text()).collect();
                return Reaction::Keep(OperatorAction::Submit((self.command)(&texts)));
            }
            Some(KeyAction::Editor) => return Reaction::Keep(OperatorAction::Editor(field.text())),
            Some(KeyAction::Newline) => field.editor.insert("\n"),
            Some(KeyAction::NextPane) => self.at = (self.at + 1) % count,
            Some(KeyAction::PreviousPane) => self.at = (self.at + count - 1) % count,
            Some(_) => {}
            None => field.key(key),
        }
        Reaction::Stay
    }
}

/// Brings the text up to date, and keeps the place that is being read.
pub fn refresh(overlay: &mut Overlay, scene: &Scene) {
    let is_stale = std::mem::take(&mut overlay.is_stale);
    if let Topic::Question(id) = &overlay.topic
        && is_stale
        && let Some((title, buttons)) = inbox::place(&scene.state, id)
    {
        (overlay.title, overlay.buttons) = (title, buttons);
    }
    let (Topic::Inspector { target, .. } | Topic::Preview(target, _)) = &overlay.topic else {
        return;
    };
    let Some(plan) = scene.state.plans.get(&target.plan).filter(|_| target.exists(&scene.state))
    else {
        return;
    };
    let documents = overlay.body.documents_mut();
    match &overlay.topic {
        Topic::Preview(_, scope) if is_stale => {
            *documents = rerun::consequences(plan, target, *scope);
        }
        Topic::Inspector { prompt, .. } => {
            if is_stale {
                documents.splice(1.., inspector::record(plan, target.place(plan), prompt, scene));
                overlay.buttons = inspector::buttons(target, scene);
            }
            documents[0] = inspector::present(plan, target.place(plan), scene);
        }
        _ => {}
    }
}
