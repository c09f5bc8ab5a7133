//! What slash commands print, as Markdown.

use std::fmt::Write;

use super::ListEntry;
use super::scene::Scene;
use reyn_protocol::text::{self, count, duration, one_line};
use reyn_protocol::{AgentName, ChatEntry, McpStatus, Usage};

/// Keeps text from being read as Markdown.
pub fn literal(text: &str) -> String {
    let escaped = |c: char| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c]);
    one_line(text, 200).chars().flat_map(escaped).collect()
}

pub fn plans(Scene { state, now, .. }: &Scene) -> String {
    let mut headers: Vec<_> = state.unfinished.values().collect();
    headers.sort_by_key(|header| header.created);
    let lines = headers.iter().map(|header| {
        let id = literal(header.id.as_ref());
        let Some(plan) = state.plans.get(&header.id) else {
            return format!("\n- **{id}** unreadable");
        };
        let (status, goal) = (state.status(plan).name(), literal(&one_line(plan.goal(), 60)));
        let active = literal(&text::list(plan.active_steps()));
        let skill = header.skill.as_ref().map(|skill| format!("skill {} · ", literal(skill)));
        let (time, cost) = (duration(plan.busy_ms(*now)), literal(&plan.progress().cost().to_string()));
        let reason = plan.reason().map(|reason| format!("  \n  ✗ {}", literal(&reason)));
        let (skill, reason) = (skill.unwrap_or_default(), reason.unwrap_or_default());
        format!("\n- **{id}** {status} · active: {active}  \n  {goal}  \n  {skill}{time} · {cost}{reason}")
    });
    match lines.collect::<String>() {
        lines if lines.is_empty() => "No unfinished plans.".to_owned(),
        lines => format!("**Unfinished plans**\n{lines}"),
    }
}

pub fn list(title: &str, none: &str, items: &[ListEntry]) -> String {
    if items.is_empty() {
        return format!("**{title}**  \n{none}");
    }
    items.iter().fold(format!("**{title}**\n"), |mut list, ListEntry { name, detail }| {
        let _ = write!(list, "\n- **{}** {}", literal(name), literal(detail));
        list
    })
}

pub fn servers(servers: Vec<McpStatus>) -> String {
    let named = |server: McpStatus| {
        let count = text::counted(server.tools.len(), "tool");
        let tools =
            (!server.tools.is_empty()).then(|| format!("{count}: {}", text::list(&server.tools)));
        let detail: Vec<_> = [server.state].into_iter().chain(server.error.or(tools)).collect();
        ListEntry { name: server.name, detail: detail.join(" · ") }
    };
    let none = "None. Add one with `reyn mcp add` in a shell, and open the console again.";
    list("MCP servers", none, &servers.into_iter().map(named).collect::<Vec<_>>())
}

pub fn cost(scene: &Scene) -> String {
    let (state, spend) = (&scene.state, &scene.state.spend);
    let is_priced = spend.total.dollars.is_some();
    let is_cached = spend.total.cached_tokens > 0;
    let columns = [("in", true), ("cached", is_cached), ("out", true), ("$", is_priced)];
    let titles: Vec<_> =
        columns.iter().filter(|(_, shows)| *shows).map(|(title, _)| *title).collect();
    let mut table = format!("|Tokens|{}|\n|-|{}", titles.join("|"), "-:|".repeat(titles.len()));
    let mut row = |label: &str, usage: Usage| {
        let share = 100.0 * usage.cached_tokens as f64 / usage.input_tokens.max(1) as f64;
        let cells = [
            count(usage.input_tokens),
            format!("{share:.0}%"),
            count(usage.output_tokens),
            usage.dollars.map(|dollars| format!("{dollars:.4}")).unwrap_or_default(),
        ];
        let _ = write!(table, "\n|{label}|");
        for (cell, _) in cells.iter().zip(columns).filter(|(_, (_, shows))| *shows) {
            let _ = write!(table, "{cell}|");
        }
    };
    row("**project**", spend.total);
    row("today (UTC)", spend.today(scene.now));
    row("this chat", scene.conversation().usage);
    row("saved by replay", spend.saved);
    for (model, usage) in &spend.by_model {
        row(&format!("model {}", literal(model)), *usage);
    }
    for (purpose, usage) in &spend.by_purpose {
        row(&format!("{} calls", purpose.name()), *usage);
    }
    for (id, plan) in &state.plans {
        row(&format!("plan {}", literal(id.as_ref())), plan.progress().usage);
    }
    table
}

pub fn export(agent: &AgentName, entries: &[ChatEntry]) -> String {
    let mut markdown = format!("# Chat with {agent}\n");
    for entry @ ChatEntry { ts, .. } in entries {
        let text = entry.readable();
        let Some(speaker) = entry.speaker(agent) else {
            let _ = writeln!(markdown, "\n> {}", text.replace('\n', "\n> "));
            continue;
        };
        let _ =
            writeln!(markdown, "\n## {speaker} ({})\n\n{text}", ts.strftime("%Y-%m-%d %H:%M UTC"));
    }
    markdown
}
