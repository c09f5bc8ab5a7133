//! A call's arguments, read with patience: small models quote numbers and send `null` for "none".

use std::str::FromStr;

use serde_json::{Map, Value};

use super::{Fallible, mended, specs};
use reyn_protocol::text;

pub struct Arguments {
    tool: String,
    pub fields: Map<String, Value>,
}

impl Arguments {
    pub fn parse(tool: &str, json: &str) -> Fallible<Self> {
        let fields = match serde_json::from_str(mended(json).as_deref().unwrap_or(json)) {
            Ok(Value::Object(fields)) => fields,
            Ok(Value::Null) => Map::new(),
            Ok(_) => return Err(format!("the arguments of {tool} must be one JSON object")),
            Err(_) if json.trim().is_empty() => Map::new(),
            Err(error) if error.is_eof() => {
                return Err(format!(
                    "the arguments of {tool} are not valid JSON: they are cut off, so nothing was \
                     done. If they were long, do it in smaller calls"
                ));
            }
            Err(error) => {
                return Err(format!("the arguments of {tool} are not valid JSON: {error}"));
            }
        };
        Ok(Self { tool: tool.to_owned(), fields })
    }

    /// Text that must be there, though it may be empty.
    pub fn text(&self, name: &str) -> Fallible<String> {
        match self.fields.get(name) {
            Some(Value::String(text)) => Ok(text.clone()),
            None | Some(Value::Null) => Err(self.invalid(name, "is missing")),
            Some(_) => Err(self.invalid(name, "must be a string")),
        }
    }

    pub fn required(&self, name: &str) -> Fallible<String> {
        let text = self.text(name)?;
        if text.trim().is_empty() { Err(self.invalid(name, "is empty")) } else { Ok(text) }
    }

    pub fn optional(&self, name: &str) -> Fallible<Option<String>> {
        self.given(name).map(|_| self.text(name)).transpose()
    }

    pub fn number(&self, name: &str) -> Fallible<Option<usize>> {
        self.scalar(name, "must be a whole number, 0 or more")
    }

    pub fn seconds(&self, name: &str) -> Fallible<Option<f64>> {
        const PROBLEM: &str = "must be a number of seconds";
        match self.scalar(name, PROBLEM)? {
            Some(seconds) if !(0.0..).contains(&seconds) => Err(self.invalid(name, PROBLEM)),
            seconds => Ok(seconds.filter(|&seconds| seconds > 0.0)),
        }
    }

    pub fn flag(&self, name: &str) -> Fallible<bool> {
        Ok(self.scalar(name, "must be true or false")?.unwrap_or(false))
    }

    /// A note on the arguments that a built-in tool does not have, and so pays no heed to.
    pub fn unheeded(&self) -> Option<String> {
        let is_foreign =
            |name: &&String| self.given(name).is_some() && !specs::takes(&self.tool, name);
        let names: Vec<_> = self.fields.keys().filter(is_foreign).collect();
        let (listed, usage) = (text::one_line(&text::list(&names), 200), specs::usage(&self.tool));
        (!names.is_empty()).then(|| format!("[ignored: {listed}; {usage}]"))
    }

    fn scalar<T: FromStr>(&self, name: &str, problem: &str) -> Fallible<Option<T>> {
        let read = |value: &Value| {
            let text = value.as_str().map_or(value.to_string(), str::to_lowercase);
            text.strip_suffix(".0").unwrap_or(&text).parse()
        };
        self.given(name).map(read).transpose().map_err(|_| self.invalid(name, problem))
    }

    fn given(&self, name: &str) -> Option<&Value> {
        self.fields.get(name).filter(|value| !value.is_null() && *value != "")
    }

    fn invalid(&self, name: &str, problem: &str) -> String {
        format!("the argument \"{name}\" {problem}; {}", specs::usage(&self.tool))
    }
}
