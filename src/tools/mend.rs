//! Slips in a call's JSON that leave no doubt about what was meant.

use std::fmt::Write;

use serde_json::Value;

/// Strict JSON for arguments that have a trailing comma, a raw line break or tab in a string, or
/// stray quotes after their end, or that are encoded twice. `None` for any others: sound ones, and
/// those that are cut off.
pub fn mended(arguments: &str) -> Option<String> {
    let strict = strict(without_strays(arguments));
    match serde_json::from_str(&strict).ok()? {
        Value::Object(_) => (strict != arguments).then_some(strict),
        Value::String(inner) => {
            let is_object =
                serde_json::from_str(&inner).is_ok_and(|inner: Value| inner.is_object());
            if is_object { Some(inner) } else { mended(&inner) }
        }
        _ => None,
    }
}

/// Some gateways put an empty object before the arguments, or an empty string after them.
fn without_strays(arguments: &str) -> &str {
    let whole = arguments.trim_start();
    if !whole.starts_with('{') {
        return arguments;
    }
    let object = whole.strip_prefix("{}").filter(|rest| rest.starts_with('{')).unwrap_or(whole);
    object.trim_end_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '`'))
}

/// Adds no closing quote or bracket, so that what is cut off stays invalid.
fn strict(json: &str) -> String {
    let (mut strict, mut in_string, mut is_escaped) = (String::new(), false, false);
    for (at, c) in json.char_indices() {
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = in_string,
            '"' => in_string = !in_string,
            '\n' | '\r' | '\t' if in_string => {
                _ = write!(strict, "{}", c.escape_default());
                continue;
            }
            ',' if !in_string && json[at + 1..].trim_start().starts_with(['}', ']']) => continue,
            _ => {}
        }
        strict.push(c);
    }
    strict
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_mended_and_text_is_kept() {
        let sound = r#"{"a": ["x,}\n\t\"\\"]}"#;
        let slipped = "{\"a\": [\"x,}\n\t\\\"\\\\\",],}";
        let twice = |json: &str| Value::from(json).to_string();
        for given in [slipped, &twice(sound), &twice(slipped), &twice(&twice(sound))] {
            assert_eq!(mended(given).as_deref(), Some(sound), "{given}");
        }
        for given in [format!("{sound}\""), format!("{sound} \"\"\n"), format!("{{}}{sound}'")] {
            assert_eq!(mended(&given).as_deref(), Some(sound), "{given}");
        }
        assert_eq!(mended(sound), None);
    }

    #[test]
    fn nothing_that_is_cut_off_is_mended() {
        let whole = "{\"a\": [1,], \"b\": \"x\ny\",}";
        for end in 0..whole.len() {
            assert_eq!(mended(&whole[..end]), None);
            assert_eq!(mended(&Value::from(&whole[..end]).to_string()), None);
        }
    }
}
