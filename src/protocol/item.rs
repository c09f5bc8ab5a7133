//! One of the things that a step runs for. It is known by its value.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{numbers, text};

/// JSON in one form: keys sorted, and no spaces.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Item(Arc<str>);

/// An entry of a list that equals an earlier one. It does not run, and has a row in the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeat {
    /// Its position among all entries.
    pub row: usize,
    /// The position of its value among the items.
    pub item: usize,
}

impl Item {
    pub fn of(mut value: Value) -> Self {
        value.sort_all_objects();
        Self(value.to_string().into())
    }

    /// With `1` for `1.0`, so that equal values compare as equal.
    pub fn without_points(&self) -> Self {
        if !self.0.contains(".0") {
            return self.clone();
        }
        let mut value = self.value();
        drop_points(&mut value);
        Self::of(value)
    }

    /// What `typed` can mean, likeliest first: the JSON that it is, and else itself as text.
    pub fn readings(typed: &str) -> impl Iterator<Item = Self> {
        let as_written = numbers::read_as_written(typed).map(Self::of);
        // A bare `3.10` must never name the item 3.1.
        let by_value = serde_json::from_str(typed).ok().filter(|value: &Value| !value.is_number());
        let without_points = as_written.as_ref().map(Self::without_points);
        [as_written, Some(Self::of(typed.into())), by_value.map(Self::of), without_points]
            .into_iter()
            .flatten()
    }

    pub fn json(&self) -> &str {
        &self.0
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    /// JSON, unless it is a string.
    pub fn text(&self) -> String {
        plain(&self.value())
    }

    /// For a field that may be absent, where `null` is an item like any other.
    pub fn present<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Self>, D::Error> {
        Self::deserialize(from).map(Some)
    }
}

fn drop_points(value: &mut Value) {
    const EXACT: f64 = 9e15;
    match value {
        Value::Array(all) => {
            for inner in all {
                drop_points(inner);
            }
        }
        Value::Object(all) => {
            for inner in all.values_mut() {
                drop_points(inner);
            }
        }
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < EXACT)
            {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}

/// JSON, unless it is a string.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// On one short line.
impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::one_line(&self.text(), 80))
    }
}

impl Serialize for Item {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.value().serialize(to)
    }
}

impl<'a> Deserialize<'a> for Item {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        Value::deserialize(from).map(Self::of)
    }
}
