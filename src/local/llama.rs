//! The forward pass of the Llama architecture, over several sequences at once.
//!
//! Activations are plain rows of `f32`. Nearly all of the time goes to the quantised matrix
//! products.

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

use super::attention::Sequence;
use super::error::{Result, ensure};
use super::gguf::{Factors, Gguf, Shape};
use super::matrix::{Matrix, product};
use super::vector::gate;

pub struct Llama {
    pub shape: Shape,
    embedding: QTensor,
    layers: Vec<Layer>,
    norm: Vec<f32>,
    /// Absent where the embedding serves as the output layer too.
    output: Option<QTensor>,
}

struct Layer {
    attention_norm: Vec<f32>,
    query: Matrix,
    key: Matrix,
    value: Matrix,
    attention_output: Matrix,
    feed_forward_norm: Vec<f32>,
    gate: Matrix,
    up: Matrix,
    down: Matrix,
}

/// Tokens to append to a sequence.
pub struct Input<'a> {
    pub sequence: &'a mut Sequence,
    pub tokens: Vec<u32>,
}

impl Llama {
    /// `tokens` is the size of the vocabulary. `check` is asked before each layer.
    pub fn load(mut file: Gguf, tokens: usize, check: impl Fn() -> Result<()>) -> Result<Self> {
        let shape = file.shape()?;
        let Shape { width, feed_forward, .. } = shape;
        let rows = file.rows("token_embd.weight").unwrap_or(tokens);
        ensure!(
            (tokens..1 << 24).contains(&rows),
            "its tokenizer has {tokens} tokens, but its weights are for {rows}"
        );
        let has_output = file.rows("output.weight").is_some();
        let mut take = |name: &str, dims: &[usize]| file.take(&format!("{name}.weight"), dims);
        let mut layers = Vec::new();
        for index in 0..shape.layers {
            check()?;
            let mut take = |name: &str, dims: &[usize]| take(&format!("blk.{index}.{name}"), dims);
            layers.push(Layer {
                attention_norm: floats(&take("attn_norm", &[width])?)?,
                query: Matrix::new(take("attn_q", &[width, width])?),
                key: Matrix::new(take("attn_k", &[shape.kv_width(), width])?),
                value: Matrix::new(take("attn_v", &[shape.kv_width(), width])?),
                attention_output: Matrix::new(take("attn_output", &[width, width])?),
                feed_forward_norm: floats(&take("ffn_norm", &[width])?)?,
                gate: Matrix::new(take("ffn_gate", &[feed_forward, width])?),
                up: Matrix::new(take("ffn_up", &[feed_forward, width])?),
                down: Matrix::new(take("ffn_down", &[width, feed_forward])?),
            });
        }
        let embedding = take("token_embd", &[rows, width])?;
        let norm = floats(&take("output_norm", &[width])?)?;
        let output = has_output.then(|| take("output", &[rows, width])).transpose()?;
        file.finish()?;
        Ok(Self { shape, embedding, layers, norm, output })
    }

    /// Extends each sequence, and returns for each the state from which [`Self::logits`] predicts.
    /// One pass over the weights serves all inputs, which is most of the cost of a few tokens.
    pub fn forward(&self, inputs: &mut [Input]) -> Result<Vec<Vec<f32>>> {
        let (width, kv_width) = (self.shape.width, self.shape.kv_width());
        let (mut tokens, mut rotations, mut spans) = (Vec::new(), Vec::new(), Vec::new());
        for input in inputs.iter_mut() {
            spans.push(tokens.len()..tokens.len() + input.tokens.len());
            tokens.extend_from_slice(&input.tokens);
            let start = input.sequence.tokens().len();
            rotations.extend((start..start + input.tokens.len()).map(|at| self.rotation(at)));
            input.sequence.grow(&self.shape, &input.tokens);
        }
        let tokens = Tensor::new(tokens, &Device::Cpu)?;
        let mut state = self.embedding.embedding(&tokens)?.flatten_all()?.to_vec1()?;
        let Factors { embedding, residual, .. } = self.shape.factors;
        scale(&mut state, embedding);

        for (index, layer) in self.layers.iter().enumerate() {
            let normed = self.normalise(&state, &layer.attention_norm);
            let mut queries = layer.query.product(&normed)?;
            let mut keys = layer.key.product(&normed)?;
            let values = layer.value.product(&normed)?;
            rotate(&mut queries, &rotations);
            rotate(&mut keys, &rotations);
            let mut attended = Vec::with_capacity(state.len());
            for (input, span) in inputs.iter_mut().zip(&spans) {
                let rows = |width| span.start * width..span.end * width;
                let (keys, values) = (&keys[rows(kv_width)], &values[rows(kv_width)]);
                input.sequence.store(&self.shape, index, keys, values);
                attended.extend(input.sequence.attend(&self.shape, index, &queries[rows(width)]));
            }
            add(&mut state, &layer.attention_output.product(&attended)?, residual);

            let normed = self.normalise(&state, &layer.feed_forward_norm);
            let mut hidden = layer.up.product(&normed)?;
            gate(&mut hidden, &layer.gate.product(&normed)?);
            add(&mut state, &layer.down.product(&hidden)?, residual);
        }
        Ok(spans.iter().map(|span| state[(span.end - 1) * width..][..width].to_vec()).collect())
    }

    /// A score for each token that could come next.
    pub fn logits(&self, state: &[f32]) -> Result<Vec<f32>> {
        let mut state = self.normalise(state, &self.norm);
        scale(&mut state, self.shape.factors.logits.map(f32::recip));
        product(self.output.as_ref().unwrap_or(&self.embedding), &state)
    }

    /// Scales each row to a root mean square of one, and then by `weights`.
    fn normalise(&self, rows: &[f32], weights: &[f32]) -> Vec<f32> {
        let mut scaled = rows.to_vec();
        for row in scaled.chunks_exact_mut(weights.len()) {
            let mean_square = row.iter().map(|value| value * value).sum::<f32>() / row.len() as f32;
            let scale = (mean_square + self.shape.epsilon).sqrt().recip();
            for (value, weight) in row.iter_mut().zip(weights) {
                *value *= scale * weight;
            }
        }
        scaled
    }

    /// The sine and cosine by which each pair of a head's values turns at `position`.
    fn rotation(&self, position: usize) -> Vec<(f32, f32)> {
        let pairs = self.shape.head_width() / 2;
        let frequency = |pair| self.shape.rope_theta.powf(-(pair as f32) / pairs as f32);
        (0..pairs).map(|pair| (position as f32 * frequency(pair)).sin_cos()).collect()
    }
}

fn floats(tensor: &QTensor) -> Result<Vec<f32>> {
    Ok(tensor.dequantize(&Device::Cpu)?.to_vec1()?)
}

fn rotate(rows: &mut [f32], rotations: &[Vec<(f32, f32)>]) {
    let width = rows.len() / rotations.len();
    for (row, rotation) in rows.chunks_exact_mut(width).zip(rotations) {
        for ([x, y], (sin, cos)) in row.as_chunks_mut().0.iter_mut().zip(rotation.iter().cycle()) {
            (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
        }
    }
}

fn scale(state: &mut [f32], factor: Option<f32>) {
    let factor = factor.unwrap_or(1.0);
    for value in state.iter_mut() {
        *value *= factor;
    }
}

fn add(state: &mut [f32], change: &[f32], factor: Option<f32>) {
    let factor = factor.unwrap_or(1.0);
    for (value, change) in state.iter_mut().zip(change) {
        *value += change * factor;
    }
}
