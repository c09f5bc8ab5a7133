//! Secrets on their way out of a tool, and masks on their way into one.

use std::borrow::Cow;
use std::sync::Arc;

use super::Fallible;
use reyn_exec::{Finished, Isolation};
use reyn_host::config::secrets::{Masks, Secrets, masks_in};
use reyn_host::config::{Config, Project};
use reyn_host::threads::blocking;
use reyn_protocol::Sink;
use reyn_protocol::ToolResult;

/// The secrets that one call may come across: those of its settings, its project and its copy.
#[derive(Clone)]
pub struct Masker {
    pub secrets: Arc<Secrets>,
    copy: Option<Project>,
}

impl Masker {
    pub fn new(config: &Config, isolation: Option<&Isolation>) -> Self {
        Self { secrets: Arc::clone(&config.secrets), copy: isolation.map(|own| own.copy.clone()) }
    }

    /// Blocks.
    pub fn masks(&self, output: &[u8]) -> Arc<Masks> {
        self.secrets.masks(output, self.copy.as_ref().map(Project::root).as_deref())
    }

    /// Shows a command's output through `show`, with these secrets masked.
    pub fn sink(&self, show: &Sink) -> reyn_exec::OutputSink {
        let copy = self.copy.as_ref().map(Project::root);
        reyn_exec::OutputSink { show: Arc::clone(show), secrets: Arc::clone(&self.secrets), copy }
    }

    /// Masks a command's output before `report` can cut a secret in two.
    pub async fn report(
        self,
        mut finished: Finished,
        report: impl FnOnce(&Finished) -> ToolResult + Send + 'static,
    ) -> ToolResult {
        if finished.output.is_empty() && finished.errors.is_empty() {
            return report(&finished);
        }
        blocking(move || {
            self.secrets.masks_so_far(finished.errors.as_bytes());
            let masks = self.masks(finished.output.as_bytes());
            for stream in [&mut finished.output, &mut finished.errors] {
                if let Cow::Owned(hidden) = masks.hide(stream) {
                    *stream = hidden;
                }
            }
            let mut result = report(&finished);
            // Taking colours out can join the parts of a secret.
            if *result.output != *finished.output {
                result.output = masks.hide(&result.output).into();
            }
            result
        })
        .await
    }

    pub async fn hide(&self, mut result: ToolResult) -> ToolResult {
        let masker = self.clone();
        blocking(move || {
            if let Cow::Owned(hidden) = masker.masks(result.output.as_bytes()).hide(&result.output)
            {
                result.output = hidden.into();
            }
            result
        })
        .await
    }
}

/// A command or a server would take a mask for the value, and might write it into a file.
pub fn refuse_masks(text: &str) -> Fallible<()> {
    match masks_in(text.as_bytes()).next() {
        None => Ok(()),
        Some(mask) => Err(format!(
            "nothing was done: {} is a mask for a secret, and not its value. Have a command read the \
             value from its variable or its file, or change that file with edit_file, which keeps it",
            mask.text
        )),
    }
}
