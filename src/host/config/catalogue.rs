//! The copy of the public catalogue of models that is kept in the user's cache.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::project::write_durably;
use super::{CLASSES, Config, MediaKind, ModelSettings, Price};
use reyn_protocol::text;

const PUBLIC_URL: &str = "https://models.dev/api.json";
/// Whose price a gateway is taken to pass on, for a name that has no provider.
const MAKERS: [&str; 4] = ["openai", "anthropic", "gemini", "deepseek"];

/// What the catalogue says of one model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelFacts {
    pub context: Option<usize>,
    pub longest_reply: Option<usize>,
    /// Each holds for prompts of at least so many tokens.
    pub prices: BTreeMap<u64, Price>,
    pub media: Option<Vec<MediaKind>>,
    pub reasons: Option<bool>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ModelCatalogue {
    /// By `provider/name`.
    pub models: BTreeMap<String, ModelFacts>,
    /// The provider at each address.
    pub providers: BTreeMap<String, String>,
}

impl ModelCatalogue {
    /// `None` for a copy that is missing or damaged.
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file.is_file().then_some(file)?).ok()?).ok()
    }

    pub fn write(&self, file: &Path) -> io::Result<()> {
        write_durably(file, &serde_json::to_string(self)?)
    }

    pub fn find(&self, provider: Option<&str>, name: &str) -> Option<&ModelFacts> {
        let under = |provider| self.models.get(&format!("{provider}/{name}"));
        (provider.and_then(under))
            .or_else(|| self.models.get(name))
            .or_else(|| MAKERS.into_iter().find_map(under))
    }

    pub fn under_any_provider(&self, name: &str) -> Option<&ModelFacts> {
        let is_it = |key: &str| key.split_once('/').is_some_and(|(_, rest)| rest == name);
        self.models.iter().find_map(|(key, facts)| is_it(key).then_some(facts))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct CatalogueSource {
    pub url: String,
    pub file: PathBuf,
}

impl CatalogueSource {
    /// The user chose it, so it may list their own servers' models too.
    pub fn is_own(&self) -> bool {
        self.url != PUBLIC_URL
    }
}

impl Config {
    pub fn cache_home(&self) -> PathBuf {
        let named = self.launch.env.get("XDG_CACHE_HOME").map(PathBuf::from);
        named.filter(|folder| folder.is_absolute()).unwrap_or_else(|| self.user.home.join(".cache"))
    }

    pub fn catalogue(&self) -> Option<CatalogueSource> {
        let url = self.settings.catalogue.url.clone()?;
        let name = if url == PUBLIC_URL { "public" } else { &text::fingerprint(url.as_bytes()) };
        let file = self.cache_home().join(format!("reyn/catalogue/{name}.json"));
        Some(CatalogueSource { url, file })
    }

    /// Names the models whose calls a dollar limit cannot count.
    pub(super) fn unpriced_warning(&self) -> Option<String> {
        let settings = &self.settings;
        settings.limits.plan_dollars.or(settings.limits.day_dollars)?;
        let source = self.catalogue();
        let catalogue =
            source.as_ref().and_then(|it| ModelCatalogue::read(&it.file)).unwrap_or_default();
        let is_own = source.is_some_and(|source| source.is_own());
        let is_bare = |name: &&str| {
            let has_entry =
                settings.models.iter().any(|(key, it)| key == name || it.model == *name);
            !(has_entry
                || CLASSES.contains(name)
                || name.starts_with("builtin")
                || name.starts_with("local/"))
        };
        let bare = |name: &str, api_base| {
            let entry = |name: &str| ModelSettings {
                model: name.into(),
                api_base,
                ..ModelSettings::default()
            };
            Some(name.trim()).filter(is_bare).map(entry)
        };
        let fallbacks = settings.models.values();
        let fallbacks =
            fallbacks.filter_map(|it| bare(it.fallback.as_deref()?, it.api_base.clone()));
        let others: Vec<_> = fallbacks.chain(bare(&settings.model, None)).collect();
        let unpriced = settings.models.values().chain(&others).filter(|entry| {
            let listed = (catalogue.models.get(&entry.model))
                .filter(|_| is_own || entry.api_base.is_none())
                .or_else(|| catalogue.under_any_provider(&entry.model).filter(|_| is_own));
            entry.price.is_none() && listed.is_none_or(|facts| facts.prices.is_empty())
        });
        let names: BTreeSet<_> = unpriced.map(|entry| &entry.model).collect();
        (!names.is_empty()).then(|| {
            let names = text::list(names);
            format!(
                "the dollar limit does not count {names} while no price is known; set a price for \
                 it under models"
            )
        })
    }
}
