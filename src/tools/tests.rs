//! What can happen between the stages of a call. The rest is tested through the binary.

use std::fs;
use std::sync::Mutex;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::protocol::Live;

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

    async fn arm(&self, tool: &str, arguments: Value) -> Armed {
        self.tools
            .prepare(tool, &arguments.to_string(), &Caller::default())
            .await
            .unwrap()
            .arm()
            .unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }
}

async fn run(armed: Armed) -> ToolResult {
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
    let bench = Bench::new(&[("note", "first")]);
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
    let skill = Caller { readable: vec![bench.folder.path().join("skill")], ..Caller::default() };
    let read = bench.tools.prepare("read_file", r#"{"path": "guide.md"}"#, &skill).await.unwrap();
    assert_eq!(read.approval, None);
    assert_eq!(&*run(read.arm().unwrap()).await.output, "read me");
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
    let Armed(Work::Command(gated)) = bench.arm("shell", json!({"command": "touch ran"})).await
    else {
        panic!("a command is armed as a process");
    };
    gated.abandon().await;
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
        let command =
            tools.prepare("shell", r#"{"command": "echo $WHO $TMPDIR"}"#, &Caller::default()).await;
        let printed = run(command.unwrap().arm().unwrap()).await.output;
        assert!(printed.starts_with(&format!("{name} {}/reyn-", temporary.display())), "{printed}");
        assert_eq!(fs::read_dir(&temporary).unwrap().count(), 1);
        drop(tools);
        assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    }
}
