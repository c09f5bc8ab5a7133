//! Events: the log's records, and the only way that state changes.
//!
//! A crash can end the log after any event, so each one leaves a state that the engine can go on
//! from. Their JSON form is stored and public: add kinds and optional fields, and change none.

use super::subject::Subject;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    AgentName, Answer, Ask, Background, ChainId, ConversationId, Decision, FileVersion, Fullness,
    Item, Message, ModelReply, OpenedPrompt, Phase, PlanHeader, PlanId, ProcessGroup, Purpose,
    QuestionId, Repeat, Revision, RoutingMode, Seq, StepEdit, StepId, Text, ToldMessage,
    ToolResult, Usage, Waiter,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub seq: Seq,
    pub ts: Timestamp,
    #[serde(flatten)]
    pub kind: EventKind,
    #[serde(flatten)]
    pub subject: Subject,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum EventKind {
    /// Opens a turn, whose id is this event's `seq`.
    UserMessageReceived {
        text: Text,
        mode: RoutingMode,
    },
    /// The operator's message joins a turn that is using tools.
    UserMessageJoined {
        text: Text,
    },
    /// Opens a turn of the agent `to`, whose answer goes to `reply_to`.
    AgentMessageSent {
        to: AgentName,
        text: Text,
        reply_to: Waiter,
        root: ChainId,
        hops: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        to_conversation_id: Option<ConversationId>,
        #[serde(default, skip_serializing_if = "Background::is_empty")]
        background: Background,
    },
    TurnStarted,
    RoutingDecided(Box<Decision>),
    MemoryChanged {
        summary: String,
    },
    /// The turn has let go of its worker until its delegates answer or it is started again.
    TurnSuspended,
    /// A turn's or plan's answer. Unless `interim`, it ends the turn.
    AgentMessage {
        text: Text,
        meta: MessageMeta,
        interim: bool,
    },
    /// The turn ends with no message of its own, having started plans.
    TurnCompleted,
    TurnFailed {
        error: Text,
    },
    TurnStopped {
        reason: Text,
    },
    /// Every delegate of the job that has not answered counts as failed.
    ChainTimeout {
        error: Text,
    },
    HistorySummarised {
        summary: Text,
        through: Seq,
    },
    /// The event's conversation is new, and becomes the agent's current one.
    HistoryCleared,
    ConversationResumed,
    ConversationRemoved,

    PromptOpened(Box<OpenedPrompt>),
    ModelTold(Box<ToldMessage>),
    /// These take the place of every message after the opening.
    PromptCompacted {
        messages: Vec<Message>,
        tokens_before: u64,
        fullness: Fullness,
        /// The files that the model has seen, since a conversation is read only from here on.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        versions: Vec<FileVersion>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exposure: Option<std::sync::Arc<super::ExposureRecord>>,
        /// They only leave out memories, of which one has been changed or forgotten.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        forgets: bool,
    },
    LlmCalled {
        purpose: Purpose,
        #[serde(flatten)]
        reply: Box<ModelReply>,
    },
    /// With `side_effects`, this is the intent record: on disk before the tool acts.
    ToolStarted {
        tool: String,
        action: Text,
        side_effects: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        process: Option<ProcessGroup>,
    },
    ToolCompleted {
        tool: String,
        #[serde(flatten)]
        result: ToolResult,
        duration_ms: u64,
        /// What the model reads in place of a long `output`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        shown: Option<Text>,
    },
    ToolOutcomeUnknown {
        tool: String,
        action: Text,
    },
    /// An isolated unit's work did not land, as others have changed the same lines of these files.
    MergeConflicted {
        files: Text,
    },
    QuestionAsked {
        question_id: QuestionId,
        root: ChainId,
        ask: Ask,
    },
    QuestionAnswered {
        question_id: QuestionId,
        #[serde(flatten)]
        answer: Answer,
    },

    PlanStarted {
        goal: Text,
        steps: usize,
        header: Box<PlanHeader>,
    },
    /// The unit is in the phase `working`.
    PlanStepStarted,
    PlanStepAdvanced {
        phase: Phase,
    },
    /// The step's items. Those that it had keep their results, if they were `given` the same.
    PlanStepListed {
        items: Vec<Item>,
        count: usize,
        given: String,
        /// How many run before the operator is asked.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trial: Option<usize>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        repeats: Vec<Repeat>,
    },
    /// These items of the step run again, as others have changed the files that they name.
    PlanItemsOutdated {
        items: Vec<Item>,
    },
    /// The operator has taken back the changes to files of the step, or of some of its items.
    PlanStepUndone(UndoneUnits),
    PlanStepRedone(UndoneUnits),
    PlanStepSkipped,
    /// The step has let go of its worker, and keeps its recorded calls.
    PlanStepSuspended,
    PlanStepCompleted {
        /// Empty in a replay, which changes no result.
        output: Text,
        duration_ms: u64,
        memo_replay: bool,
        /// What the step cost, or in a replay what was saved.
        usage: Usage,
        /// No other step is left.
        last: bool,
        /// No status line is posted.
        quiet: bool,
    },
    PlanStepFailed {
        error: Text,
    },
    PlanStepDiscarded,
    /// `steps` run again. `edit`, `output` or `told` applies to the event's own step.
    PlanStepsCleared {
        steps: Vec<StepId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        edit: Option<StepEdit>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Text>,
        /// The operator's words. The new attempt starts with the calls of the old one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        told: Option<Text>,
        #[serde(flatten)]
        narrowed: Narrowed,
    },
    /// `steps` are new or changed, and run. `held` keep their results if their inputs come out equal.
    PlanRevised {
        #[serde(flatten)]
        revision: Box<Revision>,
        steps: Vec<StepId>,
        held: Vec<StepId>,
        removed: Vec<StepId>,
        review: bool,
        /// The chain of the message that asked for it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<ChainId>,
    },
    /// The operator's words, for the next model call of each of `steps`. The failed ones go on.
    PlanTold {
        steps: Vec<StepId>,
        text: Text,
        /// Only these, of the one step.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        items: Vec<Item>,
    },
    PlanPaused,
    /// The process that ran the plan has ended.
    PlanInterrupted,
    /// With `revive`, failed steps go on from their recorded calls.
    PlanResumed {
        revive: bool,
        /// The step that waits for the result again, having been resumed itself.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<Waiter>,
    },
    /// The result went to the job that waits for it, not to the chat.
    PlanResultReturned {
        text: Text,
    },
    /// The step's own plan had failed, and the operator has resumed that to its end. This is its answer.
    PlanResultAdopted {
        child: PlanId,
        text: Text,
    },
    PlanCompleted {
        usage: Usage,
    },
    PlanFailed {
        error: Text,
    },
    PlanAborted {
        reason: Text,
    },
    PlanPruned,
    /// The operator took back changes to files. `text` names the work and the files.
    ChangesUndone {
        text: Text,
    },
    ChangesRedone {
        text: Text,
    },
    /// Something that the operator should read, such as a skill that was skipped.
    Notice {
        text: Text,
    },
}

/// What a re-run leaves of steps that have items.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Narrowed {
    /// Of the event's own step, only these run again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
    /// These make their lists again, and keep the items that are still in them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub relisted: Vec<StepId>,
    /// Those first undo the items that they do not keep.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undoes: bool,
    /// The files and folders that such an undo leaves as they are.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub kept_files: Box<[String]>,
}

/// Of one step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UndoneUnits {
    /// The step itself, and not only some of its items.
    pub whole: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MessageMeta {
    /// The plan whose answer this is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_id: Option<PlanId>,
    /// The peer agent that wrote this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<AgentName>,
    /// A plan's answer as people read it, where that differs from its text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shown: Option<Text>,
}
