//! Checked settings, where the project and the user's files are, and what the user trusts.

mod catalogue;
mod check;
mod document;
mod engines;
pub mod folder;
mod grants;
mod keys;
mod layers;
mod mcp;
mod permissions;
mod private;
mod project;
mod removal;
mod runners;
mod saved_flags;
pub mod secrets;
mod settings;
mod spelling;
#[cfg(test)]
mod tests;
mod trust;
mod user;
mod variables;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use catalogue::{CatalogueSource, ModelCatalogue, ModelFacts};
pub use document::{
    Node, parse_front_matter, read_given, read_text, split_front_matter, values_as_written,
};
pub use folder::{FileIdentity, open_plain};
pub use grants::Grant;
pub use keys::is_key;
pub use mcp::{LeftOut, McpScope, McpServer, OAuthSettings};
pub use permissions::{Permission, Permissions, Sandbox};
pub use private::{hold_lock, write_private};
pub use project::{Project, cannot};
pub use removal::remove;
pub use runners::Runner;
pub use settings::*;
pub use user::User;
pub use walk::walk;

use self::secrets::Secrets;
use reyn_protocol::Launch;

/// The model classes that exist without being configured.
pub const CLASSES: [&str; 3] = ["light", "standard", "strong"];

/// The project's own layers, lowest first.
pub const PROJECT_FILES: [&str; 3] = [mcp::PROJECT_FILE, "reyn.yaml", "reyn.local.yaml"];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

#[derive(Debug, Clone)]
pub struct Config {
    pub settings: Settings,
    /// The command whose flags and environment these settings were read with.
    pub launch: Launch,
    pub project: Project,
    pub user: User,
    /// Whether the user has trusted the project as its files are now.
    pub trusted: bool,
    /// What the project's files ask for and do not get until it is trusted, one line each.
    pub withheld: Vec<String>,
    pub warnings: Vec<String>,
    /// The MCP servers that a file names, and that are not in the settings.
    pub left_out: BTreeMap<String, LeftOut>,
    /// Every file that settings are read from, whether or not it exists.
    pub files: Vec<PathBuf>,
    /// The environment variables that `${VAR}` read. Any of them may hold a key.
    pub variables: BTreeSet<String>,
    /// Those that models' keys come from, also where a flag has chosen another model.
    pub key_variables: BTreeSet<String>,
    pub secrets: Arc<Secrets>,
    /// Fingerprints of the project's requests.
    requests: Vec<String>,
}

impl Config {
    /// Reads every layer of `project`. With `trusts`, the user trusts it as it is now, and that is
    /// saved.
    pub fn load(project: Project, launch: Launch, trusts: bool) -> Result<Self, ConfigError> {
        let user = User::of(&launch.env)?;
        Self::load_as(user, project, launch, trusts)
    }

    /// Trusts exactly what `withheld` lists, even if the files have changed since. Load again after it.
    pub fn trust(&self) -> Result<(), ConfigError> {
        self.user
            .trust(&self.project, &self.requests)
            .map_err(|error| ConfigError(error.to_string()))
    }

    /// The same settings, with the operator's choice of model on top.
    pub fn choosing(&self, model: &str) -> Self {
        let mut config = self.clone();
        config.launch.flags.chosen = Some(model.trim().to_owned());
        config
    }

    /// Whether `--model` with this name chooses a server too.
    pub fn names_server(&self, model: &str) -> bool {
        model.contains('/')
            || model == "builtin"
            || CLASSES.contains(&model)
            || self.settings.models.contains_key(model)
    }

    fn load_as(
        user: User,
        project: Project,
        mut launch: Launch,
        trusts: bool,
    ) -> Result<Self, ConfigError> {
        if let (Some(path), None) = (&launch.flags.config, &launch.config_text) {
            launch.config_text = Some(read_given(path.as_ref())?);
        }
        let flags = &launch.flags;
        let given = flags.config.as_deref().map(Path::new);
        let mut tree = layers::defaults()?;
        let mut warnings = Vec::new();
        let mut files = vec![user.servers_file(), user.config_file()];
        for path in &files {
            if let Some(layer) = read_layer(path, &mut warnings)? {
                layers::overlay(&mut tree, layer);
            }
        }
        let named = given.map(|path| path.canonicalize().unwrap_or(path.into()));

        let mut left_out = BTreeMap::new();
        let mut requests = Vec::new();
        let mut project_layers = Vec::new();
        for name in PROJECT_FILES {
            let path = project.root().join(name);
            if named.as_ref() != Some(&path)
                && let Some(whole) = read_layer(&path, &mut warnings)?
            {
                let mut harmless = whole.clone();
                let is_adopted = |request: &str| user.has_adopted(&project, request);
                requests.extend(trust::withhold(&mut harmless, name, &tree, is_adopted));
                left_out.extend(mcp::names(&whole).map(|name| (name.clone(), LeftOut::Untrusted)));
                project_layers.push((whole, harmless));
            }
            files.push(path);
        }
        let (mut withheld, requests): (Vec<_>, Vec<_>) =
            requests.into_iter().map(|request| (request.line, request.fingerprint)).unzip();
        let was_trusted = user.trusts(&project, &requests);
        let trusted = was_trusted || trusts;
        withheld.retain(|_| !trusted);
        for (whole, harmless) in project_layers {
            layers::overlay(&mut tree, if trusted { whole } else { harmless });
        }

        warnings.extend(files.iter().filter_map(|file| misnamed(file, named.as_deref())));
        if let Some((path, text)) = given.zip(launch.config_text.as_ref()) {
            let layer = Node::parse(text, &path.to_string_lossy())?;
            layers::overlay(&mut tree, spelling::normalised(layer)?);
        }
        files.extend(named);
        let key_variables = variables::of_keys(&tree);
        layers::apply_flags(&mut tree, flags)?;
        let lookup = |name: &str| launch.env.text(name).map(str::to_owned);
        let servers = mcp::take(&mut tree);
        let mut variables = variables::expand(&mut tree, &lookup)?;
        let mut settings = settle(&tree, &mut warnings)?;
        let around = mcp::Surroundings { lookup: &lookup, project: &project, user: &user };
        for (name, node) in servers {
            left_out.remove(&name);
            match around.settle(&name, node, &mut variables, &mut warnings) {
                Ok(server) => drop(settings.mcp.servers.insert(name, server)),
                Err(why) => drop(left_out.insert(name, why)),
            }
        }

        let secrets = Secrets::new(&user, &project, &settings, &launch.env, &key_variables);
        let mut config = Self {
            secrets: Arc::new(secrets),
            settings,
            launch,
            project,
            user,
            trusted,
            withheld,
            warnings,
            left_out,
            files,
            variables,
            key_variables,
            requests,
        };
        config.warnings.extend(config.unpriced_warning());
        if trusted && !was_trusted {
            config.trust()?;
        }
        Ok(config)
    }

    /// The defaults with `yaml` on top, in a trusted project at `dir/project`, for a user whose home
    /// is `dir/home`.
    #[cfg(any(test, feature = "testing"))]
    #[allow(clippy::unwrap_used, reason = "only tests call it")]
    pub fn for_tests(dir: &Path, yaml: &str) -> Self {
        let root = dir.join("project");
        std::fs::create_dir_all(&root).unwrap();
        std::fs::write(root.join("reyn.yaml"), yaml).unwrap();
        let path = std::env::var_os("PATH").unwrap_or_default();
        let env = [("HOME", dir.join("home").into()), ("PATH", path)].into_iter().collect();
        let launch = Launch::new(reyn_protocol::Flags::default(), env, root.clone());
        let mut config = Self::load(Project::find(&root).unwrap(), launch, true).unwrap();
        config.settings.catalogue.url = None;
        config
    }
}

/// `None` if there is no such file, or if it holds only MCP servers and cannot be read.
fn read_layer(path: &Path, warnings: &mut Vec<String>) -> Result<Option<Node>, ConfigError> {
    match path.extension() {
        _ if !path.is_file() => Ok(None),
        Some(extension) if extension == "json" => Ok(mcp::read_json(path, warnings)),
        _ => layers::read(path).map(Some),
    }
}

/// Its owner would otherwise believe that a `.yml` file's settings hold.
fn misnamed(file: &Path, named: Option<&Path>) -> Option<String> {
    let twin = file.with_extension("yml");
    let name = file.file_name().filter(|_| file.extension() == Some("yaml".as_ref()))?;
    (twin.is_file() && named != Some(&twin))
        .then(|| format!("{} is not read; its name must be {}", twin.display(), name.display()))
}

fn settle(tree: &Node, warnings: &mut Vec<String>) -> Result<Settings, ConfigError> {
    let mut settings: Settings = tree.read(warnings)?;
    check::check(tree)?;
    // `model: provider/name` alone serves every class.
    if !CLASSES.contains(&settings.model.as_str()) && !settings.models.contains_key("standard") {
        let named = ModelSettings { model: settings.model.clone(), ..ModelSettings::default() };
        let standard = settings.models.get(&settings.model).cloned().unwrap_or(named);
        settings.models.insert("standard".into(), standard);
    }
    Ok(settings)
}
