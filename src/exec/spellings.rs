//! The other ways to write a command that a `deny` rule names: with options before its verb, or with
//! its options in another order.

use super::rules::fits;
use super::syntax::{Word, base_name};

/// Those of git's own options that take the next word. Of other programs', any may.
const GIT_OPTIONS_WITH_VALUES: [&str; 7] =
    ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];
/// `-rf` is two options, and `-delete` is one.
const MOST_JOINED: usize = 3;

fn is_option(text: &str) -> bool {
    text.len() > 1 && text.starts_with(['-', '+'])
}

/// Where the next word that is no option, and no option's value, may be.
fn next_operands(words: &[Word], mut at: usize) -> Vec<usize> {
    let is_of_git = at == 1 && base_name(&words[0].text) == "git";
    let mut found = Vec::new();
    while let Some(word) = words.get(at) {
        if !is_option(&word.text) {
            found.push(at);
            break;
        }
        at += 1;
        let Some(next) = words.get(at) else { break };
        if is_of_git {
            at += usize::from(GIT_OPTIONS_WITH_VALUES.contains(&word.text.as_str()));
        } else if !word.text.contains('=') && !is_option(&next.text) {
            if !next.varies {
                found.push(at);
            }
            at += 1;
        }
    }
    found
}

/// The command as it is, and without the options that may stand before its verb.
pub fn without_leading_options(words: &[Word]) -> Vec<Vec<Word>> {
    const MOST: usize = 16;
    let verbs = next_operands(words, 1).into_iter().filter(|&at| at > 1).take(MOST);
    verbs.map(|at| [&words[..1], &words[at..]].concat()).chain([words.to_vec()]).collect()
}

/// For a rule that ends in `*`: whether the command has the rule's verbs in their order, and its
/// options anywhere.
pub fn is_reordering(rule: &[&str], words: &[Word]) -> bool {
    let [program, named @ .., "*"] = rule else { return false };
    if !fits(program, &words[0].text) {
        return false;
    }
    let mut starts = vec![1];
    for verb in named.iter().filter(|part| !is_option(part)) {
        let operands = starts.iter().flat_map(|&at| next_operands(words, at));
        starts = operands.filter(|&at| fits(verb, &words[at].text)).map(|at| at + 1).collect();
        starts.sort_unstable();
        starts.dedup();
    }
    let given: Vec<_> =
        words.iter().map(|word| word.text.as_str()).take_while(|it| *it != "--").collect();
    !starts.is_empty()
        && named.iter().filter(|part| is_option(part)).all(|it| has_option(&given, it))
}

fn has_option(given: &[&str], option: &str) -> bool {
    fn letters(word: &str) -> Option<&str> {
        word.strip_prefix('-').filter(|rest| rest.bytes().all(|byte| byte.is_ascii_alphabetic()))
    }
    let is_given =
        |letter| given.iter().filter_map(|word| letters(word)).any(|it| it.contains(letter));
    given.iter().any(|word| fits(option, word))
        || letters(option).is_some_and(|own| own.len() <= MOST_JOINED && own.chars().all(is_given))
}
