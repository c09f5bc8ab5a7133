//! Which images and PDFs a model is sent.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::DecimalBytes;

use super::Message;
use super::echo::WITHOUT_FILES;
use reyn_host::config::MediaKind;
use reyn_protocol::{Api, Media, text};

const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// The most in one request to Anthropic, whose limit is the lowest.
const MOST_FILES: usize = 100;
const MB: usize = 1_000_000;

/// What one model takes. Sizes are those of the base64 text, which is what providers measure.
pub struct MediaLimits<'a> {
    model: &'a str,
    kinds: Vec<MediaKind>,
    image_bytes: usize,
    request_bytes: usize,
    /// Of an image's longer side.
    pixels: Option<usize>,
}

impl<'a> MediaLimits<'a> {
    pub fn new(model: &'a str, kinds: Vec<MediaKind>, provider: Option<&str>, api: Api) -> Self {
        let is_claude = api == Api::Messages || model.to_ascii_lowercase().contains("claude");
        // Each leaves some of the request's limit for text.
        let (image_bytes, request_bytes) = match provider {
            _ if is_claude => (5 * 1024 * 1024, 30 * MB),
            Some("groq") => (4 * MB, 18 * MB),
            Some("gemini") => (18 * MB, 18 * MB),
            _ => (27 * MB, 48 * MB),
        };
        Self { model, kinds, image_bytes, request_bytes, pixels: is_claude.then_some(8000) }
    }

    pub fn of_text_only(model: &'a str) -> Self {
        Self::new(model, Vec::new(), None, Api::Chat)
    }

    /// A sentence that names the file, if it cannot be sent.
    pub fn refusal_of(&self, media: &Media) -> Option<String> {
        let (name, model) = (text::one_line(&media.name, 200), self.model);
        let (most, plural) = match kind_of(media) {
            Some(MediaKind::Image) => (self.image_bytes, "images"),
            Some(MediaKind::Pdf) => (self.request_bytes, "PDFs"),
            None => {
                let mime = text::one_line(&media.mime, 60);
                return Some(format!(
                    "{name} is not sent: it is {mime}, and models take only PNG, JPEG, GIF, WebP and PDF."
                ));
            }
        };
        if kind_of(media).is_none_or(|kind| !self.kinds.contains(&kind)) {
            return Some(format!("{name} is not sent: {model} does not take {plural}."));
        }
        if let Some((side, most)) = self.pixels.and_then(|most| Some((longer_side(media)?, most)))
            && side > most
        {
            return Some(format!(
                "{name} is not sent: it has a side of {side} pixels, and {model} takes up to {most}."
            ));
        }
        let decoded = |bytes: usize| DecimalBytes(bytes as u64 / 4 * 3);
        (media.data.len() > most).then(|| {
            let (size, most) = (decoded(media.data.len()), decoded(most));
            format!("{name} is not sent: it has {size}, and {model} takes {plural} up to {most}.")
        })
    }

    /// A file that cannot be sent becomes a line of the message that it belongs to. Where all
    /// together are too much, the oldest go. With `are_refused`, so do those since the last reply.
    pub fn admit<'m>(&self, messages: &'m [Message], mut are_refused: bool) -> Cow<'m, [Message]> {
        let (mut bytes, mut files, mut lines) = (0, 0, Vec::new());
        for (at, message) in messages.iter().enumerate().rev() {
            if let Message::Assistant(reply) = message {
                are_refused = reply.model == self.model && reply.echo.contains_key(WITHOUT_FILES);
            }
            let Message::Media(media) = message else { continue };
            let refused = are_refused.then(|| {
                format!("{} is left out: the provider refused it, or a file beside it.", media.name)
            });
            let is_too_much = bytes + media.data.len() > self.request_bytes || files == MOST_FILES;
            let no_room = || format!("{} is left out, to make room for later files.", media.name);
            if let Some(line) =
                self.refusal_of(media).or(refused).or_else(|| is_too_much.then(no_room))
            {
                lines.push((at, line));
            } else {
                (bytes, files) = (bytes + media.data.len(), files + 1);
            }
        }
        if lines.is_empty() {
            return Cow::Borrowed(messages);
        }
        let (mut kept, mut owner) = (Vec::with_capacity(messages.len()), 0);
        for (at, message) in messages.iter().enumerate() {
            let Some((_, line)) = lines.pop_if(|(refused, _)| *refused == at) else {
                if !matches!(message, Message::Media(_)) {
                    owner = kept.len();
                }
                kept.push(message.clone());
                continue;
            };
            match kept.get_mut(owner) {
                Some(Message::User(text) | Message::Tool { output: text, .. }) => {
                    *text = format!("{text}\n[{line}]").into();
                }
                _ => kept.push(Message::User(format!("[{line}]").into())),
            }
        }
        Cow::Owned(kept)
    }
}

pub fn kind_of(media: &Media) -> Option<MediaKind> {
    match media.mime.as_str() {
        "application/pdf" => Some(MediaKind::Pdf),
        mime => IMAGES.contains(&mime).then_some(MediaKind::Image),
    }
}

pub fn is_pdf(media: &Media) -> bool {
    kind_of(media) == Some(MediaKind::Pdf)
}

pub fn files_in(messages: &[Message]) -> impl Iterator<Item = &Media> {
    messages.iter().filter_map(|message| match message {
        Message::Media(media) => Some(media),
        _ => None,
    })
}

/// Those since the last reply.
pub fn new_files(messages: &[Message]) -> impl Iterator<Item = &Media> {
    let last = messages.iter().rposition(|message| matches!(message, Message::Assistant(_)));
    files_in(&messages[last.unwrap_or(0)..])
}

/// An image says so near its start.
fn longer_side(media: &Media) -> Option<usize> {
    const START: usize = 256 * 1024;
    let start = BASE64_STANDARD.decode(media.data.get(..START).unwrap_or(&media.data)).ok()?;
    imagesize::blob_size(&start).ok().map(|size| size.width.max(size.height))
}

pub fn data_url(media: &Media) -> String {
    format!("data:{};base64,{}", media.mime, media.data)
}

/// For a PDF, which OpenAI knows by its ending.
pub fn file_name(media: &Media) -> String {
    let name = media.name.rsplit('/').next().unwrap_or_default();
    format!("{}.pdf", name.trim_end_matches(".pdf"))
}
