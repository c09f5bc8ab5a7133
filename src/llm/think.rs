//! Separates a leading `<think>` block from the answer, wherever the stream splits the tags.

use std::mem;

use crate::protocol::Live;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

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

fn some(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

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
