//! The models that stand in for one that is down or out of quota.

use super::call_options::CallFailure;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::call_options::CallOptions;
use super::calling::count_down;
use super::meter::Meter;
use super::outage::interval;
use super::provider::Provider;
use super::{LlmError, Models, Request, media};
use reyn_host::config::{CLASSES, ModelSettings};
use reyn_protocol::{ModelReply, Sink};

/// How often a model that has refused the request itself is asked again, while another is waited for.
const SECOND_CHANCES: usize = 2;

impl Models {
    /// Each model of the chain gets a short try. If none answers, they are all waited for, as long as
    /// the trouble of one may pass.
    pub(super) async fn ask_in_turn(
        &self,
        request: &Request,
        sink: &Sink,
        meter: &Meter<'_>,
    ) -> Result<ModelReply, LlmError> {
        let one_at_a_time = &tokio::sync::Mutex::new(());
        let patient =
            CallOptions { has_fallback: false, meter, one_at_a_time, notices: &self.notices };
        let chain = self.chain(request.model.as_deref());
        if chain.len() < 2 {
            let only = chain.first().map(AsRef::as_ref);
            return self.ask(only, request, patient, sink).await.map_err(|setback| setback.error);
        }
        // The caller has measured the prompt against the first model's context only.
        let unmeasured = Request { is_measured: false, ..request.clone() };
        let request_for = |position| if position == 0 { request } else { &unmeasured };
        let hasty = CallOptions { has_fallback: true, ..patient };
        let mut setbacks = Vec::new();
        for (position, settings) in chain.iter().enumerate() {
            let setback = match self.ask(Some(settings), request_for(position), hasty, sink).await {
                Ok(reply) => return Ok(reply),
                Err(CallFailure { error, down: None }) if position == 0 => return Err(error),
                Err(setback) => setback,
            };
            if let Some(next) = chain.get(position + 1) {
                let why =
                    setback.down.as_ref().map_or(setback.error.to_string(), |it| it.reason.clone());
                self.announce(next, settings, request, hasty).await;
                count_down(Duration::ZERO, format!("{}: {why}", settings.model), hasty, sink).await;
            }
            setbacks.push(setback);
        }
        let ask = |position: usize| {
            self.ask(Some(&chain[position]), request_for(position), patient, sink)
        };
        if let Some(reply) = wait_for_any(&mut setbacks, meter, ask).await {
            return Ok(reply);
        }
        let errors: Vec<_> = setbacks.iter().map(|setback| setback.error.to_string()).collect();
        let all = errors.join(". Its fallback failed too: ");
        let pauses = setbacks.iter().any(|setback| matches!(setback.error, LlmError::Quota(_)));
        Err(if pauses { LlmError::Quota(all) } else { LlmError::Failed(all) })
    }

    /// Tells the operator that `next` takes over from `last`, and which files it will not see.
    async fn announce(
        &self,
        next: &ModelSettings,
        last: &ModelSettings,
        request: &Request,
        options: CallOptions<'_>,
    ) {
        let Ok(stand_in) = self.target_of(Some(next)) else { return };
        if let Some(refusal) = stand_in.refusal_of_attached(request).await {
            return options
                .notify(format!("The fallback {} is passed over. {refusal}", next.model));
        }
        options.notify(format!("{} stands in while {} cannot answer", next.model, last.model));
        for file in media::new_files(&request.messages) {
            if let Some(refusal) = stand_in.refusal_of(file).await {
                options.notify(refusal);
            }
        }
    }

    /// A model and its fallbacks, each once. Empty when nothing is configured.
    pub(super) fn chain(&self, model: Option<&str>) -> Vec<Cow<'_, ModelSettings>> {
        let mut chain: Vec<_> = self.settings(model).into_iter().collect();
        while let Some(next) = chain.last().and_then(|last| self.fallback_of(last))
            && !chain.contains(&next)
        {
            chain.push(next);
        }
        chain
    }

    /// Whether the fallback `name` is another model at the same address. There, names such as
    /// `openai/gpt-oss-20b` must not lead to another company.
    pub fn stays_on_server(&self, settings: &ModelSettings, name: &str) -> bool {
        let is_of_server = |(maker, _): (&str, &str)| {
            let is_sibling =
                settings.model.trim().split_once('/').is_some_and(|own| own.0 == maker);
            is_sibling
                || (Provider::named(maker).is_none() && !["builtin", "local"].contains(&maker))
        };
        !self.config.names_server(name)
            || (settings.api_base.is_some() && name.split_once('/').is_some_and(is_of_server))
    }

    fn fallback_of(&self, settings: &ModelSettings) -> Option<Cow<'_, ModelSettings>> {
        let name = settings.fallback.as_deref()?.trim();
        let models = &self.config.settings.models;
        if CLASSES.contains(&name) {
            return models.get(name).or(models.get("standard")).map(Cow::Borrowed);
        }
        let mut named = self.named(name);
        if matches!(named, Cow::Owned(_)) && self.stays_on_server(settings, name) {
            let ModelSettings { api_base, api_key, api, headers, .. } = settings.clone();
            named =
                Cow::Owned(ModelSettings { api_base, api_key, api, headers, ..named.into_owned() });
        }
        Some(named)
    }
}

/// Gives the first reply of any model, which `ask` takes by its position among the `setbacks`. It
/// ends once none is left whose trouble may pass, and `setbacks` then has the latest.
async fn wait_for_any<F: Future<Output = Result<ModelReply, CallFailure>>>(
    setbacks: &mut [CallFailure],
    meter: &Meter<'_>,
    ask: impl Fn(usize) -> F,
) -> Option<ModelReply> {
    let may_pass = |setback: &CallFailure| setback.down.as_ref().is_some_and(|down| down.may_pass);
    let mut awaited: BTreeSet<_> =
        (0..setbacks.len()).filter(|&position| may_pass(&setbacks[position])).collect();
    let ask = &ask;
    let try_again = |position: usize, pause: Duration, tries: usize| async move {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        (position, tries + 1, ask(position).await)
    };
    let pause_after = |setback: &CallFailure, tries| {
        let asked_for = setback.down.as_ref().and_then(|down| down.wait);
        interval(tries).max(asked_for.unwrap_or_default())
    };
    let mut under_way = FuturesUnordered::new();
    for (position, setback) in setbacks.iter().enumerate() {
        let pause = if may_pass(setback) { Duration::ZERO } else { pause_after(setback, 1) };
        under_way.push(try_again(position, pause, 1));
    }
    while !awaited.is_empty() {
        let (position, tries, outcome) = under_way.next().await?;
        let setback = match outcome {
            Ok(reply) => return Some(reply),
            Err(setback) => setback,
        };
        awaited.remove(&position);
        if setback.down.is_some() || tries <= SECOND_CHANCES {
            under_way.push(try_again(position, pause_after(&setback, tries), tries));
        }
        setbacks[position] = setback;
        if !awaited.is_empty() {
            meter.note_wait();
        }
    }
    None
}
