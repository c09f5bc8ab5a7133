//! Files that hold keys: which they are, what is in them, and finding the new and changed ones.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::Regex;

use super::rules::{self, Secret};
use reyn_protocol::limits::MIB;
use reyn_protocol::text;

/// Others' code and tools' own data, which are large and hold no keys of the user's.
const UNSEARCHED: [&str; 4] = [".reyn", "node_modules", "__pycache__", "site-packages"];
const MOST_FOLDERS: usize = 20_000;
/// A search of more folders and names than this is not repeated at once.
const CHEAP_SEARCH: u32 = 1000;
const PAUSE_FOR_EACH_NAME: Duration = Duration::from_micros(100);
/// Within this time, a second change may leave a file's times as they are.
const COARSEST_CLOCK: Duration = Duration::from_secs(2);

enum KeyFile {
    Always,
    /// Such a file often holds none: a certificate, or git's settings.
    IfItHoldsAny,
    /// Its name only hints at one, as `deploy_key` does.
    IfItIsAPrivateKey,
}

fn kind_of(path: &Path) -> Option<KeyFile> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    if ["example", "sample", "template"].iter().any(|ending| name.ends_with(ending)) {
        return None;
    }
    let mut parts: Vec<_> = name.trim_matches(['~', '#']).split('.').collect();
    parts.pop_if(|ending| matches!(*ending, "bak" | "backup" | "old" | "orig" | "save"));
    Some(match parts[..] {
        ["", name, ..] if name.starts_with("env-") || name.starts_with("env_") => KeyFile::Always,
        ["", "env" | "envrc", ..]
        | [_, .., "env" | "key" | "p8" | "p12" | "pfx" | "ppk" | "jks" | "keystore"]
        | ["", "npmrc" | "pypirc" | "netrc" | "pgpass" | "git-credentials" | "htpasswd"]
        | ["", "dev", "vars"]
        | ["reyn", "local", "yaml"]
        | ["id_rsa" | "id_dsa" | "id_ecdsa" | "id_ed25519"] => KeyFile::Always,
        ["config"] if path.iter().any(|part| part == ".git") => KeyFile::IfItHoldsAny,
        [_, .., "pem" | "tfvars"]
        | ["", "yarnrc", ..]
        | ["secrets" | "credentials"]
        | ["secrets" | "credentials" | "service-account", "json" | "toml" | "yaml" | "yml"] => {
            KeyFile::IfItHoldsAny
        }
        [name] if name.contains("key") || name.starts_with("id_") => KeyFile::IfItIsAPrivateKey,
        _ => return None,
    })
}

/// Whether the file at `path` is one for keys or passwords, wherever it is. Blocks.
pub fn is_key_file(path: &Path) -> bool {
    match kind_of(path) {
        Some(KeyFile::Always) => true,
        Some(KeyFile::IfItHoldsAny) => !secrets_in_file(path).is_empty(),
        Some(KeyFile::IfItIsAPrivateKey) => !rules::private_keys(&start_of(path)).is_empty(),
        None => false,
    }
}

/// The variables of a `.env` file. Nothing in a value is filled in, as a password may hold a `$`.
pub fn env_assignments(text: &str) -> impl Iterator<Item = (String, String)> {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
        let value = r#""((?:\\.|[^"\\])*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?[ \t]*$"#;
        Regex::new(&format!(r"(?m)^[ \t]*(?:export +)?([\w.-]+)[ \t]*=[ \t]*(?:{value})"))
            .expect("a valid pattern")
    });
    ASSIGNMENT.captures_iter(text).map(|found| {
        let (_, [name, value]) = found.extract();
        let unescaped = found.get(2).map(|_| value.replace("\\n", "\n").replace("\\\"", "\""));
        (name.to_owned(), unescaped.unwrap_or_else(|| value.to_owned()))
    })
}

/// Nothing for a file that cannot be read, as no command can read it either.
fn start_of(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file() {
        _ = File::open(path).and_then(|file| file.take(MIB as u64).read_to_end(&mut bytes));
    }
    bytes
}

pub fn secrets_in_file(path: &Path) -> Vec<Secret> {
    /// In INI, TOML, YAML and JSON, in a comment, in `.netrc`, or as a header.
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#"([A-Za-z0-9_.-]+)(?:[ \t]*=|":|: )|\b(password) "#;
        let value = r#""([^"\n]*)"|'([^'\n]*)'|((?i:bearer |basic )?[^\s"'{\[][^\s"']*)"#;
        Regex::new(&format!(r"(?:{name})[ \t]*(?:{value})")).expect("a valid pattern")
    });
    let bytes = start_of(path);
    let content = text::decode(&bytes);
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut secrets = rules::private_keys(content.as_bytes());
    for (name, value) in env_assignments(&content) {
        secrets.extend(rules::secrets_in_variable(&name, &value));
    }
    // Git keeps a whole header as the value of a setting.
    for setting in SETTING.captures_iter(&content.replace("extraheader =", "")) {
        let (_, [name, value]) = setting.extract();
        let is_prose = setting.get(2).is_some() && !file_name.ends_with("netrc");
        if !is_prose && !value.starts_with("-----") {
            secrets.extend(rules::secrets_in_variable(name, value));
        }
    }
    secrets.extend(rules::secrets_in_addresses(&file_name, &content));
    let whole = content.trim();
    let is_named_for_it = file_name.ends_with("key") || file_name.ends_with("token");
    if is_named_for_it && whole.len() >= 16 && !whole.contains(char::is_whitespace) {
        secrets.extend(rules::secrets_in_value(&file_name, whole));
    }
    secrets
}

/// Equal for as long as a file or folder is unchanged.
#[derive(PartialEq)]
struct Stamp(u64, u64, i64, i64);

impl Stamp {
    /// `None` just after a change, when the next one might not show.
    fn of(about: &Metadata) -> Option<Self> {
        let is_recent = about.modified().ok()?.elapsed().is_ok_and(|age| age < COARSEST_CLOCK);
        (!is_recent).then(|| Self(about.ino(), about.len(), about.ctime(), about.ctime_nsec()))
    }
}

#[derive(Default)]
struct Folder {
    stamp: Option<Stamp>,
    subfolders: Vec<PathBuf>,
    key_files: Vec<PathBuf>,
}

impl Folder {
    /// Also gives how many names it holds.
    fn list(path: &Path, stamp: Option<Stamp>) -> (Self, u32) {
        let mut folder = Self { stamp, ..Self::default() };
        let mut names = 0;
        let mut is_cache = false;
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            names += 1;
            let name = entry.file_name();
            is_cache |= name == "CACHEDIR.TAG" || name == "pyvenv.cfg";
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if kind_of(name.as_ref()).is_some() {
                    folder.key_files.push(entry.path());
                } else if Path::new(&name).extension().is_some_and(|ending| ending == "pub") {
                    // `ssh-keygen` puts the private key beside it.
                    folder.key_files.push(entry.path().with_extension(""));
                }
            } else if name == ".git" {
                folder.key_files.push(entry.path().join("config"));
            } else if !UNSEARCHED.iter().any(|unsearched| name == *unsearched) {
                folder.subfolders.push(entry.path());
            }
        }
        if is_cache {
            folder.subfolders.clear();
        }
        (folder, names)
    }
}

/// The key files of a project or a copy, ignored ones included.
#[derive(Default)]
struct Tree {
    folders: HashMap<PathBuf, Folder>,
    key_files: Vec<PathBuf>,
    rests_until: Option<Instant>,
}

impl Tree {
    /// Lists only the folders that have changed.
    fn search(&mut self, root: &Path) {
        let mut earlier = std::mem::take(&mut self.folders);
        let mut waiting = VecDeque::from([root.to_owned()]);
        let mut effort = 0;
        self.key_files.clear();
        // A project may be one folder of a repository, whose keys are at its top.
        let above = root.ancestors().skip(1);
        let levels = above.clone().position(|folder| folder.join(".git").exists());
        waiting.extend(above.take(levels.map_or(0, |top| top + 1)).map(Path::to_owned));
        while let Some(path) = waiting.pop_front()
            && self.folders.len() < MOST_FOLDERS
        {
            let Ok(about) = fs::symlink_metadata(&path) else { continue };
            let stamp = Stamp::of(&about);
            let (folder, names) = match earlier.remove(&path) {
                Some(folder) if stamp.is_some() && folder.stamp == stamp => (folder, 0),
                _ => Folder::list(&path, stamp),
            };
            effort += 1 + names;
            if path.starts_with(root) {
                waiting.extend(folder.subfolders.iter().cloned());
            }
            self.key_files.extend(folder.key_files.iter().cloned());
            self.folders.insert(path, folder);
        }
        self.rests_until =
            (effort > CHEAP_SEARCH).then(|| Instant::now() + PAUSE_FOR_EACH_NAME * effort);
    }
}

/// Remembers what it has read, so that a look at unchanged files costs only their `stat`.
#[derive(Default)]
pub struct KeyFiles {
    trees: HashMap<PathBuf, Tree>,
    read: HashMap<PathBuf, Stamp>,
}

impl KeyFiles {
    /// The secrets in the key files under `root` that are new or changed. A large tree is searched
    /// for new files only now and then, or when `output` looks as if it came from one.
    pub fn news_under(&mut self, root: &Path, output: &[u8]) -> Vec<Secret> {
        static ASSIGNS_SECRET: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
            regex::bytes::Regex::new("(?:TOKEN|SECRET|PASS|KEY|URL)[A-Z0-9_]*=")
                .expect("a valid pattern")
        });
        if !self.trees.contains_key(root) {
            self.trees.retain(|root, _| root.exists());
        }
        let tree = self.trees.entry(root.to_owned()).or_default();
        let is_resting = tree.rests_until.is_some_and(|end| Instant::now() < end);
        if !is_resting || ASSIGNS_SECRET.is_match(output) {
            tree.search(root);
        }
        let files = tree.key_files.clone();
        self.news_in(files)
    }

    pub fn news_in(&mut self, files: impl IntoIterator<Item = PathBuf>) -> Vec<Secret> {
        let mut secrets = Vec::new();
        for file in files {
            let Some(about) = fs::metadata(&file).ok().filter(Metadata::is_file) else { continue };
            let stamp = Stamp::of(&about);
            if stamp.is_none() || self.read.get(&file) != stamp.as_ref() {
                secrets.extend(secrets_in_file(&file));
                self.read.extend(stamp.map(|stamp| (file, stamp)));
            }
        }
        secrets
    }
}
