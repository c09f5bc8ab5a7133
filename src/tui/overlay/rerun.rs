//! Running a step again: the preview, and the forms that change it or tell it something first.

use crossterm::event::KeyCode;

use super::dialogs::heading;
use super::{Button, Form, Overlay, Topic};
use crate::deed::OperatorAction;
use crate::target::Target;
use crate::text::{Document, span};
use crate::theme::{ACCENT, ATTENTION, BAD, BOLD, DIM, GOOD, PLAIN};
use reyn_core::plan::{Plan, Preview, StepState, UnitPlace};
use reyn_protocol::text::{self, duration, one_line};
use reyn_protocol::{Addressee, Command, PlanSpec, Refusal, Rerun, RerunScope, StepEdit};

const STEPS_SHOWN: usize = 8;

fn command(plan: &Plan, place: UnitPlace) -> impl Fn(Rerun) -> Command + use<> {
    let items = Target::of(plan, Some(place)).items();
    let (plan, step) = (plan.header.id.to_string(), plan.steps()[place.step].id.to_string());
    move |rerun| Command::Rerun {
        plan: plan.clone(),
        steps: vec![step.clone()],
        items: items.clone(),
        rerun,
    }
}

fn preview_of(plan: &Plan, place: UnitPlace, scope: RerunScope) -> Preview {
    plan.preview(&[place.step], place.item.map(|_| place).as_slice(), scope)
}

/// On a plan's own row, the re-run is from its first step.
pub fn preview(plan: &Plan, target: Target, scope: RerunScope) -> Overlay {
    let step = target.place(plan).unwrap_or(0.into());
    let id = plan.name(step);
    let (title, other, label) = match scope {
        RerunScope::From => {
            (format!("Re-run from {id}"), RerunScope::Only, "only this step and its dependents")
        }
        RerunScope::Only => {
            (format!("Re-run {id} and its dependents"), RerunScope::From, "every later step too")
        }
    };
    let rerun = command(plan, step)(Rerun::Clear(scope));
    let whose = plan.undone_by(&[step.step], step.item.map(|_| step).as_slice(), scope);
    let buttons = vec![
        Button::new(KeyCode::Enter, "re-run", OperatorAction::Request(rerun.clone())),
        Button::letter('u', "undo first…", OperatorAction::PreviewUndo(whose, Some(rerun))),
        Button::new(KeyCode::Tab, label, OperatorAction::Preview(target.clone(), other)),
    ];
    let overlay = Overlay::new(title, consequences(plan, &target, scope), buttons);
    Overlay { topic: Topic::Preview(target, scope), ..overlay }
}

pub fn consequences(plan: &Plan, target: &Target, scope: RerunScope) -> Vec<Document> {
    let place = target.place(plan).unwrap_or(0.into());
    let preview = preview_of(plan, place, scope);
    let id = |step: usize| plan.name(if step == place.step { place } else { step.into() });
    let step = |&step: &usize| {
        let description = one_line(plan.step_spec(step).title(), 50);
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
fn warning(plan: &Plan, cleared: &[usize], place: UnitPlace) -> Vec<Document> {
    let again = text::list(cleared.iter().map(|&at| &plan.steps()[at].id));
    let effects = preview_of(plan, place, RerunScope::Only)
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
    let (spec, command) = (plan.step_spec(step), command(plan, step.into()));
    let fields = [
        ("Description", &*spec.description),
        ("Tools, with commas", &spec.tools().join(", ")),
        ("Model: a class or provider/name; empty for the default", spec.model().unwrap_or("")),
    ];
    let controls = Form::controls(fields, move |texts| {
        let tools = texts[1].split([',', ' ', '\n']).filter(|tool| !tool.is_empty());
        command(Rerun::Edit(StepEdit {
            description: Some(texts[0].as_str().into()),
            tools: Some(tools.map(str::to_owned).collect()),
            model: Some(texts[2].trim().to_owned()),
        }))
    });
    let body = warning(plan, &plan.cleared_by(&[step], RerunScope::Only), step.into());
    Overlay { controls, ..Overlay::new(format!("Edit {}", spec.id), body, Vec::new()) }
}

pub fn output(plan: &Plan, place: UnitPlace) -> Overlay {
    let (step, state, command) = (place.step, plan.unit(place), command(plan, place));
    let fields = [("Output", state.output().map_or("", AsRef::as_ref))];
    let controls =
        Form::controls(fields, move |texts| command(Rerun::Output(texts[0].as_str().into())));
    let mut dependents = plan.cleared_by(&[step], RerunScope::Only);
    dependents.retain(|&at| at != step);
    let title = format!("Replace the output of {}", plan.name(place));
    Overlay { controls, ..Overlay::new(title, warning(plan, &dependents, place), Vec::new()) }
}

pub fn tell(plan: &Plan, place: Option<UnitPlace>) -> Overlay {
    let (id, target) = (plan.header.id.to_string(), Target::of(plan, place));
    let (named, items) = (target.step.as_ref().map(ToString::to_string), target.items());
    let title =
        format!("Tell {}", place.map_or_else(|| format!("plan {id}"), |place| plan.name(place)));
    let said = |effect: &str| Document::plain(effect, DIM);
    let body = match place.map(|at| (at, plan.unit(at))) {
        None => vec![said(
            "Every unfinished step reads this at its next call, and the failed ones go on.",
        )],
        Some((at, _)) if at.item.is_none() && plan.items(at.step).is_some() => {
            vec![said(
                "Every unfinished item reads this at its next call, and the failed ones go on.",
            )]
        }
        Some((at, unit)) if unit.state == StepState::Completed => {
            let mut dependents = plan.cleared_by(&[at.step], RerunScope::Only);
            dependents.retain(|&dependent| dependent != at.step);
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
        items: items.clone(),
        text: texts[0].as_str().into(),
    });
    Overlay { controls, ..Overlay::new(title, body, Vec::new()) }
}

/// Asks for the parameters that are `missing`, and then runs the plan.
pub fn parameters(
    to: Addressee,
    spec: &PlanSpec,
    missing: &[&str],
    typed: Vec<(String, String)>,
) -> Overlay {
    let label = |name: &&str| {
        let about = spec.params[*name].as_ref().and_then(|param| param.description.as_deref());
        (about.map_or((*name).to_owned(), |about| format!("{name}: {}", one_line(about, 60))), "")
    };
    let (names, own): (Vec<_>, _) =
        (missing.iter().map(|&name| name.to_owned()).collect(), spec.clone());
    let controls = Form::controls(missing.iter().map(label), move |texts| {
        let params =
            typed.iter().cloned().chain(names.iter().cloned().zip(texts.iter().cloned())).collect();
        Command::RunPlan { to: to.clone(), spec: own.clone(), params }
    });
    let body = vec![Document::plain(one_line(&spec.goal, 200), PLAIN)];
    Overlay { controls, ..Overlay::new("The plan needs its parameters", body, Vec::new()) }
}

pub fn revision(
    plan: &Plan,
    spec: PlanSpec,
    params: Vec<(String, String)>,
) -> Result<Overlay, Refusal> {
    let (id, body) =
        (&plan.header.id, Document::plain(plan.compare_with(&spec, &params)?.describe(), PLAIN));
    let revise =
        OperatorAction::Request(Command::Revise { plan: id.to_string(), spec, params, by: None });
    Ok(Overlay::new(
        format!("Revise plan {id}"),
        vec![body],
        vec![Button::new(KeyCode::Enter, "revise", revise)],
    ))
}
