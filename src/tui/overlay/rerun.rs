//! Running a step again: the preview, and the forms that change it or tell it something first.

use crossterm::event::KeyCode;

use super::dialogs::heading;
use super::{Button, Form, Overlay, Topic};
use crate::plan::{Plan, StepState};
use crate::protocol::text::{self, duration, one_line};
use crate::protocol::{Command, Rerun, Scope, StepEdit};
use crate::tui::app::Deed;
use crate::tui::panes::Target;
use crate::tui::text::{Document, span};
use crate::tui::theme::{ACCENT, ATTENTION, BAD, BOLD, DIM, GOOD, PLAIN};

const STEPS_SHOWN: usize = 8;

fn command(plan: &Plan, step: usize) -> impl Fn(Rerun) -> Command + use<> {
    let (plan, step) = (plan.header.id.to_string(), plan.steps()[step].id.to_string());
    move |rerun| Command::Rerun { plan: plan.clone(), steps: vec![step.clone()], rerun }
}

/// On a plan's own row, the re-run is from its first step.
pub fn preview(plan: &Plan, target: Target, scope: Scope) -> Overlay {
    let step = target.step.unwrap_or(0);
    let id = &plan.steps()[step].id;
    let (title, other, label) = match scope {
        Scope::From => {
            (format!("Re-run from {id}"), Scope::Only, "only this step and its dependents")
        }
        Scope::Only => {
            (format!("Re-run {id} and its dependents"), Scope::From, "every later step too")
        }
    };
    let buttons = vec![
        Button::new(
            KeyCode::Enter,
            "re-run",
            Deed::Request(command(plan, step)(Rerun::Clear(scope))),
        ),
        Button::new(KeyCode::Tab, label, Deed::Preview(target.clone(), other)),
    ];
    let overlay = Overlay::new(title, consequences(plan, &target, scope), buttons);
    Overlay { topic: Topic::Preview(target, scope), ..overlay }
}

pub fn consequences(plan: &Plan, target: &Target, scope: Scope) -> Vec<Document> {
    let preview = plan.preview(&[target.step.unwrap_or(0)], scope);
    let id = |step: usize| &plan.steps()[step].id;
    let step = |&step: &usize| {
        let description = one_line(&plan.step_spec(step).description, 50);
        vec![span("↻ ", ACCENT), span(id(step), ACCENT), span(format!(" {description}"), PLAIN)]
    };
    let mut again: Vec<_> = preview.cleared.iter().take(STEPS_SHOWN).map(step).collect();
    if let more @ 1.. = preview.cleared.len().saturating_sub(STEPS_SHOWN) {
        again.push(vec![span(format!("  and {more} more"), DIM)]);
    }
    let last_time =
        format!("Last time these took {} and {}.", duration(preview.duration_ms), preview.usage);
    let mut body = vec![
        Document::plain("Runs again", BOLD),
        Document::styled(again, 0),
        Document::plain(last_time, DIM),
    ];
    body.push(heading("Side effects that may repeat"));
    let effect = |(step, effect): &(usize, String)| {
        Document::plain(format!("{}: {}", id(*step), one_line(effect, 300)), ATTENTION)
            .marked("! ", ATTENTION)
    };
    body.extend(preview.side_effects.iter().map(effect));
    body.extend(preview.side_effects.is_empty().then(|| Document::plain("none", DIM)));
    let kept = text::list(preview.kept.iter().map(|&step| id(step)));
    let kept = if preview.kept.is_empty() {
        Document::plain(kept, DIM)
    } else {
        Document::plain(kept, PLAIN).marked("✓ ", GOOD)
    };
    body.extend([heading("Kept, at no cost"), kept]);
    body
}

/// `cleared` are the steps that would run again.
fn warning(plan: &Plan, cleared: &[usize], step: usize) -> Vec<Document> {
    let again = text::list(cleared.iter().map(|&at| &plan.steps()[at].id));
    let effects = plan
        .preview(&[step], Scope::Only)
        .side_effects
        .into_iter()
        .filter(|(at, _)| cleared.contains(at));
    let effects = effects.map(|(_, effect)| {
        Document::plain(format!("may repeat: {}", one_line(&effect, 300)), ATTENTION)
            .marked("! ", ATTENTION)
    });
    [Document::plain(format!("Runs again: {again}"), DIM)].into_iter().chain(effects).collect()
}

pub fn edit(plan: &Plan, step: usize) -> Overlay {
    let (spec, command) = (plan.step_spec(step), command(plan, step));
    let fields = [
        ("Description", &*spec.description),
        ("Tools, with commas", &spec.tools.join(", ")),
        (
            "Model: a class or provider/name; empty for the default",
            spec.model.as_deref().unwrap_or(""),
        ),
    ];
    let controls = Form::controls(fields, move |texts| {
        let tools = texts[1].split([',', ' ', '\n']).filter(|tool| !tool.is_empty());
        command(Rerun::Edit(StepEdit {
            description: Some(texts[0].as_str().into()),
            tools: Some(tools.map(str::to_owned).collect()),
            model: Some(texts[2].trim().to_owned()),
        }))
    });
    let body = warning(plan, &plan.cleared_by(&[step], Scope::Only), step);
    Overlay { controls, ..Overlay::new(format!("Edit {}", spec.id), body, Vec::new()) }
}

pub fn output(plan: &Plan, step: usize) -> Overlay {
    let (state, command) = (&plan.steps()[step], command(plan, step));
    let fields = [("Output", state.output().map_or("", AsRef::as_ref))];
    let controls =
        Form::controls(fields, move |texts| command(Rerun::Output(texts[0].as_str().into())));
    let mut dependents = plan.cleared_by(&[step], Scope::Only);
    dependents.retain(|&at| at != step);
    let title = format!("Replace the output of {}", state.id);
    Overlay { controls, ..Overlay::new(title, warning(plan, &dependents, step), Vec::new()) }
}

pub fn tell(plan: &Plan, step: Option<usize>) -> Overlay {
    let (id, named) = (plan.header.id.to_string(), step.map(|at| plan.steps()[at].id.to_string()));
    let title = format!("Tell {}", named.clone().unwrap_or_else(|| format!("plan {id}")));
    let said = |effect: &str| Document::plain(effect, DIM);
    let body = match step.map(|at| (at, &plan.steps()[at].unit)) {
        None => vec![said(
            "Every unfinished step reads this at its next call, and the failed ones go on.",
        )],
        Some((at, unit)) if unit.state == StepState::Completed => {
            let mut dependents = plan.cleared_by(&[at], Scope::Only);
            dependents.retain(|&dependent| dependent != at);
            let again = (!dependents.is_empty()).then(|| warning(plan, &dependents, at));
            [said("It goes on from its old calls.")]
                .into_iter()
                .chain(again.into_iter().flatten())
                .collect()
        }
        Some((_, unit)) => {
            let error = unit
                .current
                .error
                .iter()
                .map(|error| Document::plain(one_line(error, 300), BAD).marked("✗ ", BAD));
            error.chain([said("Its model reads this at its next call.")]).collect()
        }
    };
    let controls = Form::controls([("Your words", "")], move |texts| Command::Tell {
        plan: id.clone(),
        step: named.clone(),
        text: texts[0].as_str().into(),
    });
    Overlay { controls, ..Overlay::new(title, body, Vec::new()) }
}
