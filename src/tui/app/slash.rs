//! Carries out slash commands. None of them reaches a model.

use super::App;
use crate::input::KeyAction;
use crate::overlay::{dialogs, rerun};
use crate::panes::Summary;
use crate::{Host, Listing, reports};
use reyn_core::plan::{Graph, Lanes, params};
use reyn_protocol::slash::{self, Invocation, SlashFlags, Verb};
use reyn_protocol::{
    ChangeOwner, Command, PlanSpec, Refusal, Rerun, RerunScope, Role, RoutingMode,
};

impl App {
    pub(super) fn run_slash(&mut self, line: &str) -> Result<(), Refusal> {
        let (line, SlashFlags { items, params }) = slash::flags(line)?;
        let undoing = slash::without_undo(&line);
        let Invocation { verb, first, second } = slash::parse(undoing.as_ref().unwrap_or(&line))?;
        let whose = ChangeOwner::typed(first, second, items.clone());
        let (agent, word) = (self.scene.agent.clone(), first.unwrap_or_default().to_owned());
        let to = self.scene.addressee();
        let again = |steps: &str, scope| {
            Command::Rerun {
                plan: word.clone(),
                steps: steps.split_whitespace().map(str::to_owned).collect(),
                items: items.clone(),
                rerun: Rerun::Clear(scope),
            }
            .undoing_if(undoing.is_some())
        };
        let mut act_on = |action| {
            self.with_plan(&word, (second, items.clone()), move |app, target| {
                app.act_on(action, target);
            });
        };
        match (verb, second) {
            (Verb::PlanShow, _) => act_on(KeyAction::Inspect),
            (Verb::PlanEdit, _) => act_on(KeyAction::Edit),
            (Verb::PlanOutput, _) => act_on(KeyAction::ReplaceOutput),
            (Verb::PlanCopy, _) => act_on(KeyAction::Copy),
            (Verb::PlanList, _) => self.note(Role::Agent, reports::plans(&self.scene)),
            (Verb::PlanNew, _) => {
                self.request(Command::Send { to, text: word.into(), mode: RoutingMode::Plan });
            }
            (Verb::PlanRun, _) => self.with_plan_file(word, |app, spec| {
                let missing =
                    params::missing(&spec, |name| params.iter().any(|(own, _)| own == name));
                if missing.is_empty() {
                    return app.request(Command::RunPlan { to, spec, params });
                }
                app.overlay = Some(rerun::parameters(to, &spec, &missing, params));
            }),
            (Verb::PlanCheck, _) => self.with_plan_file(word, |app, spec| app.show_outline(&spec)),
            (Verb::PlanRevise, file) => {
                self.revise_plan(&word, file.unwrap_or_default().to_owned(), params);
            }
            (Verb::PlanPause, _) => self.request(Command::Pause { plan: word }),
            (Verb::PlanResume, None) => self.request(Command::Resume { plan: word }),
            (Verb::PlanResume, Some(step)) => self.request(again(step, RerunScope::From)),
            (Verb::PlanRetry, steps) => {
                self.request(again(steps.unwrap_or_default(), RerunScope::Only));
            }
            (Verb::PlanTell, words) => {
                self.tell(&word, items, words.unwrap_or_default().to_owned());
            }
            (Verb::PlanDiscard, step) => {
                let discard = Command::Discard { plan: word, step: step.map(str::to_owned), items };
                self.request(discard.undoing_if(undoing.is_some()));
            }
            (Verb::PlanSave, file) => self.save_plan(&word, file.unwrap_or_default().to_owned()),
            (Verb::PlanPrune, _) => {
                self.request(Command::Prune(slash::prune(&word).unwrap_or_default()));
            }
            (Verb::Diff, _) => self.show_diff(whose),
            (Verb::Undo, _) => self.preview_undo(whose, None),
            (Verb::Redo, _) => self.request(Command::Redo),
            (Verb::Inbox, _) => self.open_inbox(),
            (Verb::Status, _) => self.summary = Some(Summary::new(self.seen.clone(), &self.scene)),
            (Verb::Stop, _) => self.stop_engine(),
            (Verb::Skills, _) => self.list("Skills", "None.", move |host| host.skills(&agent)),
            (Verb::Skill, text) => {
                let text = text.unwrap_or_default().into();
                self.request(Command::Send { to, text, mode: RoutingMode::Skill(word) });
            }
            (Verb::Agents, _) => self.list("Agents", "None.", |host| host.agents()),
            (Verb::Attach, _) => self.attach(self.host.agent(&word)?),
            (Verb::Memory, _) => {
                self.list("Memory", "Nothing is remembered yet.", move |host| host.memory(&agent));
            }
            (Verb::Model, _) if word.is_empty() => self.pick_model(),
            (Verb::Model, _) => self.choose_model(&word, false),
            (Verb::Auto, _) => self.set_auto(&word)?,
            (Verb::Mcp, _) => self.submit(Command::ListServers, |app, receipt| {
                if let Some(receipt) = app.or_complain(receipt) {
                    app.note(Role::Agent, reports::servers(receipt.servers));
                }
            }),
            (Verb::Cost, _) => self.note(Role::Agent, reports::cost(&self.scene)),
            (Verb::Search, _) => self.search(&word),
            (Verb::Copy, _) => self.pick_copy(),
            (Verb::Export, _) => self.export(first),
            (Verb::Mouse, _) => self.toggle_mouse(),
            (Verb::Compact, _) => {
                self.request(Command::Send { to, text: "".into(), mode: RoutingMode::Compact });
            }
            (Verb::Clear, _) => self.begin_conversation(),
            (Verb::Resume, _) => self.find_conversation(&word)?,
            (Verb::Help, _) => self.overlay = Some(dialogs::help(&self.scene.keymap)),
            (Verb::Quit, _) => self.quit(),
        }
        Ok(())
    }

    fn show_outline(&mut self, spec: &PlanSpec) {
        let outline = Graph::new(spec).map(|graph| Lanes::new(&graph).outline(spec));
        self.note(Role::Agent, format!("````\n{}\n````", outline.unwrap_or_default()));
    }

    fn list(
        &self,
        title: &'static str,
        none: &'static str,
        read: impl FnOnce(&dyn Host) -> Listing + Send + 'static,
    ) {
        self.read(read, move |app, Listing { items, problems }| {
            app.note(Role::Agent, reports::list(title, none, &items));
            for problem in problems {
                app.note(Role::Error, problem);
            }
        });
    }

    /// The first of `words` names a step only if it is the whole id of one.
    fn tell(&mut self, prefix: &str, items: Vec<String>, words: String) {
        self.with_plan(prefix, (None, Vec::new()), move |app, target| {
            let graph = app.scene.state.plans[&target.plan].graph();
            let (step, text) = match slash::next_word(&words) {
                (step, text) if graph.position(step).is_some() => (Some(step.to_owned()), text),
                _ => (None, words.as_str()),
            };
            app.request(Command::Tell {
                plan: target.plan.to_string(),
                step,
                items,
                text: text.into(),
            });
        });
    }

    fn with_plan_file(
        &self,
        file: String,
        then: impl FnOnce(&mut Self, PlanSpec) + Send + 'static,
    ) {
        self.read(
            move |host| host.read_plan(&file),
            |app, spec| {
                if let Some((spec, warnings)) = app.or_complain(spec) {
                    for warning in warnings {
                        app.note(Role::Status, format!("warning: {warning}"));
                    }
                    then(app, spec);
                }
            },
        );
    }

    fn revise_plan(&mut self, prefix: &str, file: String, typed: Vec<(String, String)>) {
        self.with_plan(prefix, (None, Vec::new()), |app, target| {
            app.with_plan_file(file, move |app, spec| {
                let preview = app
                    .scene
                    .state
                    .plans
                    .get(&target.plan)
                    .map(|plan| rerun::revision(plan, spec, typed));
                app.overlay = preview.and_then(|preview| app.or_complain(preview));
            });
        });
    }

    fn save_plan(&mut self, prefix: &str, file: String) {
        self.with_plan(prefix, (None, Vec::new()), |app, target| {
            let spec = app.scene.state.plans[&target.plan].spec_to_save();
            app.write(file, move |host, file| host.save_plan(file, &spec));
        });
    }

    fn export(&mut self, file: Option<&str>) {
        let stamp = self
            .scene
            .now
            .to_zoned_datetime(self.scene.zone.clone())
            .strftime("%Y%m%d-%H%M%S")
            .to_string();
        let file = file.map_or_else(|| format!("chat-{stamp}.md"), str::to_owned);
        let conversation = self.scene.conversation();
        self.write(file, move |host, file| {
            let entries = host.chat(&conversation, 0..u64::MAX, usize::MAX)?;
            host.create_file(file, &reports::export(&conversation.agent, &entries))
        });
    }

    fn write(
        &self,
        file: String,
        write: impl FnOnce(&dyn Host, &str) -> Result<(), Refusal> + Send + 'static,
    ) {
        self.read(
            move |host| write(host, &file).map(|()| file),
            |app, written| {
                if let Some(file) = app.or_complain(written) {
                    app.note(Role::Status, format!("Saved {file}"));
                }
            },
        );
    }
}
