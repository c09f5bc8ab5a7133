//! The work of a step that a model does, and how it is sent back to that work.

use std::sync::Arc;

use super::{StepWork, unfit};
use crate::worker::dialogue::Dialogue;
use crate::worker::{Stop, Worker};
use reyn_core::plan::output::OutputSchema;
use reyn_host::threads::blocking;
use reyn_protocol::Text;

/// How often a model is sent back for its schema.
const CORRECTIONS: usize = 2;

impl StepWork {
    pub(super) async fn open_dialogue(
        self: &Arc<Self>,
        worker: &mut Worker,
        description: Text,
    ) -> Result<Dialogue, Stop> {
        let context = worker.context.clone();
        context.wait_for_tools(self.step().tools()).await;
        let tier = context.models.tier(self.step().model()).await;
        let work = self.clone();
        let shelf = worker.shelf.clone();
        let dialogue =
            blocking(move || work.dialogue(&context, tier, shelf.as_ref(), &description)).await?;
        if let Some(opening) = &dialogue.opened.opening {
            worker.check_media(dialogue.model(), &opening.lead.parts).await?;
            worker.progress.files.inherit(opening.lead.versions.iter().cloned());
            worker.progress.exposure.add_told(&opening.lead);
        }
        Ok(dialogue)
    }

    /// The model works until its result fits the schema.
    pub(super) async fn converse(
        &self,
        worker: &mut Worker,
        dialogue: &mut Dialogue,
        schema: Option<&OutputSchema>,
    ) -> Result<Text, Stop> {
        if let Some(files) = worker.start_over().await? {
            let words = format!(
                "Your changes could not be merged, as others have meanwhile changed the same places in: {files}\nYour copy now has their version of those files, without your edits to them. Your other changes are kept. Read those files again, make your changes to them anew, and then give your whole result again."
            );
            worker.send_back(dialogue, &words, false);
        }
        self.tell_of_failed_check(worker, dialogue).await;
        loop {
            let reply = worker.tool_loop(dialogue).await?;
            let Some(schema) = schema else { return Ok(reply) };
            let fault = match schema.read(&reply) {
                Ok(result) => return Ok(result),
                Err(fault) => fault,
            };
            if worker.progress.tries.corrections >= CORRECTIONS {
                return Err(unfit(&fault));
            }
            let words =
                format!("That does not fit the schema: {fault}\nReply again, with only the JSON.");
            worker.send_back(dialogue, &words, true);
        }
    }

    /// After the operator has resumed a step without a word, the check goes first: they may have
    /// mended it themselves. And a crash just after the last try gives no further one.
    async fn tell_of_failed_check(&self, worker: &mut Worker, dialogue: &mut Dialogue) {
        let tries = &worker.progress.tries;
        let Some(output) = tries.untold.clone() else { return };
        let has_words = !worker.progress.fold.unread().is_empty();
        if !has_words && !(1..self.step().tries()).contains(&tries.failures.len()) {
            return;
        }
        let shelf = worker.shelf(dialogue.can_read());
        let most = worker.context.config.settings.limits.tool_output;
        let most = most.min(worker.context.models.context(dialogue.model()) / 2);
        let output = blocking(move || shelf.clip(&output, most)).await;
        let words = format!(
            "The check failed, and the work counts only once it passes. Mend the cause, not the check, and then give your whole result again.\n$ {}\n{output}",
            self.step().check.as_deref().unwrap_or_default().trim_end()
        );
        worker.send_back(dialogue, &words, false);
    }
}
