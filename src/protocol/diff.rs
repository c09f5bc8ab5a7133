//! Differences between two sequences. The algorithm works on numbers, so it is compiled only once.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag};

use super::Tally;

/// After `patience`, the steps are still right, but no longer the fewest.
pub fn steps<T: Hash + Eq>(old: &[T], new: &[T], patience: Duration) -> Vec<DiffOp> {
    let mut numbers = HashMap::new();
    let mut number = |token| {
        let next = numbers.len() as u32;
        *numbers.entry(token).or_insert(next)
    };
    let old: Vec<_> = old.iter().map(&mut number).collect();
    let new: Vec<_> = new.iter().map(&mut number).collect();
    steps_of_numbers(&old, &new, patience)
}

fn steps_of_numbers(old: &[u32], new: &[u32], patience: Duration) -> Vec<DiffOp> {
    let deadline = Some(Instant::now() + patience);
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline)
}

/// The hunks under the `names` of both sides, or nothing if those are equal.
pub fn unified(names: [&str; 2], texts: [&str; 2], context: usize, patience: Duration) -> String {
    let (hunks, _) = hunks(texts.map(str::as_bytes), context, patience);
    if hunks.is_empty() {
        return String::new();
    }
    format!("--- {}\n+++ {}\n{}", names[0], names[1], String::from_utf8_lossy(&hunks))
}

/// From the first text to the second, with `context` lines around each change. Only `\n` ends a line,
/// as in git.
pub fn hunks(texts: [&[u8]; 2], context: usize, patience: Duration) -> (Vec<u8>, Tally) {
    let (mut hunks, mut tally) = (Vec::new(), Tally::default());
    let [old, new]: [Vec<_>; 2] =
        texts.map(|text| text.split_inclusive(|&byte| byte == b'\n').collect());
    let (mut old_at, mut new_at) = (0, 0);
    let groups = similar::group_diff_ops(steps(&old, &new, patience), context);
    for group in &groups {
        // Only a step that has lines on a side says for certain where it is on that side.
        let span = |side: fn(&DiffOp) -> Range<usize>, at: usize| {
            let mut parts = group.iter().map(side).filter(|part| !part.is_empty());
            let first = parts.next().unwrap_or(at..at);
            first.start..parts.next_back().map_or(first.end, |last| last.end)
        };
        let (was, is) = (span(DiffOp::old_range, old_at), span(DiffOp::new_range, new_at));
        hunks.extend(format!("@@ -{} +{} @@\n", place(&was), place(&is)).bytes());
        (old_at, new_at) = (was.end, is.end);
        for step in group {
            let (was, is) = (&old[step.old_range()], &new[step.new_range()]);
            if step.tag() == DiffTag::Equal {
                write_lines(&mut hunks, b' ', was);
            } else {
                write_lines(&mut hunks, b'-', was);
                write_lines(&mut hunks, b'+', is);
                tally += Tally { added: is.len(), removed: was.len() };
            }
        }
    }
    (hunks, tally)
}

fn place(lines: &Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => (lines.start + 1).to_string(),
        count => format!("{},{count}", lines.start + 1),
    }
}

fn write_lines(hunks: &mut Vec<u8>, mark: u8, lines: &[&[u8]]) {
    for line in lines {
        hunks.push(mark);
        hunks.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            hunks.extend(b"\n\\ No newline at end of file\n");
        }
    }
}
