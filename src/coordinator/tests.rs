//! Short cases of faults that the simulation has found.

use super::*;
use crate::job::{ChildWork, Stop};
use reyn_core::testing::{History, spec};
use reyn_protocol::{AgentName, Ask, ConversationId, Limit, Live, PlanHeader, Question, Waiter};

struct Settings(ChainSettings);

impl AsRef<ChainSettings> for Settings {
    fn as_ref(&self) -> &ChainSettings {
        &self.0
    }
}

type Effects = Vec<Effect<Settings>>;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn started(state: State) -> Coordinator<Settings> {
    Coordinator::new(state, BTreeMap::new(), 0, OwnerLifetime::new(true), (NOW, 0))
}

fn console() -> Input<Settings> {
    Input::Attached { client: 0, role: ClientRole::Console, idle: Duration::ZERO }
}

/// It may wake the chain `p`.
fn order(action: OrderAction) -> Input<Settings> {
    let settings = ChainSettings {
        max_parallel_steps: 4,
        chain_timeout_seconds: 60.0,
        ..ChainSettings::default()
    };
    let contexts = [("p".parse().unwrap(), Arc::new(Settings(settings)))].into();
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
    order(OrderAction::Control("p".parse().unwrap(), PlanControl::Resume))
}

fn spawned(effects: Effects) -> Vec<WorkerId> {
    let worker = |effect| if let Effect::Spawn(id, ..) = effect { Some(id) } else { None };
    effects.into_iter().filter_map(worker).collect()
}

#[test]
fn an_engine_sleeps_while_it_writes_its_last_checkpoint() {
    let begin = order(OrderAction::NewConversation(AgentName::default()));
    let effects: Effects =
        started(State::default()).handle(NOW, [console(), begin, Input::Detached(0)]);
    assert!(matches!(effects[..], [.., Effect::Checkpoint(_), Effect::WakeAt(None)]));
}

#[test]
fn a_console_is_welcomed_before_anything_is_streamed_to_it() {
    let mut coordinator = started(with_plan().state);
    let worker = spawned(coordinator.handle(NOW, [resume()])).remove(0);
    let streamed = Input::Report(worker, WorkerReport::Live(Live::Text("so".into())));
    let synced = Input::Synced { seq: coordinator.state.seq, log_bytes: 0 };
    let effects = coordinator.handle(NOW, [console(), streamed, synced]).into_iter();
    let message = |effect| if let Effect::Send(_, sent) = effect { Some(sent) } else { None };
    let sent: Vec<_> = effects.filter_map(message).collect();
    assert!(matches!(sent[..], [ToClient::Welcome, ToClient::State(_), ToClient::Live(..)]));
}

fn answer(question: &Question, typed: &str) -> Input<Settings> {
    order(OrderAction::Answer(question.id.clone(), question.ask.read_answer(typed).unwrap()))
}

#[test]
fn a_plan_stays_paused_until_its_last_limit_is_answered() {
    let mut coordinator = started(with_plan().state);
    let workers = spawned(coordinator.handle(NOW, [console(), resume()]));
    for (worker, limit) in workers.into_iter().zip([Limit::RepeatedCall, Limit::Quota]) {
        let stop = Stop::Ask(Ask::Limit { limit, reason: "enough".into() });
        coordinator.handle(NOW, [Input::Report(worker, WorkerReport::Ended(Err(stop)))]);
    }
    let questions = coordinator.state.questions.clone();
    let mut allow = |at| spawned(coordinator.handle(NOW, [answer(&questions[at], "allow")])).len();
    assert_eq!([allow(0), allow(1)], [0, 2]);
}

/// The plan `p` has failed, and its conversation has been removed.
fn without_conversation(mut history: History) -> (Coordinator<Settings>, ConversationId) {
    let id = history.state.current_id(&AgentName::default());
    history.on_plan("p", EventKind::PlanFailed { error: "no".into() });
    let mut coordinator = started(history.state);
    coordinator.handle(NOW, [console(), order(OrderAction::RemoveConversation(id.to_string()))]);
    assert!(!coordinator.state.conversations.contains_key(&id));
    (coordinator, id)
}

#[test]
fn a_skill_does_not_bring_a_removed_conversation_back() {
    let (mut coordinator, removed) = without_conversation(with_plan());
    let worker = spawned(coordinator.handle(NOW, [resume()])).remove(0);
    let parent = &coordinator.state.plans["p"];
    let (id, conversation_id) = ("skill".parse().unwrap(), Some(removed.clone()));
    let header = PlanHeader { id, conversation_id, ..parent.header.clone() };
    let plan = Box::new(Plan::new(header, (**parent.spec()).clone()).unwrap());
    let start = WorkerReport::Start(ChildWork::Plan { plan, replaces: None });
    coordinator.handle(NOW, [Input::Report(worker, start)]);
    assert!(!coordinator.state.conversations.contains_key(&removed));
}

#[test]
fn a_discarding_answer_does_not_bring_a_removed_conversation_back() {
    let mut history = with_plan();
    let (question_id, root) = ("q".parse().unwrap(), "p".parse().unwrap());
    let ask = Ask::Review { outline: "g".into() };
    history.on_plan("p", EventKind::QuestionAsked { question_id, root, ask });
    let (mut coordinator, removed) = without_conversation(history);
    coordinator.handle(NOW, [answer(&coordinator.state.questions[0], "discard")]);
    assert!(!coordinator.state.conversations.contains_key(&removed));
}

#[test]
fn a_replay_tells_a_step_of_a_reopened_plan_whose_folder_has_gone() {
    let mut history = with_plan();
    history.start_plan("skill", spec("{goal: g, steps: [{id: a, description: d}]}"));
    history.run_step("skill", 0, "first");
    history.deliver("skill");
    let mut replayed = history.state.clone();
    replayed.plans.remove("skill");
    history.updates.clear();

    let (steps, job) = (vec!["a".parse().unwrap()], history.plan("p").job(0));
    history.on_step("skill", 0, reyn_core::testing::cleared(steps));
    let parent = Some(Waiter { job: job.clone(), slot: 0 });
    history.on_plan("skill", EventKind::PlanResumed { revive: false, parent });
    history.on_plan("skill", EventKind::PlanAborted { reason: "unwanted".into() });
    for update in &history.updates {
        if let ToClient::Event(event) = update {
            replayed.apply(event);
        }
    }
    assert_eq!(replayed.tape(&job), history.state.tape(&job));
    assert_eq!(replayed.unfinished, history.state.unfinished);
}

#[test]
fn a_replay_does_not_bring_back_a_plan_that_an_answer_discarded() {
    let mut history = with_plan();
    let plan = history.plan("p").clone();
    history.on_plan("p", EventKind::PlanAborted { reason: "unwanted".into() });
    // A crash has spared its folder, and a replay reads the plan of each event.
    history.state.insert_plan(plan);
    let answer = Ask::Review { outline: "g".into() }.read_answer("discard").unwrap();
    history.on_plan("p", EventKind::QuestionAnswered { question_id: "q".parse().unwrap(), answer });
    assert!(history.state.plans.is_empty());
}

#[test]
fn a_clock_that_is_set_back_delays_neither_a_checkpoint_nor_the_end() {
    let (mut coordinator, second) = (started(with_plan().state), Duration::from_secs(1));
    coordinator.handle(NOW, []);
    let earlier = NOW - 3600 * second;
    coordinator.handle(earlier, []);
    coordinator.handle(earlier + second, []);
    assert!(coordinator.checkpoints.is_under_way());
    coordinator.handle(earlier + 11 * second, []);
    assert_eq!(coordinator.closing, Some(Farewell::Left));
}
