//! `reyn status`: the engine, and the summary that a console would open on. It changes nothing.

use std::fmt::Write;

use futures_util::future::join_all;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::global::Global;
use super::stored::Stored;
use super::{Failure, Output};
use crate::client;
use reyn_core::link::Greeting;
use reyn_core::state::{LastSeen, Medium, News};
use reyn_host::config::{Project, User};
use reyn_protocol::text::{counted, one_line};
use reyn_protocol::{Flags, Launch};

/// With the two lines above it and a prompt, it fits 80x24.
const SHELL: Medium = Medium { columns: 79, rows: 20, prefix: "reyn ", inbox: "reyn inbox" };

#[derive(Serialize)]
struct Report {
    project: String,
    pid: Option<u32>,
    version: Option<String>,
    consoles: usize,
    delay: Option<String>,
    #[serde(flatten)]
    news: News,
}

pub async fn print(all: bool, output: Output) -> Result<(), Failure> {
    if all {
        return print_all(output).await;
    }
    let project = Global::project()?;
    let report = Report::of(&project, client::greeting(&project).await?)?;
    Ok(output.item(&report, &report.describe())?)
}

async fn print_all(output: Output) -> Result<(), Failure> {
    let projects = User::of(&Launch::of_this_process(Flags::default())?.env)?.listed_engines();
    let greetings = join_all(projects.iter().map(client::greeting)).await;
    let (mut gap, mut problems) = ("", Vec::new());
    for (project, greeting) in projects.iter().zip(greetings) {
        let Some(greeting) = greeting.transpose() else { continue };
        match greeting.map_err(Failure::from).and_then(|owner| Report::of(project, Some(owner))) {
            Ok(report) => {
                output.item(&report, &format!("{gap}{}", report.describe()))?;
                gap = "\n";
            }
            Err(failure) => problems.push(format!("{}: {failure}", project.root().display())),
        }
    }
    if !problems.is_empty() {
        return Err(Failure::Failed(problems.join("\nerror: ")));
    }
    if gap.is_empty() {
        Output::note("no engine is running");
    }
    Ok(())
}

impl Report {
    fn of(project: &Project, owner: Option<Greeting>) -> Result<Self, Failure> {
        let (Stored { archive, loaded }, now) = (Stored::open(project)?, Timestamp::now());
        let (mut state, consoles) = (loaded.state, owner.as_ref().map_or(0, |own| own.consoles));
        let seen = if consoles > 0 { LastSeen::of(&state, now) } else { archive.seen() };
        let unread = state.recent.iter().rev().filter(|id| !state.plans.contains_key(*id));
        let completed = unread.filter_map(|id| archive.plan(id).ok()?);
        let new = completed.take_while(|plan| plan.progress().ended > Some(seen.ts));
        for plan in new.collect::<Vec<_>>() {
            state.insert_plan(plan);
        }
        Ok(Self {
            project: project.root().to_string_lossy().into_owned(),
            pid: owner.as_ref().map(|owner| owner.pid),
            delay: owner.as_ref().and_then(|owner| owner.delay.clone()),
            version: owner.map(|owner| owner.version.release),
            consoles,
            news: News::of(&state, &seen, now),
        })
    }

    fn describe(&self) -> String {
        let engine = match self.pid.zip(self.version.as_ref()) {
            Some((pid, version)) => {
                format!("engine {pid} · reyn {version} · {}", counted(self.consoles, "console"))
            }
            None => "no engine".to_owned(),
        };
        let mut text = format!("{}\n{engine}", self.project);
        if self.consoles == 0 && self.news.is_worth_showing {
            let _ = write!(text, " · {}", self.news.period(&TimeZone::system()));
        }
        if let Some(reason) = &self.delay {
            let _ = write!(text, "\nwaiting for the model: {}", one_line(reason, 200));
        }
        for line in self.news.lines(&SHELL) {
            text.push('\n');
            text.extend(line.into_iter().map(|(_, part)| part));
        }
        text
    }
}
