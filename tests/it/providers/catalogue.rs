//! Context sizes and prices from a catalogue.

use std::net::TcpListener;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{assert_has, configured, first, run_plan};
use crate::support::project::CATALOGUE;
use crate::support::{Model, Project, Reply, wait_until};

fn million_in() -> Model {
    Model::replies([Reply::text("fine").usage(1_000_000, 0)])
}

fn models_dev(dollars: f64) -> Value {
    let model = json!({"cost": {"input": dollars, "output": 9}, "limit": {"context": 77_000}});
    json!({"acme": {"models": {"m": model, "broken": {"cost": "free", "limit": {"context": -1}}}}})
}

fn listed_at(model: &Model, url: &str, more: &str) -> Project {
    let yaml = format!(
        "catalogue: {{url: {url}}}\nmodels: {{standard: {{model: m, api_base: URL{more}}}}}"
    );
    configured(model, &yaml)
}

fn dollars(project: &Project) -> Value {
    first(&run_plan(project).success(), "llm_called")["dollars"].clone()
}

/// Runs `project` until its copy of the catalogue gives this price.
fn wait_for_price(project: &Project, price: f64) {
    wait_until("the catalogue's price", || dollars(project) == price);
}

#[test]
fn either_format_gives_the_context_and_the_price_for_a_prompt_of_that_size() {
    let mut tiered = models_dev(1.0);
    tiered["acme"]["models"]["m"]["cost"]["tiers"] =
        json!([{"tier": {"size": 272_000}, "input": 2, "output": 9}]);
    let litellm = json!({"m": {
        "litellm_provider": "openai", "max_input_tokens": 77_000,
        "input_cost_per_token": 1e-6, "output_cost_per_token": 9e-6,
        "input_cost_per_token_above_200k_tokens": 2e-6, "output_cost_per_token_above_200k_tokens": 9e-6,
    }});
    for document in [tiered, litellm] {
        let model = million_in();
        model.serve("/v1/api.json", document);
        let project = listed_at(&model, "URL/api.json", "");
        wait_for_price(&project, 2.0);
        project.run(&["doctor"]).stdout_has("fitted to 77000 tokens");
    }
}

#[test]
fn the_copy_serves_offline_and_is_renewed_after_a_day_and_settings_win() {
    let (model, shelf) = (million_in(), Model::always("unused"));
    shelf.serve("/v1/api.json", models_dev(3.0));
    let url = format!("{}/api.json", shelf.url());
    let project = listed_at(&model, &url, "");
    wait_for_price(&project, 3.0);

    shelf.serve("/v1/api.json", models_dev(4.0));
    let asked = shelf.connections();
    assert_eq!((dollars(&project), shelf.connections()), (json!(3.0), asked));
    let make_old = || {
        for file in project.home.join(CATALOGUE).parent().unwrap().read_dir().unwrap() {
            let file = std::fs::File::open(file.unwrap().path()).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_hours(25)).unwrap();
        }
    };
    make_old();
    wait_for_price(&project, 4.0);

    make_old();
    shelf.serve("/v1/api.json", json!("Not a catalogue"));
    assert_eq!([dollars(&project), dollars(&project)], [4.0, 4.0]);
    drop(shelf);
    assert_eq!(dollars(&project), 4.0);

    let own = ", price: {input: 0.5, output: 1}, context: 9000";
    project.config(&listed_at(&model, &url, own).read("reyn.yaml"));
    assert_eq!(dollars(&project), 0.5);
    project.run(&["doctor"]).stdout_has("fitted to 9000 tokens");
}

#[test]
fn a_catalogue_that_never_answers_holds_up_no_work() {
    let (model, silent) = (million_in(), TcpListener::bind("127.0.0.1:0").unwrap());
    let project = listed_at(&model, &format!("http://{}", silent.local_addr().unwrap()), "");
    assert_eq!(dollars(&project), Value::Null);
}

#[test]
fn the_public_one_prices_a_hosted_model_but_none_on_this_machine_and_null_turns_it_off() {
    let model = million_in();
    for (base, catalogue, expected) in [
        ("http://hosted.invalid/v1", "{}", json!(3.0)),
        ("http://hosted.invalid/v1", "{url: null}", Value::Null),
        (&model.url(), "{}", Value::Null),
    ] {
        let project = configured(&model, &format!("model: openai/m\ncatalogue: {catalogue}"))
            .with_env("OPENAI_API_KEY", "key")
            .with_env("OPENAI_BASE_URL", base)
            .with_env("HTTP_PROXY", model.address().to_string());
        let facts = json!({"prices": {"0": {"input": 3, "output": 9}}});
        project.write_home(
            CATALOGUE,
            json!({"models": {"openai/m": facts}, "providers": {}}).to_string(),
        );
        assert_eq!(dollars(&project), expected, "{base} {catalogue}");
    }
}

#[test]
fn a_project_needs_trust_to_name_a_catalogue() {
    let project = Project::bare();
    project.config("catalogue: {url: 'http://127.0.0.1:1/api.json'}");
    assert_has(&project.run(&["plan", "list"]).success().stderr, "catalogue.url");
}

#[test]
fn the_reasoning_setting_wins_over_the_catalogue() {
    let (model, mut listed) = (million_in(), models_dev(1.0));
    listed["acme"]["models"]["m"]["reasoning"] = false.into();
    model.serve("/listed", listed);
    let url = format!("http://{}/listed", model.address());
    let project = listed_at(&model, &url, ", reasoning: high");
    wait_for_price(&project, 1.0);
    run_plan(&project).success();
    assert_eq!(model.requests().pop().unwrap().body["reasoning_effort"], "high");
}
