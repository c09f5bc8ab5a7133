//! Asking a model for one structured answer, and sending an invalid one back with the reason.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{ModelCaller, RouteError, Routed, Router};
use reyn_llm::{Labelling, Message, ReplySchema, Request};
use reyn_protocol::{Finish, ModelReply, Purpose, text};

const CORRECTIONS: usize = 2;
/// How much of an invalid answer, and of the reason, is repeated.
const ECHO_BYTES: usize = 4000;

pub struct Prompt {
    /// The name of its schema.
    pub name: &'static str,
    pub purpose: Purpose,
    /// Instructions, then examples, parted by `---` lines. An example's last line is its answer.
    pub file: &'static str,
}

impl Prompt {
    /// All that varies is in the last message, so a server can reuse its cache of the rest.
    fn messages(&self, question: &str) -> Vec<Message> {
        let mut parts = self.file.split("\n---\n").map(str::trim);
        let mut messages = vec![Message::System(parts.next().unwrap_or_default().into())];
        for (question, answer) in parts.filter_map(|example| example.rsplit_once('\n')) {
            messages.extend([Message::User(question.into()), Message::assistant(answer)]);
        }
        messages.push(Message::User(question.into()));
        messages
    }

    pub fn request(&self, question: &str, schema: Value, labelling: Option<Labelling>) -> Request {
        let messages = self.messages(question);
        Request {
            model: self.model(),
            fixed: messages.len() - 1,
            messages,
            schema: Some(ReplySchema { name: self.name, schema }),
            urgent: true,
            labelling,
            ..Request::default()
        }
    }

    fn model(&self) -> Option<String> {
        matches!(self.purpose, Purpose::Classify | Purpose::Remember).then(|| "light".to_owned())
    }
}

impl<C: ModelCaller> Router<'_, C> {
    pub(super) async fn ask<A: DeserializeOwned, T>(
        &mut self,
        prompt: &Prompt,
        question: &str,
        schema: Value,
        check: impl Fn(A) -> Result<T, String>,
    ) -> Routed<T, C> {
        self.ask_until_valid(prompt.purpose, prompt.request(question, schema, None), check).await
    }

    /// `check` gives the reason why an answer is invalid. It cannot lean on `schema`, which some
    /// providers ignore.
    pub(super) async fn ask_until_valid<A: DeserializeOwned, T>(
        &mut self,
        purpose: Purpose,
        mut request: Request,
        check: impl Fn(A) -> Result<T, String>,
    ) -> Routed<T, C> {
        let mut corrections = 0;
        loop {
            let call = self.caller.call(purpose, request.clone());
            let reply = call.await.map_err(RouteError::Call)?;
            let reason = match read(&reply).and_then(&check) {
                Ok(answer) => return Ok(answer),
                Err(reason) => text::abridge(&reason, ECHO_BYTES).into_owned(),
            };
            if corrections == CORRECTIONS {
                return Err(RouteError::Invalid(format!(
                    "the model's {} answer was invalid {} times: {reason}. Reword the message, \
                     use /skill or /plan new, or choose a stronger model",
                    purpose.name(),
                    CORRECTIONS + 1,
                )));
            }
            corrections += 1;
            // Some providers refuse an empty message.
            let echo = if reply.text.trim().is_empty() { "(nothing)" } else { &reply.text };
            let correction = format!("That is invalid: {reason}. Answer again, in JSON only.");
            request.messages.push(Message::assistant(text::abridge(echo, ECHO_BYTES)));
            request.messages.push(Message::User(correction.into()));
        }
    }
}

fn read<A: DeserializeOwned>(reply: &ModelReply) -> Result<A, String> {
    match reply.finish {
        Finish::Stop => serde_json::from_str(&reply.text)
            .map_err(|error| format!("it is not the JSON that was asked for ({error})")),
        Finish::Length => Err("it ran out of output tokens".to_owned()),
        Finish::Filtered => Err("the model refused, or the provider withheld it".to_owned()),
    }
}
