//! Opens the console on this project's engine.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use super::Failure;
use super::host::ProjectHost;
use crate::config::Config;
use crate::engine::{Engine, Services, StartError, socket};
use crate::protocol::AgentName;
use crate::store::{Layout, Lock};
use crate::tui::{self, Options};

pub async fn open(mut config: Config, agent: AgentName) -> Result<(), Failure> {
    let layout = Layout::new(&config.project);
    if socket::has_owner(&layout) {
        return Err(StartError::Owned { pid: Lock::holder(&layout) }.into());
    }
    if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        let advice = "the console needs a terminal. In a script or pipe, use `reyn run MESSAGE`";
        return Err(Failure::Usage(advice.into()));
    }
    if !config.withheld.is_empty() {
        let Some(trusts) = tui::ask_trust(&config.withheld).await? else { return Ok(()) };
        if trusts {
            config.trust()?;
            config = Config::load(config.project, config.launch, false)?;
        }
    }
    let withheld = config.withheld.iter().map(|request| format!("not trusted to {request}"));
    let options = Options {
        agent,
        keys: config.settings.keys.clone(),
        mouse: config.settings.console.mouse,
        notify: config.settings.console.notify,
        warnings: config.warnings.iter().cloned().chain(withheld).collect(),
    };
    let services = Services::new(config);
    let engine = Engine::start(services.clone())?;
    let closed = tui::run(engine.link().await, Arc::new(ProjectHost(services)), options).await;
    engine.shut_down().await;
    Ok(closed?)
}
