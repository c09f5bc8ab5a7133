//! Texts in files that tools and commands can read: those too long for a prompt, and a command's
//! inputs.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempPath;

use super::{Archive, Layout};
use reyn_core::plan::InputFiles;
use reyn_host::config::Project;
use reyn_protocol::{Event, EventKind, Subject, bytes, text};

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
        EventKind::PlanAborted { .. } | EventKind::PlanPruned | EventKind::ConversationRemoved => {
            true
        }
        EventKind::AgentMessage { interim: false, .. }
        | EventKind::TurnCompleted
        | EventKind::TurnFailed { .. }
        | EventKind::TurnStopped { .. } => {
            subject.turn.is_some() && subject.conversation_id.is_none()
        }
        _ => false,
    };
    let folder = layout.outputs_dir(&shelf_of(subject).filter(|_| frees)?);
    layout.exists(&folder).then_some(folder)
}

impl Archive {
    /// The folder that a command gets as `$INPUTS`.
    pub fn lay_out(&self, shelf: &str, inputs: &InputFiles) -> io::Result<PathBuf> {
        let layout = self.layout();
        let InputFiles { version, files, withheld } = inputs;
        let mut names: Vec<_> = files.iter().map(|(name, _)| name.clone()).collect();
        names.extend(withheld.iter().map(|name| format!("!{name}")));
        let short = |text: &str| text::fingerprint(text.as_bytes())[..12].to_owned();
        let family = format!("inputs-{}-", short(&names.join(" ")));
        let own_name = format!("{family}{}", short(version));
        let dir = layout.outputs_dir(shelf).join(&own_name);
        if !layout.exists(&dir) {
            layout.project().folder().create(Project::within(&dir), |_, _| Ok(()))?;
            // What read older results of the same steps was stopped when those ran again.
            let all =
                layout.project().folder().enter(Project::within(&layout.outputs_dir(shelf)))?;
            for (name, _) in all.list(".".as_ref())? {
                if name.to_string_lossy().starts_with(&family) && name != *own_name {
                    all.remove(&name).ok();
                }
            }
        }
        // Archivers refuse a time before 1980.
        let untouched = UNIX_EPOCH + Duration::from_secs(1 << 30);
        for (name, content) in files {
            let path = dir.join(name);
            // A command may have changed it, and so its time.
            let found = path.symlink_metadata().and_then(|found| found.modified());
            if !found.is_ok_and(|time| time == untouched) {
                layout.project().write(&path, bytes::restored(content))?;
                let file = File::open(&path)?;
                file.set_permissions(Permissions::from_mode(0o400))?;
                file.set_modified(untouched)?;
            }
        }
        // With a link to nothing, a script that reads every file fails, and does not just miss one.
        for name in withheld {
            match symlink("withheld, as it only gives the step's list", dir.join(name)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(dir)
    }

    /// A file that holds `content` until it is dropped. It is in the project, which runners share.
    pub fn lend(&self, shelf: &str, content: &str) -> io::Result<TempPath> {
        let (layout, dir) = (self.layout(), self.layout().outputs_dir(shelf));
        layout.project().folder().create(Project::within(&dir), |_, _| Ok(()))?;
        let mut file = tempfile::Builder::new().prefix("output-").tempfile_in(dir)?;
        file.write_all(&bytes::restored(content))?;
        Ok(file.into_temp_path())
    }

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
