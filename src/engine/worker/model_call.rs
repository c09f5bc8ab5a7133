//! A worker's calls to a model: through the gate, and with the coordinator told of what they cost.

use std::sync::Arc;

use super::{Gate, Reporter, Stop, Worker, WorkerReport};
use reyn_llm::{LlmError, Models, Request, fit};
use reyn_protocol::{Ask, EventKind, Limit, Live, Message, ModelReply, Purpose, Sink};

/// The caller records the reply. Without one, the coordinator records what the call has cost.
pub async fn complete_reported(
    models: &Models,
    reporter: &Reporter,
    purpose: Purpose,
    request: &Request,
    sink: &Sink,
) -> Result<ModelReply, LlmError> {
    let watcher = |progress| reporter(WorkerReport::Call(purpose, progress));
    let outcome = models.complete_watched(request, sink, &watcher).await;
    if outcome.is_err() {
        reporter(WorkerReport::CallFailed(purpose));
    }
    outcome
}

/// A used-up quota is the operator's to mend, so the job asks and does not fail.
pub fn stop_for_error(error: LlmError) -> Stop {
    match error {
        LlmError::Quota(reason) => {
            Stop::Ask(Ask::Limit { limit: Limit::Quota, reason: reason.into() })
        }
        LlmError::Failed(error) => Stop::failed(error),
    }
}

impl Worker {
    /// Waits for leave to call `model` with a prompt of about so many tokens.
    pub(super) async fn pass_model_gate(&mut self, model: Option<&str>, prompt_tokens: u64) {
        let forecast = self.context.models.forecast(model, prompt_tokens, self.cached_tokens());
        self.pass(Gate::ModelCall(forecast)).await;
    }

    /// A provider that had some of the last prompt in its cache will have all of it now.
    fn cached_tokens(&self) -> u64 {
        let last = self.progress.prompt.messages.iter().rev().find_map(|message| match message {
            Message::Assistant(reply) => Some(reply.usage),
            _ => None,
        });
        last.filter(|usage| usage.cached_tokens > 0).map_or(0, |usage| usage.input_tokens)
    }

    /// What is not `for_people`, such as the router's JSON, shows only what holds it up.
    pub(super) fn sink(&self, for_people: bool) -> Sink {
        let reporter = self.line.reporter.clone();
        Arc::new(move |live| {
            let is_hidden = !for_people && !live.is_delay();
            reporter(WorkerReport::Live(if is_hidden { Live::Text(String::new()) } else { live }));
        })
    }

    /// The caller has passed the gate, and records the reply.
    pub(super) async fn complete(
        &self,
        purpose: Purpose,
        request: &Request,
    ) -> Result<ModelReply, Stop> {
        let models = &self.context.models;
        models.recall_answers(request.model.as_deref(), &self.origins);
        let sink = self.sink(matches!(purpose, Purpose::Reply | Purpose::Step));
        let outcome = complete_reported(models, &self.line.reporter, purpose, request, &sink).await;
        for problem in self.context.take_problems() {
            self.report(WorkerReport::Record(EventKind::Notice { text: problem.into() }));
        }
        outcome.map_err(stop_for_error)
    }

    pub(super) async fn call_model(
        &mut self,
        purpose: Purpose,
        request: &Request,
    ) -> Result<ModelReply, Stop> {
        let bytes = fit::size(&request.messages) + fit::fixed_size(request);
        self.pass_model_gate(request.model.as_deref(), fit::estimate_tokens(bytes)).await;
        let reply = self.complete(purpose, request).await?;
        self.record(EventKind::LlmCalled { purpose, reply: Box::new(reply.clone()) });
        Ok(reply)
    }
}
