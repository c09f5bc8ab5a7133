//! What a step's items come to, and what a plan answers.

use std::fmt::Write;

use serde_json::Value;

use super::{Items, ListedItem, Plan, StepState};
use reyn_protocol::text::{self, one_line};
use reyn_protocol::{Text, numbers, plain};

const ROWS_SHOWN: usize = 50;
const COLUMNS_SHOWN: usize = 6;
const CELL_CHARS: usize = 160;

impl Plan {
    /// A JSON list of `{item, output}` with a row for each entry of the step's list, if it has one.
    /// A failed item has its `error` too, and one that was skipped or discarded is left out.
    pub fn output_of_items(&self, step: usize) -> Option<Text> {
        let rows = self.steps()[step].listed()?.rows();
        let is_json = self.step_spec(step).schema.is_some();
        let mut json = String::from("[");
        for ListedItem { item, unit, .. } in rows {
            let result = match (unit.output(), unit.error()) {
                (Some(output), _) => self.output_as_json(step, output),
                (None, Some(error)) => {
                    let printed =
                        unit.current.tape.printed().filter(|own| !is_json && !own.is_empty());
                    let printed = Value::from(printed.map(|own| &**own));
                    format!("{printed},\"error\":{}", Value::from(&**error))
                }
                (None, None) => continue,
            };
            let comma = if json.len() > 1 { "," } else { "" };
            let undone = if unit.is_undone() { ",\"undone\":true" } else { "" };
            let _ = write!(json, "{comma}{{\"item\":{},\"output\":{result}{undone}}}", item.json());
        }
        Some((json + "]").into())
    }

    /// An item's `output`, for its row. JSON is not parsed, as that would round its numbers.
    pub fn output_as_json(&self, step: usize, output: &str) -> String {
        match self.step_spec(step).schema.as_ref().and_then(|_| numbers::compact(output)) {
            Some(json) => json.into_owned(),
            None => Value::from(output).to_string(),
        }
    }

    /// The steps with a result that nothing depends on, or only steps that were skipped.
    pub fn final_steps(&self) -> Vec<usize> {
        let mut is_used = vec![false; self.steps().len()];
        for at in self.graph.topological_order().into_iter().rev() {
            if is_used[at] || self.unit(at).state != StepState::Skipped {
                for &on in self.graph.dependencies(at) {
                    is_used[on] = true;
                }
            }
        }
        (0..is_used.len())
            .filter(|&at| !is_used[at] && self.steps()[at].output().is_some())
            .collect()
    }

    /// The outputs of the final steps, in plan order.
    pub fn answer(&self) -> Text {
        let outputs: Vec<Text> = self
            .final_steps()
            .into_iter()
            .filter_map(|at| self.steps()[at].output().cloned())
            .collect();
        match &outputs[..] {
            [] if self.count(StepState::Discarded) == 0 => {
                "The plan has no result, because its steps were skipped.".into()
            }
            [] => "The plan has no result, because its last step was discarded.".into(),
            [only] => only.clone(),
            several => several.join("\n\n").into(),
        }
    }

    /// The answer in Markdown, where it does not read well as it is.
    pub fn shown_answer(&self) -> Option<Text> {
        match self.final_steps()[..] {
            [] => None,
            [only] => self.shown_output(only).map(Text::from),
            ref several => {
                let labelled = |&at: &usize| {
                    let step = &self.steps()[at];
                    let output =
                        self.shown_output(at).or_else(|| step.output().map(ToString::to_string));
                    format!("**{}**\n\n{}", step.id, output.unwrap_or_default())
                };
                Some(text::paragraphs(several.iter().map(labelled)).into())
            }
        }
    }

    /// A step's output in Markdown, unless it is a model's prose.
    pub fn shown_output(&self, at: usize) -> Option<String> {
        let spec = self.step_spec(at);
        let output = self.steps()[at].output()?;
        if self.steps()[at].listed().is_some() {
            return Some(self.table(at));
        }
        let fence =
            "`".repeat(output.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
        let language = if spec.schema.is_some() { "json" } else { "" };
        (!spec.gives_prose()).then(|| match output.trim_end() {
            "" => "(no output)".to_owned(),
            output => format!("{fence}{language}\n{output}\n{fence}"),
        })
    }

    /// With a column for each field that the schema names.
    fn table(&self, at: usize) -> String {
        let fields =
            self.step_spec(at).schema.as_ref().and_then(|schema| schema["properties"].as_object());
        let fields: Vec<_> =
            fields.into_iter().flat_map(|all| all.keys()).take(COLUMNS_SHOWN).collect();
        let cell = |text: &str| {
            let escape =
                |c: char| "\\|*_`[]<>~&".contains(c).then_some('\\').into_iter().chain([c]);
            one_line(text, CELL_CHARS).chars().flat_map(escape).collect::<String>()
        };
        let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let titles = fields
            .iter()
            .map(|field| cell(field))
            .chain(fields.is_empty().then(|| "output".into()));
        let mut table = row(["item".to_owned()].into_iter().chain(titles).collect());
        table += &row(vec!["---".to_owned(); 1 + fields.len().max(1)]);
        let all: Vec<_> = self.items(at).into_iter().flat_map(Items::rows).collect();
        let mut ended =
            all.iter().filter(|listed| listed.unit.output().or(listed.unit.error()).is_some());
        for ListedItem { item, unit, .. } in ended.by_ref().take(ROWS_SHOWN) {
            let undone = if unit.is_undone() { " (undone)" } else { "" };
            let mut cells = vec![cell(&item.text()) + undone];
            match (unit.output(), unit.error()) {
                (Some(output), _) if fields.is_empty() => cells.push(cell(output)),
                (Some(output), _) => {
                    let parsed = numbers::read_as_written(output).unwrap_or_default();
                    cells.extend(fields.iter().map(|field| {
                        parsed.get(field).map(|own| cell(&plain(own))).unwrap_or_default()
                    }));
                }
                (_, error) => cells.push(cell(&format!("✗ {}", error.map_or("", AsRef::as_ref)))),
            }
            table += &row(cells);
        }
        match (ended.count(), &self.header.id, &self.steps()[at].id) {
            _ if all.is_empty() => "There were no items.".to_owned(),
            (0, ..) => table,
            (more, plan, step) => format!(
                "{table}\nAnd {more} more; `reyn plan result {plan} {step}` prints them all."
            ),
        }
    }
}
