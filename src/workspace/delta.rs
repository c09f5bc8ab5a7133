//! A version as its difference from another, so that a file that grows or is changed in a few places
//! costs only what is new.
//!
//! A delta is a list of segments. Each has three numbers of 8 bytes (an offset in the base, how many
//! bytes to take from there, and how many new bytes follow), and then those new bytes.

/// Databases change whole pages of this size in place.
const PAGE: usize = 4096;

/// Finds a common start and end, and between them the pages that have stayed in their place.
pub fn encode(base: &[u8], content: &[u8]) -> Vec<u8> {
    let start = base.iter().zip(content).take_while(|(a, b)| a == b).count();
    let backwards = base[start..].iter().rev().zip(content[start..].iter().rev());
    let end = content.len() - backwards.take_while(|(a, b)| a == b).count();

    let mut delta = Vec::new();
    let mut kept = 0..start;
    for page in (start.next_multiple_of(PAGE)..end.saturating_sub(PAGE)).step_by(PAGE) {
        if base.get(page..page + PAGE) != Some(&content[page..page + PAGE]) {
            continue;
        }
        if page > kept.end {
            push_segment(&mut delta, kept.start, kept.len(), &content[kept.end..page]);
            kept.start = page;
        }
        kept.end = page + PAGE;
    }
    push_segment(&mut delta, kept.start, kept.len(), &content[kept.end..end]);
    let tail = content.len() - end;
    push_segment(&mut delta, base.len() - tail, tail, &[]);
    delta
}

fn push_segment(delta: &mut Vec<u8>, offset: usize, taken: usize, new: &[u8]) {
    for number in [offset, taken, new.len()] {
        delta.extend((number as u64).to_le_bytes());
    }
    delta.extend_from_slice(new);
}

/// A stretch of the version that a delta describes.
struct Part<'a> {
    start: usize,
    length: usize,
    source: Source<'a>,
}

enum Source<'a> {
    Base { offset: usize },
    New(&'a [u8]),
}

/// `None` if it is damaged.
fn parse(mut delta: &[u8]) -> Option<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    let mut start = 0_usize;
    while !delta.is_empty() {
        let mut numbers = [0; 3];
        for number in &mut numbers {
            let (bytes, rest) = delta.split_first_chunk()?;
            *number = u32::try_from(u64::from_le_bytes(*bytes)).ok()? as usize;
            delta = rest;
        }
        let [offset, taken, added] = numbers;
        let (new, rest) = delta.split_at_checked(added)?;
        delta = rest;
        parts.push(Part { start, length: taken, source: Source::Base { offset } });
        parts.push(Part { start: start + taken, length: added, source: Source::New(new) });
        start += taken + added;
    }
    u32::try_from(start).is_ok().then_some(parts)
}

/// Bytes of the result that have yet to be found in an older version.
struct Gap {
    in_result: usize,
    in_base: usize,
    length: usize,
}

/// Puts a version together from a chain of deltas, newest first. Each byte is copied once, however
/// long the chain is.
pub struct Assembly {
    content: Vec<u8>,
    gaps: Vec<Gap>,
}

impl Assembly {
    pub fn of(delta: &[u8]) -> Option<Self> {
        let length = parse(delta)?.last().map_or(0, |last| last.start + last.length);
        let whole = Gap { in_result: 0, in_base: 0, length };
        let mut assembly = Self { content: vec![0; length], gaps: vec![whole] };
        assembly.fill(delta)?;
        Some(assembly)
    }

    /// Takes in the delta of the version that the last one was based on.
    pub fn fill(&mut self, delta: &[u8]) -> Option<()> {
        let parts = parse(delta)?;
        for gap in std::mem::take(&mut self.gaps) {
            let first = parts.partition_point(|part| part.start + part.length <= gap.in_base);
            let gap_end = gap.in_base + gap.length;
            for part in parts[first..].iter().take_while(|part| part.start < gap_end) {
                let from = part.start.max(gap.in_base);
                let length = gap_end.min(part.start + part.length) - from;
                let in_result = gap.in_result + from - gap.in_base;
                let skipped = from - part.start;
                match part.source {
                    _ if length == 0 => {}
                    Source::Base { offset } => {
                        self.gaps.push(Gap { in_result, in_base: offset + skipped, length });
                    }
                    Source::New(new) => self.content[in_result..][..length]
                        .copy_from_slice(&new[skipped..][..length]),
                }
            }
        }
        Some(())
    }

    /// `base` is the whole version at the end of the chain.
    pub fn finish(mut self, base: &[u8]) -> Option<Vec<u8>> {
        for Gap { in_result, in_base, length } in self.gaps {
            self.content[in_result..][..length]
                .copy_from_slice(base.get(in_base..in_base + length)?);
        }
        Some(self.content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_of_deltas_gives_each_version_back() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let first: Vec<u8> = (0..random.usize(..30_000)).map(|_| random.u8(..3)).collect();
            let mut last = first.clone();
            let mut deltas = Vec::new();
            for _ in 0..8 {
                let mut next = last.clone();
                for _ in 0..random.u8(..4) {
                    let at = random.usize(..=next.len());
                    let removed = random.usize(..=(next.len() - at).min(50));
                    let added = if random.bool() { removed } else { random.usize(..50) };
                    next.splice(at..at + removed, vec![random.u8(..); added]);
                }
                deltas.insert(0, encode(&last, &next));
                let mut assembly = Assembly::of(&deltas[0]).unwrap();
                for older in &deltas[1..] {
                    assembly.fill(older).unwrap();
                }
                assert!(assembly.finish(&first).unwrap() == next, "seed {seed}");
                last = next;
            }
        }
    }

    #[test]
    fn pages_that_stay_in_their_place_cost_nothing() {
        let base = vec![1; 100 * PAGE];
        let mut content = base.clone();
        content[10] = 2;
        content[90 * PAGE] = 2;
        assert!(encode(&base, &content).len() < 3 * PAGE);
    }
}
