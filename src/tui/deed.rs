//! What the operator can do, however it was asked for: by key, by command or in an overlay.

use crate::input::KeyAction;
use crate::target::Target;
use reyn_protocol::{
    ChangeOwner, Choice, Command, ConversationId, Event, QuestionId, RerunScope, Text, UndoPreview,
};
use std::sync::Arc;

#[derive(Debug, Clone)]
pub enum OperatorAction {
    Nothing,
    Quit,
    StopAndQuit,
    Trust,
    Request(Command),
    /// A form's command. The form stays until the command is accepted, so that no text is lost.
    Submit(Command),
    On(KeyAction, Target),
    Preview(Target, RerunScope),
    /// With a re-run or a discard that is to follow the undo.
    PreviewUndo(ChangeOwner, Option<Command>),
    /// The changes that an undo is about, and the way back to its preview.
    DiffToUndo(ChangeOwner, Box<Self>),
    /// Lists the files of that preview, to choose one.
    LeaveOut(Arc<UndoPreview>, Option<Command>),
    /// That preview again, with one more file left out, or taken in again.
    ShowUndo {
        preview: Arc<UndoPreview>,
        then: Option<Command>,
        toggled: Option<String>,
    },
    Question(QuestionId),
    /// Asks for the words that go with this answer.
    Explain(QuestionId, Choice),
    Jump(Arc<Event>),
    Resume(ConversationId),
    Copy(Text),
    Editor(String),
    ChooseModel(String),
    ListLocalModels,
    /// The download is accepted, and this command waited for it.
    Download(Command),
    Unsent(Command),
}
