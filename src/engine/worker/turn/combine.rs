//! How a small model's turn makes one answer from the work that it handed on.

use std::fmt::Write;
use std::path::Path;

use super::TurnWork;
use crate::router::RoutingRequest;
use crate::worker::briefing::Briefing;
use crate::worker::dialogue::Dialogue;
use crate::worker::tool_loop::{self, LoopHooks};
use crate::worker::{Stop, Worker};
use reyn_core::tape::{CallStage, NextMove};
use reyn_host::threads::blocking;
use reyn_llm::{Message, Request, fit};
use reyn_protocol::{Purpose, Text, Tier, ToldMessage, ToolCall, ToolResult, text};

const COMBINE: &str = include_str!("../../assets/prompts/combine.md");

/// One call without tools. It is no part of the conversation's prompt, so nothing of it is recorded
/// but its reply.
struct Combining<'a> {
    worker: &'a mut Worker,
    dialogue: Dialogue,
    request: Request,
    /// The peers' answers, if the call does not fit the model. They are worth more whole than cut.
    uncombined: Option<Text>,
}

impl LoopHooks for Combining<'_> {
    type Ending = Text;

    fn parts(&mut self) -> (&mut Worker, &mut Dialogue) {
        (self.worker, &mut self.dialogue)
    }

    fn ending_before(&self, next: &NextMove) -> Option<Text> {
        if *next == NextMove::Model { self.uncombined.clone() } else { None }
    }

    async fn call_model(&mut self) -> Result<(), Stop> {
        self.worker.call_model(Purpose::Reply, &self.request).await?;
        Ok(())
    }

    async fn call_tool(&mut self, _: &ToolCall, _: CallStage) -> Result<(), Stop> {
        Err(Stop::failed("the model called a tool, and was offered none"))
    }
}

impl TurnWork {
    /// One answer from the children's results. A child that failed is named in it.
    pub(super) async fn combine(
        &self,
        worker: &mut Worker,
        request: &RoutingRequest,
        is_from_peers: bool,
        deferred: Option<Text>,
    ) -> Result<Text, Stop> {
        let mut names = Vec::new();
        let mut answers = Vec::new();
        let mut failures = String::new();
        for (name, result) in &worker.progress.children {
            match result.clone().ok_or(Stop::Suspended)? {
                ToolResult { output, is_error: false, .. } => {
                    names.push(name.to_string());
                    answers.push(output);
                }
                ToolResult { output, .. } => {
                    let _ = write!(failures, "\n\n{name} did not answer: {output}");
                }
            }
        }
        if answers.is_empty() {
            return Err(Stop::failed(failures.trim_start()));
        }
        if !is_from_peers {
            return Ok((answers.join("\n\n") + &failures).into());
        }
        let context = worker.context.clone();
        let role = request.profile.role.clone();
        let tokens = context.models.context(None);
        let mut parts = vec![
            text::titled("Request", &self.task.turn.text),
            text::titled("Your own first reply", &deferred.unwrap_or_default()),
        ];
        let titled =
            |(name, answer): (&String, Text)| text::titled(&format!("Answer of {name}"), &answer);
        let answers = text::paragraphs(names.iter().zip(answers).map(titled));
        parts.push(answers.clone());
        parts.push(failures.trim_start().to_owned());
        // A small model otherwise keeps only the last answer, or rewrites one.
        let peers = names.join(" and ");
        parts.push(format!(
            "Tell the user what {peers} answered, in their own words, and leave nothing out."
        ));
        let dialogue = blocking(move || {
            let mut briefing = Briefing::new(&context, COMBINE, Tier::Small, Path::new(""), tokens);
            briefing.add_part("Your role", &role);
            let request = Request { restates: true, urgent: true, ..Request::default() };
            Dialogue::new(
                &context,
                (Purpose::Reply, Tier::Small),
                request,
                briefing,
                None,
                ToldMessage::default,
            )
        })
        .await;
        let messages = vec![dialogue.system(), Message::User(text::paragraphs(parts).into())];
        let inputs = vec![answers.as_str().into()];
        let request = Request { messages, inputs, ..dialogue.request.clone() };
        let fits = fit::size(&request.messages) <= fit::budget(&request, tokens);
        let uncombined = (!fits).then(|| answers.into());
        let combined = tool_loop::run(Combining { worker, dialogue, request, uncombined }).await?;
        Ok(format!("{combined}{failures}").into())
    }
}
