//! The simple commands in a line of shell, as a parser finds them.

use std::thread;

use brush_parser::ast::{
    Command, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, CompoundList,
    FunctionBody, IoFileRedirectTarget as Target, IoRedirect, Pipeline, Program, RedirectList,
    SimpleCommand,
};
use brush_parser::word::{self, Parameter, ParameterExpr, WordPiece, WordPieceWithSource};
use brush_parser::{Parser, ParserOptions};

/// They run the command among their arguments, so a rule for one would cover anything.
pub const WRAPPERS: &[&str] = &[
    "builtin",
    "busybox",
    "caffeinate",
    "chronic",
    "chroot",
    "chrt",
    "command",
    "doas",
    "env",
    "eval",
    "exec",
    "fakeroot",
    "find",
    "flock",
    "ionice",
    "ltrace",
    "nice",
    "nohup",
    "nsenter",
    "parallel",
    "prlimit",
    "runuser",
    "script",
    "setpriv",
    "setsid",
    "stdbuf",
    "strace",
    "su",
    "sudo",
    "systemd-run",
    "taskset",
    "time",
    "timeout",
    "unbuffer",
    "unshare",
    "watch",
    "xargs",
    "xvfb-run",
];
const STANDARD_ERROR: Option<i32> = Some(2);
const LONGEST: usize = 32 * 1024;
/// The parser recurses, and can take twice as long for each bracket that is open.
const DEEPEST: usize = 12;
const STACK_BYTES: usize = 512 * 1024 * 1024;

#[derive(Debug, Default)]
pub struct ParsedLine {
    /// Also those in substitutions, loops and functions.
    pub commands: Vec<Vec<Word>>,
    /// It does more than run them: it substitutes, redirects to a file, or assigns.
    pub does_more: bool,
    /// It may hold commands that were not found.
    pub is_unclear: bool,
    /// The parts in which the shell fills in variables, such as `${a[0]}`.
    expansions: Vec<String>,
    /// The streams that it redirects, and the files or streams to which it does.
    redirections: Vec<(Option<i32>, String)>,
}

#[derive(Debug, Clone, Default)]
pub struct Word {
    /// Without its quotes.
    pub text: String,
    /// The shell may make something else of it.
    pub varies: bool,
}

/// The parser needs one. `None` if it has panicked.
pub fn on_large_stack<T: Send>(parse: impl FnOnce() -> T + Send) -> Option<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        builder.spawn_scoped(scope, parse).ok()?.join().ok()
    })
}

/// `None` also for a text that could take too long.
pub fn parse_program(text: &str) -> Option<Program> {
    let mut depths = text.bytes().scan(0_usize, |depth, byte| {
        *depth += usize::from(b"({".contains(&byte));
        *depth = depth.saturating_sub(b")}".contains(&byte).into());
        Some(*depth)
    });
    if text.len() > LONGEST || depths.any(|depth| depth > DEEPEST) {
        return None;
    }
    Parser::new(text.as_bytes(), &ParserOptions::default()).parse_program().ok()
}

impl ParsedLine {
    pub fn parse(text: &str) -> Self {
        on_large_stack(|| Self::of_text(text))
            .unwrap_or(Self { is_unclear: true, ..Self::default() })
    }

    /// Like the three below, this needs the large stack.
    pub(super) fn of_text(text: &str) -> Self {
        let mut line = Self::default();
        line.program(text);
        line
    }

    pub(super) fn of_list(list: &CompoundList) -> Self {
        let mut line = Self::default();
        line.list(list);
        line
    }

    pub(super) fn of_command(command: &Command) -> Self {
        let mut line = Self::default();
        line.command(command);
        line
    }

    pub(super) fn of_pipelines<'a>(pipelines: impl IntoIterator<Item = &'a Pipeline>) -> Self {
        let mut line = Self::default();
        for command in pipelines.into_iter().flat_map(|pipeline| &pipeline.seq) {
            line.command(command);
        }
        line
    }

    /// The arguments with which it runs `program`, each time that it does.
    pub(super) fn calls_of(&self, program: &str) -> Vec<Vec<&str>> {
        let mut calls = Vec::new();
        for words in &self.commands {
            let words: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
            if let Some(at) = words.iter().position(|word| base_name(word) == program)
                && (at == 0 || WRAPPERS.contains(&base_name(words[0])))
            {
                calls.push(words[at + 1..].to_vec());
            }
        }
        calls
    }

    pub(super) fn expands(&self, variable: &str) -> bool {
        let spellings = [format!("${variable}"), format!("{{{variable}"), format!("{variable}[")];
        self.expansions.iter().any(|text| spellings.iter().any(|it| text.contains(it)))
    }

    pub(super) fn redirects_errors(&self) -> bool {
        self.redirections.iter().any(|(stream, _)| *stream == STANDARD_ERROR)
    }

    pub(super) fn discards_errors(&self) -> bool {
        self.redirects_errors() && self.redirections.iter().any(|(_, to)| to == "/dev/null")
    }

    fn program(&mut self, text: &str) {
        match parse_program(text) {
            Some(program) => {
                for list in &program.complete_commands {
                    self.list(list);
                }
            }
            None => self.is_unclear = true,
        }
    }

    fn list(&mut self, list: &CompoundList) {
        let pipelines = list.0.iter().flat_map(|item| item.0.iter());
        for command in pipelines.flat_map(|(_, pipeline)| &pipeline.seq) {
            self.command(command);
        }
    }

    fn command(&mut self, command: &Command) {
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, redirects) => self.compound(compound, redirects.as_ref()),
            Command::Function(function) => {
                let FunctionBody(body, redirects) = &function.body;
                self.does_more = true;
                self.compound(body, redirects.as_ref());
            }
            Command::ExtendedTest(..) => self.opaque(&command.to_string()),
        }
    }

    fn compound(&mut self, compound: &Compound, redirects: Option<&RedirectList>) {
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(redirect);
        }
        match compound {
            Compound::BraceGroup(group) => self.list(&group.list),
            Compound::Subshell(subshell) => self.list(&subshell.list),
            Compound::IfClause(clause) => {
                let elses = clause.elses.iter().flatten();
                let elses = elses.flat_map(|other| other.condition.iter().chain([&other.body]));
                for it in [&clause.condition, &clause.then].into_iter().chain(elses) {
                    self.list(it);
                }
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
            }
            Compound::ForClause(clause) => {
                self.does_more = true;
                for value in clause.values.iter().flatten() {
                    drop(self.word(&value.value));
                }
                self.list(&clause.body.list);
            }
            Compound::CaseClause(clause) => {
                let patterns = clause.cases.iter().flat_map(|case| &case.patterns);
                for word in patterns.chain([&clause.value]) {
                    drop(self.word(&word.value));
                }
                for it in clause.cases.iter().filter_map(|case| case.cmd.as_ref()) {
                    self.list(it);
                }
            }
            Compound::ArithmeticForClause(clause) => {
                let parts = [&clause.initializer, &clause.condition, &clause.updater];
                self.opaque(
                    &parts.into_iter().flatten().map(ToString::to_string).collect::<String>(),
                );
                self.list(&clause.body.list);
            }
            Compound::Arithmetic(sum) => self.opaque(&sum.expr.to_string()),
            Compound::Coprocess(coprocess) => {
                self.does_more = true;
                self.command(&coprocess.body);
            }
        }
    }

    fn simple(&mut self, simple: &SimpleCommand) {
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            self.does_more |= self.item(item).is_some();
        }
        let mut words =
            Vec::from_iter(simple.word_or_name.as_ref().map(|name| self.word(&name.value)));
        for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
            words.extend(self.item(item));
        }
        let mut texts: Vec<_> = words.iter().map(|word| word.text.clone()).collect();
        if let Some((placeholder, from)) = placeholder(&words) {
            // What names the placeholder stands for nothing itself.
            words[from - 1].varies = false;
            for (word, text) in words.iter_mut().zip(&mut texts).skip(from) {
                word.varies |= text.contains(&placeholder);
                *text = text.replace(&placeholder, "${filled}");
            }
        }
        self.arguments_as_code(&texts.iter().map(String::as_str).collect::<Vec<_>>());
        self.commands.extend((!words.is_empty()).then_some(words));
    }

    /// Some commands run their arguments, or their input, as a line of their own.
    fn arguments_as_code(&mut self, words: &[&str]) {
        const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
        // They evaluate the index in a name such as `a[$(…)]`, even in quotes.
        const TAKE_NAMES: [&str; 9] =
            ["[", "declare", "export", "let", "local", "printf", "read", "test", "unset"];
        let is_flag = |word: &&str| word.starts_with(['-', '+']);
        let is_wrapped = words.first().is_some_and(|name| WRAPPERS.contains(&base_name(name)));
        for (at, name) in words.iter().enumerate().map(|(at, name)| (at, base_name(name))) {
            let (rest, is_run) = (&words[at + 1..], at == 0 || is_wrapped);
            let takes_line =
                |flag: &&str| is_flag(flag) && !flag.starts_with("--") && flag.contains('c');
            match (name, rest.iter().position(takes_line)) {
                ("eval", _) if is_run => return self.program(&rest.join(" ")),
                ("trap", _) if is_run => {
                    if let Some(line) = rest.iter().find(|word| !is_flag(word)) {
                        self.program(line);
                    }
                    return;
                }
                ("flock" | "su" | "runuser" | "script" | "env" | "watch" | "parallel", _)
                    if is_run =>
                {
                    self.quoted_lines(name, rest);
                }
                // An alias can stand for any verb.
                ("git", _) if is_run => {
                    self.is_unclear |= rest
                        .windows(2)
                        .any(|pair| pair[0] == "-c" && pair[1].starts_with("alias."));
                }
                (_, Some(flag)) if SHELLS.contains(&name) => {
                    let options = ["pipefail", "errexit", "nounset", "xtrace"];
                    let line =
                        rest[flag..].iter().find(|word| !is_flag(word) && !options.contains(word));
                    if let Some(line) = line {
                        self.program(line);
                    }
                    return;
                }
                _ if is_run && SHELLS.contains(&name) => {
                    self.is_unclear |=
                        rest.iter().all(|word| is_flag(word) && !word.starts_with("--"));
                }
                _ if is_run && TAKE_NAMES.contains(&name) => {
                    let indexes = rest.iter().filter_map(|word| word.split_once('['));
                    self.is_unclear |= indexes.into_iter().any(|(_, index)| substitutes(index));
                }
                _ => {}
            }
        }
    }

    /// These wrappers take a whole line in one argument.
    fn quoted_lines(&mut self, wrapper: &str, arguments: &[&str]) {
        let line = match wrapper {
            "watch" | "parallel" => arguments.iter().find(|word| word.contains(' ')),
            _ => {
                // After a second operand, an option is that of the program which the wrapper starts.
                let mut operands = 0;
                let mut own = arguments.iter().take_while(|word| {
                    operands += usize::from(word.starts_with(char::is_alphabetic));
                    operands < if wrapper == "env" { 1 } else { 2 }
                });
                let option = own.position(|word| ["-S", "-c", "-qc", "--command"].contains(word));
                option.and_then(|at| arguments.get(at + 1))
            }
        };
        if let Some(line) = line {
            self.program(line);
        }
    }

    fn item(&mut self, item: &Item) -> Option<Word> {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => {
                return Some(self.word(&word.value));
            }
            Item::IoRedirect(redirect) => self.redirect(redirect),
            Item::ProcessSubstitution(_, subshell) => {
                self.does_more = true;
                self.list(&subshell.list);
            }
        }
        None
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
        match redirect {
            IoRedirect::File(stream, _, to) => self.redirections.push((*stream, to.to_string())),
            IoRedirect::OutputAndError(to, _) => {
                self.redirections.push((STANDARD_ERROR, to.value.clone()));
            }
            IoRedirect::HereString(..) | IoRedirect::HereDocument(..) => {}
        }
        let is_harmless = match redirect {
            IoRedirect::File(.., Target::Fd(_)) => true,
            IoRedirect::File(.., Target::Duplicate(word)) => {
                self.word(&word.value).text.bytes().all(|byte| byte.is_ascii_digit())
            }
            IoRedirect::File(.., Target::Filename(word)) | IoRedirect::OutputAndError(word, _) => {
                self.word(&word.value).text == "/dev/null"
            }
            IoRedirect::File(.., Target::ProcessSubstitution(_, subshell)) => {
                self.list(&subshell.list);
                false
            }
            IoRedirect::HereString(_, word) => !self.word(&word.value).varies,
            IoRedirect::HereDocument(_, document) => {
                if document.requires_expansion {
                    self.opaque(&document.doc.value);
                }
                false
            }
        };
        self.does_more |= !is_harmless;
    }

    fn word(&mut self, raw: &str) -> Word {
        let mut word = Word::default();
        match word::parse(raw, &ParserOptions::default()) {
            Ok(pieces) => self.pieces(raw, &pieces, false, &mut word),
            Err(_) => self.is_unclear = true,
        }
        word
    }

    fn pieces(
        &mut self,
        raw: &str,
        pieces: &[WordPieceWithSource],
        is_quoted: bool,
        word: &mut Word,
    ) {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let source = raw.get(*start_index..*end_index).unwrap_or(raw);
            let (text, varies) = match piece {
                WordPiece::Text(text) => {
                    (&**text, !is_quoted && raw != "[" && text.contains(['*', '?', '[', '{', '(']))
                }
                WordPiece::SingleQuotedText(text) => (&**text, false),
                WordPiece::EscapeSequence(text) => (text.strip_prefix('\\').unwrap_or(text), false),
                WordPiece::TildeExpansion(_) => (source, false),
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(raw, inner, true, word);
                    continue;
                }
                WordPiece::AnsiCQuotedText(_) => (source, true),
                WordPiece::ParameterExpansion(ParameterExpr::Parameter {
                    parameter:
                        Parameter::Named(_) | Parameter::Special(_) | Parameter::Positional(_),
                    indirect: false,
                }) => {
                    self.expansions.push(source.to_owned());
                    (source, true)
                }
                WordPiece::CommandSubstitution(inner)
                | WordPiece::BackquotedCommandSubstitution(inner) => {
                    self.does_more = true;
                    self.program(inner);
                    (source, true)
                }
                WordPiece::ParameterExpansion(_) | WordPiece::ArithmeticExpression(_) => {
                    self.opaque(&source[1..]);
                    (source, true)
                }
            };
            word.text.push_str(text);
            word.varies |= varies;
        }
    }

    /// For a part that the shell evaluates, and that is not taken apart here.
    fn opaque(&mut self, text: &str) {
        self.does_more = true;
        self.is_unclear |= substitutes(text);
        self.expansions.push(text.to_owned());
    }
}

/// The text that `find` or `xargs -I` replaces, and the first word in which it does.
pub fn placeholder(words: &[Word]) -> Option<(String, usize)> {
    if !WRAPPERS.contains(&base_name(&words.first()?.text)) {
        return None;
    }
    let is_filler = |word: &Word| ["find", "parallel", "xargs"].contains(&base_name(&word.text));
    let filler = words.iter().position(is_filler)?;
    if base_name(&words[filler].text) != "xargs" {
        return Some(("{}".to_owned(), filler + 1));
    }
    let mut options = words.iter().enumerate().skip(filler + 1);
    let found = options.find_map(|(at, word)| match word.text.as_str() {
        "-I" | "-J" => Some((words.get(at + 1)?.text.as_str(), at + 2)),
        "-i" | "--replace" if at == filler + 1 => Some(("{}", at + 1)),
        text => Some((text.strip_prefix("-I").or(text.strip_prefix("--replace="))?, at + 1)),
    });
    found.filter(|(text, _)| !text.is_empty()).map(|(text, from)| (text.to_owned(), from))
}

pub(super) fn substitutes(text: &str) -> bool {
    ["$(", "`", "<(", ">("].iter().any(|opening| text.contains(opening))
}

pub fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
