//! A plan's parameters: reading their values, and which of them a step can read.

use serde_json::Value;

use crate::protocol::{Params, PlanSpec, Refusal, StepSpec, limits, plain, text};

/// The name of the variable that a command finds it in.
pub fn variable(name: &str) -> String {
    format!("PARAM_{}", name.to_ascii_uppercase())
}

/// Splits `NAME=VALUE`.
pub fn assignment(typed: &str) -> Result<(String, String), &'static str> {
    let (name, value) = typed.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

fn default_of<'a>(spec: &'a PlanSpec, name: &str) -> Option<&'a Value> {
    spec.params.get(name)?.as_ref()?.default.as_ref()
}

pub fn with_defaults(spec: &PlanSpec, given: &Params) -> Params {
    let value =
        |name: &String| Some((name.clone(), given.get(name).or(default_of(spec, name))?.clone()));
    spec.params.keys().filter_map(value).collect()
}

/// The required ones that `is_given` does not cover.
pub fn missing(spec: &PlanSpec, is_given: impl Fn(&str) -> bool) -> Vec<&str> {
    let names = spec.params.keys().map(String::as_str);
    names.filter(|name| default_of(spec, name).is_none() && !is_given(name)).collect()
}

/// The values that were `typed`, over those given `before`. A value is text, unless its default is
/// something else.
pub fn read(
    spec: &PlanSpec,
    typed: &[(String, String)],
    before: &Params,
) -> Result<Params, Refusal> {
    let mut given = before.clone();
    given.retain(|name, _| spec.params.contains_key(name));
    for (name, value) in typed {
        if !spec.params.contains_key(name) {
            let (name, known) = (text::one_line(name, 80), text::list(spec.params.keys()));
            return Err(Refusal(format!(
                "the plan has no parameter {name:?}; its parameters are: {known}"
            )));
        }
        if value.len() > limits::ITEM_BYTES {
            return Err(Refusal(format!("the parameter {name} is over the limit of 64 KiB")));
        }
        given.insert(
            name.clone(),
            like(default_of(spec, name), value).map_err(|kind| {
                Refusal(format!(
                    "the parameter {name} must be {kind}, as its default is, and not {:?}",
                    text::one_line(value, 80)
                ))
            })?,
        );
    }
    match &missing(spec, |name| given.contains_key(name))[..] {
        [] => Ok(given),
        names => Err(Refusal(format!(
            "the plan needs a value for {}; add --param {}=VALUE",
            text::list(names),
            names[0]
        ))),
    }
}

fn like(default: Option<&Value>, typed: &str) -> Result<Value, &'static str> {
    let (kind, is_of_kind): (_, fn(&Value) -> bool) = match default {
        None | Some(Value::String(_) | Value::Null) => return Ok(typed.into()),
        Some(Value::Bool(_)) => {
            return typed
                .trim()
                .to_lowercase()
                .parse()
                .map(Value::Bool)
                .map_err(|_| "true or false");
        }
        Some(Value::Number(_)) => ("a number", Value::is_number),
        Some(Value::Array(_)) => ("a list in JSON", Value::is_array),
        Some(Value::Object(_)) => ("an object in JSON", Value::is_object),
    };
    serde_json::from_str(typed).ok().filter(is_of_kind).ok_or(kind)
}

/// Those that `step` may read. A command gets all, and may pass them on to a script.
pub fn read_by(step: &StepSpec, params: &Params) -> Params {
    if step.run.is_some() || step.check.is_some() {
        return params.clone();
    }
    let list =
        step.for_each.as_deref().filter(|list| list.is_string()).map(plain).unwrap_or_default();
    let sources = [&*step.description, step.when.as_deref().unwrap_or_default(), &list];
    let reads = |name: &str| {
        sources.iter().any(|source| {
            source.contains("params") && (source.contains(name) || !source.contains("params."))
        })
    };
    params
        .iter()
        .filter(|(name, _)| reads(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
