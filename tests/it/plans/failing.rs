//! When a `run` or a `check` has failed, and what is kept of it.

use serde_json::{Value, json};

use crate::support::system::has;
use crate::support::{Model, Project, Run};

const SETTINGS: &str = "permissions: {shell: allow}\nrunners: {box: {launcher: [env]}}";

fn project() -> Project {
    Project::new(&Model::always("no"))
}

fn run(project: &Project, steps: &Value, flags: &[&str]) -> Run {
    project.steps(&format!("steps: {steps}")).config(SETTINGS).run_steps(flags)
}

/// How each script ends as a step of its own: its output, or its error.
fn outcomes(scripts: &[&str], runner: &str) -> Vec<Result<String, String>> {
    let step = |(at, script)| json!({"id": format!("s{at}"), "run": script, "runner": runner, "allow_failure": true});
    let steps: Value = scripts.iter().enumerate().map(step).collect();
    let events = run(&project(), &steps, &["--json"]).success().json();
    let outcome = |at| {
        let own = events.iter().filter(|event| event["step_id"] == format!("s{at}"));
        let mut endings = own.filter_map(|event| match event["kind"].as_str()? {
            "plan_step_completed" => Some(Ok(event["output"].as_str()?.to_owned())),
            "plan_step_failed" => Some(Err(event["error"].as_str()?.to_owned())),
            _ => None,
        });
        endings.next().unwrap()
    };
    (0..scripts.len()).map(outcome).collect()
}

#[test]
fn any_line_or_command_of_a_pipeline_that_fails_ends_the_run_and_is_named() {
    let cases = [
        ("false | tail -5", "false"),
        ("cd missing", "cd missing"),
        ("true; false", "false"),
        ("! true", "! true"),
        ("! echo a | grep -q a", "! echo a | grep -q a"),
        ("! sh -c 'echo F; exit 1' | grep -q F", "sh -c 'echo F; exit 1'"),
        ("cd missing && true", "cd missing"),
        ("(cd missing; echo went_$((2))) && true", "cd missing"),
        ("clean() { cd missing; echo went_$((2)); }\nclean && true", "cd missing"),
        ("true && { false; echo went_$((2)); } | cat && true", "false"),
        ("clean() { false; echo went_$((2)); }\nclean || exit 1", "false"),
        ("clean() { cd missing; echo went_$((2)); }\nif clean; then :; fi", "cd missing"),
        ("(cd missing; echo went_$((2))) && true || false", "cd missing"),
        ("for f in a b; do test $f = b; done && true", "test $f = b"),
        ("test -f out && grep -q ok out; echo checked", "test -f out"),
        ("! nosuchgrep old", "nosuchgrep old"),
        ("! grep -q old missing", "grep -q old missing"),
        ("! grep -q old missing || { echo found; exit 1; }", "grep -q old missing"),
        ("! cat missing | grep -q old", "cat missing"),
        ("diff <(./missing) <(./missing)", "./missing"),
        ("while read a; do :; done < <(cat missing)", "cat missing"),
        ("cat <(false | cat) | cat", "false"),
        ("x=`false | cat`", "false"),
        ("x=$(false)$(true)", "false"),
        ("export x=$(false)", "false"),
        ("f() { local x=$(false); echo went_$((2)); }; f", "false"),
        ("echo went_$((2)) \"$(missing)\"", "missing"),
        ("echo went_$((2)) \"`cd missing; pwd`\"", "cd missing"),
        ("for f in $(cat missing); do :; done", "cat missing"),
        ("[[ -z $(grep old missing) ]]", "grep old missing"),
        ("test $(cat missing | grep -c old) = 0", "cat missing"),
        ("cat <<E\nwent_$((2)) $(false)\nE", "false"),
        ("(cd missing; echo went_$((2))) && true & wait", "cd missing"),
        ("false | cat & wait $!", "false"),
        ("false &\ntrue &\nwait", "false"),
        ("false & a=$!; true & wait $a $!", "false"),
        ("(false; true)", "false"),
        ("if grep -q old missing; then exit 1; fi", "grep -q old missing"),
        ("if false; then :; elif ! misspelt; then :; fi", "misspelt"),
        ("if misspelt 2>&1 | grep -q FAILED; then exit 1; fi", "misspelt 2>&1"),
        ("if cat missing | grep -q old; then exit 1; fi", "cat missing"),
        ("if x=$(grep old missing); then exit 1; fi", "x=$(grep old missing)"),
        ("if [ many -gt 3 ]; then exit 1; fi", "[ many -gt 3 ]"),
        ("if [ -n \"$(cat missing)\" ]; then exit 1; fi", "cat missing"),
        ("grep -q old missing && exit 1", "grep -q old missing"),
        ("[[ -n $(cat missing) ]] && { echo found; exit 1; }", "cat missing"),
        ("test -z \"$(cat missing)\" || { echo found; false; }", "cat missing"),
        ("while grep -q old missing; do :; done", "grep -q old missing"),
        ("echo $(($(cat missing) + 1))", "cat missing"),
        ("(($(cat missing) + 1))", "cat missing"),
        ("echo \"${unset:-$(cat missing)}\"", "cat missing"),
        ("c='false | cat'; eval \"$c\"", "false | cat"),
        ("eval 'false; true' || exit 1", "false"),
        ("echo 'false; true' >$TMPDIR/s; source $TMPDIR/s || exit 1", "false"),
        ("# set +e\necho 'set +e' $(false)", "false"),
        ("set +e; set -e; echo $(false)", "false"),
        ("(set +e); echo $(false)", "false"),
        ("echo skill # kill\nfalse & wait", "false"),
        ("false | cat\necho '${PIPESTATUS[0]}'", "false"),
        ("echo $(echo '2> $?'; false)", "false"),
        ("f() { false | cat; }; echo 'export -f'; f", "false"),
        ("x=$(false | cat)", "false"),
        ("x=\"$(cd missing; pwd)\"", "cd missing"),
        ("echo é | grep b | cat", "grep b"),
        ("if false | true; then :; fi", "false"),
        ("seq 2 | while read a; do false; true; done", "false"),
        ("f() { false; true; }; f | head -1", "false"),
        ("sh -c 'seq 3; exit 3' | head -1", "sh -c 'seq 3; exit 3'"),
        ("sh -c 'seq 99999; exit 4' | sort | head -1", "sh -c 'seq 99999; exit 4'"),
        ("(sh -c 'exit 2' || test $? = 1) | sed -n p | sort -u", "test $? = 1"),
    ];
    assert_each_fails(cases);
}

#[test]
fn no_failure_is_lost_in_a_condition_a_job_or_a_loop() {
    assert_each_fails([
        ("f() { false | cat; }; g() { :; }; export -f g; f", "false"),
        ("if grep -q FAIL <<< \"$(misspelt)\"; then exit 1; fi", "misspelt"),
        ("if grep -q FAIL <<< \"$(misspelt 2>&1)\"; then exit 1; fi", "misspelt 2>&1"),
        ("! grep -q FAIL <<E\n$(cat missing)\nE", "cat missing"),
        ("echo a | grep -q \"$(cat missing)\" && exit 1", "cat missing"),
        ("if grep -q FAIL <(cat missing); then exit 1; fi", "cat missing"),
        (
            "true & (until [ -e seen ]; do :; done; exit 3) & wait -n; touch seen; wait",
            "(until [ -e seen ]; do :; done; exit 3)",
        ),
        ("sh -c 'exit 3' & sh -c 'exit 3' & wait -n || true; wait", "sh -c 'exit 3'"),
        ("echo a | while read a; do (sleep 0.1; false) & done", "(sleep 0.1; false)"),
        ("for i in 1 2; do misspelt | grep -q a && break; sleep 0; done", "misspelt"),
        (
            "for i in 1 2; do if grep -q a missing; then exit 1; fi; sleep 0; done",
            "grep -q a missing",
        ),
        ("for f in a b; do if grep -q a missing; then break; fi; done", "grep -q a missing"),
        (
            "test -z \"$(find missing -exec grep -l old {} +)\"",
            "find missing -exec grep -l old {} +",
        ),
    ]);
}

/// Each line ends its script, and the error names the command beside it.
fn assert_each_fails<const N: usize>(cases: [(&str, &str); N]) {
    let scripts = cases.map(|(line, _)| format!("{line}\necho went_$((1 + 1))"));
    for runner in ["local", "box"] {
        let outcomes = outcomes(&scripts.each_ref().map(String::as_str), runner);
        for (outcome, (line, named)) in outcomes.into_iter().zip(cases) {
            let error = outcome.expect_err(line);
            assert!(error.contains(&format!("`{named}` failed with exit code")), "{error}");
            assert!(!error.contains("went_2") && !error.contains("_reyn"), "{error}");
        }
    }
}

#[test]
fn a_writer_that_is_cut_off_and_a_failure_that_is_handled_fail_nothing() {
    let mut cases = vec![
        ("seq 1000000 | head -1", "1\n"),
        ("set -euo pipefail\nyes | head -1 && echo 日本", "y\n日本\n"),
        ("(seq 1000000; echo) | head -1", "1\n"),
        ("x=\"$(seq 1000000 | head -1)/a\"; echo $x", "1/a\n"),
        ("! echo a | grep -q b\necho ok", "ok\n"),
        ("false | cat || echo $?", "1\n"),
        ("for i in 1 2 3; do [ $i = 2 ] && echo $i; done; false && true; true", "2\n"),
        ("set +e; false; echo $?", "1\n"),
        ("false | cat\necho ${PIPESTATUS[0]}", "1\n"),
        ("if echo a | grep -q b; then echo b; else echo none; fi", "none\n"),
        ("for i in 1 2; do [ $i = 1 ] && continue; echo $i; done", "2\n"),
        ("echo \"$(false || true; echo ok)\" `echo a | cat`", "ok a\n"),
        ("mkdir made && cd $_ && basename $PWD", "made\n"),
        ("set +e; false && echo no; echo $? $(false)", "1\n"),
        ("f() { false && echo no; }; if f; then :; else echo else; fi", "else\n"),
        ("{ false; echo on; } || true; (cd missing; echo no) || echo $?", "on\n1\n"),
        ("[ -f missing ] && echo no; echo on", "on\n"),
        ("! ls missing\n! echo a | grep b | grep -v c\n! grep -q a missing || true", ""),
        ("if ! grep -qs a missing; then echo absent; fi", "absent\n"),
        ("set -u; wait; if ! cmp -s /dev/null missing; then echo new; fi", "new\n"),
        ("if misspelt >/dev/null 2>&1 || ls missing; then :; else echo no; fi", "no\n"),
        ("if cat missing 2>/dev/null | grep -q a; then :; else echo no; fi", "no\n"),
        (
            "until grep -q a late; do echo a >late; done; while ! grep -q a l; do cp late l; done",
            "",
        ),
        ("set +eu; if grep -q a missing; then :; fi; echo $(false) on", "on\n"),
        ("echo $(($(echo a | grep -c b) + 1)) ${unset:-$(echo a | cat)}; (($(echo 1)))", "1 a\n"),
        ("echo $(sh -c 'echo a; exit 1' 2>&1 | cat; echo b) $(false |& cat)", "a b\n"),
        ("eval 'yes | head -1'; eval '! false | false' >&2; eval 'false | cat || true'", "y\n"),
        ("f() { eval \"local a=$1\" '# b'; echo $a; }; f 1; eval", "1\n"),
        (
            "echo '[ -n \"\" ] && a=1; b=$(false | cat)2' >activate; source ./activate; echo $b",
            "2\n",
        ),
        ("false & wait $! || echo $?; (sleep 99 &); echo served", "1\nserved\n"),
        ("(sleep 0.1; false) & wait -n || echo $?; true & wait %%; wait", "1\n"),
        ("if grep -q 1 <<< \"$(echo 1)\"; then echo a | grep \"$(echo a)\"; fi", "a\n"),
        (
            "mkdir t; echo new >t/a; test -z \"$(find t -type f -exec grep -l old {} +)\"; echo $(find t -type f -exec grep -l new {} +)",
            "t/a\n",
        ),
        (
            "mkdir u; echo new >u/a; ! find u -type f -exec grep -l old {} + | grep .; echo $(env grep old u/a)",
            "\n",
        ),
        ("trap 'kill $!' EXIT; false & sleep 99 &", ""),
        ("(sleep 0.1; echo late) &", "late\n"),
        ("echo $(echo a | grep -c b) $(echo a | grep b | sort) $([ a = b ] && echo no)", "0\n"),
        ("echo $(cat missing 2>/dev/null) $(false; echo $?) $(command -v missing)", "1\n"),
        ("echo $(false) || true; if [ -z \"$(false || true)\" ]; then echo empty; fi", "\nempty\n"),
        ("f() { local x=$(echo 'a  b'); echo \"$x\"; }; f", "a  b\n"),
        ("cat <<E\n$(echo \"a\" | cat) `echo b`\nE", "a b\n"),
        ("head -1 <(yes); cat <(echo a | grep b); diff <(seq 2) <(seq 2)", "y\n"),
        ("while read a; do n=$a; done < <(seq 2); echo $n", "2\n"),
        ("echo a | cat & wait; true && echo b &\nwait", "a\nb\n"),
        ("sleep 99 & kill $!; wait", ""),
        ("cat <<E | tr a b # é\na | a\nE\nx=$(cat <<E | cat\nc\nE\n); echo $x", "b | b\nc\n"),
        ("echo a >f; <f cat|cat>g 2>&1; x=$(<g); echo $x |\n  # c\n  cat \\\n -", "a\n"),
        ("while read a; do echo $a; done < <(seq 2 | cat) | cat", "1\n2\n"),
        ("f() { echo a | cat; }; export -f f; bash -c f", "a\n"),
        (
            "(sh -c 'echo a.py:1: error: x; exit 1' || test $? = 1) | sed -n 's/:.*error:.*//p' | sort -u",
            "a.py\n",
        ),
    ];
    if has("python3 -V && timeout 5 true") {
        cases.push(("python3 -c 'while 1: print(0)' | head -1", "0\n"));
        cases.push(("python3 -c 'while 1: print(0)' 2>&1 | cut -c1 | head -1", "0\n"));
    }
    let scripts: Vec<_> = cases.iter().map(|case| case.0).collect();
    for (outcome, (script, output)) in outcomes(&scripts, "local").into_iter().zip(cases) {
        assert_eq!(outcome, Ok(output.to_owned()), "{script}");
    }
}

#[test]
fn a_last_job_a_lone_eval_and_a_program_that_is_missing_fail_the_run() {
    let cases = [
        ("true & false &", "`false` failed"),
        ("(sleep 0.1; exit 3) & exit 0", "`(sleep 0.1; exit 3)` failed"),
        ("false & while kill -0 $! 2>/dev/null; do sleep 0.01; done", "`false` failed"),
        (r"eval false $'\x7c' cat", "`false | cat` failed"),
        ("test -z \"$(misspelt 2>&1 | grep error)\"", "could not be started"),
    ];
    for (outcome, (script, words)) in
        outcomes(&cases.map(|it| it.0), "local").into_iter().zip(cases)
    {
        let error = outcome.expect_err(script);
        assert!(error.contains(words) && !error.contains("_reyn"), "{error}");
    }
}

#[test]
fn a_run_ends_only_when_its_jobs_have_done_their_work() {
    let scripts = [
        "for f in a; do WORK & done",
        "for f in a; do WORK & done; echo started",
        "WORK & true",
        "WORK & exit 0",
        "set +e; WORK & true",
        "trap 'echo bye' EXIT; WORK & true",
        "echo a | while read f; do WORK & done; wait",
        "each() { for f in a; do WORK & done; }; (each)",
        "sleep 99 & server=$!; trap 'kill $server' EXIT; for f in a; do WORK & done",
    ];
    let project = project();
    let step = |(at, script): (usize, &&str)| {
        let work = format!("(sleep 0.3; touch done{at}) >/dev/null 2>&1");
        json!({"id": format!("s{at}"), "run": script.replace("WORK", &work)})
    };
    run(&project, &scripts.iter().enumerate().map(step).collect(), &[]).success();
    for (at, script) in scripts.iter().enumerate() {
        assert!(project.path(format!("done{at}")).exists(), "{script}");
    }
}

#[test]
fn a_server_is_not_waited_for_but_the_jobs_of_a_checks_loop_are() {
    let mut steps = vec![json!({"id": "a", "run": "true", "check": "sleep 600 & true"})];
    if has("python3 -V") {
        let server = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); print(1, flush=True); time.sleep(600)";
        let script =
            format!("(python3 -c \"{server}\" >up; true) & until [ -s up ]; do sleep 0.02; done");
        steps.push(json!({"id": "b", "run": script}));
    }
    run(&project(), &steps.into(), &[]).success();
    let check = "for f in a; do (sleep 0.1; exit 3) & done; echo checked";
    run(&project(), &json!([{"id": "a", "run": "true", "check": check}]), &[])
        .exits(1)
        .stderr_has("failed with exit code 3");
}

#[test]
fn a_loop_that_retries_goes_on_after_an_error_in_its_condition() {
    // `ask` fails the first time, as `curl` does before its server is up.
    let ask = "sh -c 'test -e $TMPDIR/asked || { touch $TMPDIR/asked; exit 7; }; echo 200'";
    let loops = [
        "for i in $(seq 9); do ASK | grep -q 200 && break; sleep 0; done",
        "for i in 1 2 3; do ASK | grep -q 200 && break; done",
        "for i in {1..9}; do if [ \"$(ASK)\" = 200 ]; then break; fi; done",
        "for i in 1 2 3; do ASK | cat >/dev/null && break; done",
        "for i in 1 2 3; do case $(ASK) in 200) break;; esac; done",
        "i=1; while :; do if ! grep -q 200 <(ASK); then i=2; sleep 0; continue; fi; break; done",
        "up() { [ \"$(ASK)\" = 200 ]; }; for i in 1 2 3; do up && break; sleep 0; done",
        "up() { if ASK | grep -q 200; then return 0; fi; return 1; }; i=1; until up; do i=2; done",
    ];
    let scripts = loops.map(|script| format!("{}; echo $i", script.replace("ASK", ask)));
    let outcomes = outcomes(&scripts.each_ref().map(String::as_str), "local");
    for (outcome, script) in outcomes.into_iter().zip(loops) {
        assert_eq!(outcome, Ok("2\n".to_owned()), "{script}");
    }
}

#[test]
fn a_check_has_no_short_if() {
    let steps =
        json!([{"id": "a", "run": "true", "check": "test -f out && cat out; echo checked"}]);
    run(&project(), &steps, &[]).exits(1).stderr_has("`test -f out` failed");
}

#[test]
fn a_run_is_repeated_for_a_failed_check_only_where_its_step_allows() {
    for (key, value, runs) in [
        ("allow_failure", json!(false), 1),
        ("attempts", json!(2), 2),
        ("idempotent", json!(true), 3),
    ] {
        let project = project();
        let steps =
            json!([{"id": "a", "run": "echo row >> f", "check": "false | tail -5", key: value}]);
        run(&project, &steps, &[]).exits(1).stderr_has("`false` failed");
        assert_eq!(project.read("f"), "row\n".repeat(runs));
    }
}

#[test]
fn an_isolated_run_is_repeated_without_what_its_last_try_did() {
    let project = project();
    let check = "test -e $TMPDIR/tried || { touch $TMPDIR/tried; false; }";
    let steps = json!([{"id": "a", "run": "echo row >> f", "check": check, "isolate": true}]);
    run(&project, &steps, &[]).success();
    assert_eq!(project.read("f"), "row\n");
}

#[test]
fn a_placeholder_in_a_command_is_refused_and_pointed_to_its_variable() {
    let project = project();
    let with_check = |check: &str| {
        let second =
            json!({"id": "b", "depends_on": ["a"], "for_each": [1], "run": "true", "check": check});
        let steps = json!([{"id": "a", "run": "true"}, second]);
        project.steps(&format!("params: {{dir: {{default: x}}}}\nsteps: {steps}")).run_steps(&[])
    };
    for (check, advice) in [
        ("! grep -q old_api {{ item }}", "\"$ITEM\""),
        ("test {{item.id | trim}}", "$ITEM"),
        ("ls {{ params.dir }}", "\"$PARAM_DIR\""),
        ("echo {{ steps.a.output }}", "\"$INPUTS/a\""),
    ] {
        with_check(check).exits(2).stderr_has("plan.yaml:3").stderr_has(advice);
    }
    with_check("echo '{{.Name}} {{ .item }} {{ items }} ${{ steps.build.outputs.x }}'").success();
}

#[test]
fn a_failed_commands_output_is_kept_whole_and_apart_from_its_error() {
    let model = Model::always("read");
    let project = Project::new(&model);
    let tests =
        "seq -f 'FAILED tests/test_a_rather_long_name.py::test_%g' 300; echo FAILED no >&2; exit 1";
    let steps = json!([
        {"id": "t", "run": tests, "allow_failure": true},
        {"id": "n", "depends_on": ["t"], "run": "wc -l < $INPUTS/t > count", "when": "'exit code 1' in steps.t.error"},
        {"id": "f", "depends_on": ["t"], "run": "echo $ITEM >> listed",
         "for_each": "[steps.t.lines | select('startingwith', 'FAILED') | list | length]"},
        {"id": "m", "depends_on": ["t"], "description": "m"},
        {"id": "each", "for_each": [1], "run": "echo kept; false", "allow_failure": true},
    ]);
    run(&project, &steps, &[]).success();
    assert_eq!([project.read("count").trim(), project.read("listed").trim()], ["300"; 2]);
    assert!(["exit code 1", "test_150\n"].iter().all(|words| model.requests()[0].contains(words)));
    assert_eq!(project.on_plan("result", &["t"]).success().stdout.lines().count(), 300);
    assert_eq!(project.on_plan("result", &["each"]).json()[0][0]["output"], "kept\n");

    run(&project, &json!([{"id": "t", "run": tests}]), &[]).exits(1);
    assert_eq!(project.on_plan("result", &["t"]).exits(1).stdout.lines().count(), 300);
}
