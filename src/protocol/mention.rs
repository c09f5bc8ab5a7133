//! How a message names a file: `@path`, or `@"a path with spaces"`.

pub const SIGNS: [char; 2] = ['@', '＠'];

/// What follows each `@` that is not the middle of an e-mail address, to the end of `text`.
fn openings(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let in_address = |c: char| c.is_ascii_alphanumeric() || "_.+-".contains(c);
    let signs = text.match_indices(SIGNS).filter(move |(at, _)| !text[..*at].ends_with(in_address));
    signs.map(|(at, sign)| &text[at + sign.len()..])
}

pub fn ends_word(c: char) -> bool {
    c.is_whitespace() || SIGNS.contains(&c)
}

/// The words that `message` mentions. An unquoted one may end in punctuation.
pub fn all(message: &str) -> impl Iterator<Item = &str> {
    openings(message).filter_map(|rest| {
        let quoted = rest.strip_prefix('"').and_then(|rest| {
            let end = rest.find(['"', '\n'])?;
            rest[end..].starts_with('"').then_some(&rest[..end])
        });
        quoted.or_else(|| rest.split(ends_word).next()).filter(|word| !word.is_empty())
    })
}

/// The mention that `line` ends in, as far as it has been typed, with its opening quote.
pub fn unfinished(line: &str) -> Option<&str> {
    openings(line).next_back().filter(|rest| match rest.strip_prefix('"') {
        Some(quoted) => !quoted.contains('"'),
        None => !rest.contains(ends_word),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_no_mention_in_a_message_or_while_it_is_typed() {
        let message = "@a.md, me@example.com (@\"b c.md\") を＠d.md @ @\"open";
        assert_eq!(all(message).collect::<Vec<_>>(), ["a.md,", "b c.md", "d.md", "\"open"]);
        let typed = ["see @sr", "see @", "me@ex", "@a.md and", "@a@b"].map(unfinished);
        assert_eq!(typed, [Some("sr"), Some(""), None, None, None]);
        assert_eq!(["@\"my n", "@\"my n.md\""].map(unfinished), [Some("\"my n"), None]);
    }
}
