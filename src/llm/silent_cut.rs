//! Notices a server that drops part of a prompt and answers as if it had read it all.
//!
//! Ollama does so, also behind a gateway through which its context cannot be asked for. The only
//! trace is its count of the prompt, which is then the size of its context.

use super::lock;
use super::provider::Hosting;
use super::remote::RemoteModel;

/// A server keeps a few tokens for its own markers.
const SLACK: usize = 8;
const SMALLEST_CONTEXT: usize = 2048;
/// Prose has about 4 bytes to a token, and code fewer.
const IMPLAUSIBLE_BYTES_PER_TOKEN: usize = 6;

impl RemoteModel {
    /// The context to which a prompt of `text_bytes` was cut, if the server's count shows that it
    /// was. Later prompts are measured against it.
    pub fn context_cut_to(&self, counted: usize, text_bytes: usize) -> Option<usize> {
        if self.endpoint.provider.is_some_and(|provider| provider.hosting == Hosting::Service) {
            return None;
        }
        let known = self.context();
        let mut learnt = lock(&self.learnt);
        if learnt.cuts_silently && counted.abs_diff(known) <= SLACK {
            return Some(known);
        }
        learnt.longest_prompt = learnt.longest_prompt.max(counted);
        let usual_size = counted.saturating_sub(SLACK).checked_next_power_of_two()?;
        let is_cut = usual_size >= SMALLEST_CONTEXT
            && counted.abs_diff(usual_size) <= SLACK
            && learnt.longest_prompt <= usual_size + SLACK
            && text_bytes / counted >= IMPLAUSIBLE_BYTES_PER_TOKEN;
        if !is_cut {
            return None;
        }
        learnt.context = Some(usual_size.min(known));
        learnt.cuts_silently = true;
        learnt.context
    }
}
