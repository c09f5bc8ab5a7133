use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::json;

use super::{ALLOW_ALL, Bench, assert_has, edit, glob, read, with, write};
use crate::support::Reply;

#[test]
fn a_long_file_is_read_in_pages() {
    let bench = Bench::new("");
    bench.project.write("long", (1..=2500).map(|n| n.to_string() + "\n").collect::<String>());
    let [first, rest] = bench.run([
        read("long"),
        ("read_file", json!({"path": "long", "offset": "2499", "limit": null})),
    ]);
    assert!(first.starts_with("1\t1\n2\t2\n"));
    assert!(first.ends_with("2000\n[lines 1-2000 of 2500; read on with offset 2001]"));
    assert_eq!(rest, "2499\t2499\n2500\t2500\n");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let bench = Bench::new("");
    let utf16: Vec<u8> = "\u{feff}é\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
    bench.project.write("bom", "\u{feff}é\r\nb").write("utf16", utf16);
    assert_eq!(bench.run([read("bom"), read("utf16")]), ["1\té\n2\tb"; 2]);
}

#[test]
fn searches_obey_ignore_files_and_follow_no_link() {
    let bench = Bench::new("");
    let project = &bench.project;
    project.write(".gitignore", "build/\n").write("../beside/secret.rs", "needle");
    for path in ["src/a.rs", "src/deep/b.rs", ".github/c.yml", "build/d.rs", ".git/e.rs"] {
        project.write(path, "hay\nneedle\n");
    }
    symlink("../beside", project.path("folder")).unwrap();
    symlink("../beside/secret.rs", project.path("file")).unwrap();
    let [anywhere, shallow, found, only, listing] = bench.run([
        ("glob", json!({"pattern": "*.rs"})),
        ("glob", json!({"pattern": "src/*.rs"})),
        ("grep", json!({"pattern": "ne+dle"})),
        ("grep", json!({"pattern": "needle", "glob": "*.yml"})),
        ("list_dir", json!({"path": "src"})),
    ]);
    assert_eq!(anywhere, "src/a.rs\nsrc/deep/b.rs");
    assert_eq!(shallow, "src/a.rs");
    assert_eq!(found, ".github/c.yml:2:needle\nsrc/a.rs:2:needle\nsrc/deep/b.rs:2:needle");
    assert_eq!(only, ".github/c.yml:2:needle");
    assert_eq!(listing, "a.rs\ndeep/");
}

#[test]
fn every_way_out_of_the_project_asks_even_when_writes_are_allowed() {
    let bench = Bench::new(ALLOW_ALL);
    let project = &bench.project;
    project.write("../beside/note", "private");
    symlink("../beside", project.path("link")).unwrap();
    symlink("../beside/new", project.path("dangling")).unwrap();
    let beside = project.path("../beside").canonicalize().unwrap();
    for call in [
        read("../beside/note"),
        read("missing/../link/note"),
        read(beside.join("note").to_str().unwrap()),
        ("list_dir", json!({"path": "link"})),
        ("glob", json!({"pattern": "../beside/*"})),
        ("grep", json!({"pattern": "p", "path": "link"})),
        write("link/note", "changed"),
        write("dangling", "new"),
        edit("link/note", "absent", "changed"),
    ] {
        let ask = &bench.ask(call)["ask"];
        assert_has(ask["action"].as_str().unwrap(), beside.to_str().unwrap());
        assert_has(ask["warning"].as_str().unwrap(), "outside the project");
    }
    assert_eq!(project.read("../beside/note"), "private");
    assert!(!beside.join("new").exists());
}

#[test]
fn env_files_ask_and_are_not_searched() {
    let bench = Bench::new(ALLOW_ALL);
    for path in [".env", "app/.ENV.local", "prod.env"] {
        bench.project.write(path, "TOKEN=hunter2");
    }
    bench.project.write(".env.example", "TOKEN=").write("reyn.local.yaml", "# TOKEN=hunter2");
    symlink(".env", bench.project.path("innocent")).unwrap();
    assert_eq!(bench.run([("grep", json!({"pattern": "TOKEN"}))]), [".env.example:1:TOKEN="]);
    for path in ["app/.ENV.local", "prod.env", "innocent", "reyn.local.yaml"] {
        bench.ask(read(path));
    }
    bench.ask(("grep", json!({"pattern": "TOKEN", "path": ".env"})));
    let question = bench.ask(read(".env"));
    assert_eq!(bench.model.count(|request| request.contains("hunter2")), 0);
    assert_has(&bench.answer(&question, "allow"), "1\tTOKEN=[hidden:TOKEN:");
}

#[test]
fn state_git_and_configuration_cannot_be_changed() {
    let mut bench = Bench::new(ALLOW_ALL);
    bench.project.write("named.yaml", "{}");
    bench.project.flags.extend(["--config".into(), "named.yaml".into()]);
    symlink(".git", bench.project.path("link")).unwrap();
    let results = bench.run([
        write(".reyn/note", ""),
        write(".git/hooks/pre-commit", ""),
        write("src/../.GIT/config", ""),
        write("vendor/.git/config", ""),
        write("link/config", ""),
        write("reyn.local.yaml", ""),
        write(".mcp.json", ""),
        write("named.yaml", ""),
        write("~/.reyn/config.yaml", ""),
        write("~/.local/share/reyn/note", ""),
        edit("reyn.yaml", "allow", "ask"),
    ]);
    for result in results {
        assert_has(&result, "is refused");
    }
    assert_eq!(bench.project.read("reyn.yaml"), ALLOW_ALL);
    assert_eq!(fs::read_dir(bench.project.path(".git")).unwrap().count(), 0);
}

#[test]
fn changes_keep_mode_line_ends_and_links() {
    let bench = Bench::new(ALLOW_ALL);
    let project = &bench.project;
    project.write("run.sh", "\u{feff}one\r\ntwo\r\n").write("whole", "\u{feff}a\r\n");
    fs::set_permissions(project.path("run.sh"), Permissions::from_mode(0o750)).unwrap();
    symlink("whole", project.path("link")).unwrap();
    bench.run([
        edit("run.sh", "one\ntwo", "1\n2"),
        read("link"),
        write("link", "b\nc\n"),
        write("a/b/new", "x"),
    ]);
    assert_eq!(project.read("run.sh"), "\u{feff}1\r\n2\r\n");
    assert_eq!(fs::metadata(project.path("run.sh")).unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(project.read("whole"), "\u{feff}b\r\nc\r\n");
    assert_eq!(project.read("a/b/new"), "x");
}

#[test]
fn a_write_replaces_the_file_and_never_rewrites_it_in_place() {
    let bench = Bench::new(ALLOW_ALL);
    let reader = File::open(bench.project.write("note", "old").path("note")).unwrap();
    bench.run([read("note"), write("note", "new")]);
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert_eq!(bench.project.read("note"), "new");
}

#[test]
fn an_invented_path_is_answered_with_what_exists() {
    let bench = Bench::new("");
    bench.project.write("docs/Notes.md", "");
    let [alike, unlike, written] = bench.run([
        read("/path/to/project/notes.md"),
        read("nothing.txt"),
        write("/path/to/project/out.md", ""),
    ]);
    assert_has(&alike, "Did you mean docs/Notes.md?");
    assert_has(&unlike, "It holds: docs/, reyn.yaml");
    assert_has(&written, "relative to the project folder, such as out.md");
}

#[test]
fn files_that_are_not_text_are_explained_to_the_model() {
    let bench = Bench::new(ALLOW_ALL);
    let project = &bench.project;
    project.write("image", b"\x89PNG\0\0").write("latin", b"caf\xe9").write("locked", "a");
    fs::set_permissions(project.path("locked"), Permissions::from_mode(0o444)).unwrap();
    let huge = project.write("huge", "%PDF-1.7").path("huge");
    File::options().write(true).open(huge).unwrap().set_len(1 << 40).unwrap();
    symlink("loop", project.path("loop")).unwrap();
    assert!(Command::new("mkfifo").arg(project.path("pipe")).status().unwrap().success());
    let results = bench.run([
        read("image"),
        read("huge"),
        read("pipe"),
        read("loop"),
        read("."),
        edit("latin", "caf", "x"),
        write("locked", "b"),
    ]);
    let causes = [
        "binary",
        "huge is over the limit of 32 MiB",
        "regular",
        "cannot follow",
        "folder",
        "UTF-8",
        "read-only",
    ];
    for (result, cause) in results.iter().zip(causes) {
        assert_has(result, cause);
    }
}

#[test]
fn bad_calls_go_back_to_the_model() {
    let bench = Bench::new("");
    let reply = Reply::tool("read_file", &json!({"file": "a"}))
        .and_tool("read_file", &json!({"path": 7}))
        .and_tool("read_file", &json!(["a"]))
        .and_tool("read_file", &json!({"path": "a\0b"}))
        .and_tool("read_file", &json!({"path": "reyn.yaml", "offset": -1}))
        .and_tool("grep", &json!({"pattern": "("}))
        .and_tool("teleport", &json!({}))
        .and_tool("shell", &json!({"command": "touch ran"}));
    bench.start_with(reply, &["read_file", "grep"]).wait().success();
    let causes = [
        "\"path\" is missing; read_file takes path",
        "must be a string",
        "JSON object",
        "not a usable path",
        "whole number",
        "not a regular expression",
        "unknown tool \"teleport\"",
        "unknown tool \"shell\"",
    ];
    let results = bench.results();
    assert_eq!(results.len(), causes.len());
    for (result, cause) in results.iter().zip(causes) {
        assert_has(result, cause);
    }
}

#[test]
fn a_stored_result_of_one_huge_line_is_read_in_pages() {
    let (bench, path) = (Bench::new(""), ".reyn/outputs/call.txt");
    bench.project.write(path, "x".repeat(549_997) + "END");
    let [first, last] = bench.run([read(path), with(read(path), "column", 549_997)]);
    assert!(first.len() < 66_000);
    assert!(first.ends_with("1-65536 of 550000; read on with offset 1 and column 65537]"));
    assert_eq!(last, "1\txEND");
}

#[test]
fn a_name_is_one_file_however_its_accents_are_stored() {
    let (composed, decomposed) = ("café/が.md", "cafe\u{301}/か\u{3099}.md");
    for (stored, given) in [(composed, decomposed), (decomposed, composed)] {
        let bench = Bench::new(ALLOW_ALL);
        bench.project.write(stored, "one");
        let (_, name) = given.split_once('/').unwrap();
        let [text, by_name, by_path, ..] = bench.run([
            read(given),
            glob(&name.replace(".md", "*")),
            glob(given),
            write(given, "two"),
            edit(given, "two", "three"),
        ]);
        assert_eq!([text, by_name, by_path], ["1\tone", stored, stored]);
        assert_eq!(bench.project.read(stored), "three");
        assert_eq!(bench.run([glob("*.md")]), [stored]);
    }
}

#[test]
fn an_edit_says_where_it_landed_or_why_it_did_not() {
    let bench = Bench::new(ALLOW_ALL);
    bench.project.write("a.py", "def f():\n\tx = 1\n\treturn x\n");
    let results = bench.run([
        edit("a.py", "2\t\tx = 1\n3\t\treturn x", "y"),
        edit("a.py", "    x = 1\n    return x", "y"),
        edit("a.py", "x = 1\n\treturn y", "y"),
        edit("a.py", "x", "y"),
        edit("a.py", "x = 1", "x = 2"),
    ]);
    let causes = [
        "holds read_file's line numbers",
        "At line 2 it differs only in white space:\n\tx = 1\n\treturn x",
        "its first line does, at line 2",
        "occurs 2 times, at lines 2, 3",
        "edited a.py: 1 replacement at line 2",
    ];
    for (result, cause) in results.iter().zip(causes) {
        assert_has(result, cause);
    }
    assert_eq!(bench.project.read("a.py"), "def f():\n\tx = 2\n\treturn x\n");
}

#[test]
fn arguments_with_a_slip_are_carried_out_and_those_cut_off_are_not() {
    let bench = Bench::new(ALLOW_ALL);
    let twice = json!(r#"{"path": "twice", "content": "a\nb"}"#).to_string();
    let sent = [
        r#"{"path": "comma", "content": "a\nb",}"#,
        "{\"path\": \"break\", \"content\": \"a\nb\"}",
        &twice,
        r#"{"path": "cut", "content": "a\nb","#,
    ];
    let calls = (0..).zip(sent).map(|(index, arguments): (usize, _)| {
        let function = json!({"name": "write_file", "arguments": arguments});
        json!({"index": index, "id": format!("call_{index}"), "function": function})
    });
    let reply = Reply::new().delta(&json!({"tool_calls": calls.collect::<Vec<_>>()}));
    bench.start_with(reply.finish("tool_calls"), &["write_file"]).wait().success();
    assert_eq!(["comma", "break", "twice"].map(|name| bench.project.read(name)), ["a\nb"; 3]);
    assert_has(&bench.results()[3], "cut off");
    assert!(!bench.project.path("cut").exists());
}
