//! Every way in which an expression compares values: operators, tests, and filters that order.
//!
//! minijinja takes any text for greater than any number, `"4"` for unequal to 4, and `"10"` for less
//! than `"9"`. Here text beside a number fails, and texts that all spell numbers are ordered as those.

use std::cmp::Ordering;

use minijinja::value::{Kwargs, Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters, tests};

use reyn_protocol::text;

/// The function that takes the place of the operators, which minijinja lets no one redefine.
pub const COMPARE: &str = "_compare";

/// Each operator, with the names of the same test.
const TESTS: [(&str, &[&str]); 7] = [
    (">", &[">", "gt", "greaterthan"]),
    (">=", &[">=", "ge"]),
    ("<", &["<", "lt", "lessthan"]),
    ("<=", &["<=", "le"]),
    ("==", &["==", "eq", "equalto"]),
    ("!=", &["!=", "ne"]),
    ("in", &["in"]),
];

pub fn add_to(jinja: &mut Environment) {
    jinja.add_function(COMPARE, compare);
    for (operator, names) in TESTS {
        for &name in names {
            jinja.add_test(name, move |state: &State, left: &Value, right: &Value| {
                holds(state, left, operator, right)
            });
        }
    }
}

/// `chain` has operands with an operator between each two, as in `1, "<", x, "<", 3`.
#[expect(clippy::needless_pass_by_value, reason = "minijinja passes it so")]
fn compare(state: &State, chain: Rest<Value>) -> Result<bool, Error> {
    for link in chain.windows(3).step_by(2) {
        let left = &link[0];
        let right = &link[2];
        if left.is_undefined() || right.is_undefined() {
            return Err(ErrorKind::UndefinedError.into());
        }
        if !holds(state, left, link[1].as_str().unwrap_or_default(), right)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn holds(state: &State, left: &Value, operator: &str, right: &Value) -> Result<bool, Error> {
    Ok(match operator {
        ">" => order(left, right)?.is_gt(),
        ">=" => order(left, right)?.is_ge(),
        "<" => order(left, right)?.is_lt(),
        "<=" => order(left, right)?.is_le(),
        "==" => is_equal(left, right)?,
        "!=" => !is_equal(left, right)?,
        "in" => is_in(state, left, right)?,
        _ => !is_in(state, left, right)?,
    })
}

fn order(left: &Value, right: &Value) -> Result<Ordering, Error> {
    if let Some((text, _)) = text_and_number(left, right) {
        return Err(mismatch(text));
    }
    if let (Some(left), Some(right)) = (spelled_number(left), spelled_number(right)) {
        return Ok(left.cmp(&right));
    }
    for (left, right) in entries(left).zip(entries(right)) {
        let ordering = order(&left, &right)?;
        if ordering.is_ne() {
            return Ok(ordering);
        }
    }
    Ok(left.cmp(right))
}

fn is_equal(left: &Value, right: &Value) -> Result<bool, Error> {
    // A word is truly unequal to a number.
    if let Some((text, _)) = text_and_number(left, right)
        && spelled_number(text).is_some()
    {
        return Err(mismatch(text));
    }
    check_lookalikes(left, right)?;
    Ok(left == right)
}

fn is_in(state: &State, value: &Value, container: &Value) -> Result<bool, Error> {
    // It would find the 1 in "10".
    if value.is_number() && container.as_str().is_some() {
        return Err(mismatch(container));
    }
    if tests::is_in(state, value, container)? {
        return Ok(true);
    }
    match container.kind() {
        ValueKind::String => {}
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => {
            for entry in container.try_iter()? {
                check_lookalikes(value, &entry)?;
            }
        }
        kind => return Err(invalid(format!("in takes a list or a text, and not {kind}"))),
    }
    Ok(false)
}

/// Fails where one has a number, and the other has the same number as text.
fn check_lookalikes(left: &Value, right: &Value) -> Result<(), Error> {
    if let Some((text, number)) = text_and_number(left, right)
        && spelled_number(text).as_ref() == Some(number)
    {
        return Err(mismatch(text));
    }
    if left.kind() == ValueKind::Map && right.kind() == ValueKind::Map {
        for key in left.try_iter()? {
            check_lookalikes(&left.get_item(&key)?, &right.get_item(&key)?)?;
        }
    }
    entries(left).zip(entries(right)).try_for_each(|(left, right)| check_lookalikes(&left, &right))
}

pub fn sort(state: &State, list: Value, options: Kwargs) -> Result<Value, Error> {
    let Some((rows, options)) = keyed_by_numbers(&list, &options)? else {
        return filters::sort(state, list, options);
    };
    Ok(filters::sort(state, rows, options)?.try_iter()?.map(|row| entry_of(&row)).collect())
}

pub fn min(state: &State, list: Value, options: Kwargs) -> Result<Value, Error> {
    match keyed_by_numbers(&list, &options)? {
        Some((rows, options)) => filters::min(state, rows, options).map(|row| entry_of(&row)),
        None => filters::min(state, list, options),
    }
}

pub fn max(state: &State, list: Value, options: Kwargs) -> Result<Value, Error> {
    match keyed_by_numbers(&list, &options)? {
        Some((rows, options)) => filters::max(state, rows, options).map(|row| entry_of(&row)),
        None => filters::max(state, list, options),
    }
}

#[expect(clippy::needless_pass_by_value, reason = "minijinja passes it so")]
pub fn dictsort(state: &State, map: &Value, options: Kwargs) -> Result<Value, Error> {
    let by = if options.get::<Option<&str>>("by")? == Some("value") { "1" } else { "0" };
    let options = with_attribute(by, &options, &["reverse", "case_sensitive"])?;
    sort(state, filters::items(map)?, options)
}

pub fn groupby(
    state: &State,
    list: Value,
    attribute: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    state.consume_fuel(list.len().unwrap_or(0) as u64)?;
    let by_group = with_attribute("0", &options, &["case_sensitive"])?;
    sort(state, filters::groupby(list, attribute, options)?, by_group)
}

/// If a key that `list` is ordered by is text that spells a number: a row for each entry, with the
/// entry and then its keys, and the options that order those rows.
fn keyed_by_numbers(list: &Value, options: &Kwargs) -> Result<Option<(Value, Kwargs)>, Error> {
    let paths = options.peek::<Option<&str>>("attribute")?.unwrap_or_default();
    let entries: Vec<_> = entries(list).collect();
    let mut columns = Vec::new();
    let mut has_spelled_numbers = false;
    for path in paths.split(',') {
        let keys: Vec<_> = entries.iter().map(|entry| field(entry, path.trim())).collect();
        let numbers = spelled_numbers(&keys)?;
        has_spelled_numbers |= numbers.is_some();
        columns.push(numbers.unwrap_or(keys));
    }
    if !has_spelled_numbers {
        return Ok(None);
    }
    let row = |(at, entry): (usize, Value)| -> Value {
        [entry].into_iter().chain(columns.iter().map(|keys| keys[at].clone())).collect()
    };
    let positions: Vec<_> = (1..=columns.len()).map(|at| at.to_string()).collect();
    let others: Vec<_> = options.args().filter(|&name| name != "attribute").collect();
    let options = with_attribute(&positions.join(","), options, &others)?;
    Ok(Some((entries.into_iter().enumerate().map(row).collect(), options)))
}

fn entry_of(row: &Value) -> Value {
    row.get_item_by_index(0).unwrap_or_default()
}

/// `None` unless each text among `keys` spells a number or is blank. A blank one counts as `none`.
fn spelled_numbers(keys: &[Value]) -> Result<Option<Vec<Value>>, Error> {
    let Some(text) = keys.iter().find(|key| key.as_str().is_some()) else { return Ok(None) };
    if keys.iter().any(Value::is_number) {
        return Err(mismatch(text));
    }
    let number = |key: &Value| match key.as_str() {
        Some(text) if text.trim().is_empty() => Some(Value::from(())),
        Some(_) => spelled_number(key),
        None => Some(key.clone()),
    };
    Ok(keys.iter().map(number).collect())
}

fn with_attribute(attribute: &str, options: &Kwargs, kept: &[&str]) -> Result<Kwargs, Error> {
    let mut all = vec![("attribute", Value::from(attribute))];
    for &name in kept.iter().filter(|name| options.has(name)) {
        all.push((name, options.get(name)?));
    }
    Ok(all.into_iter().collect())
}

/// `path` has names and positions between dots. If it is empty, that is `value` itself.
fn field(value: &Value, path: &str) -> Value {
    let mut found = value.clone();
    for part in path.split_terminator('.') {
        let key = part.parse::<usize>().map_or_else(|_| Value::from(part), Value::from);
        found = found.get_item(&key).unwrap_or_default();
    }
    found
}

/// Those of a list. Anything else has none.
fn entries(value: &Value) -> impl Iterator<Item = Value> {
    let is_list = matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    is_list.then(|| value.try_iter().ok()).flatten().into_iter().flatten()
}

fn spelled_number(value: &Value) -> Option<Value> {
    let text = value.as_str()?.trim();
    match text.parse::<i128>() {
        Ok(whole) => Some(whole.into()),
        Err(_) => text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from),
    }
}

fn text_and_number<'a>(left: &'a Value, right: &'a Value) -> Option<(&'a Value, &'a Value)> {
    let mut both_ways = [(left, right), (right, left)].into_iter();
    both_ways.find(|(text, number)| text.as_str().is_some() && number.is_number())
}

fn mismatch(value: &Value) -> Error {
    invalid(format!(
        "the text \"{}\" is compared with a number; add | float or | map(\"float\"), \
         or give its step an output schema such as {{type: number}}",
        text::one_line(value.as_str().unwrap_or_default(), 40)
    ))
}

fn invalid(advice: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, advice)
}
