//! What is known of a model: from the settings, else from its server, else from the catalogue.

use std::sync::Arc;
use std::time::Duration;

use super::cost::Tokens;
use super::dialect::Dialect;
use super::listing::kinds;
use super::media::MediaLimits;
use super::provider::{DEFAULT_CONTEXT, OLLAMA, OLLAMA_CONTEXT};
use super::remote::RemoteModel;
use super::survey::{LEAST_CAPABLE, ModelReport, Survey, Unanswered};
use super::{fit, lock};
use reyn_host::config::{MediaKind, ModelFacts};
use reyn_protocol::{Api, Media, Tier, Usage};

/// How long after asking for the very first catalogue a finished reply still waits for its price.
const PRICE_GRACE: Duration = Duration::from_millis(150);
/// The same for a file, which would otherwise be sent in vain.
const MEDIA_GRACE: Duration = Duration::from_secs(1);
/// In dollars. It stands in for a price until a first reply shows whether there is one.
const DEAR_TOKEN: f64 = 25e-6;
const USUAL_REPLY: usize = 32_000;
const LONGEST_REPLY: usize = 64_000;

impl RemoteModel {
    fn survey(&self) -> Survey<'_> {
        Survey { server: &self.server, endpoint: &self.endpoint, model: &self.name }
    }

    /// Asks for what the settings leave open. A server that cannot be reached is asked again next
    /// time, and the catalogue is never waited for.
    pub async fn inquire(&self) {
        if let Some((shelf, network)) = &self.catalogue {
            shelf.open(network).await;
        }
        let (survey, report) = (self.survey(), Arc::clone(&lock(&self.learnt).report));
        let ask = async || {
            if lock(&self.learnt).is_unsurveyed {
                return Err(Unanswered::Failing);
            }
            let report = match survey.report().await {
                Err(Unanswered::Failing) if lock(&self.learnt).has_replied => {
                    ModelReport::default()
                }
                Err(Unanswered::Failing) => {
                    lock(&self.learnt).is_unsurveyed = true;
                    return Err(Unanswered::Failing);
                }
                report => report?,
            };
            // Through chat completions, its first chunk tells.
            let dialect = &mut lock(&self.learnt).dialect;
            dialect.is_ollama |= report.has_tags && dialect.api != Api::Chat;
            Ok::<_, Unanswered>(report)
        };
        let Ok(report) = report.get_or_try_init(ask).await else { return };

        // Ollama never reports an overflow, but it tells the context of a model that it has loaded.
        // That holds over a larger one in the settings, which Ollama never hears of.
        let (is_ollama, is_known, loading) = {
            let learnt = lock(&self.learnt);
            (learnt.dialect.is_ollama, learnt.knows_loaded_context, Arc::clone(&learnt.loading))
        };
        if (is_ollama || report.has_tags) && !is_known {
            let mut loaded = survey.loaded_context().await;
            if report.has_tags && matches!(loaded, Ok(None)) && !loading.initialized() {
                loading.get_or_init(|| survey.load(self.limits.silence())).await;
                loaded = survey.loaded_context().await;
            }
            let mut learnt = lock(&self.learnt);
            learnt.cuts_silently |= loaded.is_ok();
            if let Ok(Some(loaded)) = loaded {
                learnt.context = Some(learnt.context.map_or(loaded, |set| set.min(loaded)));
                learnt.knows_loaded_context = true;
            }
        }
    }

    fn report(&self) -> ModelReport {
        lock(&self.learnt).report.get().cloned().unwrap_or_default()
    }

    pub fn facts(&self) -> ModelFacts {
        let find = || {
            let (shelf, _) = self.catalogue.as_ref()?;
            let catalogue = shelf.copy()?;
            let at_address =
                catalogue.providers.get(&self.endpoint.to_string()).map(String::as_str);
            let found = catalogue.find(at_address.or(self.provider()), &self.name);
            let anywhere =
                || shelf.source.is_own().then(|| catalogue.under_any_provider(&self.name));
            found.or_else(|| anywhere()?).cloned()
        };
        find().unwrap_or_default()
    }

    pub async fn tier(&self) -> Tier {
        self.inquire().await;
        let is_small = self.report().parameters.is_some_and(|count| count < LEAST_CAPABLE);
        self.settings.tier.unwrap_or(if is_small { Tier::Small } else { Tier::Capable })
    }

    pub fn context(&self) -> usize {
        let (learnt, cuts_silently) = {
            let learnt = lock(&self.learnt);
            (learnt.context, learnt.cuts_silently || self.provider() == Some(OLLAMA))
        };
        let usual = self.endpoint.provider.map_or(DEFAULT_CONTEXT, |provider| provider.context);
        (learnt.or(self.report().context).or(cuts_silently.then_some(OLLAMA_CONTEXT)))
            .or_else(|| self.facts().context)
            .unwrap_or(usual)
    }

    /// The most tokens that a reply can have beside a prompt of so many bytes.
    pub fn room(&self, prompt_bytes: usize, dialect: Dialect) -> usize {
        let longest = self.facts().longest_reply.unwrap_or(USUAL_REPLY).min(LONGEST_REPLY);
        let context = self.context();
        let left = context.saturating_sub(prompt_bytes / fit::BYTES_PER_TOKEN);
        (longest >> dialect.reply_halvings).min(left.max(fit::kept_for_reply(context)))
    }

    pub async fn await_price(&self) {
        if let (Some((shelf, _)), None) = (&self.catalogue, self.settings.price) {
            shelf.first_copy(PRICE_GRACE).await;
        }
    }

    pub fn usage(&self, tokens: Tokens) -> Usage {
        let listed = || Some(*self.facts().prices.range(..=tokens.input).next_back()?.1);
        tokens.priced(self.settings.price.or_else(listed))
    }

    pub fn forecast(&self, tokens: Tokens) -> Usage {
        let usage = self.usage(tokens);
        let each = lock(&self.learnt).dollars_per_token.unwrap_or(DEAR_TOKEN);
        Usage { dollars: usage.dollars.or(Some(usage.counted() as f64 * each)), ..usage }
    }

    pub async fn refusal_of(&self, media: &Media) -> Option<String> {
        self.inquire().await;
        if let (Some((shelf, _)), None) = (&self.catalogue, &self.settings.media) {
            shelf.first_copy(MEDIA_GRACE).await;
        }
        let report = self.report();
        if report.has_tags && report.media.is_none() && lock(&self.learnt).media.is_none() {
            let shown = self.survey().ollama_media().await;
            lock(&self.learnt).media = shown;
        }
        self.admission(self.dialect()).refusal_of(media)
    }

    /// A model of which nothing is known is tried.
    pub fn admission(&self, dialect: Dialect) -> MediaLimits<'_> {
        let takes_pdfs = self.endpoint.provider.is_none_or(|provider| provider.takes_pdfs);
        let shown = lock(&self.learnt).media.clone();
        let mut media = (self.settings.media.clone().or(shown).or(self.report().media))
            .or_else(|| self.facts().media)
            .unwrap_or_else(|| kinds(true, takes_pdfs && !dialect.is_ollama));
        media.retain(|kind| match kind {
            MediaKind::Image => !dialect.drops_images,
            MediaKind::Pdf => !dialect.drops_pdfs,
        });
        MediaLimits::new(&self.label, media, self.provider(), dialect.api)
    }
}
