//! The small overlays: help, an event's record, the copy menu, and questions of yes or no.

use std::sync::Arc;

use crossterm::event::KeyCode;

use super::{Button, Controls, Menu, Overlay, Topic};
use crate::deed::OperatorAction;
use crate::input::{BINDINGS, KeyContext, Keymap};
use crate::target::Target;
use crate::text::{Document, Format, code_blocks, span};
use crate::theme::{ACCENT, ATTENTION, BOLD, DIM, PLAIN};
use reyn_core::plan::{Plan, UnitPlace};
use reyn_protocol::text::one_line;
use reyn_protocol::{ChatEntry, Command, Event, Role, slash};

pub(super) fn heading(text: &str) -> Document {
    Document::plain(text, BOLD).spaced()
}

pub fn help(keymap: &Keymap) -> Overlay {
    const HANG: usize = 32;
    let row = |keys: String, help: &str| vec![span(keys, ACCENT), span(help, PLAIN)];
    let mut body = Vec::new();
    for context in KeyContext::ALL {
        let bindings = BINDINGS.iter().filter(|binding| binding.context == context);
        let rows =
            bindings.map(|binding| row(keymap.keys(binding.action).join(", "), binding.help));
        let title = Document::plain(context.title(), BOLD);
        body.extend([
            if body.is_empty() { title } else { title.spaced() },
            Document::styled(rows.collect(), HANG),
        ]);
    }
    let commands = slash::COMMANDS.iter().map(|command| row(command.usage(), command.help));
    body.extend([heading("Commands"), Document::styled(commands.collect(), HANG)]);
    Overlay { is_tall: true, ..Overlay::new("Help", body, Vec::new()) }
}

pub fn record(event: &Arc<Event>) -> Overlay {
    let json = serde_json::to_string_pretty(event).unwrap_or_default();
    let buttons = vec![
        Button::letter('o', "go to", OperatorAction::Jump(event.clone())),
        Button::letter('c', "copy", OperatorAction::Copy(json.as_str().into())),
    ];
    let body = vec![Document::new(format!("```json\n{json}\n```"), Format::Markdown)];
    Overlay::new(format!("Event {}", event.seq), body, buttons)
}

/// The latest messages, newest first, each followed by its code blocks.
pub fn copy<'a>(entries: impl DoubleEndedIterator<Item = &'a ChatEntry>) -> Option<Overlay> {
    const MESSAGES: usize = 50;
    let item = |indent: &str, detail: &str, text: &str| Button {
        detail: detail.to_owned(),
        ..Button::new(
            None,
            format!("{indent}{}", one_line(text, 100)),
            OperatorAction::Copy(text.into()),
        )
    };
    let mut items = Vec::new();
    for entry in entries.rev().filter(|entry| entry.role.is_conversation()).take(MESSAGES) {
        items.push(item("", if entry.role == Role::User { "you" } else { "reply" }, &entry.text));
        items.extend(code_blocks(&entry.text).iter().map(|code| item("  ", "code", code)));
    }
    let controls = (!items.is_empty()).then_some(Controls::Menu(Menu {
        items,
        selected: Some(0),
        filter: None,
    }))?;
    Some(Overlay { controls, ..Overlay::new("Copy", Vec::new(), Vec::new()) })
}

fn confirm(
    title: String,
    body: Vec<Document>,
    [yes, no]: [&str; 2],
    deed: OperatorAction,
) -> Overlay {
    Overlay::new(
        title,
        body,
        vec![Button::letter('y', yes, deed), Button::letter('n', no, OperatorAction::Nothing)],
    )
}

pub fn discard(plan: &Plan, place: Option<UnitPlace>) -> Overlay {
    let (id, target) = (&plan.header.id, Target::of(plan, place));
    let (title, what, effect) = match place {
        Some(place) => (
            format!("Discard {} of plan {id}?", plan.name(place)),
            plan.step_spec(place.step).title(),
            match place.item {
                Some(_) => "It stops, and is left out of its step's result. The other items go on.",
                None => {
                    "It stops, and the rest goes on. Its dependents are told that it has no result."
                }
            },
        ),
        None => (
            format!("Discard plan {id}?"),
            plan.goal(),
            "Its steps stop, and all its results are deleted. This cannot be undone.",
        ),
    };
    let body =
        vec![Document::plain(one_line(what, 200), BOLD), Document::plain(effect, PLAIN).spaced()];
    let command = Command::Discard {
        plan: id.to_string(),
        step: target.step.as_ref().map(ToString::to_string),
        items: target.items(),
    };
    let undo = OperatorAction::PreviewUndo(target.whose(), Some(command.clone()));
    let mut dialog = confirm(title, body, ["discard", "keep"], OperatorAction::Request(command));
    dialog.buttons.push(Button::letter('u', "undo its changes first…", undo));
    dialog
}

pub fn quit(plans: usize) -> Overlay {
    let running = match plans {
        0 => "A reply is still being written.".to_owned(),
        1 => "1 plan is still running.".to_owned(),
        _ => format!("{plans} plans are still running."),
    };
    let effect = "Left running, it goes on in the background, and the next console shows what happened. \
                  Stopped, it goes on at the next start, and you are asked about any command that was \
                  cut short.";
    let body = vec![Document::plain(running, BOLD), Document::plain(effect, PLAIN).spaced()];
    let buttons = vec![
        Button::new(KeyCode::Enter, "leave it running", OperatorAction::Quit),
        Button::letter('y', "", OperatorAction::Quit),
        Button::letter('s', "stop it", OperatorAction::StopAndQuit),
        Button::letter('n', "stay", OperatorAction::Nothing),
    ];
    let dialog = Overlay::new("Quit?", body, buttons);
    Overlay { topic: Topic::Quit, ..dialog }
}

pub fn trust(requests: &[String]) -> Overlay {
    let mut body = vec![Document::plain("Its files ask to:", BOLD)];
    body.extend(
        requests.iter().map(|line| Document::plain(line.as_str(), ATTENTION).marked("• ", DIM)),
    );
    let advice = "Trust it only if you know who wrote these. You are asked again when they change.";
    body.push(Document::plain(advice, PLAIN).spaced());
    confirm(
        "Trust this project?".to_owned(),
        body,
        ["trust it", "go on without these"],
        OperatorAction::Trust,
    )
}
