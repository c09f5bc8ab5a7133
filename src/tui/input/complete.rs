//! Completion of slash commands, their arguments and `@files`.

use unicode_normalization::UnicodeNormalization;

use super::Editor;
use crate::ListEntry;
use reyn_core::state::State;
use reyn_protocol::mention;
use reyn_protocol::slash::{COMMANDS, Slash, Verb};
use reyn_protocol::text::one_line;

const MOST: usize = 50;

/// What can be completed besides ids, as last read from disk.
#[derive(Default)]
pub struct Names {
    pub files: Vec<String>,
    pub skills: Vec<ListEntry>,
    pub agents: Vec<ListEntry>,
}

pub struct Candidate {
    text: String,
    pub label: String,
    pub detail: String,
}

pub struct Completion {
    /// The characters before the caret that a candidate replaces.
    typed: usize,
    pub candidates: Vec<Candidate>,
    pub selected: usize,
    /// Whether `Enter` completes. Otherwise it sends the text as it stands.
    pub takes_enter: bool,
}

impl Completion {
    pub fn find(editor: &Editor, state: &State, names: &Names) -> Option<Self> {
        let (line, after) = editor.around_caret();
        if after.starts_with(|c: char| !c.is_whitespace()) {
            return None;
        }
        let word = line.rsplit(char::is_whitespace).next()?;
        let is_command = line.starts_with('/') && editor.is_on_first_line();
        let known = COMMANDS.iter().find_map(|command| Some((command, command.strip(line)?)));
        let (typed, mut candidates, takes_enter) = match (mention::unfinished(line), known) {
            (Some(typed), _) => {
                let path = typed.trim_start_matches('"');
                let mut found = files(names, path);
                let is_whole = found.iter().any(|file| file.text == typed);
                for file in found.iter_mut().filter(|file| file.text.contains(mention::ends_word)) {
                    file.text = format!("\"{}\"", file.text);
                }
                (typed, found, !is_whole && !path.is_empty())
            }
            _ if !is_command => return None,
            (_, Some((command, rest))) if !rest.is_empty() || word.is_empty() => {
                (word, arguments(command, rest, word, state, names), false)
            }
            (_, known) => (line, commands(line), known.is_none()),
        };
        candidates.truncate(MOST);
        let completion =
            Self { typed: typed.chars().count(), candidates, selected: 0, takes_enter };
        (!completion.candidates.is_empty()).then_some(completion)
    }

    pub fn step(&mut self, by: isize) {
        let count = self.candidates.len() as isize;
        self.selected = (self.selected as isize + by).rem_euclid(count) as usize;
        self.takes_enter = true;
    }

    pub fn accept(&self, editor: &mut Editor) {
        editor.delete_before(self.typed);
        editor.insert(&format!("{} ", self.candidates[self.selected].text));
    }
}

fn candidate(text: &str, detail: &str) -> Candidate {
    Candidate { text: text.to_owned(), label: text.to_owned(), detail: one_line(detail, 80) }
}

fn commands(typed: &str) -> Vec<Candidate> {
    let matching = COMMANDS.iter().filter(|command| command.name.starts_with(typed));
    matching.map(|c| Candidate { label: c.usage(), ..candidate(c.name, c.help) }).collect()
}

fn arguments(
    command: &Slash,
    rest: &str,
    word: &str,
    state: &State,
    names: &Names,
) -> Vec<Candidate> {
    let earlier: Vec<_> = rest[..rest.len() - word.len()].split_whitespace().collect();
    let named =
        |all: &[ListEntry]| all.iter().map(|one| candidate(&one.name, &one.detail)).collect();
    let repeated = || command.parameters().last().filter(|last| last.ends_with('…'));
    let parameter = command.parameters().nth(earlier.len()).or_else(repeated);
    let mut all: Vec<Candidate> = match parameter {
        _ if command.verb == Verb::PlanPrune && earlier.last() != Some(&"--older-than") => {
            let flags = [
                ("--older-than", "only those older than DAYS"),
                ("--failed", "the failed ones too"),
            ];
            let unused = flags.into_iter().filter(|(flag, _)| !earlier.contains(flag));
            unused.map(|(flag, help)| candidate(flag, help)).collect()
        }
        Some("ID") => {
            let mut plans: Vec<_> = state.plans.values().collect();
            plans.sort_by_key(|plan| std::cmp::Reverse(plan.header.created));
            plans.iter().map(|plan| candidate(plan.header.id.as_ref(), plan.goal())).collect()
        }
        Some("STEP" | "STEP…") => {
            let plan = state.plans.iter().find(|(id, _)| id.as_ref().starts_with(earlier[0]));
            let steps = plan.iter().flat_map(|(_, plan)| &plan.spec().steps);
            let steps = steps.filter(|step| step.id.as_ref().starts_with(word)).take(MOST);
            steps.map(|step| candidate(step.id.as_ref(), step.title())).collect()
        }
        Some("--from") => vec![candidate("--from", "re-run from a step")],
        Some("NAME") => named(&names.skills),
        Some("AGENT") => named(&names.agents),
        Some("FILE") if earlier.is_empty() && !word.is_empty() => return files(names, word),
        Some("FILE")
            if matches!(command.verb, Verb::PlanRun | Verb::PlanCheck) && earlier.is_empty() =>
        {
            return [".yaml", ".yml", ".json"].iter().flat_map(|end| files(names, end)).collect();
        }
        _ => Vec::new(),
    };
    all.retain(|candidate| candidate.text.starts_with(word));
    all
}

/// Paths that hold `typed`: first those whose file name starts with it, then the shortest.
fn files(names: &Names, typed: &str) -> Vec<Candidate> {
    let folded = |name: &str| {
        if name.is_ascii() { name.to_lowercase() } else { name.to_lowercase().nfc().collect() }
    };
    let typed = folded(typed.trim_start_matches("./"));
    let rank = |path: &String| {
        let lower = folded(path);
        let starts = lower.rsplit('/').next()?.starts_with(&typed) || lower.starts_with(&typed);
        lower.contains(&typed).then_some((!starts, path.len()))
    };
    let mut ranked: Vec<_> =
        names.files.iter().filter_map(|path| Some((rank(path)?, path))).collect();
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    ranked.into_iter().take(MOST).map(|(_, path)| candidate(path, "")).collect()
}
