//! Failures grouped by cause: errors that differ only in what is particular to one step are one.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::{Items, Plan, PlanOutcome, StepState, UnitPlace};
use reyn_protocol::Text;
use reyn_protocol::text::{counted, one_line};

/// An error's later words are a log or a dump, and only tell equal causes apart.
const WORDS_COMPARED: usize = 200;
/// After one of these, a number says what went wrong.
const BEFORE_A_CODE: [&str; 7] =
    ["http", "http/1.1", "http/2", "status", "status_code", "code", "error"];
const BEFORE_AN_ID: [&str; 4] = ["id", "request_id", "request-id", "requestid"];
const UNITS: [&str; 11] =
    ["m", "", "millisecond", "second", "minute", "hour", "byte", "kb", "kib", "mb", "mib"];
const ANY: &str = "_ ";

#[derive(Debug, Clone, PartialEq)]
pub struct FailureCause<T> {
    /// The first of its errors, as it was worded.
    pub error: Text,
    pub hits: Vec<T>,
}

/// Takes what failed, its name and its error. The cause with the most hits comes first.
pub fn causes<'a, T>(
    failures: impl IntoIterator<Item = (T, &'a str, &'a Text)>,
) -> Vec<FailureCause<T>> {
    let failures: Vec<_> = failures.into_iter().collect();
    // Every name is left out of every error, or a step called `a` would have a cause of its own.
    let names: HashSet<&str> = failures.iter().map(|(_, name, _)| *name).collect();
    let mut places = HashMap::new();
    let mut causes = Vec::new();
    for (hit, _, error) in failures {
        let place = *places.entry(signature(error, &names)).or_insert_with(|| {
            causes.push(FailureCause { error: error.clone(), hits: Vec::new() });
            causes.len() - 1
        });
        causes[place].hits.push(hit);
    }
    causes.sort_by_key(|cause| Reverse(cause.hits.len()));
    causes
}

/// The words of `error`, less names, paths, ids, counts and timings.
fn signature(error: &str, names: &HashSet<&str>) -> String {
    let words = error.split(|c: char| !c.is_alphanumeric() && !"_-./\\".contains(c));
    let words = words.map(|word| word.trim_matches(['.', '-'])).filter(|word| !word.is_empty());
    let mut signature = String::new();
    let mut before = "";
    for word in words.take(WORDS_COMPARED) {
        let follows = |marks: &[&str]| marks.iter().any(|mark| before.eq_ignore_ascii_case(mark));
        let is_code = word.len() <= 3 && word.parse::<u16>().is_ok() && follows(&BEFORE_A_CODE);
        let is_counted = before.ends_with(|c: char| c.is_ascii_digit());
        let stem = word.strip_suffix('s').unwrap_or(word);
        if is_code {
            signature.extend([word, " "]);
        } else if follows(&BEFORE_AN_ID)
            || is_particular(word, names)
            || (is_counted && UNITS.iter().any(|unit| stem.eq_ignore_ascii_case(unit)))
        {
            // A list of paths counts as one, whatever its length.
            signature.push_str(if signature.ends_with(ANY) { "" } else { ANY });
        } else {
            // In a script without spaces, a number is inside the word.
            signature.extend(stem.chars().filter(|c| !c.is_ascii_digit()).chain([' ']));
        }
        before = word;
    }
    signature
}

fn is_particular(word: &str, names: &HashSet<&str>) -> bool {
    let is_file = word.rsplit_once('.').is_some_and(|(_, ending)| {
        ending.len() <= 4 && ending.bytes().all(|byte| byte.is_ascii_lowercase())
    });
    is_file
        || word.contains(['/', '\\'])
        || (word.is_ascii() && word.contains(|c: char| c.is_ascii_digit()))
        || word.starts_with("req_")
        || names.contains(word)
        || word.split(['_', '-']).any(|part| names.contains(part))
}

impl Plan {
    /// The error of each failed step or item. A step that failed for its items is not among them.
    pub fn failures(&self) -> impl Iterator<Item = (UnitPlace, &Text)> {
        let places = self.steps().iter().enumerate().flat_map(|(step, own)| {
            let is_given_up = own.unit.state == StepState::Discarded;
            let listed = if is_given_up { None } else { own.listed() };
            let failed = listed.map(Items::failed).filter(|all| !all.is_empty());
            let items = failed.into_iter().flatten().map(|&at| Some(at));
            items.chain(failed.is_none().then_some(None)).map(move |item| UnitPlace { step, item })
        });
        places.filter_map(|place| Some((place, self.unit(place).error()?)))
    }

    /// What an error of this step or item may call it.
    pub fn own_name(&self, place: UnitPlace) -> &str {
        let item = self.item(place).map(|item| item.json().trim_matches('"'));
        item.unwrap_or(self.steps()[place.step].id.as_ref())
    }

    pub fn causes(&self) -> Vec<FailureCause<UnitPlace>> {
        causes(self.failures().map(|(place, error)| (place, self.own_name(place), error)))
    }

    /// `a, b and 7 more`, naming at most `most`.
    pub fn names(&self, steps: &[UnitPlace], most: usize) -> String {
        let named = steps.iter().take(most).map(|&place| self.name(place));
        let named = named.collect::<Vec<_>>().join(", ");
        match steps.len().saturating_sub(most) {
            0 => named,
            more => format!("{named} and {more} more"),
        }
    }

    /// Why it failed, on one line: its chief cause.
    pub fn reason(&self) -> Option<String> {
        if self.progress().outcome != Some(PlanOutcome::Failed) {
            return None;
        }
        let causes = self.causes();
        let Some(FailureCause { error, hits }) = causes.first() else {
            return Some("it needs a review, and was started unattended".to_owned());
        };
        let steps = self.names(hits, 2);
        let error = one_line(error, 400);
        Some(match causes.len() {
            1 => format!("{steps}: {error}"),
            all => format!("{}, chiefly {steps}: {error}", counted(all, "cause")),
        })
    }
}

/// `3 steps`, or `3 items`.
pub fn tally(places: &[UnitPlace]) -> String {
    let items = places.iter().filter(|place| place.item.is_some()).count();
    match (places.len() - items, items) {
        (steps, 0) => counted(steps, "step"),
        (0, items) => counted(items, "item"),
        (steps, items) => format!("{} and {}", counted(steps, "step"), counted(items, "item")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grouped(failures: &[(&'static str, &str)]) -> Vec<Vec<&'static str>> {
        let errors: Vec<Text> = failures.iter().map(|(_, error)| (*error).into()).collect();
        let failures = failures.iter().zip(&errors).map(|((name, _), error)| (*name, *name, error));
        causes(failures).into_iter().map(|cause| cause.hits).collect()
    }

    #[test]
    fn what_is_particular_to_a_step_makes_no_new_cause() {
        for (one, other) in [
            ("step a is not a file", "step beta is not a file"),
            ("test_a failed", "test_beta failed"),
            ("cannot read src/x.rs, y.py: gone", "cannot read /tmp/日本/z: gone"),
            ("HTTP 500: oops (req_abc, id: QwErTy)", "HTTP 500: oops (req_xyz, id: AsDf)"),
            ("trace 550e8400-e29b-41d4", "trace 6ba7b810-9dad-11d1"),
            ("1 test failed in 850ms", "12 tests failed in 2m05s"),
            ("gave up after 30 seconds.", "gave up after 1 minute."),
            ("3件のテストが失敗", "12件のテストが失敗"),
        ] {
            assert_eq!(grouped(&[("a", one), ("beta", other)]), [["a", "beta"]], "{one}");
        }
    }

    #[test]
    fn other_words_or_statuses_do_and_the_commonest_comes_first() {
        for (one, other) in [
            ("refused (HTTP 400: no)", "refused (HTTP 403: no)"),
            ("exit status 1", "exit status 127"),
            ("src/x.rs: not found", "src/x.rs: permission denied"),
            ("3件のテストが失敗", "3件のファイルがない"),
        ] {
            let groups = grouped(&[("a", one), ("b", other), ("c", other)]);
            assert_eq!(groups, [vec!["b", "c"], vec!["a"]], "{one}");
        }
    }
}
