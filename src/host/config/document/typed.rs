//! A tree of nodes to a Rust type.
//!
//! The type that is wanted settles what a value means: `"8"` is a number where one is expected, as
//! it must be after `${VAR}`, and one name stands for a list of one. Keys and choices ignore case.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};

use super::{ConfigError, Node, Value};
use reyn_protocol::text;

impl Node {
    /// Adds a warning for each key that `T` does not know, unless `T` refuses those.
    pub fn read<T: DeserializeOwned>(&self, warnings: &mut Vec<String>) -> Result<T, ConfigError> {
        let found = RefCell::default();
        let read = T::deserialize(Reader { node: self, key: Key::Root, warnings: &found });
        warnings.append(&mut found.take());
        read.map_err(|fault| match fault {
            Fault::Placed(error) => error,
            fault => self.error("", fault),
        })
    }
}

/// The spelling that `Max-Steps` and `max_steps` share.
pub fn fold(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace(['-', ' '], "_")
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{0}")]
    Placed(ConfigError),
    #[error("{0}")]
    Value(String),
    #[error("{1}")]
    Key(String, String),
}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Value(text::one_line(&message.to_string(), 300))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Value(format!("the key {field:?} is missing"))
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        Self::Key(field.to_owned(), unknown_key(field, known))
    }
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    let key = fold(&text::one_line(key, 80));
    if let Some((outer, inner)) = key.split_once('.').filter(|(outer, _)| known.contains(outer)) {
        return format!(
            "unknown key; put {inner:?} on a line of its own, indented under {outer:?}"
        );
    }
    let likeness = |name: &&str| (strsim::jaro_winkler(&key, name) * 1000.0) as u32;
    match known.iter().copied().max_by_key(likeness) {
        Some(nearest) if likeness(&nearest) >= 750 => {
            format!("unknown key; did you mean {nearest:?}?")
        }
        _ => format!("unknown key; the keys here are {}", text::list(known)),
    }
}

/// As in `steps[2].tools`. It becomes text only for a message, as a large plan has many keys.
#[derive(Clone, Copy)]
enum Key<'k> {
    Root,
    Name(&'k Self, &'k str),
    Index(&'k Self, usize),
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Name(Self::Root, name) => f.write_str(&text::one_line(name, 80)),
            Self::Name(parent, name) => write!(f, "{parent}.{}", text::one_line(name, 80)),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

const MAY_HOLD_KEYS: [&str; 4] = ["api_key", "env", "headers", "oauth"];

#[derive(Clone, Copy)]
struct Reader<'a, 'k> {
    node: &'a Node,
    key: Key<'k>,
    warnings: &'k RefCell<Vec<String>>,
}

impl<'a> Reader<'a, '_> {
    /// Pins an error to this node, unless one further down has claimed it.
    fn place<T>(&self, result: Result<T, Fault>) -> Result<T, Fault> {
        result.map_err(|fault| {
            Fault::Placed(match fault {
                Fault::Placed(error) => error,
                Fault::Value(message) => self.node.error(self.key, message),
                Fault::Key(name, message) => {
                    let node = self.node.get(&[&name]).unwrap_or(self.node);
                    node.error(Key::Name(&self.key, &name), message)
                }
            })
        })
    }

    fn expected<T>(&self, wanted: &str) -> Result<T, Fault> {
        let found = match &self.node.value {
            Value::Null => "no value".to_owned(),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
            _ if self.key.to_string().split('.').any(|name| MAY_HOLD_KEYS.contains(&name)) => {
                "a single value".to_owned()
            }
            _ => text::one_line(&self.node.to_json().to_string(), 80),
        };
        self.place(Err(Fault::Value(format!("expected {wanted}, found {found}"))))
    }

    /// A scalar as it would be typed.
    fn word(&self) -> String {
        match &self.node.value {
            Value::Text(text) => text.trim().to_owned(),
            Value::Number(number) => number.to_string(),
            Value::Bool(value) => value.to_string(),
            _ => String::new(),
        }
    }

    /// `2_000_000` and `2e6` are numbers too.
    fn number(&self) -> Option<f64> {
        self.word().replace('_', "").parse().ok().filter(|number: &f64| number.is_finite())
    }

    fn entries<V: Visitor<'a>>(self, fields: &[&'a str], visitor: V) -> Result<V::Value, Fault> {
        if self.node.entries().is_none() && !self.node.is_null() {
            return self.expected("keys with values");
        }
        let entries = self.node.entries().into_iter().flatten().map(|(name, node)| {
            let key = Key::Name(&self.key, name);
            let named = |name: &str| fields.iter().copied().find(|field| *field == name);
            let field = named(name).or_else(|| named(&fold(name)));
            if field.is_none() && !fields.is_empty() {
                self.warnings.borrow_mut().push(node.error(key, unknown_key(name, fields)).0);
            }
            (field.unwrap_or(name), Reader { node, key, ..self })
        });
        self.place(visitor.visit_map(MapDeserializer::new(entries)))
    }
}

impl<'a> IntoDeserializer<'a, Fault> for Reader<'a, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Deserializer<'a> for Reader<'a, '_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.place(self.node.to_json().deserialize_any(visitor).map_err(Fault::custom))
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.node.is_null() {
            visitor.visit_none()
        } else {
            self.place(visitor.visit_some(self))
        }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        match fold(&self.word()).as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => self.expected("true or false"),
        }
    }

    fn deserialize_u64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.number().filter(|number| *number >= 0.0 && number.fract() == 0.0) {
            Some(number) => self.place(visitor.visit_u64(number as u64)),
            None => self.expected("a whole number, 0 or more"),
        }
    }

    fn deserialize_u32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_u64(visitor)
    }

    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.number().map_or_else(|| self.expected("a number"), |number| visitor.visit_f64(number))
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.node.value {
            Value::Text(text) => self.place(visitor.visit_borrowed_str(text)),
            // The parser has lost the difference between 1.1 and 1.10.
            Value::Number(number) if number.is_f64() => self.expected("text in quotes"),
            Value::Number(_) | Value::Bool(_) => self.place(visitor.visit_string(self.word())),
            Value::Map(_) => self.expected("text (in quotes, if it holds \": \")"),
            Value::Null | Value::List(_) => self.expected("text"),
        }
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        let items = match &self.node.value {
            Value::List(items) => items.as_slice(),
            Value::Null => &[],
            Value::Map(_) => return self.expected("a list, with \"- \" before each item"),
            _ => std::slice::from_ref(self.node),
        };
        let item = |(index, node)| Reader { node, key: Key::Index(&self.key, index), ..self };
        self.place(visitor.visit_seq(SeqDeserializer::new(items.iter().enumerate().map(item))))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.entries(&[], visitor)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.entries(fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _name: &'static str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match choices.iter().find(|choice| **choice == fold(&self.word())) {
            Some(choice) => visitor.visit_enum(choice.into_deserializer()),
            None => self.expected(&format!("one of {}", text::list(choices))),
        }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 f32 char bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct identifier
    }
}
