//! One of the things that a step runs for. It is known by its value.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::text;

/// JSON in one form: keys sorted, no spaces, and a whole number without a point.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Item(Arc<str>);

impl Item {
    pub fn of(mut value: Value) -> Self {
        fn settle(value: &mut Value) {
            const EXACT: f64 = 9e15;
            match value {
                Value::Array(all) => all.iter_mut().for_each(settle),
                Value::Object(all) => all.values_mut().for_each(settle),
                Value::Number(number) if number.is_f64() => {
                    let whole = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < EXACT);
                    whole.into_iter().for_each(|whole| *number = (whole as i64).into());
                }
                _ => {}
            }
        }
        settle(&mut value);
        value.sort_all_objects();
        Self(value.to_string().into())
    }

    /// What `typed` can mean: the JSON that it is, and else itself as text.
    pub fn readings(typed: &str) -> impl Iterator<Item = Self> {
        serde_json::from_str(typed).into_iter().chain([Value::from(typed)]).map(Self::of)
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
