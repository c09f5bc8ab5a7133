//! Slash commands. One table gives their parsing, completion, help and documentation.

use super::{Prune, Refusal};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    PlanList,
    PlanNew,
    PlanRun,
    PlanCheck,
    PlanRevise,
    PlanShow,
    PlanPause,
    PlanResume,
    PlanRetry,
    PlanTell,
    PlanEdit,
    PlanOutput,
    PlanDiscard,
    PlanCopy,
    PlanSave,
    PlanPrune,
    Diff,
    Undo,
    Redo,
    Inbox,
    Status,
    Stop,
    Skills,
    Skill,
    Agents,
    Attach,
    Memory,
    Model,
    Auto,
    Mcp,
    Cost,
    Search,
    Copy,
    Export,
    Mouse,
    Compact,
    Clear,
    Resume,
    Help,
    Quit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slash {
    pub verb: Verb,
    pub name: &'static str,
    /// Optional ones are in brackets. A last `FILE`, `GOAL`, `TEXT` or `STEP…` takes the rest.
    pub arguments: &'static str,
    pub help: &'static str,
}

const fn slash(
    verb: Verb,
    name: &'static str,
    arguments: &'static str,
    help: &'static str,
) -> Slash {
    Slash { verb, name, arguments, help }
}

pub const COMMANDS: &[Slash] = &[
    slash(Verb::PlanList, "/plan list", "", "List the unfinished plans"),
    slash(Verb::PlanNew, "/plan new", "GOAL", "Plan this goal, without routing"),
    slash(Verb::PlanRun, "/plan run", "FILE", "Run a plan file, or a saved plan"),
    slash(Verb::PlanCheck, "/plan check", "FILE", "Draw a plan file, without running it"),
    slash(Verb::PlanRevise, "/plan revise", "ID FILE", "Change a plan in place, after a preview"),
    slash(Verb::PlanShow, "/plan show", "ID [STEP]", "Inspect a plan or step"),
    slash(Verb::PlanPause, "/plan pause", "ID", "Pause a plan"),
    slash(Verb::PlanResume, "/plan resume", "ID [--from STEP]", "Continue, or re-run from a step"),
    slash(Verb::PlanRetry, "/plan retry", "ID STEP…", "Re-run steps and their dependents"),
    slash(Verb::PlanTell, "/plan tell", "ID [STEP] TEXT", "Give words to a step, or to all left"),
    slash(Verb::PlanEdit, "/plan edit", "ID STEP", "Edit a step and re-run it"),
    slash(Verb::PlanOutput, "/plan output", "ID STEP", "Replace a step's output"),
    slash(Verb::PlanDiscard, "/plan discard", "ID [STEP]", "Discard a plan or step"),
    slash(Verb::PlanCopy, "/plan copy", "ID [STEP]", "Copy a result"),
    slash(Verb::PlanSave, "/plan save", "ID FILE", "Save a plan as a file"),
    slash(
        Verb::PlanPrune,
        "/plan prune",
        "[--older-than DAYS] [--failed]",
        "Delete the completed plans, or the failed too",
    ),
    slash(Verb::Diff, "/diff", "[ID] [STEP]", "Show what a turn, plan or step changed"),
    slash(Verb::Undo, "/undo", "[ID] [STEP]", "Take those changes back, after a preview"),
    slash(Verb::Redo, "/redo", "", "Take back the last undo"),
    slash(Verb::Inbox, "/inbox", "", "Answer what waits for you"),
    slash(Verb::Status, "/status", "", "Show what has happened and what waits"),
    slash(Verb::Stop, "/stop", "", "End the engine, and interrupt its plans"),
    slash(Verb::Skills, "/skills", "", "List the skills"),
    slash(Verb::Skill, "/skill", "NAME [TEXT]", "Run a skill, without routing"),
    slash(Verb::Agents, "/agents", "", "List the agents"),
    slash(Verb::Attach, "/attach", "AGENT", "Chat with another agent"),
    slash(Verb::Memory, "/memory", "", "Show what is remembered"),
    slash(Verb::Model, "/model", "[MODEL]", "Choose the model"),
    slash(Verb::Auto, "/auto", "[off]", "Write, and run sandboxed commands, unasked"),
    slash(Verb::Mcp, "/mcp", "", "Show the MCP servers"),
    slash(Verb::Cost, "/cost", "", "Break down tokens and dollars"),
    slash(Verb::Search, "/search", "[TEXT]", "Search the chat"),
    slash(Verb::Copy, "/copy", "", "Copy a message or code block"),
    slash(Verb::Export, "/export", "[FILE]", "Save the chat as Markdown"),
    slash(Verb::Mouse, "/mouse", "", "Release or capture the mouse"),
    slash(Verb::Compact, "/compact", "", "Shorten what the model sees of the chat"),
    slash(Verb::Clear, "/new", "", "Start a new conversation"),
    slash(Verb::Clear, "/clear", "", "The same as /new"),
    slash(Verb::Resume, "/resume", "[TEXT]", "Go back to an earlier conversation"),
    slash(Verb::Help, "/help", "", "Show keys and commands"),
    slash(Verb::Quit, "/quit", "", "Quit"),
];

/// A command as typed, with every required argument.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invocation<'a> {
    pub verb: Verb,
    pub first: Option<&'a str>,
    pub second: Option<&'a str>,
}

impl Slash {
    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().to_owned()
    }

    /// The words of `arguments`, without brackets.
    pub fn parameters(&self) -> impl Iterator<Item = &'static str> {
        self.arguments.split_whitespace().map(|word| word.trim_matches(['[', ']']))
    }

    /// What follows this command's name in `line`, if that is how the line starts.
    pub fn strip<'a>(&self, line: &'a str) -> Option<&'a str> {
        self.name.split(' ').try_fold(line, |rest, expected| {
            let (word, rest) = next_word(rest);
            word.eq_ignore_ascii_case(expected).then_some(rest)
        })
    }

    fn read<'a>(&self, mut rest: &'a str) -> Option<Invocation<'a>> {
        if self.verb == Verb::PlanPrune {
            return prune(rest).map(|_| Invocation {
                verb: self.verb,
                first: Some(rest),
                second: None,
            });
        }
        // Only the plan knows whether the next word is one of its steps.
        if self.verb == Verb::PlanTell {
            let (id, words) = next_word(rest);
            let (first, second) = (Some(id), Some(words.trim_end()));
            return (!words.is_empty()).then_some(Invocation { verb: self.verb, first, second });
        }
        let mut required = self.arguments.split('[').next()?.split_whitespace().count();
        let mut values = Vec::new();
        for parameter in self.parameters() {
            if rest.is_empty() {
                break;
            }
            if parameter.starts_with("--") {
                let after = rest.strip_prefix(parameter)?;
                rest = after.strip_prefix(|c: char| c == '=' || c.is_whitespace())?.trim_start();
                required += 1;
            } else if matches!(parameter, "FILE" | "GOAL" | "TEXT" | "STEP…") {
                values.push(std::mem::take(&mut rest).trim_end());
            } else {
                let word;
                (word, rest) = next_word(rest);
                values.push(word);
            }
        }
        let (first, second) = (values.first().copied(), values.get(1).copied());
        let complete = rest.is_empty() && values.len() >= required;
        complete.then_some(Invocation { verb: self.verb, first, second })
    }
}

/// The flags of `/plan` commands that may repeat.
#[derive(Debug, Default, PartialEq)]
pub struct SlashFlags {
    pub items: Vec<String>,
    pub params: Vec<(String, String)>,
}

/// Takes `--item VALUE` and `--param NAME=VALUE` out of `line`, where its command has them. A value
/// is one word, which may be quoted as in a shell.
pub fn flags(line: &str) -> Result<(String, SlashFlags), Refusal> {
    use Verb::{
        PlanCopy, PlanDiscard, PlanOutput, PlanRetry, PlanRevise, PlanRun, PlanShow, PlanTell,
    };
    let flag = match COMMANDS
        .iter()
        .find(|command| command.strip(line).is_some())
        .map(|command| command.verb)
    {
        Some(
            PlanShow
            | PlanRetry
            | PlanTell
            | PlanOutput
            | PlanDiscard
            | PlanCopy
            | Verb::Diff
            | Verb::Undo,
        ) => " --item",
        Some(PlanRun | PlanRevise) => " --param",
        _ => return Ok((line.to_owned(), SlashFlags::default())),
    };
    let (mut kept, mut found, mut rest) = (String::new(), SlashFlags::default(), line);
    while let Some((before, after)) =
        rest.split_once(flag).filter(|(_, after)| after.starts_with([' ', '=']))
    {
        let after = after[1..].trim_start();
        let mut ends =
            after.match_indices(char::is_whitespace).map(|(at, _)| at).chain([after.len()]);
        let value =
            ends.find_map(|end| Some((shell_words::split(&after[..end]).ok()?.pop()?, end)));
        let (value, end) = value.ok_or_else(|| {
            Refusal::invalid(format!("{} needs a value, with its quotes closed", flag.trim()))
        })?;
        match value.split_once('=') {
            _ if flag == " --item" => found.items.push(value),
            Some((name, value)) => found.params.push((name.to_owned(), value.to_owned())),
            None => return Err(Refusal::invalid("--param takes NAME=VALUE")),
        }
        kept += before;
        rest = &after[end..];
    }
    Ok((kept + rest, found))
}

/// Reads the flags of `/plan prune`, in any order.
pub fn prune(flags: &str) -> Option<Prune> {
    let mut words = flags.split_whitespace().flat_map(|word| word.splitn(2, '='));
    let mut prune = Prune::default();
    while let Some(word) = words.next() {
        match word {
            "--failed" => prune.failed = true,
            "--older-than" => prune.older_than_days = Some(Prune::days(words.next()?).ok()?),
            _ => return None,
        }
    }
    Some(prune)
}

/// `line` without `--undo`, if it has that flag and is a command that takes it.
pub fn without_undo(line: &str) -> Option<String> {
    let (flags, words): (Vec<_>, Vec<_>) = line.split_whitespace().partition(|it| *it == "--undo");
    let line = words.join(" ");
    let Invocation { verb, second, .. } = parse(&line).ok().filter(|_| !flags.is_empty())?;
    let clears = verb == Verb::PlanDiscard
        || (matches!(verb, Verb::PlanRetry | Verb::PlanResume) && second.is_some());
    clears.then_some(line)
}

pub fn next_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// Reads a line that starts with `/`.
pub fn parse(line: &str) -> Result<Invocation<'_>, Refusal> {
    if let Some((command, rest)) = COMMANDS.iter().find_map(|c| Some((c, c.strip(line)?))) {
        return command
            .read(rest)
            .ok_or_else(|| Refusal::invalid(format!("usage: {}", command.usage())));
    }
    let (first, rest) = next_word(line);
    let typed =
        if first == "/plan" { format!("/plan {}", next_word(rest).0) } else { first.into() };
    let typed = super::text::one_line(&typed, 40);
    let distance = |command: &&Slash| strsim::damerau_levenshtein(command.name, &typed);
    let advice = match COMMANDS.iter().min_by_key(distance).filter(|c| distance(c) <= 2) {
        Some(nearest) => format!("did you mean {}?", nearest.name),
        None => "/help lists them. To send this as a message, start it with a space".to_owned(),
    };
    Err(Refusal::not_found(format!("unknown command {typed}; {advice}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(line: &str) -> (Option<&str>, Option<&str>) {
        let invocation = parse(line).unwrap();
        (invocation.first, invocation.second)
    }

    #[test]
    fn arguments_are_read_however_they_are_spaced() {
        assert_eq!(arguments("/plan  resume ab --from s2 "), (Some("ab"), Some("s2")));
        assert_eq!(arguments("/Plan resume ab --from=s2"), (Some("ab"), Some("s2")));
        assert_eq!(arguments("/plan\u{3000}resume ab"), (Some("ab"), None));
        assert_eq!(arguments("/plan save ab my plan.yaml"), (Some("ab"), Some("my plan.yaml")));
        assert_eq!(arguments("/skill review a\n  b"), (Some("review"), Some("a\n  b")));
    }

    #[test]
    fn missing_or_extra_arguments_give_the_usage() {
        for line in ["/plan resume", "/plan resume ab s2", "/plan resume ab --from "] {
            assert_eq!(parse(line).unwrap_err().message, "usage: /plan resume ID [--from STEP]");
        }
        assert_eq!(parse("/quit now").unwrap_err().message, "usage: /quit");
    }

    #[test]
    fn prune_takes_its_flags_in_any_order_and_nothing_else() {
        let both = Some(Prune { failed: true, older_than_days: Some(0.5) });
        assert_eq!(
            [prune("--failed --older-than 0.5"), prune("--older-than=.5 --failed")],
            [both; 2]
        );
        for flags in ["--older-than", "--older-than -1", "--failed=no", "7"] {
            assert!(
                parse(&format!("/plan prune {flags}")).unwrap_err().message.starts_with("usage")
            );
        }
    }

    #[test]
    fn a_typo_names_the_nearest_command() {
        let refusal = parse("/plan lsit").unwrap_err().message;
        assert_eq!(refusal, "unknown command /plan lsit; did you mean /plan list?");
    }
}
