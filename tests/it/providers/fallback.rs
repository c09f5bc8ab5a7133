//! The model that answers while another is down or out of quota.

use super::{assert_has, configured, output, read, run_plan, step_error};
use crate::support::{Model, Project, Reply};

fn with_spare(main: &Model, spare: &Model) -> Project {
    let yaml = "models:
  standard: {model: main, api_base: URL, fallback: spare}
  spare: {model: second, api_base: SPARE, fallback: standard}";
    configured(main, &yaml.replace("SPARE", &spare.url()))
}

#[test]
fn the_fallback_answers_and_the_first_model_is_left_alone_for_a_while() {
    let limited = Reply::error(429, "Slow down");
    for (trouble, tries) in [
        (Reply::error(402, "No credit"), 1),
        (Reply::error(529, "Overloaded"), 1),
        (limited.clone().header("retry-after", "600"), 1),
        (limited, 3),
        (Reply::text("partial").cut(), 2),
    ] {
        let (main, spare) =
            (Model::replies([trouble]), Model::replies([read("a.txt"), Reply::text("done")]));
        let project = with_spare(&main, &spare);
        project.run(&["plan", "run", "plan.yaml"]).success().stderr_has("second stands in");
        assert_eq!((main.requests().len(), spare.requests().len()), (tries, 2));
        let calls = project.events().into_iter().filter(|event| event["kind"] == "llm_called");
        assert_eq!(calls.map(|call| call["model"].clone()).collect::<Vec<_>>(), ["second"; 2]);
    }
}

#[test]
fn a_refused_request_goes_to_no_fallback() {
    let (main, spare) = (Model::replies([Reply::error(400, "No")]), Model::always("done"));
    run_plan(&with_spare(&main, &spare)).exits(1);
    assert!(spare.requests().is_empty());
}

#[test]
fn when_both_are_down_the_one_that_may_come_back_is_waited_for() {
    let busy = || {
        Model::replies([Reply::error(503, "Busy"), Reply::error(503, "Busy"), Reply::text("back")])
    };
    let broke = Model::replies([Reply::error(402, "No credit")]);
    assert_eq!(output(&run_plan(&with_spare(&busy(), &broke)).success()), "back");
    assert_eq!(output(&run_plan(&with_spare(&broke, &busy())).success()), "back");
    run_plan(&with_spare(&broke, &broke)).exits(3).stdout_has("Its fallback failed too");
}

#[test]
fn a_bare_name_is_on_the_same_server_and_a_flag_keeps_the_fallback() {
    let model = Model::start(|request| match request.model() {
        "main" => Reply::error(402, "No credit"),
        name => Reply::text(name),
    });
    let bare =
        configured(&model, "models: {standard: {model: main, api_base: URL, fallback: other}}");
    assert_eq!(output(&run_plan(&bare).success()), "other");
    let mut flagged = with_spare(&model, &model);
    flagged.flags.extend(["--model".into(), "standard".into()]);
    assert_eq!(output(&run_plan(&flagged).success()), "second");
}

#[test]
fn a_fallback_that_cannot_be_used_is_named_before_any_work() {
    let model = Model::always("unused");
    let project =
        configured(&model, "models: {standard: {model: m, api_base: URL, fallback: groq/m}}");
    run_plan(&project).exits(2).stderr_has("the fallback of m").stderr_has("GROQ_API_KEY");
}

#[test]
fn both_failures_are_told() {
    let main = Model::replies([Reply::error(500, "It broke")]);
    let spare = Model::replies([Reply::error(401, "Who are you?")]);
    let project = with_spare(&main, &spare);
    project.config(&(project.read("reyn.yaml") + "\nlimits: {llm: {max_retries: 0}}"));
    let error = step_error(&run_plan(&project).exits(1));
    assert_has(&error, "It broke");
    assert_has(&error, "Who are you?");
}

#[test]
fn a_name_with_its_makers_stays_on_the_same_server() {
    for (own, other) in
        [("Qwen/big", "Qwen/small"), ("openai/big", "openai/small"), ("big", "Qwen/small")]
    {
        let model = Model::start(|request| match request.model() {
            name if name.ends_with("big") => Reply::error(402, "No credit"),
            name => Reply::text(name),
        });
        let yaml =
            format!("models: {{standard: {{model: {own}, api_base: URL, fallback: {other}}}}}");
        assert_eq!(output(&run_plan(&configured(&model, &yaml)).success()), other);
    }
}

#[test]
fn the_record_says_once_who_stands_in_and_which_file_that_one_does_not_take() {
    let main = Model::replies([read("a.gif"), Reply::error(402, "No credit")]);
    let spare = Model::always("done");
    let project = with_spare(&main, &spare);
    project.config(&project.read("reyn.yaml").replace("fallback: standard", "media: []"));
    project.write("a.gif", b"GIF89a\x01\0\x01\0\0\0\0;").write("b.heic", "");
    let goal = format!("See {}", project.path("b.heic").display());
    let steps =
        "[{id: a, description: a, tools: [read_file]}, {id: b, description: b, depends_on: [a]}]";
    run_plan(project.write("plan.yaml", format!("goal: {goal}\nsteps: {steps}"))).success();
    let notices = project.events_of("notice");
    let count =
        |words| notices.iter().filter(|it| it["text"].as_str().unwrap().contains(words)).count();
    assert_eq!([count("second stands in"), count("a.gif")], [1, 1], "{notices:?}");
    assert!(spare.requests()[0].contains("b.heic is not attached"));
}

#[test]
fn a_dollar_limit_names_a_fallback_that_has_no_price() {
    let yaml = "limits: {day_dollars: 1}
models: {standard: {model: m, api_base: URL, price: {input: 1, output: 1}, fallback: backup}}";
    configured(&Model::always("no"), yaml)
        .run(&["plan", "list"])
        .stderr_has("does not count backup while");
}

/// The first model is out of credit, and `second` is the entry of its fallback, which has `third`.
fn asking_about_an_image(blind: &Model, second: &str, third: &Model) -> (Model, Project) {
    let main = Model::replies([Reply::error(402, "No credit")]);
    let yaml = format!(
        "models:
  standard: {{model: main, api_base: URL, fallback: blind}}
  blind: {{model: second, api_base: {}, {second}}}
  seeing: {{model: third, api_base: {}}}",
        blind.url(),
        third.url()
    );
    let project = configured(&main, &yaml);
    project.write("dot.png", b"\x89PNG\r\n\x1a\n");
    project.write("plan.yaml", "goal: See @dot.png\nsteps: [{id: a, description: Describe it}]");
    (main, project)
}

#[test]
fn a_fallback_that_does_not_take_an_attached_file_is_passed_over() {
    let (blind, seeing) = (Model::always("a guess"), Model::always("a dot"));
    let (_main, project) = asking_about_an_image(&blind, "media: [], fallback: seeing", &seeing);
    let run = project.run(&["plan", "run", "plan.yaml"]).success().stdout_has("a dot");
    run.stderr_has("second is passed over").stderr_has("does not take images");
    assert_has(&seeing.requests()[0].body.to_string(), "iVBORw0KGg");

    let (_main, project) = asking_about_an_image(&blind, "media: []", &seeing);
    let run = project.run(&["plan", "run", "plan.yaml"]).stderr_has("dot.png is not sent");
    assert_eq!((run.stdout.as_str(), blind.requests().len()), ("", 0));
}

#[test]
fn a_fallback_that_refuses_an_attached_file_is_not_asked_without_it() {
    for refusal in ["image input is not supported", "Could not process image"] {
        let blind = Model::replies([Reply::error(400, refusal), Reply::text("a guess")]);
        let seeing = Model::always("a dot");
        let (_main, project) = asking_about_an_image(&blind, "fallback: seeing", &seeing);
        project.run(&["plan", "run", "plan.yaml"]).success().stdout_has("a dot");
        assert_eq!(blind.requests().len(), 1);
        assert_has(&seeing.requests()[0].body.to_string(), "iVBORw0KGg");
    }
}
