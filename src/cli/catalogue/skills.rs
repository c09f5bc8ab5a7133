//! `reyn skills`

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use clap::Subcommand;
use serde_json::{Value, json};

use super::{Failure, Output, table, to_yaml, warn};
use reyn_engine::agents::Roster;
use reyn_engine::own_tools;
use reyn_engine::skills::{Skill, SkillCatalogue, Skills};
use reyn_host::config::{Config, cannot};
use reyn_protocol::{AgentName, text};
use reyn_protocol::{BuiltInTool, EngineTool, Tool, as_name};

#[derive(Debug, Default, Subcommand)]
pub enum Action {
    /// List the skills that the agent may use
    #[default]
    #[command(alias = "ls")]
    List,
    /// Show a skill with its instructions
    Show { name: String },
    /// Start a skill in .agents/skills
    New {
        /// Lower-case letters, digits and hyphens
        name: String,
        /// What it does and when to use it; the router chooses by this
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
    },
    /// Move one of the project's skills to .reyn/removed
    #[command(alias = "remove")]
    Rm { name: String },
}

impl Action {
    pub fn run(self, config: &Config, agent: &AgentName, output: Output) -> Result<(), Failure> {
        let catalogue = Skills::new(config).catalogue();
        match self {
            Self::List => {
                warn(&catalogue.problems);
                warn(&unknown_tools(&catalogue));
                let roster = Roster::load(&config.project);
                let allowed =
                    catalogue.allowed(roster.get(agent.as_ref())?.allowed_skills.as_deref());
                let rows = allowed.skills.iter().map(|skill| {
                    let cells = [skill.name.as_str(), source(skill, config), &skill.description];
                    (summary(skill, config), cells.map(String::from))
                });
                Ok(table(
                    output,
                    rows,
                    &format!("{agent} may use no skills; see allowed_skills in its profile"),
                )?)
            }
            Self::Show { name } => show(find(&catalogue, &name)?, config, output),
            Self::New { name, description } => create(&name, description, config, output),
            Self::Rm { name } => remove(find(&catalogue, &name)?, config, output),
        }
    }
}

/// An MCP server's tools are known only once it runs, so those are checked at launch.
fn unknown_tools(catalogue: &SkillCatalogue) -> Vec<String> {
    let built_in = BuiltInTool::ALL.iter().map(|tool| tool.name());
    let known: Vec<_> = built_in.chain(own_tools::FOR_STEPS.map(EngineTool::name)).collect();
    let fault = |skill: &Arc<Skill>| {
        let mut named = skill.plan("").steps.into_iter().flat_map(|step| step.tools().to_vec());
        let tool = named
            .find(|tool| !known.contains(&tool.as_str()) && Tool::named(tool) != Some(Tool::Mcp))?;
        let (name, known) = (&skill.name, text::list(&known));
        Some(format!("skill {name} names the unknown tool {tool:?}; the tools are {known}"))
    };
    catalogue.skills.iter().filter_map(fault).collect()
}

fn find<'a>(catalogue: &'a SkillCatalogue, name: &str) -> Result<&'a Skill, Failure> {
    catalogue.get(name).map(AsRef::as_ref).ok_or_else(|| {
        warn(&catalogue.problems);
        let known = text::list(catalogue.skills.iter().map(|skill| &skill.name));
        Failure::Usage(format!("no skill {name:?}; the skills are {known}"))
    })
}

fn source(skill: &Skill, config: &Config) -> &'static str {
    match &skill.folder {
        None => "built-in",
        Some(folder) if folder.starts_with(config.project.root()) => "project",
        Some(_) => "user",
    }
}

fn summary(skill: &Skill, config: &Config) -> Value {
    json!({
        "name": skill.name,
        "description": skill.description,
        "source": source(skill, config),
        "folder": skill.folder.as_deref().map(Path::to_string_lossy),
    })
}

fn show(skill: &Skill, config: &Config, output: Output) -> Result<(), Failure> {
    let mut about = summary(skill, config);
    about["disable-model-invocation"] = json!(!skill.for_models);
    about["routing"] =
        json!({"examples": {"positive": skill.positive, "negative": skill.negative}});
    about["tools"] = json!(skill.tools);
    about["steps"] = json!(skill.steps);
    about["files"] = json!(skill.bundled_files());
    let page = format!("---\n{}---\n{}", to_yaml(&about)?, skill.body);
    about["body"] = json!(skill.body);
    Ok(output.item(&about, &page)?)
}

fn create(
    name: &str,
    description: Option<String>,
    config: &Config,
    output: Output,
) -> Result<(), Failure> {
    let is_word =
        |word: &str| !word.is_empty() && !word.contains(|c: char| c.is_uppercase() || c == '_');
    if as_name(name).is_none() || !name.split('-').all(is_word) {
        let rule = "use up to 64 lower-case letters of any script, digits and single hyphens";
        return Err(Failure::Usage(format!("{name:?} is not a valid skill name; {rule}")));
    }
    let folder = config.project.root().join(".agents/skills").join(name);
    let path = folder.join("SKILL.md");
    if path.exists() {
        return Err(Failure::Usage(format!("{} exists already; edit it there", path.display())));
    }
    let description = description
        .filter(|text| !text.trim().is_empty())
        .unwrap_or_else(|| name.replace('-', " "));
    let front = to_yaml(&json!({"name": name, "description": description}))?;
    let page = format!("---\n{front}{}", include_str!("../../../assets/new-skill.md"));
    fs::create_dir_all(&folder)
        .and_then(|()| fs::File::create_new(&path)?.write_all(page.as_bytes()))
        .map_err(cannot("write", &path))?;
    let path = path.to_string_lossy();
    Ok(output.item(&json!({"name": name, "path": path}), &format!("created {path}"))?)
}

fn remove(skill: &Skill, config: &Config, output: Output) -> Result<(), Failure> {
    let (project, name) = (&config.project, &skill.name);
    let Some(folder) = &skill.folder else {
        let advice = "leave it out of allowed_skills, or write a skill of the same name";
        return Err(Failure::Usage(format!("{name} is built in; {advice}")));
    };
    let is_own =
        |root| folder.parent().is_some_and(|parent| parent.starts_with(project.root().join(root)));
    if !(is_own(".agents/skills") || is_own(".claude/skills")) {
        let folder = folder.display();
        return Err(Failure::Usage(format!(
            "{name} is kept in {folder}, which others may use; remove it by hand"
        )));
    }
    let removed = project
        .dir()
        .join("removed")
        .join(jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f").to_string());
    project.refuse_links(&removed)?;
    project.create_dir()?;
    let target = removed.join(folder.file_name().unwrap_or_default());
    fs::create_dir_all(&removed)
        .and_then(|()| fs::rename(folder, &target))
        .map_err(cannot("move", folder))?;
    let target = target.to_string_lossy();
    Ok(output
        .item(&json!({"name": name, "moved_to": target}), &format!("moved {name} to {target}"))?)
}
