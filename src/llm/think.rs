//! Separates the reasoning that a model writes into its reply from the answer.

use std::mem;

use serde::de::IgnoredAny;

use reyn_protocol::Live;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Takes out a leading `<think>` block as it streams, wherever the stream splits the tags.
#[derive(Debug, Default)]
pub struct Thinking {
    place: Place,
    /// Text that may yet turn out to be part of a tag.
    held: String,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Place {
    #[default]
    Start,
    Inside,
    /// The blank lines between the block and the answer.
    Gap,
    Answer,
}

impl Thinking {
    /// The reasoning and then the text that `piece` adds.
    pub fn split(&mut self, piece: String) -> [Option<Live>; 2] {
        let mut text =
            if self.held.is_empty() { piece } else { mem::take(&mut self.held) + &piece };
        let mut reasoning = String::new();
        if self.place == Place::Start {
            if let Some(inside) = text.trim_start().strip_prefix(OPEN) {
                (self.place, text) = (Place::Inside, inside.to_owned());
            } else if text.len() < 64 && OPEN.starts_with(text.trim_start()) {
                self.held = mem::take(&mut text);
            } else {
                self.place = Place::Answer;
            }
        }
        if self.place == Place::Inside {
            reasoning = mem::take(&mut text);
            if let Some(end) = reasoning.find(CLOSE) {
                (self.place, text) = (Place::Gap, reasoning[end + CLOSE.len()..].to_owned());
                reasoning.truncate(end);
            } else if let Some(tag) =
                reasoning.rfind('<').filter(|&at| CLOSE.starts_with(&reasoning[at..]))
            {
                self.held = reasoning.split_off(tag);
            }
        }
        if self.place == Place::Gap {
            text.drain(..text.len() - text.trim_start().len());
            if !text.is_empty() {
                self.place = Place::Answer;
            }
        }
        [some(reasoning).map(Live::Reasoning), some(text).map(Live::Text)]
    }

    /// What is still held when the stream ends.
    pub fn rest(&mut self) -> Option<Live> {
        let kind = if self.place == Place::Inside { Live::Reasoning } else { Live::Text };
        some(mem::take(&mut self.held)).map(kind)
    }
}

/// The reasoning and the answer of a whole reply, if a `</think>` parts them. Many chat templates
/// put the opening tag into the prompt, so until then nothing shows that the text is reasoning.
pub fn split_at_closing_tag(reply: &str) -> Option<(&str, &str)> {
    if !reply.contains(CLOSE) || serde_json::from_str::<IgnoredAny>(reply).is_ok() {
        return None;
    }
    let mut text = reply.trim_start().strip_prefix(OPEN).unwrap_or(reply);
    let whole = text;
    let mut split = None;
    while let Some((before, after)) = text.split_once(CLOSE) {
        // From here on it is an answer that shows or names the tags.
        if is_mentioned(before, after) {
            break;
        }
        split = Some((&whole[..whole.len() - after.len() - CLOSE.len()], after.trim_start()));
        text = after;
    }
    split
}

/// Whether a closing tag between these texts is in code, in quotes, in a sentence or in a pair.
fn is_mentioned(before: &str, after: &str) -> bool {
    let line = before.rsplit('\n').next().unwrap_or_default();
    let is_in = |text: &str, mark: &str| text.matches(mark).count() % 2 == 1;
    let next_word = after.strip_prefix(' ').unwrap_or_default();
    let is_in_sentence = line.ends_with([' ', '(', '\''])
        && (next_word.starts_with(char::is_lowercase) || after.starts_with(['.', ',', ')', '\'']));
    let is_quoted = is_in(line, "`") || is_in(&line.replace("\\\"", ""), "\"");
    is_in_sentence || is_quoted || is_in(before, "```") || before.contains(OPEN)
}

fn some(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closing_tag_ends_reasoning_unless_it_is_only_mentioned() {
        for reply in
            ["a\n</think>\n\nB", "a</think>B", "a </think> B", "<think>a</think>b</think>B"]
        {
            assert_eq!(split_at_closing_tag(reply).map(|(_, answer)| answer), Some("B"), "{reply}");
        }
        for reply in [
            "Cut at `</think>`",
            "Cut at the </think> tag",
            "text.split(\"</think>\")",
            "```\n</think>\n```",
            "It writes <think>this</think>",
            "{\"tag\": \"</think>\"}",
        ] {
            assert_eq!(split_at_closing_tag(reply), None, "{reply}");
        }
    }

    #[test]
    fn the_result_is_the_same_however_the_stream_is_split() {
        for (stream, expected) in [
            ("\n<think>a < b 日本</think>\n\nSo <think> stays", ("a < b 日本", "So <think> stays")),
            ("  <thin ice", ("", "  <thin ice")),
            ("<th", ("", "<th")),
            ("<think>never closed </th", ("never closed </th", "")),
        ] {
            let chars: Vec<char> = stream.chars().collect();
            for width in 1..=chars.len() {
                let mut thinking = Thinking::default();
                let mut pieces: Vec<_> = chars
                    .chunks(width)
                    .flat_map(|piece| thinking.split(piece.iter().collect()))
                    .collect();
                pieces.push(thinking.rest());
                let (mut reasoning, mut text) = (String::new(), String::new());
                for piece in pieces.into_iter().flatten() {
                    match piece {
                        Live::Reasoning(piece) => reasoning += &piece,
                        Live::Text(piece) => text += &piece,
                        other => panic!("{other:?}"),
                    }
                }
                assert_eq!((reasoning.as_str(), text.as_str()), expected, "width {width}");
            }
        }
    }
}
