//! Answers a [`Labelling`] with the [`Encoder`], and a logistic regression on the examples.
//!
//! That takes a hundredth of the time in which a language model reads its prompt, and holds across
//! languages. The regression is fitted once for each version of the examples.

use std::io::Write;
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use candle_core::{Device, Tensor};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::encoder::{Encoder, softmax};
use super::error::{Error, Result};
use super::request::Labelling;
use reyn_protocol::text;

/// A note, then parts between `---` lines. Each has a text on each line, and ends with their answer.
const EXAMPLES: &str = include_str!("assets/prompts/classify-examples.md");
const ROUNDS: usize = 150;
const RATE: f64 = 2.0;
const MOMENTUM: f64 = 0.9;
const DECAY: f64 = 3e-4;
/// The length to which the examples' rows are scaled, on average.
const LENGTH: f64 = 3.0;

type Answer = Map<String, Value>;

pub struct Labeller {
    encoder: Encoder,
    fit: Fit,
}

#[derive(Serialize, Deserialize)]
struct Fit {
    /// Of the examples.
    fingerprint: String,
    answers: Vec<Answer>,
    /// By feature, then answer.
    weights: Vec<Vec<f32>>,
    biases: Vec<Vec<f32>>,
}

impl Labeller {
    /// The fit is kept at `saved`. `progress` is told examples of all, and can stop the work.
    pub fn new(
        encoder: Encoder,
        saved: &Path,
        progress: impl Fn(u64, u64) -> Result<()>,
    ) -> Result<Self> {
        let fingerprint = text::fingerprint(EXAMPLES.as_bytes());
        let known = std::fs::read(saved).ok().and_then(|json| serde_json::from_slice(&json).ok());
        if let Some(fit) = known.filter(|fit: &Fit| fit.fingerprint == fingerprint) {
            return Ok(Self { encoder, fit });
        }
        let (mut texts, mut classes, mut answers) = (Vec::new(), Vec::new(), Vec::new());
        for (lines, answer) in
            EXAMPLES.split("\n---\n").skip(1).filter_map(|part| part.trim().rsplit_once('\n'))
        {
            texts.extend(lines.lines());
            classes.resize(texts.len(), answers.len());
            answers.push(serde_json::from_str(answer).map_err(Error::from_library)?);
        }
        let rows = encoder.encode(&texts, |done| progress(done as u64, texts.len() as u64))?;
        let [weights, biases] = regress(&rows, &classes, answers.len())?.map(|it| it.to_vec2());
        let fit = Fit { fingerprint, answers, weights: weights?, biases: biases? };
        let mut file = AtomicWriteFile::open(saved)?;
        file.write_all(&serde_json::to_vec(&fit).map_err(Error::from_library)?)?;
        file.commit()?;
        Ok(Self { encoder, fit })
    }

    /// `None` if its `confidence` is too low.
    pub fn answer(&self, labelling: &Labelling) -> Result<Option<Answer>> {
        let Fit { answers, weights, biases, .. } = &self.fit;
        let [weights, biases] =
            [weights, biases].map(|rows| Tensor::new(rows.clone(), &Device::Cpu));
        let row = self.encoder.encode(&[&labelling.text], |_| Ok(()))?;
        let shares = softmax(&(row.matmul(&weights?)? + biases?)?)?.flatten_all()?.to_vec1()?;
        let answer = vote(answers, &shares);
        let confidence = answer.get("confidence").and_then(Value::as_f64).unwrap_or(1.0);
        Ok((confidence >= labelling.least_confidence).then_some(answer))
    }
}

/// The weights and biases that score each of `count` classes, by gradient descent.
fn regress(rows: &Tensor, classes: &[usize], count: usize) -> candle_core::Result<[Tensor; 2]> {
    let (size, width) = rows.dims2()?;
    let mean = rows.mean_keepdim(0)?;
    let scale = ((rows.var_keepdim(0)? * width as f64)?.sqrt()?.recip()? * LENGTH)?;
    let rows = rows.broadcast_sub(&mean)?.broadcast_mul(&scale)?;
    let wanted = classes.iter().flat_map(|&class| (0..count).map(move |it| f32::from(it == class)));
    let wanted = Tensor::from_iter(wanted, rows.device())?.reshape((size, count))?;

    let mut weights = Tensor::zeros((width, count), rows.dtype(), rows.device())?;
    let mut speed = weights.clone();
    for _ in 0..ROUNDS {
        let errors = (softmax(&rows.matmul(&weights)?)? - &wanted)?;
        let slope = ((rows.t()?.matmul(&errors)? / size as f64)? + (&weights * DECAY)?)?;
        speed = ((speed * MOMENTUM)? + slope)?;
        weights = (weights - (&speed * RATE)?)?;
    }
    let weights = weights.broadcast_mul(&scale.t()?)?;
    let biases = mean.matmul(&weights)?.neg()?;
    Ok([weights, biases])
}

/// Each field takes the value with the greatest share, and a fraction takes the mean.
fn vote(answers: &[Answer], shares: &[f32]) -> Answer {
    let decide = |(key, first): (&String, &Value)| {
        let votes = || {
            answers
                .iter()
                .zip(shares)
                .filter_map(|(it, share)| Some((it.get(key)?, f64::from(*share))))
        };
        let support =
            |value| votes().filter(|vote| vote.0 == value).map(|vote| vote.1).sum::<f64>();
        let value = if first.is_f64() {
            let mean: f64 =
                votes().filter_map(|(value, share)| Some(value.as_f64()? * share)).sum();
            ((mean * 100.0).round() / 100.0).into()
        } else {
            let best =
                votes().map(|vote| vote.0).max_by(|a, b| support(*a).total_cmp(&support(*b)));
            best.unwrap_or(first).clone()
        };
        (key.clone(), value)
    };
    answers.first().into_iter().flatten().map(decide).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn answers_that_agree_on_a_field_pool_their_shares() {
        let answers = json!([
            {"intent": "task", "confidence": 1.0, "steps": 1},
            {"intent": "task", "confidence": 1.0, "steps": 3},
            {"intent": "clarification", "confidence": 0.0, "steps": 1},
        ]);
        let answers: Vec<Answer> = serde_json::from_value(answers).unwrap();
        let voted = Value::from(vote(&answers, &[0.25, 0.35, 0.4]));
        assert_eq!(voted, json!({"intent": "task", "confidence": 0.6, "steps": 1}));
    }
}
