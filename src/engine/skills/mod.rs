//! Agent Skills: finding them, reading them, and turning one into a plan.

mod discovery;
mod skill;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use discovery::{FoundSkill, SkillSearch};
pub use skill::{Skill, canonical_name};

use crate::ranking::Ranking;
use reyn_host::config::{Config, Project, read_text};
use reyn_protocol::{BuiltInTool, EngineTool, PermissionKey};

const BUILT_IN: [&str; 3] = [
    include_str!("../assets/skills/summarize-files/SKILL.md"),
    include_str!("../assets/skills/review-diff/SKILL.md"),
    include_str!("../assets/skills/research-report/SKILL.md"),
];

/// The skills as they were at one moment.
#[derive(Debug, Clone, Default)]
pub struct SkillCatalogue {
    /// The project's first, then the user's, then the built-in ones.
    pub skills: Vec<Arc<Skill>>,
    /// One line for each skill that was skipped or restricted, naming its file and the cause.
    pub problems: Vec<String>,
    /// Built on first use.
    ranking: Arc<OnceLock<Ranking>>,
}

impl SkillCatalogue {
    pub fn new(skills: Vec<Arc<Skill>>) -> Self {
        Self { skills, ..Self::default() }
    }

    /// By its name in any letter case, or else by the name of its folder.
    pub fn get(&self, name: &str) -> Option<&Arc<Skill>> {
        let canonical = canonical_name(name);
        let in_folder = |skill: &&Arc<Skill>| {
            skill.folder.as_deref().and_then(Path::file_name).is_some_and(|folder| folder == name)
        };
        self.skills
            .iter()
            .find(|skill| skill.name == canonical)
            .or_else(|| self.skills.iter().find(in_folder))
    }

    /// Only those that a profile's `allowed_skills` lets through.
    pub fn allowed(&self, allowed: Option<&[String]>) -> Self {
        let Some(allowed) = allowed else { return self.clone() };
        let allowed: Vec<_> = allowed.iter().filter_map(|name| self.get(name)).collect();
        let is_allowed =
            |skill: &&Arc<Skill>| allowed.iter().any(|other| Arc::ptr_eq(skill, other));
        let skills = self.skills.iter().filter(is_allowed).cloned().collect();
        Self { problems: self.problems.clone(), ..Self::new(skills) }
    }

    /// The best `limit` skills for `message` among those for models, best first.
    pub fn shortlist(&self, message: &str, limit: usize) -> Vec<Arc<Skill>> {
        let skills: Vec<_> = self.skills.iter().filter(|skill| skill.for_models).collect();
        let describe = |skill: &&Arc<Skill>| {
            format!("{} {} {}", skill.name, skill.description, skill.positive.join(" "))
        };
        let ranking = self.ranking.get_or_init(|| Ranking::new(skills.iter().map(describe)));
        ranking.best(message, &skills, limit).into_iter().map(|&skill| Arc::clone(skill)).collect()
    }
}

pub struct Skills {
    project: Project,
    home: PathBuf,
    is_project_trusted: bool,
    default_tools: Vec<String>,
    last: Mutex<Option<Loaded>>,
}

struct Loaded {
    search: SkillSearch,
    files: HashMap<FoundSkill, Result<Arc<Skill>, String>>,
    catalogue: Arc<SkillCatalogue>,
}

/// What a skill that lists no tools gets: all but those of MCP servers, and those that are denied.
fn default_tools(config: &Config) -> Vec<String> {
    let (free, governed): (Vec<BuiltInTool>, Vec<_>) =
        BuiltInTool::ALL.iter().partition(|tool| tool.rules().permission == PermissionKey::Free);
    let own = [EngineTool::RunSkill, EngineTool::AskUser].map(EngineTool::name);
    let names = free.into_iter().map(BuiltInTool::name).chain(own);
    let names = names.chain(governed.into_iter().map(BuiltInTool::name));
    names.filter(|name| !reyn_tools::is_denied(config, name)).map(str::to_owned).collect()
}

impl Skills {
    /// Reads nothing yet.
    pub fn new(config: &Config) -> Self {
        Self {
            project: config.project.clone(),
            home: config.user.home.clone(),
            is_project_trusted: config.trusted,
            default_tools: default_tools(config),
            last: Mutex::default(),
        }
    }

    /// The skills as they are now; only changed files are read again. Blocks.
    pub fn catalogue(&self) -> Arc<SkillCatalogue> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let search = SkillSearch::run(&self.roots());
        if let Some(loaded) = last.as_ref().filter(|loaded| loaded.search == search) {
            return Arc::clone(&loaded.catalogue);
        }
        let mut known = last.take().map(|loaded| loaded.files).unwrap_or_default();
        let mut files = HashMap::new();
        let mut catalogue =
            SkillCatalogue { problems: search.problems.clone(), ..SkillCatalogue::default() };
        let mut taken: HashMap<String, &FoundSkill> = HashMap::new();
        for found in &search.found {
            let read = known.remove(found).unwrap_or_else(|| self.read(&found.path));
            match read.as_ref().map(|skill| (skill, taken.entry(skill.name.clone()))) {
                Err(problem) => catalogue.problems.push(problem.clone()),
                Ok((skill, Entry::Vacant(name))) => {
                    name.insert(found);
                    let allowed =
                        self.as_far_as_trusted(skill, &found.path, &mut catalogue.problems);
                    catalogue.skills.push(allowed);
                }
                Ok((skill, Entry::Occupied(first))) if first.get().root == found.root => {
                    let (path, first) = (found.path.display(), first.get().path.display());
                    catalogue
                        .problems
                        .push(format!("{path}: {first} is named {:?} too; rename one", skill.name));
                }
                Ok(_) => {} // overridden on purpose
            }
            files.insert(found.clone(), read);
        }
        for source in BUILT_IN {
            match Skill::parse(source, Path::new("built-in skill"), &self.default_tools) {
                Ok(skill) if taken.contains_key(&skill.name) => {}
                Ok(skill) => catalogue.skills.push(Arc::new(skill)),
                Err(error) => catalogue.problems.push(error.0),
            }
        }
        let catalogue = Arc::new(catalogue);
        *last = Some(Loaded { search, files, catalogue: Arc::clone(&catalogue) });
        catalogue
    }

    /// The skills of an untrusted project run on the model that the user chose.
    fn as_far_as_trusted(
        &self,
        skill: &Arc<Skill>,
        path: &Path,
        problems: &mut Vec<String>,
    ) -> Arc<Skill> {
        let is_users_own = Self::roots_in(&self.home).iter().any(|root| path.starts_with(root));
        let names_model = skill.steps.iter().any(|step| step.model().is_some());
        if self.is_project_trusted || is_users_own || !names_model {
            return Arc::clone(skill);
        }
        problems.push(format!(
            "{}: its steps run on your default model, as the project is not trusted to choose \
             another; trust it with --trust",
            path.display()
        ));
        let mut skill = Skill::clone(skill);
        for step in &mut skill.steps {
            step.forget_model();
        }
        Arc::new(skill)
    }

    /// An earlier one wins.
    fn roots(&self) -> Vec<PathBuf> {
        [Self::roots_in(&self.project.root()), Self::roots_in(&self.home)].concat()
    }

    fn roots_in(base: &Path) -> [PathBuf; 2] {
        [base.join(".agents/skills"), base.join(".claude/skills")]
    }

    fn read(&self, path: &Path) -> Result<Arc<Skill>, String> {
        let real = path
            .canonicalize()
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        // Its folder becomes readable unasked, so a link may leave the project only for a skill.
        let is_skill = real.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"));
        let project = self.project.root();
        if !is_skill && path.starts_with(&project) && !real.starts_with(&project) {
            return Err(format!(
                "{}: it links outside the project to a file that is not a SKILL.md",
                path.display()
            ));
        }
        let skill =
            read_text(path).and_then(|source| Skill::parse(&source, path, &self.default_tools));
        Ok(Arc::new(Skill {
            folder: real.parent().map(Path::to_owned),
            ..skill.map_err(|error| error.0)?
        }))
    }
}
