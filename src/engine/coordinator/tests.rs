//! Short cases of faults that the simulation has found.

use super::*;
use crate::engine::worker::Stop;
use crate::protocol::{Ask, Limit, Live, Question};
use crate::testing::{History, spec};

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

/// The plan `p`, of two steps that can run side by side.
fn with_plan() -> History {
    let mut history = History::default();
    let steps = "{goal: g, steps: [{id: a, description: d}, {id: b, description: d}]}";
    history.start_plan("p", spec(steps));
    history
}

fn resume() -> Input<Settings> {
    order(Action::Control("p".parse().unwrap(), Control::Resume))
}

fn spawned(effects: Effects) -> Vec<WorkerId> {
    let worker = |effect| if let Effect::Spawn(id, ..) = effect { Some(id) } else { None };
    effects.into_iter().filter_map(worker).collect()
}

#[test]
fn an_engine_sleeps_while_it_writes_its_last_checkpoint() {
    let begin = order(Action::NewConversation(AgentName::default()));
    let effects: Effects =
        started(State::default()).handle(NOW, [console(), begin, Input::Detached(0)]);
    assert!(matches!(effects[..], [.., Effect::Checkpoint(_), Effect::WakeAt(None)]));
}

#[test]
fn a_console_is_welcomed_before_anything_is_streamed_to_it() {
    let mut coordinator = started(with_plan().state);
    let worker = spawned(coordinator.handle(NOW, [resume()])).remove(0);
    let streamed = Input::Report(worker, Report::Live(Live::Text("so".into())));
    let synced = Input::Synced { seq: coordinator.state.seq, log_bytes: 0 };
    let effects = coordinator.handle(NOW, [console(), streamed, synced]).into_iter();
    let message = |effect| if let Effect::Send(_, sent) = effect { Some(sent) } else { None };
    let sent: Vec<_> = effects.filter_map(message).collect();
    assert!(matches!(sent[..], [ToClient::Welcome, ToClient::State(_), ToClient::Live(..)]));
}

fn answer(question: &Question, typed: &str) -> Input<Settings> {
    order(Action::Answer(question.id.clone(), question.ask.read_answer(typed).unwrap()))
}

#[test]
fn a_plan_stays_paused_until_its_last_limit_is_answered() {
    let mut coordinator = started(with_plan().state);
    let workers = spawned(coordinator.handle(NOW, [console(), resume()]));
    for (worker, limit) in workers.into_iter().zip([Limit::RepeatedCall, Limit::Quota]) {
        let stop = Stop::Ask(Ask::Limit { limit, reason: "enough".into() });
        coordinator.handle(NOW, [Input::Report(worker, Report::Ended(Err(stop)))]);
    }
    let questions = coordinator.state.questions.clone();
    let mut allow = |at| spawned(coordinator.handle(NOW, [answer(&questions[at], "allow")])).len();
    assert_eq!([allow(0), allow(1)], [0, 2]);
}
