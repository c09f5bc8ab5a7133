//! Where people keep keys and passwords.

use std::path::PathBuf;

use super::User;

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
