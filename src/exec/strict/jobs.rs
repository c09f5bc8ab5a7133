//! Lines that end in `&`. A script's jobs are stopped when it ends, so it waits for those that work.

use brush_parser::ast::{AndOrList, Command, CompoundCommand as Compound, SeparatorOperator};

use super::programs::{ends_jobs, ends_only_kept_jobs};
use super::{Additions, Extent, Rewriter, Setting};
use crate::syntax::parse_program;

const AFTER_JOB: &str = " _reyn_job ";

/// Begins and ends a script that has jobs. `additions` are in the script's order.
pub fn add_ending(script: &str, additions: &mut Additions) -> Option<()> {
    if !additions.iter().any(|(_, addition)| addition.starts_with(AFTER_JOB)) {
        return Some(());
    }
    // The trap is for an `exit`. The last line is there as the script's own trap would replace it.
    additions.insert(0, (0, "trap _reyn_ends EXIT; ".to_owned()));
    // No job that nothing follows is a server for this script.
    let last = parse_program(script)?.complete_commands.pop()?.0.pop()?;
    let ending = if matches!(last.1, SeparatorOperator::Async) { "wait" } else { "_reyn_left" };
    additions.push((script.len(), format!("\n\n{ending}")));
    Some(())
}

impl Setting<'_> {
    fn answers_for_jobs(self) -> bool {
        let is_out_of_reach =
            || self.in_loop.is_some_and(|own| !own.keeps_pids) && ends_only_kept_jobs(self.whole);
        self.extent != Extent::Portable && (!ends_jobs(self.whole) || is_out_of_reach())
    }

    /// For `_reyn_job`: which shell, if any, takes a job here for work that has to be finished.
    fn waiting_shell(self) -> &'static str {
        match self.in_loop {
            Some(_) => "any",
            None if self.is_check => "none",
            // `(server &)` lets a job go.
            None => "main",
        }
    }
}

impl Rewriter<'_> {
    /// Its status counts when it is waited for, or the script ends.
    pub(super) fn background(&mut self, list: &AndOrList) -> Option<()> {
        let span = self.span(list)?;
        let is_awaited = self.setting.answers_for_jobs()
            || (self.setting.extent != Extent::Portable
                && !self.setting.whole.calls_of("wait").is_empty());
        match &list.first.seq[..] {
            // Where it can, `$!` stays the program itself, for `kill`.
            [only] if list.additional.is_empty() => self.forked(only)?,
            _ if list.additional.is_empty() && !is_awaited => {}
            _ if list.first.timed.is_some() => {}
            _ => {
                self.add(span.start, "{ ");
                self.line(list)?;
                self.add(span.end, "; }");
            }
        }
        if self.setting.answers_for_jobs() {
            let after = span.end + self.script[span.end..].find('&')? + 1;
            let name = self.name(span);
            self.add(after, format!("{AFTER_JOB}{name} {};", self.setting.waiting_shell()));
        }
        Some(())
    }

    /// A command that gets a shell of its own. For a loop, that shell runs its trap only in braces.
    pub(super) fn forked(&mut self, command: &Command) -> Option<()> {
        let Command::Compound(compound, _) = command else { return self.command(command) };
        if matches!(compound, Compound::BraceGroup(_) | Compound::Subshell(_)) {
            return self.command(command);
        }
        let span = self.spans.command(command)?;
        self.add(span.start, "{ ");
        self.command(command)?;
        self.add(span.end, "; }");
        Some(())
    }

    /// Tells `_reyn_job` to leave a subshell's own trap alone.
    pub(super) fn trap(&mut self, command: &Command) -> Option<()> {
        let span = self.spans.command(command)?;
        self.add(span.start, "{ _reyn_trapped=$BASH_SUBSHELL; ");
        self.add(span.end, "; }");
        Some(())
    }
}
