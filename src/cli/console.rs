//! Opens the console on this project's engine, which it starts if need be.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use super::host::ProjectHost;
use super::{Failure, Output};
use crate::client;
use reyn_host::config::Config;
use reyn_protocol::Addressee;
use reyn_store::Archive;
use reyn_tui::ConsoleOptions;

pub async fn open(mut config: Config, to: Addressee) -> Result<(), Failure> {
    if config.launch.flags.unattended == Some(true) {
        return Err(Failure::Usage("--unattended is for `reyn run` and `reyn plan`".into()));
    }
    if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        let advice = "the console needs a terminal. In a script or pipe, use `reyn run MESSAGE`";
        return Err(Failure::Usage(advice.into()));
    }
    if !config.withheld.is_empty() {
        let Some(trusts) = reyn_tui::ask_trust(&config.withheld).await? else { return Ok(()) };
        if trusts {
            config.trust()?;
            config = Config::load(config.project, config.launch, false)?;
        }
    }
    let withheld = config.withheld.iter().map(|request| format!("not trusted to {request}"));
    // Attaching moves the mark, and a console that is open has shown all there is.
    let is_watched = client::greeting(&config.project).await?.is_some_and(|own| own.consoles > 0);
    let seen = (!is_watched).then(|| Archive::new(&config.project).seen());
    let options = ConsoleOptions {
        to,
        seen,
        keys: config.settings.keys.clone(),
        mouse: config.settings.console.mouse,
        notify: config.settings.console.notify,
        language: config.settings.language(),
        warnings: config.warnings.iter().cloned().chain(withheld).collect(),
    };
    let link = client::console::open(config.project.clone(), config.launch.clone()).await?;
    if reyn_tui::run(link, Arc::new(ProjectHost::new(config)), options).await? {
        Output::note(
            "The work goes on in the background. See it with `reyn status`, or end it with `reyn stop`.",
        );
    }
    Ok(())
}
