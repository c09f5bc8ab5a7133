//! A step's own commands, `run` and `check`: their one approval, and each try.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use crate::worker::{Gate, Stop, Worker};
use reyn_coordinator::PhaseEnd;
use reyn_core::plan::StepInputs;
use reyn_core::plan::output::OutputSchema;
use reyn_core::tape::CallStage;
use reyn_host::threads::blocking;
use reyn_protocol::{Approval, Ask, Choice, EventKind, StepCommand, Text, ToolResult, Work, text};
use reyn_tools::StepScript;

/// The waits before a command whose connection was lost starts again, where it may.
const AFTER_A_LOSS: [Duration; 3] =
    [Duration::ZERO, Duration::from_secs(2), Duration::from_secs(20)];

pub struct Commands<'a> {
    pub inputs: &'a StepInputs,
    pub schema: Option<&'a OutputSchema>,
    /// The fingerprint of the approval that the step has had.
    pub approved: Option<&'a str>,
    /// Those of the skill that the plan is a run of.
    pub variables: Vec<(String, String)>,
}

impl Commands<'_> {
    fn script(&self, command: &str, is_check: bool) -> StepScript {
        let step = self.inputs.step();
        let runner = step.runner.as_deref().map(str::to_owned);
        StepScript {
            command: command.to_owned(),
            runner,
            timeout: step.timeout,
            is_check,
            ..StepScript::default()
        }
    }

    /// Asks, unless the step's commands need no approval or have had it.
    pub async fn require_approval(&self, worker: &Worker) -> Result<(), Stop> {
        let step = self.inputs.step();
        let tools = &worker.context.tools;
        let approval = async |tool: StepCommand, command: Option<&Text>| {
            let Some(command) = command else { return Ok(None) };
            let prepared = tools.prepare_script(self.script(command, false)).await;
            let mut prepared = prepared.map_err(|refused| Stop::Failed(refused.output))?;
            if !step.is_isolated() {
                worker.guard_unkept(&mut prepared).await;
            }
            let needed = prepared.approval;
            Ok::<_, Stop>(needed.map(|own| Approval { tool: tool.name().to_owned(), ..own }))
        };
        let of_run = approval(StepCommand::Run, step.command()).await?;
        let of_check = approval(StepCommand::Check, step.check.as_ref()).await?;
        let needed = match (of_run, of_check) {
            (Some(run), Some(check)) => {
                let both = both(run, &check);
                (!tools.has_granted(&both.grant).await).then_some(both)
            }
            (run, check) => run.or(check),
        };
        let Some(needed) = needed.filter(|own| self.approved != Some(&own.fingerprint())) else {
            return Ok(());
        };
        if worker.has_leave_for(&needed).await {
            return Ok(());
        }
        Err(match &worker.progress.tries.stage {
            CallStage::Answered(answer) if answer.choice == Choice::Deny => {
                Stop::failed(text::paragraphs(["the operator denied its commands", &answer.text]))
            }
            _ => Stop::Ask(Ask::Approval(needed)),
        })
    }

    /// Tries `run` until it has passed, or no try is left. A failed check uses up a try too.
    pub async fn run(&self, worker: &mut Worker, command: &str) -> Result<Text, Stop> {
        worker.start_over().await?;
        loop {
            let tries = &worker.progress.tries;
            let is_last =
                tries.failures.len() >= self.inputs.step().tries() || tries.is_vouched_for;
            match &tries.latest[..] {
                [ran] if ran.is_error && is_last => return Err(failure_of_run(worker, command)),
                [_, checked] if checked.is_error && is_last => {
                    return Err(failure_of_check(worker));
                }
                [ran] | [ran, ToolResult { is_error: false, .. }] if !ran.is_error => {
                    return Ok(ran.output.clone());
                }
                _ => self.attempt(worker, command, None).await?,
            }
        }
    }

    /// A result whose check is on record is not checked again.
    pub async fn check(&self, worker: &mut Worker, result: &Text) -> Result<PhaseEnd, Stop> {
        let step = self.inputs.step();
        let results_of_run = match step.work {
            Work::Command(_) => 1,
            Work::Model(_) | Work::Skill(_) | Work::Peer(_) => 0,
        };
        if let Some(check) = &step.check
            && worker.progress.tries.latest.len() == results_of_run
        {
            self.attempt(worker, check, Some(result.clone())).await?;
        }
        let tries = &worker.progress.tries;
        if tries.latest.iter().any(|own| own.is_error) {
            return Ok(PhaseEnd::CheckFailed { failures: tries.failures.len() });
        }
        Ok(PhaseEnd::CheckPassed)
    }

    /// One try, whose result it records. With a result to check, it is the check.
    async fn attempt(
        &self,
        worker: &mut Worker,
        command: &str,
        checked: Option<Text>,
    ) -> Result<(), Stop> {
        let is_check = checked.is_some();
        let tool = if is_check { StepCommand::Check } else { StepCommand::Run };
        let may_repeat =
            is_check || matches!(&self.inputs.step().work, Work::Command(work) if work.idempotent);
        let (mut result, took) = match worker.progress.tries.stage.clone() {
            CallStage::Begun { tool, action, .. } if !may_repeat && tool == StepCommand::Run => {
                return Err(Stop::Ask(Ask::UnknownOutcome { tool, action }));
            }
            CallStage::Answered(answer) if answer.choice == Choice::Done => {
                (ToolResult::ok(answer.text), Duration::ZERO)
            }
            _ => {
                self.require_approval(worker).await?;
                if !is_check {
                    worker.drop_earlier_try().await?;
                }
                let mut waits = AFTER_A_LOSS.into_iter();
                loop {
                    let ended = self.start(worker, tool, command, checked.clone()).await?;
                    if !ended.0.is_lost {
                        break ended;
                    }
                    match waits.next() {
                        None => break ended,
                        Some(wait) if may_repeat => tokio::time::sleep(wait).await,
                        Some(_) => {
                            return Err(Stop::Ask(Ask::UnknownOutcome {
                                tool: tool.name().into(),
                                action: command.into(),
                            }));
                        }
                    }
                }
            }
        };
        if result.is_error {
            self.explain_withheld(&mut result);
        }
        if let Some(schema) = self.schema
            && !is_check
            && !result.is_error
        {
            let unfit = |fault| ToolResult {
                printed: Some(result.output.clone()),
                ..ToolResult::error(format!(
                    "what it printed does not fit the output schema: {fault}"
                ))
            };
            result = schema.read(&result.output).map_or_else(unfit, ToolResult::ok);
        }
        if self.schema.is_some() && !is_check {
            worker.unescape_masks(&mut result);
        }
        let duration_ms = took.as_millis() as u64;
        worker.record(EventKind::ToolCompleted {
            tool: tool.name().into(),
            result,
            duration_ms,
            shown: None,
        });
        Ok(())
    }

    fn explain_withheld(&self, failure: &mut ToolResult) {
        let mut missed = failure.output.lines().filter(|line| line.contains("No such file"));
        let withheld = self.inputs.files().withheld;
        let Some(id) = missed.find_map(|line| withheld.iter().find(|id| text::has_word(line, id)))
        else {
            return;
        };
        let advice = format!(
            "{id} gives this step's list, so an item can read it only if the step's command spells out \
             \"$INPUTS/{id}\""
        );
        failure.output = format!("{advice}\n{}", failure.output).into();
    }

    async fn start(
        &self,
        worker: &mut Worker,
        tool: StepCommand,
        command: &str,
        checked: Option<Text>,
    ) -> Result<(ToolResult, Duration), Stop> {
        let context = worker.context.clone();
        let mut script = self.script(command, checked.is_some());
        let archive = context.archive.clone();
        let shelf = worker.shelf.clone().unwrap_or_default();
        let folder = self.inputs.files();
        let result_to_check = checked.clone();
        let writes = !self.inputs.step().depends_on.is_empty() || checked.is_some();
        let lay_out = move || {
            let inputs = archive.lay_out(&shelf, &folder)?;
            let output = checked.map(|result| archive.lend(&shelf, &result)).transpose()?;
            Ok::<_, std::io::Error>((inputs, output))
        };
        let (inputs, output) = if writes { blocking(lay_out).await } else { lay_out() }
            .map_err(|error| Stop::failed(format!("cannot write its inputs: {error}")))?;
        let paths = [("INPUTS", &*inputs)]
            .into_iter()
            .chain(output.as_deref().map(|path| ("OUTPUT", path)));
        script.variables = self.inputs.variables();
        script.isolation = worker.isolation();
        script.variables.extend_from_slice(&self.variables);
        script.variables.extend(
            paths.map(|(name, path)| (name.to_owned(), path.to_string_lossy().into_owned())),
        );

        let (script, _unmasked_inputs) =
            worker.unmask(script, self.inputs, result_to_check).await?;

        let mut queued = pin!(context.tools.slot(self.inputs.step().runner.as_deref()));
        let at_once = queued.as_mut().now_or_never();
        // A step's first command follows its start so closely that no pause can have come between.
        let follows_start = at_once.is_some()
            && !script.is_check
            && worker.lease.is_none()
            && worker.progress.tries.stage == CallStage::New
            && worker.progress.tries.latest.is_empty();
        let _slot = match at_once {
            Some(slot) => slot,
            None => queued.await,
        };
        if !follows_start {
            worker.pass(Gate::Action).await;
        }
        let began = Instant::now();
        let result = match context.tools.prepare_script(script).await {
            Ok(mut prepared) => {
                worker.guard_unkept(&mut prepared).await;
                worker.carry_out(tool.name(), prepared).await?
            }
            Err(refused) => refused,
        };
        Ok((result, began.elapsed()))
    }
}

fn failure_of_run(worker: &Worker, command: &str) -> Stop {
    let (times, output) = last_failure(worker);
    let what = text::one_line(command, 60);
    Stop::failed(format!("`{what}` failed{times}: {}", output.trim_end()))
}

/// What tells causes apart is at the end of a check's output.
pub fn failure_of_check(worker: &Worker) -> Stop {
    const LAST_LINES: usize = 12;
    let (times, output) = last_failure(worker);
    let mut lines: Vec<_> =
        output.lines().rev().filter(|line| !line.trim().is_empty()).take(LAST_LINES).collect();
    lines.reverse();
    Stop::failed(format!("its check failed{times}: {}", text::abridge(&lines.join("\n"), 4000)))
}

/// How often it has failed, in words, and what the last try said.
fn last_failure(worker: &Worker) -> (String, &str) {
    let tries = &worker.progress.tries;
    let times = match tries.failures.len() {
        0 | 1 => String::new(),
        count => format!(" {count} times"),
    };
    (times, tries.latest.last().map_or("", |last| &last.output))
}

/// Each has been held against the rules alone, as a quote left open in one could hide the other.
fn both(mut run: Approval, check: &Approval) -> Approval {
    run.action = format!("{}\n# Its check:\n{}", run.action.trim_end(), check.action).into();
    run.grant = format!("run and check {:?}", [&run.grant, &check.grant]);
    let own = &mut run.wider.similar;
    let more = &check.wider.similar;
    if own.is_empty() || more.is_empty() {
        own.clear();
    } else {
        own.extend(more.iter().filter(|rule| !own.contains(rule)).cloned().collect::<Vec<_>>());
    }
    run
}
