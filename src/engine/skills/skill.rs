//! One skill: reading its `SKILL.md`, and what a run of it is given.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use reyn_core::plan::expression::Template;
use reyn_core::plan::{Graph, InvalidPlan, keys, params, references, spelling};
use reyn_host::config::{self, ConfigError, parse_front_matter, split_front_matter};
use reyn_protocol::{
    BuiltInTool, Param, PlanSpec, Refusal, StepId, StepKeys, StepSpec, Text, Work, limits, text,
};

const DESCRIPTION_CHARS: usize = 2048;
const LISTED_FILES: usize = 50;

#[derive(Debug, Clone, PartialEq)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub positive: Vec<String>,
    pub negative: Vec<String>,
    pub tools: Vec<String>,
    /// Empty for a skill of one phase.
    pub steps: Vec<StepSpec>,
    /// Of its steps. Each has a default.
    pub params: BTreeMap<String, Option<Param>>,
    pub body: Text,
    /// Absent for a built-in skill.
    pub folder: Option<PathBuf>,
    /// False where `disable-model-invocation` keeps it from the router and `run_skill`.
    pub for_models: bool,
}

/// Other clients add keys of their own, so unknown ones pass in silence.
#[derive(Default, Deserialize)]
#[serde(default)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    when_to_use: Option<String>,
    disable_model_invocation: bool,
    routing: Routing,
    tools: Option<Vec<String>>,
    steps: Vec<StepKeys>,
    params: BTreeMap<String, Option<Param>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Routing {
    examples: Examples,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Examples {
    positive: Vec<String>,
    negative: Vec<String>,
}

impl Skill {
    /// `default_tools` serve a skill of one phase that lists none.
    pub(super) fn parse(
        source: &str,
        path: &Path,
        default_tools: &[String],
    ) -> Result<Self, ConfigError> {
        let file = path.to_string_lossy();
        let fault = |message: &str| ConfigError(format!("{file}: {message}"));
        let (yaml, body) = split_front_matter(source).map_err(fault)?;
        let yaml = yaml
            .ok_or_else(|| fault("it must start with a description between two \"---\" lines"))?;
        let mut node = parse_front_matter(yaml, &file)?;
        if let Some(keys) = node.entries_mut() {
            // As in `routing: auto`, which is another client's key.
            keys.retain(|key, value| key != "routing" || value.text().is_none());
            // Others have a `params` of their own, which no step reads.
            let reads_params = keys.contains_key("steps")
                && ["params.", "params[", "PARAM_"].iter().any(|it| yaml.contains(it));
            keys.retain(|key, _| reads_params || !key.eq_ignore_ascii_case("params"));
        }
        let front: FrontMatter = node.read(&mut Vec::new())?;

        let description =
            [front.description, front.when_to_use].map(Option::unwrap_or_default).join(" ");
        let description = text::one_line(&description, DESCRIPTION_CHARS);
        if description.is_empty() {
            return Err(fault("it has no description; add one that says when to use it"));
        }
        let folder_name =
            path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let name = front.name.filter(|name| !name.trim().is_empty()).unwrap_or(folder_name.into());
        let tools = match front.tools {
            Some(listed) => tool_names(&listed),
            None if front.steps.is_empty() => default_tools.to_vec(),
            None => Vec::new(),
        };
        let in_steps =
            |error: InvalidPlan| node.get(&["steps"]).unwrap_or(&node).error("steps", error);
        let steps = StepKeys::resolve_all(front.steps).map_err(|error| in_steps(error.into()))?;
        let mut phases = PlanSpec { goal: Text::default(), params: front.params, steps };
        spelling::restore(&mut phases, || config::values_as_written(yaml))
            .map_err(|mistake| node.nearest(&mistake.path()).error("", mistake))?;
        let skill = Self {
            name: canonical_name(&name),
            description,
            positive: front.routing.examples.positive,
            negative: front.routing.examples.negative,
            tools,
            steps: phases.steps,
            params: phases.params,
            body: body.into(),
            folder: None,
            for_models: !front.disable_model_invocation,
        };
        let plan = skill.plan("");
        if let Some(name) = params::missing(&plan, |_| false).first() {
            let advice = format!("{name} needs a default; a skill gets its request as $ARGUMENTS");
            return Err(node.get(&["params"]).unwrap_or(&node).error("params", advice));
        }
        Graph::new(&plan).map_err(in_steps)?;
        keys::check(&plan).map_err(|mistake| node.nearest(&mistake.path()).error("", mistake))?;
        Ok(skill)
    }

    pub fn check_open_to_models(&self) -> Result<(), Refusal> {
        let refusal =
            || Refusal::denied(format!("skill {} can only be started by the user", self.name));
        self.for_models.then_some(()).ok_or_else(refusal)
    }

    /// A valid plan whose goal is `input`. It holds none of the body, so a re-run reads that anew.
    pub fn plan(&self, input: &str) -> PlanSpec {
        let task = format!("Carry out the skill {}", self.name);
        let goal = if input.trim().is_empty() { &task } else { input };
        let mut steps = self.steps.clone();
        if steps.is_empty() {
            steps.push(StepSpec::new(StepId::numbered(1), task.as_str()));
        }
        let room = limits::RESULT_BYTES / steps.len();
        // What is filled in here must not be read as an expression there.
        let has_params = !self.params.is_empty();
        for step in &mut steps {
            let is_template = has_params || step.for_each.is_some();
            let escape = if is_template { Template::escape } else { references::escape };
            step.description = fill_in(&step.description, goal, room, escape).into();
            if let Work::Model(work) = &mut step.work
                && work.tools.is_empty()
            {
                work.tools.clone_from(&self.tools);
            }
        }
        let goal = if has_params { Template::escape(goal) } else { goal.to_owned() };
        PlanSpec { goal: goal.into(), params: self.params.clone(), steps }
    }

    /// The body with `$ARGUMENTS` filled in, and where its bundled files are.
    pub fn instructions(&self, input: &str) -> String {
        let Some(folder) = &self.folder else {
            return fill_in(&self.body, input, limits::RESULT_BYTES, str::to_owned);
        };
        let body = self.body.replace("${CLAUDE_SKILL_DIR}", &folder.to_string_lossy());
        let mut instructions = fill_in(&body, input, limits::RESULT_BYTES, str::to_owned);
        let files = self.bundled_files();
        if !files.is_empty() {
            let _ = write!(
                instructions,
                "\n\nThis skill's own files are in {}. Put that folder before these paths:\n- {}",
                folder.display(),
                files.join("\n- ")
            );
        }
        instructions
    }

    /// The first files in its folder besides `SKILL.md`, relative to it. Blocks.
    pub fn bundled_files(&self) -> Vec<String> {
        let Some(folder) = &self.folder else { return Vec::new() };
        config::walk(folder, true, |entry| entry.file_name() != "node_modules")
            .parents(false)
            .max_depth(Some(4))
            .sort_by_file_name(Ord::cmp)
            .build()
            .flatten()
            .filter(|entry| entry.path().is_file())
            .filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.display().to_string()))
            .filter(|path| !path.eq_ignore_ascii_case("SKILL.md"))
            .take(LISTED_FILES)
            .collect()
    }
}

/// One lower-case word, so that `Ahrefs Automation` can be typed after `/skill`.
pub fn canonical_name(name: &str) -> String {
    text::composed(&text::one_line(name, 128)).to_lowercase().replace(' ', "-")
}

/// Splits `Read, Bash(git add:*)` into names, and gives ours for those that other clients use.
fn tool_names(listed: &[String]) -> Vec<String> {
    let mut tools = Vec::new();
    let listed = listed.join(",");
    let outside_brackets = listed.split(['(', ')']).step_by(2);
    let names = outside_brackets.flat_map(|part| part.split([',', ' ']));
    for name in names.filter(|name| !name.is_empty()) {
        let name = match name {
            "Read" => BuiltInTool::ReadFile.name(),
            "LS" => BuiltInTool::ListDir.name(),
            "Glob" => BuiltInTool::Glob.name(),
            "Grep" => BuiltInTool::Grep.name(),
            "Write" => BuiltInTool::WriteFile.name(),
            "Edit" => BuiltInTool::EditFile.name(),
            "Bash" => BuiltInTool::Shell.name(),
            "WebSearch" => BuiltInTool::WebSearch.name(),
            "WebFetch" => BuiltInTool::WebFetch.name(),
            // One that only other clients have, such as `Task`.
            name if name.starts_with(char::is_uppercase) => continue,
            name => name,
        };
        if tools.iter().all(|tool| tool != name) {
            tools.push(name.to_owned());
        }
    }
    tools
}

/// Replaces `$ARGUMENTS` with `input`, and `$ARGUMENTS[0]` with its first word. Past `room` bytes
/// it points to the goal, which holds the input too.
fn fill_in(template: &str, input: &str, room: usize, escape: fn(&str) -> String) -> String {
    let mut parts = template.split("$ARGUMENTS");
    let mut filled = parts.next().unwrap_or_default().to_owned();
    let words = std::cell::LazyCell::new(|| {
        shell_words::split(input)
            .unwrap_or_else(|_| input.split_whitespace().map(String::from).collect())
    });
    for part in parts {
        let indexed = part.strip_prefix('[').and_then(|part| part.split_once(']'));
        let (value, rest) = match indexed.map(|(index, rest)| (index.parse::<usize>(), rest)) {
            Some((Ok(index), rest)) => (words.get(index).map_or("", String::as_str), rest),
            _ => (input, part),
        };
        filled += if filled.len() + value.len() > room {
            "(see the goal)".to_owned()
        } else {
            escape(value)
        }
        .as_str();
        filled += rest;
    }
    filled
}
