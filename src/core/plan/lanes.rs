//! A plan's dependencies as lanes, one row for each step, in the manner of `git log --graph`.
//! A step's lane runs down from it to the last step that depends on it.

use std::fmt::Write;

use super::Graph;
use reyn_protocol::{PlanSpec, plain, text};

/// Lanes beyond this many share the last column.
const MOST_LANES: usize = 5;

pub struct Lanes {
    /// Steps in the order shown: each below all that it depends on.
    pub order: Vec<usize>,
    /// By step.
    pub rows: Vec<LaneRow>,
    /// In cells.
    pub width: usize,
}

#[derive(Clone, Default)]
pub struct LaneRow {
    /// The lines on either side of the step's own symbol.
    pub left: String,
    pub right: String,
    /// The lanes that go on below it.
    pub below: String,
}

/// How one column looks on one row.
#[derive(Clone, Copy, Default)]
struct Crossing {
    above: bool,
    below: bool,
    /// It leads to this row's step.
    joins: bool,
}

impl Lanes {
    /// The whole of a plan that has not started, as text.
    pub fn outline(&self, spec: &PlanSpec) -> String {
        let mut lines = text::one_line(&spec.goal, 200);
        for (name, param) in &spec.params {
            let default = param.as_ref().and_then(|own| own.default.as_ref());
            let value = default.map_or(" is required".to_owned(), |own| {
                format!(" = {}", text::one_line(&plain(own), 80))
            });
            let about = param.as_ref().and_then(|own| own.description.as_deref());
            let about = about
                .map(|about| format!("  ({})", text::one_line(about, 120)))
                .unwrap_or_default();
            let _ = write!(lines, "\n  {name}{value}{about}");
        }
        lines.push('\n');
        for &at in &self.order {
            let (step, LaneRow { left, right, below }) = (&spec.steps[at], &self.rows[at]);
            let _ = write!(
                lines,
                "\n{left}○{right} {}  {}",
                step.id,
                text::one_line(step.title(), 100)
            );
            for note in &step.notes() {
                _ = write!(lines, "\n{below}     {}", text::one_line(note, 100));
            }
        }
        lines
    }

    pub fn new(graph: &Graph) -> Self {
        let steps = graph.len();
        let is_ordered = (0..steps).all(|at| graph.dependencies(at).iter().all(|&on| on < at));
        let order = if is_ordered { (0..steps).collect() } else { graph.topological_order() };
        let has_edges = (0..steps).any(|at| !graph.dependencies(at).is_empty());

        let mut awaited: Vec<usize> = (0..steps).map(|at| graph.dependents(at).len()).collect();
        let mut columns = vec![0; steps];
        let mut open = [0_usize; MOST_LANES];
        let mut crossings = vec![[Crossing::default(); MOST_LANES]; steps];
        let mut previous = None;
        for &step in &order {
            let row = &mut crossings[step];
            for column in 0..MOST_LANES {
                row[column].above = open[column] > 0;
            }
            for &dependency in graph.dependencies(step) {
                row[columns[dependency]].joins = true;
                awaited[dependency] = awaited[dependency].saturating_sub(1);
                open[columns[dependency]] -= usize::from(awaited[dependency] == 0);
            }
            // A step right below another reads as its dependent, so an unrelated one moves aside.
            let free = || (0..MOST_LANES).filter(|&column| open[column] == 0);
            let inherited = free().find(|&column| row[column].joins);
            let fresh = || free().find(|&column| !has_edges || previous != Some(column));
            columns[step] = inherited.or_else(fresh).unwrap_or(MOST_LANES - 1);
            open[columns[step]] += usize::from(awaited[step] > 0);
            for column in 0..MOST_LANES {
                row[column].below = open[column] > 0;
            }
            previous = Some(columns[step]);
        }
        let used = columns.iter().max().map_or(1, |last| last + 1);
        let rows = crossings.iter().zip(columns).map(|(row, node)| draw(&row[..used], node));
        Self { order, rows: rows.collect(), width: 2 * used - 1 }
    }
}

fn draw(row: &[Crossing], node: usize) -> LaneRow {
    let joined = || (0..row.len()).filter(|&column| row[column].joins || column == node);
    let first = joined().min().unwrap_or(node);
    let last = joined().max().unwrap_or(node);
    let mut drawn = LaneRow::default();
    for (column, crossing) in row.iter().enumerate() {
        let from_left = first < column && column <= last;
        let to_right = first <= column && column < last;
        let symbol = match (crossing.joins, crossing.below, from_left, to_right) {
            (true, true, true, true) => '┼',
            (true, true, true, false) => '┤',
            (true, true, false, _) => '├',
            (true, false, true, true) => '┴',
            (true, false, true, false) => '╯',
            (true, false, false, _) => '╰',
            _ if crossing.above => '│',
            _ if to_right => '─',
            _ => ' ',
        };
        let side = if column < node { &mut drawn.left } else { &mut drawn.right };
        if column != node {
            side.push(symbol);
        }
        drawn.below.push(if crossing.below { '│' } else { ' ' });
        if column + 1 < row.len() {
            side.push(if to_right { '─' } else { ' ' });
            drawn.below.push(' ');
        }
    }
    drawn
}
