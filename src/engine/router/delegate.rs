//! The messages to the peers that match has chosen.

use std::collections::HashMap;
use std::fmt::Write;

use serde::Deserialize;

use super::prompt::Prompt;
use super::{Caller, Routed, Router, schema};
use crate::protocol::{AgentName, AgentRequest, Purpose, Text, text};

const DELEGATE: Prompt = Prompt {
    name: "delegate",
    purpose: Purpose::Match,
    file: include_str!("../../../assets/prompts/delegate.md"),
};
const MESSAGE_BYTES: usize = 4000;
const ROLE_CHARS: usize = 200;

#[derive(Deserialize)]
struct Briefs {
    requests: HashMap<String, String>,
    #[serde(default)]
    reply_text: String,
}

impl<C: Caller> Router<'_, C> {
    /// What to tell whoever waits, and one request for each of `peers`.
    pub(super) async fn delegate(
        &mut self,
        peers: &[AgentName],
        follow_up: bool,
    ) -> Routed<(Option<Text>, Vec<AgentRequest>), C> {
        let request = self.request;
        let mut question = String::new();
        for peer in request.available_agents.iter().filter(|peer| peers.contains(&peer.name)) {
            let role = text::one_line(&peer.role, ROLE_CHARS);
            let _ = writeln!(question, "Agent {}: {role}", peer.name);
        }
        let (earlier, language) = (request.earlier(), self.language());
        let _ = write!(question, "{earlier}{language}Request: {}", request.message(MESSAGE_BYTES));

        let requests = schema::object(peers.iter().map(|peer| (peer.as_ref(), schema::string())));
        let schema = schema::object([("requests", requests), ("reply_text", schema::string())]);
        let check = |briefs: Briefs| {
            let message_to = |peer: &AgentName| {
                let brief = briefs.requests.get(peer.as_ref()).map_or("", |brief| brief.trim());
                if brief.is_empty() {
                    return Err(format!("the request to {peer} is missing"));
                }
                let request = request.with_material(brief, follow_up).into();
                Ok(AgentRequest { to: peer.clone(), request })
            };
            let messages = peers.iter().map(message_to).collect::<Result<_, _>>()?;
            let notice = Some(briefs.reply_text.trim()).filter(|notice| !notice.is_empty());
            Ok((notice.map(Text::from), messages))
        };
        self.ask(&DELEGATE, &question, schema, check).await
    }
}
