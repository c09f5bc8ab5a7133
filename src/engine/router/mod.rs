//! Decides what to do with a message: classify, then match, then plan. It acts on nothing.

mod classify;
mod context;
mod delegate;
mod matching;
mod menu;
mod planner;
mod prompt;
mod remember;
mod schema;

use std::sync::Arc;

pub use classify::MemoryWish;
pub use menu::most_relevant;

use crate::agents::Profile;
use crate::memory::Memory;
use crate::skills::SkillCatalogue;
use reyn_coordinator::job::LastPlan;
use reyn_host::config::Settings;
use reyn_llm::Request;
use reyn_protocol::{
    AgentName, Background, ChatEntry, Decision, Intent, MemoryChange, ModelReply, Purpose,
    RoutingMode, SkillRun, Text, Tier, ToolSpec, text,
};

/// How the router reaches a model. A turn gives it the replies on its tape first, so the router
/// must make the same calls when it is given the same replies.
pub trait ModelCaller: Send {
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
    pub mode: RoutingMode,
    /// The agent that is asked.
    pub profile: Profile,
    /// The peer that wrote the message. Only the user's own words create memories.
    pub from: Option<AgentName>,
    /// The operator's words that this message is or serves, and what a peer sent with it.
    pub background: Background,
    /// The latest messages before this one, oldest first.
    pub history: Vec<ChatEntry>,
    /// Filtered by the profile already.
    pub available_skills: Arc<SkillCatalogue>,
    pub available_agents: Vec<Profile>,
    /// What a planned step may list.
    pub available_tools: Vec<ToolSpec>,
    pub memory: Memory,
    /// The plan that a request to revise refers to.
    pub last_plan: Option<LastPlan>,
    /// A line on each of the agent's unfinished plans, newest first.
    pub plans: Vec<String>,
    /// The tier of the model that classifies.
    pub labeller: Tier,
    /// The default model's context, in tokens.
    pub context: usize,
}

#[derive(Debug)]
pub enum RouteError<E> {
    Call(E),
    /// The model's decision stayed invalid, or `Mode::Skill` names no allowed skill.
    Invalid(String),
}

/// A small model's `routing_decision` for one message. A direct reply is left for the engine to stream.
pub async fn route<C: ModelCaller>(
    caller: &mut C,
    request: &RoutingRequest,
    settings: &Settings,
) -> Routed<Decision, C> {
    let mut router = Router { caller, request, settings };
    let background = request.with_referents(false);
    let overruled = Decision { background, ..Decision::new(Intent::Task, 1.0) };
    match &request.mode {
        RoutingMode::Route | RoutingMode::Command | RoutingMode::Compact => router.decide().await,
        RoutingMode::Plan => Ok(Decision { plan: Some(router.plan(None).await?), ..overruled }),
        RoutingMode::Skill(name) => {
            Ok(Decision { skills_to_run: vec![router.named_skill(name)?], ..overruled })
        }
    }
}

/// The first phase alone: a decision with only its intent and confidence, and what the operator
/// wants of the memory.
pub async fn classify<C: ModelCaller>(
    caller: &mut C,
    request: &RoutingRequest,
    settings: &Settings,
) -> Routed<(Decision, MemoryWish), C> {
    let label = Router { caller, request, settings }.classify().await?;
    Ok((Decision::new(label.intent, label.confidence), label.memory))
}

pub async fn remember<C: ModelCaller>(
    caller: &mut C,
    request: &RoutingRequest,
    settings: &Settings,
    wish: MemoryWish,
) -> Routed<Vec<MemoryChange>, C> {
    Router { caller, request, settings }.remember(wish).await
}

type Routed<T, C> = Result<T, RouteError<<C as ModelCaller>::Error>>;

/// One message on its way through the phases, each of which has a file of its own.
struct Router<'a, C> {
    caller: &'a mut C,
    request: &'a RoutingRequest,
    settings: &'a Settings,
}

impl<C: ModelCaller> Router<'_, C> {
    async fn decide(&mut self) -> Routed<Decision, C> {
        let label = self.classify().await?;
        let mut decision = Decision::new(label.intent, label.confidence);
        match self.remember(label.memory).await {
            Ok(memories) => decision.memories = memories,
            // The message still gets its answer.
            Err(RouteError::Invalid(_)) => decision.memory_failed = true,
            Err(error) => return Err(error),
        }
        match decision.intent {
            Intent::Task | Intent::FreshLookup => self.dispatch(decision, label.steps > 1).await,
            _ => Ok(decision),
        }
    }

    fn named_skill(&self, name: &str) -> Routed<SkillRun, C> {
        let RoutingRequest { available_skills, profile, user_message, .. } = self.request;
        let skill = available_skills.get(name).ok_or_else(|| {
            let allowed = text::list(available_skills.skills.iter().map(|skill| &skill.name));
            RouteError::Invalid(format!(
                "agent {} has no skill {name:?}; its skills are: {allowed}",
                profile.name
            ))
        })?;
        Ok(SkillRun { skill: skill.name.clone(), input: user_message.clone() })
    }
}
