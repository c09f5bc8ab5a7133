//! What a step's commands name of the variables and inputs that they get. Nothing else searches a
//! command's text for those.
//!
//! [`CommandMentions`] tells what a command may read, and errs toward yes, since a result is kept
//! only while all of that is unchanged. [`needed_params`] and [`needed_inputs`] tell what it is sure
//! to read, since a plan is refused for those.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use reyn_protocol::{StepSpec, text};

pub struct CommandMentions<'a> {
    commands: Vec<&'a str>,
    inputs: Vec<InputsUse<'a>>,
}

/// One place where a command has `INPUTS`.
#[derive(PartialEq)]
enum InputsUse<'a> {
    /// `$INPUTS/ID`
    File(Cow<'a, str>),
    /// `$INPUTS/part-*`. The start is empty for `$INPUTS/$name` or `cp -r $INPUTS`.
    FilesStartingWith(Cow<'a, str>),
    /// `cd $INPUTS` or `ls $INPUTS`, which by itself opens no file.
    Folder,
}

impl<'a> CommandMentions<'a> {
    /// Of its `run` and its `check`.
    pub fn of_step(step: &'a StepSpec) -> Self {
        Self::new(step.command().into_iter().chain(&step.check).map(|it| &**it).collect())
    }

    pub fn of_command(command: &'a str) -> Self {
        Self::new(vec![command])
    }

    fn new(commands: Vec<&'a str>) -> Self {
        let inputs = commands.iter().flat_map(|command| uses_of_inputs(command)).collect();
        Self { commands, inputs }
    }

    pub fn names_variable(&self, name: &str) -> bool {
        self.commands.iter().any(|command| text::has_word(command, name))
    }

    /// Whether `$INPUTS/ID` is spelled out.
    pub fn names_input(&self, id: &str) -> bool {
        self.inputs.contains(&InputsUse::File(id.into()))
    }

    pub fn may_read_input(&self, id: &str) -> bool {
        self.inputs.iter().any(|used| match used {
            InputsUse::File(name) => name == id,
            InputsUse::FilesStartingWith(start) => id.starts_with(&**start),
            InputsUse::Folder => self.commands.iter().any(|command| has_file_name(command, id)),
        })
    }

    /// Nothing tells what a script reads.
    pub fn starts_script(&self) -> bool {
        static SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
            let by_ending = r"\w\.(sh|bash|py|js|mjs|cjs|ts|rb|pl|php|R)\b";
            let by_program =
                r"(?m)(^|[;&|(])\s*([\w.~-]*/\S+|make|just|npm|pnpm|yarn|python[\d.]* -m)(\s|$)";
            Regex::new(&format!("{by_ending}|{by_program}")).expect("a valid pattern")
        });
        self.commands.iter().any(|command| SCRIPT.is_match(command))
    }
}

fn uses_of_inputs(command: &str) -> Vec<InputsUse<'_>> {
    static USE: LazyLock<Regex> = LazyLock::new(|| {
        let entered = r#"(?<entered>(?-u:\b)(cd|ls) +"?\$\{?)?"#;
        let path = r#"(?<path>["'}]*/["']?(?<name>[\w-]*)(?<more>["']?[*?\[{$`])?)?"#;
        Regex::new(&format!(r"{entered}(?-u:\b)INPUTS(?-u:\b){path}")).expect("a valid pattern")
    });
    // Most plans are spared the cost of compiling the pattern.
    if !command.contains("INPUTS") {
        return Vec::new();
    }
    let mut uses = Vec::new();
    for found in USE.captures_iter(command) {
        let name = text::composed(found.name("name").map_or("", |name| name.as_str()));
        let is_whole_name = !name.is_empty() && found.name("more").is_none();
        uses.push(if is_whole_name {
            InputsUse::File(name)
        } else if found.name("entered").is_some() && found.name("path").is_none() {
            InputsUse::Folder
        } else {
            InputsUse::FilesStartingWith(name)
        });
    }
    uses
}

/// Whether a word of `command` could be the file `name` of the current folder.
fn has_file_name(command: &str, name: &str) -> bool {
    let command = text::composed(command);
    let is_separator = |c: char| c.is_whitespace() || "\"'`;&|<>(){},=".contains(c);
    command.split(is_separator).map(|word| word.trim_start_matches("./")).any(|word| {
        word == name || word.split_once('*').is_some_and(|(start, _)| name.starts_with(start))
    })
}

/// Each `$PARAM_NAME` that it does not allow to be unset.
pub(super) fn needed_params(command: &str) -> Vec<String> {
    static USE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$(\{#?)?(PARAM_[A-Za-z0-9_]+)(:?[-=+?])?").expect("a valid pattern")
    });
    if !command.contains("PARAM_") {
        return Vec::new();
    }
    let code = expanded_part(command);
    let mut names = Vec::new();
    for found in USE.captures_iter(&code) {
        let allows_for_unset = found.get(1).is_some() && found.get(3).is_some();
        if !allows_for_unset {
            names.push(found[2].to_owned());
        }
    }
    names
}

/// The id in each `$INPUTS/ID`.
pub(super) fn needed_inputs(command: &str) -> Vec<String> {
    static USE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\$\{?INPUTS\}?"?/["']?([\w-]+)(["']?[*?\[{$])?"#).expect("a valid pattern")
    });
    if !command.contains("INPUTS") {
        return Vec::new();
    }
    let code = expanded_part(command);
    // `$INPUTS/part-*` has only the start of one.
    let whole = USE.captures_iter(&code).filter(|found| found.get(2).is_none());
    whole.map(|found| text::composed(&found[1]).into_owned()).collect()
}

/// Whether it gives the variable a value of its own.
pub(super) fn assigns(command: &str, name: &str) -> bool {
    let plainly = format!(r"(^|[\s;&|(]){name}\+?=");
    let by_default = format!(r"\$\{{{name}:?=");
    let by_builtin = format!(r"\b(for|read|mapfile|readarray|printf -v)\s([^;&|<\n]*\s)?{name}\b");
    let pattern = Regex::new(&format!("{plainly}|{by_default}|{by_builtin}"));
    pattern.expect("a name has only letters, digits and _").is_match(&expanded_part(command))
}

/// Without its comments and each `\$`.
fn expanded_part(command: &str) -> String {
    let lines = command.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.collect::<Vec<_>>().join("\n").replace("\\$", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_may_be_read_by_its_path_a_pattern_or_the_whole_folder() {
        let may_read = |command| CommandMentions::of_command(command).may_read_input("a-b");
        for command in [
            r#"cat "${INPUTS}"/'a-b'"#,
            "test -e $INPUTS/a-b.undone",
            "cat $INPUTS/a*",
            "cat $INPUTS/{c,a-b}",
            r#"cat "$INPUTS/$name""#,
            r#"grep -r x "$INPUTS""#,
            r#"cd "$INPUTS" && wc -l <./a-b"#,
            "cd $INPUTS; cat *",
            r#"python -c 'print(os.environ["INPUTS"])'"#,
        ] {
            assert!(may_read(command), "{command}");
        }
        for command in [
            "cat a-b $MY_INPUTS/a-b",
            "cat $INPUTS/a $INPUTS/a-b-c $INPUTS/a_b $INPUTS/c*",
            r#"cd "$INPUTS" && cat c out/a-b"#,
        ] {
            assert!(!may_read(command), "{command}");
        }
    }
}
