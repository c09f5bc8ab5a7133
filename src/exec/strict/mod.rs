//! Makes a step's `run` or `check` fail when any of its lines fails, or any command of a pipeline.
//!
//! Bash's options come close, and are wrong in both directions. `set -e` passes over `! command` and
//! `a && b`, and over all lines inside that `a`. `set -o pipefail` fails `seq 1000000 | head -1`, and makes `! pytest | grep FAILED` pass.
//! So calls of the functions in `assets/strict.bash` are put in around such lines and pipelines. Text
//! is only ever added, and the script's own stays as it was written.

mod jobs;
mod loops;
mod preamble;
mod programs;
mod substitutions;

use std::fmt::Write;
use std::ops::Range;

use brush_parser::ParserOptions;
use brush_parser::ast::{
    AndOr, AndOrList, Command, CompoundCommand as Compound, CompoundList, CompoundListItem,
    Pipeline, SeparatorOperator,
};

use self::loops::Loop;
use self::preamble::preamble_for;
use self::programs::{
    INTERPRETERS, arguments_of, asks, exports_function, gives_up, hides_errors, highest_no,
    is_test, jumps, last_argument, program_of, reads_early, search_run_by_find, sets_errexit,
    sole_program,
};
use super::spans::Spans;
use super::syntax::{ParsedLine, on_large_stack, parse_program, substitutes};
use reyn_protocol::text;

const NAME_CHARS: usize = 200;
/// For `_reyn_asked`: no status of this command is an error.
const ANY_STATUS: &str = "any";
/// Goes before a search that `find` runs, whose status is the same for an error and for no match.
/// For its `_reyn`, an error names the substitution as it was written, and not this.
const FINDS_OR_NOT: &str = r#"sh -c '"$@" || [ $? = 1 ]' _reyn "#;

/// Another shell tells only the last status of a pipeline.
const SH_START: &str = r#"_reyn_line() { return $?; }; _reyn_then() { return $?; }; _reyn_pipeline() { echo "a pipeline in run or check needs bash; install it" >&2; exit 127; }; set -e;"#;

/// The script to run in place of `script`, with bash or else with `sh`. Blocks.
pub fn strict(script: &str, has_bash: bool, is_check: bool) -> String {
    let rewritten = on_large_stack(|| {
        let setting = Setting {
            whole: &ParsedLine::of_text(script),
            is_check,
            may_find_nothing: false,
            has_errexit: true,
            in_loop: None,
            extent: if has_bash { Extent::Full } else { Extent::Portable },
        };
        rewrite(script, setting).filter(|new| new == script || is_sound(new))
    });
    // If it is too long or too odd for the parser, the shell's own options have to do.
    let rewritten = rewritten.flatten().unwrap_or_else(|| format!("set -o pipefail; {script}"));
    let start = if has_bash { &preamble_for(&rewritten) } else { SH_START };
    format!("{start} {rewritten}")
}

fn is_sound(rewritten: &str) -> bool {
    let mut parser = brush_parser::Parser::new(rewritten.as_bytes(), &ParserOptions::default());
    parser.parse_program().is_ok()
}

/// What holds for the lines that are being rewritten.
#[derive(Clone, Copy)]
struct Setting<'a> {
    /// All of the script.
    whole: &'a ParsedLine,
    is_check: bool,
    /// Only their output is used, so it is no failure if `grep` finds nothing.
    may_find_nothing: bool,
    /// No `set +e` is in force.
    has_errexit: bool,
    in_loop: Option<Loop>,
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

impl Setting<'_> {
    fn stops_early(self) -> bool {
        self.extent == Extent::Full && self.has_errexit
    }

    fn retries(self) -> bool {
        self.in_loop.is_some_and(|own| own.retries)
    }
}

/// What a pipeline's status is wanted for.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Each of its commands has to succeed.
    Work,
    /// Its last command decides, whatever its status.
    Choice,
    /// Its last command decides, but an error that is not hidden is no answer.
    Condition,
    /// Any of its commands may say no, but an error is no answer.
    Question,
    /// Any failure means "not yet", but for that of a program that cannot be started.
    Retry,
}

/// What becomes of a failure in one of a command's own substitutions.
#[derive(Clone, Default)]
enum OnFailure {
    #[default]
    Stop,
    /// It may stop only a child of the shell, which would pass for a "no". So it is also noted in the
    /// file that this variable names.
    Note(String),
    GoOn,
}

/// The highest status of `command` that is no error. One that `decides` may say no in any way.
fn highest_answer(command: &Command, role: Role, decides: bool) -> String {
    if role != Role::Question && hides_errors(&ParsedLine::of_command(command)) {
        return ANY_STATUS.to_owned();
    }
    if role == Role::Retry {
        return u8::MAX.to_string();
    }
    highest_no(command).unwrap_or(if decides { u8::MAX } else { 0 }).to_string()
}

/// What to put in, and at which byte.
type Additions = Vec<(usize, String)>;

fn additions_to(script: &str, setting: Setting, functions: Vec<String>) -> Option<Additions> {
    let program = parse_program(script)?;
    let spans = Spans::of(script)?;
    let mut rewriter = Rewriter {
        script,
        spans,
        additions: Vec::new(),
        functions,
        setting,
        on_failure: OnFailure::Stop,
    };
    let lists = program.complete_commands.iter();
    rewriter.lines(&lists.flat_map(|list| &list.0).collect::<Vec<_>>())?;
    Some(rewriter.additions)
}

fn rewrite(script: &str, setting: Setting) -> Option<String> {
    let mut additions = additions_to(script, setting, Vec::new())?;
    // Of two at one place, the one that was made first stays first.
    additions.sort_by_key(|(at, _)| *at);
    jobs::add_ending(script, &mut additions)?;
    let mut rewritten = String::new();
    let mut copied = 0;
    for (at, addition) in additions {
        rewritten.push_str(&script[copied..at]);
        rewritten.push_str(&addition);
        copied = at;
    }
    Some(rewritten + &script[copied..])
}

fn pipelines_of(line: &CompoundListItem) -> impl Iterator<Item = &Pipeline> {
    line.0.iter().map(|(_, pipeline)| pipeline)
}

/// Each method gives `None` if it cannot tell where a command stands.
struct Rewriter<'a> {
    script: &'a str,
    spans: Spans,
    additions: Additions,
    /// Those that the script has defined so far.
    functions: Vec<String>,
    setting: Setting<'a>,
    /// For the commands of the pipeline that is being rewritten, and not for the lines inside them.
    on_failure: OnFailure,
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
        for (at, line) in lines.iter().enumerate() {
            let CompoundListItem(list, separator) = line;
            let next = || {
                ParsedLine::of_pipelines(
                    lines.get(at + 1).copied().into_iter().flat_map(pipelines_of),
                )
            };
            // An author who reads each status deals with them, and a call would replace them.
            let is_handled = pipelines_of(line).any(|pipeline| pipeline.seq.len() > 1)
                && (ParsedLine::of_pipelines(pipelines_of(line).skip(1)).expands("PIPESTATUS")
                    || next().expands("PIPESTATUS"));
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
                && at + 1 < lines.len()
                && !next().expands("?")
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
        if self.setting.may_find_nothing && list.additional.is_empty() && !last.bang {
            self.let_find_nothing(&last.seq);
        }
        let ends_in_failure = || gives_up(&ParsedLine::of_pipelines([last]));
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
            let is_handled = has_fallback && !ends_in_failure();
            let is_excused = is_handled || (goes_on && (!rest.is_empty() || pipeline.bang));
            let may_say_no = pipeline.bang || (is_search && asks(pipeline));
            if is_guard && !rest.is_empty() && !is_handled {
                self.condition(pipeline, ends_in_failure())?;
            } else if may_say_no && !is_excused && self.setting.stops_early() {
                self.pipeline(pipeline, Role::Question, false)?;
            } else if is_guard || pipeline.bang {
                self.pipeline(pipeline, Role::Choice, is_excused)?;
            } else {
                self.pipeline(pipeline, Role::Work, is_excused)?;
            }
            // Bash heeds no failure inside what stands before `&&` or `||`, so that is set apart.
            let only_exits = matches!(rest, [AndOr::Or(own)] if sole_program(own) == Some("exit") && ends_in_failure());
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

    fn let_find_nothing(&mut self, commands: &[Command]) {
        for program in commands.iter().filter_map(search_run_by_find) {
            if let Some(span) = self.place(program) {
                self.add(span.start, FINDS_OR_NOT);
            }
        }
    }

    fn conditions(&mut self, conditions: &CompoundList, then: &CompoundList) -> Option<()> {
        // Only an `exit 1` that is sure to follow counts, and not one for the last try.
        let ends_in_failure = then.0.last().is_some_and(|last| {
            jumps(&last.0.first) && gives_up(&ParsedLine::of_pipelines([&last.0.first]))
        });
        for pipeline in conditions.0.iter().flat_map(pipelines_of) {
            self.condition(pipeline, ends_in_failure)?;
        }
        Some(())
    }

    /// The lines inside a group that is a condition may fail. One that `leads_to_failure` is a test,
    /// also in a loop that retries.
    fn condition(&mut self, pipeline: &Pipeline, leads_to_failure: bool) -> Option<()> {
        let is_group =
            |command: &Command| matches!(command, Command::Compound(..)) && !is_test(command);
        let role = if !self.setting.stops_early() {
            Role::Choice
        } else if self.setting.retries() && !leads_to_failure {
            Role::Retry
        } else {
            Role::Condition
        };
        self.pipeline(pipeline, role, pipeline.seq.iter().any(is_group))
    }

    /// A loop that goes on after an error, such as `until grep -q ready log`, waits for it to pass.
    fn loop_conditions(&mut self, conditions: &CompoundList, is_until: bool) -> Option<()> {
        for pipeline in conditions.0.iter().flat_map(pipelines_of) {
            let is_checked = pipeline.bang == is_until
                && self.setting.stops_early()
                && sole_program(pipeline) != Some("read");
            if is_checked {
                self.pipeline(pipeline, Role::Condition, true)?;
            } else {
                self.pipeline(pipeline, Role::Choice, true)?;
                self.let_functions_fail(pipeline)?;
            }
        }
        Some(())
    }

    /// For the script's functions in a condition that is tried again. Their lines are rewritten once
    /// for all calls, so a variable tells them.
    fn let_functions_fail(&mut self, pipeline: &Pipeline) -> Option<()> {
        for command in &pipeline.seq {
            if program_of(command).is_some_and(|name| self.functions.iter().any(|own| own == name))
            {
                self.add(self.spans.command(command)?.start, "_reyn_retrying= ");
            }
        }
        Some(())
    }

    fn pipeline(&mut self, pipeline: &Pipeline, role: Role, is_excused: bool) -> Option<()> {
        let outer = self.setting.extent;
        if is_excused && outer == Extent::Full {
            self.setting.extent = Extent::Excused;
        }
        let done = match (role, &pipeline.seq[..]) {
            (Role::Question | Role::Condition, _) => self.watched(pipeline, role),
            (Role::Retry, _) => self.retried(pipeline),
            (_, [only]) => self.command(only),
            _ => self.piped(pipeline, role),
        };
        self.on_failure = OnFailure::Stop;
        self.setting.extent = outer;
        done
    }

    fn retried(&mut self, pipeline: &Pipeline) -> Option<()> {
        self.on_failure = OnFailure::GoOn;
        self.asked(pipeline, Role::Retry)?;
        self.let_functions_fail(pipeline)
    }

    /// Bash expands redirections, and the words of a pipeline, in a child of its own.
    fn watched(&mut self, pipeline: &Pipeline, role: Role) -> Option<()> {
        let span = self.spans.command(pipeline.seq.first()?)?.start..self.end(pipeline)?;
        let source = &self.script[span.clone()];
        let may_fork = pipeline.seq.len() > 1 || source.contains(['<', '>']);
        // The text of a here-document lies outside the span.
        if !(may_fork && substitutes(source) || source.contains("<<")) {
            return self.asked(pipeline, role);
        }
        let file = format!("_reyn_note{}", span.start);
        self.add(span.start, format!("{{ _reyn_watch {file} && :; "));
        self.on_failure = OnFailure::Note(file.clone());
        self.asked(pipeline, role)?;
        self.add(span.end, format!("; _reyn_watched \"${file}\"; }}"));
        Some(())
    }

    fn asked(&mut self, pipeline: &Pipeline, role: Role) -> Option<()> {
        match &pipeline.seq[..] {
            [only @ Command::Simple(_)] => self.question(only, role),
            [only] => self.command(only),
            all => {
                self.let_find_nothing(all.split_last()?.1);
                self.piped(pipeline, role)
            }
        }
    }

    fn question(&mut self, command: &Command, role: Role) -> Option<()> {
        let span = self.spans.command(command)?;
        self.add(span.start, "{ ");
        self.command(command)?;
        let highest = highest_answer(command, role, true);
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
            self.forked(command)?;
            if is_drained {
                self.add(span.end, "; _reyn_drain; }");
            }
        }
        let mut verdict = match role {
            Role::Work => "_reyn_piped",
            Role::Choice | Role::Condition => "_reyn_decided",
            Role::Question => "_reyn_asked",
            Role::Retry => "_reyn_tried",
        }
        .to_owned();
        if matches!(role, Role::Condition | Role::Question | Role::Retry) {
            for (at, (command, name)) in pipeline.seq.iter().zip(&names).enumerate() {
                let decides = (pipeline.bang || role == Role::Condition) && at + 1 == names.len();
                _ = write!(verdict, " {} {name}", highest_answer(command, role, decides));
            }
        }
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
        let runs_lines =
            |name| INTERPRETERS.contains(&name) || self.functions.iter().any(|own| own == name);
        pipeline.seq.iter().any(|command| program_of(command).is_none_or(runs_lines))
    }

    fn command(&mut self, command: &Command) -> Option<()> {
        let on_failure = std::mem::take(&mut self.on_failure);
        let is_case = matches!(command, Command::Compound(Compound::CaseClause(_), _));
        let own = if is_case && self.setting.retries() { &OnFailure::GoOn } else { &on_failure };
        let closing = self.substitutions(command, own)?;
        self.within(command)?;
        self.on_failure = on_failure;
        self.additions.extend(closing);
        Some(())
    }

    fn within(&mut self, command: &Command) -> Option<()> {
        match command {
            Command::Simple(_) => self.simple(command),
            Command::Compound(compound, _) => {
                let outer = self.setting.in_loop;
                self.setting.in_loop = Loop::of(compound, outer).or(outer);
                let done = self.compound(compound);
                self.setting.in_loop = outer;
                done
            }
            Command::Function(function) => {
                self.functions.push(function.fname.value.clone());
                let Setting { whole, has_errexit, .. } = self.setting;
                // Another shell that is given the function would lack those that it then calls.
                if exports_function(whole, &function.fname.value) {
                    return Some(());
                }
                // It may be called after any `set +e`.
                self.setting.has_errexit =
                    whole.calls_of("set").iter().all(|call| sets_errexit(call) != Some(false));
                self.compound(&function.body.0)?;
                self.setting.has_errexit = has_errexit;
                Some(())
            }
            Command::ExtendedTest(..) => Some(()),
        }
    }

    fn simple(&mut self, command: &Command) -> Option<()> {
        match program_of(command) {
            Some("set") => {
                if let Some(is_on) = sets_errexit(&arguments_of(command)) {
                    self.setting.has_errexit = is_on;
                }
            }
            Some("eval") if self.setting.extent != Extent::Portable => self.eval(command)?,
            Some("trap") if self.setting.extent != Extent::Portable => self.trap(command)?,
            _ => {}
        }
        Some(())
    }

    /// Its text is not known yet, so the shell itself has to put a line after that.
    fn eval(&mut self, command: &Command) -> Option<()> {
        let Some(last) = last_argument(command).and_then(|word| self.place(word)) else {
            return Some(());
        };
        let span = self.spans.command(command)?;
        self.add(span.start, "{ _reyn_before ");
        self.add(last.end, " && :; eval \"$_reyn_text\"");
        self.add(span.end, "; }");
        Some(())
    }

    fn compound(&mut self, compound: &Compound) -> Option<()> {
        match compound {
            Compound::BraceGroup(group) => self.body(&group.list),
            Compound::Subshell(subshell) => {
                let outer = self.setting;
                self.body(&subshell.list)?;
                self.setting = outer;
                Some(())
            }
            Compound::ForClause(clause) => self.body(&clause.body.list),
            Compound::ArithmeticForClause(clause) => self.body(&clause.body.list),
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.loop_conditions(&clause.0, matches!(compound, Compound::UntilClause(_)))?;
                self.body(&clause.1.list)
            }
            Compound::IfClause(clause) => {
                self.conditions(&clause.condition, &clause.then)?;
                self.body(&clause.then)?;
                for other in clause.elses.iter().flatten() {
                    if let Some(condition) = &other.condition {
                        self.conditions(condition, &other.body)?;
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
