//! What is known of a command from its program's name.

use brush_parser::ast::{
    Command, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, Pipeline,
};

use crate::exec::syntax::base_name;

/// They may end before their input does.
const EARLY_READERS: [&str; 7] = ["head", "grep", "egrep", "rg", "sed", "awk", "gawk"];
/// After `&&`, these make a guard of what stands before it.
const JUMPS: [&str; 4] = ["break", "continue", "exit", "return"];
/// Their status 1 means "no" or "none", and a higher one an error.
const ASKERS: [&str; 13] = [
    "grep", "egrep", "fgrep", "zgrep", "rg", "pgrep", "pidof", "lsof", "diff", "cmp", "expr",
    "which", "type",
];
/// What `xargs` gives when a command of its own has said no.
const XARGS_NO: u8 = 123;

pub fn program_of(command: &Command) -> Option<&str> {
    let Command::Simple(simple) = command else { return None };
    Some(&simple.word_or_name.as_ref()?.value)
}

pub fn arguments_of(command: &Command) -> Vec<&str> {
    let mut words = Vec::new();
    if let Command::Simple(simple) = command {
        for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
            if let Item::Word(word) = item {
                words.push(word.value.as_str());
            }
        }
    }
    words
}

/// The program, if the pipeline is nothing more.
pub fn sole_program(pipeline: &Pipeline) -> Option<&str> {
    match &pipeline.seq[..] {
        [only] => program_of(only),
        _ => None,
    }
}

/// Whether it is `exit` or its like, or a group that ends in one.
pub fn jumps(pipeline: &Pipeline) -> bool {
    match &pipeline.seq[..] {
        [Command::Compound(Compound::BraceGroup(group), _)] => {
            group.list.0.last().is_some_and(|last| jumps(&last.0.first))
        }
        _ => sole_program(pipeline).is_some_and(|name| JUMPS.contains(&name)),
    }
}

/// It holds an `exit` with a status other than 0.
pub fn gives_up(pipeline: &Pipeline) -> bool {
    let is_failure = |rest: &str| rest.starts_with(|digit| ('1'..='9').contains(&digit));
    pipeline.to_string().split("exit ").skip(1).any(is_failure)
}

pub fn reads_early(name: &str) -> bool {
    EARLY_READERS.contains(&base_name(name))
}

pub fn is_test(command: &Command) -> bool {
    matches!(command, Command::ExtendedTest(..) | Command::Compound(Compound::Arithmetic(_), _))
        || matches!(program_of(command), Some("[" | "test"))
}

/// The highest status with which the command says no, if it is one that answers a question.
pub fn highest_no(command: &Command) -> Option<u8> {
    if is_test(command) {
        return Some(1);
    }
    let arguments = arguments_of(command);
    let has = |words: &[&str]| arguments.iter().any(|own| words.contains(own));
    match base_name(program_of(command)?) {
        "xargs" if has(&ASKERS) => Some(XARGS_NO),
        "git" if has(&["grep", "diff", "config", "check-ignore"]) => Some(1),
        "command" if has(&["-v"]) => Some(1),
        name => ASKERS.contains(&name).then_some(1),
    }
}

pub fn asks(pipeline: &Pipeline) -> bool {
    pipeline.seq.iter().any(|command| highest_no(command).is_some())
}
