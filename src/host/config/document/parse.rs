//! Text to a tree of nodes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::front_matter::quote_prose;
use super::{ConfigError, Node, SourcePlace, Value};
use reyn_protocol::{limits::FILE_BYTES, numbers, text};

impl Node {
    pub fn parse(source: &str, file: &str) -> Result<Self, ConfigError> {
        let file: Arc<str> = file.into();
        let mut json_error = None;
        // JSON goes first because YAML refuses its tabs and escaped surrogate pairs.
        if source.trim_start().starts_with(['{', '[']) {
            let mut json = serde_json::Deserializer::from_str(source);
            let parsed = Builder::new(source, &file).deserialize(&mut json);
            match parsed.and_then(|node| json.end().map(|()| node)) {
                Ok(node) => return Ok(node),
                Err(error) => json_error = Some(error),
            }
        }
        let whole = without_closing_line(source);
        let yaml = serde_yaml::Deserializer::from_str(faulty_start(whole, &file).unwrap_or(whole));
        Builder::new(source, &file).deserialize(yaml).map_err(|error| {
            let is_json = file.to_ascii_lowercase().ends_with(".json");
            let (line, message) = match json_error.filter(|_| is_json) {
                Some(error) => (error.line(), error.to_string()),
                None => (error.location().map_or(0, |at| at.line()), error.to_string()),
            };
            let typed = source.lines().nth(line.saturating_sub(1)).unwrap_or_default();
            let hint = if typed.trim_start_matches(' ').starts_with('\t') && !is_json {
                "; indent with spaces, not tabs"
            } else if message.starts_with("mapping values are not allowed") {
                "; check the indentation, and put quotes around text that holds \": \""
            } else if message.contains("more than one document") {
                "; remove the \"---\" line between them"
            } else if typed.trim_start().starts_with("//") && is_json {
                "; JSON cannot hold comments"
            } else if typed.contains("${") && !is_json {
                "; put quotes around a value that holds ${…}"
            } else {
                ""
            };
            ConfigError(format!(
                "{}: {}{hint}",
                SourcePlace { file, line },
                text::one_line(&message, 300)
            ))
        })
    }
}

/// A document or front matter that has been read once already, with text for each number that would
/// be printed in another way than it is written, such as `3.10`.
pub fn values_as_written(source: &str) -> Option<serde_json::Value> {
    // The parser gives a number's spelling only to who asks for text, so a first reading finds them.
    let read_twice = |source: &str| {
        let builder = Builder::new(source, &Arc::from(""));
        let yaml = || serde_yaml::Deserializer::from_str(without_closing_line(source));
        builder.deserialize(yaml()).ok()?;
        builder.values_read.set(0);
        builder.budget.set(usize::MAX);
        Some(builder.deserialize(yaml()).ok()?.to_json())
    };
    numbers::read_as_written(source)
        .or_else(|| read_twice(source))
        .or_else(|| read_twice(&quote_prose(source)))
}

/// People close a file as they would front matter, which to YAML opens a second document.
fn without_closing_line(source: &str) -> &str {
    source.trim_end().strip_suffix("---").filter(|rest| rest.ends_with('\n')).unwrap_or(source)
}

/// A start of `source` that has many open brackets, and a fault other than its end. The parser would
/// report that only after reading all of it, in a time that grows with the square of its depth.
/// Brackets may also be mere text.
fn faulty_start<'a>(source: &'a str, file: &Arc<str>) -> Option<&'a str> {
    // A closing bracket may be in a string, comment or tag, so it closes none that came before one.
    let (mut open, mut maybe_open, mut suspect) = (0_usize, 0, 256);
    let marks = source.match_indices(['[', '{', ']', '}', '"', '\'', '#', '!']);
    let ends = marks.filter(|(_, mark)| {
        match *mark {
            "[" | "{" => open += 1,
            "]" | "}" => open = open.saturating_sub(1),
            _ => maybe_open += std::mem::take(&mut open),
        }
        let is_suspect = open + maybe_open == suspect;
        suspect *= 1 + usize::from(is_suspect);
        is_suspect
    });
    ends.map(|(end, _)| &source[..end]).find(|start| {
        let read = Builder::new(start, file).deserialize(serde_yaml::Deserializer::from_str(start));
        read.is_err_and(|error| error.location().is_none_or(|at| at.index() < start.len()))
    })
}

struct Builder<'a> {
    source: &'a str,
    file: Arc<str>,
    line_starts: Vec<usize>,
    /// The line of the latest string. Neither parser reports positions, but both lend out plain
    /// strings as slices of the source.
    line: Cell<usize>,
    /// Roughly the bytes that the tree may still take. Only aliases can use them up.
    budget: Cell<usize>,
    values_read: Cell<usize>,
    /// Which of the values were numbers, each by how many were read before it.
    numbers: RefCell<BTreeSet<usize>>,
}

impl<'a> Builder<'a> {
    fn new(source: &'a str, file: &Arc<str>) -> Self {
        let breaks = source.match_indices('\n').map(|(at, _)| at + 1);
        Self {
            source,
            file: Arc::clone(file),
            line_starts: std::iter::once(0).chain(breaks).collect(),
            line: Cell::new(1),
            budget: Cell::new(FILE_BYTES + 16 * source.len()),
            values_read: Cell::new(0),
            numbers: RefCell::default(),
        }
    }

    fn node<E: de::Error>(&self, value: Value) -> Result<Node, E> {
        let size = 16 + if let Value::Text(text) = &value { text.len() } else { 0 };
        let left = self.budget.get().checked_sub(size);
        self.budget.set(left.ok_or_else(|| E::custom("aliases repeat too much; write them out"))?);
        Ok(Node {
            value,
            place: SourcePlace { file: Arc::clone(&self.file), line: self.line.get() },
        })
    }
}

impl<'de> DeserializeSeed<'de> for &Builder<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        let position = self.values_read.replace(self.values_read.get() + 1);
        if self.numbers.borrow().contains(&position) {
            let spelled = deserializer.deserialize_str(self)?;
            return Ok(match spelled.text().and_then(numbers::exact) {
                Some(number) => spelled.with(Value::Number(number)),
                None => spelled,
            });
        }
        let node = deserializer.deserialize_any(self)?;
        if matches!(node.value, Value::Number(_)) {
            self.numbers.borrow_mut().insert(position);
        }
        Ok(node)
    }
}

impl<'de> Visitor<'de> for &Builder<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a plain value; put quotes around text that starts with \"!\"")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.node(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.node(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node, E> {
        self.node(Value::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node, E> {
        self.node(Value::Number(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node, E> {
        self.node(Value::Number(value.into()))
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Node, E> {
        self.node(Value::Text(value.to_string()))
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Node, E> {
        self.node(Value::Text(value.to_string()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        let number = serde_json::Number::from_f64(value);
        self.node(Value::Number(number.ok_or_else(|| E::custom("expected a finite number"))?))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        let offset = text.as_ptr().addr().wrapping_sub(self.source.as_ptr().addr());
        if offset < self.source.len() {
            self.line.set(self.line_starts.partition_point(|&start| start <= offset));
        }
        self.node(Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let start = self.node(Value::Null)?;
        // Most lists in a plan name one step, and the default room is for four.
        let mut items = Vec::with_capacity(1);
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(start.with(Value::List(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut start = None;
        let mut entries: BTreeMap<String, Node> = BTreeMap::new();
        while let Some(key) = access.next_key_seed(self)? {
            let node = key.with(access.next_value_seed(self)?.value);
            let name = match key.value {
                Value::Text(name) => name,
                _ => key.to_json().to_string(),
            };
            if let Some(first) = entries.get(&name) {
                let (first, second) = (first.place.line, key.place.line);
                let message =
                    format!("{name:?} is set twice (lines {first} and {second}); keep one");
                return Err(de::Error::custom(message));
            }
            entries.insert(name, node);
            start.get_or_insert(key.place);
        }
        if let Some(merged) = entries.remove("<<") {
            let bases = if let Value::List(bases) = merged.value { bases } else { vec![merged] };
            for base in bases {
                let Value::Map(base) = base.value else {
                    return Err(de::Error::custom("\"<<\" takes a mapping, or a list of them"));
                };
                for (name, node) in base {
                    entries.entry(name).or_insert(node);
                }
            }
        }
        let node = self.node(Value::Map(entries.into_iter().collect()))?;
        Ok(Node { place: start.unwrap_or(node.place), value: node.value })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_brackets_are_read_no_further_than_a_fault_unless_they_are_text() {
        let (file, open) = (Arc::from("plan.yaml"), "[".repeat(5000));
        let read = |source: String| faulty_start(&source, &file).map(str::len);
        for before in ["steps: ", "a: 1\na: 2\nsteps: ", "a: 1\n---\nsteps: ", "{a: 1, a: "] {
            assert!(read(format!("{before}{open}")).is_some_and(|bytes| bytes < 300), "{before}");
        }
        for unit in [r#"["]","#, "['[]]',", "[ #]\n", r#"{a: "}", b: "#] {
            let bytes = read(format!("steps: {}", unit.repeat(5000)));
            assert!(bytes.is_some_and(|bytes| bytes < 8000), "{unit}");
        }
        assert_eq!(read("- {id: 'a', tools: [\"b\"]} # c\n".repeat(2000)), None);
        for (before, after) in
            [("日本語: '", "'"), ("a: \"あ", "\""), ("a: |\n  ", ""), ("a: b", "")]
        {
            assert_eq!(read(format!("{before}{open}{after}")), None, "{before}");
        }
    }
}
