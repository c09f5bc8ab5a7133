//! Makes a step's `run` or `check` fail when any of its lines fails, or any command of a pipeline.
//!
//! Bash's options come close, and are wrong in both directions. `set -e` passes over `! command` and
//! `a && b`. `set -o pipefail` fails `seq 1000000 | head -1`, and makes `! pytest | grep FAILED` pass.
//! So calls of the functions in `assets/strict.bash` are put in around such lines and pipelines. Text
//! is only ever added, and the script's own stays as it was written.

use std::ops::Range;
use std::sync::LazyLock;

use brush_parser::ParserOptions;
use brush_parser::ast::{
    AndOr, AndOrList, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound,
    CompoundList, CompoundListItem, Pipeline, SeparatorOperator,
};
use brush_parser::word::{self, WordPiece, WordPieceWithSource};

use super::spans::Spans;
use super::syntax::{base_name, on_large_stack, parse_program};
use crate::protocol::text;

/// They may end before their input does.
const EARLY_READERS: [&str; 7] = ["head", "grep", "egrep", "rg", "sed", "awk", "gawk"];
/// After `&&`, these make a guard of what stands before it.
const JUMPS: [&str; 4] = ["break", "continue", "exit", "return"];
const NAME_CHARS: usize = 200;

static BASH_START: LazyLock<String> = LazyLock::new(|| {
    let lines = include_str!("../../assets/strict.bash").lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect::<Vec<_>>().join(" ")
});
/// Another shell tells only the last status of a pipeline.
const SH_START: &str = r#"_reyn_line() { return $?; }; _reyn_pipeline() { echo "a pipeline in run or check needs bash; install it" >&2; exit 127; }; set -e;"#;

/// The script to run in place of `script`, with bash or else with `sh`. Blocks.
pub fn strict(script: &str, has_bash: bool) -> String {
    let start = if has_bash { &BASH_START } else { SH_START };
    let rewritten = on_large_stack(|| rewrite(script).filter(|new| new == script || is_sound(new)));
    match rewritten.flatten() {
        Some(rewritten) => format!("{start} {rewritten}"),
        // It is too long or too odd for the parser, so the shell's own options have to do.
        None => format!("{start} set -o pipefail; {script}"),
    }
}

fn is_sound(rewritten: &str) -> bool {
    let mut parser = brush_parser::Parser::new(rewritten.as_bytes(), &ParserOptions::default());
    parser.parse_program().is_ok()
}

/// What to put in, and at which byte.
type Additions = Vec<(usize, String)>;

fn additions_to(script: &str) -> Option<Additions> {
    let program = parse_program(script)?;
    let spans = Spans::of(script)?;
    let mut rewriter = Rewriter { script, spans, additions: Vec::new(), functions: Vec::new() };
    let lists = program.complete_commands.iter();
    rewriter.lines(&lists.flat_map(|list| &list.0).collect::<Vec<_>>())?;
    Some(rewriter.additions)
}

fn rewrite(script: &str) -> Option<String> {
    let mut additions = additions_to(script)?;
    // Of two at one place, the one that was made first stays first.
    additions.sort_by_key(|(at, _)| *at);
    let (mut rewritten, mut copied) = (String::new(), 0);
    for (at, addition) in additions {
        rewritten.push_str(&script[copied..at]);
        rewritten.push_str(&addition);
        copied = at;
    }
    Some(rewritten + &script[copied..])
}

/// Each method gives `None` if it cannot tell where a command stands.
struct Rewriter<'a> {
    script: &'a str,
    spans: Spans,
    additions: Additions,
    /// Those that the script has defined so far.
    functions: Vec<String>,
}

impl Rewriter<'_> {
    fn add(&mut self, at: usize, addition: impl Into<String>) {
        self.additions.push((at, addition.into()));
    }

    /// This part of the script as an error names it, in quotes.
    fn name(&self, span: Range<usize>) -> String {
        shell_words::quote(&text::one_line(&self.script[span], NAME_CHARS)).into_owned()
    }

    fn body(&mut self, list: &CompoundList) -> Option<()> {
        self.lines(&list.0.iter().collect::<Vec<_>>())
    }

    fn lines(&mut self, lines: &[&CompoundListItem]) -> Option<()> {
        let reads_statuses = |line: &&CompoundListItem| line.to_string().contains("PIPESTATUS");
        for (at, line) in lines.iter().enumerate() {
            let CompoundListItem(list, separator) = line;
            // An author who reads each status deals with them, and a call would replace them.
            let is_handled = list.iter().any(|(_, pipeline)| pipeline.seq.len() > 1)
                && (list.additional.iter().any(|more| more.to_string().contains("PIPESTATUS"))
                    || lines.get(at + 1).is_some_and(reads_statuses));
            if !is_handled && matches!(separator, SeparatorOperator::Sequence) {
                self.line(list)?;
            }
        }
        Some(())
    }

    fn line(&mut self, list: &AndOrList) -> Option<()> {
        let is_guard = matches!(list.additional.last(), Some(AndOr::And(last)) if jumps(last));
        for (_, pipeline) in list {
            self.pipeline(pipeline, is_guard || pipeline.bang)?;
        }
        let (_, last) = list.iter().last()?;
        let is_passed_over = last.bang
            || list.additional.iter().any(|more| matches!(more, AndOr::And(_)))
            // Bash 3.2 passes over these too.
            || matches!(
                last.seq[..],
                [Command::ExtendedTest(..)
                    | Command::Compound(Compound::Subshell(_) | Compound::Arithmetic(_), _)]
            );
        if is_passed_over && !is_guard {
            let start = self.spans.command(list.first.seq.first()?)?.start;
            let end = self.spans.command(last.seq.last()?)?.end;
            let start = if list.first.bang { self.script[..start].rfind('!')? } else { start };
            if !self.is_meant_to_go_on(list, end) {
                self.add(end, format!("; _reyn_line {}", self.name(start..end)));
            }
        }
        Some(())
    }

    /// In the middle of a line, `[ test ] && a; b` is a short `if`, and `a && b; true` says as much.
    fn is_meant_to_go_on(&self, list: &AndOrList, end: usize) -> bool {
        let rest = self.script[end..].lines().next().unwrap_or_default().trim_start();
        let next = rest.strip_prefix(';').and_then(|rest| rest.split_whitespace().next());
        let is_test = match &list.first.seq[..] {
            [Command::ExtendedTest(..) | Command::Compound(Compound::Arithmetic(_), _)] => true,
            [only] => matches!(program_of(only), Some("[" | "test")),
            _ => false,
        };
        match next {
            Some("true" | ":") => true,
            Some(next) => is_test && list.additional.len() == 1 && !next.starts_with('#'),
            None => false,
        }
    }

    fn condition(&mut self, condition: &CompoundList) -> Option<()> {
        for CompoundListItem(list, _) in &condition.0 {
            for (_, pipeline) in list {
                self.pipeline(pipeline, true)?;
            }
        }
        Some(())
    }

    fn pipeline(&mut self, pipeline: &Pipeline, is_condition: bool) -> Option<()> {
        if let [only] = &pipeline.seq[..] {
            return self.command(only);
        }
        let spans = pipeline.seq.iter().map(|command| self.spans.command(command));
        let spans = spans.collect::<Option<Vec<_>>>()?;
        let names: Vec<_> = spans.iter().map(|span| self.name(span.clone())).collect();
        let drained = self.drained_readers(pipeline);
        // A drained reader's status is no failure until it has been read.
        let tolerance = if drained > 0 { "! " } else { "" };
        let opening = format!("{{ _reyn_pipeline {drained} {} && :; {tolerance}", names.join(" "));
        self.add(spans.first()?.start, opening);
        for (at, (command, span)) in pipeline.seq.iter().zip(&spans).enumerate() {
            let is_drained = (1..=drained).contains(&at);
            if is_drained {
                self.add(span.start, "{ ");
            }
            self.command(command)?;
            if is_drained {
                self.add(span.end, "; _reyn_drain; }");
            }
        }
        let verdict = if is_condition { "_reyn_decided" } else { "_reyn_piped" };
        self.add(spans.last()?.end, format!("; {verdict}; }}"));
        Some(())
    }

    /// How many of the commands after the first are to be drained. None if one has lines of its own,
    /// as the `!` before them would let those fail.
    fn drained_readers(&self, pipeline: &Pipeline) -> usize {
        let mut drained = 0;
        for (at, command) in pipeline.seq.iter().enumerate() {
            match program_of(command) {
                Some(name) if self.functions.iter().any(|own| own == name) => return 0,
                Some(name) if EARLY_READERS.contains(&base_name(name)) => drained = at,
                Some(_) => {}
                None => return 0,
            }
        }
        drained
    }

    fn command(&mut self, command: &Command) -> Option<()> {
        match command {
            Command::Simple(simple) if simple.word_or_name.is_none() => {
                for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
                    if let Item::AssignmentWord(assignment, _) = item {
                        let span = self.spans.bytes(&assignment.loc);
                        let source = &self.script[span.clone()];
                        let pieces = word::parse(source, &ParserOptions::default()).ok()?;
                        self.assigned(span.start, &pieces)?;
                    }
                }
                Some(())
            }
            Command::Compound(compound, _) => self.compound(compound),
            Command::Function(function) => {
                self.functions.push(function.fname.value.clone());
                // Another shell that is given the function would lack those that it then calls.
                let mut ways = ["export -f", "declare -f", "typeset -f"].into_iter();
                if ways.any(|way| self.script.contains(way)) {
                    return Some(());
                }
                self.compound(&function.body.0)
            }
            Command::Simple(_) | Command::ExtendedTest(..) => Some(()),
        }
    }

    /// The status of `name=$(…)` is the line's. That of a substitution in an argument is not, and one
    /// that ended early would only give the command less than it expects.
    fn assigned(&mut self, offset: usize, pieces: &[WordPieceWithSource]) -> Option<()> {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            match piece {
                WordPiece::DoubleQuotedSequence(inner) => self.assigned(offset, inner)?,
                WordPiece::CommandSubstitution(_) => {
                    let start = offset + start_index + "$(".len();
                    let inner = self.script.get(start..offset + end_index - ")".len())?;
                    if inner.contains("<<") {
                        // Bash 5.2 loses a `;` that follows a here-document in here.
                        self.add(start, " : _reyn; set -eo pipefail; ");
                    } else if !inner.trim_start().starts_with('<') || inner.contains('|') {
                        // That is all but `$(<file)`, which works only as it stands.
                        self.add(start, " : _reyn; set -e; ");
                        let additions = additions_to(inner)?.into_iter();
                        self.additions.extend(additions.map(|(at, text)| (start + at, text)));
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    fn compound(&mut self, compound: &Compound) -> Option<()> {
        match compound {
            Compound::BraceGroup(group) => self.body(&group.list),
            Compound::Subshell(subshell) => self.body(&subshell.list),
            Compound::ForClause(clause) => self.body(&clause.body.list),
            Compound::ArithmeticForClause(clause) => self.body(&clause.body.list),
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.condition(&clause.0)?;
                self.body(&clause.1.list)
            }
            Compound::IfClause(clause) => {
                self.condition(&clause.condition)?;
                self.body(&clause.then)?;
                for other in clause.elses.iter().flatten() {
                    if let Some(condition) = &other.condition {
                        self.condition(condition)?;
                    }
                    self.body(&other.body)?;
                }
                Some(())
            }
            Compound::CaseClause(clause) => {
                for list in clause.cases.iter().filter_map(|case| case.cmd.as_ref()) {
                    self.body(list)?;
                }
                Some(())
            }
            Compound::Arithmetic(_) | Compound::Coprocess(_) => Some(()),
        }
    }
}

fn program_of(command: &Command) -> Option<&str> {
    let Command::Simple(simple) = command else { return None };
    Some(&simple.word_or_name.as_ref()?.value)
}

/// Whether it is `exit` or its like, or a group that ends in one.
fn jumps(pipeline: &Pipeline) -> bool {
    match &pipeline.seq[..] {
        [Command::Compound(Compound::BraceGroup(group), _)] => {
            group.list.0.last().is_some_and(|last| jumps(&last.0.first))
        }
        [only] => program_of(only).is_some_and(|name| JUMPS.contains(&name)),
        _ => false,
    }
}
