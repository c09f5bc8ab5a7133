//! The file tools lose nothing, and give no key away.

use super::*;

/// A page without its line numbers.
fn unnumbered(page: &str) -> String {
    page.split_inclusive('\n').map(|line| line.split_once('\t').unwrap().1).collect()
}

fn first_mask(text: &str) -> &str {
    let start = text.find("[hidden").unwrap();
    &text[start..=start + text[start..].find(']').unwrap()]
}

#[test]
fn a_file_is_replaced_only_once_it_has_been_read_whole() {
    let long = "line\n".repeat(3000);
    let rest = ("read_file", json!({"path": "long", "offset": 2001}));
    let (model, project) = calling(vec![
        write("long", "unread"),
        edit("note", "one", "two"),
        write("note", "only edited"),
        read("long"),
        write("long", "one page"),
        rest,
        write("long", "whole"),
        write("empty", "filled"),
    ]);
    project.write("long", long).write("note", "one\nmore\n").write("empty", "");
    act(&project).success();
    let results = results(&model);
    for refused in [0, 2, 4] {
        assert_has(&results[refused], "you have not read all of it");
    }
    assert_eq!(
        ["long", "note", "empty"].map(|it| project.read(it)),
        ["whole", "two\nmore\n", "filled"]
    );
}

#[test]
fn the_first_page_of_an_attached_file_is_not_the_whole() {
    let (model, project) = calling(vec![write("long.txt", "new"), write("short.txt", "new")]);
    project.write("long.txt", "line\n".repeat(3000)).write("short.txt", "old");
    let step = json!({"id": "a", "description": "Act", "tools": ["write_file"]});
    let plan = json!({"goal": "Mend @long.txt and @short.txt", "steps": [step]});
    project.write("plan.json", plan.to_string()).run(&["plan", "run", "plan.json"]).success();
    assert_has(&results(&model)[0], "you have not read all of it");
    assert_eq!(project.read("short.txt"), "new");
}

#[test]
#[cfg(target_os = "linux")]
fn a_write_makes_no_other_name_in_the_files_folder() {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use rustix::fs::inotify;
    let (_model, project) =
        calling(vec![edit("src/a.txt", "one", "two"), write("src/b.txt", "new")]);
    project.write("src/a.txt", "one");
    fs::set_permissions(project.path("src/a.txt"), fs::Permissions::from_mode(0o751)).unwrap();
    let watcher = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    let appears = inotify::WatchFlags::CREATE | inotify::WatchFlags::MOVED_TO;
    inotify::add_watch(&watcher, project.path("src"), appears).unwrap();
    act(&project).success();

    let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(&watcher, &mut buffer);
    let mut names = Vec::new();
    while let Ok(event) = events.next() {
        names.push(event.file_name().unwrap().to_string_lossy().into_owned());
    }
    assert_eq!(names, ["a.txt", "b.txt"]);
    assert_eq!(
        fs::metadata(project.path("src/a.txt")).unwrap().permissions().mode() & 0o777,
        0o751
    );
}

#[test]
fn files_of_keys_are_asked_about_and_their_harmless_namesakes_are_not() {
    let remote =
        |login: &str| format!("[remote \"origin\"]\n\turl = https://{login}git.example/a\n");
    let header = "[http]\n\textraheader = AUTHORIZATION: basic eC1hY2Nlc3M6Z2hz\n".to_owned();
    for (path, content, is_guarded) in [
        ("server.key", private_key(), true),
        ("web/.npmrc", format!("//registry.example/:_authToken={TOKEN}\n"), true),
        ("tls/site.pem", private_key(), true),
        (".git/config", remote("ann:hunter@"), true),
        (".git/config", remote(&format!("{TOKEN}@")), true),
        (".git/config", header, true),
        (".git/config", remote("ann@"), false),
        ("tls/site.pem", private_key().replace("PRIVATE KEY", "CERTIFICATE"), false),
        (".env.example", "A_TOKEN=put-yours-here\n".to_owned(), false),
    ] {
        let (_model, project) = calling(vec![read(path)]);
        project.write(path, &content);
        let asked = act(&project).events("question_asked");
        assert_eq!(asked.len(), usize::from(is_guarded), "{path}: {content}");
    }
}

#[test]
fn a_rewritten_or_edited_file_keeps_its_secrets() {
    let (model, project) = working(|results| match results {
        [] => Some(read("app.py")),
        [page] => Some(write("app.py", &unnumbered(page).replace("one", "two"))),
        [page, _] => {
            let line = format!("KEY = \"{}\"", first_mask(page));
            Some(edit("app.py", &line, &format!("{line}  # kept")))
        }
        [page, _, _] => Some(write("README.md", first_mask(page))),
        [_, _, _, _] => Some(write("app.py", "KEY = \"[hidden]\"\n")),
        [_, _, _, _, _] => Some(write("site.css", "[hidden] { display: none }")),
        _ => None,
    });
    let project = project.with_env("GITHUB_TOKEN", TOKEN);
    let source = format!("KEY = \"{TOKEN}\"\nPEM = '''{}'''\nN = 'one'\n", private_key());
    project.write("app.py", &source);
    act(&project).success();

    let expected = source.replace("'one'", "'two'").replacen("\"\n", "\"  # kept\n", 1);
    assert_eq!(project.read("app.py"), expected);
    let results = results(&model);
    assert_has(&results[3], "a secret that this file does not hold");
    assert_has(&results[4], "a secret in it would be lost");
    assert!(!project.path("README.md").exists() && project.path("site.css").exists());
    for secret in KEY_LINES.into_iter().chain([TOKEN]) {
        assert_eq!(model.count(|request| request.body.to_string().contains(secret)), 0);
    }
}

#[test]
fn no_page_cuts_a_secret_in_two() {
    let from = |column: usize| ("read_file", json!({"path": "one-line", "column": column}));
    let middle = ("read_file", json!({"path": "fixture.txt", "offset": 3, "limit": 1}));
    let (model, project) = calling(vec![from(1), from(65_530), middle]);
    let project = project.with_env("GITHUB_TOKEN", TOKEN);
    project.write("one-line", format!("{}{TOKEN} and on", " ".repeat(65_524)));
    act(project.write("fixture.txt", private_key())).success();
    let read = results(&model).concat();
    for part in [&TOKEN[..8], &TOKEN[16..], KEY_LINES[1]] {
        assert!(!read.contains(part), "{part}");
    }
    assert_has(&read, "] and on");
}

#[test]
fn the_diff_of_an_approval_holds_no_secret() {
    let (_model, project) = calling(vec![edit("app.py", "one", "two")]);
    let project = project.with_env("GITHUB_TOKEN", TOKEN);
    project.config("{}").write("app.py", format!("KEY = '{TOKEN}'\nN = 'one'\n"));
    let asked = act(&project).exits(3).events("question_asked").remove(0);
    assert_has(&asked.to_string(), "KEY = '[hidden:GITHUB_TOKEN:");
    assert_eq!(stored_with(&project, TOKEN), "");
    project.answer_only("approval", "allow").success();
    assert_eq!(project.read("app.py"), format!("KEY = '{TOKEN}'\nN = 'two'\n"));
}

#[test]
fn a_command_that_holds_a_mask_does_not_run() {
    let (model, project) = working(|results| match results {
        [] => Some(read("app.py")),
        [page] => Some(shell(&format!("echo '{}' > app.py", first_mask(page)))),
        _ => None,
    });
    let project = project.with_env("GITHUB_TOKEN", TOKEN);
    act(project.write("app.py", TOKEN)).success();
    assert_has(&results(&model)[1], "is a mask for a secret");
    assert_eq!(project.read("app.py"), TOKEN);
}

#[test]
fn a_model_that_writes_out_its_own_key_leaves_that_in_the_file() {
    let source = |number| format!("KEY = \"{TOKEN}\"\nN = {number}\n");
    let (model, project) =
        calling(vec![read("app.py"), write("app.py", &source(2)), write("new.py", &source(3))]);
    let standard = json!({"model": Model::NAME, "api_base": model.url(), "api_key": TOKEN});
    project.write_home(".reyn/config.yaml", json!({"models": {"standard": standard}}).to_string());
    act(project.write("app.py", source(1))).success();
    assert_eq!(model.requests()[0].header("authorization"), Some(&*format!("Bearer {TOKEN}")));
    assert_eq!(project.read("app.py"), source(2));
    assert!(!project.path("new.py").exists());
    assert_eq!(stored_with(&project, TOKEN), "");
}
