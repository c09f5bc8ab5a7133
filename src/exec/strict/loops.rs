//! What a loop tells of the lines inside it.

use brush_parser::ast::{
    Command, CompoundCommand as Compound, CompoundList, CompoundListItem, SeparatorOperator,
};

use super::pipelines_of;
use super::programs::is_failing_status;
use crate::syntax::ParsedLine;

/// The loop around a line.
#[derive(Clone, Copy)]
pub struct Loop {
    /// It tries until something works, so an error in one of its conditions means "not yet".
    pub retries: bool,
    /// It reads `$!`, by which the script may end its jobs.
    pub keeps_pids: bool,
}

impl Loop {
    /// `None` for what is no loop.
    pub fn of(compound: &Compound, outer: Option<Self>) -> Option<Self> {
        let body = body_of(compound)?;
        let lines = ParsedLine::of_list(body);
        let retries = outer.is_some_and(|outer| outer.retries)
            || body.0.iter().any(sleeps)
            || (counts(compound) && may_end_early(&lines));
        Some(Self { retries, keeps_pids: lines.expands("!") })
    }
}

fn body_of(compound: &Compound) -> Option<&CompoundList> {
    match compound {
        Compound::ForClause(clause) => Some(&clause.body.list),
        Compound::ArithmeticForClause(clause) => Some(&clause.body.list),
        Compound::WhileClause(clause) | Compound::UntilClause(clause) => Some(&clause.1.list),
        _ => None,
    }
}

/// A job's sleep, or that of an inner loop, is no pause between the rounds of this one.
fn sleeps(line: &CompoundListItem) -> bool {
    let is_loop =
        |command: &Command| matches!(command, Command::Compound(own, _) if body_of(own).is_some());
    let mut commands = pipelines_of(line).flat_map(|pipeline| &pipeline.seq);
    !matches!(line.1, SeparatorOperator::Async)
        && commands
            .any(|own| !is_loop(own) && !ParsedLine::of_command(own).calls_of("sleep").is_empty())
}

/// As over `1 2 3`, `{1..9}` or `$(seq 9)`.
fn counts(compound: &Compound) -> bool {
    let is_count = |word: &str| {
        word.starts_with("$(seq ")
            || word.starts_with("`seq ")
            || word.chars().all(|c| c.is_ascii_digit() || "{.}".contains(c))
    };
    match compound {
        Compound::ForClause(clause) => clause
            .values
            .as_ref()
            .is_some_and(|words| words.iter().all(|word| is_count(&word.value))),
        other => matches!(other, Compound::ArithmeticForClause(_)),
    }
}

fn may_end_early(lines: &ParsedLine) -> bool {
    let endings = [lines.calls_of("exit"), lines.calls_of("return")].concat();
    !lines.calls_of("break").is_empty()
        || endings.iter().any(|words| !words.iter().copied().any(is_failing_status))
}
