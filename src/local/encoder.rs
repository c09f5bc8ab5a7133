//! A small BERT model, which turns a sentence in any of 50 languages into numbers.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use candle_core::{D, DType, Device, Tensor};
use tokenizers::Tokenizer;

use super::convert::{Entry, read_header};
use super::error::{Error, Result, ensure};

pub const REPO: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
const WIDTH: usize = 384;
const HEADS: usize = 12;
/// After the last of its 12 layers, a sentence is little more than its topic. These earlier ones
/// still tell a question from an order.
const READ_AFTER: [usize; 3] = [3, 6, 9];
const WORDS: &str = "embeddings.word_embeddings.weight";

pub struct Encoder {
    tokenizer: Tokenizer,
    /// The table of words is four fifths of it, so its rows are read as they are needed.
    file: File,
    words: Entry,
    tensors: HashMap<String, Tensor>,
}

impl Encoder {
    pub fn load(weights: &Path, tokenizer: &Path) -> Result<Self> {
        let mut tokenizer = Tokenizer::from_file(tokenizer).map_err(Error::from_library)?;
        tokenizer.with_padding(None);
        let file = File::open(weights)?;
        let mut entries = read_header(&file)?;
        let words = entries.remove(WORDS).ok_or_else(|| lack_of(WORDS))?;
        let mut tensors = HashMap::new();
        for (name, entry) in entries.into_iter().filter(|(_, entry)| entry.dtype == "F32") {
            let [start, end] = entry.data_offsets;
            let mut bytes = vec![0; (end - start) as usize];
            file.read_exact_at(&mut bytes, start)?;
            tensors.insert(name, floats(&bytes, &entry.shape)?);
        }
        Ok(Self { tokenizer, file, words, tensors })
    }

    /// A row for each text. `progress` is told how many are done, and can stop the work.
    pub fn encode(&self, texts: &[&str], progress: impl Fn(usize) -> Result<()>) -> Result<Tensor> {
        // Texts of one length share a pass, and need no padding.
        let mut batches = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (at, text) in texts.iter().enumerate() {
            let encoding = self.tokenizer.encode_fast(*text, true).map_err(Error::from_library)?;
            let (places, tokens) = batches.entry(encoding.len()).or_default();
            places.push(at);
            tokens.extend_from_slice(encoding.get_ids());
        }
        let mut rows = BTreeMap::new();
        for (length, (places, tokens)) in batches {
            progress(rows.len())?;
            rows.extend(
                places.iter().copied().zip(self.pass(&tokens, length)?.chunk(places.len(), 0)?),
            );
        }
        Ok(Tensor::cat(&rows.into_values().collect::<Vec<_>>(), 0)?)
    }

    fn pass(&self, tokens: &[u32], length: usize) -> Result<Tensor> {
        let count = tokens.len() / length;
        let positions =
            self.tensor("embeddings.position_embeddings.weight")?.narrow(0, 0, length)?;
        let offsets = positions
            .broadcast_add(&self.tensor("embeddings.token_type_embeddings.weight")?.get(0)?)?;
        let words = self.words(tokens)?.reshape((count, length, WIDTH))?;
        let mut state =
            self.normalise(&words.broadcast_add(&offsets)?.flatten_to(1)?, "embeddings")?;
        let mut readings = Vec::new();
        for layer in 0..READ_AFTER[READ_AFTER.len() - 1] {
            let part = |name| format!("encoder.layer.{layer}.{name}");
            let attended = self.attend(&state, length, &part("attention.self"))?;
            let change = self.linear(&attended, &part("attention.output.dense"))?;
            state = self.normalise(&(state + change)?, &part("attention.output"))?;
            let hidden = self.linear(&state, &part("intermediate.dense"))?.gelu_erf()?;
            let change = self.linear(&hidden, &part("output.dense"))?;
            state = self.normalise(&(state + change)?, &part("output"))?;
            if READ_AFTER.contains(&(layer + 1)) {
                readings.push(state.reshape((count, length, WIDTH))?.mean(1)?);
            }
        }
        Ok(Tensor::cat(&readings, 1)?)
    }

    fn attend(&self, state: &Tensor, length: usize, name: &str) -> Result<Tensor> {
        let by_head = |part| {
            let rows = self.linear(state, &format!("{name}.{part}"))?;
            Ok::<_, Error>(
                rows.reshape(((), length, HEADS, WIDTH / HEADS))?.transpose(1, 2)?.contiguous()?,
            )
        };
        let scores = by_head("query")?.matmul(&by_head("key")?.t()?)?;
        let weights = softmax(&(scores / ((WIDTH / HEADS) as f64).sqrt())?)?;
        Ok(weights.matmul(&by_head("value")?)?.transpose(1, 2)?.reshape(state.shape())?)
    }

    fn words(&self, tokens: &[u32]) -> Result<Tensor> {
        const ROW: usize = WIDTH * size_of::<f32>();
        let [start, end] = self.words.data_offsets;
        let mut bytes = vec![0; tokens.len() * ROW];
        for (token, row) in tokens.iter().zip(bytes.chunks_exact_mut(ROW)) {
            let at = start + u64::from(*token) * ROW as u64;
            ensure!(at < end, "its tokenizer is not that of its weights");
            self.file.read_exact_at(row, at)?;
        }
        floats(&bytes, &[tokens.len(), WIDTH])
    }

    fn linear(&self, rows: &Tensor, name: &str) -> Result<Tensor> {
        let product = rows.matmul(&self.tensor(&format!("{name}.weight"))?.t()?)?;
        Ok(product.broadcast_add(self.tensor(&format!("{name}.bias"))?)?)
    }

    fn normalise(&self, rows: &Tensor, name: &str) -> Result<Tensor> {
        let centred = rows.broadcast_sub(&rows.mean_keepdim(1)?)?;
        let spread = (centred.sqr()?.mean_keepdim(1)? + 1e-12)?.sqrt()?;
        let part = |part| self.tensor(&format!("{name}.LayerNorm.{part}"));
        Ok(centred
            .broadcast_div(&spread)?
            .broadcast_mul(part("weight")?)?
            .broadcast_add(part("bias")?)?)
    }

    fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.tensors.get(name).ok_or_else(|| lack_of(name))
    }
}

/// Over the last dimension.
pub fn softmax(scores: &Tensor) -> candle_core::Result<Tensor> {
    let raised = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?)?.exp()?;
    raised.broadcast_div(&raised.sum_keepdim(D::Minus1)?)
}

fn floats(bytes: &[u8], shape: &[usize]) -> Result<Tensor> {
    Ok(Tensor::from_raw_buffer(bytes, DType::F32, shape, &Device::Cpu)?)
}

fn lack_of(tensor: &str) -> Error {
    Error::Invalid(format!("it lacks the tensor {tensor}"))
}
