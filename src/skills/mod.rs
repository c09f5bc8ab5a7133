//! Agent Skills: finding them, reading them, and turning one into a plan.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::Config;
use crate::protocol::{PlanSpec, StepSpec, Text};

#[derive(Debug, Clone, PartialEq)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub positive: Vec<String>,
    pub negative: Vec<String>,
    pub tools: Vec<String>,
    /// Empty for a skill of one phase.
    pub steps: Vec<StepSpec>,
    pub body: Text,
    /// Absent for a built-in skill.
    pub folder: Option<PathBuf>,
    /// False where `disable-model-invocation` keeps it from the router and `run_skill`.
    pub for_models: bool,
}

impl Skill {
    /// A valid plan whose goal is `input`. It holds none of the body, so a re-run reads that anew.
    pub fn plan(&self, _input: &str) -> PlanSpec {
        todo!()
    }

    /// The body with `$ARGUMENTS` filled in, and where its bundled files are.
    pub fn instructions(&self, _input: &str) -> String {
        todo!()
    }
}

/// The skills as they were at one moment.
#[derive(Debug, Clone, Default)]
pub struct Catalogue {
    pub skills: Vec<Arc<Skill>>,
    /// One line for each skill that was skipped, naming its file and the cause.
    pub problems: Vec<String>,
}

impl Catalogue {
    pub fn get(&self, _name: &str) -> Option<&Arc<Skill>> {
        todo!()
    }

    /// Only those that a profile's `allowed_skills` lets through.
    pub fn allowed(&self, _allowed: Option<&[String]>) -> Self {
        todo!()
    }

    /// The best `limit` skills for `message` among those for models, best first.
    pub fn shortlist(&self, _message: &str, _limit: usize) -> Vec<Arc<Skill>> {
        todo!()
    }
}

pub struct Skills {}

impl Skills {
    /// Reads nothing yet.
    pub fn new(_config: &Arc<Config>) -> Self {
        todo!()
    }

    /// The skills as they are now; only changed files are read again. Blocks.
    pub fn catalogue(&self) -> Arc<Catalogue> {
        todo!()
    }
}

/// The project's `AGENTS.md`, or nothing. Cheap enough to call for every step. Blocks.
pub fn project_instructions(_config: &Config) -> String {
    todo!()
}
