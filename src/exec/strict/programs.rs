//! What is known of a command from its program's name.

use brush_parser::ast::{
    Command, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, Pipeline, Word,
};

use crate::syntax::{ParsedLine, WRAPPERS, base_name};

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
const JOB_ENDERS: [&str; 5] = ["kill", "pkill", "killall", "disown", "setsid"];
/// They run lines in the shell itself.
pub const INTERPRETERS: [&str; 3] = ["eval", "source", "."];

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

/// `None` unless the command starts with its program, and has only redirections after its words.
pub fn last_argument(command: &Command) -> Option<&Word> {
    let Command::Simple(simple) = command else { return None };
    let items = &simple.suffix.as_ref()?.0;
    let is_redirection = |item: &Item| matches!(item, Item::IoRedirect(_));
    let (words, rest) =
        items.split_at(items.iter().position(is_redirection).unwrap_or(items.len()));
    match words.last()? {
        Item::Word(word) if simple.prefix.is_none() && rest.iter().all(is_redirection) => {
            Some(word)
        }
        _ => None,
    }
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

/// It holds a `false`, or an `exit` or `return` with a status other than 0.
pub fn gives_up(line: &ParsedLine) -> bool {
    let statuses = [line.calls_of("exit"), line.calls_of("return")].concat().concat();
    !line.calls_of("false").is_empty() || statuses.into_iter().any(is_failing_status)
}

pub fn is_failing_status(word: &str) -> bool {
    word.parse::<u8>().is_ok_and(|code| code > 0)
}

/// Whether `set` with these arguments turns `-e` on or off, if it does either.
pub fn sets_errexit(arguments: &[&str]) -> Option<bool> {
    let mut is_on = None;
    for (at, option) in arguments.iter().take_while(|word| **word != "--").enumerate() {
        let is_named = option.ends_with('o') && arguments.get(at + 1) == Some(&"errexit");
        if option.starts_with(['-', '+']) && (option.contains('e') || is_named) {
            is_on = Some(option.starts_with('-'));
        }
    }
    is_on
}

/// A script that ends its jobs, or lets them go, deals with how they end.
pub fn ends_jobs(script: &ParsedLine) -> bool {
    let calls = JOB_ENDERS.map(|name| script.calls_of(name));
    calls.concat().iter().any(|arguments| arguments.first() != Some(&"-0"))
}

/// It ends only those whose ids it keeps in variables, as with `kill $server`.
pub fn ends_only_kept_jobs(script: &ParsedLine) -> bool {
    let is_variable_or_signal = |word: &str| {
        word.starts_with(['$', '-']) && !["$!", "$$", "$("].iter().any(|it| word.contains(it))
    };
    JOB_ENDERS.into_iter().all(|name| {
        let mut calls = script.calls_of(name).into_iter();
        calls.all(|words| {
            name == "kill" && !words.is_empty() && words.into_iter().all(is_variable_or_signal)
        })
    })
}

/// Whether the script may give this function to another shell. A bare `declare -f` gives them all.
pub fn exports_function(script: &ParsedLine, name: &str) -> bool {
    let calls = ["export", "declare", "typeset"].map(|program| script.calls_of(program));
    calls.concat().into_iter().any(|words| {
        let (options, names): (Vec<_>, Vec<_>) =
            words.into_iter().partition(|word| word.starts_with('-'));
        options.iter().any(|option| option.contains('f'))
            && (names.is_empty()
                || names.iter().any(|own| *own == name || own.contains(['$', '`'])))
    })
}

/// Its author has reckoned with an error, as in `grep -qs` or `2>/dev/null`.
pub fn hides_errors(line: &ParsedLine) -> bool {
    let is_silent = |word: &&str| {
        let is_short = word.starts_with('-') && !word.starts_with("--");
        (is_short && word.contains('s')) || ["--no-messages", "--silent"].contains(word)
    };
    let arguments = [line.calls_of("grep"), line.calls_of("cmp")].concat().concat();
    line.discards_errors() || arguments.iter().any(is_silent)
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
    match program_of(command) {
        Some(program) => highest_no_of(program, &arguments_of(command)),
        // `found=$(grep …)` has the status of its substitution.
        None if matches!(command, Command::Simple(_)) => {
            let line = ParsedLine::of_command(command);
            let [words] = &line.commands[..] else { return None };
            let words: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
            highest_no_of(words[0], &words[1..])
        }
        None => None,
    }
}

fn highest_no_of(program: &str, arguments: &[&str]) -> Option<u8> {
    let has = |words: &[&str]| arguments.iter().any(|own| words.contains(own));
    match base_name(program) {
        "xargs" if has(&ASKERS) => Some(XARGS_NO),
        "git" if has(&["grep", "diff", "config", "check-ignore"]) => Some(1),
        "command" if has(&["-v"]) => Some(1),
        // As in `timeout 5 grep …`. The status of `find` is its own.
        name if name != "find" && WRAPPERS.contains(&name) && has(&ASKERS) => Some(1),
        name => ASKERS.contains(&name).then_some(1),
    }
}

/// The `grep` of `find … -exec grep … {} +`, or its like.
pub fn search_run_by_find(command: &Command) -> Option<&Word> {
    let Command::Simple(simple) = command else { return None };
    if base_name(program_of(command)?) != "find" {
        return None;
    }
    let mut words = simple.suffix.as_ref()?.0.iter().filter_map(|item| match item {
        Item::Word(word) => Some(word),
        _ => None,
    });
    words.find(|word| ["-exec", "-execdir"].contains(&word.value.as_str()))?;
    let program = words.next()?;
    let rest: Vec<_> = words.map(|word| word.value.trim_matches(['\\', '\'', '"'])).collect();
    // Before a `;`, its status chooses files, and is not that of `find`.
    let end = rest.iter().position(|word| ["+", ";"].contains(word))?;
    (rest[end] == "+" && highest_no_of(&program.value, &rest[..end]) == Some(1)).then_some(program)
}

pub fn asks(pipeline: &Pipeline) -> bool {
    pipeline.seq.iter().any(|command| highest_no(command).is_some())
}
