//! The `AGENTS.md` files that tell a model how to work here. Everything blocks.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use reyn_host::config::Config;
use reyn_protocol::text;

/// The second stands in where a folder lacks the first.
const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const FILE_BYTES: usize = 256 * 1024;

pub struct Instructions {
    /// From the project's root, or from `~`.
    pub path: String,
    pub text: String,
    /// For the operator, if the model does not get all of it.
    pub problem: Option<String>,
}

/// The user's own, then those from the project's root down to `folder`. Each has at most `bytes`.
pub fn standing(config: &Config, folder: &Path, bytes: usize) -> Vec<Instructions> {
    let own = Some(config.user.home.join(".reyn/AGENTS.md")).filter(|path| path.is_file());
    let own = own.map(|path| read(&path, "~/.reyn/AGENTS.md".to_owned(), bytes));
    own.into_iter().chain(down_to(config, folder, bytes)).collect()
}

/// Those from the project's root down to `folder`, which is given from there.
pub fn down_to(config: &Config, folder: &Path, bytes: usize) -> Vec<Instructions> {
    if folder.is_absolute() {
        return Vec::new();
    }
    let root = config.project.root();
    let of_folder = |folder: &Path| {
        let found =
            NAMES.iter().map(|name| folder.join(name)).find(|path| root.join(path).exists())?;
        let shown = found.display().to_string();
        Some(match followed(&root, &found) {
            Some(path) => read(&path, shown, bytes),
            None => left_out(shown, "it is not a Markdown file inside the project"),
        })
    };
    let mut found: Vec<_> = folder.ancestors().filter_map(of_folder).collect();
    found.reverse();
    found
}

/// Whether `path` is that of such a file in a folder of the project.
pub fn is_nested(path: &str) -> bool {
    path.rsplit_once('/')
        .is_some_and(|(folder, name)| NAMES.contains(&name) && !folder.starts_with('~'))
}

/// What takes the place of those at `path`, if it has gone.
pub fn if_deleted(config: &Config, path: String) -> Option<Instructions> {
    let text = "That file has been deleted. Its instructions no longer hold.".to_owned();
    (!config.project.root().join(&path).exists()).then_some(Instructions {
        path,
        text,
        problem: None,
    })
}

/// A link to `CLAUDE.md` is common. One to `.env` or out of the project would give away secrets.
fn followed(root: &Path, path: &Path) -> Option<PathBuf> {
    root.join(path).canonicalize().ok().filter(|path| {
        path.starts_with(root)
            && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md"))
            && path.is_file()
    })
}

fn read(file: &Path, path: String, bytes: usize) -> Instructions {
    let mut content = Vec::new();
    let read = |file: File| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut content);
    if let Err(error) = File::open(file).and_then(read) {
        return left_out(path, &error.to_string());
    }
    let mut text = text::decode(&content).trim().replace("\r\n", "\n");
    let room = bytes.min(FILE_BYTES);
    let problem = (content.len() > FILE_BYTES || text.len() > room).then(|| {
        let kept = format!("only its first {} KiB", room / 1024);
        text.truncate(text.floor_char_boundary(room));
        text.push_str(&["\n[", &path, " goes on; ", &kept, " are shown]"].concat());
        format!("{path} is too long for the model, which gets {kept}; shorten it")
    });
    let (.., is_garbled) = encoding_rs::UTF_8.decode(&content);
    let garbled =
        || format!("{path} is not UTF-8, so the model cannot read all of it; save it as UTF-8");
    let problem = problem.or_else(|| is_garbled.then(garbled));
    Instructions { path, text, problem }
}

fn left_out(path: String, why: &str) -> Instructions {
    let problem = Some(format!("{path} is not sent to the model: {why}"));
    Instructions { path, text: String::new(), problem }
}
