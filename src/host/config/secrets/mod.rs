//! The secrets that reyn can know, so that they can be masked by value in whatever a tool gives.
//!
//! They come from the settings, the environment, key files, and the private keys that results hold.
//! None is ever stored, and none is forgotten while its settings are in use, so a value that has just
//! been deleted from a file is still masked.

mod files;
mod masks;
mod rules;
mod spellings;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

pub use files::{env_assignments, is_key_file};
pub use masks::{Masks, masks_in, unmasked};

use self::files::KeyFiles;
use self::rules::Secret;
use super::{Project, Settings, User};
use reyn_protocol::{Env, lock};

/// Those in the home folder that lie inside a folder of keys.
const FILES_IN_KEY_PLACES: [&str; 3] =
    [".aws/credentials", ".config/gh/hosts.yml", ".docker/config.json"];

pub struct Secrets {
    user: User,
    project: Project,
    /// Names and values that may or may not be secret.
    variables: Vec<(String, String)>,
    /// Names and values that the settings use as keys.
    keys: Vec<(String, String)>,
    /// Made on first use, as most commands run no tool.
    known: OnceLock<Mutex<Arc<Masks>>>,
    files: Mutex<KeyFiles>,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

/// Whether any part of this value would be masked, under this name.
pub fn holds_secret(name: &str, value: &str) -> bool {
    !rules::secrets_in_variable(name, value).is_empty()
}

impl Secrets {
    /// Reads no file. `key_variables` name those that models' keys come from.
    pub(super) fn new(
        user: &User,
        project: &Project,
        settings: &Settings,
        env: &Env,
        key_variables: &BTreeSet<String>,
    ) -> Self {
        let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
        let mut variables: Vec<_> = env
            .iter()
            .filter_map(|(name, value)| Some(pair(name.to_str()?, value.to_str()?)))
            .collect();
        let mut keys = Vec::new();
        for name in key_variables {
            // A header may as well name a team.
            let is_random = |value: &&str| value.len() >= 16;
            keys.extend(env.text(name).filter(is_random).map(|value| pair(name, value)));
        }
        for model in settings.models.values() {
            keys.extend(model.api_key.iter().map(|key| pair("api_key", key)));
            variables.extend(model.api_base.iter().map(|url| pair("api_base", url)));
            variables.extend(model.headers.clone());
        }
        keys.extend(settings.web.search.api_key.iter().map(|key| pair("api_key", key)));
        for server in settings.mcp.servers.values() {
            keys.extend(server.oauth.client_secret.iter().map(|key| pair("client_secret", key)));
            variables.extend(server.env.clone().into_iter().chain(server.headers.clone()));
            variables.extend(server.url.iter().chain(&server.args).map(|url| pair("url", url)));
        }
        Self {
            user: user.clone(),
            project: project.clone(),
            variables,
            keys,
            known: OnceLock::new(),
            files: Mutex::default(),
        }
    }

    /// The masks for `output`, with the key files as they are now. Blocks.
    pub fn masks(&self, output: &[u8], copy: Option<&Path>) -> Arc<Masks> {
        self.read_key_files(output, copy);
        self.masks_so_far(output)
    }

    /// Learns what is new in those of the project, the home folder and any isolated `copy`. `output`
    /// may hint that there is a new one. Blocks.
    pub fn read_key_files(&self, output: &[u8], copy: Option<&Path>) {
        // It is held until they are learnt, or a second caller would find no news and miss them.
        let mut files = lock(&self.files);
        let in_places = FILES_IN_KEY_PLACES.map(|file| self.user.home.join(file));
        let mut found = files.news_in(self.user.key_places().chain(in_places));
        found.extend(files.news_under(&self.project.root(), output));
        if let Some(copy) = copy {
            found.extend(files.news_under(copy, output));
        }
        self.learn(found);
    }

    /// As [`Self::masks`], with the key files as they were when last looked at.
    pub fn masks_so_far(&self, output: &[u8]) -> Arc<Masks> {
        self.learn(rules::private_keys(output))
    }

    /// For output that is still growing, of which all before `start` has been shown: the masked text
    /// from there on, and how far that goes. What may be the start of a secret is left for later.
    pub fn hide_in_stream<'a>(
        &self,
        output: &'a [u8],
        start: usize,
        has_ended: bool,
    ) -> (Cow<'a, [u8]>, usize) {
        let masks = self.masks_so_far(&output[start.saturating_sub(rules::PRIVATE_KEY_BYTES)..]);
        let start = masks.widened(output, start..output.len()).start;
        let end = if has_ended { output.len() } else { masks.settled_length(output).max(start) };
        (masks.hide_bytes(&output[start..end]), end)
    }

    /// For a key file that is about to be read, wherever it is. Blocks.
    pub fn learn_from(&self, key_file: &Path) {
        self.learn(files::secrets_in_file(key_file));
    }

    /// The mask of a model's key.
    pub fn mask_of(&self, key: &str) -> String {
        self.learn(rules::secrets_in_value("api_key", key));
        masks::mask_for("api_key", &self.user.tag_of_secret(key))
    }

    fn learn(&self, secrets: Vec<Secret>) -> Arc<Masks> {
        let known = self.known.get_or_init(|| {
            let mut masks = Arc::default();
            for (name, value) in &self.variables {
                self.add(&mut masks, rules::secrets_in_variable(name, value));
            }
            for (name, value) in &self.keys {
                self.add(&mut masks, rules::secrets_in_value(name, value));
            }
            Mutex::new(masks)
        });
        let mut masks = lock(known);
        self.add(&mut masks, secrets);
        Arc::clone(&masks)
    }

    fn add(&self, masks: &mut Arc<Masks>, secrets: Vec<Secret>) {
        for secret in secrets {
            if !masks.knows(&secret) {
                let tag = self.user.tag_of_secret(secret.value());
                Arc::make_mut(masks).add(secret, tag);
            }
        }
    }
}
