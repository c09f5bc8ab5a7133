//! Where and when a model works, and whom it can turn to. Everything blocks.

use std::collections::VecDeque;
use std::env::consts;
use std::ffi::OsString;
use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::briefing::Section;
use crate::Context;
use crate::agents::Profile;
use crate::router::most_relevant;
use crate::skills::{Skill, SkillCatalogue};
use reyn_host::config::{self, Config, Permission};
use reyn_protocol::{BuiltInTool, MCP_PREFIX, Tier, Tool, ToolEffect, ToolSpec, text};

const HEADING: &str = "Your surroundings";
const FILES_SHOWN: usize = 30;
/// Of skills, and of agents. Where there are more, those that suit each message are told with it.
const LISTED: usize = 40;
const ABOUT_CHARS: usize = 600;

/// `folder` is where the work was started, from the project's root.
pub fn of(context: &Context, tier: Tier, folder: &Path, offered: &[ToolSpec]) -> Vec<Section> {
    let config = &context.config;
    let today = jiff::ZonedDateTime::now().date();
    let started = (folder != "").then(|| {
        format!(
            "The operator started reyn in {}/, so the paths that they write are most likely from \
             there. Those in tool calls are from the project folder.",
            folder.display()
        )
    });
    let started = started.unwrap_or_default();
    if tier == Tier::Small {
        // It invents a date unless it is told one, and invents paths from the project's own.
        let has_web =
            offered.iter().any(|tool| Tool::has_effect(&tool.name, ToolEffect::ReachesWeb));
        let date = has_web.then(|| format!("Today is {today}."));
        let date = Section::new("date", "", date.unwrap_or_default());
        return vec![Section::new("started", "", started), date];
    }
    let root = config.project.root();
    let facts = [
        ("project", format!("Project folder: {}", root.display())),
        (
            "started",
            if started.is_empty() {
                "reyn was started in the project folder.".into()
            } else {
                started
            },
        ),
        ("system", format!("System: {} on {}", consts::OS, consts::ARCH)),
        ("approvals", approvals(config)),
        ("branch", format!("Git branch: {}", branch(&root).as_deref().unwrap_or("none"))),
        ("date", format!("Today is {today}.")),
    ];
    let servers = context.tools.instructions().into_iter().map(|(server, advice)| {
        let prefix = format!("{MCP_PREFIX}{server}__");
        let is_offered = offered.iter().any(|tool| tool.name.starts_with(&prefix));
        let heading = format!("What the MCP server {server} says of its tools");
        Section::new(prefix, heading, if is_offered { advice } else { String::new() })
    });
    servers.chain(facts.map(|(key, fact)| Section::new(key, HEADING, fact))).collect()
}

/// A small model that sees no real path makes some up.
pub fn files(config: &Config, offered: &[ToolSpec]) -> Section {
    let is_file_tool = |tool: &ToolSpec| {
        tool.name == BuiltInTool::ReadFile || Tool::has_effect(&tool.name, ToolEffect::WritesFile)
    };
    let files =
        offered.iter().any(is_file_tool).then(|| reyn_tools::project_files(config, FILES_SHOWN));
    Section::new("files", "Some of the files here", files.unwrap_or_default().join("\n")).once()
}

/// The project's folders, nearest first, so that no large one hides the others.
pub fn layout(config: &Config) -> Section {
    const FOLDERS: usize = 25;
    const NAMES: usize = 14;
    let root = config.project.root();
    let mut lines = Vec::new();
    let mut folders = VecDeque::from([PathBuf::new()]);
    while lines.len() < FOLDERS
        && let Some(folder) = folders.pop_front()
    {
        let walk = config::walk(&root.join(&folder), true, |_| true)
            .max_depth(Some(1))
            .require_git(false)
            .build();
        let is_file =
            |entry: &ignore::DirEntry| !entry.file_type().is_some_and(|kind| kind.is_dir());
        let entries = walk.flatten().skip(1).take(2000);
        let mut entries: Vec<_> =
            entries.map(|entry| (is_file(&entry), entry.file_name().to_owned())).collect();
        entries.sort_unstable();
        let shown = if lines.is_empty() { 3 * NAMES } else { NAMES };
        let name = |(is_file, name): &(bool, OsString)| {
            text::one_line(&name.to_string_lossy(), 80) + if *is_file { "" } else { "/" }
        };
        let mut names: Vec<_> = entries.iter().take(shown).map(name).collect();
        names
            .extend((entries.len() > shown).then(|| format!("and {} more", entries.len() - shown)));
        lines.push(format!(
            "./{}: {}",
            text::one_line(&folder.to_string_lossy(), 200),
            names.join(", ")
        ));
        folders.extend(
            entries.iter().take_while(|(is_file, _)| !is_file).map(|(_, name)| folder.join(name)),
        );
    }
    Section::new(
        "files",
        "The project's first folders, as they were at the start",
        lines.join("\n"),
    )
    .once()
}

pub fn skills(catalogue: &SkillCatalogue, message: &str) -> Vec<Section> {
    let best = catalogue.shortlist(message, LISTED);
    let section = |skill: &Skill| {
        let mut line =
            format!("- {}: {}", skill.name, text::one_line(&skill.description, ABOUT_CHARS));
        for (title, examples) in [("For", &skill.positive), ("Not for", &skill.negative)] {
            for example in examples.iter().take(4) {
                let _ = write!(line, " {title}: \"{}\"", text::one_line(example, 120));
            }
        }
        let is_due = best.iter().any(|best| best.name == skill.name);
        let line = if is_due { line } else { String::new() };
        Section::new(format!("skill {}", skill.name), "Skills, for run_skill", line)
    };
    catalogue.skills.iter().filter(|skill| skill.for_models).map(|skill| section(skill)).collect()
}

pub fn agents(peers: &[Profile], message: &str) -> Vec<Section> {
    let best = most_relevant(peers, message, LISTED, |peer| format!("{} {}", peer.name, peer.role));
    let section = |peer: &Profile| {
        let line = || format!("- {}: {}", peer.name, text::one_line(&peer.role, ABOUT_CHARS));
        let line = best.contains(&peer).then(line).unwrap_or_default();
        Section::new(format!("agent {}", peer.name), "Agents, for send_to_agent", line)
    };
    peers.iter().map(section).collect()
}

fn approvals(config: &Config) -> String {
    let permissions = &config.settings.permissions;
    let kinds = [
        (config.write_permission(), "each change to a file"),
        (config.shell_permission(), "each command"),
        (permissions.web, "each web request"),
    ];
    let asked = kinds.iter().filter(|(permission, _)| *permission == Permission::Ask);
    let asked: Vec<_> = asked.map(|(_, kind)| *kind).collect();
    match (asked.join(" and "), config.launch.flags.unattended == Some(true)) {
        (asked, true) if asked.is_empty() => {
            "Nobody can be asked: a question fails the work.".into()
        }
        (asked, true) => {
            format!("Nobody can be asked: a question fails the work, as does {asked}.")
        }
        (asked, false) if asked.is_empty() => "Work inside the project needs no approval.".into(),
        (asked, false) => {
            format!("reyn asks the operator to approve {asked}, so just make the call.")
        }
    }
}

/// Read from the files, as starting git would cost more than all the rest of a prompt.
fn branch(root: &Path) -> Option<String> {
    let read = |path: &Path| {
        let file = path.is_file().then(|| File::open(path).ok())??;
        text::read_limited(file, 4096).ok()
    };
    let git = root.ancestors().map(|folder| folder.join(".git")).find(|git| git.exists())?;
    // In a linked worktree it is a file that names the real folder.
    let linked =
        read(&git).and_then(|link| Some(git.parent()?.join(link.strip_prefix("gitdir:")?.trim())));
    let head = read(&linked.unwrap_or(git).join("HEAD"))?;
    let name = head.strip_prefix("ref: refs/heads/").unwrap_or("none, as HEAD is detached");
    Some(text::one_line(name, 200))
}
