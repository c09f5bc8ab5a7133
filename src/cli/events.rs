//! `reyn events`: the event log of a project, or a file of events from anywhere.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{self, Path, PathBuf};
use std::thread;
use std::time::Duration;

use clap::Args;
use jiff::tz::TimeZone;

use super::{Failure, Output};
use reyn_core::state::EventQuery;
use reyn_host::config::{Project, cannot};
use reyn_protocol::{AgentName, Event, EventKind, text};
use reyn_store::{Archive, Layout};

const PAGE: usize = 4096;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
pub struct Events {
    /// An agent's events.jsonl, or a copy of one [default: the events of all agents]
    file: Option<PathBuf>,
    /// Only events of this kind; give it again, or a list with commas, for several
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    filter: Vec<String>,
    /// Only the events of this plan, and the questions of work that it waits for
    #[arg(long, value_name = "ID")]
    plan: Option<String>,
    /// Wait for new events
    #[arg(long, short)]
    follow: bool,
}

impl Events {
    pub fn print(
        &self,
        project: &Project,
        agent: Option<&AgentName>,
        output: Output,
    ) -> Result<(), Failure> {
        for kind in self.filter.iter().filter(|kind| !is_kind(kind)) {
            Output::note(&format!(
                "warning: no event has the kind {kind:?}; one is plan_step_completed"
            ));
        }
        let Some(file) = &self.file else {
            return self.print_log(project, agent, output);
        };
        // An agent's own file may lag behind the write-ahead log, so both are read.
        match owner_of(file) {
            Some((project, agent)) => self.print_log(&project, Some(&agent), output),
            None => self.print_file(file, agent, output),
        }
    }

    fn print_log(
        &self,
        project: &Project,
        agent: Option<&AgentName>,
        output: Output,
    ) -> Result<(), Failure> {
        let archive = Archive::new(project);
        archive.check_format()?;
        let mut query = EventQuery { after: Some(0), limit: PAGE, ..EventQuery::default() };
        loop {
            let page = archive.events(&query)?;
            page.iter().try_for_each(|event| self.show(event, agent, output))?;
            query.after = page.last().map(|event| event.seq).or(query.after);
            if Output::is_closed() || (page.len() < PAGE && !self.wait_for_more()) {
                return Ok(());
            }
        }
    }

    fn print_file(
        &self,
        path: &Path,
        agent: Option<&AgentName>,
        output: Output,
    ) -> Result<(), Failure> {
        let unreadable = |error| Failure::Usage(cannot("read", path)(error).to_string());
        let mut reader = BufReader::new(File::open(path).map_err(unreadable)?);
        let (mut line, mut number) = (Vec::new(), 0);
        while !Output::is_closed() {
            reader.read_until(b'\n', &mut line).map_err(unreadable)?;
            let is_last = !line.ends_with(b"\n");
            if is_last && self.wait_for_more() {
                continue;
            }
            number += 1;
            match serde_json::from_str(&text::decode(&line)) {
                Ok(event) => self.show(&event, agent, output)?,
                Err(error) if reyn_store::unknown_name(&error).is_some() => {}
                // A blank line, or a last one that a crash cut short.
                Err(error) if error.is_eof() && (is_last || line.trim_ascii().is_empty()) => {}
                Err(error) => {
                    return Err(Failure::Usage(format!(
                        "{}:{number} is not an event: {error}",
                        path.display()
                    )));
                }
            }
            if is_last {
                break;
            }
            line.clear();
        }
        Ok(())
    }

    fn wait_for_more(&self) -> bool {
        if self.follow {
            thread::sleep(FOLLOW_INTERVAL);
        }
        self.follow
    }

    fn show(&self, event: &Event, agent: Option<&AgentName>, output: Output) -> io::Result<()> {
        let (kind, subject) = (event.kind.name(), &event.subject);
        let plans = [&subject.plan_id, &subject.parent_plan_id];
        let is_of_plan =
            |prefix| plans.into_iter().flatten().any(|id| id.as_ref().starts_with(prefix));
        let is_wanted = agent.is_none_or(|agent| *agent == subject.agent)
            && self.plan.as_deref().is_none_or(is_of_plan)
            && (self.filter.is_empty()
                || self.filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(kind)));
        match (is_wanted, output.json) {
            (false, _) => Ok(()),
            (true, true) => Output::json_line(event),
            (true, false) => {
                let time = TimeZone::system().to_datetime(event.ts).strftime("%F %T");
                Output::line(
                    format!("{time}  {kind:<21}  {}  {}", subject.label(), event.detail())
                        .trim_end(),
                )
            }
        }
    }
}

/// Asks the parser, so that no second list of the kinds can fall behind.
fn is_kind(name: &str) -> bool {
    let parsed =
        serde_json::from_value::<EventKind>(serde_json::json!({"kind": name.to_ascii_lowercase()}));
    !parsed.is_err_and(|error| reyn_store::unknown_name(&error).is_some())
}

/// The project and agent of `PROJECT/.reyn/agents/NAME/events.jsonl`.
fn owner_of(file: &Path) -> Option<(Project, AgentName)> {
    let file = path::absolute(file).ok()?;
    let file = file.parent()?.canonicalize().ok()?.join(file.file_name()?);
    let agent = file.parent()?.file_name()?.to_str()?.parse().ok()?;
    let project = Project::at(file.ancestors().nth(4)?).ok()?;
    let layout = Layout::new(&project);
    (layout.events(&agent) == file && file.parent()?.is_dir()).then_some((project, agent))
}
