//! OpenAI's chat completions, which nearly every server speaks.

mod request;
mod stream;

pub use request::body;
pub use stream::Stream;
