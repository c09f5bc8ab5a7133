//! Reads a GGUF file of the Llama or Granite architecture, and checks it before anything computes with it.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use candle_core::Device;
use candle_core::quantized::QTensor;
use candle_core::quantized::gguf_file::{Content, Value};
use serde::Deserialize;

use super::error::{Error, Result, ensure};

/// A model's dimensions, under their names in `config.json`.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Shape {
    #[serde(rename = "num_hidden_layers")]
    pub layers: usize,
    #[serde(rename = "hidden_size")]
    pub width: usize,
    #[serde(rename = "intermediate_size")]
    pub feed_forward: usize,
    #[serde(rename = "num_attention_heads")]
    pub heads: usize,
    #[serde(rename = "num_key_value_heads")]
    pub kv_heads: usize,
    #[serde(rename = "max_position_embeddings")]
    pub context: usize,
    pub rope_theta: f32,
    #[serde(rename = "rms_norm_eps")]
    pub epsilon: f32,
    #[serde(flatten)]
    pub factors: Factors,
}

/// All that tells Granite from Llama, which has none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Factors {
    #[serde(rename = "attention_multiplier")]
    pub attention: Option<f32>,
    #[serde(rename = "embedding_multiplier")]
    pub embedding: Option<f32>,
    #[serde(rename = "residual_multiplier")]
    pub residual: Option<f32>,
    /// It divides.
    #[serde(rename = "logits_scaling")]
    pub logits: Option<f32>,
}

// In a file, each follows the name of its architecture.
const LAYERS: &str = "block_count";
const WIDTH: &str = "embedding_length";
const FEED_FORWARD: &str = "feed_forward_length";
const HEADS: &str = "attention.head_count";
const KV_HEADS: &str = "attention.head_count_kv";
const CONTEXT: &str = "context_length";
const ROPE_THETA: &str = "rope.freq_base";
const EPSILON: &str = "attention.layer_norm_rms_epsilon";
const FACTORS: [&str; 4] = ["attention.scale", "embedding_scale", "residual_scale", "logit_scale"];
const ARCHITECTURE: &str = "general.architecture";

pub fn check_architecture(name: Option<&str>) -> Result<&str> {
    let name = name.unwrap_or("not stated");
    ensure!(
        ["llama", "granite"].contains(&name),
        "its architecture is {name}, not llama or granite"
    );
    Ok(name)
}

impl Shape {
    pub fn head_width(&self) -> usize {
        self.width / self.heads
    }

    pub fn kv_width(&self) -> usize {
        self.head_width() * self.kv_heads
    }

    pub fn checked(self) -> Result<Self> {
        let sizes = [self.layers, self.width, self.feed_forward, self.heads, self.kv_heads];
        ensure!(
            sizes.iter().all(|size| (1..1 << 20).contains(size))
                && self.width.is_multiple_of(2 * self.heads)
                && self.heads.is_multiple_of(self.kv_heads)
                && self.context >= 256,
            "its dimensions do not fit together: {self:?}"
        );
        Ok(self)
    }

    pub fn metadata(&self) -> Vec<(String, Value)> {
        let count = |value: usize| Value::U32(value as u32);
        let architecture = if self.factors == Factors::default() { "llama" } else { "granite" };
        let Factors { attention, embedding, residual, logits } = self.factors;
        let factors = FACTORS.into_iter().zip([attention, embedding, residual, logits]);
        let sizes = [
            (LAYERS, count(self.layers)),
            (WIDTH, count(self.width)),
            (FEED_FORWARD, count(self.feed_forward)),
            (HEADS, count(self.heads)),
            (KV_HEADS, count(self.kv_heads)),
            (CONTEXT, count(self.context)),
            (ROPE_THETA, Value::F32(self.rope_theta)),
            (EPSILON, Value::F32(self.epsilon)),
        ];
        let own =
            sizes.into_iter().chain(factors.filter_map(|(key, it)| Some((key, Value::F32(it?)))));
        let own = own.map(|(key, value)| (format!("{architecture}.{key}"), value));
        [(ARCHITECTURE.to_owned(), Value::String(architecture.to_owned()))]
            .into_iter()
            .chain(own)
            .collect()
    }
}

pub struct Gguf {
    pub content: Content,
    reader: BufReader<File>,
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would wait for ever.
        ensure!(path.metadata()?.is_file(), "it is not a file");
        let mut reader = BufReader::new(File::open(path)?);
        let mut magic = [0; 4];
        ensure!(
            reader.read_exact(&mut magic).is_ok() && &magic == b"GGUF",
            "it is not a GGUF file"
        );
        reader.rewind()?;
        let content = Content::read(&mut reader).map_err(|error| {
            let cause = Error::from(error);
            Error::Invalid(format!("it is damaged, or quantised in an unknown way ({cause})"))
        })?;
        Ok(Self { content, reader })
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.content.metadata.get(key)?.to_string().ok().map(String::as_str)
    }

    pub fn shape(&self) -> Result<Shape> {
        let architecture = check_architecture(self.text(ARCHITECTURE))?;
        ensure!(
            self.text(&format!("{architecture}.rope.scaling.type"))
                .is_none_or(|kind| kind == "none"),
            "it scales its rotary positions"
        );
        let value = |key: &str| {
            let key = format!("{architecture}.{key}");
            self.content.metadata.get(&key).ok_or_else(|| Error::Invalid(format!("it lacks {key}")))
        };
        let [attention, embedding, residual, logits] =
            FACTORS.map(|key| value(key).ok()?.to_f32().ok());
        let count = |key| Ok::<_, Error>(value(key)?.to_u64()? as usize);
        Shape {
            layers: count(LAYERS)?,
            width: count(WIDTH)?,
            feed_forward: count(FEED_FORWARD)?,
            heads: count(HEADS)?,
            kv_heads: count(KV_HEADS).or_else(|_| count(HEADS))?,
            context: count(CONTEXT)?,
            rope_theta: value(ROPE_THETA).map_or(Ok(10_000.0), Value::to_f32)?,
            epsilon: value(EPSILON)?.to_f32()?,
            factors: Factors { attention, embedding, residual, logits },
        }
        .checked()
    }

    /// `None` if there is no such tensor.
    pub fn rows(&self, name: &str) -> Option<usize> {
        self.content.tensor_infos.get(name)?.shape.dims().first().copied()
    }

    /// Each tensor can be taken once.
    pub fn take(&mut self, name: &str, dims: &[usize]) -> Result<QTensor> {
        let info = self.content.tensor_infos.remove(name);
        let info = info.ok_or_else(|| Error::Invalid(format!("it lacks the tensor {name}")))?;
        let found = info.shape.dims();
        ensure!(found == dims, "its tensor {name} has the shape {found:?}, not {dims:?}");
        info.read(&mut self.reader, self.content.tensor_data_offset, &Device::Cpu).map_err(
            |error| Error::Invalid(format!("it is cut short or damaged ({})", Error::from(error))),
        )
    }

    /// A tensor left over, such as a bias, means a variant that would compute nonsense here.
    pub fn finish(self) -> Result<()> {
        match self.content.tensor_infos.keys().min() {
            Some(name) => {
                Err(Error::Invalid(format!("its tensor {name} is not part of plain Llama")))
            }
            None => Ok(()),
        }
    }
}
