//! The environment of a command: the user's own, less the keys to models and search services.

use std::ffi::OsStr;
use std::path::PathBuf;

use rustix::fs::{Access, access};

use reyn_host::config::Config;

const KEY_NAME_ENDINGS: [&str; 6] =
    ["API_KEY", "APIKEY", "API_TOKEN", "_ADMIN_KEY", "HF_TOKEN", "ANTHROPIC_AUTH_TOKEN"];

/// Nobody is there to use an editor or a pager, or to type a password. With `true` as its editor,
/// git keeps a message that it has, as in a merge, and else gives up.
const UNATTENDED: [(&[&str], &str); 6] = [
    (
        &[
            "EDITOR",
            "VISUAL",
            "GIT_EDITOR",
            "GIT_SEQUENCE_EDITOR",
            "GH_EDITOR",
            "HGEDITOR",
            "JJ_EDITOR",
            "SVN_EDITOR",
        ],
        "true",
    ),
    (&["PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "AWS_PAGER", "SYSTEMD_PAGER"], "cat"),
    (&["GIT_TERMINAL_PROMPT"], "0"),
    (&["GIT_ASKPASS"], ""),
    (&["SSH_ASKPASS_REQUIRE", "GCM_INTERACTIVE"], "never"),
    (&["DEBIAN_FRONTEND"], "noninteractive"),
];

/// Of two values for one name, the later counts.
pub fn of_commands(config: &Config) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    without_keys(config).chain(added(config))
}

/// What a command gets on any machine.
pub fn added(config: &Config) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    let unattended = UNATTENDED
        .into_iter()
        .flat_map(|(names, value)| names.iter().map(move |name| (name.as_ref(), value.as_ref())));
    let names = config.settings.shell.pass_env.iter();
    let passed = names.filter_map(|name| Some((name.as_ref(), config.launch.env.get(name)?)));
    unattended.chain(passed)
}

/// Where the user's `PATH` has a program. The project cannot supply it, as it could then unconfine itself.
pub fn program(name: &str, config: &Config) -> Option<PathBuf> {
    let folders =
        std::env::split_paths(config.launch.env.get("PATH").unwrap_or("/usr/bin:/bin".as_ref()));
    let mut paths = folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(name));
    paths.find(|path| {
        access(path, Access::EXEC_OK).is_ok()
            && path.is_file()
            && !path.starts_with(config.project.root())
    })
}

/// A configured key can come from a variable of any name, so it is also found by its value.
fn without_keys(config: &Config) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    let settings = &config.settings;
    let models = settings.models.values();
    let of_models = models.flat_map(|model| model.api_key.iter().chain(model.headers.values()));
    let of_servers = settings.mcp.servers.values().flat_map(|server| server.headers.values());
    let secrets = of_models.chain(of_servers).chain(&settings.web.search.api_key);
    let secrets = secrets.chain(
        settings
            .mcp
            .servers
            .values()
            .flat_map(|server| server.url.iter().chain(&server.oauth.client_secret)),
    );
    let secrets: Vec<_> = secrets.collect();
    config.launch.env.iter().filter(move |(name, value)| {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let is_expanded = config.variables.iter().any(|variable| *variable == name);
        let is_in = |secret: &&String| {
            if is_expanded { secret.contains(value.trim()) } else { secret.trim() == value.trim() }
        };
        !KEY_NAME_ENDINGS.iter().any(|ending| name.to_uppercase().ends_with(ending))
            && !config.key_variables.contains(&*name)
            && (value.is_empty() || !secrets.iter().any(is_in))
    })
}
