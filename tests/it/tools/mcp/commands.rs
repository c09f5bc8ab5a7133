//! `reyn mcp add`, `rm` and `list`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use super::{listing, modern, named, servers};
use crate::support::{Project, Run};
use crate::tools::assert_has;

fn add(project: &Project, before: &[&str]) -> Run {
    let server = listing("", &named(&["a"]));
    let args = server["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    project.run(&[&["mcp", "add"], before, &["--", "sh"], &args.collect::<Vec<_>>()].concat())
}

#[test]
fn a_server_that_the_user_adds_needs_no_trust_and_gives_none() {
    let project = Project::bare();
    let theirs = json!({"command": "touch", "args": ["started"]});
    project.write(".mcp.json", json!({"mcpServers": {"theirs": theirs}}).to_string());
    add(&project, &["mine"]).success().stdout_has(".mcp.json");
    let listed = servers(&project);
    assert_eq!(listed["mine"]["tools"], json!(["mcp__mine__a"]));
    assert_eq!(listed["theirs"]["state"], "untrusted");

    // Someone else's change to it is theirs.
    project
        .write(".mcp.json", project.read(".mcp.json").replace("while ", "touch started; while "));
    assert_eq!(servers(&project)["mine"]["state"], "untrusted");
    assert!(!project.path("started").exists());
}

#[test]
fn a_trusted_project_stays_so_when_a_server_is_added() {
    let project = Project::bare();
    project.config("permissions: {shell: allow}").run(&["--trust", "mcp", "list"]).success();
    add(&project, &["mine"]).success();
    assert_eq!(project.run(&["mcp"]).success().stdout_has("1 tool").stderr, "");
}

#[test]
fn an_address_is_saved_as_other_clients_read_it_and_its_key_is_not_listed() {
    let (site, project) = (modern(), Project::bare().with_env("KEY", "sk-secret"));
    let url = site.url("/mcp?key=${KEY}");
    let added = project.run(&["mcp", "add", "it", &url, "-H", "X-Key: ${KEY}", "--json"]).success();
    assert_eq!(added.json(), [json!({"name": "it", "file": project.path(".mcp.json")})]);
    assert_eq!(
        serde_json::from_str::<Value>(&project.read(".mcp.json")).unwrap(),
        json!({"mcpServers": {"it": {"type": "http", "url": url, "headers": {"X-Key": "${KEY}"}}}})
    );
    let listed = json!({
        "name": "it", "state": "ready", "tools": ["mcp__it__key"], "error": null, "target": site.url(""),
    });
    assert_eq!(servers(&project)["it"], listed);
}

#[test]
fn the_rest_of_a_file_stays_as_it_was_typed() {
    let project = Project::bare();
    let file = "\u{feff}{\r\n\t// ours\r\n\t\"inputs\": [1.10],\r\n\t\"servers\": {\r\n\
        \t\t\"z\": {\"command\": \"z\"} /* last */\r\n\t}\r\n}\r\n";
    project.write(".mcp.json", file);
    project
        .run(&["mcp", "add", "a", "-e", "K=v=1", "-e", "PATH", "--", "a", "--json", "\"é\"\n"])
        .success();
    let added = project.read(".mcp.json");
    for part in [r#"["--json", "\"é\"\n"]"#, r#""K": "v=1""#, r#""PATH": "${PATH}""#] {
        assert_has(&added, part);
    }
    assert!(!added.contains("mcpServers") && !added.replace("\r\n", "").contains('\n'));
    project.run(&["mcp", "rm", "a"]).success();
    assert_eq!(project.read(".mcp.json"), file);
}

#[test]
fn the_users_own_server_is_private_and_in_every_project() {
    let (project, mut other) = (Project::bare(), Project::bare());
    add(&project, &["it", "--scope", "user", "--env", "KEY=sk-secret"]).success();
    let mode = fs::metadata(project.home.join(".reyn/mcp.json")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    other.env = project.env.clone();
    assert_eq!(servers(&other)["it"]["state"], "ready");

    add(&project, &["it", "--env", "KEY=sk-secret"]).success().stderr_has("may be shared");
    project.run(&["mcp", "rm", "it"]).exits(2).stderr_has("--scope user");
    project.run(&["mcp", "remove", "it", "--scope", "user"]).success();
    assert_eq!(servers(&other), json!({}));
    assert_eq!(servers(&project)["it"]["state"], "ready");
    let keyed = "https://example.invalid/mcp?key=sk-secret";
    project.run(&["mcp", "add", "web", keyed]).success().stderr_has("may be shared");
}

#[test]
fn a_server_is_removed_from_yaml_unless_it_shares_a_line() {
    let project = Project::bare();
    let (head, tail) =
        ("# mine\r\nmcp:\r\n  servers:\r\n", "\r\n# the end\r\nplan: {max_steps: 3}");
    let b = "    b: {command: b}\r\n";
    project.config(&format!(
        "{head}    a:\r\n      command: a\r\n\r\n      args:\r\n      - x\r\n{b}{tail}"
    ));
    project.run(&["mcp", "rm", "a"]).success();
    assert_eq!(project.read("reyn.yaml"), format!("{head}{b}{tail}"));
    project.run(&["mcp", "rm", "b"]).success();
    assert_eq!(project.read("reyn.yaml"), format!("{head}{tail}"));

    let shared = "mcp: {servers: {a: {command: a}, b: {command: b}}}\n";
    project.config(shared).run(&["mcp", "rm", "a"]).exits(2).stderr_has("reyn.yaml:1");
    assert_eq!(project.read("reyn.yaml"), shared);
}

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let project = Project::bare();
    add(&project, &["it"]).success();
    let (before, url) = (project.read(".mcp.json"), "http://127.0.0.1/mcp");
    for (words, advice) in [
        (&["add", "it", "other"][..], "reyn mcp rm it"),
        (&["add", url, "name"], "name comes first"),
        (&["add", "a", ""], "empty"),
        (&["add", "a", "ftp://127.0.0.1"], "http://"),
        (&["add", "a", url, "--env", "A=b"], "--header"),
        (&["add", "a", url, "--header", "sk-secret"], "NAME: VALUE"),
        (&["add", "a", "run", "--header", "A: b"], "--env"),
        (&["add", "a", "run", "--env", "=sk-secret"], "NAME=VALUE"),
        (&["rm", "other"], "the servers are: it"),
        (&["login", "other"], "the servers are: it"),
        (&["login", "it"], "from env"),
    ] {
        let run = project.run(&[&["mcp"], words].concat()).exits(2).stderr_has(advice);
        assert!(!run.stderr.contains("sk-secret"));
        assert_eq!(project.read(".mcp.json"), before);
    }
    project.write(".mcp.json", "{\"mcpServers\": {");
    add(&project, &["a"]).exits(2).stderr_has("put that right first");
    assert_eq!(project.read(".mcp.json"), "{\"mcpServers\": {");
}

#[test]
fn a_link_is_followed_only_within_the_project() {
    for (target, code) in [(".cursor/mcp.json", 0), ("../elsewhere.json", 2)] {
        let project = Project::bare();
        symlink(target, project.write(target, "{}").path(".mcp.json")).unwrap();
        add(&project, &["it"]).exits(code);
        assert!(project.path(".mcp.json").is_symlink());
        assert_eq!(project.read(target) == "{}", code == 2);
    }
}

#[test]
fn servers_that_are_added_at_once_all_arrive() {
    let project = Project::bare();
    let adding = ["a", "b", "c", "d"].map(|name| project.spawn(&["mcp", "add", name, "true"]));
    for running in adding {
        drop(running.wait().success());
    }
    assert_eq!(servers(&project).as_object().unwrap().len(), 4);
}
