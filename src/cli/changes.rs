//! `reyn diff` and `reyn undo`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use clap::Args;

use super::global::Global;
use super::input::Only;
use super::{Failure, Output, work};
use crate::config::Config;
use crate::engine::select;
use crate::link::socket;
use crate::protocol::{Command, UndoPreview, Whose};
use crate::store::Archive;
use crate::workspace::{self, Review, Selection};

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
    fn whose(self) -> Whose {
        Whose { id: self.id, steps: self.step.into_iter().collect(), items: self.only.items }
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
        review.notes(&selection).iter().for_each(|note| Output::note(note));
        Ok(())
    }

    pub async fn undo(
        self,
        is_preview: bool,
        config: Config,
        global: &Global,
    ) -> Result<(), Failure> {
        let whose = self.whose();
        if is_preview {
            preview(&whose, &config, global).await
        } else {
            work::carry_out(config, Command::Undo(whose), global).await
        }
    }
}

pub async fn preview(whose: &Whose, config: &Config, global: &Global) -> Result<(), Failure> {
    match open(config, whose, global).await? {
        (mut review, Some(selection)) => show(review.preview(&selection)?, global.output()),
        (_, None) => Err(Failure::Failed("there are no changes to undo".into())),
    }
}

/// Only an owner can find what a killed one's commands changed, so this becomes one for a moment.
async fn settle(config: &Config, global: &Global) -> Result<(), Failure> {
    if !workspace::is_unsettled(&config.project) || socket::has_owner(&config.project) {
        return Ok(());
    }
    work::carry_out(config.clone(), Command::Follow { roots: BTreeSet::new() }, global).await
}

async fn open(
    config: &Config,
    whose: &Whose,
    global: &Global,
) -> Result<(Review, Option<Selection>), Failure> {
    settle(config, global).await?;
    let review = Review::open(&config.project)?;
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
    lines.extend(files.iter().map(|file| format!("  {:<8} {}", file.action, file.path)));
    lines.extend(notes.iter().cloned());
    output.item(&preview, &lines.join("\n"))?;
    preview.refusal.map_or(Ok(()), |refusal| Err(Failure::Failed(refusal)))
}
