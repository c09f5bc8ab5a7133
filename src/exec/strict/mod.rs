//! Makes a step's `run` or `check` fail when any of its lines fails, or any command of a pipeline.
//!
//! Bash's options come close, and are wrong in both directions. `set -e` passes over `! command` and
//! `a && b`, and over all lines inside that `a`. `set -o pipefail` fails `seq 1000000 | head -1`, and makes `! pytest | grep FAILED` pass.
//! So calls of the functions in `assets/strict.bash` are put in around such lines and pipelines. Text
//! is only ever added, and the script's own stays as it was written.

mod programs;
mod substitutions;

use std::ops::Range;
use std::sync::LazyLock;

use brush_parser::ParserOptions;
use brush_parser::ast::{
    AndOr, AndOrList, Command, CompoundCommand as Compound, CompoundList, CompoundListItem,
    Pipeline, SeparatorOperator,
};

use self::programs::{
    arguments_of, asks, gives_up, highest_no, is_test, jumps, program_of, reads_early, sole_program,
};
use super::spans::Spans;
use super::syntax::{on_large_stack, parse_program};
use crate::protocol::text;

const NAME_CHARS: usize = 200;

static BASH_START: LazyLock<String> = LazyLock::new(|| {
    let lines = include_str!("../../../assets/strict.bash").lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect::<Vec<_>>().join(" ")
});
/// Another shell tells only the last status of a pipeline.
const SH_START: &str = r#"_reyn_line() { return $?; }; _reyn_then() { return $?; }; _reyn_pipeline() { echo "a pipeline in run or check needs bash; install it" >&2; exit 127; }; set -e;"#;

/// The script to run in place of `script`, with bash or else with `sh`. Blocks.
pub fn strict(script: &str, has_bash: bool, is_check: bool) -> String {
    let start = if has_bash { &BASH_START } else { SH_START };
    let setting =
        Setting { is_check, may_find_nothing: false, extent: Extent::of(script, has_bash) };
    let rewritten =
        on_large_stack(|| rewrite(script, setting).filter(|new| new == script || is_sound(new)));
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

/// What holds for the lines that are being rewritten.
#[derive(Clone, Copy)]
struct Setting {
    is_check: bool,
    /// Only their output is used, so it is no failure if `grep` finds nothing.
    may_find_nothing: bool,
    extent: Extent,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// The shell is not bash.
    Portable,
    /// The author deals with failures here, so none may end the shell on the spot.
    Excused,
    Full,
}

impl Extent {
    fn of(script: &str, has_bash: bool) -> Self {
        if !has_bash {
            Self::Portable
        } else if script.contains("set +e") || script.contains("set +o errexit") {
            Self::Excused
        } else {
            Self::Full
        }
    }
}

impl Setting {
    fn stops_early(self) -> bool {
        self.extent == Extent::Full
    }
}

/// What a pipeline's status is wanted for.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Each of its commands has to succeed.
    Work,
    /// Its last command decides.
    Condition,
    /// It may say no, but an error is no answer.
    Question,
}

/// What to put in, and at which byte.
type Additions = Vec<(usize, String)>;

fn additions_to(script: &str, setting: Setting, functions: Vec<String>) -> Option<Additions> {
    let program = parse_program(script)?;
    let spans = Spans::of(script)?;
    let mut rewriter = Rewriter { script, spans, additions: Vec::new(), functions, setting };
    let lists = program.complete_commands.iter();
    rewriter.lines(&lists.flat_map(|list| &list.0).collect::<Vec<_>>())?;
    Some(rewriter.additions)
}

fn rewrite(script: &str, setting: Setting) -> Option<String> {
    let mut additions = additions_to(script, setting, Vec::new())?;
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
    setting: Setting,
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
            if is_handled {
                continue;
            }
            if matches!(separator, SeparatorOperator::Async) {
                self.background(list)?;
                continue;
            }
            self.line(list)?;
            // Left of `||` and in a condition bash goes on, which would be in the wrong folder.
            if matches!(sole_program(&list.first), Some("cd" | "pushd"))
                && list.additional.is_empty()
                && self.setting.extent != Extent::Portable
                && lines.get(at + 1).is_some_and(|next| !next.to_string().contains("$?"))
            {
                let span = self.span(list)?;
                self.add(span.end, format!("; _reyn_entered {} \"$_\"", self.name(span)));
            }
        }
        Some(())
    }

    fn span(&self, list: &AndOrList) -> Option<Range<usize>> {
        let start = self.spans.command(list.first.seq.first()?)?.start;
        let start = if list.first.bang { self.script[..start].rfind('!')? } else { start };
        Some(start..self.end(list.iter().last()?.1)?)
    }

    fn end(&self, pipeline: &Pipeline) -> Option<usize> {
        Some(self.spans.command(pipeline.seq.last()?)?.end)
    }

    fn line(&mut self, list: &AndOrList) -> Option<()> {
        let pipelines: Vec<_> = list.iter().map(|(_, pipeline)| pipeline).collect();
        let last = *pipelines.last()?;
        let is_guard = matches!(list.additional.last(), Some(AndOr::And(last)) if jumps(last));
        let is_passed_over = last.bang
            || list.additional.iter().any(|more| matches!(more, AndOr::And(_)))
            // Bash 3.2 passes over these too.
            || matches!(
                last.seq[..],
                [Command::ExtendedTest(..)
                    | Command::Compound(Compound::Subshell(_) | Compound::Arithmetic(_), _)]
            );
        let goes_on = is_guard || (is_passed_over && self.is_meant_to_go_on(list, self.end(last)?));
        let is_search = self.setting.may_find_nothing && pipelines.iter().any(|own| asks(own));
        for (at, pipeline) in pipelines.iter().enumerate() {
            let rest = &list.additional[at..];
            let has_fallback = rest.iter().any(|more| matches!(more, AndOr::Or(_)));
            let is_excused = (goes_on && (!rest.is_empty() || pipeline.bang))
                || (has_fallback && !gives_up(last));
            let may_say_no = pipeline.bang || (is_search && asks(pipeline));
            let role = if may_say_no && !is_excused && self.setting.stops_early() {
                Role::Question
            } else if is_guard || pipeline.bang {
                Role::Condition
            } else {
                Role::Work
            };
            self.pipeline(pipeline, role, is_excused)?;
            // Bash heeds no failure inside what stands before `&&` or `||`, so that is set apart.
            let only_exits = matches!(rest, [AndOr::Or(own)] if sole_program(own) == Some("exit") && gives_up(own));
            let must_succeed = !has_fallback || (only_exits && self.has_lines(pipeline));
            if must_succeed && !rest.is_empty() && !goes_on && !is_search {
                self.add(self.end(pipeline)?, "; _reyn_then \"${_-}\"");
            }
        }
        if is_search && !is_guard {
            let span = self.span(list)?;
            self.add(span.end, format!(" || _reyn_none {}", self.name(span)));
        } else if is_passed_over && !goes_on {
            let span = self.span(list)?;
            self.add(span.end, format!("; _reyn_line {}", self.name(span)));
        }
        Some(())
    }

    /// A line that ends in `&`. Its status counts only if it is waited for.
    fn background(&mut self, list: &AndOrList) -> Option<()> {
        let span = self.span(list)?;
        let is_awaited = self.script.contains("wait") && self.setting.extent != Extent::Portable;
        match &list.first.seq[..] {
            // Where it can, `$!` stays the program itself, for `kill`.
            [only] if list.additional.is_empty() => self.command(only)?,
            _ if list.additional.is_empty() && !is_awaited => {}
            _ if list.first.timed.is_some() => {}
            _ => {
                self.add(span.start, "{ ");
                self.line(list)?;
                self.add(span.end, "; }");
            }
        }
        // A script that ends its jobs, or waits for single ones, deals with how they end.
        let signs = ["kill", "wait $", "wait \"", "wait -", "wait %"];
        if is_awaited && !signs.iter().any(|sign| self.script.contains(sign)) {
            let after = span.end + self.script[span.end..].find('&')? + 1;
            self.add(after, format!(" _reyn_job {};", self.name(span)));
        }
        Some(())
    }

    /// `a && b; true` says as much. In the middle of a `run`'s line, `[ test ] && a; b` is a short
    /// `if`, unless `a` is one more question.
    fn is_meant_to_go_on(&self, list: &AndOrList, end: usize) -> bool {
        let rest = self.script[end..].lines().next().unwrap_or_default().trim_start();
        let next = rest.strip_prefix(';').and_then(|rest| rest.split_whitespace().next());
        let is_short_if = match (&list.first.seq[..], &list.additional[..]) {
            ([test], [AndOr::And(action)]) => {
                let is_quiet =
                    |own| is_test(own) || arguments_of(own).iter().any(|it| it.starts_with("-q"));
                let is_question = action.bang || (asks(action) && action.seq.iter().any(is_quiet));
                is_test(test) && !is_question && !self.setting.is_check
            }
            _ => false,
        };
        match next {
            Some("true" | ":") => true,
            Some(next) => is_short_if && !next.starts_with('#'),
            None => false,
        }
    }

    fn condition(&mut self, condition: &CompoundList) -> Option<()> {
        for CompoundListItem(list, _) in &condition.0 {
            for (_, pipeline) in list {
                self.pipeline(pipeline, Role::Condition, true)?;
            }
        }
        Some(())
    }

    fn pipeline(&mut self, pipeline: &Pipeline, role: Role, is_excused: bool) -> Option<()> {
        let outer = self.setting;
        if is_excused && outer.stops_early() {
            self.setting.extent = Extent::Excused;
        }
        let done = match &pipeline.seq[..] {
            [only @ Command::Simple(_)] if role == Role::Question => self.question(only),
            [only] => self.command(only),
            _ => self.piped(pipeline, role),
        };
        self.setting = outer;
        done
    }

    fn question(&mut self, command: &Command) -> Option<()> {
        let span = self.spans.command(command)?;
        self.add(span.start, "{ ");
        self.command(command)?;
        let highest = highest_no(command).unwrap_or(u8::MAX);
        self.add(span.end, format!("; _reyn_asked {highest} {}; }}", self.name(span)));
        Some(())
    }

    fn piped(&mut self, pipeline: &Pipeline, role: Role) -> Option<()> {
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
        let verdict = match role {
            Role::Work => "_reyn_piped".to_owned(),
            Role::Condition => "_reyn_decided".to_owned(),
            Role::Question => {
                let mut words = vec!["_reyn_asked".to_owned()];
                for (at, (command, name)) in pipeline.seq.iter().zip(&names).enumerate() {
                    let decides = pipeline.bang && at + 1 == names.len();
                    let otherwise = if decides { u8::MAX } else { 0 };
                    words.push(format!("{} {name}", highest_no(command).unwrap_or(otherwise)));
                }
                words.join(" ")
            }
        };
        self.add(spans.last()?.end, format!("; {verdict}; }}"));
        Some(())
    }

    /// How many of the commands after the first are to be drained. None if one has lines of its own,
    /// as the `!` before them would let those fail.
    fn drained_readers(&self, pipeline: &Pipeline) -> usize {
        if self.has_lines(pipeline) {
            return 0;
        }
        pipeline.seq.iter().rposition(|own| program_of(own).is_some_and(reads_early)).unwrap_or(0)
    }

    fn has_lines(&self, pipeline: &Pipeline) -> bool {
        let is_function = |name| self.functions.iter().any(|own| own == name);
        pipeline.seq.iter().any(|command| program_of(command).is_none_or(is_function))
    }

    fn command(&mut self, command: &Command) -> Option<()> {
        let closing = self.substitutions(command)?;
        self.within(command)?;
        self.additions.extend(closing);
        Some(())
    }

    fn within(&mut self, command: &Command) -> Option<()> {
        match command {
            Command::Simple(_) if program_of(command) == Some("wait") => {
                if arguments_of(command).is_empty() && self.setting.extent != Extent::Portable {
                    let span = self.spans.command(command)?;
                    if self.script[span.start..].starts_with("wait") {
                        self.add(span.start, "_reyn_");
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
