//! A step's own commands, `run` and `check`: their one approval, and each try.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::{Gate, Stop, Worker};
use reyn_core::plan::StepInputs;
use reyn_core::plan::output::Schema;
use reyn_core::tape::{RUN, Stage};
use reyn_host::threads::blocking;
use reyn_protocol::{Approval, Ask, Choice, Kind, Text, ToolResult, text};
use reyn_tools::Script;

pub const CHECK: &str = "check";
/// The waits before a command whose connection was lost starts again, where it may.
const AFTER_A_LOSS: [Duration; 3] =
    [Duration::ZERO, Duration::from_secs(2), Duration::from_secs(20)];

pub struct Commands<'a> {
    pub inputs: &'a StepInputs,
    pub schema: Option<&'a Schema>,
    /// The fingerprint of the approval that the step has had.
    pub approved: Option<&'a str>,
    /// Those of the skill that the plan is a run of.
    pub variables: Vec<(String, String)>,
}

impl Commands<'_> {
    fn script(&self, command: &str, is_check: bool) -> Script {
        let step = self.inputs.step();
        let runner = step.runner.as_deref().map(str::to_owned);
        Script {
            command: command.to_owned(),
            runner,
            timeout: step.timeout,
            is_check,
            ..Script::default()
        }
    }

    /// Asks, unless the step's commands need no approval or have had it.
    pub async fn require_approval(&self, worker: &Worker) -> Result<(), Stop> {
        let (step, tools) = (self.inputs.step(), &worker.context.tools);
        let approval = async |tool: &str, command: &Option<Text>| {
            let Some(command) = command else { return Ok(None) };
            let prepared = tools.prepare_script(self.script(command, false)).await;
            let mut prepared = prepared.map_err(|refused| Stop::Failed(refused.output))?;
            if !step.isolate {
                worker.guard_unkept(&mut prepared).await;
            }
            let needed = prepared.approval;
            Ok::<_, Stop>(needed.map(|own| Approval { tool: tool.to_owned(), ..own }))
        };
        let needed = match (approval(RUN, &step.run).await?, approval(CHECK, &step.check).await?) {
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
            Stage::Answered(answer) if answer.choice == Choice::Deny => {
                Stop::failed(text::paragraphs(["the operator denied its commands", &answer.text]))
            }
            _ => Stop::Ask(Ask::Approval(needed)),
        })
    }

    /// Tries `run`, and then any `check`, until both have passed or no try is left.
    pub async fn run(&self, worker: &mut Worker, command: &str) -> Result<Text, Stop> {
        let step = self.inputs.step();
        loop {
            worker.start_over().await?;
            let tries = &worker.progress.tries;
            let is_last = tries.failures.len() >= step.tries() || tries.is_vouched_for;
            match (&tries.latest[..], &step.check) {
                ([.., last], _) if last.is_error && is_last => {
                    return Err(self.failure(worker, tries.latest.len() > 1, &last.output));
                }
                ([ran], Some(check)) if !ran.is_error => {
                    self.attempt(worker, check, Some(ran.output.clone())).await?;
                }
                ([ran], None) | ([ran, ToolResult { is_error: false, .. }], _) if !ran.is_error => {
                    let output = ran.output.clone();
                    if worker.merge().await? {
                        return Ok(output);
                    }
                }
                _ => {
                    worker.drop_failed_try().await?;
                    self.attempt(worker, command, None).await?;
                }
            }
        }
    }

    /// Whether `result` has passed the check. One that has failed is not checked again.
    pub async fn passes(&self, worker: &mut Worker, result: &Text) -> Result<bool, Stop> {
        let Some(check) = &self.inputs.step().check else { return Ok(true) };
        if worker.progress.tries.latest.is_empty() {
            self.attempt(worker, check, Some(result.clone())).await?;
        }
        Ok(worker.progress.tries.latest.iter().all(|own| !own.is_error))
    }

    /// What tells causes apart is at the end of a check's output, so that comes first.
    pub fn failure(&self, worker: &Worker, is_check: bool, output: &str) -> Stop {
        const LAST_LINES: usize = 12;
        let tries = worker.progress.tries.failures.len();
        let tries = if tries > 1 { format!(" {tries} times") } else { String::new() };
        if !is_check {
            let what = text::one_line(self.inputs.step().run.as_deref().unwrap_or_default(), 60);
            return Stop::failed(format!("`{what}` failed{tries}: {}", output.trim_end()));
        }
        let mut lines: Vec<_> =
            output.lines().rev().filter(|line| !line.trim().is_empty()).take(LAST_LINES).collect();
        lines.reverse();
        Stop::failed(format!("its check failed{tries}: {}", text::abridge(&lines.join("\n"), 4000)))
    }

    /// One try, whose result it records. With a result to check, it is the check.
    async fn attempt(
        &self,
        worker: &mut Worker,
        command: &str,
        checked: Option<Text>,
    ) -> Result<(), Stop> {
        let (tool, is_check) = (if checked.is_some() { CHECK } else { RUN }, checked.is_some());
        let may_repeat = is_check || self.inputs.step().idempotent;
        let (mut result, took) = match worker.progress.tries.stage.clone() {
            Stage::Begun { tool, action, .. } if !may_repeat && tool == RUN => {
                return Err(Stop::Ask(Ask::UnknownOutcome { tool, action }));
            }
            Stage::Answered(answer) if answer.choice == Choice::Done => {
                (ToolResult::ok(answer.text), Duration::ZERO)
            }
            _ => {
                self.require_approval(worker).await?;
                let mut waits = AFTER_A_LOSS.into_iter();
                loop {
                    let ended = self.start(worker, tool, command, checked.clone()).await?;
                    match waits.next().filter(|_| ended.0.is_lost) {
                        None => break ended,
                        Some(wait) if may_repeat => tokio::time::sleep(wait).await,
                        Some(_) => {
                            return Err(Stop::Ask(Ask::UnknownOutcome {
                                tool: tool.into(),
                                action: command.into(),
                            }));
                        }
                    }
                }
            }
        };
        if let Some(schema) = self.schema.filter(|_| !is_check && !result.is_error) {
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
        worker.record(Kind::ToolCompleted { tool: tool.into(), result, duration_ms, shown: None });
        Ok(())
    }

    async fn start(
        &self,
        worker: &mut Worker,
        tool: &str,
        command: &str,
        checked: Option<Text>,
    ) -> Result<(ToolResult, Duration), Stop> {
        let (context, mut script) =
            (worker.context.clone(), self.script(command, checked.is_some()));
        let (archive, shelf, (version, files)) = (
            context.archive.clone(),
            worker.shelf.clone().unwrap_or_default(),
            self.inputs.files(),
        );
        let result_to_check = checked.clone();
        let writes = !files.is_empty() || checked.is_some();
        let lay_out = move || {
            let inputs = archive.lay_out(
                &shelf,
                &version,
                files.iter().map(|(name, text)| (&**name, &**text)),
            )?;
            Ok::<_, std::io::Error>((
                inputs,
                checked.map(|result| archive.lend(&shelf, &result)).transpose()?,
            ))
        };
        let (inputs, output) = if writes { blocking(lay_out).await } else { lay_out() }
            .map_err(|error| Stop::failed(format!("cannot write its inputs: {error}")))?;
        let paths = [("INPUTS", &*inputs)]
            .into_iter()
            .chain(output.as_deref().map(|path| ("OUTPUT", path)));
        (script.variables, script.isolation) = (self.inputs.variables(), worker.isolation());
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
            && worker.progress.tries.stage == Stage::New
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
                worker.carry_out(tool, prepared).await?
            }
            Err(refused) => refused,
        };
        Ok((result, began.elapsed()))
    }
}

impl Worker {
    /// An isolated `run` is tried again on the project as it is, or its changes would land twice.
    async fn drop_failed_try(&mut self) -> Result<(), Stop> {
        if self.lease.is_none()
            || self.progress.tries.untold.is_none()
            || self.progress.tries.stage != Stage::New
        {
            return Ok(());
        }
        // After a crash, the try that is dropped must be known to have failed.
        self.pass(Gate::Action).await;
        if let Some(lease) = &mut self.lease {
            let unready = |error| Stop::failed(format!("cannot make its copy anew: {error}"));
            lease.start_over().await.map_err(unready)?;
        }
        Ok(())
    }
}

/// Each has been held against the rules alone, as a quote left open in one could hide the other.
fn both(mut run: Approval, check: &Approval) -> Approval {
    run.action = format!("{}\n# Its check:\n{}", run.action.trim_end(), check.action).into();
    run.grant = format!("run and check {:?}", [&run.grant, &check.grant]);
    let (own, more) = (&mut run.wider.similar, &check.wider.similar);
    if own.is_empty() || more.is_empty() {
        own.clear();
    } else {
        own.extend(more.iter().filter(|rule| !own.contains(rule)).cloned().collect::<Vec<_>>());
    }
    run
}
