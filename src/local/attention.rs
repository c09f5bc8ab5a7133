//! A sequence's keys and values, and attention over them.
//!
//! They are kept in half precision, in pages that are copied on write. So a sequence is cheap to
//! clone and to cut, and prompts that start alike share that start's memory.

use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};

use candle_core::utils::barrier_pool;
use half::f16;
use half::slice::HalfFloatSliceExt;
use pulp::bytemuck::{cast_slice, cast_slice_mut};

use super::gguf::Shape;
use super::vector::{add_weighted, softmax, widen};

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

    /// The positions past the last token, which may be from a longer sequence, are written as zeros.
    pub fn write(&self, output: &mut impl Write) -> io::Result<()> {
        output.write_all(cast_slice(&self.tokens))?;
        for (index, page) in self.pages.iter().enumerate() {
            let used = (self.tokens.len() - index * PAGE).min(PAGE);
            for Tile { mut keys, mut values } in page.iter().cloned() {
                let width = values.len() / PAGE;
                for row in keys.chunks_mut(PAGE) {
                    row[used..].fill(f16::ZERO);
                }
                values[used * width..].fill(f16::ZERO);
                output.write_all(cast_slice(keys.reinterpret_cast()))?;
                output.write_all(cast_slice(values.reinterpret_cast()))?;
            }
        }
        Ok(())
    }

    /// `None` unless `input` is what [`Self::write`] wrote for `tokens`.
    pub fn read(input: &mut impl Read, tokens: &[u32], shape: &Shape) -> Option<Self> {
        let mut written = vec![0_u32; tokens.len()];
        input.read_exact(cast_slice_mut(&mut written)).ok().filter(|()| written == tokens)?;
        let mut sequence = Self::default();
        sequence.grow(shape, tokens);
        for Tile { keys, values } in sequence.pages.iter_mut().flat_map(Arc::make_mut) {
            input.read_exact(cast_slice_mut(keys.reinterpret_cast_mut())).ok()?;
            input.read_exact(cast_slice_mut(values.reinterpret_cast_mut())).ok()?;
        }
        (input.read(&mut [0]).ok()? == 0).then_some(sequence)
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
        let scale = shape.factors.attention.unwrap_or((head_width as f32).sqrt().recip());
        // The heads that share a key head are next to each other, and are served together.
        let group = shape.heads / shape.kv_heads;
        let results = vec![OnceLock::new(); shape.kv_heads];
        barrier_pool().execute_chunked(shape.kv_heads, |heads| {
            for head in heads {
                let groups =
                    queries.chunks_exact(group * head_width).skip(head).step_by(shape.kv_heads);
                let queries: Vec<_> = groups.flat_map(|it| it.chunks_exact(head_width)).collect();
                let tile = layer * shape.kv_heads + head;
                results[head]
                    .get_or_init(|| self.attend_head(&queries, group, tile, scale).concat());
            }
        });
        let heads: Vec<_> = results.into_iter().filter_map(OnceLock::into_inner).collect();
        let mut attended = Vec::with_capacity(queries.len());
        for row in 0..queries.len() / shape.width {
            for head in &heads {
                attended.extend_from_slice(&head[row * group * head_width..][..group * head_width]);
            }
        }
        attended
    }

    /// Each tile is widened once for all queries: arithmetic on halves is slow unless the whole
    /// program is built for one processor.
    fn attend_head(
        &self,
        queries: &[&[f32]],
        group: usize,
        tile: usize,
        scale: f32,
    ) -> Vec<Vec<f32>> {
        let width = queries[0].len();
        let tiles = || self.pages.iter().map(|page| &page[tile]).enumerate();
        let mut widened = vec![0.0; PAGE * width];
        let mut weights = vec![vec![0.0; self.pages.len() * PAGE]; queries.len()];
        for (page, tile) in tiles() {
            widen(&tile.keys, &mut widened);
            for (query, weights) in queries.iter().zip(&mut weights) {
                add_weighted(&mut weights[page * PAGE..][..PAGE], query, &widened);
            }
        }
        let first = self.tokens.len() - queries.len() / group;
        for (row, weights) in weights.iter_mut().enumerate() {
            let (seen, later) = weights.split_at_mut(first + row / group + 1);
            softmax(seen, scale);
            later.fill(0.0);
        }
        let mut results = vec![vec![0.0; width]; queries.len()];
        for (page, tile) in tiles() {
            widen(&tile.values, &mut widened);
            for (result, weights) in results.iter_mut().zip(&weights) {
                add_weighted(result, &weights[page * PAGE..][..PAGE], &widened);
            }
        }
        results
    }
}

fn halve(values: &[f32]) -> Vec<f16> {
    let mut halves = vec![f16::ZERO; values.len()];
    halves.convert_from_f32_slice(values);
    halves
}

#[cfg(test)]
mod tests {
    use super::super::gguf::Factors;
    use super::*;

    #[test]
    fn a_written_start_reads_back_alone_and_only_for_its_own_tokens() {
        let shape = Shape {
            layers: 1,
            width: 8,
            feed_forward: 8,
            heads: 4,
            kv_heads: 2,
            context: 256,
            rope_theta: 1.0,
            epsilon: 1.0,
            factors: Factors::default(),
        };
        let tokens: Vec<u32> = (0..140).collect();
        let rows: Vec<_> = (0..140 * 4).map(|at| (at as f32).sin()).collect();
        let sequence = |length: usize| {
            let mut sequence = Sequence::default();
            sequence.grow(&shape, &tokens[..length]);
            sequence.store(&shape, 0, &rows[..length * 4], &rows[..length * 4]);
            sequence
        };
        let bytes = |sequence: Sequence| {
            let mut bytes = Vec::new();
            sequence.write(&mut bytes).map(|()| bytes).unwrap()
        };
        let start = bytes(sequence(140).prefix(130));
        assert!(start == bytes(sequence(130)), "nothing of the rest is written");

        let read = |mut bytes: &[u8], tokens: &[u32]| Sequence::read(&mut bytes, tokens, &shape);
        let attended = |sequence: Sequence| sequence.attend(&shape, 0, &rows[..8]);
        assert_eq!(attended(read(&start, &tokens[..130]).unwrap()), attended(sequence(130)));
        assert!(read(&start, &tokens[..129]).is_none() && read(&start, &tokens[1..131]).is_none());
        assert!(read(&start[..start.len() - 1], &tokens[..130]).is_none());
    }
}
