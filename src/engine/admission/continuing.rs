//! What work runs with when another command continues it.
//!
//! While the engine holds a chain, it keeps the settings and environment that it started with.
//! Otherwise it gets its saved flags, the files as they are now, and the environment of the command.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Admission;
use crate::config::Config;
use crate::engine::{Context, blocking};
use crate::link::{Role, Waiting};
use crate::protocol::{ChainId, Flags, Launch, Refusal};

const FOREIGN: &str = "this work was not started by you, and the project is not trusted. Run it with \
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

impl Admission {
    pub(super) async fn continuing(
        &self,
        root: &ChainId,
        occasion: Occasion,
    ) -> Result<Arc<Context>, Refusal> {
        self.context_for(root, occasion, &mut Vec::new()).await
    }

    /// Also gives why the others cannot go on.
    pub(super) async fn continuing_all(
        &self,
        roots: BTreeSet<ChainId>,
        occasion: Occasion,
    ) -> (BTreeMap<ChainId, Arc<Context>>, BTreeSet<String>) {
        let (mut contexts, mut notes, mut loaded) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
        for root in roots {
            match self.context_for(&root, occasion, &mut loaded).await {
                Ok(context) => drop(contexts.insert(root, context)),
                Err(refusal) => drop(notes.insert(not_resumed(&refusal))),
            }
        }
        (contexts, notes)
    }

    /// `loaded` spares chains with the same flags a second reading of the files.
    async fn context_for(
        &self,
        root: &ChainId,
        occasion: Occasion,
        loaded: &mut Vec<Arc<Context>>,
    ) -> Result<Arc<Context>, Refusal> {
        let roots = BTreeSet::from([root.clone()]);
        let chain = root.clone();
        let look = self.engine.peek(move |own| {
            let (state, held) = (own.state(), own.context(&chain).cloned());
            let is_interrupted = held.is_none() && Waiting::of(state, &roots).is_interrupted;
            (held, state.has_ended(&chain), is_interrupted)
        });
        let (held, has_ended, is_interrupted) = look.await;
        let (config, chain) = (self.own.config.clone(), root.clone());
        let saved = match &held {
            Some(held) => Some(held.config.launch.flags.clone()),
            None => blocking(move || saved_flags(&config, &chain)).await?,
        };
        let is_named = occasion == Occasion::Named;
        let flags = match saved.clone() {
            None => self.own.config.launch.flags.clone(),
            Some(saved) if is_named || (occasion == Occasion::Recovery && is_interrupted) => {
                self.given(held.is_some(), &saved).over(&saved)
            }
            Some(saved) => saved,
        };
        let is_changed = saved.is_some_and(|saved| saved != flags);
        // After a failure the operator mends a file or a key, and expects that to count.
        if let Some(held) = held.filter(|_| !(is_changed || (has_ended && is_named))) {
            return Ok(held);
        }
        let known =
            loaded.iter().chain([&self.own]).find(|known| known.config.launch.flags == flags);
        let context = match known.cloned() {
            Some(known) => known,
            None => self.load(flags.clone()).await.inspect(|new| loaded.push(new.clone()))?,
        };
        if is_changed {
            let (config, root) = (context.config.clone(), root.clone());
            let saved = blocking(move || config.user.replace_flags(&config.project, &root, &flags));
            saved.await.map_err(|error| Refusal(error.to_string()))?;
        }
        Ok(context)
    }

    /// A console's flags were given for its own work, long before. Of work that the engine holds it
    /// changes only the model, and only if the operator has chosen one there.
    fn given(&self, is_held: bool, saved: &Flags) -> Flags {
        let mut given = self.own.config.launch.flags.clone();
        if is_held && self.role == Role::Console {
            given = Flags { chosen: given.chosen, ..Flags::default() };
        }
        let is_attended = self.role == Role::Console && saved.unattended.is_some();
        Flags { unattended: given.unattended.or(is_attended.then_some(false)), ..given }
    }

    async fn load(&self, flags: Flags) -> Result<Arc<Context>, Refusal> {
        let Config { project, launch, .. } = &*self.own.config;
        let launch = Launch::new(flags, launch.env.clone(), launch.folder().to_owned());
        let project = project.clone();
        let config = blocking(move || Config::load(project, launch, false)).await;
        Ok(Context::new(config.map_err(|error| Refusal(error.0))?, &self.engine.pools))
    }
}

pub fn not_resumed(refusal: &Refusal) -> String {
    format!("Some work was not resumed: {refusal}")
}

/// Refuses work that may have come with a cloned project: its tape could approve anything. Blocks.
fn saved_flags(config: &Config, root: &ChainId) -> Result<Option<Flags>, Refusal> {
    if !config.trusted && !config.user.started(root) {
        return Err(Refusal(FOREIGN.to_owned()));
    }
    config.user.flags_of(&config.project, root).map_err(|error| Refusal(error.to_string()))
}
