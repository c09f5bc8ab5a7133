//! Products with a `Q4_K` matrix on processors with AVX2.
//!
//! candle has its own, but keeps a second, larger copy of the weights for it and turns to floating
//! point after every 32 values. This one stays in integers for a whole block, and works on eight
//! rows at once, one in each lane. `pulp` detects AVX2 at run time and makes the calls safe.

use std::arch::x86_64::{__m256, __m256i, _MM_HINT_T0};
use std::array;
use std::sync::OnceLock;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::utils::barrier_pool;
use half::f16;
use pulp::x86::V3;
use pulp::{Simd, cast};

use super::vector::eight_times;

/// Values in a block. Each eighth of it, a group, has its own scale and offset.
const BLOCK: usize = 256;
const BLOCK_BYTES: usize = 144;
const LANES: usize = 8;
/// Bands of eight rows that a thread takes at a time.
const BANDS_PER_TASK: usize = 8;
const TILES_AHEAD: usize = 3;

pub struct Tiled {
    simd: V3,
    width: usize,
    /// By band, then block.
    tiles: Vec<Tile>,
}

/// One block of eight rows. A weight is `step * scale * nibble - offset_step * offset`.
#[repr(C, align(64))]
struct Tile {
    step: [f32; LANES],
    offset_step: [f32; LANES],
    /// By group.
    scales: [[u8; LANES]; 8],
    /// By pair of groups.
    offsets: [[[u8; 2]; LANES]; 4],
    /// By pair of groups: the first is in the low halves of the bytes, the second in the high.
    nibbles: [[[[u8; 4]; LANES]; 8]; 4],
}

/// One block of an input row, rounded to bytes.
struct Rounded {
    /// By group, four to a word.
    values: [[i32; 8]; 8],
    /// The sums of a pair of groups to a word.
    sums: [i32; 4],
    step: f32,
}

impl Tiled {
    /// `None` if the processor or the tensor does not suit.
    pub fn new(tensor: &QTensor) -> Option<Self> {
        let simd = V3::try_new()?;
        let (rows, width) = tensor.shape().dims2().ok()?;
        if tensor.dtype() != GgmlDType::Q4K || !rows.is_multiple_of(LANES * BANDS_PER_TASK) {
            return None;
        }
        let bytes = tensor.data().ok()?;
        let (blocks, per_row) = (bytes.as_chunks::<BLOCK_BYTES>().0, width / BLOCK);
        let tile = |index| {
            let first = index / per_row * LANES * per_row + index % per_row;
            Tile::new(array::from_fn(|lane| &blocks[first + lane * per_row]))
        };
        Some(Self { simd, width, tiles: (0..blocks.len() / LANES).map(tile).collect() })
    }

    pub fn product(&self, inputs: &[f32]) -> Vec<f32> {
        let (simd, count, per_row) = (self.simd, inputs.len() / self.width, self.width / BLOCK);
        let blocks = inputs.as_chunks::<BLOCK>().0;
        let by_block = (0..blocks.len()).map(|at| &blocks[at % count * per_row + at / count]);
        let rounded: Vec<_> = by_block.map(|block| Rounded::new(simd, block)).collect();

        let tasks: Vec<_> = self.tiles.chunks_exact(BANDS_PER_TASK * per_row).collect();
        let results = vec![OnceLock::new(); tasks.len()];
        barrier_pool().execute_chunked(tasks.len(), |indices| {
            for index in indices {
                results[index].get_or_init(|| multiply(simd, tasks[index], &rounded, count));
            }
        });

        let mut outputs = Vec::with_capacity(count * tasks.len() * BANDS_PER_TASK);
        for input in 0..count {
            for result in results.iter().filter_map(OnceLock::get) {
                let bands = result.chunks_exact(count);
                outputs.extend(bands.map(|band| cast::<_, [f32; LANES]>(band[input])));
            }
        }
        outputs.into_flattened()
    }
}

/// The results by band, then input. `rounded` is by block, then input.
fn multiply(simd: V3, tiles: &[Tile], rounded: &[Rounded], count: usize) -> Vec<__m256> {
    let mut results = vec![cast([0.0_f32; LANES]); BANDS_PER_TASK * count];
    let mut sums = vec![cast([0_i32; LANES]); count];
    let bands = tiles.chunks_exact(rounded.len() / count).zip(results.chunks_exact_mut(count));
    simd.vectorize(
        #[inline(always)]
        || {
            for (band, results) in bands {
                for (tile, inputs) in band.iter().zip(rounded.chunks_exact(count)) {
                    tile.sum_products(simd, inputs, &mut sums);
                    tile.scale(simd, inputs, &mut sums, results);
                }
            }
        },
    );
    results
}

#[expect(clippy::inline_always, reason = "only code inlined into `vectorize` is built for AVX2")]
impl Tile {
    fn new(blocks: [&[u8; BLOCK_BYTES]; LANES]) -> Self {
        let half = |at: usize| blocks.map(|b| f16::from_le_bytes([b[at], b[at + 1]]).to_f32());
        // Twelve bytes hold sixteen numbers of six bits, and the last eight are split in two.
        let six_bits = |lane: usize, group: usize| {
            let packed = &blocks[lane][4..16];
            if group < 4 {
                [packed[group] & 63, packed[group + 4] & 63]
            } else {
                let low = packed[group + 4];
                [(low & 15) | (packed[group - 4] >> 6 << 4), (low >> 4) | (packed[group] >> 6 << 4)]
            }
        };
        let words = blocks.map(|block| block[16..].as_chunks::<4>().0);
        Self {
            step: half(0),
            offset_step: half(2),
            scales: array::from_fn(|group| array::from_fn(|lane| six_bits(lane, group)[0])),
            offsets: array::from_fn(|pair| {
                array::from_fn(|lane| [0, 1].map(|second| six_bits(lane, 2 * pair + second)[1]))
            }),
            nibbles: array::from_fn(|pair| {
                array::from_fn(|word| array::from_fn(|lane| words[lane][8 * pair + word]))
            }),
        }
    }

    /// Adds `scale * nibble * value` over the block to each input's sum.
    #[inline(always)]
    fn sum_products(
        &self,
        V3 { sse, avx, avx2, .. }: V3,
        inputs: &[Rounded],
        sums: &mut [__m256i],
    ) {
        let low_half = avx._mm256_set1_epi8(15);
        // For one input the memory is the limit, so what comes later is asked for meanwhile.
        let ahead = std::ptr::from_ref(self).wrapping_add(TILES_AHEAD).cast::<i8>();
        for group in 0..8 {
            for line in 0..3 {
                sse._mm_prefetch::<_MM_HINT_T0>(ahead.wrapping_add(64 * (3 * group + line)));
            }
            let (words, shift) = (&self.nibbles[group / 2], cast([group as u64 % 2 * 4, 0]));
            let nibbles =
                eight_times!(|at| avx2
                    ._mm256_and_si256(avx2._mm256_srl_epi16(cast(words[at]), shift), low_half));
            let scales = avx2._mm256_cvtepu8_epi32(cast([self.scales[group], [0; LANES]]));
            let scales = avx2._mm256_or_si256(scales, avx2._mm256_slli_epi32::<16>(scales));
            for (input, sum) in inputs.iter().zip(sums.iter_mut()) {
                // Sixteen products of at most 15 * 127 fit in sixteen bits.
                let mut halves = avx._mm256_setzero_si256();
                eight_times!(|at| {
                    let values = avx._mm256_set1_epi32(input.values[group][at]);
                    halves = avx2
                        ._mm256_add_epi16(halves, avx2._mm256_maddubs_epi16(nibbles[at], values));
                });
                *sum = avx2._mm256_add_epi32(*sum, avx2._mm256_madd_epi16(halves, scales));
            }
        }
    }

    /// Moves each input's sum into its result, with the steps and offsets applied.
    #[inline(always)]
    fn scale(&self, simd: V3, inputs: &[Rounded], sums: &mut [__m256i], results: &mut [__m256]) {
        let V3 { avx, avx2, fma, .. } = simd;
        for ((input, sum), result) in inputs.iter().zip(sums).zip(results) {
            let mut offset = avx._mm256_setzero_si256();
            for (offsets, sums) in self.offsets.iter().zip(&input.sums) {
                let offsets = avx2._mm256_cvtepu8_epi16(cast(*offsets));
                let products = avx2._mm256_madd_epi16(offsets, avx._mm256_set1_epi32(*sums));
                offset = avx2._mm256_add_epi32(offset, products);
            }
            let offset = avx._mm256_mul_ps(avx._mm256_cvtepi32_ps(offset), cast(self.offset_step));
            let block = fma._mm256_fmsub_ps(avx._mm256_cvtepi32_ps(*sum), cast(self.step), offset);
            *result = fma._mm256_fmadd_ps(block, avx._mm256_set1_ps(input.step), *result);
            *sum = avx._mm256_setzero_si256();
        }
    }
}

impl Rounded {
    fn new(simd: V3, block: &[f32; BLOCK]) -> Self {
        let V3 { avx, avx2, .. } = simd;
        simd.vectorize(
            #[inline(always)]
            || {
                let floats = block.as_chunks::<LANES>().0;
                let mut largest = avx._mm256_setzero_ps();
                for floats in floats {
                    largest = avx._mm256_max_ps(
                        largest,
                        avx._mm256_andnot_ps(avx._mm256_set1_ps(-0.0), cast(*floats)),
                    );
                }
                let step = (simd.reduce_max_f32s(cast(largest)) / 127.0).max(f32::MIN_POSITIVE);
                let factor = avx._mm256_set1_ps(step.recip());
                // Packing interleaves the halves of its two vectors.
                let order = cast([0, 4, 1, 5, 2, 6, 3, 7]);
                let (mut values, mut sums) = ([[0; 8]; 8], [0_i16; 8]);
                for (group, floats) in floats.as_chunks::<4>().0.iter().enumerate() {
                    let mut whole = [avx._mm256_setzero_si256(); 4];
                    for (whole, floats) in whole.iter_mut().zip(floats) {
                        *whole = avx._mm256_cvtps_epi32(avx._mm256_mul_ps(cast(*floats), factor));
                    }
                    let [a, b, c, d] = whole;
                    let bytes = avx2._mm256_packs_epi16(
                        avx2._mm256_packs_epi32(a, b),
                        avx2._mm256_packs_epi32(c, d),
                    );
                    values[group] = cast(avx2._mm256_permutevar8x32_epi32(bytes, order));
                    let sum = avx2
                        ._mm256_add_epi32(avx2._mm256_add_epi32(a, b), avx2._mm256_add_epi32(c, d));
                    sums[group] = cast::<_, [i32; LANES]>(sum).iter().sum::<i32>() as i16;
                }
                Self { values, sums: cast(sums), step }
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Tensor};

    use super::*;

    #[test]
    fn products_equal_those_of_plain_arithmetic() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut noise = |rows: usize, width| {
            let values =
                (0..rows * width).map(|at| (random.f32() - 0.4) * (1 + at / 32 % 7) as f32);
            Tensor::from_vec(values.collect(), (rows, width), &Device::Cpu).unwrap()
        };
        let matrix = QTensor::quantize(&noise(128, 768), GgmlDType::Q4K).unwrap();
        let tiled = Tiled::new(&matrix);
        assert_eq!(tiled.is_some(), V3::is_available());
        let Some(tiled) = tiled else { return };

        let constant = |value| Tensor::full(value, (1, 768), &Device::Cpu).unwrap();
        for inputs in [noise(1, 768), noise(5, 768), constant(0_f32), constant(-3_f32)] {
            let flat = |tensor: &Tensor| tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap();
            let weights = flat(&matrix.dequantize(&Device::Cpu).unwrap());
            let dot =
                |input: &[f32], row: &[f32]| input.iter().zip(row).map(|(a, b)| a * b).sum::<f32>();
            let rows = |input| weights.chunks(768).map(move |row| dot(input, row));
            let values = flat(&inputs);
            let expected: Vec<_> = values.chunks(768).flat_map(rows).collect();
            let found = tiled.product(&flat(&inputs));
            assert_eq!(found.len(), expected.len());
            let size = expected.iter().fold(0.0, |size, value| value.abs().max(size));
            for (found, expected) in found.iter().zip(expected) {
                assert!((found - expected).abs() <= size / 100.0, "{found} is not {expected}");
            }
        }
    }
}
