//! Decides what to do with a message: classify, then match, then plan. It acts on nothing.

use std::sync::Arc;

use crate::agents::Profile;
use crate::config::Settings;
use crate::llm::{Request, ToolSpec};
use crate::memory::Memory;
use crate::protocol::{
    AgentName, ChatEntry, Decision, Mode, ModelReply, PlanId, PlanSpec, Purpose, Text,
};
use crate::skills::Catalogue;

/// How the router reaches a model. In a turn, calls are recorded and replayed by position, so the
/// router must make the same calls in the same order when it is given the same replies.
pub trait Caller: Send {
    type Error;

    fn call(
        &mut self,
        purpose: Purpose,
        request: Request,
    ) -> impl Future<Output = Result<ModelReply, Self::Error>> + Send;
}

/// `chat_routing_request`.
#[derive(Debug, Clone, Default)]
pub struct RoutingRequest {
    pub user_message: Text,
    pub mode: Mode,
    /// The agent that is asked.
    pub profile: Profile,
    /// The peer that wrote the message. Only the user's own words create memories.
    pub from: Option<AgentName>,
    /// The latest messages before this one, oldest first.
    pub history: Vec<ChatEntry>,
    /// Filtered by the profile already.
    pub available_skills: Arc<Catalogue>,
    pub available_agents: Vec<Profile>,
    /// What a planned step may list.
    pub available_tools: Vec<ToolSpec>,
    pub memory: Memory,
    /// The plan that a request to revise refers to.
    pub last_plan: Option<(PlanId, PlanSpec)>,
    /// The default model's context, in tokens.
    pub context: usize,
}

#[derive(Debug)]
pub enum RouteError<E> {
    Call(E),
    /// The model's decision stayed invalid, or `Mode::Skill` names no allowed skill.
    Invalid(String),
}

pub async fn route<C: Caller>(
    _caller: &mut C,
    _request: &RoutingRequest,
    _settings: &Settings,
) -> Result<Decision, RouteError<C::Error>> {
    todo!()
}
