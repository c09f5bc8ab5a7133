//! A language model in memory.

use std::path::Path;
use std::sync::Arc;

use super::error::Result;
use super::gguf::Gguf;
use super::grammar::Grammars;
use super::llama::Llama;
use super::vocabulary::Vocabulary;

pub struct Model {
    pub llama: Llama,
    pub vocabulary: Arc<Vocabulary>,
    pub grammars: Grammars,
}

impl Model {
    /// Gives up as soon as `check` fails.
    pub fn load(path: &Path, check: impl Fn() -> Result<()>) -> Result<Self> {
        let file = Gguf::open(path)?;
        file.shape()?;
        let vocabulary = Arc::new(Vocabulary::from_gguf(&file)?);
        let llama = Llama::load(file, vocabulary.size(), check)?;
        Ok(Self { llama, grammars: Grammars::new(vocabulary.clone())?, vocabulary })
    }
}
