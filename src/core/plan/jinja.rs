//! minijinja, with limits on what an expression can take.

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, filters};

use super::comparing;
use reyn_protocol::limits::{RESULT_BYTES, STEP_ITEMS};

/// minijinja charges for data too. This pays for sorting the longest list of items twice.
const FUEL: u64 = 5_000_000;
/// Of a list or a text that a filter takes. A repeated list costs nothing until one does.
pub const LONGEST: usize = 10 * STEP_ITEMS;
const WIDEST_INDENT: usize = 16;

pub type Jinja = minijinja::Value;

pub static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_fuel(Some(FUEL));
    // A small argument can make these take any amount of memory.
    for name in ["indent", "format", "slice", "pprint"] {
        jinja.remove_filter(name);
    }
    jinja.remove_global("debug");
    comparing::add_to(&mut jinja);
    macro_rules! bounded {
        ($module:ident: $($name:ident),*) => {$(
            let filter = Jinja::from_function($module::$name);
            jinja.add_filter(stringify!($name), move |state: &mut State, given: Rest<ValueOrKwargs>| {
                let given = given.into_values();
                check_size(stringify!($name), &given)?;
                check_attribute(stringify!($name), &given)?;
                let result = filter.call(state, &given)?;
                // They can repeat a long value many times, for the fuel of a short one.
                if ["batch", "map"].contains(&stringify!($name)) {
                    check_weight(stringify!($name), &result)?;
                }
                Ok::<_, Error>(result)
            });
        )*};
    }
    bounded!(filters: list, unique, join, replace, batch, map, sum, string, tojson);
    bounded!(filters: select, reject, selectattr, rejectattr);
    bounded!(comparing: sort, min, max, dictsort, groupby);
    jinja
});

fn check_size(filter: &str, given: &[Jinja]) -> Result<(), Error> {
    let size = |at: usize| {
        given.get(at).map_or(0, |own| own.as_str().map(str::len).or(own.len()).unwrap_or(0))
    };
    let (size, most) = match filter {
        "join" => (size(0).saturating_mul(size(1).max(RESULT_BYTES / LONGEST)), RESULT_BYTES),
        "replace" => {
            (size(0).saturating_mul(size(2).div_ceil(size(1).max(1)).max(1)), RESULT_BYTES)
        }
        "batch" => (size(0).max(given.get(1).and_then(Jinja::as_usize).unwrap_or(0)), LONGEST),
        "tojson" => {
            let indent =
                |own: &Jinja| own.as_usize().or_else(|| own.get_attr("indent").ok()?.as_usize());
            (given.iter().skip(1).filter_map(indent).max().unwrap_or(0), WIDEST_INDENT)
        }
        _ => (size(0), LONGEST),
    };
    match given.first() {
        _ if size > most => Err(too_much(filter)),
        Some(value) if ["join", "tojson"].contains(&filter) => check_weight(filter, value),
        _ => Ok(()),
    }
}

/// Refuses a value that would be too large if it were written out.
fn check_weight(filter: &str, value: &Jinja) -> Result<(), Error> {
    fn room_after(room: usize, value: &Jinja) -> Option<usize> {
        let room = room.checked_sub(16 + value.as_str().map_or(0, str::len))?;
        let inner = || value.try_iter().into_iter().flatten();
        match value.kind() {
            ValueKind::Seq | ValueKind::Iterable => {
                inner().try_fold(room, |room, it| room_after(room, &it))
            }
            ValueKind::Map => inner().try_fold(room, |room, key| {
                room_after(room_after(room, &key)?, &value.get_item(&key).unwrap_or_default())
            }),
            _ => Some(room),
        }
    }
    room_after(2 * RESULT_BYTES, value).map(drop).ok_or_else(|| too_much(filter))
}

fn too_much(filter: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("{filter} is given too much"))
}

/// These take a field that nothing has for one that is false.
fn check_attribute(filter: &str, given: &[Jinja]) -> Result<(), Error> {
    let ("selectattr" | "rejectattr", [list, name, rest @ ..]) = (filter, given) else {
        return Ok(());
    };
    let field = name.as_str().and_then(|name| name.split('.').next()).unwrap_or_default();
    let is_asked = rest.first().and_then(Jinja::as_str).is_some_and(|it| it.ends_with("defined"));
    let mut all = list.try_iter()?.peekable();
    let is_fine = is_asked || field.parse::<usize>().is_ok() || all.peek().is_none();
    if is_fine || all.any(|own| own.get_attr(field).is_ok_and(|it| !it.is_undefined())) {
        return Ok(());
    }
    let advice = format!(
        "nothing in the list has {field}; where it may be absent, test it with \"defined\""
    );
    Err(Error::new(ErrorKind::UndefinedError, advice))
}
