//! The browser's return from a login server: to a port of this machine, or by way of a paste.

use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use url::Url;

use crate::Fallible;
use reyn_host::clock::timeout;

const LOGIN_TIME: Duration = Duration::from_mins(10);
const REQUEST_BYTES: u64 = 64 * 1024;

pub struct Return {
    pub address: String,
    listener: TcpListener,
}

impl Return {
    pub async fn listen(port: Option<u32>) -> Fallible<Self> {
        // A fixed port was registered by hand, and other clients use this name with it.
        let host = if port.is_some() { "localhost" } else { "127.0.0.1" };
        let port =
            u16::try_from(port.unwrap_or(0)).map_err(|_| "oauth.callback_port is no port")?;
        let cannot = |error| format!("cannot listen on port {port} for the browser: {error}");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot)?;
        let port = listener.local_addr().map_err(cannot)?.port();
        Ok(Self { address: format!("http://{host}:{port}/callback"), listener })
    }

    /// The first address that carries `state`, which only this login's own page knows.
    pub async fn wait(self, state: &str, person: &mut impl Person) -> Fallible<Url> {
        // A browser may open a connection that it never uses.
        let mut visits = JoinSet::new();
        let first = async {
            loop {
                tokio::select! {
                    Ok((stream, _)) = self.listener.accept() => {
                        visits.spawn(visit(stream, state.to_owned()));
                    }
                    Some(visited) = visits.join_next() => if let Ok(Some(answer)) = visited {
                        return answer;
                    },
                    line = person.pasted() => match answer(&line, state) {
                        Some(answer) => return answer,
                        None if line.trim().is_empty() => {}
                        None => person.tell(&format!(
                            "That is not where this login ends. Paste the whole address, from {}",
                            self.address
                        )),
                    },
                }
            }
        };
        let minutes = LOGIN_TIME.as_secs() / 60;
        let answer = timeout(LOGIN_TIME, first).await;
        answer.ok_or_else(|| format!("the browser did not come back within {minutes} minutes"))
    }
}

pub fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Only the query counts, since a browser may show an address without its scheme.
fn answer(address: &str, state: &str) -> Option<Url> {
    let (_, query) = address.trim().trim_matches(['"', '\'']).split_once('?')?;
    let url = Url::parse(&format!("http://localhost/?{query}")).ok()?;
    let has = |name| parameter(&url, name).is_some();
    (parameter(&url, "state")? == state && (has("code") || has("error"))).then_some(url)
}

async fn visit(mut stream: TcpStream, state: String) -> Option<Url> {
    let mut lines = BufReader::new((&mut stream).take(REQUEST_BYTES)).lines();
    let request = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    let answer = answer(request.split(' ').nth(1)?, &state);
    let (status, page) = match answer {
        Some(_) => ("200 OK", "You can close this page, and go back to reyn."),
        None => ("404 Not Found", "This is not the login that reyn waits for."),
    };
    let head = format!("Content-Type: text/plain\r\nContent-Length: {}", page.len());
    let response = format!("HTTP/1.1 {status}\r\n{head}\r\nConnection: close\r\n\r\n{page}");
    _ = stream.write_all(response.as_bytes()).await;
    answer
}

/// The one who logs in.
pub trait Person {
    /// Has them open this page.
    fn show(&mut self, page: &Url) -> Fallible<()>;
    /// The next line that they paste. It never comes if they cannot.
    fn pasted(&mut self) -> impl Future<Output = String>;
    fn tell(&mut self, problem: &str);
}
