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

use crate::agents::Profile;
use crate::config::Settings;
use crate::llm::{Request, ToolSpec};
use crate::memory::Memory;
use crate::protocol::{
    AgentName, ChatEntry, Decision, Intent, Mode, ModelReply, PlanId, PlanSpec, Purpose, SkillRun,
    Text, text,
};
use crate::skills::Catalogue;

/// How the router reaches a model. A turn gives it the replies on its tape first, so the router
/// must make the same calls when it is given the same replies.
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
    pub last_plan: Option<(PlanId, Arc<PlanSpec>)>,
    /// The default model's context, in tokens.
    pub context: usize,
}

#[derive(Debug)]
pub enum RouteError<E> {
    Call(E),
    /// The model's decision stayed invalid, or `Mode::Skill` names no allowed skill.
    Invalid(String),
}

/// The `routing_decision` for one message. A direct reply is left for the engine to stream.
pub async fn route<C: Caller>(
    caller: &mut C,
    request: &RoutingRequest,
    settings: &Settings,
) -> Routed<Decision, C> {
    let mut router = Router { caller, request, settings };
    let overruled = Decision::new(Intent::Task, 1.0);
    match &request.mode {
        Mode::Route => router.decide().await,
        Mode::Plan => Ok(Decision { plan: Some(router.plan(false, None).await?), ..overruled }),
        Mode::Skill(name) => {
            Ok(Decision { skills_to_run: vec![router.named_skill(name)?], ..overruled })
        }
    }
}

/// The first phase alone: a decision with only its intent and confidence.
pub async fn classify<C: Caller>(
    caller: &mut C,
    request: &RoutingRequest,
    settings: &Settings,
) -> Routed<Decision, C> {
    let label = Router { caller, request, settings }.classify().await?;
    Ok(Decision::new(label.intent, label.confidence))
}

type Routed<T, C> = Result<T, RouteError<<C as Caller>::Error>>;

/// One message on its way through the phases, each of which has a file of its own.
struct Router<'a, C> {
    caller: &'a mut C,
    request: &'a RoutingRequest,
    settings: &'a Settings,
}

impl<C: Caller> Router<'_, C> {
    async fn decide(&mut self) -> Routed<Decision, C> {
        let label = self.classify().await?;
        let mut decision = Decision::new(label.intent, label.confidence);
        if self.request.from.is_none() {
            match self.remember(label.memory).await {
                Ok(memories) => decision.memories = memories,
                // The message still gets its answer.
                Err(RouteError::Invalid(_)) => decision.memory_failed = true,
                Err(error) => return Err(error),
            }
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
