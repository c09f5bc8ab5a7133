//! Quantises safetensors weights into a GGUF file, a slab of rows at a time.
//!
//! Only the result is held whole, so converting a model takes less memory than running it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::utils::barrier_pool;
use candle_core::{CpuStorage, Device, Tensor};
use serde::Deserialize;

use super::error::{Error, Result, ensure};
use super::gguf::{Shape, check_architecture};
use super::vocabulary::{TOKENIZER_JSON, Vocabulary};

const SLAB_ROWS: usize = 128;

/// What a model's small files say. They are checked before its weights are downloaded.
pub struct Description {
    shape: Shape,
    tokenizer: String,
}

impl Description {
    pub fn read(config: &Path, tokenizer: &Path) -> Result<Self> {
        let invalid = |error| Error::Invalid(format!("its config.json is not usable: {error}"));
        let config: serde_json::Value =
            serde_json::from_slice(&std::fs::read(config)?).map_err(invalid)?;
        check_architecture(config["model_type"].as_str())?;
        ensure!(config["rope_scaling"].is_null(), "it scales its rotary positions");
        let shape = Shape::deserialize(config).map_err(invalid)?.checked()?;
        let tokenizer = std::fs::read_to_string(tokenizer)?;
        Vocabulary::from_json(&tokenizer)?;
        Ok(Self { shape, tokenizer })
    }
}

/// A tensor in the header of a safetensors file.
#[derive(Deserialize)]
pub struct Entry {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub data_offsets: [u64; 2],
}

/// `progress` is told bytes of all before each tensor, and can stop the work.
pub fn convert(
    Description { shape, tokenizer }: Description,
    weights: &[PathBuf],
    target: &Path,
    progress: impl Fn(u64, u64) -> Result<()>,
) -> Result<()> {
    let sources = weights.iter().map(File::open).collect::<std::io::Result<Vec<_>>>()?;
    let mut entries = BTreeMap::new();
    for source in &sources {
        entries
            .extend(read_header(source)?.into_iter().map(|(name, entry)| (name, (source, entry))));
    }
    let size = |entry: &Entry| entry.data_offsets[1] - entry.data_offsets[0];
    let (mut done, total) = (0, entries.values().map(|(_, entry)| size(entry)).sum());
    let mut tensors = Vec::new();
    for (name, (source, entry)) in &entries {
        progress(done, total)?;
        let unknown = || Error::Invalid(format!("its tensor {name} is not part of plain Llama"));
        let name = gguf_name(name).ok_or_else(unknown)?;
        let tensor = quantise(source, &name, entry, &shape)?;
        tensors.push((name, tensor));
        done += size(entry);
    }
    progress(done, total)?;

    let mut metadata = shape.metadata();
    metadata.push((TOKENIZER_JSON.to_owned(), Value::String(tokenizer)));
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (key.as_str(), value)).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let mut output = BufWriter::new(File::create(target)?);
    gguf_file::write(&mut output, &metadata, &tensors)?;
    Ok(output.into_inner().map_err(std::io::Error::from)?.sync_all()?)
}

/// The entries, with offsets that count from the start of the file and lie inside it.
pub fn read_header(mut source: &File) -> Result<BTreeMap<String, Entry>> {
    let damaged = || Error::Invalid("its model.safetensors is damaged".to_owned());
    let mut length = [0; 8];
    source.read_exact(&mut length).map_err(|_| damaged())?;
    let length = u64::from_le_bytes(length);
    let header = std::io::BufReader::new(source.take(length));
    let mut header: BTreeMap<String, serde_json::Value> =
        serde_json::from_reader(header).map_err(|_| damaged())?;
    header.remove("__metadata__");
    let size = source.metadata()?.len();
    let locate = |(name, entry)| {
        let mut entry = Entry::deserialize(entry).ok()?;
        entry.data_offsets =
            entry.data_offsets.map(|at| at.saturating_add(length).saturating_add(8));
        let [start, end] = entry.data_offsets;
        (start < end && end <= size).then_some((name, entry))
    };
    header.into_iter().map(locate).collect::<Option<_>>().ok_or_else(damaged)
}

fn gguf_name(name: &str) -> Option<String> {
    let name = match name.strip_suffix(".weight")? {
        "model.embed_tokens" => "token_embd".to_owned(),
        "model.norm" => "output_norm".to_owned(),
        "lm_head" => "output".to_owned(),
        other => {
            let (layer, part) = other.strip_prefix("model.layers.")?.split_once('.')?;
            let part = match part {
                "input_layernorm" => "attn_norm",
                "self_attn.q_proj" => "attn_q",
                "self_attn.k_proj" => "attn_k",
                "self_attn.v_proj" => "attn_v",
                "self_attn.o_proj" => "attn_output",
                "post_attention_layernorm" => "ffn_norm",
                "mlp.gate_proj" => "ffn_gate",
                "mlp.up_proj" => "ffn_up",
                "mlp.down_proj" => "ffn_down",
                _ => return None,
            };
            format!("blk.{layer}.{part}")
        }
    };
    Some(name + ".weight")
}

/// `Q4_K`, but finer for the layer that scores the tokens, and wherever its blocks of 256 do not
/// divide a row.
fn precision(name: &str, dims: &[usize]) -> GgmlDType {
    let wanted = if name.starts_with("blk.") { GgmlDType::Q4K } else { GgmlDType::Q6K };
    let fits =
        |dtype: &GgmlDType| matches!(dims, [_, row] if row.is_multiple_of(dtype.block_size()));
    [wanted, GgmlDType::Q8_0].into_iter().find(fits).unwrap_or(GgmlDType::F32)
}

fn quantise(source: &File, name: &str, entry: &Entry, shape: &Shape) -> Result<QTensor> {
    let from = match entry.dtype.as_str() {
        "BF16" => GgmlDType::BF16,
        "F16" => GgmlDType::F16,
        "F32" => GgmlDType::F32,
        other => return Err(Error::Invalid(format!("its weights are of the type {other}"))),
    };
    let [start, end] = entry.data_offsets;
    let size = entry.shape.iter().try_fold(from.type_size(), |size, dim| size.checked_mul(*dim));
    ensure!(size == Some((end - start) as usize), "its model.safetensors is damaged at {name}");
    let to = precision(name, &entry.shape);
    let width = entry.shape.last().copied().unwrap_or(1);
    let slab_bytes = SLAB_ROWS * width * from.type_size();

    let quantise_slab = |index: usize| {
        let start = start + (index * slab_bytes) as u64;
        let mut bytes = vec![0; slab_bytes.min((end - start) as usize)];
        source.read_exact_at(&mut bytes, start)?;
        let count = bytes.len() / from.type_size();
        let CpuStorage::F32(values) = from.from_data(bytes.as_slice().into()).dequantize(count)?
        else {
            unreachable!("candle dequantises to f32");
        };
        let values = Tensor::from_vec(values, count, &Device::Cpu)?;
        Ok::<_, Error>(QTensor::quantize(&values, to)?.data()?.into_owned())
    };
    let slabs: Vec<_> = (start..end).step_by(slab_bytes).map(|_| OnceLock::new()).collect();
    barrier_pool().execute_chunked(slabs.len(), |indices| {
        for index in indices {
            _ = slabs[index].set(quantise_slab(index));
        }
    });
    let slabs = slabs.into_iter().filter_map(OnceLock::into_inner);
    let mut bytes = slabs.collect::<Result<Vec<_>>>()?.concat();
    if name.ends_with("attn_q.weight") || name.ends_with("attn_k.weight") {
        let row_bytes = width / to.block_size() * to.type_size();
        bytes = pair_rows(&bytes, row_bytes, shape.head_width());
    }
    Ok(qtensor_from_ggml(to, &bytes, entry.shape.clone(), &Device::Cpu)?)
}

/// Safetensors rotates the first half of a head with its second half; GGUF rotates neighbours.
fn pair_rows(bytes: &[u8], row_bytes: usize, head_rows: usize) -> Vec<u8> {
    let mut paired = Vec::with_capacity(bytes.len());
    for head in bytes.chunks(head_rows * row_bytes) {
        let (first, second) = head.split_at(head.len() / 2);
        for (first, second) in first.chunks(row_bytes).zip(second.chunks(row_bytes)) {
            paired.extend_from_slice(first);
            paired.extend_from_slice(second);
        }
    }
    paired.resize(bytes.len(), 0);
    paired
}
