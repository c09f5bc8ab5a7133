//! Texts that are too long for a prompt, in files that a model's tools can read.

use std::io;
use std::path::PathBuf;

use super::{Archive, Layout};
use crate::config::Project;
use crate::protocol::{Event, Kind, Subject, text};

/// The folder of what a job keeps. It goes when its plan or conversation does.
pub fn shelf_of(subject: &Subject) -> Option<String> {
    match (subject.own_plan(), &subject.conversation_id) {
        (Some(plan), _) => Some(plan.to_string()),
        (None, Some(conversation)) => Some(conversation.to_string()),
        (None, None) => subject.turn.map(|turn| format!("turn-{turn}")),
    }
}

/// The folder that nothing needs after `event`.
pub(super) fn freed_by(layout: &Layout, event: &Event) -> Option<PathBuf> {
    let subject = &event.subject;
    let frees = match event.kind {
        Kind::PlanAborted { .. } | Kind::PlanPruned | Kind::ConversationRemoved => true,
        Kind::AgentMessage { interim: false, .. }
        | Kind::TurnCompleted
        | Kind::TurnFailed { .. }
        | Kind::TurnStopped { .. } => subject.turn.is_some() && subject.conversation_id.is_none(),
        _ => false,
    };
    let folder = layout.outputs_dir(&shelf_of(subject).filter(|_| frees)?);
    layout.exists(&folder).then_some(folder)
}

impl Archive {
    /// Saves `output` durably, and gives its path from the project's root.
    pub fn keep(&self, shelf: &str, output: &str) -> io::Result<String> {
        let (layout, name) = (self.layout(), text::fingerprint(output.as_bytes()));
        let path = layout.outputs_dir(shelf).join(format!("{}.txt", &name[..12]));
        if !layout.exists(&path) {
            layout.project().write(&path, output)?;
        }
        Ok(Project::within(&path).display().to_string())
    }
}
