//! OAuth, against the official SDK's authorisation server.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use url::{Position, Url};

use super::{modern, script, servers, with_server, written};
use crate::support::{Port, Running, wait_until};
use crate::tools::{ALLOW_ALL, Bench, Call, Site, assert_has};

const ADVICE: &str = "`reyn mcp login it`";

struct Guarded {
    bench: Bench,
    origin: String,
    _server: Running,
}

impl Guarded {
    fn start(options: &[&str]) -> Option<Self> {
        let mut server =
            Running::start(Command::new("node").arg(script("guarded.mjs")?).args(options));
        let origin = server.wait_for_json(|_| true)["origin"].as_str().unwrap().to_owned();
        let mut bench = with_server(&json!({"url": format!("{origin}/mcp")}), ALLOW_ALL);
        bench.project.env.insert("BROWSER".into(), "node -e fetch(process.argv[1])".into());
        Some(Self { bench, origin, _server: server })
    }

    fn logged_in(options: &[&str]) -> Option<Self> {
        Self::start(options).inspect(Self::log_in)
    }

    fn log_in(&self) {
        self.bench.project.run(&["mcp", "login", "it"]).success().stdout_has("has 1 tool");
    }

    fn control(&self, query: &str) -> Value {
        let answer = get(&format!("{}/control?{query}", self.origin));
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    fn state(&self) -> Value {
        servers(&self.bench.project)["it"]["state"].clone()
    }

    /// A login with no browser, its input, and where a browser would have ended.
    fn begin(&self) -> (Running, io::PipeWriter, String) {
        let (reader, input) = io::pipe().unwrap();
        let mut command = self.bench.project.command(&["mcp", "login", "it", "--json"]);
        let mut login = Running::start(command.env_remove("BROWSER").stdin(reader));
        let page = get(login.wait_for_json(|_| true)["url"].as_str().unwrap());
        let end = page.lines().find_map(|line| line.strip_prefix("Location: ")).expect(&page);
        (login, input, end.to_owned())
    }
}

/// The whole response, with no redirect followed.
fn get(url: &str) -> String {
    let url = Url::parse(url).unwrap();
    let mut stream = TcpStream::connect(("127.0.0.1", url.port().unwrap())).unwrap();
    write!(stream, "GET {} HTTP/1.0\r\n\r\n", &url[Position::BeforePath..]).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn whoami() -> Call<'static> {
    ("mcp__it__whoami", json!({}))
}

#[test]
fn a_login_is_the_users_alone_and_ends_at_logout() {
    let Some(it) = Guarded::start(&[]) else { return };
    let Bench { project, model, .. } = &it.bench;
    it.bench.start(&[whoami()]).wait().exits(2).stderr_has(ADVICE);
    assert_eq!(it.state(), "needs login");
    it.log_in();
    assert_eq!(it.bench.run([whoami()]), ["You hold [hidden]"]);

    let files = fs::read_dir(project.home.join(".local/share/reyn/mcp/logins")).unwrap();
    let modes: Vec<_> =
        files.map(|it| it.unwrap().metadata().unwrap().permissions().mode()).collect();
    assert!(!modes.is_empty() && modes.iter().all(|mode| mode & 0o777 == 0o600), "{modes:?}");
    let seen = written(project)
        + &model.requests().iter().map(|it| it.body.to_string()).collect::<String>();
    let issued = it.control("")["issued"].as_array().unwrap().clone();
    assert!(
        issued.len() == 2 && !issued.iter().any(|token| seen.contains(token.as_str().unwrap()))
    );

    let logout = || project.run(&["mcp", "logout", "it", "--json"]).success().json();
    assert_eq!(logout(), [json!({"name": "it", "logged_out": true})]);
    assert_eq!((it.control("")["live"].clone(), it.state()), (json!(0), json!("needs login")));
    assert_eq!(logout()[0]["logged_out"], false);
}

#[test]
fn a_token_goes_to_no_other_address_of_the_same_name() {
    let Some(it) = Guarded::logged_in(&[]) else { return };
    let tell = async |headers: HeaderMap| {
        if headers.contains_key("authorization") {
            StatusCode::IM_A_TEAPOT
        } else {
            StatusCode::UNAUTHORIZED
        }
    };
    let other = Site::serve(Router::new().fallback(tell));
    it.bench
        .project
        .config(&json!({"mcp": {"servers": {"it": {"url": other.url("/mcp")}}}}).to_string());
    assert_has(servers(&it.bench.project)["it"]["error"].as_str().unwrap(), "it asks for a login");
}

#[test]
fn a_token_is_renewed_before_it_expires_and_when_it_is_refused() {
    let Some(it) = Guarded::start(&["--whole-site"]) else { return };
    it.control("life=0");
    it.log_in();
    let state = it.control("life=3600");
    assert!(state["refreshes"].as_u64() > Some(0) && state["refusals"] == 0, "{state}");
    assert_eq!(it.state(), "ready");
    let before = it.control("expire=1")["refreshes"].as_u64().unwrap();
    assert_eq!(it.bench.run([whoami()]), ["You hold [hidden]"]);
    assert_eq!(it.control("")["refreshes"], before + 1);
}

#[test]
fn two_processes_that_are_refused_at_once_renew_once() {
    let Some(it) = Guarded::logged_in(&[]) else { return };
    it.control("expire=1&refusalsBeforeRefresh=2");
    for listing in [(); 2].map(|()| it.bench.project.spawn(&["mcp", "list"])) {
        listing.wait().success().stdout_has("ready");
    }
    assert_eq!(it.control("")["refreshes"], 1);
}

#[test]
fn a_running_engine_picks_up_a_login_and_says_when_it_is_revoked() {
    let Some(it) = Guarded::start(&[]) else { return };
    let mut console = it.bench.project.console(120, 30);
    console.wait_for("Chat");
    // Reports pile up in the chat, so a mark tells the newest from the others.
    let mut round = 0;
    let mut reports = |wanted: &str| {
        wait_until(wanted, || {
            round += 1;
            let mark = format!("round {round}.");
            console.send(&format!("!echo round $(({round})).")).wait_for(&mark);
            let report = |screen: &str| {
                Some(screen.rsplit_once(&mark)?.1.split_once("• it ")?.1.starts_with(wanted))
            };
            let screen = console.send("/mcp").wait_until("a report", |it| report(it).is_some());
            report(&screen).unwrap()
        });
    };
    reports("needs login");
    it.log_in();
    reports("ready · 1 tool");

    it.control("revoke=1");
    let [refused] = it.bench.run([whoami()]);
    assert_has(&refused, &format!("its login has expired or was revoked; run {ADVICE}"));
    reports("needs login");
    it.log_in();
    assert_eq!(it.bench.run([whoami()]), ["You hold [hidden]"]);
}

#[test]
fn without_a_browser_the_address_is_printed_and_a_paste_is_taken() {
    let Some(it) = Guarded::start(&[]) else { return };
    let (mut login, mut input, end) = it.begin();
    let foreign = end.replace("state=", "state=x");
    assert_has(&get(&foreign), "404");
    writeln!(input, "{foreign}").unwrap();
    login.wait_for_stderr("Paste the whole address");
    write!(input, "\r\n  {} \r\n", end.trim_start_matches("http://")).unwrap();
    assert_eq!(login.wait().success().json()[1]["state"], "ready");
}

#[test]
fn a_login_that_is_denied_leaves_the_earlier_one() {
    let Some(it) = Guarded::logged_in(&[]) else { return };
    let (login, _, end) = it.begin();
    get(&end.replace("code=", "error=access_denied&was="));
    login.wait().exits(1).stderr_has("access_denied");
    assert_eq!(it.state(), "ready");
}

#[test]
fn a_client_that_was_registered_by_hand_logs_in_and_renews() {
    let Some(it) = Guarded::start(&[]) else { return };
    let reserved = Port::new();
    let port = reserved.address().port();
    it.control(&format!("redirect=http://localhost:{port}/callback"));
    let oauth = json!({"clientId": "registered", "clientSecret": "the-client-secret", "callbackPort": port});
    let server = json!({"url": format!("{}/mcp", it.origin), "oauth": oauth});
    let project = &it.bench.project;
    project.config("").write(".mcp.json", json!({"mcpServers": {"it": server}}).to_string());
    let (login, _, end) = it.begin();
    get(&end);
    login.wait().success();
    it.control("expire=1");
    assert_eq!(it.state(), "ready");

    project.run(&["mcp", "rm", "it"]).success();
    project.run(&["mcp", "add", "it", &format!("{}/mcp", it.origin)]).success();
    assert_eq!(it.state(), "needs login");
}

#[test]
fn a_server_that_has_no_use_for_a_login_says_so() {
    let open = modern();
    let login =
        |server: Value| with_server(&server, "").project.run(&["mcp", "login", "it"]).exits(1);
    login(json!({"url": open.url("/mcp")})).stderr_has("does not ask for a login");

    let closed = Site::serve(Router::new().fallback(StatusCode::UNAUTHORIZED));
    login(json!({"url": closed.url("/mcp")})).stderr_has("a key under headers");
    let keyed = json!({"url": closed.url("/mcp"), "headers": {"Authorization": "Bearer old"}});
    let listed = servers(&with_server(&keyed, "").project);
    assert_has(listed["it"]["error"].as_str().unwrap(), "refused the Authorization header");
}
