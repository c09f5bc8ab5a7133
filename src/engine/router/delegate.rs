//! The messages to peers, once match has chosen to delegate.

use std::fmt::Write;

use serde::Deserialize;

use super::menu::{self, RouteMenu};
use super::prompt::Prompt;
use super::{ModelCaller, Routed, Router, schema};
use reyn_protocol::{AgentName, AgentRequest, Purpose, Text, text};

const DELEGATE: Prompt = Prompt {
    name: "delegate",
    purpose: Purpose::Match,
    file: include_str!("../assets/prompts/delegate.md"),
};
const MESSAGE_BYTES: usize = 4000;
const ROLE_CHARS: usize = 200;
/// A peer may have several parts. With no limit, a small model can repeat itself without end.
const SPARE_PARTS: usize = 6;

#[derive(Deserialize)]
struct Split {
    parts: Vec<Part>,
    #[serde(default)]
    reply_text: String,
}

#[derive(Deserialize)]
struct Part {
    request: String,
    to: String,
}

impl<C: ModelCaller> Router<'_, C> {
    /// What to tell whoever waits, and one request for each peer that has a part of the work.
    ///
    /// Every peer on the menu is offered again. In match a small model stops at the first that
    /// fits, and it finds the others only as it writes the parts out.
    pub(super) async fn delegate(
        &mut self,
        least_parts: usize,
    ) -> Routed<(Option<Text>, Vec<AgentRequest>), C> {
        let request = self.request;
        let message = request.message(MESSAGE_BYTES);
        let peers = RouteMenu::peers(request, &message);
        let mut question = String::new();
        for peer in &peers {
            let role = text::one_line(&peer.role, ROLE_CHARS);
            let _ = writeln!(question, "Agent {}: {role}", peer.name);
        }
        let (earlier, language) = (request.earlier(), self.language());
        let _ = write!(question, "{earlier}{language}Request: {message}");

        let names: Vec<_> = peers.iter().map(|peer| &peer.name).collect();
        let part = schema::object([("request", schema::string()), ("to", schema::one_of(&names))]);
        let parts = schema::list(&part, least_parts, names.len() + SPARE_PARTS);
        let schema = schema::object([("parts", parts), ("reply_text", schema::string())]);
        let check = |split: Split| {
            let messages = briefs(&split.parts, &names)?
                .into_iter()
                .map(|(to, brief)| AgentRequest { to, request: brief.into() });
            let notice = Some(split.reply_text.trim()).filter(|notice| !notice.is_empty());
            Ok((notice.map(Text::from), messages.collect()))
        };
        self.ask(&DELEGATE, &question, schema, check).await
    }
}

/// Parts for the same peer become one brief.
fn briefs(parts: &[Part], peers: &[&AgentName]) -> Result<Vec<(AgentName, String)>, String> {
    if parts.is_empty() {
        return Err("give at least one part".to_owned());
    }
    let brief_for = |to: &String| {
        let &peer = peers.iter().find(|peer| peer.as_ref() == to).ok_or_else(|| {
            format!("{to:?} is not an agent; the agents are: {}", text::list(peers))
        })?;
        let own = parts.iter().filter(|part| part.to == *to).map(|part| part.request.trim());
        let own = menu::distinct(own.filter(|request| !request.is_empty()));
        if own.is_empty() {
            return Err(format!("the request to {peer} is empty"));
        }
        Ok((peer.clone(), own.join("\n")))
    };
    menu::distinct(parts.iter().map(|part| &part.to)).into_iter().map(brief_for).collect()
}
