//! `reyn mcp login` and `logout`.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{io, thread};

use serde_json::json;
use tokio::sync::mpsc;
use url::Url;

use super::{find, try_out};
use crate::cli::{Failure, Output};
use reyn_host::config::Config;
use reyn_protocol::{Env, text};
use reyn_tools::{Login, Person};

pub async fn run(
    mut config: Config,
    name: &str,
    no_browser: bool,
    output: Output,
) -> Result<(), Failure> {
    let server = find(&config, name)?;
    let cannot = |why| format!("cannot log in to {name}: {why}");
    let login = Login::of(&config, server).map_err(|why| Failure::Usage(cannot(why)))?;
    let browsers = if no_browser { Vec::new() } else { browsers(&config.launch.env) };
    let mut person = AtTerminal { name, output, browsers, lines: lines() };
    let obtained = Box::pin(login.obtain(&config, server, &mut person)).await;
    obtained.map_err(|why| Failure::Failed(cannot(why)))?;

    // This shows that the login works, and saves the tools for the next message.
    config.settings.mcp.servers.retain(|other, _| other == name);
    config.left_out.clear();
    for status in try_out(config).await? {
        if let Some(error) = &status.error {
            return Err(Failure::Failed(format!("logged in to {name}, but it fails: {error}")));
        }
        let about = match status.state.as_str() {
            "ready" => format!("has {}", text::counted(status.tools.len(), "tool")),
            state => format!("is {state}"),
        };
        output.item(&status, &format!("Logged in to {name}, which {about}."))?;
    }
    Ok(())
}

pub async fn end(config: &Config, name: &str, output: Output) -> Result<(), Failure> {
    let login = Login::of(config, find(config, name)?);
    let login = login.map_err(|why| Failure::Usage(format!("{name} has no login: {why}")))?;
    if let Err(why) = login.revoke().await {
        Output::note(&format!("warning: the login is only deleted here, and not cancelled: {why}"));
    }
    let had_one = login.forget().await.map_err(Failure::Failed)?;
    let line = if had_one { "Logged out of" } else { "You were not logged in to" };
    Ok(output.item(&json!({"name": name, "logged_out": had_one}), &format!("{line} {name}."))?)
}

struct AtTerminal<'a> {
    name: &'a str,
    output: Output,
    browsers: Vec<String>,
    lines: mpsc::Receiver<String>,
}

impl Person for AtTerminal<'_> {
    fn show(&mut self, page: &Url) -> Result<(), String> {
        Output::note(&format!("To log in to {}, open this address in a browser:", self.name));
        let shown =
            self.output.item(&json!({"name": self.name, "url": page.as_str()}), page.as_str());
        shown.map_err(|error| error.to_string())?;
        Output::note(
            "On another machine, the browser ends on a page that does not load. Paste that page's \
             address here.",
        );
        _ = self.browsers.iter().find_map(|browser| open(browser, page));
        Ok(())
    }

    async fn pasted(&mut self) -> String {
        match self.lines.recv().await {
            Some(line) => line,
            None => std::future::pending().await,
        }
    }

    fn tell(&mut self, problem: &str) {
        Output::note(problem);
    }
}

/// On a thread, since a read of a terminal cannot be called off.
fn lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    lines
}

/// The commands to try. `BROWSER` may list several.
fn browsers(env: &Env) -> Vec<String> {
    let is_set = |name| env.get(name).is_some_and(|value| !value.is_empty());
    match env.text("BROWSER") {
        Some(listed) => listed.split(':').map(String::from).collect(),
        None if cfg!(target_os = "macos") && !is_set("SSH_CONNECTION") => vec!["open".to_owned()],
        None if is_set("DISPLAY") || is_set("WAYLAND_DISPLAY") => vec!["xdg-open".to_owned()],
        None => Vec::new(),
    }
}

/// It is not waited for, as a browser may stay open for days.
fn open(browser: &str, page: &Url) -> Option<()> {
    let is_path = std::path::Path::new(browser).is_file();
    let mut words =
        if is_path { vec![browser.to_owned()] } else { shell_words::split(browser).ok()? };
    // The address is a word of its own, and never part of a script.
    match words.iter().position(|word| word == "%s") {
        Some(at) => words[at] = page.to_string(),
        None if words.is_empty() => return None,
        None => words.push(page.to_string()),
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.process_group(0).spawn().ok().map(drop)
}
