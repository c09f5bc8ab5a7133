//! The prompt of a direct reply.

use std::sync::Arc;

use super::prompt::Prompt;
use crate::engine::history::Window;
use crate::engine::router::Caller;
use crate::engine::{Context, Unrecorded, blocking};
use crate::llm::{LlmError, Message, Request};
use crate::memory::Memory;
use crate::protocol::{AgentName, Decision, Intent, Purpose, Refusal, Text, mention};
use crate::tools;

const REPLY: &str = include_str!("../../../assets/prompts/reply.md");
const CLARIFY: &str = include_str!("../../../assets/prompts/clarify.md");
const RESEARCH: &str = include_str!("../../../assets/prompts/research.md");
const RECALL_BYTES: usize = 16 * 1024;

/// Only a message `from_user` can attach files. Blocks.
pub fn request(
    context: &Context,
    agent: &AgentName,
    message: &str,
    from_user: bool,
    decision: &Decision,
    mut window: Window,
) -> Result<Request, Refusal> {
    let config = &context.config;
    let names = match decision.intent {
        _ if decision.web_research => vec!["web_search".to_owned(), "web_fetch".to_owned()],
        Intent::Task | Intent::FreshLookup => {
            context.usable_tools().map(|tool| tool.name).collect()
        }
        _ => Vec::new(),
    };
    let tools = context.tools_named(&names, agent, message)?;
    let tokens = context.models.context(None);

    let mut system = Prompt::for_agent(REPLY, config, agent)?;
    let memory = Memory::load(&config.project, agent);
    if decision.intent == Intent::MemoryRecall {
        system.text(&memory.index());
    }
    let recalled = memory.recall(message, RECALL_BYTES.min(tokens / 2));
    system.part("What you remember from earlier conversations", &recalled);
    system.part("Summary of the middle of this conversation", &window.summary);
    system.surroundings(&tools, config);
    if decision.web_research {
        system.text(RESEARCH);
    } else if decision.intent == Intent::Clarification {
        system.text(CLARIFY);
    }
    let mut user = Prompt::default();
    user.text(message);
    if from_user {
        // After a mistyped name, an earlier file would be taken for the one that was meant.
        match mention::all(message).next() {
            Some(_) => user.text(&tools::attachments(config, message).text),
            None => window.attach_files(config),
        }
    }
    let mut messages = vec![Message::System(system.into())];
    messages.extend(window.messages(tokens));
    messages.push(Message::User(user.into()));
    Ok(Request { messages, tools, urgent: true, ..Request::default() })
}

/// The reply that `decision` leads to, recording nothing. `None` where it would need tools.
pub async fn direct_reply(
    context: &Arc<Context>,
    agent: AgentName,
    message: Text,
    decision: Decision,
) -> Result<Option<Text>, LlmError> {
    let reader = context.clone();
    let built =
        blocking(move || request(&reader, &agent, &message, true, &decision, Window::default()));
    let request = built.await.map_err(|refusal| LlmError::Failed(refusal.0))?;
    if !request.tools.is_empty() {
        return Ok(None);
    }
    Ok(Some(Unrecorded(context).call(Purpose::Reply, request).await?.text))
}
