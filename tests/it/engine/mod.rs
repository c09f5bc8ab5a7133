//! Work that outlives its command or console, in an engine that any number of clients share.

mod background;
mod chains;
mod consoles;
mod notify;
mod owners;
mod refusals;
mod saving;
mod settings;
mod signals;
mod soak;
mod turns;
mod unattended;

use serde_json::{Value, json};

use crate::support::plans::{output, step};
use crate::support::{Gate, Model, Project, Reply, wait_until};

const ALLOW_SHELL: &str = "permissions: {shell: allow}\n";

/// A step whose name starts with `held` waits for the gate. One with the shell appends its name and
/// `$WHO` to the file `who`.
fn model(gate: &Gate) -> Model {
    let gate = gate.clone();
    Model::start(move |request| {
        let name = step(request);
        let reply = match (request.tools().contains(&"shell"), request.tool_results().pop()) {
            (true, None) => {
                Reply::tool("shell", &json!({"command": format!("echo {name} $WHO >> who")}))
            }
            (true, Some(result)) if result.starts_with("Error") => Reply::text(result),
            _ => output(request),
        };
        if name.starts_with("held") { reply.after(&gate) } else { reply }
    })
}

impl Project {
    /// Gives the plan's id.
    #[track_caller]
    fn detach(&self, steps: &str, flags: &[&str]) -> String {
        let command = [flags, &["plan", "run", "plan.json", "--detach", "--json"]].concat();
        let printed = self.plan(steps).run(&command).success().json();
        assert_eq!(printed.len(), 1);
        printed[0]["plan_id"].as_str().unwrap().to_owned()
    }

    fn status_of(&self, plan: &str) -> Value {
        self.run(&["plan", "show", plan, "--json"]).success().json().remove(0)["status"].take()
    }

    #[track_caller]
    fn wait_for_status(&self, plan: &str, status: &str) {
        wait_until(status, || self.status_of(plan) == status);
    }

    fn questions(&self) -> Vec<Value> {
        self.run(&["inbox", "--json"]).success().json()
    }

    /// The id of the first, once there is one.
    #[track_caller]
    fn wait_for_question(&self) -> String {
        crate::support::wait_for("a question", || {
            Some(self.questions().first()?["id"].as_str()?.to_owned())
        })
    }
}
