//! Short cases of faults that the simulation has found.

use super::*;

struct Settings(Terms);

impl AsRef<Terms> for Settings {
    fn as_ref(&self) -> &Terms {
        &self.0
    }
}

type Effects = Vec<Effect<Settings>>;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn started(state: State) -> Coordinator<Settings> {
    Coordinator::new(state, BTreeMap::new(), 0, Tenure::new(true), (NOW, 0))
}

fn console() -> Input<Settings> {
    Input::Attached { client: 0, role: Role::Console, idle: Duration::ZERO }
}

/// It may wake the chain `p`.
fn order(action: Action) -> Input<Settings> {
    let terms = Terms { max_parallel_steps: 4, chain_timeout_seconds: 60.0, ..Terms::default() };
    let contexts = [("p".parse().unwrap(), Arc::new(Settings(terms)))].into();
    Input::Order(0, 0, Ok(Order { action, contexts, note: String::new() }))
}

#[test]
fn an_engine_sleeps_while_it_writes_its_last_checkpoint() {
    let begin = order(Action::NewConversation(AgentName::default()));
    let effects: Effects =
        started(State::default()).handle(NOW, [console(), begin, Input::Detached(0)]);
    assert!(matches!(effects[..], [.., Effect::Checkpoint(_), Effect::WakeAt(None)]));
}
