//! A loopback port that no other test is given, also while nothing listens on it.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpSocket;

/// A server that asks for it by number can listen there. Until one does, connections are refused.
#[derive(Clone)]
pub struct Port(Arc<TcpSocket>);

impl Port {
    pub fn new() -> Self {
        Self(bound(([127, 0, 0, 1], 0).into()).into())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn socket(&self) -> TcpSocket {
        bound(self.address())
    }
}

fn bound(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    socket
}
