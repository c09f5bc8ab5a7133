//! What work runs with when another command continues it.
//!
//! While the engine holds a chain, it keeps the settings and environment that it started with.
//! Otherwise it gets its saved flags, the files as they are now, and the environment of the command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::Admission;
use crate::Context;
use reyn_core::link::{ClientRole, WaitingWork};
use reyn_host::config::Config;
use reyn_host::threads::blocking;
use reyn_protocol::{ChainId, Flags, Refusal};

const FOREIGN: &str = "this work was not started by you in this folder, and the project is not trusted. Run it with \
    --trust, or discard it";

/// How far a command's flags replace those of the work that it continues.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The command names the work, so they do.
    Named,
    /// They do for the work that was interrupted, and not for what runs, waits or has failed.
    Recovery,
    /// The work goes on as a side effect, so they never do.
    Incidental,
}

#[derive(Default)]
struct Findings {
    /// Spares chains with the same flags a second reading of the files.
    loaded: Vec<Arc<Context>>,
    notes: BTreeSet<String>,
}

impl Admission {
    /// Also gives any warning.
    pub(super) async fn continuing(
        &self,
        root: &ChainId,
        occasion: Occasion,
    ) -> Result<(Arc<Context>, BTreeSet<String>), Refusal> {
        let mut found = Findings::default();
        Ok((self.context_for(root, occasion, &mut found).await?, found.notes))
    }

    /// Also gives any warnings, and why the others cannot go on.
    pub(super) async fn continuing_all(
        &self,
        roots: BTreeSet<ChainId>,
        occasion: Occasion,
    ) -> (BTreeMap<ChainId, Arc<Context>>, BTreeSet<String>) {
        let mut contexts = BTreeMap::new();
        let mut found = Findings::default();
        for root in roots {
            match self.context_for(&root, occasion, &mut found).await {
                Ok(context) => drop(contexts.insert(root, context)),
                Err(refusal) => drop(found.notes.insert(not_resumed(&refusal))),
            }
        }
        (contexts, found.notes)
    }

    async fn context_for(
        &self,
        root: &ChainId,
        occasion: Occasion,
        found: &mut Findings,
    ) -> Result<Arc<Context>, Refusal> {
        let roots = BTreeSet::from([root.clone()]);
        let chain = root.clone();
        let look = self.engine.peek(move |own| {
            let (state, held) = (own.state(), own.context(&chain).cloned());
            let is_interrupted = held.is_none() && WaitingWork::of(state, &roots).is_interrupted;
            (held, state.has_ended(&chain), is_interrupted)
        });
        let (held, has_ended, is_interrupted) = look.await;
        let (config, chain) = (self.own.config.clone(), root.clone());
        let saved = match &held {
            Some(held) => Some(held.config.launch.flags.clone()),
            None => blocking(move || saved_flags(&config, &chain)).await?,
        };
        let is_named = occasion == Occasion::Named;
        let mut flags = match saved.clone() {
            None => self.own.config.launch.flags.clone(),
            Some(saved) if self.is_for_model => saved,
            Some(saved) if is_named || (occasion == Occasion::Recovery && is_interrupted) => {
                self.replacing(saved, held.is_some())
            }
            Some(saved) => saved,
        };
        let is_changed = saved.is_some_and(|saved| saved != flags);
        // After a failure the operator mends a file or a key, and expects that to count.
        let reloads = is_changed || (has_ended && is_named);
        if !reloads && let Some(held) = held {
            return Ok(held);
        }
        let replaced = is_changed.then(|| flags.clone());
        let own = &self.own.config.launch.flags;
        if let Some(lost) =
            flags.config.take_if(|path| own.config.as_ref() != Some(path) && is_gone(path.as_ref()))
        {
            let lost = format!(
                "it was started with --config {}, which is no longer there",
                lost.display()
            );
            if self.role == ClientRole::Console {
                return Err(Refusal::wrong_state(format!(
                    "{lost}; continue it from a shell, with --config or --model"
                )));
            }
            // The file may have kept the prompts on a server of its own.
            let is_model_given = own.model.is_some() && flags.model == own.model;
            if own.config.is_none() && flags.api_base.is_none() && !is_model_given {
                return Err(Refusal::wrong_state(format!(
                    "{lost}, and may have chosen its model; continue it with --config or --model"
                )));
            }
            found.notes.insert(format!("warning: this work goes on with other settings: {lost}"));
            flags.config.clone_from(&own.config);
        }
        let known =
            found.loaded.iter().chain([&self.own]).find(|known| known.config.launch.flags == flags);
        let context = match known.cloned() {
            Some(known) => known,
            None => self.load(flags.clone()).await.inspect(|new| found.loaded.push(new.clone()))?,
        };
        if let Some(flags) = replaced {
            let (config, root) = (context.config.clone(), root.clone());
            let saved = blocking(move || config.user.replace_flags(&config.project, &root, &flags));
            saved.await.map_err(|error| Refusal::failed(error.to_string()))?;
        }
        Ok(context)
    }

    /// A console's flags were given for its own work, long before. Of work that the engine holds it
    /// changes only the model, and only if the operator has chosen one there.
    fn replacing(&self, mut saved: Flags, is_held: bool) -> Flags {
        let mut given = self.own.config.launch.flags.clone();
        if is_held && self.role == ClientRole::Console {
            given = Flags { chosen: given.chosen, ..Flags::default() };
        }
        let is_attended = self.role == ClientRole::Console && saved.unattended.is_some();
        given.unattended = given.unattended.or(is_attended.then_some(false));
        if given.model.as_ref().is_some_and(|model| self.own.config.names_server(model)) {
            saved.api_base = None;
        }
        given.over(&saved)
    }

    async fn load(&self, flags: Flags) -> Result<Arc<Context>, Refusal> {
        let Config { project, launch, .. } = &*self.own.config;
        let mut launch = launch.clone();
        if flags.config != launch.flags.config {
            launch.config_text = None;
        }
        launch.flags = flags;
        let project = project.clone();
        let config = blocking(move || Config::load(project, launch, false)).await;
        Ok(Context::new(config.map_err(|error| Refusal::invalid(error.0))?, &self.engine.pools))
    }
}

/// A name such as `/dev/stdin` means something else in each process.
fn is_gone(config: &Path) -> bool {
    config.starts_with("/dev/fd")
        || config.starts_with("/proc")
        || config == "/dev/stdin"
        || !config.is_file()
}

pub fn not_resumed(refusal: &Refusal) -> String {
    format!("Some work was not resumed: {refusal}")
}

/// Refuses work that may have come with a cloned project: its tape could approve anything. Blocks.
fn saved_flags(config: &Config, root: &ChainId) -> Result<Option<Flags>, Refusal> {
    let is_own = config.user.started(&config.project, root);
    if !config.trusted && !is_own {
        return Err(Refusal::denied(FOREIGN.to_owned()));
    }
    let flags = config
        .user
        .flags_of(&config.project, root)
        .map_err(|error| Refusal::failed(error.to_string()))?;
    // Its id names its flags, so it could name those of any other work.
    Ok(flags.map(|flags| if is_own { flags } else { Flags { auto: None, ..flags } }))
}
