//! Causes, which [`super::Builtin`] words for the user.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Invalid(String),
    /// The hub has no such file, or does not give it.
    #[error("{0}")]
    Absent(String),
    #[error("it was cancelled")]
    Cancelled,
}

impl Error {
    /// Keeps the first line only: candle and llguidance append backtraces and parser state.
    pub fn from_library(error: impl std::fmt::Display) -> Self {
        Self::Invalid(error.to_string().lines().next().unwrap_or_default().to_owned())
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        match error {
            candle_core::Error::Io(error) => Self::Io(error),
            candle_core::Error::WithBacktrace { inner, .. } => Self::from(*inner),
            other => Self::from_library(other),
        }
    }
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(super) use ensure;
