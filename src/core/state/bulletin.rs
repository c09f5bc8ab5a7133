//! The news in a fixed number of aligned lines, for the console and for `reyn status` alike.

use jiff::tz::TimeZone;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::PlanStatus;
use super::news::{AskedQuestion, FailedWork, News, PlanNews, SharedFailure};
use reyn_protocol::text::{count, counted, duration, one_line};

/// What the lines under a cause are indented by.
const INDENT: usize = 9;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Faint,
    /// An id, or something to press or type.
    Name,
    Of(PlanStatus),
}

pub type BulletinLine = Vec<(Tone, String)>;

/// Where the news is read.
pub struct Medium<'a> {
    pub columns: usize,
    pub rows: usize,
    /// What comes before `plan resume`.
    pub prefix: &'a str,
    /// What opens the inbox.
    pub inbox: &'a str,
}

/// The lines of one question, plan or cause, which are shown together or not at all.
type Entry = Vec<BulletinLine>;

impl News {
    pub fn period(&self, zone: &TimeZone) -> String {
        let local = self.since.map(|since| since.to_zoned_datetime(zone.clone()));
        local.map_or_else(
            || "so far".to_owned(),
            |since| since.strftime("since %a %-d %b %H:%M").to_string(),
        )
    }

    pub fn lines(&self, medium: &Medium) -> Vec<BulletinLine> {
        let Medium { columns, rows, .. } = *medium;
        let plans = |wanted: fn(PlanStatus) -> bool| -> Vec<_> {
            self.plans.iter().filter(|plan| wanted(plan.status)).take(rows).collect()
        };
        let failed = plans(|status| status == PlanStatus::Failed);
        let open = plans(|status| !matches!(status, PlanStatus::Failed | PlanStatus::Completed));
        let completed = plans(|status| status == PlanStatus::Completed);
        let table = Table::of(failed.iter().chain(&open).chain(&completed).copied(), columns);
        let listed = |plans: &[&PlanNews]| plans.iter().map(|plan| vec![table.row(plan)]).collect();
        let mut sections: [Vec<Entry>; 5] = [
            self.questions.iter().take(rows).map(|asked| vec![question(asked, columns)]).collect(),
            listed(&failed),
            self.causes.iter().take(rows).map(|one| cause(one, columns)).collect(),
            listed(&open),
            listed(&completed),
        ];
        let (mut lines, advice) =
            (flow(self.totals(), columns), flow(self.advice(medium), columns));
        let room = rows.saturating_sub(lines.len() + advice.len());
        let mut shown = share(&sections, room);
        if self.left_out(shown).is_some() {
            shown = share(&sections, room.saturating_sub(1));
        }
        for (section, shown) in sections.iter_mut().zip(shown) {
            lines.extend(section.drain(..shown).flatten());
        }
        lines.extend(self.left_out(shown).map(|rest| vec![(Tone::Faint, cut(&rest, columns))]));
        lines.extend(advice);
        lines.truncate(rows);
        lines
    }

    fn totals(&self) -> Vec<BulletinLine> {
        let counts = [
            (self.completed, PlanStatus::Completed),
            (self.failed, PlanStatus::Failed),
            (self.waiting, PlanStatus::Waiting),
            (self.running, PlanStatus::Running),
            (self.paused, PlanStatus::Paused),
            (self.interrupted, PlanStatus::Interrupted),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let mut totals: Vec<BulletinLine> = counts
            .map(|(count, status)| vec![(Tone::Of(status), format!("{count} {}", status.name()))])
            .collect();
        if self.usage.tokens() > 0 {
            totals.push(vec![(Tone::Plain, self.usage.to_string())]);
        }
        if totals.is_empty() {
            totals.push(vec![(Tone::Plain, "Nothing is new, and nothing waits.".to_owned())]);
        }
        totals
    }

    fn advice(&self, Medium { prefix, inbox, .. }: &Medium) -> Vec<BulletinLine> {
        let hint =
            |what: String, does: &str| vec![(Tone::Name, what), (Tone::Faint, format!(" {does}"))];
        let first = |status| self.plans.iter().find(|plan| plan.status == status);
        let on = |verb: &str, plan: &PlanNews| format!("{prefix}plan {verb} {}", plan.plan_id);
        let mut advice = Vec::new();
        if !self.questions.is_empty() {
            advice.push(hint((*inbox).to_owned(), "to answer"));
        }
        if let Some(plan) = first(PlanStatus::Failed) {
            advice.push(hint(on("show", plan), "to see why"));
            advice.push(hint(on("resume", plan), "to try again"));
        } else if let Some(plan) =
            first(PlanStatus::Interrupted).or_else(|| first(PlanStatus::Paused))
        {
            advice.push(hint(on("resume", plan), "to go on"));
        } else if let Some(plan) = first(PlanStatus::Completed) {
            advice.push(hint(on("show", plan), "to see what it did"));
        }
        advice
    }

    fn left_out(&self, [questions, failed, causes, open, completed]: [usize; 5]) -> Option<String> {
        let unfinished =
            self.plans.iter().filter(|plan| plan.status != PlanStatus::Completed).count();
        let rest = [
            (self.questions.len() - questions, "more question"),
            (self.causes.len() - causes, "more cause"),
            (unfinished + self.completed - failed - open - completed, "more plan"),
        ];
        let rest = rest.into_iter().filter(|(count, _)| *count > 0);
        let rest: Vec<_> = rest.map(|(count, noun)| counted(count, noun)).collect();
        (!rest.is_empty()).then(|| format!("  and {}", rest.join(", ")))
    }
}

/// How many entries of each section fit. They take turns, so a long section hides no other.
fn share(sections: &[Vec<Entry>; 5], mut room: usize) -> [usize; 5] {
    // Causes go twice: a second one says more than a second plan does.
    const TURNS: [usize; 6] = [0, 1, 2, 4, 3, 2];
    let mut shown = [0; 5];
    loop {
        let before = room;
        for at in TURNS {
            if let Some(entry) = sections[at].get(shown[at]).filter(|entry| entry.len() <= room) {
                (room, shown[at]) = (room - entry.len(), shown[at] + 1);
            }
        }
        if room == before {
            return shown;
        }
    }
}

fn question(asked: &AskedQuestion, columns: usize) -> BulletinLine {
    let who = asked.plan_id.as_ref().map_or_else(|| asked.agent.to_string(), ToString::to_string);
    let step = asked.step_id.as_ref().map(|step| format!("{step}: ")).unwrap_or_default();
    let (who, tone) = (format!("{who:<6} "), Tone::Of(PlanStatus::Waiting));
    let text = cut(&format!("{step}{}", asked.text), columns.saturating_sub(who.len() + 2));
    vec![(tone, "? ".to_owned()), (Tone::Name, who), (tone, text)]
}

fn cause(SharedFailure { error, hits }: &SharedFailure, columns: usize) -> Entry {
    let (room, tone) = (columns.saturating_sub(INDENT).max(2), Tone::Of(PlanStatus::Failed));
    let error = one_line(error, 2 * room + 1);
    let first = textwrap::wrap(&error, room).swap_remove(0);
    let rest = cut(error.strip_prefix(&*first).unwrap_or_default().trim_start(), room);
    let times = format!("{:>1$}× ", hits.len(), INDENT - 2);
    let under = |tone, text: &str| vec![(tone, format!("{:INDENT$}{text}", ""))];
    let mut entry = vec![vec![(tone, times + &first)]];
    entry.extend((!rest.is_empty()).then(|| under(tone, &rest)));
    entry.push(under(Tone::Faint, &named(hits, room)));
    entry
}

/// `abc123: a, b · def456: c and 7 more`, with as many names as fit.
fn named(hits: &[FailedWork], room: usize) -> String {
    let (mut names, mut last_plan) = (String::new(), None);
    for (at, hit) in hits.iter().enumerate() {
        let gap = if at == 0 { "" } else { " · " };
        let name = match hit {
            FailedWork::Step { plan_id, step_id, item } => {
                let own = item
                    .as_ref()
                    .map_or_else(|| step_id.to_string(), |item| format!("{step_id}[{item}]"));
                let is_same_plan = last_plan.replace(plan_id) == Some(plan_id);
                if is_same_plan { format!(", {own}") } else { format!("{gap}{plan_id}: {own}") }
            }
            FailedWork::Turn { agent, .. } => format!("{gap}a message to {agent}"),
        };
        let more = format!(" and {} more", hits.len() - at);
        let kept_free = if at + 1 == hits.len() { 0 } else { more.len() };
        if at > 0 && names.width() + name.width() + kept_free > room {
            return cut(&(names + &more), room);
        }
        names += &name;
    }
    cut(&names, room)
}

/// The plans' figures, in columns that are as wide as their widest.
struct Table {
    widths: [usize; 3],
    columns: usize,
}

impl Table {
    fn of<'a>(plans: impl Iterator<Item = &'a PlanNews>, columns: usize) -> Self {
        let mut widths = [0; 3];
        for figures in plans.map(Self::figures) {
            widths = std::array::from_fn(|at| widths[at].max(figures[at].width()));
        }
        Self { widths, columns }
    }

    fn figures(plan: &PlanNews) -> [String; 3] {
        let cost = plan.usage.price().unwrap_or_else(|| count(plan.usage.tokens()) + " tokens");
        let done =
            if plan.status != PlanStatus::Completed && plan.completed_items < plan.total_items {
                format!("{}/{} items", plan.completed_items, plan.total_items)
            } else {
                format!("{}/{}", plan.completed_steps, plan.total_steps)
            };
        [done, duration(plan.duration_ms), cost]
    }

    fn row(&self, plan: &PlanNews) -> BulletinLine {
        const LEAST_FOR_A_GOAL: usize = 12;
        let (mark, mut state) = match plan.status {
            PlanStatus::Completed => ("✓ ", String::new()),
            PlanStatus::Failed => ("✗ ", String::new()),
            status => ("○ ", format!("{} ", status.name())),
        };
        if plan.undone {
            state.push_str("with undone work: ");
        }
        let id = format!("{:<6} ", plan.plan_id.as_ref());
        let mut room = self.columns.saturating_sub(2 + id.len());
        let mut figures = String::new();
        for (figure, width) in Self::figures(plan).iter().zip(self.widths) {
            if room >= LEAST_FOR_A_GOAL + width + 2 {
                figures.extend([&" ".repeat(width + 2 - figure.width()), figure.as_str()]);
                room -= width + 2;
            }
        }
        let room = room.saturating_sub(state.len());
        let skill = plan.skill.as_ref().map(|skill| format!("{skill}: ")).unwrap_or_default();
        let mut goal = cut(&one_line(&format!("{skill}{}", plan.goal), room), room);
        goal += &" ".repeat(room.saturating_sub(goal.width()));
        let tone = Tone::Of(plan.status);
        let parts = [(Tone::Name, id), (tone, state), (Tone::Plain, goal), (Tone::Faint, figures)];
        [(tone, mark.to_owned())].into_iter().chain(parts).collect()
    }
}

/// `parts` side by side, on as many lines as they need.
fn flow(parts: Vec<BulletinLine>, columns: usize) -> Vec<BulletinLine> {
    let width = |line: &BulletinLine| line.iter().map(|(_, text)| text.width()).sum::<usize>();
    let mut lines: Vec<BulletinLine> = Vec::new();
    for part in parts {
        match lines.last_mut().filter(|line| width(line) + 3 + width(&part) <= columns) {
            Some(line) => line.extend([(Tone::Faint, " · ".to_owned())].into_iter().chain(part)),
            None => lines.push(part),
        }
    }
    lines
}

/// `text` in at most `cells` cells of a terminal.
fn cut(text: &str, cells: usize) -> String {
    if text.width() <= cells {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < cells
    };
    text.chars().take_while(fits).chain(['…']).collect()
}
