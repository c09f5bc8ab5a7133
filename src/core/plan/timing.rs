//! When a plan's steps ran, with the times when none did cut out.

use jiff::Timestamp;

use super::{Plan, Step};

impl Plan {
    /// Each step's start and end, in milliseconds of the plan's own running time.
    pub fn spans(&self, now: Timestamp) -> Vec<Option<(i64, i64)>> {
        let mut spans: Vec<_> = self.steps().iter().map(|step| span_of(step, now)).collect();
        let mut by_start: Vec<_> = spans.iter_mut().flatten().collect();
        by_start.sort_unstable();
        let mut idle = 0;
        let mut busy_until = 0;
        for (start, end) in by_start {
            idle += (*start - busy_until).max(0);
            busy_until = busy_until.max(*end);
            *start -= idle;
            *end -= idle;
        }
        spans
    }

    /// How long any of its steps has been running.
    pub fn busy_ms(&self, now: Timestamp) -> u64 {
        self.spans(now).into_iter().flatten().map(|(_, end)| end).max().unwrap_or(0) as u64
    }
}

/// The attempt's running time, placed so that it ends when the step last ran.
fn span_of(step: &Step, now: Timestamp) -> Option<(i64, i64)> {
    let end = if step.unit.clock_runs() { now } else { step.unit.current.touched? };
    Some((end.as_millisecond() - step.unit.elapsed_ms(now) as i64, end.as_millisecond()))
}
