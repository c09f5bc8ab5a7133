//! Which messages give way when a prompt nears the end of its context.

use std::ops::Range;

use super::long_texts::share;
use reyn_host::config::Compaction;
use reyn_llm::{Message, fit};

/// About what a pointer takes. A result under twice this is not worth one.
const POINTER_BYTES: usize = 200;
/// The shares of the room, in percent, that the head and the tail may keep.
const HEAD_SHARE: usize = 15;
const TAIL_SHARE: usize = 30;
/// If pointers bring the prompt below this share, there is no summary.
const ENOUGH: usize = 60;

/// Messages are given by position.
#[derive(Debug, Default, PartialEq)]
pub struct Cut {
    /// Results and media that give way to a pointer.
    pub cleared: Vec<usize>,
    /// What a summary stands for.
    pub middle: Range<usize>,
    /// Those of the middle that stay, after the summary.
    pub pinned: Vec<usize>,
    /// Results of the tail that are too long even so, and the bytes that each may keep.
    pub clipped: Vec<(usize, usize)>,
}

/// What a message is to a cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Plain,
    /// It says what the job is to do.
    Pinned,
    /// Of an earlier cut.
    Summary,
}

impl Cut {
    /// `room` is in bytes. With `is_forced`, all that may give way does.
    pub fn of(
        messages: &[Message],
        standing: impl Fn(&Message) -> Standing,
        (room, sizes): (usize, Compaction),
        is_forced: bool,
    ) -> Self {
        let groups = groups(messages);
        let whole = |group: &Range<usize>| fit::size(&messages[group.clone()]);
        let in_tail =
            fitting(groups.iter().rev().map(whole), sizes.tail_size, room * TAIL_SHARE / 100);
        let (before, tail) = groups.split_at(groups.len().saturating_sub(in_tail.max(1)));
        let tail_start = tail.first().map_or(0, |group| group.start);

        let old = if is_forced { groups.last().map_or(0, |last| last.start) } else { tail_start };
        let gives_way = |at: &usize| *at < old && is_worth_clearing(&messages[*at]);
        let slim = |group: &Range<usize>| -> usize {
            let size =
                |at| if gives_way(&at) { POINTER_BYTES } else { fit::size(&messages[at..=at]) };
            group.clone().map(size).sum()
        };
        let mut cut = Self::default();
        if is_forced || groups.iter().map(slim).sum::<usize>() > room * ENOUGH / 100 {
            let head = before
                .iter()
                .take_while(|group| standing(&messages[group.start]) != Standing::Summary);
            let in_head = fitting(head.map(slim), sizes.head_size, room * HEAD_SHARE / 100);
            let (pinned, rest): (Vec<_>, Vec<_>) = before[in_head..]
                .iter()
                .partition(|group| standing(&messages[group.start]) == Standing::Pinned);
            if rest.iter().any(|group| standing(&messages[group.start]) == Standing::Plain) {
                cut.middle = before[in_head].start..tail_start;
                cut.pinned = pinned.into_iter().cloned().flatten().collect();
            }
        }
        cut.cleared = (0..old).filter(|at| gives_way(at) && !cut.middle.contains(at)).collect();
        if cut.size_after(messages) > room * 9 / 10 {
            let results = (old..messages.len()).filter_map(|at| match &messages[at] {
                Message::Tool { output, .. } => Some((at, output.len())),
                _ => None,
            });
            let lengths = results.clone().map(|(_, bytes)| bytes);
            let rest = cut.size_after(messages).saturating_sub(lengths.clone().sum());
            let left = (room * 8 / 10).saturating_sub(rest).min(room / 2);
            let longest = share(lengths, left).max(2 * POINTER_BYTES);
            cut.clipped = results
                .filter(|(_, bytes)| *bytes > longest)
                .map(|(at, _)| (at, longest))
                .collect();
        }
        cut
    }

    /// Without the summary.
    pub fn size_after(&self, messages: &[Message]) -> usize {
        let size = |at: usize| match self.clipped.iter().find(|(own, _)| *own == at) {
            Some((_, bytes)) => *bytes,
            None if self.cleared.binary_search(&at).is_ok() => POINTER_BYTES,
            None => fit::size(&messages[at..=at]),
        };
        let outside = (0..messages.len()).filter(|at| !self.middle.contains(at));
        outside.chain(self.pinned.iter().copied()).map(size).sum()
    }
}

/// Each user's or assistant's message with what belongs to it, so that no call loses its result.
fn groups(messages: &[Message]) -> Vec<Range<usize>> {
    let begins =
        |at: &usize| *at == 0 || matches!(messages[*at], Message::User(_) | Message::Assistant(_));
    let starts: Vec<_> = (0..messages.len()).filter(begins).chain([messages.len()]).collect();
    starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// How many of `sizes`, up to `most`, fit in `room`.
fn fitting(sizes: impl Iterator<Item = usize>, most: usize, mut room: usize) -> usize {
    let fits = |size| room.checked_sub(size).map(|left| room = left);
    sizes.take(most).map_while(fits).count()
}

fn is_worth_clearing(message: &Message) -> bool {
    match message {
        Message::Tool { output, .. } => output.len() > 2 * POINTER_BYTES,
        Message::Media(_) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZES: Compaction = Compaction { head_size: 2, tail_size: 3 };

    fn step(rounds: impl IntoIterator<Item = (usize, usize)>) -> Vec<Message> {
        let round = |(said, returned): (usize, usize)| {
            let output = "r".repeat(returned).into();
            [Message::assistant("a".repeat(said)), Message::Tool { call_id: String::new(), output }]
        };
        [Message::User("brief".into())]
            .into_iter()
            .chain(rounds.into_iter().flat_map(round))
            .collect()
    }

    fn standing(message: &Message) -> Standing {
        if matches!(message, Message::User(_)) { Standing::Pinned } else { Standing::Plain }
    }

    #[test]
    fn old_results_give_way_before_anything_is_summarised() {
        let cut = Cut::of(&step([(10, 2000); 10]), standing, (21_000, SIZES), false);
        assert_eq!(cut, Cut { cleared: vec![2, 4, 6, 8, 10, 12, 14], ..Cut::default() });
    }

    #[test]
    fn the_head_and_the_tail_stay_around_the_summary() {
        let cut = Cut::of(&step([(2000, 10); 10]), standing, (21_000, SIZES), false);
        assert_eq!(cut, Cut { middle: 3..15, ..Cut::default() });
    }

    #[test]
    fn any_step_comes_to_fit_with_its_brief_and_whole_rounds() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let room = random.usize(10_000..60_000);
            let rounds: Vec<_> = (0..random.usize(1..80))
                .map(|_| (random.usize(..1000), 1 << random.usize(..17)))
                .collect();
            let messages = step(rounds);
            let sizes = Compaction { head_size: random.usize(..13), tail_size: random.usize(..13) };
            let cut = Cut::of(&messages, standing, (room, sizes), random.bool());
            assert!(cut.size_after(&messages) <= room * 9 / 10, "{cut:?} in {room}");
            assert!(!cut.middle.contains(&0) || cut.pinned == [0]);
            for edge in [cut.middle.start, cut.middle.end] {
                assert!(!matches!(messages[edge], Message::Tool { .. }), "{cut:?}");
            }
        }
    }
}
