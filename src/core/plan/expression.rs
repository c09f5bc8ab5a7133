//! Jinja's expressions, alone or between `{{ }}` in a text. Nothing else of Jinja is read, so prose
//! that holds `{%` or `{#` stays as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::{Arc, Mutex, Weak};

use minijinja::value::{Serde, ValueKind};
use minijinja::{Error, ErrorKind};
use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use super::StepState;
use super::comparing::COMPARE;
use super::jinja::{JINJA, Jinja};
use super::list::{self, ItemList};
use super::respelling::{self, Respelling};
use super::words;
use reyn_protocol::limits::{MESSAGE_BYTES, MIB, RESULT_BYTES};
use reyn_protocol::{Item, Params, PlanSpec, StepId, Text, lock, numbers, plain, text};

const SOURCE_BYTES: usize = 4096;

/// How the numbers in a dependency's JSON are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Numbers {
    /// To work with. Only a whole number that would lose digits becomes text.
    ByValue,
    /// To pass on. `3.10` becomes text too.
    AsWritten,
}

/// What a direct dependency has come to.
#[derive(Debug, Clone)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the step")]
pub struct DependencyResult {
    pub id: StepId,
    pub state: StepState,
    pub output: Option<Text>,
    /// Why it has failed, under `allow_failure`.
    pub error: Option<Text>,
    /// It has a schema or items.
    pub is_json: bool,
    /// Its output is their rows.
    pub has_items: bool,
    /// It is a command without a schema, so its result, or that of each item, is printed text.
    pub is_command: bool,
    /// The operator has taken back its changes to files, or those of some of its items.
    pub is_undone: bool,
}

impl DependencyResult {
    /// Each item may read it, so a long one is parsed once.
    fn value(&self, numbers: Numbers) -> Jinja {
        const LONG: usize = 1024;
        const KEPT: usize = 16;
        type Parsed = (Weak<str>, (StepState, [bool; 4], Numbers), Jinja);
        static PARSED: Mutex<Vec<Parsed>> = Mutex::new(Vec::new());
        let Some(text) = self.output.as_ref().filter(|text| text.len() > LONG) else {
            return self.parse(numbers);
        };
        let text = Arc::downgrade(text);
        let flags = [self.is_json, self.has_items, self.is_command, self.is_undone];
        let kind = (self.state, flags, numbers);
        let mut parsed = lock(&PARSED);
        parsed.retain(|(own, ..)| own.strong_count() > 0);
        if let Some((.., value)) = parsed.iter().find(|it| it.0.ptr_eq(&text) && it.1 == kind) {
            return value.clone();
        }
        let value = self.parse(numbers);
        parsed.truncate(KEPT);
        parsed.insert(0, (text, kind, value.clone()));
        value
    }

    fn parse(&self, numbers: Numbers) -> Jinja {
        let text = self.output.as_deref();
        let parsed = match (text, numbers) {
            (Some(json), Numbers::ByValue) if self.is_json => numbers::read_with_all_digits(json),
            (Some(json), Numbers::AsWritten) if self.is_json => numbers::read_as_written(json),
            (Some(printed), _) if self.is_command => Some(without_final_break(printed).into()),
            _ => None,
        };
        let lines: Vec<_> = match parsed.as_ref().and_then(Value::as_array) {
            Some(rows) if self.has_items => {
                let outputs = rows.iter().map(|row| &row["output"]).filter(|own| !own.is_null());
                outputs.flat_map(|output| lines_of(&plain(output))).collect()
            }
            _ => lines_of(text.unwrap_or_default()),
        };
        let mut output = parsed.unwrap_or_else(|| text.into());
        if self.is_command {
            trim_rows(&mut output);
        }
        let error = self.error.as_deref().unwrap_or_default();
        let status = self.state.name();
        let fields = json!({
            "output": output, "lines": lines, "status": status, "error": error, "undone": self.is_undone,
        });
        Serde(fields).into()
    }

    /// Whether it has failed under `allow_failure`, or one of its items has.
    fn has_failure(&self) -> bool {
        if self.state == StepState::Tolerated {
            return true;
        }
        let has_error = |row: Jinja| row.get_attr("error").is_ok_and(|own| !own.is_undefined());
        let rows = || self.value(Numbers::ByValue).get_attr("output")?.try_iter();
        self.has_items && rows().is_ok_and(|mut rows| rows.any(has_error))
    }
}

/// Those that are not blank.
fn lines_of(text: &str) -> Vec<String> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    lines.filter(|line| !line.trim().is_empty()).map(str::to_owned).collect()
}

/// As in a shell's `$(…)`.
fn without_final_break(printed: &str) -> &str {
    printed.trim_end_matches(['\n', '\r'])
}

/// The same for what each item printed, if `output` is the rows of a step with items.
fn trim_rows(output: &mut Value) {
    for row in output.as_array_mut().into_iter().flatten() {
        if let Some(Value::String(printed)) = row.get_mut("output") {
            printed.truncate(without_final_break(printed).len());
        }
    }
}

/// The names that an expression can read.
#[derive(Clone, Copy)]
pub struct ExpressionScope<'a> {
    pub params: &'a Params,
    pub item: Option<&'a Item>,
    pub inputs: &'a [DependencyResult],
}

pub struct Expression<'a> {
    source: &'a str,
    compiled: minijinja::Expression<'static, 'static>,
    /// The same with `/` for `*`, if it has one. That fails on a list or a text, whose repetition
    /// could take any time and memory.
    dividing: Option<minijinja::Expression<'static, 'static>>,
    /// Dotted, also where a step or a parameter is written as `steps["a-b"]`.
    pub names: BTreeSet<String>,
}

impl<'a> Expression<'a> {
    /// It may stand between `{{ }}`, as in other tools.
    pub fn parse(written: &'a str) -> Result<Self, String> {
        let bare = written.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let source = bare.unwrap_or(written).trim();
        if source.len() > SOURCE_BYTES {
            return Err(format!("an expression may have {SOURCE_BYTES} bytes"));
        }
        let compile = |own: String| {
            JINJA.compile_expression_owned(own).map_err(|error| fault(source, &error))
        };
        let compiled = compile(source.to_owned())?;
        let unsliced = words::unsliced(source);
        let names = match (words::dotted(unsliced.as_deref().unwrap_or(source)), unsliced) {
            (None, None) => compiled.undeclared_variables(true),
            (None, Some(unsliced)) => compile(unsliced)?.undeclared_variables(true),
            (Some(dotted), _) => {
                let names = compile(dotted.source.clone())?.undeclared_variables(true);
                names.iter().map(|name| dotted.restore(name)).collect()
            }
        };
        let names = names.iter().map(|name| text::composed(name).into_owned()).collect();
        let checked = words::comparing_through(COMPARE, source);
        let dividing = words::dividing(checked.as_deref().unwrap_or(source));
        let dividing = dividing.map(compile).transpose()?;
        let compiled = checked.map_or(Ok(compiled), compile)?;
        Ok(Self { source, compiled, dividing, names })
    }

    /// The name that it consists of, if it is nothing more.
    pub fn sole_name(&self) -> Option<&String> {
        if words::is_name(self.source) { self.names.first() } else { None }
    }

    /// Whether it only picks a value out, and does nothing with it.
    pub fn is_path(&self) -> bool {
        words::is_path(self.source)
    }

    /// The two sides of each plain comparison: a dotted name, or `None` for a number.
    pub fn comparisons(&self) -> impl Iterator<Item = [Option<String>; 2]> {
        let name = |side: &str| Expression::parse(side).ok()?.names.pop_first();
        words::comparisons(self.source).into_iter().map(move |sides| sides.map(name))
    }

    pub fn reads(&self, name: &str) -> bool {
        self.names.iter().any(|own| own.split('.').next() == Some(name))
    }

    /// Whether it may read `group.member`.
    pub fn reads_member(&self, group: &str, member: &str) -> bool {
        self.names.iter().map(|name| name.split('.')).any(|mut parts| {
            parts.next() == Some(group) && parts.next().is_none_or(|own| own == member)
        })
    }

    pub fn reads_step(&self, id: &StepId) -> bool {
        self.reads_member("steps", id.as_ref())
    }

    fn evaluate(&self, scope: ExpressionScope, numbers: Numbers) -> Result<Jinja, Error> {
        let read = scope.inputs.iter().filter(|input| self.reads_step(&input.id));
        let mut steps: BTreeMap<_, _> =
            read.map(|input| (input.id.to_string(), input.value(numbers))).collect();
        // Ids are stored composed, and an expression may spell them apart.
        if !unicode_normalization::is_nfc(self.source) {
            steps.extend(steps.clone().into_iter().map(|(id, value)| (id.nfd().collect(), value)));
        }
        let mut names = BTreeMap::from([("steps", Jinja::from(steps))]);
        if self.reads("params") {
            names.insert("params", Serde(scope.params).into());
        }
        names.extend(scope.item.map(|item| ("item", Serde(item.value()).into())));
        let names = Jinja::from(names);
        if let Some(Err(error)) = self.dividing.as_ref().map(|own| own.eval(names.clone()))
            && error.detail().is_some_and(|detail| detail.contains("unsupported types"))
        {
            return Err(Error::new(ErrorKind::InvalidOperation, "arithmetic takes only numbers"));
        }
        self.compiled.eval(names)
    }

    /// The faults that no values could mend, found by trying some.
    pub fn check_words(&self, scope: ExpressionScope) -> Result<(), String> {
        use ErrorKind::{UnknownFilter, UnknownFunction, UnknownMethod, UnknownTest};
        for (kind, name) in words::filters_and_tests(self.source) {
            let is_known = JINJA.compile_expression_owned(format!("'{name}' is {kind}"));
            if is_known.and_then(|it| it.eval(())).is_ok_and(|it| !it.is_true()) {
                return Err(format!("{}: unknown {kind} {name}", quoted(self.source)));
            }
        }
        match self.evaluate(scope, Numbers::ByValue) {
            Err(error)
                if matches!(
                    error.kind(),
                    UnknownFilter | UnknownFunction | UnknownMethod | UnknownTest
                ) =>
            {
                Err(fault(self.source, &error))
            }
            _ => Ok(()),
        }
    }

    fn value(&self, scope: ExpressionScope) -> Result<Jinja, String> {
        let value =
            self.evaluate(scope, Numbers::ByValue).map_err(|error| fault(self.source, &error))?;
        if value.is_undefined() {
            return Err(format!("{}: it has no value", quoted(self.source)));
        }
        Ok(value)
    }

    pub fn holds(&self, scope: ExpressionScope) -> Result<bool, String> {
        let value = self.value(scope)?;
        if value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("false")) {
            return Err(format!(
                "{} is the text \"false\", and any text counts as true; add | trim == \"true\"",
                quoted(self.source)
            ));
        }
        Ok(value.is_true())
    }

    /// What it picks out of a dependency's JSON, with the numbers as they were written there.
    fn as_written(&self, scope: ExpressionScope) -> Option<Jinja> {
        if !(self.reads("steps") && self.is_path()) {
            return None;
        }
        self.evaluate(scope, Numbers::AsWritten).ok()
    }

    /// Whether it takes its list from a step that was skipped or discarded, and from nothing else.
    fn lists_nothing(&self, scope: ExpressionScope) -> bool {
        let before_filters = self.source.split('|').next().unwrap_or_default();
        let Ok(start) = Expression::parse(before_filters) else { return false };
        let is_absent =
            |input: &DependencyResult| start.reads_step(&input.id) && input.output.is_none();
        let has_list = self.value(scope).is_ok_and(|list| !list.is_none());
        start.is_path() && scope.inputs.iter().any(is_absent) && !has_list
    }

    /// Its list with text for numbers such as `3.10`, if that has the same entries as `list`.
    fn list_as_written(&self, scope: ExpressionScope, list: &Jinja) -> Option<Jinja> {
        let written = self.evaluate(scope, Numbers::AsWritten).ok()?;
        let json = |own| as_json(own, RESULT_BYTES).ok().flatten();
        let is_same = respelling::is_same(&json(list)?, &json(&written)?);
        is_same.then_some(written)
    }

    /// `is_computed_with` tells of a dotted name, such as `item.price`, whether it must stay a number.
    pub fn items(
        &self,
        scope: ExpressionScope,
        is_computed_with: &dyn Fn(&str) -> bool,
    ) -> Result<ItemList, String> {
        if scope.inputs.iter().any(|input| input.output.is_none()) && self.lists_nothing(scope) {
            return Ok(ItemList::default());
        }
        let list = self.value(scope)?;
        let name = quoted(self.source);
        let reads = |input: &DependencyResult, part| {
            self.names.contains(&format!("steps.{}.{part}", input.id))
        };
        // One that asks for the status, or picks out some lines, has reckoned with a failure.
        let may_be_partial = |input: &DependencyResult| {
            reads(input, "lines") && !reads(input, "status") && input.has_failure()
        };
        if scope.inputs.iter().any(may_be_partial) && !self.source.contains("select") {
            return Err(format!(
                "{name} may be incomplete, as that step or one of its items failed; to list what \
                 a command prints whatever its status, end it with || true"
            ));
        }
        if !matches!(list.kind(), ValueKind::Seq | ValueKind::Iterable) {
            let advice = if list.as_str().is_some() {
                "; take its .lines, or give the step an output schema"
            } else {
                ""
            };
            return Err(format!("{name} gives a {}, and not a list{advice}", list.kind()));
        }
        let values = list.try_iter().map_err(|error| fault(self.source, &error))?;
        let read = scope.inputs.iter().filter(|input| input.is_json && self.reads_step(&input.id));
        let texts: Vec<_> = read.filter_map(|input| input.output.as_deref()).collect();
        let respelling = Respelling::of(&texts, is_computed_with);
        let written = respelling.as_ref().and_then(|_| self.list_as_written(scope, &list));
        let mut written = written.and_then(|own| own.try_iter().ok()).into_iter().flatten();
        let json = |value: Jinja| as_json(&value, RESULT_BYTES)?.ok_or_else(list::too_many);
        let entries = values.map(|value| {
            let mut entry = json(value)?;
            if let Some(respelling) = &respelling {
                let written = written.next().map(json).transpose()?;
                respelling.restore(&mut entry, written.as_ref(), "item")?;
            }
            Ok(entry)
        });
        ItemList::of(entries).map_err(|fault| format!("{name}: {fault}"))
    }

    pub(super) fn text(&self, scope: ExpressionScope) -> Result<String, String> {
        let mut value = self.value(scope)?;
        if value.is_number() {
            value = self.as_written(scope).unwrap_or(value);
        }
        let json = as_json(&value, MESSAGE_BYTES).and_then(|json| json.ok_or_else(too_long));
        json.map(|json| plain(&json)).map_err(|fault| format!("{}: {fault}", quoted(self.source)))
    }
}

pub(super) fn is_deeper(value: &Value, depth: usize) -> bool {
    let inner = |inner: &Value| depth == 0 || is_deeper(inner, depth - 1);
    match value {
        Value::Array(all) => all.iter().any(inner),
        Value::Object(all) => all.values().any(inner),
        _ => false,
    }
}

/// `None` if it takes over `bytes`, which is found without making all of it.
fn as_json(value: &Jinja, bytes: usize) -> Result<Option<Value>, String> {
    struct Bounded(Vec<u8>, usize);
    impl Write for Bounded {
        fn write(&mut self, more: &[u8]) -> io::Result<usize> {
            self.1 = self.1.checked_sub(more.len()).ok_or(io::ErrorKind::FileTooLarge)?;
            self.0.write(more)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut json = Bounded(Vec::new(), bytes);
    let written = serde_json::to_writer(&mut json, value).ok();
    match written.and_then(|()| serde_json::from_slice(&json.0).ok()) {
        Some(_) if has_gap(value) => Err("it reads a field that is not there".to_owned()),
        read => Ok(read),
    }
}

/// JSON would have `null` there.
fn has_gap(value: &Jinja) -> bool {
    let mut inner = value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::Undefined => true,
        ValueKind::Seq | ValueKind::Iterable => inner.any(|own| has_gap(&own)),
        ValueKind::Map => inner.any(|key| value.get_item(&key).is_ok_and(|own| has_gap(&own))),
        _ => false,
    }
}

fn quoted(source: &str) -> String {
    format!("`{}`", text::one_line(source, 120))
}

fn too_long() -> String {
    format!("the text is over the limit of {} MiB", MESSAGE_BYTES / MIB)
}

fn fault(source: &str, error: &Error) -> String {
    if error.kind() == ErrorKind::OutOfFuel {
        return format!("{}: it takes too much work; leave that to a run step", quoted(source));
    }
    let detail = error
        .detail()
        .map(|detail| format!(": {}", text::one_line(detail, 200)))
        .unwrap_or_default();
    format!("{}: {}{detail}", quoted(source), error.kind())
}

/// A text with expressions in it.
pub struct Template<'a> {
    /// Each expression, with the text before it.
    parts: Vec<(&'a str, Expression<'a>)>,
    end: &'a str,
}

impl<'a> Template<'a> {
    pub fn parse(mut rest: &'a str) -> Result<Self, String> {
        const MOST_CLOSINGS: usize = 8;
        let mut parts = Vec::new();
        while let Some((before, after)) = rest.split_once("{{") {
            // A `}}` may be inside the expression, in a string or as the end of a mapping.
            let near = &after[..after.floor_char_boundary(SOURCE_BYTES + 2)];
            let closings =
                near.char_indices().map(|(at, _)| at).filter(|&at| near[at..].starts_with("}}"));
            let mut tries = closings
                .take(MOST_CLOSINGS)
                .map(|at| Expression::parse(&after[..at]).map(|read| (read, at)));
            let first = tries
                .next()
                .ok_or("a {{ is not closed; write {{ \"{{\" }} for the characters themselves")?;
            let (expression, at) = first.or_else(|fault| tries.flatten().next().ok_or(fault))?;
            parts.push((before, expression));
            rest = &after[at + 2..];
        }
        Ok(Self { parts, end: rest })
    }

    /// `text`, written so that it fills in as itself.
    pub fn escape(text: &str) -> String {
        text.replace('{', "{{ \"{\" }}")
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression<'a>> {
        self.parts.iter().map(|(_, expression)| expression)
    }

    pub fn fill(&self, scope: ExpressionScope) -> Result<Text, String> {
        let mut filled = String::new();
        for (before, expression) in &self.parts {
            filled.extend([before, &*expression.text(scope)?]);
            if filled.len() > MESSAGE_BYTES {
                return Err(too_long());
            }
        }
        Ok((filled + self.end).into())
    }
}

pub fn goal(spec: &PlanSpec, params: &Params) -> Result<Text, String> {
    if spec.params.is_empty() {
        return Ok(spec.goal.clone());
    }
    Template::parse(&spec.goal)?.fill(ExpressionScope { params, item: None, inputs: &[] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use reyn_protocol::limits::STEP_ITEMS;

    fn filled(template: &str) -> Result<String, String> {
        let params = Params::from([("p".into(), "{{ 1 }}".into())]);
        let item = Item::of(json!({"n": 2}));
        Template::parse(template)?
            .fill(ExpressionScope { params: &params, item: Some(&item), inputs: &[] })
            .map(|text| text.to_string())
    }

    #[test]
    fn only_expressions_are_filled_in_and_only_once() {
        let template = r#"{% a %} {# b #} {{params.p}} {{ item }} {{ item.n * 2 }} {{ "}}" }} {{ {"a": {"b": true}} }}"#;
        assert_eq!(
            filled(template).unwrap(),
            r#"{% a %} {# b #} {{ 1 }} {"n":2} 4 }} {"a":{"b":true}}"#
        );
        assert_eq!(filled(&Template::escape("{{{ x }} {")).unwrap(), "{{{ x }} {");
        assert_eq!(filled("{{ [3, 1, 3]|unique|sort(reverse=true)|join('+') }}").unwrap(), "3+1");
        assert_eq!(filled("{{ [1]|tojson(indent=2) }}").unwrap(), "[\n  1\n]");
    }

    #[test]
    fn a_field_that_is_not_there_is_an_error_at_any_depth() {
        for typo in [
            "[item.m]",
            "{'a': [item.m]}",
            "[item]|map(attribute='m')|list",
            "[item]|selectattr('m')|list",
        ] {
            assert!(filled(&format!("{{{{ {typo} }}}}")).is_err(), "{typo}");
        }
        assert_eq!(
            filled("{{ [item]|selectattr('m', 'defined')|list }} {{ [none, 2 ** 3 * 0] }}")
                .unwrap(),
            "[] [null,0]"
        );
    }

    #[test]
    fn operators_keep_their_meaning_and_precedence() {
        for source in [
            "1 + 2 > 2 and not 3 in [1, 2] or 1 > 2",
            "1 < item.n < 3 != 4",
            "3 not  in [1] and 'a' not in 'in b' and 'a' in {'a': 1}",
            "(1 > 2) == false and [1 < 2, 2 < 1] == [true, false]",
            "{'a': 1 == 1, 'in': 2}.in == 2 and dict(a=1 <= 2).a",
            "2 if 1 >= 2 else 3 != 2",
            "not item.n is not in([2]) == true",
            "item.n is in([2]) and [5, 6][1 if 1 > 0 else 0:] | first == 6",
            "'> a' ~ 1 == \"> a1\" and -1 < 0.5 and 'many' != 3 and 'many' not in [3]",
            "item.m is undefined or item.m > 1",
            "[1, 2] < [1, 3] and [1] < [1, 0] and 'a' < 'b' and none != 0",
        ] {
            assert_eq!(filled(&format!("{{{{ {source} }}}}")).unwrap(), "true", "{source}");
        }
        for source in ["item.m > 1", "item.m == 1", "item.m in [1]", "1 in item.m", "1 in 2"] {
            assert!(filled(&format!("{{{{ {source} }}}}")).is_err(), "{source}");
        }
    }

    #[test]
    fn a_step_in_brackets_is_read_by_its_whole_id() {
        let read = Expression::parse("steps['list-files'].lines + ['steps[\"list\"]']").unwrap();
        assert_eq!(Vec::from_iter(read.names), ["steps.list-files.lines"]);
    }

    #[test]
    fn what_is_sliced_is_read() {
        for (source, names) in [
            ("steps.l.lines[:2]", "steps.l.lines"),
            ("steps['a-b'].lines[ 1 : ][::params.n]", "params.n steps.a-b.lines"),
            ("{'a:': item[-3:]}[params.k]", "item params.k"),
            ("[{'a': item.b}][:]", "item.b"),
        ] {
            assert_eq!(Vec::from_iter(Expression::parse(source).unwrap().names).join(" "), names);
        }
        assert_eq!(filled("{{ params.p[:2] }}").unwrap(), "{{");
    }

    #[test]
    fn the_longest_list_can_be_sorted_and_sifted() {
        let paths: Vec<_> = (0..STEP_ITEMS).map(|at| format!("src/module/file_{at}.py")).collect();
        let id = "l".parse().unwrap();
        let output = Some(paths.join("\n").into());
        let inputs = &[DependencyResult {
            id,
            state: StepState::Completed,
            output,
            error: None,
            is_json: false,
            has_items: false,
            is_command: true,
            is_undone: false,
        }];
        let scope = ExpressionScope { params: &Params::new(), item: None, inputs };
        let text = |source| Expression::parse(source).unwrap().text(scope);
        let sifted = "steps.l.lines|unique|sort|select('endingwith', '7.py')|list|length";
        assert_eq!(text(sifted).unwrap(), "10000");
        assert!(text("steps.l.lines|sort|sort|sort|sort").unwrap_err().contains("too much work"));
    }

    #[test]
    fn a_short_expression_cannot_take_much_time_or_memory() {
        for greedy in [
            "'x' * 5000000",
            "range(100000)|list * 1000",
            "(range(100000)|list * 1000)|sort",
            "range(100000)|join('x' * 100000)",
            "('x' * 100000)|replace('x', 'y' * 100000)",
            "[1]|batch(4000000000, 0)",
            "range(4000000000)",
            "[[1]]|tojson(indent=3000000000)",
            "['']|batch(100000, range(9000)|join)|first|join|length",
            "['']|batch(100000, '')|first|map('default', range(9000)|join, true)|list|length",
            "[[[0]*9000]*9000]*9000 == [[[0]*9000]*9000]*9000",
            "9000 * (range(9000)|list) == []",
            &"(".repeat(2000),
        ] {
            assert!(filled(&format!("{{{{ {greedy} }}}}")).is_err(), "{greedy:.40}");
        }
    }
}
