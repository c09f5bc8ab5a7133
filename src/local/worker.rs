//! The thread that runs a loaded model.
//!
//! It works in passes of a second or so. Replies in progress share each pass, and between passes
//! it drops what was cancelled and sets steps aside while an urgent request is open.

use std::collections::VecDeque;
use std::sync::mpsc;

use tokio::sync::oneshot;

use super::attention::Sequence;
use super::error::{Error, Result};
use super::llama::Input;
use super::model::Model;
use super::prefixes::Prefixes;
use super::request::Request;
use super::shelf::Shelf;
use super::writer::Writer;
use super::{CONTEXT, Options, prompt};
use reyn_protocol::{ModelReply, Sink};

/// Tokens that one request adds to a pass.
const PASS_TOKENS: usize = 32;
/// Requests that share a pass. Each holds its own keys and values in memory.
const PASS_REQUESTS: usize = 4;

/// The thread ends, and frees the model, with the last handle.
#[derive(Clone)]
pub struct Worker(mpsc::Sender<Job>);

struct Job {
    request: Request,
    options: Options,
    sink: Sink,
    /// Closed when the caller has gone, which cancels the job.
    reply: oneshot::Sender<Result<ModelReply>>,
}

impl Worker {
    pub fn start(model: Model, shelf: Option<Shelf>) -> Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let thread = std::thread::Builder::new().name("builtin-model".to_owned());
        thread.spawn(move || Scheduler::new(&model, shelf).run(&jobs))?;
        Ok(Self(sender))
    }

    /// Queues the request at once. Dropping the future cancels it.
    pub fn complete(
        &self,
        request: Request,
        options: Options,
        sink: Sink,
    ) -> impl Future<Output = Result<ModelReply>> + use<> {
        let (reply, receiver) = oneshot::channel();
        // If the thread has gone, the job is dropped and the receiver says so.
        let _ = self.0.send(Job { request, options, sink, reply });
        async { receiver.await.map_err(|_| Error::Invalid("its thread has stopped".to_owned()))? }
    }
}

/// A job that has started.
struct Run {
    urgent: bool,
    reply: oneshot::Sender<Result<ModelReply>>,
    prompt_tokens: usize,
    sequence: Sequence,
    /// Tokens that the model has yet to read.
    unread: VecDeque<u32>,
    writer: Writer,
    /// The name and length of a start of the prompt that is not on the shelf yet.
    to_shelve: Option<(&'static str, usize)>,
}

impl Run {
    fn is_in_prompt(&self) -> bool {
        self.sequence.tokens().len() < self.prompt_tokens
    }
}

struct Scheduler<'a> {
    model: &'a Model,
    prefixes: Prefixes,
    shelf: Option<Shelf>,
    queued: VecDeque<Job>,
    running: Vec<Run>,
}

impl<'a> Scheduler<'a> {
    fn new(model: &'a Model, shelf: Option<Shelf>) -> Self {
        Self {
            model,
            shelf,
            prefixes: Prefixes::default(),
            queued: VecDeque::new(),
            running: Vec::new(),
        }
    }

    fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        while let Ok(job) = jobs.recv() {
            self.queued.push_back(job);
            while !(self.queued.is_empty() && self.running.is_empty()) {
                self.queued.extend(jobs.try_iter());
                self.drop_cancelled();
                let urgent = self.queued.iter().any(|job| job.request.urgent)
                    || self.running.iter().any(|run| run.urgent);
                self.admit(urgent);
                self.pass(urgent);
            }
        }
    }

    fn drop_cancelled(&mut self) {
        self.queued.retain(|job| !job.reply.is_closed());
        for run in self.running.extract_if(.., |run| run.reply.is_closed()) {
            self.prefixes.keep(&run.sequence);
        }
    }

    /// Prompts are read one at a time, so that each can start from those before it.
    fn admit(&mut self, urgent: bool) {
        let mut peers = self.running.iter().filter(|run| run.urgent == urgent);
        if peers.clone().count() >= PASS_REQUESTS || peers.any(Run::is_in_prompt) {
            return;
        }
        let next = self.queued.iter().position(|job| job.request.urgent == urgent);
        let Some(job) = next.and_then(|index| self.queued.remove(index)) else { return };
        match self.prepare(&job) {
            Ok((prompt, writer)) => {
                let to_shelve = self.take_from_shelf(&job.request, &prompt);
                let sequence = self.prefixes.longest(&prompt);
                let (prompt_tokens, known) = (prompt.len(), sequence.tokens().len());
                tracing::debug!(prompt_tokens, known, "the built-in model starts a reply");
                let unread = prompt[known..].iter().copied().collect();
                let reply = job.reply;
                self.running.push(Run {
                    urgent,
                    reply,
                    prompt_tokens,
                    sequence,
                    unread,
                    writer,
                    to_shelve,
                });
            }
            Err(error) => _ = job.reply.send(Err(error)),
        }
    }

    /// Makes the fixed start of `prompt` known. Where the shelf lacks it, gives its name and length.
    fn take_from_shelf(
        &mut self,
        request: &Request,
        prompt: &[u32],
    ) -> Option<(&'static str, usize)> {
        let (shelf, name) = (self.shelf.as_ref()?, request.schema.as_ref()?.name);
        let messages = request.messages.get(..request.fixed).filter(|it| !it.is_empty())?.to_vec();
        let fixed = prompt::encode(
            &Request { messages, ..Request::default() },
            &self.model.vocabulary,
            CONTEXT,
        )
        .ok()?;
        let length = fixed.iter().zip(prompt).take_while(|(a, b)| a == b).count();
        if self.prefixes.longest(prompt).tokens().len() >= length {
            return None;
        }
        let shelved = shelf.take(name, &prompt[..length], &self.model.llama.shape);
        shelved.inspect(|sequence| self.prefixes.keep(sequence)).is_none().then_some((name, length))
    }

    fn prepare(&self, job: &Job) -> Result<(Vec<u32>, Writer)> {
        let context = self.model.llama.shape.context.min(CONTEXT);
        let reserved = job.options.max_tokens.min(context / 4);
        let prompt = prompt::encode(&job.request, &self.model.vocabulary, context - reserved)?;
        let max_tokens = job.options.max_tokens.min(context - prompt.len());
        let options = Options { max_tokens, ..job.options };
        Ok((prompt, Writer::new(self.model, &job.request, options, job.sink.clone())?))
    }

    fn pass(&mut self, urgent: bool) {
        let mut runs: Vec<_> = self.running.extract_if(.., |run| run.urgent == urgent).collect();
        if runs.is_empty() {
            return;
        }
        let inputs = runs.iter_mut().map(|run| {
            let tokens = run.unread.drain(..run.unread.len().min(PASS_TOKENS)).collect();
            Input { sequence: &mut run.sequence, tokens }
        });
        match self.model.llama.forward(&mut inputs.collect::<Vec<_>>()) {
            Ok(states) => {
                for (run, at) in runs.into_iter().zip(states) {
                    self.advance(run, &at);
                }
            }
            Err(error) => {
                for run in runs {
                    let _ = run.reply.send(Err(Error::from_library(&error)));
                }
            }
        }
    }

    fn advance(&mut self, mut run: Run, state: &[f32]) {
        if !run.unread.is_empty() {
            return self.running.push(run);
        }
        if let (Some(shelf), Some((name, length))) = (&self.shelf, run.to_shelve.take()) {
            shelf.put(name, &run.sequence.prefix(length));
        }
        let logits = self.model.llama.logits(state);
        let written = logits.and_then(|logits| run.writer.write(self.model, logits));
        let goes_on = written.is_ok() && !run.writer.is_finished();
        if !goes_on || run.sequence.tokens().len() == run.prompt_tokens {
            self.prefixes.keep(&run.sequence);
        }
        match written {
            Ok(tokens) if goes_on => {
                run.unread.extend(tokens);
                self.running.push(run);
            }
            _ => _ = run.reply.send(written.map(|_| run.writer.into_reply(run.prompt_tokens))),
        }
    }
}
