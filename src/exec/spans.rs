//! Where each command stands in a script. The parser's own answer leaves out redirections.

use std::ops::Range;

use brush_parser::ast::{Command, CommandPrefixOrSuffixItem as Item, SourceLocation};
use brush_parser::{ParserOptions, SourceSpan, Token, uncached_tokenize_str};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Word,
    /// A word that may be a file descriptor.
    Number,
    Redirection,
    Opening,
    Closing,
    /// Such as `|`, `&&`, `;` and a line's end.
    Separator,
}

pub struct Spans {
    /// The byte at which each character starts, and the script's length.
    offsets: Vec<usize>,
    /// In the script's order.
    tokens: Vec<(Range<usize>, Kind)>,
}

impl Spans {
    pub fn of(script: &str) -> Option<Self> {
        let offsets = script.char_indices().map(|(at, _)| at).chain([script.len()]).collect();
        let mut spans = Self { offsets, tokens: Vec::new() };
        let options = ParserOptions::default().tokenizer_options();
        for token in uncached_tokenize_str(script, &options).ok()? {
            let kind = match (&token, token.to_str()) {
                (Token::Word(..), word) if word.parse::<u8>().is_ok() => Kind::Number,
                (Token::Word(..), _) => Kind::Word,
                (_, "(") => Kind::Opening,
                (_, ")") => Kind::Closing,
                (_, operator) if operator.contains(['<', '>']) => Kind::Redirection,
                _ => Kind::Separator,
            };
            spans.tokens.push((spans.bytes(token.location()), kind));
        }
        // The text of a here-document comes early.
        spans.tokens.sort_by_key(|(span, _)| span.start);
        Some(spans)
    }

    pub fn bytes(&self, span: &SourceSpan) -> Range<usize> {
        let last = self.offsets.len() - 1;
        self.offsets[span.start.index.min(last)]..self.offsets[span.end.index.min(last)]
    }

    pub fn command(&self, command: &Command) -> Option<Range<usize>> {
        let known = match command {
            Command::Simple(simple) => {
                let mut prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0);
                let assignment = prefix.find(|item| matches!(item, Item::AssignmentWord(..)));
                match assignment {
                    Some(assignment) => assignment.location(),
                    None => simple.word_or_name.as_ref()?.location(),
                }
            }
            Command::Compound(compound, _) => compound.location(),
            other => other.location(),
        };
        let known = self.bytes(&known?);
        let first = self.tokens.partition_point(|(span, _)| span.start < known.start);
        let next = self.tokens.partition_point(|(span, _)| span.start < known.end);
        let (first, next) = match command {
            Command::Simple(_) => (self.before_redirections(first), self.after_words(next)),
            _ => (first, self.after_redirections(next)),
        };
        Some(self.tokens.get(first)?.0.start..self.tokens.get(next.checked_sub(1)?)?.0.end)
    }

    fn kind(&self, at: usize) -> Option<Kind> {
        Some(self.tokens.get(at)?.1)
    }

    fn before_redirections(&self, mut first: usize) -> usize {
        while first >= 2
            && self.kind(first - 2) == Some(Kind::Redirection)
            && matches!(self.kind(first - 1), Some(Kind::Word | Kind::Number))
        {
            first -= 2;
            if first > 0 && self.kind(first - 1) == Some(Kind::Number) {
                first -= 1;
            }
        }
        first
    }

    fn after_words(&self, mut next: usize) -> usize {
        while !matches!(self.kind(next), None | Some(Kind::Separator | Kind::Closing)) {
            next = self.after_word(next);
        }
        next
    }

    fn after_redirections(&self, mut next: usize) -> usize {
        loop {
            match self.kind(next) {
                Some(Kind::Number | Kind::Redirection) => next += 1,
                Some(Kind::Word | Kind::Opening)
                    if self.kind(next - 1) == Some(Kind::Redirection) =>
                {
                    next = self.after_word(next);
                }
                _ => return next,
            }
        }
    }

    /// Brackets count as one word, as in `<(a | b)`.
    fn after_word(&self, mut next: usize) -> usize {
        let mut depth = 0;
        loop {
            match self.kind(next) {
                Some(Kind::Opening) => depth += 1,
                Some(Kind::Closing) => depth -= 1,
                Some(_) => {}
                None => return next,
            }
            next += 1;
            if depth <= 0 {
                return next;
            }
        }
    }
}
