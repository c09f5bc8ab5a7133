//! A plan's parameters: reading their values, and which of them a step can read.

use serde_json::Value;

use super::expression::{Expression, Template};
use super::{CommandMentions, spelling};
use reyn_protocol::limits::PARAM_BYTES;
use reyn_protocol::{Params, PlanSpec, Refusal, StepSpec, numbers, plain, text};

/// The name of the variable that a command finds it in.
pub fn variable(name: &str) -> String {
    format!("PARAM_{}", name.to_ascii_uppercase())
}

/// Splits `NAME=VALUE`.
pub fn assignment(typed: &str) -> Result<(String, String), &'static str> {
    let (name, value) = typed.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

pub(super) fn default_of<'a>(spec: &'a PlanSpec, name: &str) -> Option<&'a Value> {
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
            let name = text::one_line(name, 80);
            let known = text::list(spec.params.keys());
            return Err(Refusal::not_found(format!(
                "the plan has no parameter {name:?}; its parameters are: {known}"
            )));
        }
        let value = typed_value(spec, name, value)
            .map_err(|cause| Refusal::invalid(format!("the parameter {name} {cause}")))?;
        given.insert(name.clone(), value);
    }
    match &missing(spec, |name| given.contains_key(name))[..] {
        [] => Ok(given),
        names => Err(Refusal::invalid(format!(
            "the plan needs a value for {}; add --param {}=VALUE",
            text::list(names),
            names[0]
        ))),
    }
}

/// A command could not start with a longer variable.
pub(super) fn check_size(name: &str, value: &Value) -> Result<(), String> {
    let bytes = variable(name).len() + plain(value).len();
    if bytes > PARAM_BYTES {
        let limit = PARAM_BYTES / 1024;
        return Err(format!(
            "has {bytes} bytes with its name, and the limit is {limit} KiB; put it in a file, and pass the path"
        ));
    }
    Ok(())
}

fn typed_value(spec: &PlanSpec, name: &str, typed: &str) -> Result<Value, String> {
    let mut value = like(default_of(spec, name), typed).map_err(|kind| {
        format!("must be {kind}, as its default is, and not {:?}", text::one_line(typed, 80))
    })?;
    if !value.is_string()
        && let Some(written) = numbers::read_as_written(typed)
    {
        spelling::restore_param(&spec.steps, name, &mut value, &written)
            .map_err(|cause| format!("is not clear: {cause}"))?;
    }
    check_size(name, &value)?;
    Ok(value)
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

/// Tells which parameters a step's result may depend on.
pub struct ParamReaders<'a> {
    params: &'a Params,
    /// Those that the plan names nowhere, and so has for the scripts that its commands start.
    unnamed: Vec<&'a String>,
    /// Whether a `run` that starts a script is taken to read them all.
    pub(super) counts_scripts: bool,
}

impl<'a> ParamReaders<'a> {
    pub fn of(spec: &PlanSpec, params: &'a Params) -> Self {
        let is_unnamed = |name: &&String| !spec.steps.iter().any(|step| names(step, name));
        Self { params, unnamed: params.keys().filter(is_unnamed).collect(), counts_scripts: true }
    }

    pub fn read_by(&self, step: &StepSpec) -> Params {
        let has_command = step.command().is_some() || step.check.is_some();
        let runs_script = self.counts_scripts
            && step.command().is_some_and(|run| CommandMentions::of_command(run).starts_script());
        let is_read = |name: &String| {
            runs_script || names(step, name) || (has_command && self.unnamed.contains(&name))
        };
        let read = self.params.iter().filter(|(name, _)| is_read(name));
        read.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

fn names(step: &StepSpec, name: &str) -> bool {
    let reads = |expression: &Expression| expression.reads_member("params", name);
    let mut sources =
        step.for_each.as_deref().and_then(Value::as_str).into_iter().chain(step.when.as_deref());
    CommandMentions::of_step(step).names_variable(&variable(name))
        || sources.any(|source| Expression::parse(source).is_ok_and(|it| reads(&it)))
        || Template::parse(&step.description).is_ok_and(|it| it.expressions().any(reads))
}
