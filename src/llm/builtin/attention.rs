//! A sequence's keys and values, and attention over them.
//!
//! They are kept in half precision, in pages that are copied on write. So a sequence is cheap to
//! clone and to cut, and prompts that start alike share that start's memory.

use std::sync::{Arc, OnceLock};

use candle_core::utils::barrier_pool;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::gguf::Shape;

/// Positions in a page.
pub const PAGE: usize = 128;

/// One tile for each layer and key head.
type Page = Vec<Tile>;

/// Laid out so that both products of attention are weighted sums of contiguous rows.
#[derive(Clone)]
struct Tile {
    /// By dimension, then position.
    keys: Vec<f16>,
    /// By position, then dimension.
    values: Vec<f16>,
}

#[derive(Clone, Default)]
pub struct Sequence {
    tokens: Vec<u32>,
    pages: Vec<Arc<Page>>,
}

impl Sequence {
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Equal for pages that share their memory.
    pub fn page_ids(&self) -> impl Iterator<Item = usize> {
        self.pages.iter().map(|page| Arc::as_ptr(page).addr())
    }

    pub fn prefix(&self, length: usize) -> Self {
        Self {
            tokens: self.tokens[..length].to_vec(),
            pages: self.pages[..length.div_ceil(PAGE)].to_vec(),
        }
    }

    /// Makes room for `tokens`, which each layer must then [`Self::store`].
    pub fn grow(&mut self, shape: &Shape, tokens: &[u32]) {
        self.tokens.extend_from_slice(tokens);
        self.pages.resize_with(self.tokens.len().div_ceil(PAGE), || {
            let zeros = vec![f16::ZERO; PAGE * shape.head_width()];
            let tile = Tile { keys: zeros.clone(), values: zeros };
            Arc::new(vec![tile; shape.layers * shape.kv_heads])
        });
    }

    /// Keeps one layer's rows for the last positions.
    pub fn store(&mut self, shape: &Shape, layer: usize, keys: &[f32], values: &[f32]) {
        let (head_width, kv_width) = (shape.head_width(), shape.kv_width());
        let first = self.tokens.len() - keys.len() / kv_width;
        let (keys, values) = (halve(keys), halve(values));
        let heads = keys.chunks_exact(head_width).zip(values.chunks_exact(head_width));
        for (index, (key, value)) in heads.enumerate() {
            let (position, head) = (first + index / shape.kv_heads, index % shape.kv_heads);
            let page = Arc::make_mut(&mut self.pages[position / PAGE]);
            let (tile, slot) = (&mut page[layer * shape.kv_heads + head], position % PAGE);
            tile.values[slot * head_width..][..head_width].copy_from_slice(value);
            for (dimension, key) in key.iter().enumerate() {
                tile.keys[dimension * PAGE + slot] = *key;
            }
        }
    }

    /// What each of the last positions draws from itself and those before it.
    pub fn attend(&self, shape: &Shape, layer: usize, queries: &[f32]) -> Vec<f32> {
        let head_width = shape.head_width();
        let results = vec![OnceLock::new(); shape.heads];
        barrier_pool().execute_chunked(shape.heads, |heads| {
            for head in heads {
                let queries: Vec<_> =
                    queries.chunks_exact(head_width).skip(head).step_by(shape.heads).collect();
                let tile = layer * shape.kv_heads + head * shape.kv_heads / shape.heads;
                results[head].get_or_init(|| self.attend_head(&queries, tile));
            }
        });
        let heads: Vec<_> = results.into_iter().filter_map(OnceLock::into_inner).collect();
        let rows = 0..queries.len() / shape.width;
        rows.flat_map(|row| heads.iter().flat_map(move |head| &head[row])).copied().collect()
    }

    /// Each tile is widened once for all queries: arithmetic on halves is slow unless the whole
    /// program is built for one processor.
    fn attend_head(&self, queries: &[&[f32]], tile: usize) -> Vec<Vec<f32>> {
        let width = queries[0].len();
        let tiles = || self.pages.iter().map(|page| &page[tile]).enumerate();
        let mut widened = vec![0.0; PAGE * width];
        let mut weights = vec![vec![0.0; self.pages.len() * PAGE]; queries.len()];
        for (page, tile) in tiles() {
            tile.keys.convert_to_f32_slice(&mut widened);
            for (query, weights) in queries.iter().zip(&mut weights) {
                add_weighted(&mut weights[page * PAGE..][..PAGE], query, &widened);
            }
        }
        let first = self.tokens.len() - queries.len();
        for (row, weights) in weights.iter_mut().enumerate() {
            let (seen, later) = weights.split_at_mut(first + row + 1);
            softmax(seen, (width as f32).sqrt().recip());
            later.fill(0.0);
        }
        let mut results = vec![vec![0.0; width]; queries.len()];
        for (page, tile) in tiles() {
            tile.values.convert_to_f32_slice(&mut widened);
            for (result, weights) in results.iter_mut().zip(&weights) {
                add_weighted(result, &weights[page * PAGE..][..PAGE], &widened);
            }
        }
        results
    }
}

/// Adds each of `rows`, times its weight, to `sums`.
fn add_weighted(sums: &mut [f32], weights: &[f32], rows: &[f32]) {
    /// As many sums as stay in registers.
    const HELD: usize = 32;
    let width = sums.len();
    let (blocks, rest) = sums.as_chunks_mut::<HELD>();
    for (block, sums) in blocks.iter_mut().enumerate() {
        let mut held = *sums;
        for (row, weight) in rows.chunks_exact(width).zip(weights) {
            let values = &row.as_chunks::<HELD>().0[block];
            held.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
        }
        *sums = held;
    }
    for (row, weight) in rows.chunks_exact(width).zip(weights) {
        rest.iter_mut()
            .zip(row.as_chunks::<HELD>().1)
            .for_each(|(sum, value)| *sum += weight * value);
    }
}

fn softmax(scores: &mut [f32], scale: f32) {
    let highest = scores.iter().copied().fold(f32::MIN, f32::max);
    // The floor keeps weights clear of subnormal numbers, which processors multiply slowly.
    scores.iter_mut().for_each(|score| *score = ((*score - highest) * scale).max(-40.0).exp());
    let share = scores.iter().sum::<f32>().recip();
    scores.iter_mut().for_each(|score| *score *= share);
}

fn halve(values: &[f32]) -> Vec<f16> {
    let mut halves = vec![f16::ZERO; values.len()];
    halves.convert_from_f32_slice(values);
    halves
}
