//! Checked settings, where the project and the user's files are, and what the user trusts.

mod check;
mod document;
mod layers;
mod project;
mod settings;
#[cfg(test)]
mod tests;
mod trust;
mod user;
mod variables;

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

pub use document::{Node, parse_front_matter, read_text, split_front_matter};
pub use project::{Project, cannot};
pub use settings::*;
pub use user::User;

/// The model classes that exist without being configured.
pub const CLASSES: [&str; 3] = ["light", "standard", "strong"];

/// The project's own layers, lowest first.
const PROJECT_FILES: [&str; 3] = [".mcp.json", "reyn.yaml", "reyn.local.yaml"];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// What the command line adds on top of the files.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub model: Option<String>,
    pub api_base: Option<String>,
    pub trust: bool,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub settings: Settings,
    pub project: Project,
    pub user: User,
    /// Whether the user has trusted the project as its files are now.
    pub trusted: bool,
    /// What the project's files ask for and do not get until it is trusted, one line each.
    pub withheld: Vec<String>,
    pub warnings: Vec<String>,
    /// Every file that settings are read from, whether or not it exists.
    pub files: Vec<PathBuf>,
    /// The environment variables that `${VAR}` read. Any of them may hold a key.
    pub variables: BTreeSet<String>,
    /// Those that models' keys come from, also where a flag has chosen another model.
    pub key_variables: BTreeSet<String>,
    /// Fingerprints of the project's requests.
    requests: Vec<String>,
}

impl Config {
    /// Finds the project from the current folder and reads every layer. `flags.trust` saves trust.
    pub fn load(flags: &Flags) -> Result<Self, ConfigError> {
        let project = Project::find(Path::new("."))
            .map_err(|error| ConfigError(format!("cannot open the current folder: {error}")))?;
        let home = env::home_dir().filter(|home| home.is_absolute());
        let home =
            home.ok_or_else(|| ConfigError("cannot find your home folder; set HOME".into()))?;
        let user = User::new(home, env::var_os("XDG_DATA_HOME").map(PathBuf::from));
        Self::load_from(project, user, flags, &|name| env::var(name).ok())
    }

    /// Trusts exactly what `withheld` lists, even if the files have changed since. Load again after it.
    pub fn trust(&self) -> Result<(), ConfigError> {
        self.user
            .trust(&self.project, &self.requests)
            .map_err(|error| ConfigError(error.to_string()))
    }

    /// Whether any file or flag names a model.
    pub fn has_model(&self) -> bool {
        !self.settings.models.is_empty()
    }

    fn load_from(
        project: Project,
        user: User,
        flags: &Flags,
        lookup: variables::Lookup<'_>,
    ) -> Result<Self, ConfigError> {
        let mut tree = layers::defaults()?;
        let mut files = vec![user.config_file()];
        if files[0].is_file() {
            layers::overlay(&mut tree, layers::read(&files[0])?);
        }
        let named = flags.config.as_deref().map(|path| path.canonicalize().unwrap_or(path.into()));

        let mut warnings = Vec::new();
        let mut requests = Vec::new();
        let mut project_layers = Vec::new();
        for name in PROJECT_FILES {
            let path = project.root.join(name);
            if path.is_file() && named.as_ref() != Some(&path) {
                let read = if name == ".mcp.json" { layers::read_mcp_json } else { layers::read };
                let whole = read(&path)?;
                let mut harmless = whole.clone();
                requests.extend(trust::withhold(&mut harmless, name, &tree));
                project_layers.push((whole, harmless));
            }
            files.push(path);
        }
        let (mut withheld, requests): (Vec<_>, Vec<_>) =
            requests.into_iter().map(|request| (request.line, request.fingerprint)).unzip();
        let was_trusted = user.trusts(&project, &requests);
        let trusted = was_trusted || flags.trust;
        withheld.retain(|_| !trusted);
        for (whole, harmless) in project_layers {
            layers::overlay(&mut tree, if trusted { whole } else { harmless });
        }

        warnings.extend(files.iter().filter_map(|file| misnamed(file, named.as_deref())));
        if let Some(path) = &flags.config {
            layers::overlay(&mut tree, layers::read(path)?);
        }
        files.extend(named);
        let key_variables = variables::of_keys(&tree);
        layers::apply_flags(&mut tree, flags)?;
        let variables = variables::expand(&mut tree, lookup, &mut warnings)?;
        let settings = settle(&tree, &mut warnings)?;

        let config = Self {
            settings,
            project,
            user,
            trusted,
            withheld,
            warnings,
            files,
            variables,
            key_variables,
            requests,
        };
        if trusted && !was_trusted {
            config.trust()?;
        }
        Ok(config)
    }

    /// The defaults with `yaml` on top, in a trusted project at `dir/project`, for a user whose home
    /// is `dir/home`.
    #[cfg(test)]
    pub fn for_tests(dir: &Path, yaml: &str) -> Self {
        let root = dir.join("project");
        std::fs::create_dir_all(&root).unwrap();
        std::fs::write(root.join("reyn.yaml"), yaml).unwrap();
        let (project, user) = (Project::find(&root).unwrap(), User::new(dir.join("home"), None));
        Self::load_from(project, user, &Flags { trust: true, ..Flags::default() }, &|_| None)
            .unwrap()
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
    // Other clients keep keys of their own in that file.
    warnings
        .retain(|warning| !(warning.contains("/.mcp.json:") && warning.contains("unknown key")));
    // `model: provider/name` alone serves every class.
    if !CLASSES.contains(&settings.model.as_str()) && !settings.models.contains_key("standard") {
        let named = ModelSettings { model: settings.model.clone(), ..ModelSettings::default() };
        let standard = settings.models.get(&settings.model).cloned().unwrap_or(named);
        settings.models.insert("standard".into(), standard);
    }
    warnings.extend(settings.unpriced_warning());
    Ok(settings)
}
