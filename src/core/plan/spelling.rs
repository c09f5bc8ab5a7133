//! Keeps the values in a plan as they were written.
//!
//! `3.10` may be a version or a number. Where the plan only passes it on, it stays `3.10`, as text.
//! Where an expression works with it, text and number give different results, so it is refused.

use serde_json::Value;

use super::expression::{Expression, Template};
use super::keys::PlanMistake;
use reyn_protocol::{PlanSpec, StepSpec};

/// A number that would be printed in another way than it was written.
struct Respelled {
    /// As an expression would read it, such as `item.version`.
    name: String,
    written: String,
    read: String,
}

impl Respelled {
    fn refusal(&self) -> String {
        let Self { name, written, read } = self;
        format!(
            "{written} would become {read} as a number, and an expression works with {name}; \
             write {read} if it is a number, or put it in quotes in the plan if it is text"
        )
    }
}

/// Puts back the spelling of the numbers in `for_each` and in the defaults. `document` gives the
/// plan's source with such numbers as text, and is not called for a plan without any.
pub fn restore(
    spec: &mut PlanSpec,
    document: impl FnOnce() -> Option<Value>,
) -> Result<(), PlanMistake> {
    let defaults = spec.params.values().flatten().filter_map(|param| param.default.as_ref());
    let lists = spec.steps.iter().filter_map(|step| step.for_each.as_deref());
    if !defaults.chain(lists).any(has_number) {
        return Ok(());
    }
    let Some(document) = document() else { return Ok(()) };

    for (name, param) in &mut spec.params {
        let Some(default) = param.as_mut().and_then(|own| own.default.as_mut()) else { continue };
        let written = field(&field(&document, "params")[name], "default");
        restore_param(&spec.steps, name, default, written).map_err(|cause| PlanMistake {
            step: None,
            keys: vec!["params".to_owned(), name.clone()],
            cause,
        })?;
    }
    for (at, step) in spec.steps.iter_mut().enumerate() {
        let Some(mut list) = step.for_each.as_deref().cloned() else { continue };
        let written = field(&field(&document, "steps")[at], "for_each");
        let respelled = respell(&mut list, written, "item");
        let own = std::slice::from_ref(&*step);
        if let Some(number) = respelled.iter().find(|it| computes_with(own, &it.name)) {
            return Err(PlanMistake::in_step(at, step, ("for_each", number.refusal())));
        }
        step.for_each = Some(list.into());
    }
    Ok(())
}

/// The same for the `value` of one parameter.
pub(super) fn restore_param(
    steps: &[StepSpec],
    name: &str,
    value: &mut Value,
    written: &Value,
) -> Result<(), String> {
    let respelled = respell(value, written, &format!("params.{name}"));
    match respelled.iter().find(|number| computes_with(steps, &number.name)) {
        Some(number) => Err(number.refusal()),
        None => Ok(()),
    }
}

/// Takes the spelling of `written` into `value`, and gives what that has changed.
fn respell(value: &mut Value, written: &Value, name: &str) -> Vec<Respelled> {
    let mut changed = Vec::new();
    match (&mut *value, written) {
        (Value::Number(number), Value::String(text)) => {
            let read = number.to_string();
            changed.push(Respelled { name: name.to_owned(), written: text.clone(), read });
            *value = written.clone();
        }
        (Value::Array(entries), Value::Array(spelled)) => {
            for (entry, spelled) in entries.iter_mut().zip(spelled) {
                changed.extend(respell(entry, spelled, name));
            }
        }
        (Value::Object(fields), Value::Object(_)) => {
            for (key, inner) in fields {
                changed.extend(respell(inner, &written[key], &format!("{name}.{key}")));
            }
        }
        _ => {}
    }
    // One of each name is enough to refuse them, and a list may be long.
    changed.sort_by(|a, b| a.name.cmp(&b.name));
    changed.dedup_by(|a, b| a.name == b.name);
    changed
}

/// Whether an expression does more with the dotted `name` than to pass it on.
pub fn computes_with(steps: &[StepSpec], name: &str) -> bool {
    let overlaps = |other: &String| other.split('.').zip(name.split('.')).all(|(a, b)| a == b);
    let computes = |own: &Expression| !own.is_path() && own.names.iter().any(overlaps);
    steps.iter().any(|step| {
        let list = step.for_each.as_deref().and_then(Value::as_str);
        let mut sources = list.into_iter().chain(step.when.as_deref());
        sources.any(|source| Expression::parse(source).is_ok_and(|own| computes(&own)))
            || Template::parse(&step.description).is_ok_and(|own| own.expressions().any(computes))
    })
}

fn has_number(value: &Value) -> bool {
    match value {
        Value::Array(all) => all.iter().any(has_number),
        Value::Object(all) => all.values().any(has_number),
        _ => value.is_number(),
    }
}

/// A file may write `For-Each` for `for_each`.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let is_key = |name: &str| name.trim().replace(['-', ' '], "_").eq_ignore_ascii_case(key);
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(name, _)| is_key(name)).map_or(&Value::Null, |(_, value)| value)
}
