//! Picks the next token.

/// What a token loses for each token by which it prolongs a repetition that is too long already.
const REPEAT_PENALTY: f32 = 0.5;

/// Lowers the score of each token that would make the end of `written` repeat an earlier passage
/// for more than `tolerated` tokens. The longer the repetition the lower, so every loop ends,
/// while a name or a line of code that the model is sure of can still come twice.
pub fn discourage_repeats(logits: &mut [f32], written: &[u32], tolerated: usize) {
    let mut longest = std::collections::HashMap::new();
    for (index, &next) in written.iter().enumerate() {
        let earlier = written[..index].iter().rev();
        let length = earlier.zip(written.iter().rev()).take_while(|(a, b)| a == b).count();
        if length > tolerated {
            let longest = longest.entry(next).or_insert(0);
            *longest = length.max(*longest);
        }
    }
    for (token, length) in longest {
        logits[token as usize] -= REPEAT_PENALTY * (length - tolerated) as f32;
    }
}

/// Draws among the tokens that are `allowed`; at a temperature of 0, takes the best.
pub fn sample(logits: &[f32], temperature: f32, allowed: impl Fn(u32) -> bool) -> Option<u32> {
    let mut best = None;
    let mut highest = f32::NEG_INFINITY;
    for (token, &logit) in (0..).zip(logits) {
        // Noise from a Gumbel distribution makes the highest score a fair draw from the softmax.
        // It is below 17 for an `f32`, so most tokens need none drawn.
        if logit + 17.0 * temperature > highest && allowed(token) {
            let noise = -(-fastrand::f32().max(f32::MIN_POSITIVE).ln()).ln();
            let score = logit + temperature * noise;
            if score > highest {
                (best, highest) = (Some(token), score);
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_that_is_sure_of_its_loop_still_leaves_it() {
        let mut written = Vec::new();
        while written.last() != Some(&3) {
            let mut logits = [0.0, 0.0, 0.0, 1.0];
            logits[written.len() % 3] = 11.0;
            discourage_repeats(&mut logits, &written, 8);
            written.push(sample(&logits, 0.0, |_| true).unwrap());
            assert!(written.len() < 40, "{written:?}");
        }
        assert!(written.len() > 20, "a short repeat is left alone: {written:?}");
    }

    #[test]
    fn draws_follow_the_softmax_of_the_allowed_tokens() {
        fastrand::seed(1);
        let logits = [0.0, 9.0, 0.5 * 3_f32.ln()];
        let draws = (0..4000).map(|_| sample(&logits, 0.5, |token| token != 1).unwrap());
        let mut counts = [0; 3];
        for token in draws {
            counts[token as usize] += 1;
        }
        assert!(counts[1] == 0 && (2900..3100).contains(&counts[2]), "{counts:?}");
    }

    #[test]
    fn scores_that_are_not_numbers_give_no_token() {
        assert_eq!(sample(&[f32::NAN; 3], 0.2, |_| true), None);
    }
}
