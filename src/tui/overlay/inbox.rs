//! One question from the inbox. It opens only when asked for, and no answer is preselected, so a
//! stray key grants nothing.

use crossterm::event::KeyCode;

use super::dialogs::heading;
use super::{Button, Controls, Form, Menu, Overlay, Topic, changes};
use crate::deed::OperatorAction;
use crate::target::Target;
use crate::text::{Document, Format, Reader};
use crate::theme::{ACCENT, ATTENTION, BOLD, DIM, PLAIN};
use reyn_core::state::State;
use reyn_protocol::text::one_line;
use reyn_protocol::{Ask, Choice, Command, Diff, Question, QuestionId};

/// The oldest question of a plan or step.
pub fn asked_by(state: &State, target: &Target) -> Option<QuestionId> {
    let asked = state.questions.iter().find(|Question { origin, .. }| {
        origin.plan_id.as_ref() == Some(&target.plan)
            && (target.step.is_none() || origin.step_id == target.step)
            && (target.item.is_none() || origin.item == target.item)
    });
    asked.map(|question| question.id.clone())
}

/// With `explained`, it asks for the words that go with that choice.
pub fn question(state: &State, id: &QuestionId, explained: Option<Choice>) -> Option<Overlay> {
    let question = state.questions.iter().find(|question| question.id == *id)?;
    let name = id.to_string();
    let answer = move |answer| Command::Answer { question: name.clone(), answer };
    let controls = match (&question.ask, explained) {
        (Ask::User { .. }, _) => {
            Form::controls([("Your answer", "")], move |texts| answer(texts[0].clone()))
        }
        (_, Some(choice)) => {
            Form::controls([("Why? The model reads this (optional)", "")], move |texts| {
                answer(format!("{} {}", choice.name(), texts[0]))
            })
        }
        (ask, None) => {
            let item = |&choice: &Choice| {
                let (key, label) = wording(ask, choice);
                let deed = match choice {
                    Choice::Deny => OperatorAction::Explain(id.clone(), choice),
                    _ => OperatorAction::Request(answer(choice.name().to_owned())),
                };
                Button::letter(key, label, deed)
            };
            Controls::Menu(Menu {
                items: ask.choices().iter().map(item).collect(),
                ..Menu::default()
            })
        }
    };
    let (title, buttons) = place(state, id)?;
    let overlay = Overlay::new(title, body(state, question), buttons);
    Some(Overlay { topic: Topic::Question(id.clone()), controls, ..overlay })
}

/// The question that `overlay` shows, with the changes that it is about under its text.
pub fn add_changes(overlay: &mut Overlay, state: &State, id: &QuestionId, diff: Diff) {
    let is_shown = matches!(&overlay.topic, Topic::Question(own) if own == id);
    let asked = state.questions.iter().find(|question| question.id == *id);
    if let Some(question) = asked.filter(|_| is_shown && !diff.files.is_empty()) {
        let mut all = body(state, question);
        all.push(heading("Changes"));
        all.extend(changes::written_out(&diff.files, diff.notes));
        (overlay.body, overlay.is_tall) = (Reader::from_top(all), true);
    }
}

/// The title and the way to the next question, which change as others come and go.
pub(super) fn place(state: &State, id: &QuestionId) -> Option<(String, Vec<Button>)> {
    let (questions, count) = (&state.questions, state.questions.len());
    let at = questions.iter().position(|question| question.id == *id)?;
    let next = OperatorAction::Question(questions[(at + 1) % count].id.clone());
    let buttons = (count > 1).then(|| Button::new(KeyCode::Tab, "next question", next));
    Some((format!("Inbox {} of {count}", at + 1), buttons.into_iter().collect()))
}

fn wording(ask: &Ask, choice: Choice) -> (char, &'static str) {
    match (choice, ask) {
        (Choice::Allow, Ask::Review { .. }) => ('y', "Start the plan"),
        (Choice::Allow, Ask::Trial { .. }) => {
            ('y', "Run the rest, and raise the plan's limits to cover it")
        }
        (Choice::Allow, _) if ask.of_commands().is_some() => {
            ('y', "Allow for this step, and all its items")
        }
        (Choice::Allow, Ask::Limit { .. }) => ('y', "Allow it to go on"),
        (Choice::Allow | Choice::Text, _) => ('y', "Allow once"),
        (Choice::Always, _) => {
            ('a', "Always allow exactly this command, path or tool in this project")
        }
        (Choice::Similar, _) => ('s', "Always allow the similar commands in this project"),
        (Choice::Plan, _) => ('p', "Allow this tool for the rest of this plan or turn"),
        (Choice::Deny, _) => ('n', "Deny, with a reason"),
        (Choice::Rerun, _) => ('r', "Run it again"),
        (Choice::Done, _) => ('m', "Mark it done: it took effect"),
        (Choice::Discard, Ask::UnknownOutcome { .. } | Ask::Conflict { .. }) => {
            ('d', "Discard the step or item")
        }
        (Choice::Discard, Ask::Trial { .. }) => {
            ('d', "Discard the plan, and leave the trial's changes")
        }
        (Choice::Discard, _) => ('d', "Discard the work"),
    }
}

fn body(state: &State, Question { origin, ask, .. }: &Question) -> Vec<Document> {
    let plan = origin.plan_id.as_ref().and_then(|id| state.plans.get(id));
    let mut from = format!("from agent {}", origin.agent);
    if let Some(plan) = plan {
        let skill = plan.header.skill.iter().map(|skill| format!("skill {skill}"));
        let parts =
            [from].into_iter().chain(skill).chain([origin.label(), one_line(plan.goal(), 60)]);
        from = parts.collect::<Vec<_>>().join(" · ");
    }
    let mut body = vec![Document::plain(ask.title(), BOLD), Document::plain(from, DIM)];
    if let Ask::Approval(approval) = ask {
        body.extend(
            approval
                .warning
                .iter()
                .map(|w| Document::plain(w.as_str(), ATTENTION).marked("! ", ATTENTION)),
        );
    }
    body.push(Document::plain(ask.body().clone(), PLAIN).ruled("┃ ", ACCENT).spaced());
    if let Ask::Approval(approval) = ask {
        body.extend(
            approval.diff.iter().map(|diff| Document::new(diff.clone(), Format::Diff).spaced()),
        );
        body.extend(approval.about_similar().map(|rules| Document::plain(rules, DIM).spaced()));
    }
    body
}
