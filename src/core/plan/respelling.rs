//! Gives the entries of a list back the spelling that their numbers have in a dependency's JSON.
//!
//! An expression reads `3.10` as 3.1, so that it can compare and sort. Its item must still be `3.10`.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Number, Value};

use reyn_protocol::numbers;

pub struct Respelling<'a> {
    /// The ways in which each number is written, by how it is printed.
    spellings: HashMap<String, BTreeSet<&'a str>>,
    /// Whether the step works with a dotted name, such as `item.price`, which then stays a number.
    is_computed_with: &'a dyn Fn(&str) -> bool,
}

impl<'a> Respelling<'a> {
    /// `None` if each number in these texts is printed as it is written.
    pub fn of(texts: &[&'a str], is_computed_with: &'a dyn Fn(&str) -> bool) -> Option<Self> {
        let all = || texts.iter().flat_map(|json| numbers::spellings(json));
        let mut spellings = HashMap::<_, BTreeSet<_>>::new();
        for spelling in all().filter(|own| numbers::exact(own).is_none()) {
            spellings.entry(printed(spelling)).or_default().insert(spelling);
        }
        if spellings.is_empty() {
            return None;
        }
        for spelling in all() {
            if let Some(known) = spellings.get_mut(spelling) {
                known.insert(spelling);
            }
        }
        Some(Self { spellings, is_computed_with })
    }

    /// `written` is the same entry with text for such numbers, if the expression gives that too.
    pub fn restore(
        &self,
        entry: &mut Value,
        written: Option<&Value>,
        name: &str,
    ) -> Result<(), String> {
        match entry {
            Value::Array(all) => {
                for (at, inner) in all.iter_mut().enumerate() {
                    self.restore(inner, written.map(|own| &own[at]), name)?;
                }
            }
            Value::Object(all) => {
                for (key, inner) in all {
                    self.restore(
                        inner,
                        written.map(|own| &own[key.as_str()]),
                        &format!("{name}.{key}"),
                    )?;
                }
            }
            Value::Number(number) => {
                let Some(spellings) = self.spellings.get(&number.to_string()) else {
                    return Ok(());
                };
                match (written, Vec::from_iter(spellings).as_slice()) {
                    (Some(written), _) if !(self.is_computed_with)(name) => {
                        *entry = written.clone();
                    }
                    (_, [one, other, ..]) => {
                        return Err(format!(
                            "{one} and {other} would become one number, as an expression works \
                             with them; print them as text, or both in the same way"
                        ));
                    }
                    (_, [only]) if !(self.is_computed_with)(name) => *entry = (**only).into(),
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether the two differ only in that `written` has text for some numbers.
pub fn is_same(entry: &Value, written: &Value) -> bool {
    match (entry, written) {
        (Value::Number(number), Value::String(text)) => number.to_string() == printed(text),
        (Value::Array(all), Value::Array(others)) => {
            all.len() == others.len() && all.iter().zip(others).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(all), Value::Object(others)) => {
            all.len() == others.len() && all.iter().all(|(key, own)| is_same(own, &written[key]))
        }
        _ => entry == written,
    }
}

fn printed(spelling: &str) -> String {
    spelling.parse::<Number>().map(|number| number.to_string()).unwrap_or_default()
}
