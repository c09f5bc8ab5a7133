//! `reyn diff` and `reyn undo`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use clap::Args;

use super::global::Global;
use super::input::Only;
use super::{Failure, Output, work};
use reyn_engine::select;
use reyn_host::config::Config;
use reyn_host::socket;
use reyn_protocol::{ChangeOwner, Command, UndoPreview, text};
use reyn_store::Archive;
use reyn_workspace::{Review, WorkSelection};

#[derive(Debug, Args)]
pub struct Target {
    /// A plan, or a turn's number [default: the last that changed files]
    id: Option<String>,
    /// One step of that plan
    step: Option<String>,
    #[command(flatten)]
    only: Only,
}

impl Target {
    fn whose(self) -> ChangeOwner {
        ChangeOwner::typed(self.id.as_deref(), self.step.as_deref(), self.only.items)
    }

    pub async fn diff(self, config: Config, global: &Global) -> Result<(), Failure> {
        let (mut review, selection) = open(&config, &self.whose(), global).await?;
        let Some(selection) = selection else {
            Output::note("no changes are recorded");
            return Ok(());
        };
        let (is_terminal, mut is_empty) = (io::stdout().is_terminal(), true);
        if global.json {
            let files = review.diff(&selection)?.files;
            is_empty = files.is_empty();
            files.iter().try_for_each(Output::json_line)?;
        } else {
            review.patch(&selection, |patch| {
                is_empty &= patch.is_empty();
                match patch {
                    [] => Ok(()),
                    _ if is_terminal => Output::line(&String::from_utf8_lossy(patch)),
                    _ => Output::bytes(patch),
                }
            })?;
        }
        if is_empty {
            Output::note(&format!("{selection} has no changes"));
        }
        let unsure = review.note_of_unsure(&selection);
        for note in unsure.into_iter().chain(review.notes(&selection)) {
            Output::note(&note);
        }
        Ok(())
    }

    pub async fn undo(
        self,
        is_preview: bool,
        mut kept: Vec<String>,
        config: Config,
        global: &Global,
    ) -> Result<(), Failure> {
        let mut whose = self.whose();
        if is_preview {
            return preview(&whose, &kept, &config, global).await;
        }
        if let Some(confirmed) = confirm(&whose, &kept, &config, global).await? {
            // Other work may have changed files while the question was open.
            whose = confirmed.whose;
            kept.extend(confirmed.kept);
        }
        work::carry_out(config, Command::Undo(whose, kept), global).await
    }
}

pub async fn preview(
    whose: &ChangeOwner,
    kept: &[String],
    config: &Config,
    global: &Global,
) -> Result<(), Failure> {
    match preview_of(whose, kept, config, global).await? {
        Some(preview) => show(preview, global.output()),
        None => Err(Failure::Failed("there are no changes to undo".into())),
    }
}

async fn preview_of(
    whose: &ChangeOwner,
    kept: &[String],
    config: &Config,
    global: &Global,
) -> Result<Option<UndoPreview>, Failure> {
    let (mut review, Some(selection)) = open(config, whose, global).await? else { return Ok(None) };
    let mut preview = review.preview(&selection, kept)?;
    if let Err(unknown) = review.history.check_kept(&selection, kept) {
        preview.files.clear();
        preview.refusal = Some(unknown.to_string());
    }
    review.add_relisted(&mut preview, &selection, &whose.relisted);
    Ok(Some(preview))
}

/// At a terminal, asks before an undo takes back what may be the user's own edits. Gives the preview
/// with the files to leave out, if it has asked.
pub async fn confirm(
    whose: &ChangeOwner,
    kept: &[String],
    config: &Config,
    global: &Global,
) -> Result<Option<UndoPreview>, Failure> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(None);
    }
    let Some(preview) = preview_of(whose, kept, config, global).await? else { return Ok(None) };
    let unsure: Vec<_> = preview.files.iter().filter(|file| file.unsure).collect();
    if unsure.is_empty() {
        return Ok(None);
    }
    Output::note("These changed while a command ran, so they may hold edits of yours:");
    for (at, file) in unsure.iter().enumerate() {
        Output::note(&format!("{:>4}  {:<8} {}", at + 1, file.action, file.path));
    }
    loop {
        eprint!(
            "Undo {}? y for all, the numbers of any to leave out, or n: ",
            text::printable(&preview.label)
        );
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let words = answer.split([' ', ',']).map(str::trim).filter(|word| !word.is_empty());
        let path = |word: &str| {
            Some(unsure.get(word.parse::<usize>().ok()?.checked_sub(1)?)?.path.clone())
        };
        let kept = match answer.trim().to_lowercase().as_str() {
            "" | "n" | "no" => return Err(Failure::Failed("nothing was undone".into())),
            "y" | "yes" => Some(Vec::new()),
            _ => words.map(path).collect::<Option<BTreeSet<_>>>().map(Vec::from_iter),
        };
        if let Some(kept) = kept {
            return Ok(Some(UndoPreview { kept, ..preview }));
        }
    }
}

/// Only an owner can find what a killed one's commands changed, so this becomes one for a moment.
async fn settle(config: &Config, global: &Global) -> Result<(), Failure> {
    if !reyn_workspace::is_unsettled(&config.project) || socket::has_owner(&config.project) {
        return Ok(());
    }
    work::carry_out(config.clone(), Command::Follow { roots: BTreeSet::new() }, global).await
}

async fn open(
    config: &Config,
    whose: &ChangeOwner,
    global: &Global,
) -> Result<(Review, Option<WorkSelection>), Failure> {
    settle(config, global).await?;
    let review = Review::open(&config.project, &config.user)?;
    let selection = select(&Archive::new(&config.project), &review.history, whose)?;
    Ok((review, selection))
}

fn show(preview: UndoPreview, output: Output) -> Result<(), Failure> {
    let UndoPreview { label, files, notes, refusal, .. } = &preview;
    let mut lines = vec![match (files.is_empty(), refusal) {
        (_, Some(_)) => format!("undoing {label} is not possible now"),
        (true, None) => format!("undoing {label} would change no file"),
        (false, None) => format!("undoing {label} would:"),
    }];
    for file in files {
        let mark = if file.unsure { "  (unsure)" } else { "" };
        lines.push(format!("  {:<8} {}{mark}", file.action, file.path));
    }
    if files.iter().any(|file| file.unsure) {
        lines.push(UndoPreview::ABOUT_UNSURE.to_owned());
    }
    lines.extend(notes.iter().cloned());
    output.item(&preview, &lines.join("\n"))?;
    preview.refusal.map_or(Ok(()), |refusal| Err(Failure::Failed(refusal)))
}
