//! Anthropic's Messages API.

mod request;
mod stream;

pub use request::body;
pub use stream::Stream;
