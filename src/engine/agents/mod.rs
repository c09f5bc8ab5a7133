//! Agent profiles, and the topologies that say who may write to whom. Everything blocks.

mod topology;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
pub use topology::{Topology, TopologyKind};

use reyn_host::config::{ConfigError, Node, Project};
use reyn_protocol::{AgentName, Refusal, text};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub name: AgentName,
    pub role: String,
    /// Absent: all skills. Empty: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_skills: Option<Vec<String>>,
}

/// The agents and topologies as their files were when it was loaded. `default` is always there,
/// unless its profile is broken.
#[derive(Debug, Clone, Default)]
pub struct Roster {
    /// `default`, then the others by name.
    pub profiles: Vec<Profile>,
    pub topologies: Vec<Topology>,
    /// One line for each file that could not be read, or that holds something doubtful.
    pub problems: Vec<String>,
    broken_profiles: BTreeMap<String, String>,
    /// Without the broken one, its members would fall into the open network.
    has_broken_topology: bool,
}

impl Roster {
    pub fn load(project: &Project) -> Self {
        let mut roster = Self::default();
        for dir in sorted_paths(&project.dir().join("agents")) {
            let name = dir.file_name().unwrap_or_default().to_string_lossy();
            let Some(path) = yaml_file(&dir, "profile") else { continue };
            match read(project, &path).and_then(|node| roster.profile(&node, &name)) {
                Ok(profile) => roster.profiles.push(profile),
                Err(ConfigError(problem)) => {
                    roster.problems.push(problem.clone());
                    roster.broken_profiles.insert(name.into(), problem);
                }
            }
        }
        let default = AgentName::default();
        if !roster.exists(default.as_ref()) {
            roster.profiles.push(Profile::default());
        }
        roster.profiles.sort_by_key(|profile| profile.name != default);

        for path in sorted_paths(&topologies_dir(project)).iter().filter(|path| is_yaml(path)) {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            match read(project, path).and_then(|node| roster.topology(&node, &name)) {
                Ok(topology) => roster.topologies.push(topology),
                Err(problem) => {
                    roster.problems.push(format!(
                        "{problem} (no agent can write to another until this is fixed)"
                    ));
                    roster.has_broken_topology = true;
                }
            }
        }
        roster
    }

    fn profile(&mut self, node: &Node, folder: &str) -> Result<Profile, ConfigError> {
        let name: AgentName = folder.parse().map_err(|error| node.error("", error))?;
        let profile: Profile = node.read(&mut self.problems)?;
        self.check_name(node, folder);
        Ok(Profile { name, role: profile.role.trim().to_owned(), ..profile })
    }

    fn topology(&mut self, node: &Node, file: &str) -> Result<Topology, ConfigError> {
        let topology: Topology = node.read(&mut self.problems)?;
        let error = |key, message: &str| node.get(&[key]).unwrap_or(node).error(key, message);
        if let Some((key, message)) = topology.fault() {
            return Err(error(key, &message));
        }
        self.check_name(node, file);
        let unknown: Vec<_> =
            topology.members.iter().filter(|member| !self.exists(member.as_ref())).collect();
        if !unknown.is_empty() {
            self.problems
                .push(error("members", &format!("no agent is named {}", text::list(unknown))).0);
        }
        Ok(Topology { name: file.to_owned(), ..topology })
    }

    /// A copied file often keeps its old name.
    fn check_name(&mut self, node: &Node, name: &str) {
        if let Some(given) =
            node.get(&["name"]).filter(|given| given.text().is_some_and(|given| given != name))
        {
            self.problems.push(
                given.error("name", format_args!("the path names it {name:?}, and that is used")).0,
            );
        }
    }

    /// Whether there is such an agent, even with a broken profile.
    pub fn exists(&self, name: &str) -> bool {
        self.broken_profiles.contains_key(name)
            || self.profiles.iter().any(|profile| profile.name.as_ref() == name)
    }

    /// Refuses an unknown agent, listing the known ones, and one whose profile is broken.
    pub fn get(&self, name: &str) -> Result<&Profile, Refusal> {
        let name = &*text::composed(name);
        self.profiles.iter().find(|profile| profile.name.as_ref() == name).ok_or_else(|| {
            if let Some(fault) = self.broken_profiles.get(name) {
                return Refusal::invalid(fault);
            }
            let known = text::list(self.profiles.iter().map(|profile| &profile.name));
            let name = text::one_line(name, 80);
            Refusal::not_found(format!(
                "no agent {name:?}; the agents are {known} (`reyn agent new NAME` adds one)"
            ))
        })
    }

    /// The other agents that `from` may write to.
    pub fn reachable(&self, from: &AgentName) -> Vec<&Profile> {
        let is_free =
            |agent| self.topologies.iter().all(|topology| !topology.members.contains(agent));
        let peers =
            self.profiles.iter().filter(|peer| peer.name != *from && !self.has_broken_topology);
        peers
            .filter(|Profile { name: to, .. }| {
                (is_free(from) && is_free(to))
                    || self.topologies.iter().any(|topology| topology.permits(from, to))
            })
            .collect()
    }
}

pub fn topologies_dir(project: &Project) -> PathBuf {
    project.dir().join("topologies")
}

/// `dir/stem.yaml` or `dir/stem.yml`, whichever is there.
pub fn yaml_file(dir: &Path, stem: &str) -> Option<PathBuf> {
    ["yaml", "yml"]
        .map(|end| dir.join(format!("{stem}.{end}")))
        .into_iter()
        .find(|path| path.symlink_metadata().is_ok())
}

fn is_yaml(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && path.extension().is_some_and(|end| end == "yaml" || end == "yml")
}

fn read(project: &Project, path: &Path) -> Result<Node, ConfigError> {
    project.refuse_links(path).map_err(|error| ConfigError(error.to_string()))?;
    Node::from_file(path)
}

fn sorted_paths(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_unstable();
    paths
}
