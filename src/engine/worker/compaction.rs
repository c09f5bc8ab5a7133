//! Measures a prompt against its context, and rewrites it shorter when it nears the end.

use std::fmt::Write;

use super::briefing::MEMORIES;
use super::cut::{Cut, Standing};
use super::dialogue::{Dialogue, is_note};
use super::long_texts::{LongTexts, share};
use super::{Stop, Worker};
use reyn_host::threads::blocking;
use reyn_llm::fit::{self, BYTES_PER_TOKEN};
use reyn_llm::{Message, Request};
use reyn_protocol::{EventKind, Finish, Fullness, ModelReply, Purpose, Text, Tier, Usage, text};

const SMALL: &str = include_str!("../assets/prompts/summary.md");
const CAPABLE: &str = include_str!("../assets/prompts/capable/summary.md");
const SUMMARY_TITLE: &str = "Summary of the middle of this conversation";
/// A summary that is cut off is asked for again in half the words.
const SUMMARY_TRIES: usize = 3;
const BYTES_PER_WORD: usize = 6;

#[derive(Clone, Copy)]
pub struct Measure {
    tokens: usize,
    context: usize,
    /// Of the messages after the system's.
    bytes: usize,
    /// Of that one, and the tools.
    fixed_bytes: usize,
}

impl Measure {
    fn limit(self) -> usize {
        self.context - fit::kept_for_reply(self.context)
    }

    pub fn fits(self) -> bool {
        self.tokens <= self.limit()
    }

    pub fn is_near_the_end(self) -> bool {
        self.tokens > self.limit() / 10 * 9
    }

    /// The bytes of messages at which it would be near the end.
    fn room(self) -> usize {
        let bytes_per_token = (self.bytes + self.fixed_bytes) as f64 / self.tokens.max(1) as f64;
        let all = (self.limit() as f64 * 0.9 * bytes_per_token) as usize;
        all.saturating_sub(self.fixed_bytes).max(self.bytes.min(all) / 2)
    }

    pub fn fullness(self) -> Fullness {
        Fullness { tokens: self.tokens as u64, context: self.context as u64 }
    }

    /// Once `reply` has been added.
    pub fn with(self, reply: &ModelReply, tier: Tier) -> Fullness {
        let estimate = self.tokens + reply.text.len() / BYTES_PER_TOKEN;
        let tokens = counted(reply.own_tokens(), estimate, self.context, tier).unwrap_or(estimate);
        Self { tokens, ..self }.fullness()
    }
}

/// The server's own count of a prompt and its reply, if that can be what it is. A small model's
/// usage may be that of two calls.
fn counted(tokens: u64, estimate: usize, context: usize, tier: Tier) -> Option<usize> {
    let tokens = tokens as usize;
    (tier == Tier::Capable && (estimate / 3..=context).contains(&tokens)).then_some(tokens)
}

impl Worker {
    pub(super) fn measure(&self, dialogue: &Dialogue) -> Measure {
        self.measure_of(dialogue, &dialogue.messages(&self.progress))
    }

    fn measure_of(&self, dialogue: &Dialogue, messages: &[Message]) -> Measure {
        let context = self.context.models.context(dialogue.model());
        let (bytes, fixed_bytes) = (
            fit::size(messages),
            fit::size(&[dialogue.system()]) + fit::fixed_size(&dialogue.request),
        );
        let estimate = (bytes + fixed_bytes) / BYTES_PER_TOKEN;
        let last = messages.iter().enumerate().rev().find_map(|(at, message)| match message {
            Message::Assistant(reply) if reply.usage.tokens() > 0 => Some((at, reply.own_tokens())),
            _ => None,
        });
        let tokens = last.and_then(|(at, tokens)| {
            let since = fit::size(&messages[at + 1..]) / BYTES_PER_TOKEN;
            Some(counted(tokens, estimate - since, context, dialogue.tier())? + since)
        });
        Measure { tokens: tokens.unwrap_or(estimate), context, bytes, fixed_bytes }
    }

    /// Gives whether there was anything to gain.
    pub(super) async fn compact(
        &mut self,
        dialogue: &mut Dialogue,
        is_forced: bool,
    ) -> Result<bool, Stop> {
        let messages = dialogue.messages(&self.progress);
        let before = self.measure_of(dialogue, &messages);
        let brief = dialogue.earlier.first().filter(|_| dialogue.purpose == Purpose::Step);
        let standing = |message: &Message| match message {
            Message::User(text) if self.progress.prompt.requests.contains(text) => Standing::Pinned,
            _ if brief == Some(message) => Standing::Pinned,
            _ if is_note(message, SUMMARY_TITLE) => Standing::Summary,
            _ => Standing::Plain,
        };
        let sizes = self.context.config.settings.chat.compaction;
        let cut = Cut::of(&messages, standing, (before.room(), sizes), is_forced);
        // Where what must stay takes nearly all, each call would otherwise pay for a summary.
        let least_gain = if is_forced { 1 } else { before.bytes / 10 + 1 };
        if cut.size_after(&messages) + least_gain > before.bytes {
            return Ok(false);
        }
        let middle = &messages[cut.middle.clone()];
        let summary = match self.progress.prompt.summary.as_ref() {
            _ if middle.is_empty() => Text::default(),
            Some(paid_for) => paid_for.clone(),
            None => self.summarise(dialogue, middle, before.room()).await?,
        };
        let (shelf, kept) = (self.shelf(dialogue.can_read()), summary.clone());
        let frame = dialogue.aside("{}");
        let messages = blocking(move || rewritten(messages, &cut, &kept, &frame, &shelf)).await;
        if dialogue.purpose == Purpose::Reply {
            dialogue.reopen();
            self.record_opening(dialogue);
        }
        let fullness = self.measure_of(dialogue, &messages).fullness();
        self.record(EventKind::PromptCompacted {
            messages,
            tokens_before: before.tokens as u64,
            fullness,
            versions: self.progress.files.all(),
            exposure: Some(self.progress.exposure.record()),
            forgets: false,
        });
        if let Some(through) = self.turn.filter(|_| !summary.is_empty()) {
            self.record(EventKind::HistorySummarised { summary, through });
        }
        // The summary has been paid for, so a limit may have been reached.
        if !is_forced {
            self.pass_model_gate(dialogue.model(), fullness.tokens).await;
        }
        Ok(true)
    }

    /// Takes the memories out of a conversation's prompt, if it has one that is no longer so.
    pub(super) fn forget(&mut self, dialogue: &mut Dialogue) {
        if self.progress.prompt.is_compacted || !dialogue.briefing.has_outdated(&dialogue.known) {
            return;
        }
        let mut messages = dialogue.messages(&self.progress);
        let tokens_before = self.measure_of(dialogue, &messages).tokens as u64;
        messages.retain(|message| !is_note(message, MEMORIES));
        dialogue.reopen();
        self.record_opening(dialogue);
        let fullness = self.measure_of(dialogue, &messages).fullness();
        self.record(EventKind::PromptCompacted {
            messages,
            tokens_before,
            fullness,
            versions: self.progress.files.all(),
            exposure: Some(self.progress.exposure.record()),
            forgets: true,
        });
    }

    /// A capable model writes its own, as the rest of its work depends on it.
    async fn summarise(
        &mut self,
        dialogue: &Dialogue,
        middle: &[Message],
        room: usize,
    ) -> Result<Text, Stop> {
        let (rules, model, words) = match dialogue.tier() {
            Tier::Small => (SMALL, Some("light".to_owned()), 200),
            Tier::Capable => {
                (CAPABLE, dialogue.request.model.clone(), (room / 40).clamp(200, 1500))
            }
        };
        let mut request = Request {
            model,
            restates: true,
            urgent: dialogue.request.urgent,
            ..Request::default()
        };
        let bytes =
            fit::budget(&request, self.context.models.context(request.model.as_deref())) / 10 * 8;
        let work = self.progress.prompt.requests.first().or(match dialogue.earlier.first() {
            Some(Message::User(brief)) if dialogue.purpose == Purpose::Step => Some(brief),
            _ => None,
        });
        let mut work =
            work.filter(|_| dialogue.tier() == Tier::Capable).cloned().unwrap_or_default();
        text::shorten(&mut work, bytes / 10);
        let material = text::paragraphs([
            text::titled("The agent's present request, which it keeps", &work),
            text::titled("Messages to summarise", &written_out(middle, bytes)),
        ]);
        let mut failure = "it was cut off each time".into();
        for earlier_tries in 0..SUMMARY_TRIES {
            let rules = rules.trim_end().replace("{words}", &(words >> earlier_tries).to_string());
            request.messages =
                vec![Message::System(rules.into()), Message::User(material.as_str().into())];
            failure = match self.call_model(Purpose::Summary, &request).await {
                Ok(reply) if reply.finish == Finish::Length => continue,
                Ok(_) if let Some(summary) = self.progress.prompt.summary.as_ref() => {
                    return Ok(summary.clone());
                }
                Ok(_) => "the model refused, or wrote nothing".into(),
                Err(Stop::Failed(error)) => error,
                Err(stop) => return Err(stop),
            };
            break;
        }
        // The work goes on, or a filter could block it for good.
        self.notify([&format!("no summary of the earlier messages could be written: {failure}")]);
        let bytes = (words * BYTES_PER_WORD).min(fit::size(middle) / 4).max(400);
        let mut excerpts = Text::from(written_out(middle, bytes));
        text::shorten(&mut excerpts, bytes);
        Ok(format!("None could be written. These are excerpts:\n{excerpts}").into())
    }
}

/// `messages` as one text of about `bytes` at most.
fn written_out(messages: &[Message], bytes: usize) -> String {
    let line = |message: &Message| match message {
        Message::System(text) | Message::User(text) => format!("user: {text}"),
        Message::Tool { output, .. } => format!("result: {output}"),
        Message::Media(file) => format!("file: {}", file.name),
        Message::Assistant(reply) => {
            reply.tool_calls.iter().fold(format!("assistant: {}", reply.text), |mut line, call| {
                let _ = write!(line, "\ncalls {} {}", call.name, call.arguments);
                line
            })
        }
    };
    let mut lines: Vec<Text> = messages.iter().map(|message| line(message).into()).collect();
    let longest = share(lines.iter().map(|line| line.len() + 1), bytes).max(160);
    for line in &mut lines {
        text::shorten(line, longest);
    }
    lines.join("\n")
}

/// `frame` holds `{}` where a note goes. Blocks.
fn rewritten(
    mut messages: Vec<Message>,
    cut: &Cut,
    summary: &str,
    frame: &str,
    shelf: &LongTexts,
) -> Vec<Message> {
    for &(at, bytes) in &cut.clipped {
        if let Message::Tool { output, .. } = &mut messages[at] {
            *output = shelf.clip(output, bytes);
        }
    }
    let summary = (!cut.middle.is_empty()).then(|| {
        let pointer = shelf.keep(&written_out(&messages[cut.middle.clone()], usize::MAX));
        // The head may end on a question, which would look as if it were still open.
        let answers = matches!(messages[cut.middle.start], Message::Assistant(_))
            && matches!(messages[..cut.middle.start], [.., Message::User(_)]);
        let start = if answers { ", from your answer to the message above" } else { "" };
        let note = format!("{SUMMARY_TITLE}{start}:\n{summary}\n\n[It stands for {pointer}]");
        Message::User(frame.replace("{}", &note).into())
    });
    let mut kept = Vec::new();
    for (at, mut message) in messages.into_iter().enumerate() {
        kept.extend(summary.clone().filter(|_| at == cut.middle.start));
        // They are told anew, so no note stays that could not be taken back.
        if is_note(&message, MEMORIES) {
            continue;
        }
        let is_cleared = cut.cleared.binary_search(&at).is_ok();
        match &mut message {
            _ if cut.middle.contains(&at) && !cut.pinned.contains(&at) => continue,
            Message::Media(_) if is_cleared => continue,
            Message::Tool { output, .. } if is_cleared => {
                *output = format!("[Removed to save room: {}]", shelf.pointer(output)).into();
            }
            // Its count was of the prompt as it was.
            Message::Assistant(reply) => {
                (reply.usage, reply.earlier_tokens) = (Usage::default(), None);
            }
            _ => {}
        }
        kept.push(message);
    }
    kept
}
