//! What a step or item is given, and what its expressions make of that.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::expression::{DependencyResult, Expression, ExpressionScope, Template};
use super::{
    CommandMentions, ItemList, Plan, UnitPlace, essence, keys, params, references, spelling,
};
use reyn_protocol::{Item, Params, PlanSpec, Seq, StepSpec, Text, Work, bytes, plain, text};

#[derive(Debug, Clone)]
pub struct StepInputs {
    spec: Arc<PlanSpec>,
    at: usize,
    params: Arc<Params>,
    pub item: Option<Item>,
    /// The direct ones.
    dependencies: Vec<DependencyResult>,
    /// The event that gave each its output.
    versions: Vec<Seq>,
    /// Whether the step reads each.
    read: OnceLock<Vec<bool>>,
}

/// What `$INPUTS` holds.
#[derive(Debug, Default)]
pub struct InputFiles {
    /// Tells them from those of another time.
    pub version: String,
    /// By name.
    pub files: Vec<(String, Text)>,
    /// The dependencies that only give the step's list. Finished items are kept when those change,
    /// so no command may read them unnoticed, as a script could.
    pub withheld: Vec<String>,
}

impl StepInputs {
    pub fn new(plan: &Plan, place: UnitPlace) -> Self {
        let dependencies = plan.graph().dependencies(place.step).iter();
        let input = |&on: &usize| {
            let spec = plan.step_spec(on);
            let unit = plan.unit(on);
            let output = unit.output().cloned();
            let is_json = spec.schema.is_some() || spec.for_each.is_some();
            let version = output.as_ref().map_or(0, |_| unit.current.output_seq);
            let input = DependencyResult {
                id: spec.id.clone(),
                state: unit.state,
                output,
                error: unit.error().cloned(),
                is_json,
                has_items: spec.for_each.is_some(),
                is_command: matches!(spec.work, Work::Command(_)) && spec.schema.is_none(),
                is_undone: plan.is_partly_undone(on),
            };
            (input, version)
        };
        let (dependencies, versions) = dependencies.map(input).unzip();
        let spec = plan.spec().clone();
        let params = plan.params().clone();
        let item = plan.item(place).cloned();
        Self { spec, at: place.step, params, item, dependencies, versions, read: OnceLock::new() }
    }

    pub fn dependencies_mut(&mut self) -> &mut [DependencyResult] {
        &mut self.dependencies
    }

    pub fn step(&self) -> &StepSpec {
        &self.spec.steps[self.at]
    }

    /// The job is to make the step's list.
    pub fn lists(&self) -> bool {
        self.step().for_each.is_some() && self.item.is_none()
    }

    fn scope(&self) -> ExpressionScope<'_> {
        ExpressionScope {
            params: &self.params,
            item: self.item.as_ref(),
            inputs: &self.dependencies,
        }
    }

    /// A `when` that reads `item` is asked of each item, and any other of the step.
    pub fn is_skipped(&self) -> Result<bool, String> {
        let Some(when) = &self.step().when else { return Ok(false) };
        let holds = Expression::parse(when).and_then(|when| {
            if when.reads("item") == self.item.is_some() {
                when.holds(self.scope())
            } else {
                Ok(true)
            }
        });
        holds.map(|holds| !holds).map_err(|fault| format!("when: {fault}"))
    }

    pub fn items(&self) -> Result<ItemList, String> {
        // A long list asks about the same few fields.
        let known = RefCell::new(HashMap::new());
        let is_computed_with = |name: &str| {
            let find = || spelling::computes_with(std::slice::from_ref(self.step()), name);
            *known.borrow_mut().entry(name.to_owned()).or_insert_with(find)
        };
        let items = match self.step().for_each.as_deref() {
            Some(Value::Array(items)) => ItemList::of(items.iter().cloned().map(Ok)),
            source => Expression::parse(&source.map(plain).unwrap_or_default())
                .and_then(|list| list.items(self.scope(), &is_computed_with)),
        };
        items.map_err(|fault| format!("for_each: {fault}"))
    }

    /// With its item, if it does not name that itself. It is an error if that, or a result that goes
    /// with it, is not text.
    pub fn description(&self) -> Result<Text, String> {
        let refusal = |what: &str| {
            format!(
                "{what} has bytes that are not UTF-8, which a model cannot read; convert them in \
                 the command that prints them, as with | iconv -f SHIFT_JIS -t UTF-8"
            )
        };
        for DependencyResult { id, output, .. } in self.told() {
            if !bytes::is_utf8(output.as_deref().unwrap_or_default()) {
                return Err(refusal(&format!("the result of {id}")));
            }
        }
        let description = self.filled_description()?;
        if !bytes::is_utf8(&description) {
            return Err(refusal(if self.item.is_some() { "its item" } else { "its description" }));
        }
        Ok(description)
    }

    fn filled_description(&self) -> Result<Text, String> {
        let written = &self.step().description;
        if self.lists() {
            return Ok(written.clone());
        }
        if !keys::is_templated(&self.spec, self.step()) {
            let filled = references::fill(written, self.scope());
            return filled.map_err(|fault| format!("description: {fault}"));
        }
        let filled = Template::parse(written).and_then(|template| {
            let unnamed = match &self.item {
                Some(item) if !template.expressions().any(|own| own.reads("item")) => item.text(),
                _ => String::new(),
            };
            let item = text::titled("Your item", &unnamed);
            Ok(text::paragraphs([&*template.fill(self.scope())?, &item]).into())
        });
        filled.map_err(|fault| format!("description: {fault}"))
    }

    /// The dependencies that its model is told of: not one that only gives the list.
    pub fn told(&self) -> impl Iterator<Item = &DependencyResult> {
        let list = self
            .step()
            .for_each
            .as_deref()
            .and_then(Value::as_str)
            .and_then(|own| Expression::parse(own).ok());
        self.dependencies
            .iter()
            .filter(move |input| !list.as_ref().is_some_and(|list| list.reads_step(&input.id)))
    }

    /// Whether it reads each dependency: those that it is told of, and any that it asks for.
    fn read(&self) -> &[bool] {
        self.read.get_or_init(|| self.find_read(CommandMentions::may_read_input))
    }

    fn find_read<'a>(&'a self, is_mentioned: fn(&CommandMentions<'a>, &str) -> bool) -> Vec<bool> {
        let told: Vec<_> = self.told().map(|input| &input.id).collect();
        if told.len() == self.dependencies.len() {
            return vec![true; told.len()];
        }
        let step = self.step();
        let mentions = CommandMentions::of_step(step);
        let template = Template::parse(&step.description).ok();
        let when = step.when.as_deref().and_then(|when| Expression::parse(when).ok());
        let when = when.filter(|when| when.reads("item"));
        let is_read = |DependencyResult { id, .. }: &DependencyResult| {
            let mut expressions = template.iter().flat_map(Template::expressions).chain(&when);
            told.contains(&id)
                || expressions.any(|own| own.reads_step(id))
                || is_mentioned(&mentions, id.as_ref())
        };
        self.dependencies.iter().map(is_read).collect()
    }

    /// Of all that decides an item's result, beside the item.
    pub fn fingerprint(&self) -> String {
        self.fingerprint_of(&params::ParamReaders::of(&self.spec, &self.params), self.read())
    }

    /// Release 0.2 counted only the parameters and inputs that a command spelled out.
    pub(super) fn fingerprint_in_release_0_2(&self) -> String {
        let mut readers = params::ParamReaders::of(&self.spec, &self.params);
        readers.counts_scripts = false;
        self.fingerprint_of(&readers, &self.find_read(CommandMentions::names_input))
    }

    fn fingerprint_of(&self, readers: &params::ParamReaders, read: &[bool]) -> String {
        let when = self
            .step()
            .when
            .clone()
            .filter(|when| Expression::parse(when).is_ok_and(|own| own.reads("item")));
        let of_item = StepSpec {
            for_each: None,
            when,
            allow_failure: false,
            depends_on: Vec::new(),
            ..self.step().clone()
        };
        let mut all = serde_json::to_string(&essence(&of_item, readers)).unwrap_or_default();
        for (DependencyResult { id, state, output, .. }, &is_read) in
            self.dependencies.iter().zip(read)
        {
            if !is_read {
                continue;
            }
            let output = text::fingerprint(output.as_deref().unwrap_or_default().as_bytes());
            let _ = write!(all, "\n{id} {} {output}", state.name());
        }
        text::fingerprint(all.as_bytes())
    }

    pub fn files(&self) -> InputFiles {
        let mut folder = InputFiles::default();
        for (at, DependencyResult { id, output, is_undone, .. }) in
            self.dependencies.iter().enumerate()
        {
            let _ = write!(folder.version, "{id} {} ", self.versions[at]);
            if self.read()[at] {
                folder.files.push((id.to_string(), output.clone().unwrap_or_default()));
            } else {
                folder.version.push_str("withheld ");
                folder.withheld.push(id.to_string());
            }
            if *is_undone {
                folder.version.push_str("undone ");
                folder.files.push((format!("{id}.undone"), Text::default()));
            }
        }
        folder
    }

    /// What those of its dependencies printed that are commands.
    pub fn outputs_of_commands(&self) -> impl Iterator<Item = &Text> {
        let is_command = |input: &&DependencyResult| {
            self.spec
                .steps
                .iter()
                .any(|step| step.id == input.id && matches!(step.work, Work::Command(_)))
        };
        self.dependencies.iter().filter(is_command).filter_map(|input| input.output.as_ref())
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let params = self.params.iter().map(|(name, value)| (params::variable(name), plain(value)));
        params.chain(self.item.iter().map(|item| ("ITEM".to_owned(), item.text()))).collect()
    }
}
