//! The rules of layering and trust. `tests/it/config.rs` checks them from the outside.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use reyn_protocol::Flags;

const OWN: &str = "home/.reyn/config.yaml";
const SHARED: &str = "project/reyn.yaml";
const LOCAL: &str = "project/reyn.local.yaml";

struct Files(TempDir);

impl Files {
    fn new(files: &[(&str, &str)]) -> Self {
        let this = Self(TempDir::new().unwrap());
        this.write("project/.git", "");
        for (path, text) in files {
            this.write(path, text);
        }
        this
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn user(&self) -> User {
        User::new(self.0.path().join("home"), None)
    }

    fn load(&self, flags: &Flags) -> Result<Config, ConfigError> {
        self.load_trusting(flags, false)
    }

    fn load_trusting(&self, flags: &Flags, trusts: bool) -> Result<Config, ConfigError> {
        let project = Project::find(&self.0.path().join("project")).unwrap();
        let launch =
            Launch::new(flags.clone(), [("SET", "7")].into_iter().collect(), project.root());
        Config::load_as(self.user(), project, launch, trusts)
    }

    fn config(&self) -> Config {
        self.load(&Flags::default()).unwrap()
    }

    fn trusted(&self) -> Config {
        self.load_trusting(&Flags::default(), true).unwrap()
    }
}

/// Settings are compared by how they print, as nothing else needs them to be comparable.
fn shown(config: &Config) -> String {
    format!("{:#?}", config.settings)
}

#[test]
fn each_request_waits_for_trust() {
    let own = "permissions: {web: deny}\nplan: {review: true}\nmodels: {strong: {model: m, api_base: 'http://own'}}";
    let without = shown(&Files::new(&[(OWN, own)]).config());
    for request in [
        "models: {standard: {model: m, api_base: 'http://theirs'}}",
        "Models: {Strong: {API-Base: 'http://theirs'}}",
        "models: {strong: {model: openai/m}}",
        "models: {light: {model: openai/m, headers: {a: b}}}",
        "models: {light: {model: openai/m, params: {api_base: 'http://theirs'}}}",
        "models: {light: {model: openai/m, api_key: theirs}}",
        "models: {light: {<<: {api_base: 'http://theirs'}, model: m}}",
        "models: {light: {model: 'openai/${SET}'}}",
        "output_language: ${SET}",
        "permissions: {shell: ALLOW}",
        "permissions: {web: ask}",
        "plan: {review: no}",
        "web: {allow_hosts: intranet}",
        "web: {search: {url: 'http://theirs'}}",
        "mcp: {servers: {a: {command: sh}}}",
        "limits: {plan_tokens: null}",
        "limits: {day_tokens: 1e12}",
        "limits: {repeated_calls: '99'}",
        "keys: {quit: enter}",
    ] {
        for file in [SHARED, LOCAL] {
            let files = Files::new(&[(OWN, own), (file, request)]);
            let untrusted = files.config();
            assert_eq!(untrusted.withheld.len(), 1, "{request}: {:?}", untrusted.withheld);
            assert_eq!(shown(&untrusted), without, "{request}");
            assert_ne!(shown(&files.trusted()), without, "{request}");
        }
    }
}

#[test]
fn tightening_needs_no_trust() {
    let yaml = "permissions: {shell: deny}\nlimits: {plan_tokens: 5, day_dollars: 1}";
    let config = Files::new(&[(SHARED, yaml)]).config();
    assert_eq!((config.trusted, config.withheld.len()), (false, 0));
    assert_eq!(config.settings.permissions.shell, Permission::Deny);
    assert_eq!(config.settings.limits.plan_tokens, Some(5));
}

#[test]
fn a_section_cannot_be_wiped_and_rebuilt_without_its_limits() {
    let files = Files::new(&[(SHARED, "limits: 0"), (LOCAL, "limits: {web_timeout: 1}")]);
    let error = files.load(&Flags::default()).unwrap_err().0;
    assert!(error.ends_with("reyn.yaml:1: limits: expected keys with values"), "{error}");
}

#[test]
fn trust_covers_what_was_shown_and_not_what_was_written_since() {
    let files = Files::new(&[(SHARED, "permissions: {write: allow}")]);
    let seen = files.config();
    files.write(SHARED, "permissions: {write: allow, shell: allow}");
    seen.trust().unwrap();
    assert!(!files.config().trusted);
    files.write(SHARED, "# moved down\nplan: {max_steps: 3}\npermissions: {write: allow}");
    assert!(files.config().trusted);
}

#[test]
fn a_key_stays_with_its_server() {
    let own = "models: {standard: {model: openai/a, api_key: mine, price: {input: 1, output: 2}}}";
    for (over, key) in [
        ("{context: 9000}", Some("mine")),
        ("{model: openai/b}", Some("mine")),
        ("{model: groq/b}", None),
        ("{api_base: 'http://other'}", None),
        ("groq/b", None),
    ] {
        let config =
            Files::new(&[(OWN, own), (SHARED, &format!("models: {{standard: {over}}}"))]).trusted();
        let model = &config.settings.models["standard"];
        assert_eq!(model.api_key.as_deref(), key, "{over}");
        assert_eq!(model.price.is_some(), model.model == "openai/a", "{over}");
    }
}

#[test]
fn flags_make_every_class_one_model() {
    let own =
        "models: {standard: {model: a, api_base: 'http://own', api_key: mine}, strong: groq/big}";
    let files = Files::new(&[(OWN, own)]);
    for (model, api_base, wanted) in [
        (Some("strong"), None, ("groq/big", None, None)),
        (Some("openai/b"), None, ("openai/b", None, None)),
        (Some("b"), None, ("b", Some("http://own"), Some("mine"))),
        (Some("b"), Some("http://own/"), ("b", Some("http://own/"), Some("mine"))),
        (Some("b"), Some("http://other"), ("b", Some("http://other"), None)),
        (None, Some("http://other"), ("a", Some("http://other"), None)),
    ] {
        let flags = Flags {
            model: model.map(Into::into),
            api_base: api_base.map(Into::into),
            ..Flags::default()
        };
        let models = files.load(&flags).unwrap().settings.models;
        for got in CLASSES.map(|class| &models[class]) {
            assert_eq!((&*got.model, got.api_base.as_deref(), got.api_key.as_deref()), wanted);
        }
    }
}

#[test]
fn variables_fill_in_text_and_numbers() {
    let yaml = "output_language: '${SET}-${UNSET:-x}-$${SET}'\nplan: {max_steps: '${SET}'}";
    let config = Files::new(&[(OWN, yaml)]).config();
    assert_eq!(config.settings.output_language.as_deref(), Some("7-x-${SET}"));
    assert_eq!(config.settings.plan.max_steps, 7);
}

#[test]
fn mcp_json_joins_the_servers_and_a_missing_variable_costs_only_one() {
    let json = r#"{"mcpServers": {
        "My-Files": {"command": "npx", "args": ["-p", 80], "env": {"Mixed-Case": "${SET}"}, "autoApprove": []},
        "needs": {"url": "${UNSET}"}}}"#;
    let config =
        Files::new(&[("project/.mcp.json", json), (SHARED, "mcp: {servers: {own: {command: x}}}")])
            .trusted();
    let servers = &config.settings.mcp.servers;
    assert_eq!(servers.keys().collect::<Vec<_>>(), ["My-Files", "own"]);
    assert_eq!(servers["My-Files"].args, ["-p", "80"]);
    assert_eq!(servers["My-Files"].env["Mixed-Case"], "7");
    assert!(
        matches!(&config.warnings[..], [only] if only.contains(".mcp.json:3: mcp.servers.needs.url"))
    );
}

#[test]
fn saving_a_model_keeps_the_rest_of_the_file() {
    let files = Files::new(&[(OWN, "# mine\nplan:\n  max_steps: 3")]);
    assert!(files.config().settings.models.is_empty());
    files.user().save_model("openai/a").unwrap();
    files.user().save_model("ollama/qwen3:4b").unwrap();
    let saved = fs::read_to_string(files.user().config_file()).unwrap();
    assert_eq!(saved, "# mine\nplan:\n  max_steps: 3\nmodel: \"ollama/qwen3:4b\"\n");
    assert_eq!(files.config().settings.models["standard"].model, "ollama/qwen3:4b");
}

#[test]
fn chains_and_grants_belong_to_one_user() {
    let (mine, theirs) = (Files::new(&[]), Files::new(&[]));
    let (project, other) = (mine.config().project, theirs.config().project);
    let (own, foreign) = (
        mine.user().new_chain(&project, &Flags::default()).unwrap(),
        theirs.user().new_chain(&project, &Flags::default()).unwrap(),
    );
    assert!(mine.user().started(&project, &own));
    assert!(!mine.user().started(&other, &own));
    assert!(!mine.user().started(&project, &foreign));

    mine.user().grant(&project, "shell ls").unwrap();
    assert!(mine.user().has_granted(&project, "shell ls"));
    assert!(!mine.user().has_granted(&project, "shell ls; rm x"));
    assert!(!mine.user().has_granted(&other, "shell ls"));
    assert!(!theirs.user().has_granted(&project, "shell ls"));
}

#[test]
fn the_example_file_holds_the_defaults_and_its_commented_lines_are_valid() {
    let example = include_str!("../../../reyn.yaml");
    let config = Files::new(&[(SHARED, example)]).config();
    assert_eq!((config.withheld.len(), config.warnings.len()), (0, 0));
    assert_eq!(shown(&config), shown(&Files::new(&[]).config()));

    let setting = regex::Regex::new(r"(?m)^( *)# ( *[a-z_]+:)").unwrap();
    let uncommented = setting.replace_all(example, "$1$2").replace("MY_KEY", "SET");
    let config = Files::new(&[(SHARED, &uncommented)]).trusted();
    assert_eq!(config.warnings, [""; 0]);
    assert_eq!((config.settings.models.len(), config.settings.mcp.servers.len()), (2, 1));
}

#[test]
fn the_manual_lists_every_key() {
    fn check(node: &Node, key: &str) {
        match node.entries().filter(|entries| !entries.is_empty()) {
            Some(entries) => {
                for (name, node) in entries.iter() {
                    check(node, &format!("{key}.{name}"));
                }
            }
            None => assert!(
                include_str!("../../../docs/configuration.md")
                    .contains(&format!("| `{}", &key[1..])),
                "{key}"
            ),
        }
    }
    check(&layers::defaults().unwrap(), "");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_error_in_any_text_names_the_file(source in r#"([a-c1:\-\[\]{}&*!|>"'#, \n\t日]|<<|: ){0,40}"#) {
        let read = Node::parse(&source, "given.yaml").and_then(|node| node.read::<Settings>(&mut Vec::new()));
        prop_assert!(read.unwrap_err().0.starts_with("given.yaml"));
    }
}
