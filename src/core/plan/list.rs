//! The list that a `for_each` gives: the items that run, and the entries that only repeat one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde_json::Value;

use super::expression::is_deeper;
use super::jinja::LONGEST;
use reyn_protocol::limits::{MIB, RESULT_BYTES, STEP_ITEMS};
use reyn_protocol::{Item, Repeat};

/// Deeper JSON could be written and not read again.
const DEEPEST: usize = 64;

#[derive(Debug, Default)]
pub struct ItemList {
    /// Each value once, in the order of its first entry.
    pub items: Vec<Item>,
    pub repeats: Vec<Repeat>,
}

impl ItemList {
    pub fn of(entries: impl Iterator<Item = Result<Value, String>>) -> Result<Self, String> {
        let mut list = Self::default();
        let mut positions = HashMap::<Item, usize>::new();
        let mut bytes = 0;
        for (row, value) in entries.enumerate() {
            let item = checked_item(value?)?;
            bytes += item.json().len();
            match positions.entry(item.clone()) {
                Entry::Vacant(new) => {
                    new.insert(list.items.len());
                    list.items.push(item);
                }
                Entry::Occupied(known) => {
                    list.repeats.push(Repeat { row, item: *known.get() });
                }
            }
            if list.items.len() > STEP_ITEMS || row >= LONGEST || bytes > RESULT_BYTES {
                return Err(too_many());
            }
        }
        Ok(list)
    }
}

pub(super) fn too_many() -> String {
    format!("a step may have {STEP_ITEMS} items, of {} MiB in all", RESULT_BYTES / MIB)
}

fn checked_item(value: Value) -> Result<Item, String> {
    if is_deeper(&value, DEEPEST) {
        return Err(format!("an item is nested over {DEEPEST} deep"));
    }
    if has_rounded_number(&value) {
        return Err("an item has a number too large to keep its digits; write it as text".into());
    }
    Ok(Item::of(value))
}

/// It has lost its last digits, so two items could pass for one.
fn has_rounded_number(value: &Value) -> bool {
    match value {
        Value::Array(all) => all.iter().any(has_rounded_number),
        Value::Object(all) => all.values().any(has_rounded_number),
        _ => value.is_f64() && value.as_f64().is_some_and(|it| it.abs() >= i64::MAX as f64),
    }
}
