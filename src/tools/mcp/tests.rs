//! Which configurations share a server, and when it ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rustix::process::{Pid, test_kill_process};
use tempfile::TempDir;

use super::*;
use crate::{CallerContext, ToolPool, Tools};

/// Has one tool, which never answers. It does not start while the file `broken` exists.
const SERVER: &str = r#"#!/bin/sh
[ -e broken ] && exit 1
echo $$ >> pids
while read -r line; do
  id=${line#*\"id\":}
  answer() { echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},$1}"; }
  case $line in
    *'"tools/list"'*) answer '"result":{"tools":[{"name":"hang","inputSchema":{"type":"object"}}]}' ;;
    *'"initialize"'*) answer '"result":{"protocolVersion":"2025-06-18","instructions":" Call it twice. ","capabilities":{"tools":{}},"serverInfo":{"name":"it","version":"1"}}' ;;
    *'"server/discover"'*) answer '"error":{"code":-32601,"message":"no such method"}' ;;
  esac
done
"#;

struct Bench {
    folder: TempDir,
    pool: Arc<ToolPool>,
}

impl Bench {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let program = folder.path().join("only-on-this-path");
        fs::write(&program, SERVER).unwrap();
        fs::set_permissions(program, fs::Permissions::from_mode(0o700)).unwrap();
        Self { folder, pool: Arc::default() }
    }

    fn tools(&self, yaml: &str, variable: (&str, &str)) -> Tools {
        let yaml = format!("mcp: {{servers: {{it: {{command: only-on-this-path}}}}}}\n{yaml}");
        let mut config = Config::for_tests(self.folder.path(), &yaml);
        let path = ("PATH", self.folder.path().to_str().unwrap());
        config.launch.env = [path, variable].into_iter().collect();
        Tools::new(&Arc::new(config), &self.pool)
    }

    async fn started(&self, yaml: &str, variable: (&str, &str)) -> Tools {
        let tools = self.tools(yaml, variable);
        tools.settled().await;
        assert_eq!(tools.mcp_status()[0].to_string(), "it: ready, with mcp__it__hang");
        tools
    }

    fn pids(&self) -> Vec<Pid> {
        let pids = fs::read_to_string(self.folder.path().join("project/pids")).unwrap_or_default();
        pids.lines().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
    }
}

async fn wait_for_end(pid: Pid) {
    let ended = async {
        while test_kill_process(pid).is_ok() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    reyn_host::clock::timeout(Duration::from_mins(1), ended).await.expect("the server ends");
}

#[tokio::test]
async fn equal_servers_are_shared_under_each_configurations_own_rules() {
    let bench = Bench::new();
    let asking = bench.started("", ("UNRELATED", "1")).await;
    let hasty = "permissions: {mcp: allow}\nlimits: {mcp_timeout: 0.01}";
    let hasty = bench.started(hasty, ("UNRELATED", "2")).await;
    assert_eq!(bench.pids().len(), 1);
    assert!(
        asking
            .prepare("mcp__it__hang", "{}", &CallerContext::default())
            .await
            .unwrap()
            .approval
            .is_some()
    );
    let call = hasty.prepare("mcp__it__hang", "{}", &CallerContext::default()).await.unwrap();
    assert!(call.approval.is_none());
    let result = call.arm().unwrap().run(&(Arc::new(drop) as _)).await;
    assert!(result.output.contains("timed out after 10ms"), "{result:?}");

    let _other = bench.started("", ("TZ", "Asia/Tokyo")).await;
    assert_eq!(bench.pids().len(), 2);
    bench.pool.shut_down().await;
    join_all(bench.pids().into_iter().map(wait_for_end)).await;
}

#[tokio::test]
async fn a_server_outlasts_its_last_user_only_briefly() {
    let bench = Bench::new();
    let (first, next) = (bench.started("", ("A", "")).await, bench.tools("", ("A", "")));
    assert_eq!(next.mcp_status()[0].state.as_str(), "not started");
    drop(first);
    next.start();
    tokio::time::sleep(2 * running::GRACE).await;
    assert_eq!((next.mcp_status()[0].state.as_str(), bench.pids().len()), ("ready", 1));
    drop(next);
    wait_for_end(bench.pids()[0]).await;
}

#[tokio::test]
async fn instructions_are_known_from_the_last_start_until_the_server_fails() {
    let mut bench = Bench::new();
    let expected = [("it".to_owned(), "Call it twice.".to_owned())];
    assert_eq!(bench.started("", ("A", "")).await.instructions(), expected);
    std::mem::take(&mut bench.pool).shut_down().await;
    fs::write(bench.folder.path().join("project/broken"), "").unwrap();
    let next = bench.tools("", ("A", ""));
    next.ready("").await;
    assert_eq!(next.instructions(), expected);
    next.settled().await;
    assert_eq!(next.instructions(), []);
}

#[tokio::test]
async fn a_server_that_failed_is_tried_again_for_the_next_command() {
    let bench = Bench::new();
    let (first, broken) = (bench.tools("", ("A", "")), bench.folder.path().join("project/broken"));
    fs::write(&broken, "").unwrap();
    first.settled().await;
    assert_eq!(first.mcp_status()[0].state, "failed");
    fs::remove_file(broken).unwrap();
    bench.started("", ("A", "")).await;
}
