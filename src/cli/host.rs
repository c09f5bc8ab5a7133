//! The project's files and context, as the console sees them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::plans;
use super::stored::Stored;
use reyn_core::plan::Plan;
use reyn_core::state::{Conversation, EventQuery};
use reyn_engine::agents::Roster;
use reyn_engine::memory::{self, Memory};
use reyn_engine::{Context, Pools, select};
use reyn_host::config::Config;
use reyn_host::config::secrets::is_key_file;
use reyn_protocol::{
    AgentName, ChangeOwner, ChatEntry, ConversationId, Diff, Event, PlanSpec, Refusal, Seq,
    Tallies, Text, UndoPreview,
};
use reyn_store::TypedLine;
use reyn_tui::{Host, ListEntry, Listing, ModelStatus};
use reyn_workspace::{Review, TallyCache, WorkSelection};

const FILES_COMPLETED: usize = 50_000;
const TYPED_KEPT: usize = 500;

/// Its context calls no model and starts no server: the engine has its own for that.
pub struct ProjectHost(Mutex<Arc<Context>>, Mutex<TallyCache>);

fn refusal(error: impl std::fmt::Display) -> Refusal {
    Refusal::failed(format!("{error}"))
}

impl ProjectHost {
    pub fn new(config: Config) -> Self {
        Self(Mutex::new(Context::new(config, &Pools::default())), Mutex::default())
    }

    fn context(&self) -> Arc<Context> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// From the folder that the console was started in, as a shell would take it. `-` is a name
    /// like any other, since standard input is the keyboard.
    fn typed_path(&self, path: &str) -> PathBuf {
        match Path::new(path).strip_prefix("~") {
            Ok(rest) => self.context().config.user.home.join(rest),
            Err(_) => Path::new(".").join(path),
        }
    }

    fn review(&self, whose: &ChangeOwner) -> Result<(Review, WorkSelection), Refusal> {
        let review = self.open_review().map_err(refusal)?;
        let selection = select(&self.context().archive, &review.history, whose)?;
        Ok((
            review,
            selection.ok_or_else(|| Refusal::not_found("no changes to files are recorded"))?,
        ))
    }

    fn open_review(&self) -> io::Result<Review> {
        let config = &self.context().config;
        Review::open(&config.project, &config.user)
    }

    fn typed_file(&self) -> io::Result<PathBuf> {
        let path = self.context().archive.layout().typed();
        self.context().config.project.refuse_links(&path)?;
        if path.exists() {
            reyn_host::config::open_plain(&path)?;
        }
        Ok(path)
    }
}

impl Host for ProjectHost {
    fn chat(
        &self,
        conversation: &Conversation,
        range: Range<Seq>,
        limit: usize,
    ) -> Result<Vec<ChatEntry>, Refusal> {
        self.context().archive.last_chat(conversation, range, limit, |_| true).map_err(refusal)
    }

    fn events(&self, query: &EventQuery) -> Result<Vec<Event>, Refusal> {
        self.context().archive.events(query).map_err(refusal)
    }

    fn completed_plan(&self, id: &str) -> Option<Plan> {
        self.context().archive.plan(&id.parse().ok()?).ok()?
    }

    fn plan(&self, prefix: &str) -> Result<Plan, Refusal> {
        Stored::open(&self.context().config.project).map_err(refusal)?.plan(prefix)
    }

    fn diff(&self, whose: &ChangeOwner) -> Result<Diff, Refusal> {
        let (mut review, selection) = self.review(whose)?;
        let mut diff = review.diff(&selection).map_err(refusal)?;
        // A screen gets shared. `reyn diff` has to stay a patch, and shows everything.
        let config = &self.context().config;
        let root = config.project.root();
        config.secrets.read_key_files(&[], None);
        for file in &mut diff.files {
            if is_key_file(&root.join(&file.path)) {
                file.hunks = Text::default();
                file.remarks.push("may hold keys, so only `reyn diff` shows it".to_owned());
            }
            file.hunks =
                config.secrets.masks_so_far(file.hunks.as_bytes()).hide(&file.hunks).into();
        }
        Ok(diff)
    }

    fn preview_undo(&self, whose: &ChangeOwner) -> Result<UndoPreview, Refusal> {
        let (mut review, selection) = self.review(whose)?;
        let mut preview = review.preview(&selection, &[]).map_err(refusal)?;
        review.add_relisted(&mut preview, &selection, &whose.relisted);
        Ok(preview)
    }

    fn tallies(&self) -> Tallies {
        let mut cache = self.1.lock().unwrap_or_else(PoisonError::into_inner);
        let review = self.open_review();
        review.and_then(|mut review| review.tallies(&mut cache)).unwrap_or_default()
    }

    fn skills(&self, agent: &AgentName) -> Listing {
        let (roster, all) =
            (Roster::load(&self.context().config.project), self.context().skills.catalogue());
        let allowed =
            roster.get(agent.as_ref()).ok().and_then(|profile| profile.allowed_skills.as_deref());
        let skills = all.allowed(allowed).skills;
        let items = skills
            .iter()
            .map(|skill| ListEntry { name: skill.name.clone(), detail: skill.description.clone() });
        Listing { items: items.collect(), problems: all.problems.clone() }
    }

    fn agents(&self) -> Listing {
        let Roster { profiles, problems, .. } = Roster::load(&self.context().config.project);
        let items = profiles
            .into_iter()
            .map(|profile| ListEntry { name: profile.name.to_string(), detail: profile.role });
        Listing { items: items.collect(), problems }
    }

    fn agent(&self, name: &str) -> Result<AgentName, Refusal> {
        Ok(Roster::load(&self.context().config.project).get(name)?.name.clone())
    }

    fn memory(&self, agent: &AgentName) -> Listing {
        let Memory { entries, problems, .. } = Memory::load(&self.context().config.project, agent);
        let items = entries.into_iter().map(|entry| ListEntry {
            detail: format!("({}) {}", memory::label(entry.layer, agent), entry.body),
            name: entry.name,
        });
        Listing { items: items.collect(), problems }
    }

    fn project_files(&self) -> Vec<String> {
        reyn_tools::typed_names(&self.context().config, FILES_COMPLETED)
    }

    fn read_plan(&self, path: &str) -> Result<(PlanSpec, Vec<String>), Refusal> {
        // Completion offers files outside the starting folder by their paths from the root.
        let (here, root) = (self.typed_path(path), self.context().config.project.root().join(path));
        let file = if root.exists() && !here.exists() { root } else { here };
        let file = plans::file::find(&self.context().config, file, Path::new(path));
        file.and_then(|file| plans::file::read_file(&file))
            .map_err(|fault| Refusal::invalid(fault.to_string()))
    }

    fn save_plan(&self, path: &str, spec: &PlanSpec) -> Result<(), Refusal> {
        plans::file::write_file(&self.typed_path(path), spec).map_err(refusal)
    }

    fn create_file(&self, path: &str, content: &str) -> Result<(), Refusal> {
        super::output::create_file(&self.typed_path(path), content).map_err(refusal)
    }

    fn typed(&self) -> Vec<String> {
        let Ok(path) = self.typed_file() else { return Vec::new() };
        let stored = fs::read_to_string(&path).unwrap_or_default();
        let lines: Vec<_> = stored.lines().collect();
        let kept = &lines[lines.len().saturating_sub(TYPED_KEPT)..];
        if lines.len() > 2 * TYPED_KEPT {
            let _ = self.context().config.project.write(&path, &(kept.join("\n") + "\n"));
        }
        kept.iter().flat_map(|line| serde_json::from_str(line)).map(TypedLine::into_text).collect()
    }

    fn keep_typed(&self, text: &str, conversation_id: ConversationId) {
        let line = TypedLine::InConversation { text: text.to_owned(), conversation_id };
        let append = || {
            let mut file = File::options().append(true).create(true).open(self.typed_file()?)?;
            file.write_all(format!("{}\n", serde_json::to_string(&line)?).as_bytes())
        };
        if let Some(Err(error)) = (!text.trim().is_empty()).then(append) {
            tracing::warn!("the composer's history was not saved: {error}");
        }
    }

    fn auto(&self) -> Option<bool> {
        self.context().config.launch.flags.auto
    }

    fn model(&self) -> ModelStatus {
        let models = &self.context().models;
        let name = models.is_configured().then(|| models.name(None));
        ModelStatus {
            name,
            is_builtin: models.is_builtin(),
            download: models.pending_download(true),
            languages: models.builtin_languages(),
        }
    }

    fn builtin_model(&self) -> Option<ModelStatus> {
        let offer = self.context().models.builtin_offer()?;
        Some(ModelStatus {
            languages: offer.languages,
            name: Some(offer.model),
            is_builtin: true,
            download: offer.download_bytes,
        })
    }

    fn list_models(self: Arc<Self>, local: bool) -> BoxFuture<'static, Listing> {
        async move {
            let context = self.context();
            let (models, mut listing) = (&context.models, Listing::default());
            for (class, settings) in context.config.settings.models.iter().filter(|_| !local) {
                listing
                    .items
                    .push(ListEntry { name: class.clone(), detail: settings.model.clone() });
            }
            for offer in
                if local { models.local_offers().await } else { models.keyed_offers().await }
            {
                match offer.models {
                    Ok(names) => listing.items.extend(
                        names.into_iter().map(|name| ListEntry { name, detail: String::new() }),
                    ),
                    Err(problem) => listing.problems.push(format!("{}: {problem}", offer.provider)),
                }
            }
            listing
        }
        .boxed()
    }

    fn choose_model(&self, name: &str) -> Result<(), Refusal> {
        let chosen = Context::new(self.context().config.choosing(name), &Pools::default());
        chosen.models.check(name.trim()).map_err(Refusal::invalid)?;
        let saved = chosen.config.user.save_model(name);
        saved.map_err(|error| Refusal::failed(format!("the choice was not saved: {error}")))?;
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = chosen;
        Ok(())
    }
}
