//! The diff view, and the preview of an undo.

use std::sync::Arc;

use crossterm::event::KeyCode;

use super::dialogs::heading;
use super::{Button, Controls, Filter, Menu, Overlay};
use crate::deed::OperatorAction;
use crate::marks;
use crate::text::{Document, Format, Row, span};
use crate::theme::{ATTENTION, BAD, BOLD, DIM, GOOD, PLAIN};
use reyn_protocol::{Command, Diff, FileDiff, Restored, Tally, UndoPreview, text};

/// Rows in one document, as each is laid out whole.
const ROWS: usize = 50;

fn title(file: &FileDiff, style: ratatui::style::Style) -> Row {
    let mut row = vec![match file.status {
        "added" => span("A ", GOOD),
        "deleted" => span("D ", BAD),
        _ => span("M ", ATTENTION),
    }];
    row.push(span(&file.path, style));
    if file.tally != Tally::default() {
        row.extend(marks::tally(file.tally));
    }
    if file.unsure {
        row.push(span(" · unsure", ATTENTION));
    }
    row.extend(file.remarks.iter().map(|remark| span(format!(" · {remark}"), DIM)));
    row
}

fn listed(rows: &[Row]) -> impl Iterator<Item = Document> {
    rows.chunks(ROWS).map(|rows| Document::styled(rows.to_vec(), 0))
}

pub fn diff(Diff { whose, label, files, notes }: Diff, back: Option<OperatorAction>) -> Overlay {
    let undo = back.clone().unwrap_or(OperatorAction::PreviewUndo(whose, None));
    let buttons = vec![Button::letter('u', "undo…", undo)];
    Overlay {
        dismissal: back.unwrap_or(OperatorAction::Nothing),
        is_tall: true,
        ..Overlay::new(format!("Changes of {label}"), written_out(&files, notes), buttons)
    }
}

pub(super) fn written_out(files: &[FileDiff], notes: Vec<String>) -> Vec<Document> {
    let mut total = Tally::default();
    for file in files {
        total += file.tally;
    }
    let count = span(text::counted(files.len(), "file"), BOLD);
    let mut body = vec![Document::styled(vec![[vec![count], marks::tally(total)].concat()], 0)];
    if files.len() > 1 {
        body.extend(listed(&files.iter().map(|file| title(file, PLAIN)).collect::<Vec<_>>()));
    }
    body.extend(
        notes.into_iter().map(|note| Document::plain(note, ATTENTION).marked("! ", ATTENTION)),
    );
    for file in files {
        body.push(Document::styled(vec![title(file, BOLD)], 0).spaced());
        if !file.hunks.is_empty() {
            body.push(
                Document::new(file.hunks.trim_end_matches('\n'), Format::Diff).ruled("│ ", DIM),
            );
        }
    }
    body
}

/// `then` is a re-run or a discard that follows the undo.
pub fn undo(preview: UndoPreview, then: Option<Command>) -> Overlay {
    let shown = Arc::new(preview.clone());
    let choosing = OperatorAction::LeaveOut(shown.clone(), then.clone());
    let back = OperatorAction::ShowUndo { preview: shown, then: then.clone(), toggled: None };
    let UndoPreview { whose, label, files, kept, refusal, notes } = preview;
    let row = |file: &Restored| {
        let is_kept = kept.contains(&file.path);
        let action = if is_kept { "keep" } else { file.action };
        let mut row = vec![
            span(format!("{action:<9}"), if is_kept { GOOD } else { DIM }),
            span(&file.path, PLAIN),
        ];
        if file.unsure {
            row.push(span(" · unsure", ATTENTION));
        }
        row
    };
    let mut body = match &refusal {
        Some(why) => {
            vec![Document::plain(format!("Nothing can be undone: {why}."), BAD).marked("✗ ", BAD)]
        }
        None if files.is_empty() => vec![Document::plain("No file would change.", BOLD)],
        None => vec![Document::plain("Later edits by you or by other steps stay.", BOLD)],
    };
    if files.iter().any(|file| file.unsure) {
        body.push(Document::plain(UndoPreview::ABOUT_UNSURE, ATTENTION).marked("! ", ATTENTION));
    }
    body.extend(listed(&files.iter().map(row).collect::<Vec<_>>()));
    if !notes.is_empty() {
        body.push(heading("Left as it is"));
        body.extend(notes.into_iter().map(|note| Document::plain(note, DIM)));
    }
    let (action, command) = match then {
        Some(then @ Command::Discard { .. }) => {
            ("undo, and discard", Command::UndoBefore(then.into(), kept))
        }
        Some(then) => ("undo, and re-run", Command::UndoBefore(then.into(), kept)),
        None => ("undo", Command::Undo(whose.clone(), kept)),
    };
    let mut buttons = Vec::new();
    if refusal.is_none() {
        buttons.push(Button::new(KeyCode::Enter, action, OperatorAction::Request(command)));
    }
    if !files.is_empty() {
        buttons.push(Button::letter('l', "leave out…", choosing));
    }
    buttons.push(Button::letter(
        'v',
        "view the changes",
        OperatorAction::DiffToUndo(whose, back.into()),
    ));
    Overlay::new(format!("Undo {label}?"), body, buttons)
}

/// Choosing a file leaves it out of the undo, or takes it in again, and goes back to the preview.
pub fn leave_out(preview: &Arc<UndoPreview>, then: Option<&Command>) -> Overlay {
    let back = |toggled| OperatorAction::ShowUndo {
        preview: preview.clone(),
        then: then.cloned(),
        toggled,
    };
    let mut items = Vec::new();
    for file in &preview.files {
        let detail = match (preview.kept.contains(&file.path), file.unsure) {
            (true, _) => "left out".to_owned(),
            (false, true) => format!("{}, unsure", file.action),
            (false, false) => file.action.to_owned(),
        };
        items.push(Button {
            detail,
            ..Button::new(None, &file.path, back(Some(file.path.clone())))
        });
    }
    let filter = Some(Filter::new("Filter by path", None));
    Overlay {
        controls: Controls::Menu(Menu { items, selected: Some(0), filter }),
        dismissal: back(None),
        ..Overlay::new("Leave a file out of the undo", Vec::new(), Vec::new())
    }
}
