//! Text to tokens and back.

use candle_core::quantized::tokenizer::TokenizerFromGguf;
use llguidance::toktrie::{TokRxInfo, TokTrie, TokenizerEnv};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::digits::Digits;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::{DecoderWrapper, Tokenizer};

use super::error::{Error, Result, ensure};
use super::gguf::Gguf;

/// The key under which a GGUF file holds a whole `tokenizer.json`.
pub const TOKENIZER_JSON: &str = "tokenizer.huggingface.json";

pub struct Vocabulary {
    tokenizer: Tokenizer,
    trie: TokTrie,
    pub turn_start: u32,
    pub turn_end: u32,
    pub form: Form,
}

/// How a chat is written out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    ChatMl,
    /// With the markers that end a role's name, and that open a tool call.
    Granite {
        role_end: u32,
        call: u32,
    },
}

impl Vocabulary {
    pub fn from_json(json: &str) -> Result<Self> {
        Self::new(json.parse().map_err(Error::from_library)?)
    }

    pub fn from_gguf(file: &Gguf) -> Result<Self> {
        if let Some(json) = file.text(TOKENIZER_JSON) {
            return Self::from_json(json);
        }
        ensure!(file.text("tokenizer.ggml.model") == Some("gpt2"), "it holds no BPE tokenizer");
        let mut tokenizer = Tokenizer::from_gguf(&file.content)?;
        // candle takes these for GPT-2's splitting, and puts a space before every text.
        let words = ByteLevel::new(false, true, true);
        match file.text("tokenizer.ggml.pre").unwrap_or("default") {
            "smollm" | "refact" => {
                let digits_then_words = Sequence::new(vec![Digits::new(true).into(), words.into()]);
                tokenizer.with_pre_tokenizer(Some(digits_then_words));
            }
            "default" | "gpt-2" => _ = tokenizer.with_pre_tokenizer(Some(words)),
            other => ensure!(
                ["qwen2", "smaug-bpe", "llama3"].contains(&other),
                "its tokenizer splits text in an unknown way ({other})"
            ),
        }
        Self::new(tokenizer)
    }

    fn new(mut tokenizer: Tokenizer) -> Result<Self> {
        ensure!(
            matches!(tokenizer.get_decoder(), Some(DecoderWrapper::ByteLevel(_))),
            "its tokenizer is not byte-level BPE"
        );
        let marker = |name| {
            let missing =
                || Error::Invalid(format!("it is no ChatML or Granite model: it lacks {name}"));
            tokenizer.token_to_id(name).ok_or_else(missing)
        };
        let (turn_start, turn_end, form) = match marker("<|start_of_role|>") {
            Ok(start) => {
                let (role_end, call) = (marker("<|end_of_role|>")?, marker("<|tool_call|>")?);
                (start, marker("<|end_of_text|>")?, Form::Granite { role_end, call })
            }
            Err(_) => (marker("<|im_start|>")?, marker("<|im_end|>")?, Form::ChatMl),
        };
        // A marker that is typed in a message, or read from a file, stays text.
        tokenizer.set_encode_special_tokens(true);
        let json = serde_json::to_value(&tokenizer).map_err(Error::from_library)?;
        let bytes =
            llguidance::token_bytes_from_tokenizer_json(&json).map_err(Error::from_library)?;
        let trie = TokTrie::from(&TokRxInfo::new(bytes.len() as u32, turn_end), &bytes);
        Ok(Self { tokenizer, trie, turn_start, turn_end, form })
    }

    /// Where a call opens with a marker, and not with text.
    pub fn call_marker(&self) -> Option<u32> {
        if let Form::Granite { call, .. } = self.form { Some(call) } else { None }
    }

    pub fn size(&self) -> usize {
        self.trie.vocab_size()
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        match self.tokenizer.encode_fast(text, false) {
            Ok(encoding) => encoding.get_ids().to_vec(),
            // The splitting pattern can run out of steps.
            Err(_) => self.trie.greedy_tokenize(text.as_bytes()),
        }
    }

    /// `None` for a marker, such as the end of a turn. A token can hold part of a character.
    pub fn bytes(&self, token: u32) -> Option<&[u8]> {
        (!self.trie.is_special_token(token)).then(|| self.trie.token(token))
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| self.encode(text))
    }
}
