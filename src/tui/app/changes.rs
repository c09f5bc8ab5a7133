//! Reads the recorded changes to files: for the rows, the diff view and the preview of an undo.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::App;
use crate::deed::OperatorAction;
use crate::overlay::{changes, inbox};
use crate::target::Target;
use reyn_protocol::{
    ChangeOwner, Command, Event, EventKind, Question, QuestionId, Role, Seq, Tallied, UndoPreview,
};

/// The tallies are read again no sooner than this, or than a few times what the last reading took.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Recount {
    is_under_way: bool,
    is_due: bool,
    /// Turns of the chat that have ended since the last reading began.
    ended: Vec<Seq>,
}

impl Target {
    pub fn whose(&self) -> ChangeOwner {
        let steps = self.step.iter().map(ToString::to_string).collect();
        ChangeOwner::of_plan(self.plan.to_string(), steps, self.items())
    }
}

impl App {
    pub(super) fn show_diff(&mut self, whose: ChangeOwner) {
        self.show_diff_before(whose, None);
    }

    /// `back` leads to the preview that it was opened from.
    pub(super) fn show_diff_before(&mut self, whose: ChangeOwner, back: Option<OperatorAction>) {
        self.read(
            move |host| host.diff(&whose),
            |app, diff| match app.or_complain(diff) {
                Some(diff) if diff.files.is_empty() => {
                    let notes = diff.notes.join(" ");
                    app.say(format!("No changes to show for {}. {notes}", diff.label));
                }
                Some(diff) => app.overlay = Some(changes::diff(diff, back)),
                None => {}
            },
        );
    }

    pub(super) fn add_changes_to_question(&mut self, id: QuestionId) {
        let asked = self.scene.state.questions.iter().find(|question| question.id == id);
        let Some(whose) = asked.and_then(Question::changes) else { return };
        self.read(
            move |host| host.diff(&whose),
            move |app, diff| {
                if let Some((overlay, diff)) = app.overlay.as_mut().zip(diff.ok()) {
                    inbox::add_changes(overlay, &app.scene.state, &id, diff);
                }
            },
        );
    }

    pub(super) fn preview_undo(&mut self, whose: ChangeOwner, then: Option<Command>) {
        self.read(
            move |host| host.preview_undo(&whose),
            |app, preview| match app.or_complain(preview) {
                Some(it)
                    if it.files.is_empty()
                        && it.refusal.is_none()
                        && then.is_none()
                        && it.notes.is_empty() =>
                {
                    app.say(format!("Undoing {} would change no file", it.label));
                }
                Some(preview) => app.overlay = Some(changes::undo(preview, then)),
                None => {}
            },
        );
    }

    pub(super) fn choose_file_to_keep(
        &mut self,
        preview: &Arc<UndoPreview>,
        then: Option<&Command>,
    ) {
        self.overlay = Some(changes::leave_out(preview, then));
    }

    pub(super) fn show_undo(
        &mut self,
        preview: &UndoPreview,
        then: Option<Command>,
        toggled: Option<String>,
    ) {
        let mut preview = preview.clone();
        if let Some(path) = toggled {
            match preview.kept.iter().position(|kept| *kept == path) {
                Some(at) => _ = preview.kept.remove(at),
                None => preview.kept.push(path),
            }
        }
        self.overlay = Some(changes::undo(preview, then));
    }

    /// Call it before `event` is applied.
    pub(super) fn follow_changes(&mut self, event: &Event) {
        let has_written = || {
            let tape = event.subject.job().and_then(|job| self.scene.state.tape(&job));
            tape.is_some_and(reyn_core::tape::Tape::has_side_effects)
        };
        match event.kind {
            EventKind::ChangesUndone { .. }
            | EventKind::ChangesRedone { .. }
            | EventKind::PlanAborted { .. }
            | EventKind::PlanStepDiscarded => {}
            EventKind::ToolCompleted { .. } | EventKind::PlanStepCompleted { .. }
                if has_written() => {}
            EventKind::AgentMessage { interim: false, .. }
            | EventKind::TurnCompleted
            | EventKind::TurnFailed { .. }
            | EventKind::TurnStopped { .. }
                if has_written() =>
            {
                let is_shown = event.subject.conversation_id == Some(self.scene.conversation_id());
                self.recount.ended.extend(event.subject.turn.filter(|_| is_shown));
            }
            _ => return,
        }
        self.count_changes();
    }

    pub(super) fn count_changes(&mut self) {
        self.recount.is_due = std::mem::replace(&mut self.recount.is_under_way, true);
        if self.recount.is_due {
            return;
        }
        let (began, ended) = (Instant::now(), std::mem::take(&mut self.recount.ended));
        self.read(
            |host| host.tallies(),
            move |app, tallies| {
                for turn in ended {
                    if let Some(tally) = tallies.get(&Tallied::Turn(turn)) {
                        let line = format!("changed files: {tally} · /diff {turn} · /undo {turn}");
                        app.note(Role::Status, line);
                    }
                }
                app.scene.tallies = tallies;
                app.later(tokio::time::sleep(PAUSE.max(4 * began.elapsed())), |app, ()| {
                    app.recount.is_under_way = false;
                    if app.recount.is_due {
                        app.count_changes();
                    }
                });
            },
        );
    }
}
