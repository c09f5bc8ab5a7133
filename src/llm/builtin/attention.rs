//! A sequence's keys and values, and attention over them.
//!
//! They are kept in half precision, in pages that are copied on write. So a sequence is cheap to
//! clone and to cut, and prompts that start alike share that start's memory.

use std::sync::{Arc, OnceLock};

use candle_core::quantized::GgmlType;
use candle_core::utils::barrier_pool;
use half::f16;

use super::gguf::Shape;

/// Positions in a page.
pub const PAGE: usize = 128;

/// One tile for each layer and key head.
type Page = Vec<Tile>;

/// Laid out so that both products of attention are dot products of contiguous values.
#[derive(Clone)]
struct Tile {
    /// By position, then dimension.
    keys: Vec<f16>,
    /// By dimension, then position.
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
            tile.keys[slot * head_width..][..head_width].copy_from_slice(key);
            for (dimension, value) in value.iter().enumerate() {
                tile.values[dimension * PAGE + slot] = *value;
            }
        }
    }

    /// What each of the last positions draws from itself and those before it.
    pub fn attend(&self, shape: &Shape, layer: usize, queries: &[f32]) -> Vec<f32> {
        let head_width = shape.head_width();
        let rows = queries.len() / shape.width;
        let first = self.tokens.len() - rows;
        let queries = halve(queries);
        let results = vec![OnceLock::new(); shape.heads * rows];
        // By head first, so that a thread stays on the same tiles.
        barrier_pool().execute_chunked(results.len(), |indices| {
            for index in indices {
                let (head, row) = (index / rows, index % rows);
                let query = &queries[row * shape.width + head * head_width..][..head_width];
                let tile = layer * shape.kv_heads + head * shape.kv_heads / shape.heads;
                results[row * shape.heads + head]
                    .get_or_init(|| self.attend_one(query, tile, first + row + 1));
            }
        });
        results.into_iter().filter_map(OnceLock::into_inner).collect::<Vec<_>>().concat()
    }

    fn attend_one(&self, query: &[f16], tile: usize, positions: usize) -> Vec<f32> {
        let width = query.len();
        let tiles = self.pages.iter().map(|page| &page[tile]);
        let keys = tiles.clone().flat_map(|tile| tile.keys.chunks_exact(width)).take(positions);
        let mut weights: Vec<f32> = keys.map(|key| f16::vec_dot(width, key, query)).collect();

        let scale = (width as f32).sqrt().recip();
        let highest = weights.iter().copied().fold(f32::MIN, f32::max);
        let mut total = 0.0;
        for weight in &mut weights {
            *weight = ((*weight - highest) * scale).exp();
            total += *weight;
        }
        // Zeros fill the last page, where whole vectors are quicker than a ragged end.
        weights.resize(positions.next_multiple_of(PAGE), 0.0);

        let mut result = vec![0.0; width];
        for (tile, weights) in tiles.zip(halve(&weights).chunks_exact(PAGE)) {
            for (sum, values) in result.iter_mut().zip(tile.values.chunks_exact(PAGE)) {
                *sum += f16::vec_dot(PAGE, values, weights) / total;
            }
        }
        result
    }
}

fn halve(values: &[f32]) -> Vec<f16> {
    let mut halves = vec![f16::ZERO; values.len()];
    f16::from_float(values, &mut halves);
    halves
}
