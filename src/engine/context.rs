//! What a chain runs with: its settings, and the outside things that its workers use. It holds keys,
//! so it lives in memory only.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use indicatif::DecimalBytes;

use super::chain_settings::chain_settings;
use super::own_tools;
use super::router::{ModelCaller, RoutingRequest};
use crate::agents::Roster;
use crate::memory::Memory;
use crate::skills::{Skill, SkillCatalogue, Skills};
use reyn_coordinator::ChainSettings;
use reyn_core::plan::{self, KnownNames, expression, keys, params};
use reyn_host::config::Config;
use reyn_host::threads::blocking;
use reyn_llm::{LlmError, Models, Request};
use reyn_protocol::{
    AgentName, ChainId, EngineTool, ModelReply, Params, PlanHeader, PlanId, PlanSpec, Purpose,
    Refusal, Sink, StepSpec, Text, Tier, ToolSpec, Work, text,
};
use reyn_store::Archive;
use reyn_tools::Tools;

/// What the contexts of one process share: connections, loaded models and MCP servers.
#[derive(Clone, Default)]
pub struct Pools {
    models: Arc<reyn_llm::ModelPool>,
    tools: Arc<reyn_tools::ToolPool>,
}

impl Pools {
    pub async fn shut_down(&self) {
        self.tools.shut_down().await;
    }
}

pub struct Context {
    pub config: Arc<Config>,
    pub models: Models,
    pub tools: Tools,
    pub skills: Skills,
    pub archive: Archive,
    settings: ChainSettings,
    problems: Mutex<Problems>,
}

impl AsRef<ChainSettings> for Context {
    fn as_ref(&self) -> &ChainSettings {
        &self.settings
    }
}

/// Broken skills, profiles and memories. Each is told to the operator once.
#[derive(Default)]
struct Problems {
    seen: BTreeSet<String>,
    untold: Vec<String>,
}

impl Context {
    /// Starts no server.
    pub fn new(config: Config, pools: &Pools) -> Arc<Self> {
        let config = Arc::new(config);
        let models = Models::new(&config, &pools.models);
        Arc::new(Self {
            tools: Tools::new(&config, &pools.tools),
            skills: Skills::new(&config),
            archive: Archive::new(&config.project),
            settings: chain_settings(&config, &models),
            models,
            problems: Mutex::default(),
            config,
        })
    }

    /// Refuses a default model that cannot be used.
    pub fn check_model(&self) -> Result<(), Refusal> {
        self.models.check(&self.config.settings.model).map_err(Refusal::invalid)
    }

    /// What a shell should say of the built-in model, before work that `classifies` a message or not.
    pub fn model_notes(&self, classifies: bool) -> Vec<String> {
        let models = &self.models;
        let unconfigured = (!models.is_configured()).then(|| {
            format!(
                "No model is configured, so the built-in one answers: a small {} model, for trying \
                 reyn. Switch with --model provider/name, or with /model in the console.",
                models.builtin_languages()
            )
        });
        let download = models.pending_download(classifies).map(|bytes| {
            format!("Its first call downloads up to {} from Hugging Face.", DecimalBytes(bytes))
        });
        unconfigured.into_iter().chain(download).collect()
    }

    /// A request to route `message` as the first of a conversation. It has no tools yet: a label
    /// needs none, and should not wait while those of many servers are read.
    pub async fn routing_request(
        self: &Arc<Self>,
        agent: &AgentName,
        message: Text,
    ) -> Result<RoutingRequest, Refusal> {
        let (context, agent) = (self.clone(), agent.clone());
        self.tools.start();
        let tier = self.models.tier(Some("light")).await;
        blocking(move || {
            let project = &context.config.project;
            let (roster, memory) = (Roster::load(project), Memory::load(project, &agent));
            let profile = roster.get(agent.as_ref())?.clone();
            let catalogue = context.skills.catalogue();
            context.note(catalogue.problems.iter().chain(&roster.problems).chain(&memory.problems));
            Ok(RoutingRequest {
                user_message: message,
                available_skills: Arc::new(catalogue.allowed(profile.allowed_skills.as_deref())),
                available_agents: roster.reachable(&agent).into_iter().cloned().collect(),
                labeller: tier,
                context: context.models.context(None),
                profile,
                memory,
                ..RoutingRequest::default()
            })
        })
        .await
    }

    pub(super) fn note<'a>(&self, found: impl Iterator<Item = &'a String>) {
        let Problems { seen, untold } =
            &mut *self.problems.lock().unwrap_or_else(PoisonError::into_inner);
        untold.extend(found.filter(|&problem| seen.insert(problem.clone())).cloned());
    }

    /// Each is given once.
    pub fn take_problems(&self) -> Vec<String> {
        self.note(self.models.take_notices().iter());
        std::mem::take(&mut self.problems.lock().unwrap_or_else(PoisonError::into_inner).untold)
    }

    fn all_tools(&self, tier: Tier) -> impl Iterator<Item = ToolSpec> {
        let own = own_tools::FOR_STEPS.map(|tool| own_tools::spec(tool, tier));
        self.tools.known(tier).into_iter().chain(own)
    }

    pub fn usable_tools(&self, tier: Tier) -> impl Iterator<Item = ToolSpec> {
        self.all_tools(tier).filter(|tool| !reyn_tools::is_denied(&self.config, &tool.name))
    }

    /// Waits for an MCP server only if one of `names` may be its own.
    pub(super) async fn wait_for_tools(&self, names: &[String]) {
        self.tools.wait_for(names).await;
    }

    /// `run_skill` is described with the skills that suit `task`. Blocks.
    pub(super) fn tools_named(
        &self,
        names: &[String],
        tier: Tier,
        agent: &AgentName,
        task: &str,
    ) -> Result<Vec<ToolSpec>, Refusal> {
        const SKILLS_SHOWN: usize = 8;
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut tools: Vec<_> =
            self.all_tools(tier).filter(|tool| names.contains(&tool.name)).collect();
        if let Some(name) = names.iter().find(|&name| !tools.iter().any(|tool| tool.name == *name))
        {
            return Err(self.with_mcp_failures(format!("the tool {name:?} is not available")));
        }
        if let Some(run_skill) = tools.iter_mut().find(|tool| tool.name == EngineTool::RunSkill) {
            let skills = self.skills_of(agent)?.shortlist(task, SKILLS_SHOWN);
            // In one order for every task, so that the tools stay the same while all skills fit.
            let names = text::list(skills.iter().map(|skill| &skill.name).collect::<BTreeSet<_>>());
            run_skill.description = format!("{} Skills: {names}.", run_skill.description);
        }
        Ok(tools)
    }

    fn skills_of(&self, agent: &AgentName) -> Result<SkillCatalogue, Refusal> {
        let roster = Roster::load(&self.config.project);
        let allowed = roster.get(agent.as_ref())?.allowed_skills.as_deref();
        Ok(self.skills.catalogue().allowed(allowed))
    }

    /// The skill as it is now, if `agent` may run it. Blocks.
    pub fn skill(&self, agent: &AgentName, name: &str) -> Result<Arc<Skill>, Refusal> {
        let allowed = self.skills_of(agent)?;
        allowed.get(name).cloned().ok_or_else(|| {
            let skills = text::list(allowed.skills.iter().map(|skill| &skill.name));
            match self.skills.catalogue().get(name) {
                Some(_) => Refusal::denied(format!(
                    "skill {name} is not in the allowed_skills of agent {agent}; the skills are: {skills}"
                )),
                None => Refusal::not_found(format!("unknown skill {name:?}; the skills are: {skills}")),
            }
        })
    }

    /// The agents that `agent` may write to. Blocks.
    pub(super) fn peers(&self, agent: &AgentName) -> Vec<AgentName> {
        let roster = Roster::load(&self.config.project);
        roster.reachable(agent).into_iter().map(|profile| profile.name.clone()).collect()
    }

    /// Refuses a plan for any mistake that can be known before it starts.
    pub async fn check_plan(
        self: &Arc<Self>,
        agent: &AgentName,
        spec: &PlanSpec,
        given: &Params,
    ) -> Result<(), Refusal> {
        keys::check(spec)?;
        let params = params::with_defaults(spec, given);
        expression::goal(spec, &params)
            .map_err(|fault| Refusal::invalid(format!("goal: {fault}")))?;
        keys::check_values(spec, &params)?;
        self.check_steps(agent, &spec.steps).await
    }

    /// Refuses steps that name a tool, runner, skill, agent or model that `agent` does not have.
    pub async fn check_steps(
        self: &Arc<Self>,
        agent: &AgentName,
        steps: &[StepSpec],
    ) -> Result<(), Refusal> {
        let is_own = |step: &&StepSpec| matches!(&step.work, Work::Peer(peer) if peer == agent);
        if let Some(step) = steps.iter().find(is_own) {
            let id = &step.id;
            return Err(Refusal::invalid(format!(
                "{id} is handed to {agent}, who runs this plan; leave out its agent, or name another"
            )));
        }
        let tools: BTreeSet<&String> = steps.iter().flat_map(StepSpec::tools).collect();
        self.wait_for_tools(&tools.into_iter().cloned().collect::<Vec<_>>()).await;
        let mut known = self.known_tools();
        if steps.iter().any(|step| matches!(step.work, Work::Skill(_) | Work::Peer(_))) {
            let (context, agent) = (self.clone(), agent.clone());
            let (skills, peers) =
                blocking(move || (context.skills_of(&agent), context.peers(&agent))).await;
            known.skills = skills?.skills.iter().map(|skill| skill.name.clone()).collect();
            known.agents = peers;
        }
        steps.iter().try_for_each(|step| self.check_step(step, &known))
    }

    /// Refuses steps that a model wrote, if they name a skill that is for the operator alone.
    pub(super) async fn check_open_to_models(
        self: &Arc<Self>,
        agent: &AgentName,
        steps: &[StepSpec],
    ) -> Result<(), Refusal> {
        for step in steps {
            let Work::Skill(name) = &step.work else { continue };
            let name = name.clone();
            let (context, agent) = (self.clone(), agent.clone());
            blocking(move || context.skill(&agent, &name)).await?.check_open_to_models()?;
        }
        Ok(())
    }

    fn known_tools(&self) -> KnownNames {
        KnownNames {
            tools: self.all_tools(Tier::Small).map(|tool| tool.name).collect(),
            runners: self.config.settings.runners.keys().map(|name| name.as_str().into()).collect(),
            ..KnownNames::default()
        }
    }

    fn check_step(&self, step: &StepSpec, known: &KnownNames) -> Result<(), Refusal> {
        plan::check_names(step, known).map_err(|invalid| {
            let may_be_of_server = step.tools().iter().any(|tool| !known.tools.contains(tool));
            if may_be_of_server {
                self.with_mcp_failures(invalid.0)
            } else {
                Refusal::invalid(invalid.0)
            }
        })?;
        let launcher = self.config.settings.launcher(step.runner.as_deref()).unwrap_or_default();
        if step.is_isolated() && !launcher.is_empty() {
            let id = &step.id;
            return Err(Refusal::invalid(format!(
                "{id} has isolate, and a runner with a launcher, whose commands cannot be isolated; keep one"
            )));
        }
        let checked = step.model().map_or(Ok(()), |model| self.models.check(model));
        checked.map_err(|fault| Refusal::invalid(format!("{}: {fault}", step.id)))
    }

    /// A server that is down is the likely reason for a missing tool.
    fn with_mcp_failures(&self, fault: String) -> Refusal {
        let failed = self.tools.mcp_status().into_iter().filter(|server| server.error.is_some());
        Refusal::invalid(
            failed.fold(fault, |fault, server| format!("{fault}. MCP server {server}")),
        )
    }

    /// The header of a plan that the operator starts, under an id that no stored plan has.
    pub(super) fn new_header(&self, agent: AgentName, root: ChainId) -> PlanHeader {
        let mut id = PlanId::random();
        while self.archive.layout().agent_of(&id).is_some() {
            id = PlanId::random();
        }
        PlanHeader {
            folder: self.folder(),
            ..PlanHeader::new(id, agent, root, jiff::Timestamp::now())
        }
    }

    /// Where the command was started, from the project's root.
    pub(super) fn folder(&self) -> String {
        let folder = self.config.launch.folder().strip_prefix(self.config.project.root());
        folder.map(|folder| folder.to_string_lossy().into_owned()).unwrap_or_default()
    }
}

/// Calls the model and records nothing, for commands that act on nothing.
pub struct Unrecorded<'a>(pub &'a Context);

impl ModelCaller for Unrecorded<'_> {
    type Error = LlmError;

    async fn call(&mut self, _: Purpose, request: Request) -> Result<ModelReply, LlmError> {
        let quiet: Sink = Arc::new(|_| {});
        self.0.models.complete(&request, &quiet).await
    }
}
