//! Finds the mistakes in a plan's parameters, expressions and schemas that can be known before it
//! starts.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde_json::Value;

use super::expression::{DependencyResult, Expression, ExpressionScope, Template};
use super::{ItemList, StepState, output, params, placeholders, references, variables};
use reyn_protocol::{Item, Params, PlanSpec, Refusal, StepId, StepSpec, Text, text};

/// About 30 years: any timer can hold it.
const LONGEST_SECONDS: f64 = 1e9;

#[derive(Debug, Clone, PartialEq)]
pub struct PlanMistake {
    /// The step's position and id, unless it is about the plan's own keys.
    pub step: Option<(usize, StepId)>,
    /// The path from there.
    pub keys: Vec<String>,
    pub cause: String,
}

impl PlanMistake {
    pub(super) fn in_step(at: usize, step: &StepSpec, (key, cause): (&str, String)) -> Self {
        Self { step: Some((at, step.id.clone())), keys: vec![key.to_owned()], cause }
    }

    /// From the top of the plan, with a step by its position.
    pub fn path(&self) -> Vec<String> {
        let step = self.step.iter().flat_map(|(at, _)| ["steps".to_owned(), at.to_string()]);
        step.chain(self.keys.iter().cloned()).collect()
    }
}

impl fmt::Display for PlanMistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.step.iter().try_for_each(|(_, id)| write!(f, "{id}."))?;
        write!(f, "{}: {}", self.keys.join("."), self.cause)
    }
}

impl From<PlanMistake> for Refusal {
    fn from(mistake: PlanMistake) -> Self {
        Self::invalid(mistake.to_string())
    }
}

/// Whether each `{{ }}` is filled in in the step's description. Elsewhere only [`references`] are.
pub fn is_templated(spec: &PlanSpec, step: &StepSpec) -> bool {
    !spec.params.is_empty() || step.for_each.is_some()
}

pub fn check(spec: &PlanSpec) -> Result<(), PlanMistake> {
    let of_plan = |keys: &[&str], cause| PlanMistake {
        step: None,
        keys: keys.iter().map(|&key| key.into()).collect(),
        cause,
    };
    let mut variables = BTreeSet::new();
    for name in spec.params.keys() {
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && name.starts_with(|c: char| !c.is_ascii_digit());
        let cause = match (is_word, variables.insert(params::variable(name))) {
            (false, _) => {
                "a name has letters (A-Z, a-z), digits and _, and starts with no digit".to_owned()
            }
            (_, false) => format!("another parameter is ${} too", params::variable(name)),
            _ => match params::default_of(spec, name).map(|own| params::check_size(name, own)) {
                Some(Err(cause)) => cause,
                _ => continue,
            },
        };
        return Err(of_plan(&["params", name], cause));
    }
    if !spec.params.is_empty() {
        let names = Names { spec, inputs: Vec::new(), list: None };
        names.check_template(&spec.goal).map_err(|cause| of_plan(&["goal"], cause))?;
    }
    let by_id = std::cell::LazyCell::new(|| {
        spec.steps.iter().map(|step| (&step.id, step)).collect::<HashMap<_, _>>()
    });
    for (at, step) in spec.steps.iter().enumerate() {
        let inputs = || step.depends_on.iter().filter_map(|id| by_id.get(id).copied()).collect();
        check_step(spec, step, &inputs).map_err(|fault| PlanMistake::in_step(at, step, fault))?;
    }
    Ok(())
}

/// Tries the expressions that read nothing but `params`, now that those have their values.
pub fn check_values(spec: &PlanSpec, params: &Params) -> Result<(), PlanMistake> {
    if params.is_empty() {
        return Ok(());
    }
    let scope = ExpressionScope { params, item: None, inputs: &[] };
    let is_known = |it: &Expression| it.reads("params") && !it.reads("steps") && !it.reads("item");
    let check = |step: &StepSpec| {
        let known = |source| Expression::parse(source).ok().filter(is_known);
        // A step that is skipped, or has no items, needs no value from its later keys.
        let (key, tried) = match (step.when.as_deref(), step.for_each.as_deref()) {
            (Some(when), _) => ("when", known(when).map(|it| it.holds(scope).map(drop))),
            (_, Some(list)) => (
                "for_each",
                list.as_str().and_then(known).map(|it| it.items(scope, &|_| true).map(drop)),
            ),
            _ => {
                let fill = |template: Template| {
                    let mut all = template.expressions().filter(|it| is_known(it));
                    all.try_for_each(|it| it.text(scope).map(drop))
                };
                ("description", Template::parse(&step.description).ok().map(fill))
            }
        };
        tried.unwrap_or(Ok(())).map_err(|cause| (key, cause))
    };
    for (at, step) in spec.steps.iter().enumerate() {
        check(step).map_err(|fault| PlanMistake::in_step(at, step, fault))?;
    }
    Ok(())
}

fn check_step<'a>(
    spec: &'a PlanSpec,
    step: &'a StepSpec,
    inputs: &dyn Fn() -> Vec<&'a StepSpec>,
) -> Result<(), (&'static str, String)> {
    let at = |key| move |cause| (key, cause);
    let names = |list| Names { spec, inputs: inputs(), list };
    let is_blank = |command: Option<&Text>| command.is_some_and(|own| own.trim().is_empty());
    let ranges = [
        ("attempts", step.attempts == Some(0), "expected 1 or more"),
        ("parallel", step.parallel == Some(0), "expected 1 or more"),
        (
            "timeout",
            step.timeout.is_some_and(|time| !(0.001..=LONGEST_SECONDS).contains(&time)),
            "expected some seconds, more than 0",
        ),
        ("run", is_blank(step.command()), "the command is empty"),
        ("check", is_blank(step.check.as_ref()), "the command is empty"),
    ];
    if let Some((key, _, cause)) = ranges.into_iter().find(|(_, is_wrong, _)| *is_wrong) {
        return Err((key, cause.to_owned()));
    }
    for (key, command) in [("run", step.command()), ("check", step.check.as_ref())] {
        let Some(command) = command else { continue };
        placeholders::check(command, spec).map_err(at(key))?;
        variables::check(command, spec, step).map_err(at(key))?;
    }
    step.schema
        .iter()
        .try_for_each(|schema| output::OutputSchema::new(schema).map(drop))
        .map_err(at("output"))?;
    match step.for_each.as_deref() {
        None => Ok(()),
        Some(Value::Array(items)) => ItemList::of(items.iter().cloned().map(Ok)).map(drop),
        Some(Value::String(source)) => {
            Expression::parse(source).and_then(|list| names(None).check_list(&list))
        }
        Some(_) => Err("expected a list, or an expression that gives one".to_owned()),
    }
    .map_err(at("for_each"))?;
    let list = step.for_each.as_deref();
    let check_when = |source: &str| names(list).check(&Expression::parse(source)?);
    step.when.as_deref().map_or(Ok(()), check_when).map_err(at("when"))?;
    if !step.description.contains("{{") {
        return Ok(());
    }
    if is_templated(spec, step) {
        names(list).check_template(&step.description).map_err(at("description"))
    } else {
        names(list).check_references(step).map_err(at("description"))
    }
}

/// What the expressions of one key can read.
struct Names<'a> {
    spec: &'a PlanSpec,
    inputs: Vec<&'a StepSpec>,
    /// The `for_each` that `item` comes from, if there is one.
    list: Option<&'a Value>,
}

impl Names<'_> {
    fn check_template(&self, text: &str) -> Result<(), String> {
        Template::parse(text)?.expressions().try_for_each(|expression| self.check(expression))
    }

    fn check_references(&self, step: &StepSpec) -> Result<(), String> {
        for reference in references::all(&step.description) {
            let mut steps = self.inputs.iter().copied().chain(&self.spec.steps);
            if steps.any(|own| reference.names(&own.id)) {
                self.check(&reference.expression)?;
            }
        }
        Ok(())
    }

    fn check_list(&self, list: &Expression) -> Result<(), String> {
        self.check(list)?;
        let Some(name) = list.sole_name() else { return Ok(()) };
        let defaults = params::with_defaults(self.spec, &[].into());
        match name.split('.').collect::<Vec<_>>()[..] {
            ["steps", id, "output"] if self.is_prose(id) => Err(format!(
                "{name} is text, and not a list; take its .lines, or give the step an output schema"
            )),
            ["params", param] if !defaults.get(param).is_some_and(Value::is_array) => {
                Err(format!("{name} is not a list; give the parameter a list as its default"))
            }
            _ => Ok(()),
        }
    }

    fn is_prose(&self, id: &str) -> bool {
        let step = self.inputs.iter().find(|step| step.id.as_ref() == id);
        step.is_some_and(|step| step.schema.is_none() && step.for_each.is_none())
    }

    fn is_text(&self, name: &str) -> bool {
        let is_of_lines = |list: Expression| {
            let name = list.sole_name().map(|name| name.split('.').collect::<Vec<_>>());
            matches!(name.as_deref(), Some(["steps", _, "lines"]))
        };
        match name.split('.').collect::<Vec<_>>()[..] {
            ["steps", id, "output"] => self.is_prose(id),
            ["steps", _, "lines"] => true,
            ["params", param] => params::default_of(self.spec, param).is_none_or(Value::is_string),
            ["item"] => {
                let source = self.list.and_then(Value::as_str);
                source.is_some_and(|source| Expression::parse(source).is_ok_and(is_of_lines))
            }
            _ => false,
        }
    }

    fn check(&self, expression: &Expression) -> Result<(), String> {
        let input = |step: &&StepSpec| DependencyResult {
            id: step.id.clone(),
            state: StepState::Completed,
            output: Some("".into()),
            error: None,
            is_json: false,
            has_items: false,
            is_command: false,
            is_undone: false,
        };
        let inputs: Vec<_> = self.inputs.iter().map(input).collect();
        let blank = self.spec.params.keys().map(|name| (name.clone(), "".into()));
        let params = blank.chain(params::with_defaults(self.spec, &[].into())).collect();
        expression.names.iter().try_for_each(|name| self.check_name(name))?;
        // minijinja takes any text for greater than any number.
        let is_number = |side: &Option<String>| {
            let default = |name: &str| params::default_of(self.spec, name.strip_prefix("params.")?);
            side.as_ref().is_none_or(|name| default(name).is_some_and(Value::is_number))
        };
        let pairs = expression.comparisons().flat_map(|[a, b]| [(a.clone(), b.clone()), (b, a)]);
        let mut beside_numbers =
            pairs.filter(|(_, other)| is_number(other)).filter_map(|(name, _)| name);
        if let Some(name) = beside_numbers.find(|name| self.is_text(name)) {
            return Err(format!("{name} is text, and is compared with a number; add | trim | int"));
        }
        expression.check_words(ExpressionScope {
            params: &params,
            item: Some(&Item::of("".into())),
            inputs: &inputs,
        })
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        let unknown =
            |what: &str, known: String| Err(format!("{name} is unknown; {what}: {known}"));
        let (step, rest) = match name.split('.').collect::<Vec<_>>()[..] {
            ["params", param, ..] if !self.spec.params.contains_key(param) => {
                return unknown("the parameters are", text::list(self.spec.params.keys()));
            }
            ["item", ..] if self.list.is_none() => {
                return Err(
                    "item is known only in the description and when of a step with for_each".into(),
                );
            }
            ["params" | "item" | "range" | "dict", ..] | ["steps"] => return Ok(()),
            ["steps", id, ref rest @ ..] => {
                match self.inputs.iter().find(|step| step.id.as_ref() == id) {
                    Some(step) => {
                        (step, rest.iter().map(|&part| part.to_owned()).collect::<Vec<_>>())
                    }
                    None if self
                        .inputs
                        .iter()
                        .any(|step| step.id.as_ref().starts_with(&format!("{id}-"))) =>
                    {
                        return Err(format!("write an id that has a hyphen as steps[\"{id}-…\"]"));
                    }
                    None => {
                        return unknown(
                            "the steps in depends_on are",
                            text::list(self.inputs.iter().map(|step| &step.id)),
                        );
                    }
                }
            }
            _ => return unknown("the names are", "params, item, steps".into()),
        };
        let fields = step.schema.as_ref().and_then(|schema| schema["properties"].as_object());
        match (rest.iter().map(String::as_str).collect::<Vec<_>>().as_slice(), fields) {
            ([] | ["output" | "lines" | "status" | "undone" | "error"], _) => Ok(()),
            (["output", ..], _) if step.for_each.is_some() => {
                unknown("its output is a list of", "{item, output}".into())
            }
            (["output", field, ..], Some(fields)) if !fields.contains_key(*field) => {
                unknown("the fields of that output are", text::list(fields.keys()))
            }
            (["output", ..], _) if step.schema.is_some() => Ok(()),
            (["output", ..], _) => Err(format!(
                "{name} is unknown: that output is text, as {} has no output schema",
                step.id
            )),
            _ => unknown("a step has", "output, lines, status, error, undone".into()),
        }
    }
}
