//! The second phase: who handles a task or a fresh lookup?

use serde::Deserialize;
use serde_json::json;

use super::menu::{RouteMenu, RouteTarget, RouterAction};
use super::prompt::Prompt;
use super::{ModelCaller, Routed, Router, RoutingRequest, schema};
use reyn_protocol::{BuiltInTool, Decision, Intent, Purpose, SkillRun, text};

const MATCH: Prompt = Prompt {
    name: "match",
    purpose: Purpose::Match,
    file: include_str!("../assets/prompts/match.md"),
};
const MESSAGE_BYTES: usize = 2000;

#[derive(Deserialize)]
struct Choice {
    steps: Option<i64>,
    #[serde(rename = "use")]
    labels: Vec<String>,
    /// Whether the request makes sense only with the messages before it.
    #[serde(default)]
    follow_up: bool,
}

impl<C: ModelCaller> Router<'_, C> {
    pub(super) async fn dispatch(
        &mut self,
        mut decision: Decision,
        lists_steps: bool,
    ) -> Routed<Decision, C> {
        let request = self.request;
        let (targets, follow_up) = self.choose(decision.intent, lists_steps).await?;
        let mut peers = 0;
        let mut background = request.with_referents(follow_up);
        for target in targets {
            match target {
                RouteTarget::Skill(skill) => {
                    let input = request.user_message.clone();
                    decision.skills_to_run.push(SkillRun { skill, input });
                }
                RouteTarget::Agent(_) => peers += 1,
                RouteTarget::Way(RouterAction::Plan) => {
                    decision.plan = Some(self.plan(None).await?);
                }
                RouteTarget::Way(RouterAction::RevisePlan) => {
                    let Some(last) = &request.last_plan else { continue };
                    decision.plan = Some(self.plan(Some(&last.spec)).await?);
                    decision.replaces = Some(last.id.clone());
                    background = request.with_referents(false).revising(&last.background);
                }
                RouteTarget::Way(RouterAction::WebResearch) => decision.web_research = true,
                RouteTarget::Way(RouterAction::Reply) | RouteTarget::Tool(_) => {}
            }
        }
        if peers > 0 {
            (decision.reply_text, decision.messages_to_agents) = self.delegate(peers).await?;
            background = request.for_peers(follow_up);
        }
        if !decision.is_direct() {
            decision.background = background;
        }
        Ok(decision)
    }

    /// A small model often picks a plan for what it has just counted as one step. It is then asked
    /// again without that option.
    async fn choose(
        &mut self,
        intent: Intent,
        lists_steps: bool,
    ) -> Routed<(Vec<RouteTarget>, bool), C> {
        // No number, as a small model tells one from several far better than two from three.
        let hint = if lists_steps { "It lists several steps.\n" } else { "" };
        let (mut targets, mut choice) = self.choose_from(intent, hint, true).await?;
        if !lists_steps
            && choice.steps == Some(1)
            && targets == [RouteTarget::Way(RouterAction::Plan)]
        {
            (targets, choice) = self.choose_from(intent, hint, false).await?;
        }
        Ok((targets, choice.follow_up))
    }

    async fn choose_from(
        &mut self,
        intent: Intent,
        hint: &str,
        may_plan: bool,
    ) -> Routed<(Vec<RouteTarget>, Choice), C> {
        let (message, earlier) = (self.request.message(MESSAGE_BYTES), self.request.earlier());
        let menu = menu(self.request, &message, intent, may_plan);
        let question = format!("{menu}{earlier}{hint}Request: {message}");
        // `work` is never read. Naming it first helps a small model to choose.
        let fields = [
            ("steps", json!({"type": "integer"})),
            ("work", schema::string()),
            ("use", menu.schema(1)),
        ];
        let follow_up = (!earlier.is_empty()).then(|| ("follow_up", json!({"type": "boolean"})));
        let schema = schema::object(fields.into_iter().chain(follow_up));
        let check = |choice: Choice| match menu.pick(&choice.labels)? {
            targets if targets.is_empty() => Err("choose at least one option".to_owned()),
            targets => Ok((targets, choice)),
        };
        self.ask(&MATCH, &question, schema, check).await
    }
}

/// In order of preference.
fn menu(request: &RoutingRequest, message: &str, intent: Intent, may_plan: bool) -> RouteMenu {
    let mut menu =
        RouteMenu::new(|target| if matches!(target, RouteTarget::Way(_)) { 1 } else { usize::MAX });
    let mut skills = request.available_skills.shortlist(message, RouteMenu::room(request));
    // A catalogue that fits whole then reads the same for every message, and stays cached.
    skills.sort_by(|a, b| a.name.cmp(&b.name));
    for skill in &skills {
        menu.add_skill(skill, message);
    }
    menu.add_agents(request, message);

    let mut offer = |way, about: &str| menu.add(RouteTarget::Way(way), about.to_owned());
    if may_plan {
        offer(
            RouterAction::Plan,
            "three or more steps, a stated number of steps, or long research",
        );
    }
    if let Some(last) = &request.last_plan {
        let goal = text::one_line(&last.spec.goal, 80);
        offer(
            RouterAction::RevisePlan,
            &format!("merge, split, add or drop steps of the plan \"{goal}\""),
        );
    }
    let can_search = request.available_tools.iter().any(|tool| tool.name == BuiltInTool::WebSearch);
    if intent == Intent::FreshLookup && can_search {
        offer(RouterAction::WebResearch, "look up current facts");
    }
    offer(RouterAction::Reply, "read or write a file, or any other small request");
    menu
}
