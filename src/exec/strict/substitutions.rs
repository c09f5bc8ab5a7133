//! `$(…)`, backquotes and `<(…)`, whose status a shell drops unless it is assigned.

use std::ops::Range;

use brush_parser::ParserOptions;
use brush_parser::ast::{
    Command, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, IoFileRedirectTarget,
    IoRedirect, ProcessSubstitutionKind, SubshellCommand, Word,
};
use brush_parser::word::{self, WordPiece, WordPieceWithSource};

use super::programs::hides_errors;
use super::{Additions, OnFailure, Rewriter, Setting, additions_to};
use crate::syntax::ParsedLine;

/// Follows a substitution in its word. It is empty, or else ends the shell before the command runs.
const STOP: &str =
    "${_reyn_fine[$?]-${_reyn_retrying-${command_substitution?failed, so its line was not run}}}";

/// The same for `$(a 2>&1)`, whose failure is expected, but not that `a` cannot be started.
const STOP_IF_UNSTARTED: &str =
    "${_reyn_unstarted[$?]+${command_substitution?names a program that could not be started}}";

/// The places in a command that may run other commands.
#[derive(Default)]
struct Parts<'a> {
    words: Vec<Range<usize>>,
    documents: Vec<Range<usize>>,
    feeders: Vec<&'a SubshellCommand>,
}

impl Rewriter<'_> {
    /// Gives what has to follow the command.
    pub(super) fn substitutions(
        &mut self,
        command: &Command,
        on_failure: &OnFailure,
    ) -> Option<Additions> {
        let parts = self.parts(command);
        let mut found = Vec::new();
        for span in parts.words {
            self.find(span, word::parse, &mut found);
        }
        // The status of `name=$(…)` is the line's.
        if matches!(command, Command::Simple(simple) if simple.word_or_name.is_none())
            && let Some(last) = found.pop()
        {
            self.assigned(last)?;
        }
        if !self.setting.stops_early() {
            return Some(Vec::new());
        }
        for span in parts.documents {
            self.find(span, word::parse_heredoc, &mut found);
        }
        for inner in found {
            self.argument(inner, on_failure);
        }
        Some(self.feed(command, &parts.feeders, on_failure).into_iter().collect())
    }

    fn parts<'a>(&self, command: &'a Command) -> Parts<'a> {
        let mut parts = Parts::default();
        let mut redirects = Vec::new();
        match command {
            Command::Simple(simple) => {
                let prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0);
                parts.words.extend(simple.word_or_name.iter().filter_map(|name| self.place(name)));
                for item in prefix.chain(simple.suffix.iter().flat_map(|suffix| &suffix.0)) {
                    match item {
                        Item::Word(word) => parts.words.extend(self.place(word)),
                        Item::AssignmentWord(assignment, _) => {
                            parts.words.push(self.spans.bytes(&assignment.loc));
                        }
                        Item::IoRedirect(redirect) => redirects.push(redirect),
                        Item::ProcessSubstitution(ProcessSubstitutionKind::Read, feeder) => {
                            parts.feeders.push(feeder);
                        }
                        Item::ProcessSubstitution(..) => {}
                    }
                }
            }
            Command::Compound(compound, own) => {
                redirects.extend(own.iter().flat_map(|list| &list.0));
                if let Compound::ForClause(clause) = compound {
                    let values = clause.values.iter().flatten();
                    parts.words.extend(values.filter_map(|value| self.place(value)));
                } else if let Compound::CaseClause(clause) = compound {
                    parts.words.extend(self.place(&clause.value));
                } else if let Compound::Arithmetic(sum) = compound {
                    parts.words.push(self.spans.bytes(&sum.loc));
                }
            }
            Command::ExtendedTest(test, _) => parts.words.push(self.spans.bytes(&test.loc)),
            Command::Function(_) => {}
        }
        for redirect in redirects {
            match redirect {
                IoRedirect::File(_, _, IoFileRedirectTarget::Filename(word))
                | IoRedirect::HereString(_, word)
                | IoRedirect::OutputAndError(word, _) => parts.words.extend(self.place(word)),
                IoRedirect::File(
                    _,
                    _,
                    IoFileRedirectTarget::ProcessSubstitution(
                        ProcessSubstitutionKind::Read,
                        feeder,
                    ),
                ) => parts.feeders.push(feeder),
                IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                    parts.documents.extend(self.place(&here.doc));
                }
                _ => {}
            }
        }
        parts
    }

    /// Where the word stands, if the script has it just so.
    pub(super) fn place(&self, word: &Word) -> Option<Range<usize>> {
        let start = self.spans.bytes(word.loc.as_ref()?).start;
        self.script[start..].starts_with(&word.value).then_some(start..start + word.value.len())
    }

    /// Adds the inside of each substitution in this part of the script.
    fn find<E>(
        &self,
        span: Range<usize>,
        parse: fn(&str, &ParserOptions) -> Result<Vec<WordPieceWithSource>, E>,
        found: &mut Vec<Range<usize>>,
    ) {
        let source = &self.script[span.clone()];
        if (source.contains("$(") || source.contains('`'))
            && let Ok(pieces) = parse(source, &ParserOptions::default())
        {
            collect(self.script, span.start, &pieces, found);
        }
    }

    /// Whether calls can be put in. Bash 5.2 loses a `;` that follows a here-document in here, and
    /// backquotes take some backslashes out.
    fn is_plain(&self, inner: &Range<usize>) -> bool {
        let source = &self.script[inner.clone()];
        let has_escapes = ["\\\\", "\\$", "\\`", "\\\""].iter().any(|own| source.contains(own));
        let is_backquoted = self.script[inner.end..].starts_with('`');
        !(source.replace("<<<", "").contains("<<") || is_backquoted && has_escapes)
    }

    fn assigned(&mut self, inner: Range<usize>) -> Option<()> {
        if self.is_plain(&inner) {
            let opening = self.opening(&inner, self.setting, "");
            return self.inside(inner, self.setting, opening);
        }
        self.add(inner.start, " : _reyn; set -eo pipefail; ");
        Some(())
    }

    fn argument(&mut self, inner: Range<usize>, on_failure: &OnFailure) {
        if !self.is_plain(&inner) {
            return;
        }
        let setting = Setting { may_find_nothing: true, ..self.setting };
        let source = &self.script[inner.clone()];
        let (setting, stop) = if !expects_failure(source) && !matches!(on_failure, OnFailure::GoOn)
        {
            (setting, STOP)
        } else if !hides_errors(&ParsedLine::of_text(source)) {
            (Setting { has_errexit: false, ..setting }, STOP_IF_UNSTARTED)
        } else {
            return;
        };
        let note = match on_failure {
            OnFailure::Note(file) => format!("\"${file}\""),
            _ => String::new(),
        };
        let opening = self.opening(&inner, setting, &note);
        if self.inside(inner.clone(), setting, opening).is_some() {
            self.add(inner.end + 1, stop);
        }
    }

    /// `note` is a word for the file in which a failure is noted, or empty.
    fn opening(&self, inner: &Range<usize>, setting: Setting, note: &str) -> String {
        let name = self.name(inner.clone());
        match (setting.has_errexit, setting.may_find_nothing) {
            (true, true) => format!(" _reyn_argument {name} {note}; set -e; "),
            (true, false) => " : _reyn; set -e; ".to_owned(),
            (false, _) if note.is_empty() => " ".to_owned(),
            (false, _) => format!(" _reyn_must_start {name} {note} && :; "),
        }
    }

    fn inside(&mut self, inner: Range<usize>, setting: Setting, opening: String) -> Option<()> {
        let source = &self.script[inner.clone()];
        // `$(<file)` works only as it stands.
        if !source.trim_start().starts_with('<') || source.contains('|') {
            let additions = additions_to(source, setting, self.functions.clone())?;
            self.add(inner.start, opening);
            self.additions.extend(additions.into_iter().map(|(at, text)| (inner.start + at, text)));
        }
        Some(())
    }

    /// A `<(…)` runs beside its reader, so it leaves its failure in a file for afterwards.
    fn feed(
        &mut self,
        command: &Command,
        feeders: &[&SubshellCommand],
        on_failure: &OnFailure,
    ) -> Option<(usize, String)> {
        let mut insides = Vec::new();
        for feeder in feeders {
            let span = self.spans.bytes(&feeder.loc);
            let inner = span.start + 1..span.end.checked_sub(1)?;
            if self.script[span.start..].starts_with('(')
                && self.is_plain(&inner)
                && !expects_failure(&self.script[inner.clone()])
            {
                insides.push((inner, &feeder.list));
            }
        }
        if insides.is_empty() {
            return None;
        }
        let span = self.spans.command(command)?;
        let (file, closing) = match on_failure {
            OnFailure::GoOn => return None,
            OnFailure::Note(file) => (file.clone(), None),
            OnFailure::Stop => {
                let file = format!("_reyn_feed{}", span.start);
                self.add(span.start, format!("{{ _reyn_watch {file} && :; "));
                let closing = format!("; _reyn_fed \"${file}\"; }}");
                (file, Some((span.end, closing)))
            }
        };
        let outer = self.setting;
        self.setting.may_find_nothing = true;
        for (inner, list) in insides {
            let name = self.name(inner.clone());
            self.add(inner.start, format!(" _reyn_feeds \"${file}\" {name}; "));
            let count = self.additions.len();
            if self.body(list).is_none() {
                self.additions.truncate(count);
            }
        }
        self.setting = outer;
        closing
    }
}

fn collect(
    script: &str,
    offset: usize,
    pieces: &[WordPieceWithSource],
    found: &mut Vec<Range<usize>>,
) {
    for WordPieceWithSource { piece, start_index, end_index } in pieces {
        let opening = match piece {
            WordPiece::CommandSubstitution(_) => "$(",
            WordPiece::BackquotedCommandSubstitution(_) => "`",
            WordPiece::DoubleQuotedSequence(inner) => {
                collect(script, offset, inner, found);
                continue;
            }
            // As in `${a:-$(b)}` and `$(($(a) + 1))`.
            WordPiece::ParameterExpansion(_) | WordPiece::ArithmeticExpression(_) => {
                let inside = offset + start_index + 1;
                let source = script.get(inside..offset + end_index).unwrap_or_default();
                if let Ok(inner) = word::parse(source, &ParserOptions::default()) {
                    collect(script, inside, &inner, found);
                }
                continue;
            }
            _ => continue,
        };
        found.push(offset + start_index + opening.len()..offset + end_index - 1);
    }
}

/// An author who hides the errors, or reads them or the status, has reckoned with a failure.
fn expects_failure(source: &str) -> bool {
    let line = ParsedLine::of_text(source);
    line.redirects_errors() || hides_errors(&line) || line.expands("?")
}
