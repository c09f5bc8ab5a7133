//! Where people keep keys and passwords, and how one looks.

use std::path::PathBuf;

use super::User;

/// What the manuals of local servers give for a key. A model may well write these itself.
const PLACEHOLDERS: [&str; 4] = ["lm-studio", "not-needed", "sk-no-key-required", "placeholder"];

const UNDER_HOME: &[&str] = &[
    ".aws",
    ".azure",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".vault-token",
    "Library/Keychains",
];

impl User {
    /// Files and folders, reyn's own among them, whether or not they exist.
    pub fn key_places(&self) -> impl Iterator<Item = PathBuf> {
        let own = [self.config_file(), self.data_dir().to_owned()];
        UNDER_HOME.iter().map(|place| self.home.join(place)).chain(own)
    }
}

/// Going by the `name` of what holds it, and by its looks.
pub fn is_key(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_named_so =
        ["key", "token", "auth", "secret", "password"].iter().any(|word| name.contains(word));
    let is_word = value.len() < 12 && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    is_named_so && value.len() >= 8 && !is_word && !PLACEHOLDERS.contains(&value)
}
