//! OpenAI's Responses API. Nothing is stored at the server, so each request holds the whole history.

mod request;
mod stream;

pub use request::body;
pub use stream::Stream;
