//! Arithmetic on rows, in the widest vectors that this processor has.

#![expect(
    clippy::inline_always,
    reason = "only code inlined into `dispatch` is built for those vectors"
)]

use half::f16;
use pulp::{Arch, Simd, WithSimd};

/// Only an unrolled loop keeps an array in registers, and the compiler cannot be relied on for that.
macro_rules! eight_times {
    (|$at:pat_param| $body:expr) => {
        $crate::vector::eight_times!([0 1 2 3 4 5 6 7] $at => $body)
    };
    ([$($index:literal)*] $at:pat => $body:expr) => {
        [$({ let $at: usize = $index; $body }),*]
    };
}
pub(super) use eight_times;

/// Adds each of `rows`, times its weight, to `sums`.
pub fn add_weighted(sums: &mut [f32], weights: &[f32], rows: &[f32]) {
    Arch::new().dispatch(AddWeighted { sums, weights, rows });
}

pub fn softmax(scores: &mut [f32], scale: f32) {
    Arch::new().dispatch(Softmax { scores, scale });
}

/// Multiplies each value by its gate, times the sigmoid of that gate.
pub fn gate(values: &mut [f32], gates: &[f32]) {
    Arch::new().dispatch(Gate { values, gates });
}

/// For finite numbers. `half` makes a call for every eight, unless all is built for one processor.
pub fn widen(halves: &[f16], floats: &mut [f32]) {
    /// Two to the power of the difference between the biases of their exponents.
    const REBIAS: f32 = f32::from_bits((127 + 112) << 23);
    Arch::new().dispatch(
        #[inline(always)]
        || {
            for (float, half) in floats.iter_mut().zip(halves) {
                let bits = i32::from(half.to_bits().cast_signed()).cast_unsigned();
                *float = f32::from_bits((bits << 13) & 0x8fff_e000) * REBIAS;
            }
        },
    );
}

struct AddWeighted<'a> {
    sums: &'a mut [f32],
    weights: &'a [f32],
    rows: &'a [f32],
}

impl WithSimd for AddWeighted<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        /// As many vectors as stay in registers.
        const HELD: usize = 8;
        let Self { sums, weights, rows } = self;
        let (width, span) = (sums.len(), HELD * size_of::<S::f32s>() / size_of::<f32>());
        let (whole, rest) = sums.split_at_mut(width / span * span);
        for (block, sums) in
            S::as_mut_simd_f32s(whole).0.as_chunks_mut::<HELD>().0.iter_mut().enumerate()
        {
            let mut held = *sums;
            for (row, weight) in rows.chunks_exact(width).zip(weights) {
                let values = &S::as_simd_f32s(&row[block * span..][..span]).0[..HELD];
                let weight = simd.splat_f32s(*weight);
                held = eight_times!(|at| simd.mul_add_e_f32s(weight, values[at], held[at]));
            }
            *sums = held;
        }
        for (sum, column) in rest.iter_mut().zip(whole.len()..) {
            *sum += rows
                .chunks_exact(width)
                .zip(weights)
                .map(|(row, weight)| row[column] * weight)
                .sum::<f32>();
        }
    }
}

struct Softmax<'a> {
    scores: &'a mut [f32],
    scale: f32,
}

impl WithSimd for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (vectors, rest) = S::as_mut_simd_f32s(self.scores);
        let mut highest = simd.splat_f32s(f32::MIN);
        for vector in &*vectors {
            highest = simd.max_f32s(highest, *vector);
        }
        let highest = rest.iter().copied().fold(simd.reduce_max_f32s(highest), f32::max);
        let mut sum = simd.splat_f32s(0.0);
        for vector in &mut *vectors {
            let below = simd.sub_f32s(*vector, simd.splat_f32s(highest));
            *vector = exp(simd, simd.mul_f32s(below, simd.splat_f32s(self.scale)));
            sum = simd.add_f32s(sum, *vector);
        }
        for it in rest.iter_mut() {
            *it = ((*it - highest) * self.scale).max(-REACH).exp();
        }
        let share = (simd.reduce_sum_f32s(sum) + rest.iter().sum::<f32>()).recip();
        for vector in vectors {
            *vector = simd.mul_f32s(*vector, simd.splat_f32s(share));
        }
        for score in rest.iter_mut() {
            *score *= share;
        }
    }
}

struct Gate<'a> {
    values: &'a mut [f32],
    gates: &'a [f32],
}

impl WithSimd for Gate<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (values, gates) = (S::as_mut_simd_f32s(self.values), S::as_simd_f32s(self.gates));
        for (value, gate) in values.0.iter_mut().zip(gates.0) {
            let divisor = simd.add_f32s(simd.splat_f32s(1.0), exp(simd, simd.neg_f32s(*gate)));
            *value = simd.div_f32s(simd.mul_f32s(*value, *gate), divisor);
        }
        for (value, gate) in values.1.iter_mut().zip(gates.1) {
            *value *= gate / (1.0 + (-gate).exp());
        }
    }
}

/// Keeps powers clear of infinity, and of subnormal numbers, which processors multiply slowly.
const REACH: f32 = 40.0;

/// A 256th of the power is small enough for a short series, which is then squared eight times.
#[inline(always)]
fn exp<S: Simd>(simd: S, power: S::f32s) -> S::f32s {
    let power =
        simd.min_f32s(simd.max_f32s(power, simd.splat_f32s(-REACH)), simd.splat_f32s(REACH));
    let small = simd.mul_f32s(power, simd.splat_f32s(1.0 / 256.0));
    let mut value = simd.splat_f32s(1.0 / 24.0);
    for term in [1.0 / 6.0, 0.5, 1.0, 1.0] {
        value = simd.mul_add_e_f32s(value, small, simd.splat_f32s(term));
    }
    eight_times!(|_| value = simd.mul_f32s(value, value));
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(found: &[f32], expected: impl Iterator<Item = f32>, size: f32) {
        let expected: Vec<_> = expected.collect();
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(expected) {
            assert!(
                (found - expected).abs() <= 1e-4 * expected.abs().max(size),
                "{found} is not {expected}"
            );
        }
    }

    #[test]
    fn every_finite_half_is_widened_exactly() {
        let halves: Vec<_> =
            (0..=u16::MAX).map(f16::from_bits).filter(|half| half.is_finite()).collect();
        let mut floats = vec![0.0; halves.len()];
        widen(&halves, &mut floats);
        assert!(
            halves
                .iter()
                .zip(floats)
                .all(|(half, float)| half.to_f32().to_bits() == float.to_bits())
        );
    }

    #[test]
    fn each_kernel_equals_plain_arithmetic_at_any_length() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut noise =
            |count, size: f32| (0..count).map(|_| (random.f32() - 0.5) * size).collect::<Vec<_>>();
        for width in [1, 7, 64, 80, 131] {
            let (start, weights, rows) = (noise(width, 2.0), noise(9, 2.0), noise(9 * width, 2.0));
            let mut sums = start.clone();
            add_weighted(&mut sums, &weights, &rows);
            let column =
                |at: usize| (0..9).map(|row| weights[row] * rows[row * width + at]).sum::<f32>();
            assert_close(&sums, (0..width).map(|at| start[at] + column(at)), 1.0);

            let scores = noise(width, 300.0);
            let mut shares = scores.clone();
            softmax(&mut shares, 0.25);
            let raised = scores.iter().map(|score| (score * 0.25).exp());
            assert_close(&shares, raised.clone().map(|it| it / raised.clone().sum::<f32>()), 1e-6);

            let gates = [noise(width - 1, 20.0), vec![-500.0]].concat();
            let mut values = start.clone();
            gate(&mut values, &gates);
            let gated =
                start.iter().zip(&gates).map(|(value, gate)| value * gate / (1.0 + (-gate).exp()));
            assert_close(&values, gated, 1e-6);
        }
    }
}
