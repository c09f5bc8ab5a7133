//! Finds the JSON that a model has put among words or in a code block.
//!
//! Models also write drafts, and no rule tells a draft from the answer. So a text with two different
//! objects has no answer, and its model is asked again.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

/// The object in `text`, if there is only one, and none that is broken.
pub fn only_object(text: &str) -> Option<&str> {
    let mut found = None;
    let mut rest = text;
    while let Some(start) = start_of_object(rest) {
        rest = &rest[start..];
        let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (object, after) = rest.split_at(values.byte_offset());
        if found.is_some_and(|earlier| earlier != object) {
            return None;
        }
        found = Some(object);
        rest = after;
    }
    found
}

/// What the code block in `text` holds, unless the words around it hold another object.
pub fn only_code_block(text: &str) -> Option<&str> {
    let (before, opened) = text.split_once("```")?;
    let (_language, rest) = opened.split_once('\n')?;
    let (block, after) = rest.rsplit_once("```")?;
    let has_rival = start_of_object(before).is_some() || start_of_object(after).is_some();
    if has_rival { None } else { Some(block.trim()) }
}

/// Passes over braces that are only part of a sentence.
fn start_of_object(text: &str) -> Option<usize> {
    let mut braces = text.match_indices('{').map(|(at, _)| at);
    braces.find(|at| text[at + 1..].trim_start().starts_with(['"', '}']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_found_among_fences_and_words() {
        let json = r#"{"a": "```json {} }"}"#;
        for reply in [json.to_owned(), format!("Use {{braces}}:\n```json\n{json}\n```\nDone.")] {
            assert_eq!(only_object(&reply), Some(json));
        }
        assert_eq!(only_object("Here: {\"a\": 1} as asked"), Some("{\"a\": 1}"));
        assert_eq!(only_object("{\"a\": {\"b\": 1}"), None);
    }

    #[test]
    fn a_draft_beside_the_answer_leaves_no_answer() {
        let reply = "Perhaps\n```json\n{\"a\": 1}\n```\nNo, rather {\"a\": 2}";
        assert_eq!((only_object(reply), only_code_block(reply)), (None, None));
    }
}
