//! Where commands run, and how many at once.

use std::num::NonZero;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Settings;
use reyn_protocol::{LOCAL_RUNNER, text};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Runner {
    /// A program and its arguments, which start the command that follows them.
    pub launcher: Vec<String>,
    pub slots: Option<usize>,
}

impl Settings {
    /// `None` for an unknown runner.
    pub fn slots(&self, runner: Option<&str>) -> Option<usize> {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        Some(self.runners.get(runner.unwrap_or(LOCAL_RUNNER))?.slots.unwrap_or(*CORES))
    }

    /// The words of a runner's launcher, which are none for this machine.
    pub fn launcher(&self, runner: Option<&str>) -> Result<Vec<String>, String> {
        let name = runner.unwrap_or(LOCAL_RUNNER);
        match self.runners.get(name).map(|runner| &runner.launcher[..]) {
            Some([line]) => shell_words::split(line)
                .map_err(|error| format!("runners.{name}.launcher cannot be read: {error}")),
            Some(words) => Ok(words.to_vec()),
            None => Err(format!(
                "there is no runner {name:?}; the runners are {}. A project's own need --trust",
                text::list(self.runners.keys())
            )),
        }
    }
}
