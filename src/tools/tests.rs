//! What can happen between the stages of a call. The rest is tested through the binary.

use std::fs;
use std::sync::Mutex;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use reyn_protocol::{Launch, Live, Sink, ToolEffect};

struct Bench {
    tools: Tools,
    root: PathBuf,
    folder: TempDir,
}

impl Bench {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let config = Arc::new(Config::for_tests(folder.path(), ""));
        let root = config.project.root();
        for (name, text) in files {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        }
        Self { tools: Tools::new(&config, &Arc::default()), root, folder }
    }

    async fn arm(&self, tool: &str, arguments: Value) -> ArmedCall {
        self.tools
            .prepare(tool, &arguments.to_string(), &CallerContext::default())
            .await
            .unwrap()
            .arm()
            .unwrap()
    }

    fn started_in(mut self, folder: &str) -> Self {
        let mut config = (*self.tools.config).clone();
        config.launch = Launch::new(config.launch.flags, config.launch.env, self.root.join(folder));
        self.tools = Tools::new(&Arc::new(config), &Arc::default());
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }
}

async fn run(armed: ArmedCall) -> ToolResult {
    armed.run(&(Arc::new(drop) as Sink)).await
}

#[tokio::test]
async fn edits_prepared_from_the_same_text_all_land() {
    let lines = |word: &str| (0..30).map(|n| format!("{word} {n}\n")).collect::<Vec<_>>();
    let bench = Bench::new(&[("list", &lines("todo").concat())]);
    let mut edits = Vec::new();
    for (old, new) in lines("todo").iter().zip(lines("done")) {
        let edit = json!({"path": "list", "old_string": old, "new_string": new});
        edits.push(run(bench.arm("edit_file", edit).await));
    }
    futures_util::future::join_all(edits).await;
    assert_eq!(bench.read("list"), lines("done").concat());
}

#[tokio::test]
async fn a_write_does_not_replace_text_that_its_diff_never_showed() {
    let bench = Bench::new(&[("note", "")]);
    let write = bench.arm("write_file", json!({"path": "note", "content": "mine"})).await;
    fs::write(bench.root.join("note"), "theirs").unwrap();
    assert!(run(write).await.output.contains("changed meanwhile"));
    assert_eq!(bench.read("note"), "theirs");
}

#[tokio::test]
async fn a_folder_that_became_a_link_is_not_followed() {
    let bench = Bench::new(&[]);
    let write = bench.arm("write_file", json!({"path": "out/note", "content": "x"})).await;
    std::os::unix::fs::symlink(bench.folder.path(), bench.root.join("out")).unwrap();
    assert!(run(write).await.output.contains("leads somewhere else"));
    assert!(!bench.folder.path().join("note").exists());
}

#[tokio::test]
async fn a_skills_folder_is_readable_unasked_and_by_relative_paths() {
    let bench = Bench::new(&[("../skill/guide.md", "read me")]);
    let skill = CallerContext {
        readable: vec![bench.folder.path().join("skill")],
        ..CallerContext::default()
    };
    let read = bench.tools.prepare("read_file", r#"{"path": "guide.md"}"#, &skill).await.unwrap();
    assert_eq!(read.approval, None);
    assert_eq!(&*run(read.arm().unwrap()).await.output, "1\tread me");
    let write = json!({"path": "../skill/guide.md", "content": ""}).to_string();
    let write = bench.tools.prepare("write_file", &write, &skill).await.unwrap();
    assert!(write.approval.unwrap().warning.unwrap().contains("outside"));
}

#[tokio::test]
async fn output_is_shown_while_a_command_runs() {
    let bench = Bench::new(&[]);
    let (shown, seen) = (Arc::new(Mutex::new(Vec::new())), bench.root.join("seen"));
    let record = Arc::clone(&shown);
    let sink: Sink = Arc::new(move |live| {
        record.lock().unwrap().push(live);
        fs::write(&seen, "").unwrap();
    });
    let command = r"printf 'a\303'; until [ -e seen ]; do sleep 0.01; done; printf '\251'";
    let result = bench.arm("shell", json!({"command": command})).await.run(&sink).await;
    assert_eq!(result, ToolResult::ok("aé"));
    assert_eq!(*shown.lock().unwrap(), ["a", "é"].map(|text| Live::ToolOutput(text.into())));
}

#[tokio::test]
async fn a_shell_whose_gate_closes_exits_without_running() {
    let bench = Bench::new(&[]);
    let ArmedCall(Work::Command(gated)) = bench.arm("shell", json!({"command": "touch ran"})).await
    else {
        panic!("a command is armed as a process");
    };
    gated.command.abandon().await;
    assert!(!bench.root.join("ran").exists());
}

#[tokio::test]
async fn mentions_attach_project_files_and_nothing_guarded() {
    let files = [("a.md", "ALPHA"), ("b c.md", "BETA"), ("d.md", "DELTA"), (".env", "KEY=1")];
    let bench = Bench::new(&[&files[..], &[("../outside", "KEY=2")]].concat());
    let attach = |message| attachments(&bench.tools.config, message).text;
    assert_eq!(attach("see @a.md, and (@a.md)."), "<file path=\"a.md\">\nALPHA\n</file>");
    assert!(attach("これは@a.mdを要約して").contains("ALPHA"));
    assert!(attach("@\"b c.md\"").contains("BETA"));
    assert_eq!(attach("me@d.md @d.md.bak @nobody"), "");
    let guarded = attach("@.env @../outside");
    assert!(!guarded.contains("KEY") && guarded.matches("not attached").count() == 2, "{guarded}");
}

#[tokio::test]
async fn calls_checked_before_the_project_was_renamed_act_at_its_new_place() {
    let bench = Bench::new(&[("old.txt", "kept")]);
    let write = bench.arm("write_file", json!({"path": "deep/er/new.txt", "content": "x"})).await;
    let grep = bench.arm("grep", json!({"pattern": "kept"})).await;
    let moved = bench.root.with_file_name("moved");
    fs::rename(&bench.root, &moved).unwrap();
    assert!(!run(write).await.is_error);
    assert_eq!(&*run(grep).await.output, "old.txt:1:kept");
    assert!(moved.join("deep/er/new.txt").exists() && !bench.root.exists());
}

#[tokio::test]
async fn each_configuration_has_its_own_environment_and_temporary_folder() {
    let (bench, pool) = (Bench::new(&[]), Arc::default());
    for name in ["one", "two"] {
        let (mut config, temporary) = ((*bench.tools.config).clone(), bench.root.join(name));
        fs::create_dir(&temporary).unwrap();
        config.launch.env = [("WHO", name), ("TMPDIR", name)].into_iter().collect();
        let tools = Tools::new(&Arc::new(config), &pool);
        let command = tools
            .prepare("shell", r#"{"command": "echo $WHO $TMPDIR"}"#, &CallerContext::default())
            .await;
        let printed = run(command.unwrap().arm().unwrap()).await.output;
        assert!(printed.starts_with(&format!("{name} {}/reyn-", temporary.display())), "{printed}");
        assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn the_operators_command_runs_unasked_in_the_starting_folder_unless_denied() {
    let bench = Bench::new(&[("shop/a", "")]).started_in("shop");
    let (operator, pwd) = (
        CallerContext { by_operator: true, ..CallerContext::default() },
        json!({"command": "pwd"}),
    );
    let own = bench.tools.prepare("shell", &pwd.to_string(), &operator).await.unwrap();
    assert_eq!(own.approval, None);
    assert!(run(own.arm().unwrap()).await.output.ends_with("/project/shop\n"));
    assert!(run(bench.arm("shell", pwd.clone()).await).await.output.ends_with("/project\n"));
    let config = Config::for_tests(bench.folder.path(), "permissions: {shell: deny}");
    let tools = Tools::new(&Arc::new(config), &Arc::default());
    assert!(tools.prepare("shell", &pwd.to_string(), &operator).await.is_err());
}

#[tokio::test]
async fn a_mention_is_taken_from_the_starting_folder_first_and_counts_as_read() {
    let files = [("a.md", "ROOT"), ("shop/a.md", "SHOP"), ("cafe\u{301}.md", "TOP")];
    let bench = Bench::new(&files).started_in("shop");
    let attached = attachments(&bench.tools.config, "@a.md @café.md");
    assert!(attached.text.starts_with("<file path=\"shop/a.md\">\nSHOP\n"), "{attached:?}");
    assert!(attached.text.contains("TOP"));
    let read = run(bench.arm("read_file", json!({"path": "shop/a.md"})).await).await;
    assert_eq!(attached.versions.first(), read.version.as_ref());
    assert_eq!(attached.versions.len(), 2);
}

#[test]
fn a_file_that_was_meant_is_named_and_pasted_code_makes_no_noise() {
    let files =
        ["docs/notes.md", "Makefile", "README.md", "property.py", ".env"].map(|name| (name, ""));
    let bench = Bench::new(&[&files[..], &[("data.bin", "\0")]].concat());
    let attach = |message| attachments(&bench.tools.config, message);
    for (message, notice) in [
        (
            "see @docs/ntoes.md.",
            "docs/ntoes.md is not attached: it was not found. Did you mean docs/notes.md?",
        ),
        ("@notes.mdを要約して", "Did you mean docs/notes.md?"),
        ("@Makefil", "Did you mean Makefile?"),
        ("@README", "Did you mean README.md?"),
        ("(@report.pdf)", "report.pdf is not attached: it was not found"),
        ("@docs/", "it is a folder"),
        ("@data.bin", "binary"),
        ("@.env", "approval"),
    ] {
        let attached = attach(message);
        assert!(
            attached.notices.len() == 1 && attached.notices[0].contains(notice),
            "{attached:?}"
        );
        assert!(attached.text.contains(notice));
    }
    let code = "cc @alice @alice.smith @property @pytest.fixture @app.route(\"/a.py\") @Override \
        @scope/package import '@scope/pkg/a.js' from \"@/lib/b.ts\" @\"text\" me@example.md @@ -1 +1";
    assert_eq!(attach(code).notices, [""; 0]);
}

#[tokio::test]
async fn images_and_pdfs_are_known_by_their_first_bytes() {
    let bench = Bench::new(&[("text.png", "words")]);
    for (start, mime) in [
        (&b"\x89PNG\r\n\x1a\n"[..], "image/png"),
        (b"\xff\xd8\xff\xe0", "image/jpeg"),
        (b"GIF89a", "image/gif"),
        (b"RIFF\0\0\0\0WEBP", "image/webp"),
        (b"%PDF-1.7", "application/pdf"),
    ] {
        fs::write(bench.root.join("file"), start).unwrap();
        let read = run(bench.arm("read_file", json!({"path": "file"})).await).await;
        assert_eq!((&*read.parts[0].name, &*read.parts[0].mime), ("file", mime));
        assert_eq!(attachments(&bench.tools.config, "@file @text.png").media, read.parts);
    }
    assert_eq!(&*attachments(&bench.tools.config, "@file").media[0].data, "JVBERi0xLjc=");
}

#[test]
fn a_pasted_path_attaches_an_image_from_outside_only_for_the_operator() {
    let bench = Bench::new(&[("../home/my shot.gif", "GIF89a"), ("../home/notes.gif", "private")]);
    let (config, home) = (&bench.tools.config, bench.tools.config.user.home.display());
    for path in [
        format!("{home}/my shot.gif"),
        format!(r"{home}/my\ shot.gif"),
        format!("'{home}/my shot.gif'"),
        format!("file://{home}/my%20shot.gif"),
        "~/my shot.gif".to_owned(),
        "@\"~/my shot.gif\"".to_owned(),
    ] {
        let message = format!("これは{path}, or ~/notes.gif?");
        let own = operator_attachments(config, &message);
        assert!(own.media.len() == 1 && own.notices.is_empty(), "{path}: {own:?}");
        let other = attachments(config, &message);
        assert!(other.media.is_empty() && other.notices.len() == 1, "{path}: {other:?}");
    }
    assert!(!operator_attachments(config, "@~/notes.gif").text.contains("private"));
}

#[test]
fn both_tiers_have_the_same_tools_and_only_readers_are_read_only() {
    let tools = Bench::new(&[]).tools;
    let names = |tier| tools.known(tier).into_iter().map(|tool| tool.name).collect::<Vec<_>>();
    assert_eq!(names(Tier::Small), names(Tier::Capable));
    let mut acting = names(Tier::Capable);
    acting.retain(|name| !tools.is_read_only(name));
    assert_eq!(acting, ["write_file", "edit_file", "shell"]);
    assert!(!tools.is_read_only("mcp__unknown__tool"));
}

#[tokio::test]
async fn each_tool_prepares_the_effect_that_the_registry_gives_it() {
    let bench = Bench::new(&[("real.txt", "old")]);
    std::os::unix::fs::symlink("real.txt", bench.root.join("link")).unwrap();
    for &tool in BuiltInTool::ALL {
        let arguments = match tool {
            BuiltInTool::ReadFile => json!({"path": "link"}),
            BuiltInTool::ListDir => json!({}),
            BuiltInTool::Glob | BuiltInTool::Grep => json!({"pattern": "old"}),
            BuiltInTool::WriteFile => json!({"path": "link", "content": "old"}),
            BuiltInTool::EditFile => {
                json!({"path": "link", "old_string": "old", "new_string": "new"})
            }
            BuiltInTool::Shell => json!({"command": "true"}),
            BuiltInTool::WebSearch => json!({"query": "herons"}),
            // No call is run.
            BuiltInTool::WebFetch => json!({"url": "https://example.invalid/"}),
        };
        let expected = match tool.rules().effect {
            ToolEffect::WritesFile => Some(SideEffect::WritesFile("real.txt".into())),
            ToolEffect::RunsCommand => Some(SideEffect::RunsCommand),
            _ => None,
        };
        let caller = CallerContext::default();
        let call = bench.tools.prepare(tool.name(), &arguments.to_string(), &caller).await.unwrap();
        assert_eq!(call.side_effect, expected, "{tool:?}");
        assert_eq!(call.side_effect.is_none(), bench.tools.is_read_only(tool.name()), "{tool:?}");
    }
}

#[tokio::test]
async fn a_name_that_is_no_tool_is_never_allowed() {
    let tools = Bench::new(&[]).tools;
    for name in ["delete_file", "check", ""] {
        assert!(is_denied(&tools.config, name), "{name}");
        let refused = tools.prepare(name, "{}", &CallerContext::default()).await.err().unwrap();
        assert!(refused.output.starts_with("there is no tool"), "{}", refused.output);
    }
}
