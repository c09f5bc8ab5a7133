//! Key bindings. One table gives their handling, the help screen, the footer and the manual.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyAction {
    NextPane,
    PreviousPane,
    Help,
    Inbox,
    Stop,
    Interrupt,
    Suspend,
    Redraw,
    Mouse,
    PageUp,
    PageDown,
    Send,
    Newline,
    Editor,
    Search,
    Details,
    CopyMessage,
    Up,
    Down,
    First,
    Last,
    Zoom,
    Inspect,
    Rerun,
    Diff,
    Undo,
    Tell,
    Edit,
    ReplaceOutput,
    Pause,
    Discard,
    DiscardPlan,
    Copy,
    Fold,
    Unfold,
    Record,
    Follow,
    Filter,
    AllEvents,
    Jump,
}

/// Where a binding works.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyContext {
    Everywhere,
    Chat,
    /// The plans and events panes, and overlays that scroll.
    Lists,
    Plans,
    Events,
}

impl KeyContext {
    pub const ALL: [Self; 5] =
        [Self::Everywhere, Self::Chat, Self::Lists, Self::Plans, Self::Events];

    pub fn title(self) -> &'static str {
        match self {
            Self::Everywhere => "Everywhere",
            Self::Chat => "Chat",
            Self::Lists => "Plans and Events",
            Self::Plans => "Plans",
            Self::Events => "Events",
        }
    }

    fn covers(self, focus: Self) -> bool {
        self == focus || self == Self::Everywhere || (self == Self::Lists && focus != Self::Chat)
    }
}

pub struct Binding {
    pub action: KeyAction,
    pub context: KeyContext,
    /// As written under `keys` in the settings.
    pub name: &'static str,
    keys: &'static str,
    pub help: &'static str,
}

macro_rules! bindings {
    ($($context:ident { $($action:ident $name:literal $keys:literal $help:literal,)* })*) => {
        &[$($(Binding {
            action: KeyAction::$action,
            context: KeyContext::$context,
            name: $name,
            keys: $keys,
            help: $help,
        },)*)*]
    };
}

pub const BINDINGS: &[Binding] = bindings! {
    Everywhere {
        NextPane "next_pane" "tab" "Go to the next pane",
        PreviousPane "previous_pane" "shift+tab" "Go to the previous pane",
        Help "help" "? f1" "Show keys and commands",
        Inbox "inbox" "ctrl+o" "Open the inbox",
        Stop "stop" "esc" "Close an overlay, else stop the turn (never a plan)",
        Interrupt "interrupt" "ctrl+c" "Stop the turn; twice, quit",
        Suspend "suspend" "ctrl+z" "Suspend to the shell",
        Redraw "redraw" "ctrl+l" "Repaint the screen",
        Mouse "mouse" "f2" "Release or capture the mouse",
        PageUp "page_up" "pageup" "Scroll up",
        PageDown "page_down" "pagedown" "Scroll down",
    }
    Chat {
        Send "send" "enter" "Send the message",
        Newline "newline" "ctrl+j shift+enter alt+enter" "Add a line",
        Editor "editor" "ctrl+g" "Write in $EDITOR",
        Search "search" "ctrl+r" "Search the chat",
        Details "details" "ctrl+t" "Unfold or fold tool calls and reasoning",
        CopyMessage "copy_message" "ctrl+x" "Copy a message or code block",
    }
    Lists {
        Up "up" "up k" "Move up",
        Down "down" "down j" "Move down",
        First "first" "g home" "Go to the top",
        Last "last" "G end" "Go to the bottom",
        Zoom "zoom" "z" "Zoom the pane; plans get a timeline",
    }
    Plans {
        Inspect "inspect" "enter" "Inspect the plan or step",
        Rerun "rerun" "r" "Re-run from the step, after a preview",
        Diff "diff" "v" "View what the step or plan changed in the files",
        Undo "undo" "u" "Undo those changes, after a preview",
        Tell "tell" "t" "Give words to the step, or on its row to the plan",
        Edit "edit" "e" "Edit the step and re-run it",
        ReplaceOutput "replace_output" "o" "Replace the step's output",
        Pause "pause" "p" "Pause or continue the plan",
        Discard "discard" "d" "Discard the step, or on its row the plan",
        DiscardPlan "discard_plan" "D" "Discard the plan",
        Copy "copy" "c" "Copy the result",
        Fold "fold" "left h" "Fold the plan",
        Unfold "unfold" "right l" "Unfold the plan",
    }
    Events {
        Record "record" "enter" "Show the record",
        Follow "follow" "f" "Follow new events, or stop following",
        Filter "filter" "/" "Filter by words",
        AllEvents "all_events" "a" "Show all events, or only the selected plan's",
        Jump "jump" "o" "Go to the event's step or message",
    }
};

const NAMED_KEYS: [(&str, KeyCode); 14] = [
    ("enter", KeyCode::Enter),
    ("esc", KeyCode::Esc),
    ("tab", KeyCode::Tab),
    ("space", KeyCode::Char(' ')),
    ("backspace", KeyCode::Backspace),
    ("delete", KeyCode::Delete),
    ("up", KeyCode::Up),
    ("down", KeyCode::Down),
    ("left", KeyCode::Left),
    ("right", KeyCode::Right),
    ("home", KeyCode::Home),
    ("end", KeyCode::End),
    ("pageup", KeyCode::PageUp),
    ("pagedown", KeyCode::PageDown),
];

const MODIFIERS: [(&str, KeyModifiers); 3] = [
    ("ctrl+", KeyModifiers::CONTROL),
    ("alt+", KeyModifiers::ALT),
    ("shift+", KeyModifiers::SHIFT),
];

/// A key, in one form however a terminal reports it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Key(KeyCode, KeyModifiers);

impl From<KeyEvent> for Key {
    fn from(KeyEvent { code, modifiers, .. }: KeyEvent) -> Self {
        let unshifted = modifiers - KeyModifiers::SHIFT;
        match code {
            KeyCode::BackTab => Self(KeyCode::Tab, modifiers | KeyModifiers::SHIFT),
            KeyCode::Char(c) if modifiers.contains(KeyModifiers::CONTROL) => {
                Self(KeyCode::Char(c.to_ascii_lowercase()), unshifted)
            }
            KeyCode::Char(c) if modifiers != unshifted => {
                Self(KeyCode::Char(c.to_ascii_uppercase()), unshifted)
            }
            _ => Self(code, modifiers),
        }
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let (mut rest, mut modifiers) = (written.trim(), KeyModifiers::NONE);
        let starts = |text: &str, name| text.to_ascii_lowercase().starts_with(name);
        while let Some((name, modifier)) = MODIFIERS.iter().find(|(name, _)| starts(rest, *name)) {
            (rest, modifiers) = (&rest[name.len()..], modifiers | *modifier);
        }
        let named = NAMED_KEYS.iter().find(|(name, _)| name.eq_ignore_ascii_case(rest));
        let function = || rest.strip_prefix(['f', 'F'])?.parse().ok().map(KeyCode::F);
        let character = || rest.parse().ok().map(KeyCode::Char);
        let code = named.map(|(_, code)| *code).or_else(function).or_else(character);
        code.map(|code| KeyEvent::new(code, modifiers).into()).ok_or_else(|| {
            format!("{written:?} is not a key; write one like x, ctrl+x, enter or f5")
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, _) in MODIFIERS.iter().filter(|(_, modifier)| self.1.contains(*modifier)) {
            f.write_str(name)?;
        }
        match (NAMED_KEYS.iter().find(|(_, code)| *code == self.0), self.0) {
            (Some((name, _)), _) => f.write_str(name),
            (None, KeyCode::F(number)) => write!(f, "f{number}"),
            (None, code) => write!(f, "{code}"),
        }
    }
}

impl Key {
    fn character(self) -> Option<char> {
        self.0.as_char().filter(|_| self.1.is_empty())
    }

    /// In the chat, characters are for the composer.
    fn works_in(self, focus: KeyContext) -> bool {
        focus != KeyContext::Chat || self.character().is_none()
    }
}

/// The character that `key` types, if it is no shortcut.
pub fn typed_character(key: KeyEvent) -> Option<char> {
    Key::from(key).character()
}

pub struct Keymap {
    /// Overrides come first, so that one wins over a default for the same key.
    keys: Vec<(Key, &'static Binding)>,
}

impl Keymap {
    /// Also gives a warning for each override that is left out.
    pub fn new(overrides: &BTreeMap<String, Vec<String>>) -> (Self, Vec<String>) {
        let (mut keys, mut warnings, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
        for (name, written) in overrides {
            match read_override(name, written) {
                Ok((binding, chosen)) => {
                    replaced.push(binding.action);
                    keys.extend(chosen.into_iter().map(|key| (key, binding)));
                }
                Err(problem) => warnings.push(format!("keys.{name} is ignored: {problem}")),
            }
        }
        for binding in BINDINGS.iter().filter(|binding| !replaced.contains(&binding.action)) {
            keys.extend(binding.keys.split(' ').flat_map(str::parse).map(|key| (key, binding)));
        }
        (Self { keys }, warnings)
    }

    pub fn action(&self, key: KeyEvent, focus: KeyContext) -> Option<KeyAction> {
        self.lookup(key.into(), focus)
    }

    fn lookup(&self, key: Key, focus: KeyContext) -> Option<KeyAction> {
        let mut bound = self.keys.iter().filter(|(bound, _)| *bound == key && key.works_in(focus));
        bound.find(|(_, binding)| binding.context.covers(focus)).map(|(_, binding)| binding.action)
    }

    pub fn keys(&self, action: KeyAction) -> Vec<String> {
        let bound = self.keys.iter().filter(|(_, binding)| binding.action == action);
        bound.map(|(key, _)| key.to_string()).collect()
    }

    /// The first key that does `action` here, or nothing.
    pub fn label(&self, action: KeyAction, focus: KeyContext) -> String {
        let found = self.keys.iter().find(|(key, _)| self.lookup(*key, focus) == Some(action));
        found.map(|(key, _)| key.to_string()).unwrap_or_default()
    }
}

fn read_override(name: &str, written: &[String]) -> Result<(&'static Binding, Vec<Key>), String> {
    let Some(binding) = BINDINGS.iter().find(|binding| binding.name == name) else {
        let names = BINDINGS.iter().map(|binding| binding.name);
        let nearest = names.min_by_key(|known| strsim::damerau_levenshtein(known, name));
        return Err(format!("there is no such action; did you mean {}?", nearest.unwrap_or("")));
    };
    let keys = written.iter().map(|key| key.parse()).collect::<Result<Vec<Key>, _>>()?;
    match keys.iter().find(|key| !key.works_in(binding.context)) {
        Some(key) => Err(format!("{key} types text in the chat; add ctrl+ or alt+")),
        None => Ok((binding, keys)),
    }
}
