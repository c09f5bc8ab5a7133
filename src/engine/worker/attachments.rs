//! The files that the operator's words name.

use super::dialogue::Dialogue;
use super::{Stop, Worker};
use reyn_host::threads::blocking;
use reyn_protocol::{EventKind, Media, Text, ToldMessage, text};
use reyn_tools::Attached;

impl Worker {
    /// What a step is told may have come through a model, and so reaches nothing outside the project.
    pub(super) async fn attached_to(&self, words: Text) -> Attached {
        let config = self.context.config.clone();
        let attach = if self.turn.is_some() {
            reyn_tools::operator_attachments
        } else {
            reyn_tools::attachments
        };
        blocking(move || attach(&config, &words)).await
    }

    /// Fails if `model` would refuse one of them.
    pub(super) async fn check_media(
        &self,
        model: Option<&str>,
        media: &[Media],
    ) -> Result<(), Stop> {
        let refusals = self.sift_media(model, &mut media.to_vec()).await;
        if refusals.is_empty() { Ok(()) } else { Err(Stop::failed(refusals.join("\n"))) }
    }

    /// Takes out what `model` would refuse, and gives the reasons.
    pub(super) async fn sift_media(
        &self,
        model: Option<&str>,
        media: &mut Vec<Media>,
    ) -> Vec<String> {
        let mut refusals = Vec::new();
        for file in std::mem::take(media) {
            match self.context.models.refusal_of(model, &file).await {
                Some(refusal) => refusals.push(refusal),
                None => media.push(file),
            }
        }
        refusals
    }

    /// For words that reach a job at work, which goes on without what cannot be attached.
    pub(super) async fn with_attachments(
        &mut self,
        dialogue: &Dialogue,
        words: Text,
    ) -> ToldMessage {
        let mut attached = self.attached_to(words.clone()).await.for_model(dialogue.can_read());
        let refusals = self.sift_media(dialogue.model(), &mut attached.media).await;
        self.notify(attached.notices.iter().chain(&refusals));
        told(&text::paragraphs([&*words, &refusals.join("\n")]), attached)
    }

    pub(super) fn notify<'a>(&mut self, notices: impl IntoIterator<Item = &'a String>) {
        for notice in notices {
            self.record(EventKind::Notice { text: notice.as_str().into() });
        }
    }
}

/// `words`, and after them the files that they name.
pub fn told(words: &str, attached: Attached) -> ToldMessage {
    let Attached { text, media, versions, .. } = attached;
    ToldMessage {
        text: text::paragraphs([words, &text]).into(),
        parts: media,
        versions,
        ..ToldMessage::default()
    }
}
