//! All that is known about a plan or a step. It follows a running one live.

use std::time::Duration;

use crossterm::event::KeyCode;

use super::dialogs::heading;
use super::{Button, Overlay, Topic, inbox};
use crate::deed::OperatorAction;
use crate::input::{KeyAction, KeyContext};
use crate::scene::Scene;
use crate::target::Target;
use crate::text::{Document, Format, Row, span};
use crate::theme::{self, ACCENT, ASIDE, BAD, BOLD, DIM, PLAIN, SPECIAL};
use reyn_core::plan::{Attempt, FailureCause, Plan, StepState, Unit, UnitPlace, tally};
use reyn_core::tape::TapeEntry;
use reyn_protocol::text::{self, duration, one_line};
use reyn_protocol::{Purpose, Text, ToolResult, diff, plain};

const LIVE_LINES: usize = 12;
const STEPS_NAMED: usize = 30;
const DIFF_TIME: Duration = Duration::from_millis(50);

pub fn open(plan: &Plan, target: Target, scene: &Scene) -> Overlay {
    let step = target.place(plan).map(|place| format!(" {}", plan.name(place))).unwrap_or_default();
    let overlay = Overlay::new(
        format!("Plan {}{step}", target.plan),
        vec![present(plan, target.place(plan), scene)],
        Vec::new(),
    );
    let topic = Topic::Inspector { target, prompt: Text::default() };
    Overlay { topic, is_tall: true, is_stale: true, ..overlay }
}

pub(super) fn buttons(target: &Target, scene: &Scene) -> Vec<Button> {
    let mut actions = vec![
        (KeyAction::Rerun, "re-run"),
        (KeyAction::Tell, "tell"),
        (KeyAction::Copy, "copy"),
        (KeyAction::Discard, "discard"),
    ];
    if target.step.is_some() {
        actions.splice(
            2..2,
            [(KeyAction::Edit, "edit"), (KeyAction::ReplaceOutput, "replace output")],
        );
    }
    if scene.tally(target).is_some() {
        actions.extend([(KeyAction::Diff, "diff"), (KeyAction::Undo, "undo")]);
    }
    let button = |(action, label)| {
        let letter = scene.keymap.label(action, KeyContext::Plans).parse().ok()?;
        Some(Button::letter(letter, label, OperatorAction::On(action, target.clone())))
    };
    let question = inbox::asked_by(&scene.state, target);
    let answer = question
        .map(|id| Button::new(KeyCode::Enter, "see its question", OperatorAction::Question(id)));
    answer.into_iter().chain(actions.into_iter().filter_map(button)).collect()
}

/// The part that changes between events.
pub fn present(plan: &Plan, step: Option<UnitPlace>, scene: &Scene) -> Document {
    let Some(at) = step else {
        let (status, progress) = (scene.state.status(plan), plan.progress());
        let done = plan.steps().len() - plan.unsettled();
        let saved = Some(progress.saved).filter(|saved| saved.tokens() > 0);
        let saved = saved.map(|saved| format!(" · replay saved {saved}")).unwrap_or_default();
        let steps = text::counted(plan.steps().len(), "step");
        let facts = format!(" · {done} of {steps} · {}{saved}", progress.spending());
        return Document::styled(
            vec![vec![span(status.name(), theme::status(status)), span(facts, DIM)]],
            0,
        );
    };
    let (unit, job) = (plan.unit(at), plan.job(at));
    let (time, usage) = (duration(unit.elapsed_ms(scene.now)), unit.current.usage);
    let undone = if plan.is_undone(at) { " · undone" } else { "" };
    let replayed = if unit.replayed { " · replayed" } else { "" };
    let mut rows = vec![vec![
        theme::unit_symbol(unit.state, plan.is_undone(at), scene.now),
        span(format!(" {}{undone}", unit.state.name()), BOLD),
        span(format!(" · attempt {} · {time} · {usage}{replayed}", unit.current.number), DIM),
    ]];
    let items = plan.steps()[at.step].listed().filter(|_| at.item.is_none());
    rows.extend(items.map(|items| vec![span(items.summary(), PLAIN)]));
    if unit.state == StepState::Running {
        rows.extend(scene.activity(&job));
        let streamed = scene.streams.get(&job).map_or("", |stream| stream.latest());
        let line = |line: &str| -> Row { vec![span(line, ASIDE)] };
        let last: Vec<_> = streamed.lines().rev().take(LIVE_LINES).map(line).collect();
        rows.extend(last.into_iter().rev());
    }
    Document::styled(rows, 0)
}

/// The part that only events change.
pub fn record(plan: &Plan, step: Option<UnitPlace>, prompt: &Text, scene: &Scene) -> Vec<Document> {
    let Some(at) = step else { return overview(plan, scene) };
    let unit = plan.unit(at);
    let spec = plan.step_spec(at.step).keys();
    let fact = |label: &str, value: String| vec![span(label, DIM), span(value, PLAIN)];
    let mut facts =
        vec![fact("after", text::list(&spec.depends_on)), fact("tools", text::list(&spec.tools))];
    facts.extend(spec.model.clone().map(|model| fact("model", model)));
    facts.extend(spec.skill.clone().map(|skill| fact("skill", skill)));
    facts.extend(spec.agent.as_ref().map(|agent| fact("agent", agent.to_string())));
    let list = spec.for_each.as_deref().map(|list| one_line(&plain(list), 300));
    facts.extend(
        plan.item(at).map(|item| fact("item", item.text())).or(list.map(|list| fact("each", list))),
    );
    for (label, value) in
        [("when", &spec.when), ("run", &spec.run), ("check", &spec.check), ("runner", &spec.runner)]
    {
        facts.extend(value.as_ref().map(|value| fact(label, value.to_string())));
    }
    facts.extend(spec.schema.as_ref().map(|schema| fact("output", schema.to_string())));
    let mut body =
        vec![Document::plain(spec.description.clone(), PLAIN).spaced(), Document::styled(facts, 7)];
    if let Some(error) = &unit.current.error {
        body.push(Document::plain(error.clone(), BAD).marked("✗ ", BAD).spaced());
    }
    for (words, is_read) in unit.current.tape.said() {
        let title =
            vec![span(if is_read { "you told it" } else { "you told it · unread" }, SPECIAL)];
        body.push(
            Document::plain(words.clone(), PLAIN).marked("❯ ", SPECIAL).titled(title).spaced(),
        );
    }
    if let Some(output) = unit.output() {
        let is_prose = plan.step_spec(at.step).gives_prose();
        let shown = match at.item {
            None => Document::new(
                plan.shown_output(at.step).map_or(output.clone(), Text::from),
                Format::Markdown,
            ),
            Some(_) if is_prose => Document::new(output.clone(), Format::Markdown),
            Some(_) => Document::plain(output.clone(), PLAIN),
        };
        body.extend([heading("Output"), shown]);
    }
    let made = calls(&unit.current);
    if !made.is_empty() {
        body.push(heading("Calls"));
        body.extend(made);
    }
    body.extend(earlier(unit));
    if !prompt.is_empty() {
        body.extend([heading("Prompt"), Document::plain(prompt.clone(), PLAIN).ruled("│ ", DIM)]);
    }
    body
}

fn overview(plan: &Plan, scene: &Scene) -> Vec<Document> {
    let mut body = vec![Document::plain(plan.goal().clone(), PLAIN).spaced()];
    if plan.unsettled() == 0 {
        body.extend([
            heading("Result"),
            Document::new(plan.shown_answer().unwrap_or_else(|| plan.answer()), Format::Markdown),
        ]);
    }
    for FailureCause { error, hits } in plan.causes() {
        body.extend([
            heading(&format!("{} failed", tally(&hits))),
            Document::plain(error, BAD).marked("✗ ", BAD),
            Document::plain(plan.names(&hits, STEPS_NAMED), DIM).marked("  ", DIM),
        ]);
    }
    if plan.undone().next().is_some() {
        body.extend([heading("Undone"), Document::plain(plan.names_of_undone(STEPS_NAMED), PLAIN)]);
    }
    body.push(heading("Steps"));
    for (at, (step, spec)) in plan.steps().iter().zip(&plan.spec().steps).enumerate() {
        let after = if spec.depends_on.is_empty() {
            String::new()
        } else {
            format!(" after {}", text::list(&spec.depends_on))
        };
        let row = vec![
            theme::unit_symbol(step.unit.state, plan.is_undone(at), scene.now),
            span(&step.id, ACCENT),
            span(format!(" {}", one_line(spec.title(), 300)), PLAIN),
            span(after, DIM),
        ];
        body.push(Document::styled(vec![row], 2));
    }
    body
}

fn calls(attempt: &Attempt) -> Vec<Document> {
    let line = |name: &str, style, rest: String| {
        Document::styled(vec![vec![span(name, style), span(rest, DIM)]], 0)
    };
    let quoted = |text: &Text, style| Document::plain(text.clone(), style).ruled("  │ ", DIM);
    let result =
        |result: &ToolResult| quoted(&result.output, if result.is_error { BAD } else { PLAIN });
    let mut body = Vec::new();
    for entry in attempt.tape.entries() {
        match entry {
            TapeEntry::Reply { reply, purpose } => {
                let name = if *purpose == Purpose::Summary { "● summary" } else { "● model" };
                let (model, took, usage) = (&reply.model, duration(reply.duration_ms), reply.usage);
                body.push(line(name, PLAIN, format!(" {model} · {took} · {usage}")));
                body.push(quoted(&reply.reasoning, ASIDE));
                // The output has a heading of its own.
                if attempt.output.as_ref() != Some(&reply.text) {
                    body.push(quoted(&reply.text, PLAIN));
                }
                let called = reply
                    .tool_calls
                    .iter()
                    .map(|call| format!("calls {} {}", call.name, call.arguments));
                body.extend(called.map(|call| quoted(&call.into(), DIM)));
            }
            TapeEntry::Intent { tool, action, .. } => {
                body.push(line(
                    &format!("▸ {tool}"),
                    ACCENT,
                    format!(" {}", one_line(action, 300)),
                ));
            }
            TapeEntry::Result { tool, result: outcome, duration_ms } => {
                let verb = if outcome.is_error { "failed" } else { "returned" };
                body.extend([
                    line("", PLAIN, format!("  {tool} {verb} after {}", duration(*duration_ms))),
                    result(outcome),
                ]);
            }
            TapeEntry::Answer(answer) => body.push(line(
                "? you",
                SPECIAL,
                format!(" {} {}", answer.choice.name(), answer.text),
            )),
            TapeEntry::Child { child, result: outcome } => {
                body.push(line(&format!("→ {child}"), ACCENT, String::new()));
                body.extend(outcome.iter().map(result));
            }
            TapeEntry::Conflict { files } => {
                body.push(line("✗ conflict", SPECIAL, one_line(files, 200)));
            }
            TapeEntry::Revived => body.push(line("↻ resumed", SPECIAL, String::new())),
            TapeEntry::Told(told) if told.heard > 0 => {
                body.push(line("❯ reads your words", SPECIAL, String::new()));
            }
            TapeEntry::Compacted { .. } => body.push(line("≡ compacted", SPECIAL, String::new())),
            TapeEntry::Opened(_)
            | TapeEntry::Said { .. }
            | TapeEntry::ResultReplaced { .. }
            | TapeEntry::Told(_)
            | TapeEntry::Posted
            | TapeEntry::Remembered => {}
        }
    }
    body
}

/// Each earlier attempt, newest first, with what the one after it changed.
fn earlier(unit: &Unit) -> Vec<Document> {
    let mut body = Vec::new();
    for (attempt, next) in unit.earlier.iter().rev().zip(unit.attempts().rev()) {
        let (number, took, usage) = (attempt.number, duration(attempt.duration_ms), attempt.usage);
        body.push(heading(&format!("Attempt {number} · {took} · {usage}")));
        body.extend(
            attempt.error.iter().map(|error| Document::plain(error.clone(), BAD).marked("✗ ", BAD)),
        );
        match (&attempt.output, &next.output) {
            (Some(old), Some(new)) if old == new => {
                body.push(Document::plain("The same output.", DIM));
            }
            (Some(old), Some(new)) => {
                // So that the diff makes no remark on a last line without its end.
                let [old, new] =
                    [old, new].map(|text| format!("{}\n", text.strip_suffix('\n').unwrap_or(text)));
                let names = [number, next.number].map(|number| format!("attempt {number}"));
                let diff = diff::unified([&names[0], &names[1]], [&old, &new], 3, DIFF_TIME);
                body.push(Document::new(diff, Format::Diff));
            }
            (Some(old), None) => body.push(Document::plain(old.clone(), PLAIN).ruled("│ ", DIM)),
            (None, _) => {}
        }
        body.extend(calls(attempt));
    }
    body
}
