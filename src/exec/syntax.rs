//! The simple commands in a line of shell, as a parser finds them.

use std::thread;

use brush_parser::ast::{
    Command, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, CompoundList,
    FunctionBody, IoFileRedirectTarget as Target, IoRedirect, RedirectList, SimpleCommand,
};
use brush_parser::word::{self, Parameter, ParameterExpr, WordPiece, WordPieceWithSource};
use brush_parser::{Parser, ParserOptions};

const LONGEST: usize = 32 * 1024;
/// The parser recurses, and can take twice as long for each bracket that is open.
const DEEPEST: usize = 12;
const STACK_BYTES: usize = 512 * 1024 * 1024;

#[derive(Debug, Default)]
pub struct Line {
    /// Also those in substitutions, loops and functions.
    pub commands: Vec<Vec<Word>>,
    /// It does more than run them: it substitutes, redirects to a file, or assigns.
    pub does_more: bool,
    /// It may hold commands that were not found.
    pub is_unclear: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Word {
    /// Without its quotes.
    pub text: String,
    /// The shell may make something else of it.
    pub varies: bool,
}

impl Line {
    pub fn parse(text: &str) -> Self {
        let parse = || {
            let mut line = Self::default();
            line.program(text);
            line
        };
        let parsed = thread::scope(|scope| {
            thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, parse)
                .ok()?
                .join()
                .ok()
        });
        parsed.unwrap_or(Self { is_unclear: true, ..Self::default() })
    }

    fn program(&mut self, text: &str) {
        let mut depths = text.bytes().scan(0_usize, |depth, byte| {
            *depth += usize::from(b"({".contains(&byte));
            *depth = depth.saturating_sub(b")}".contains(&byte).into());
            Some(*depth)
        });
        let parse = || Parser::new(text.as_bytes(), &ParserOptions::default()).parse_program().ok();
        match (text.len() <= LONGEST && depths.all(|depth| depth <= DEEPEST)).then(parse).flatten()
        {
            Some(program) => program.complete_commands.iter().for_each(|list| self.list(list)),
            None => self.is_unclear = true,
        }
    }

    fn list(&mut self, list: &CompoundList) {
        let pipelines = list.0.iter().flat_map(|item| item.0.iter());
        pipelines.flat_map(|(_, pipeline)| &pipeline.seq).for_each(|command| self.command(command));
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
        redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect));
        match compound {
            Compound::BraceGroup(group) => self.list(&group.list),
            Compound::Subshell(subshell) => self.list(&subshell.list),
            Compound::IfClause(clause) => {
                let elses = clause.elses.iter().flatten();
                let elses = elses.flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then]
                    .into_iter()
                    .chain(elses)
                    .for_each(|it| self.list(it));
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
            }
            Compound::ForClause(clause) => {
                self.does_more = true;
                clause.values.iter().flatten().for_each(|value| drop(self.word(&value.value)));
                self.list(&clause.body.list);
            }
            Compound::CaseClause(clause) => {
                let patterns = clause.cases.iter().flat_map(|case| &case.patterns);
                patterns.chain([&clause.value]).for_each(|word| drop(self.word(&word.value)));
                clause
                    .cases
                    .iter()
                    .filter_map(|case| case.cmd.as_ref())
                    .for_each(|it| self.list(it));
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
        // These run their arguments as a line of their own.
        let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
        let is_shell = |name: &str| ["sh", "bash", "dash", "zsh"].contains(&base_name(name));
        let takes_line = |flag: &str| flag.starts_with('-') && flag.ends_with('c');
        let inner = texts.windows(3).find(|three| is_shell(three[0]) && takes_line(three[1]));
        let inner = match texts[..] {
            ["eval", ref rest @ ..] => Some(rest.join(" ")),
            _ => inner.map(|three| three[2].to_owned()),
        };
        inner.inspect(|inner| self.program(inner));
        self.commands.extend((!words.is_empty()).then_some(words));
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
                WordPiece::AnsiCQuotedText(_)
                | WordPiece::ParameterExpansion(ParameterExpr::Parameter {
                    parameter:
                        Parameter::Named(_) | Parameter::Special(_) | Parameter::Positional(_),
                    indirect: false,
                }) => (source, true),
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
        self.is_unclear |= ["$(", "`", "<(", ">("].iter().any(|opening| text.contains(opening));
    }
}

pub fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
