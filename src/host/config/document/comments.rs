//! Finds text that YAML has taken for a comment, as in `description: Summarise ticket #123`.

use super::{ConfigError, Node, Value};
use reyn_protocol::text::one_line;

impl Node {
    /// A warning for each text that seems to go on behind a `#`. `source` is what it was read from.
    pub fn cut_texts(&self, source: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        if source.contains(" #") {
            self.find_cut_texts("", &source.lines().collect::<Vec<_>>(), &mut warnings);
        }
        warnings.into_iter().map(|warning| warning.0).collect()
    }

    fn find_cut_texts(&self, key: &str, lines: &[&str], warnings: &mut Vec<ConfigError>) {
        match &self.value {
            Value::Map(entries) => {
                for (key, node) in entries {
                    node.find_cut_texts(key, lines, warnings);
                }
            }
            Value::List(entries) => {
                for node in entries {
                    node.find_cut_texts(key, lines, warnings);
                }
            }
            Value::Text(text) => {
                let from_here = lines.get(self.place.line.saturating_sub(1)..).unwrap_or_default();
                if let Some(lost) = comment_after(text, from_here).filter(|it| reads_as_text(it)) {
                    let lost = one_line(lost, 60);
                    let message = format!(
                        "YAML takes \"{lost}\" for a comment, so the text ends before it; \
                         put the whole text in quotes to keep that"
                    );
                    warnings.push(self.error(key, message));
                }
            }
            _ => {}
        }
    }
}

/// The comment that follows `text`, which starts on one of the first two `lines` and has no quotes.
fn comment_after<'a>(text: &str, lines: &[&'a str]) -> Option<&'a str> {
    // Each line of the source gives the text at least one word.
    let most_lines = text.split_whitespace().count() + 1;
    for (at, line) in lines.iter().take(most_lines).enumerate() {
        let Some(start) = line.find(" #") else { continue };
        let before = line[..start].trim();
        let is_whole_text = at == 0 && before.ends_with(text);
        let is_last_line = at > 0 && !before.is_empty() && text.ends_with(before);
        return (is_whole_text || is_last_line).then(|| &line[start + 1..]);
    }
    None
}

/// People put a space after the `#` of a comment, and none in `#123` or `#general`.
fn reads_as_text(comment: &str) -> bool {
    match comment.trim_start_matches('#').strip_prefix(' ') {
        Some(words) => words.starts_with("of ") || words.starts_with(|c: char| c.is_ascii_digit()),
        None => comment.trim_end() != "#",
    }
}
