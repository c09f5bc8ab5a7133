//! Patterns that allow or deny commands, such as `cargo test *`.

use std::ops::Range;

use super::spellings::{is_reordering, without_leading_options};
use super::syntax::{ParsedLine, WRAPPERS, Word, base_name, placeholder};

/// Their next word says what they do.
const WITH_VERBS: &[&str] = &[
    ".",
    "apt",
    "apt-get",
    "aws",
    "bash",
    "brew",
    "bun",
    "bundle",
    "cargo",
    "conda",
    "dash",
    "deno",
    "docker",
    "dotnet",
    "gcloud",
    "gh",
    "git",
    "go",
    "gradle",
    "helm",
    "just",
    "kubectl",
    "make",
    "mvn",
    "node",
    "npm",
    "npx",
    "perl",
    "php",
    "pip",
    "pip3",
    "pnpm",
    "poetry",
    "python",
    "python3",
    "reyn",
    "ruby",
    "rustup",
    "sh",
    "source",
    "ssh",
    "systemctl",
    "terraform",
    "uv",
    "uvx",
    "yarn",
    "zsh",
];
/// Their arguments may name a program, and they never run it.
const RUN_NOTHING: &[&str] = &[
    "[", "cat", "cd", "cp", "echo", "file", "grep", "head", "ls", "man", "mkdir", "mv", "pgrep",
    "printf", "rg", "rm", "stat", "tail", "test", "touch", "type", "wc", "whereis", "which",
];
/// Parts words, which can hold spaces but never this.
const GAP: &str = "\0";

#[derive(Debug, PartialEq, Eq)]
pub enum Denial<'a> {
    Certain(&'a str),
    /// Too little of the line is known to rule it out.
    Possible(&'a str),
}

impl ParsedLine {
    /// Whether a rule covers each of its commands, and it does nothing else.
    pub fn is_allowed(&self, rules: &[String]) -> bool {
        self.is_plain() && self.uncovered(rules).next().is_none()
    }

    /// It looks through a program's path, wrappers such as `sudo`, and the order of options.
    pub fn denial<'a>(&self, rules: &'a [String]) -> Option<Denial<'a>> {
        let find = |applies: fn(&str, &[Word]) -> bool| {
            rules.iter().find(|rule| {
                let pattern = pattern(rule);
                self.commands.iter().any(|words| applies(&pattern, words))
            })
        };
        if let Some(rule) = find(denies) {
            return Some(Denial::Certain(rule));
        }
        let doubt = if self.is_unclear { rules.first() } else { None };
        Some(Denial::Possible(find(may_deny).or(doubt)?))
    }

    /// The rules to add to `rules` for this line and its like. None if they would cover too much.
    pub fn similar(&self, rules: &[String]) -> Vec<String> {
        let added: Option<Vec<_>> = self.uncovered(rules).map(rule_for).collect();
        let mut added = added.filter(|_| self.is_plain()).unwrap_or_default();
        added.sort();
        added.dedup();
        added
    }

    fn is_plain(&self) -> bool {
        !self.does_more && !self.is_unclear && !self.commands.is_empty()
    }

    fn uncovered<'a>(&'a self, rules: &'a [String]) -> impl Iterator<Item = &'a [Word]> {
        let is_covered = |words: &[Word]| {
            !words[0].varies && rules.iter().any(|rule| covers(&pattern(rule), words))
        };
        self.commands.iter().map(Vec::as_slice).filter(move |words| !is_covered(words))
    }
}

fn denies(pattern: &str, words: &[Word]) -> bool {
    let starts = if is_wrapper(&words[0]) { words.len() } else { 1 };
    any_spelling(pattern, words, 0..starts, is_match)
}

fn may_deny(pattern: &str, words: &[Word]) -> bool {
    if !is_wrapper(&words[0]) {
        return any_spelling(pattern, words, [0], may_match)
            || any_spelling(pattern, words, unknown_wrapper_programs(words), is_match);
    }
    let (mut words, mut starts) = (words.to_vec(), possible_programs(words));
    let has_xargs = words.iter().any(|word| base_name(&word.text) == "xargs");
    if has_xargs && placeholder(&words).is_none() {
        // It adds words from its input, and the first can be the program of a wrapper.
        if words.last().is_some_and(|last| is_wrapper(last) && last.text != "xargs") {
            starts.push(words.len());
        }
        words.push(Word { text: String::new(), varies: true });
    }
    any_spelling(pattern, &words, starts, may_match)
}

/// Whether `applies` holds for a command that begins at one of `starts`.
fn any_spelling(
    pattern: &str,
    words: &[Word],
    starts: impl IntoIterator<Item = usize>,
    applies: fn(&str, &[Word]) -> bool,
) -> bool {
    const MOST_TRIED: usize = 32;
    let head = pattern.split(['\0', '*']).next().unwrap_or(pattern);
    let may_be_program = |&at: &usize| words[at].varies || words[at].text.contains(head);
    for at in starts.into_iter().filter(may_be_program).take(MOST_TRIED) {
        for mut spelling in without_leading_options(&words[at..]) {
            if applies(pattern, &spelling) {
                return true;
            }
            spelling[0].text = String::from(base_name(&words[at].text));
            if applies(pattern, &spelling) {
                return true;
            }
        }
    }
    false
}

fn is_match(pattern: &str, words: &[Word]) -> bool {
    matches(pattern, words) || is_reordering(&pattern.split(GAP).collect::<Vec<_>>(), words)
}

/// Where a program that is not known as a wrapper may start another, as `uv run` does.
fn unknown_wrapper_programs(words: &[Word]) -> Range<usize> {
    let program = base_name(&words[0].text);
    if RUN_NOTHING.contains(&program) {
        return 0..0;
    }
    if !WITH_VERBS.contains(&program) {
        return 1..words.len();
    }
    let is_running = |word: &Word| ["run", "exec", "foreach"].contains(&word.text.as_str());
    words.iter().position(is_running).map_or(0..0, |at| at + 1..words.len())
}

fn is_wrapper(word: &Word) -> bool {
    WRAPPERS.contains(&base_name(&word.text))
}

/// Which of a wrapper's words may be a program. After one that can be nothing else, the rest are that
/// program's arguments, until `find` starts another. `eval` and `watch` can start one anywhere.
fn possible_programs(words: &[Word]) -> Vec<usize> {
    const STARTS: [&str; 4] = ["-exec", "-execdir", "-ok", "-okdir"];
    let (mut found, mut is_due, mut may_be_value) = (Vec::new(), true, false);
    for (at, word) in words.iter().enumerate() {
        let text = word.text.as_str();
        let is_start =
            STARTS.contains(&text) || (is_due && text.len() > 2 && text.starts_with("-I"));
        if is_due && ["eval", "watch"].contains(&base_name(text)) {
            found.extend(at..words.len());
            break;
        }
        found.extend((is_due && !is_start).then_some(at));
        let is_name = text.starts_with(char::is_alphabetic) && !text.starts_with("inf");
        let is_program = is_name && !(word.varies || text.contains('=') || is_wrapper(word));
        let ends = !may_be_value && (is_program || base_name(text) == "find");
        is_due = is_start || (is_due && !ends);
        may_be_value = (text.starts_with('-') && !is_start) || ["chroot", "flock"].contains(&text);
    }
    found
}

fn rule_for(words: &[Word]) -> Option<String> {
    let program = base_name(&words[0].text);
    let has_verb = WITH_VERBS.contains(&program) || program.starts_with("python");
    let kept = match words.get(1).map(|word| word.text.as_str()) {
        _ if WRAPPERS.contains(&program) => return None,
        _ if !has_verb => 1,
        Some("-m" | "run" | "exec") if !["cargo", "go"].contains(&program) => 3,
        _ => 2,
    };
    let kept = words.get(..kept).filter(|kept| !kept[kept.len() - 1].text.starts_with('-'))?;
    let is_fixed = kept.iter().all(|word| !word.varies && !word.text.contains('*'));
    is_fixed.then(|| shell_words::join(kept.iter().map(|word| &word.text)) + " *")
}

fn pattern(rule: &str) -> String {
    shell_words::split(rule).unwrap_or_default().join(GAP)
}

fn joined<'a>(words: impl Iterator<Item = &'a Word>) -> String {
    words.map(|word| word.text.as_str()).collect::<Vec<_>>().join(GAP)
}

/// A last `*` that is a word of its own stands for no words too.
fn matches(pattern: &str, words: &[Word]) -> bool {
    let command = joined(words.iter());
    fits(pattern, &command) || pattern.strip_suffix("\0*").is_some_and(|head| fits(head, &command))
}

/// For leave, a `*` inside a word stays in that word.
fn covers(pattern: &str, words: &[Word]) -> bool {
    let parts: Vec<_> = pattern.split(GAP).collect();
    let fixed = parts.iter().take_while(|part| **part != "*").count();
    let has_length = fixed < parts.len() || fixed == words.len();
    has_length
        && parts[..fixed].iter().zip(words).all(|(part, word)| fits(part, &word.text))
        && matches(pattern, words)
}

pub(super) fn fits(pattern: &str, command: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == command };
    let (middle, end) = tail.rsplit_once('*').unwrap_or(("", tail));
    let rest = command.strip_prefix(head).and_then(|rest| rest.strip_suffix(end));
    rest.and_then(|rest| {
        middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
    })
    .is_some()
}

/// Whether the words that vary could make it match.
fn may_match(pattern: &str, words: &[Word]) -> bool {
    let Some(first) = words.iter().position(|word| word.varies) else { return false };
    let known = joined(words[..first].iter()) + if first > 0 { GAP } else { "" };
    let head = pattern.split('*').next().unwrap_or(pattern);
    head.starts_with(&known) || (head != pattern && known.starts_with(head))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(rules: &[&str]) -> Vec<String> {
        rules.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn every_simple_command_must_be_allowed_and_nothing_else_may_happen() {
        let rules = rules(&["cargo test *", "echo *", "ls", "cat docs/*.md", "test *"]);
        for line in [
            "cargo test",
            "cargo  'test' --all \"$ITEM\" 2>&1 | echo 'a; rm $(x) > y'",
            "ls && (echo a || { echo b; }) >/dev/null\nls # rm x",
            "if ls; then cat docs/a.md; fi",
            "echo a=b *.rs",
        ] {
            assert!(ParsedLine::parse(line).is_allowed(&rules), "{line}");
        }
        for line in [
            "cargo testing",
            "'cargo test'",
            "./cargo test",
            "ls -l",
            "ls; rm x",
            "ls & rm x",
            "ls\nrm x",
            "ls | sh",
            "echo $(ls)",
            "echo \"`ls`\"",
            "echo ${x:-$(rm x)}",
            "echo ${PATH:=.}",
            "echo $((a[0]))",
            "echo <(ls)",
            "echo a > x",
            "echo a >& x",
            "echo a &>> x",
            "{ ls; } > x",
            "> x",
            "echo <<END\n$(rm x)\nEND",
            "PATH=. ls",
            "PATH=.; ls",
            "for PATH in .; do ls; done",
            "ls() { echo; }",
            "$ECHO a",
            "echo 'open",
            "# ls",
            "cat docs/a.md .env docs/a.md",
            "test -v 'a[$(rm x)]'",
        ] {
            assert!(!ParsedLine::parse(line).is_allowed(&rules), "{line}");
        }
    }

    #[test]
    fn a_denied_command_is_found_wherever_it_stands() {
        let rules = rules(&["git push *"]);
        let denial = |line: &str| ParsedLine::parse(line).denial(&rules);
        for line in [
            "git push",
            "ls && A=b /usr/bin/git 'pu'sh origin > log",
            r"\git push",
            "echo \"$(git push)\"",
            "A=`git push`",
            "for a in b; do if c; then git push; fi; done",
            "f() { git push; }",
            "sudo -u me timeout 5 git push",
            "bash -lc 'cd a; git push'",
            "eval git push",
            "command eval 'git push'",
            "bash -euo pipefail -c 'git push'",
            "bash -ce 'git push'",
            "trap 'git push' EXIT",
            r"find . -exec git push \;",
            "cat <(git push)",
            "git -C . push",
            "git -c a.b=c --no-pager --git-dir .git -C \"$DIR\" push origin",
            "flock lock git -C a push",
            "flock lock -c 'git push'",
            "env -S 'git push'",
            "watch -n1 'git push'",
            &format!("env {} git push", "A=b ".repeat(40)),
        ] {
            assert_eq!(denial(line), Some(Denial::Certain("git push *")), "{line}");
        }
        let (deep, long) = ("(".repeat(500), "if ".repeat(10_000));
        for line in [
            "git $VERB",
            "git {push,}",
            "$GIT push",
            "timeout 5 git $VERB",
            "sudo -u me $GIT push",
            "find src -exec $GIT push {} +",
            "git pus{},h}",
            "find push -exec git {} +",
            "find /bin/git -exec timeout 5 {} push ';'",
            "echo git | xargs -I{} {} push",
            "echo push | xargs -I{} git {}",
            "echo ${a:-$(b)}",
            "git -C . $VERB",
            "git -c alias.p=push p",
            "echo push | xargs git",
            "echo git push | xargs env",
            "echo push | xargs -I % git %",
            "echo push | xargs -I% sh -c 'git \"%\"'",
            "find push -exec git '{}' +",
            "flock lock git $VERB",
            "uv run git push",
            "some-wrapper --fast git push",
            "'",
            "sh <<< a",
            &deep,
            &long,
        ] {
            assert_eq!(denial(line), Some(Denial::Possible("git push *")), "{line:.40}");
        }
        for line in [
            "echo git push",
            "git commit -m 'git push' $A",
            "git pushed",
            "git --no-pager log push",
            "git -C push status",
            "git -C \"$DIR\" status",
            "git stash push",
            "ls | xargs -0 git add",
            "ls | xargs -I {} cp {} out",
            "ls | xargs -I% cp % out",
            "flock lock python3 -c 'print(1)'",
            "[ -e $a ] > b",
            "find . -name '*.yaml' -exec wc -l {} +",
            "ls | xargs -I{} cp {} out/{}",
            "find $A -name *.rs -exec cp {} {}.bak ';'",
            "timeout 60 pytest \"$ITEM\" *.py",
        ] {
            assert_eq!(denial(line), None, "{line}");
        }
    }

    #[test]
    fn a_denied_command_is_found_whatever_the_order_of_its_options() {
        let rules =
            rules(&["rm -rf *", "git push --force *", "docker compose down *", "make clean"]);
        let is_denied =
            |line| matches!(ParsedLine::parse(line).denial(&rules), Some(Denial::Certain(_)));
        for line in [
            "rm -fr a",
            "rm a -r -vf",
            "git push origin main --force",
            "docker --context a compose -f b.yaml down",
            "make -C a clean",
        ] {
            assert!(is_denied(line), "{line}");
        }
        for line in ["rm -r a", "rm -- -rf", "git push origin", "docker compose up down", "make a"]
        {
            assert_eq!(ParsedLine::parse(line).denial(&rules), None, "{line}");
        }
    }

    #[test]
    fn a_similar_rule_keeps_the_verb_and_never_covers_everything() {
        let similar = |line| ParsedLine::parse(line).similar(&rules(&["cd *"])).join(", ");
        assert_eq!(similar("cd a && cargo test --all | tail -3"), "cargo test *, tail *");
        assert_eq!(
            similar("python3 -m pytest a; npm run lint"),
            "npm run lint *, python3 -m pytest *"
        );
        assert_eq!(similar("'./my tool' a"), "'./my tool' *");
        for line in
            ["sudo ls", "bash -c ls", "ls | sh", "python3 -c 1", "git -C a log", "ls > a", "$A b"]
        {
            assert_eq!(similar(line), "", "{line}");
        }
    }
}
