//! Reaching an address that a stranger chose.

use std::net::{IpAddr, SocketAddr};

use reqwest::Client;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::Url;

use super::{address, client};
use crate::Fallible;
use reyn_host::network::Network;

#[derive(Debug, thiserror::Error)]
#[error("{0} is not found; it is wrong, or this machine is offline")]
pub struct NotFound(String);

/// A client for `url` alone. It connects to the very addresses that passed `check`, so a second
/// lookup cannot change them. A host that has none here is left to the proxy, if there is one.
pub async fn checked_client(
    url: &Url,
    network: Network,
    check: impl FnOnce(&[IpAddr]) -> Fallible<()>,
) -> Fallible<Client> {
    let host = url.host_str().unwrap_or_default().to_owned();
    let sockets: Vec<SocketAddr> = match address::literal(url) {
        Some(address) => vec![(address, 0).into()],
        None => tokio::net::lookup_host((host.as_str(), 0)).await.into_iter().flatten().collect(),
    };
    let addresses: Vec<_> = sockets.iter().map(SocketAddr::ip).collect();
    check(&addresses)?;
    let is_public = addresses.into_iter().all(address::is_public);
    let network = if is_public { network } else { network.without_proxy() };
    client(network, move |builder| builder.dns_resolver(Pinned { host, sockets })).await
}

struct Pinned {
    host: String,
    sockets: Vec<SocketAddr>,
}

impl Resolve for Pinned {
    fn resolve(&self, name: Name) -> Resolving {
        let name = name.as_str().to_owned();
        let pinned = (name == self.host).then(|| self.sockets.clone());
        Box::pin(async move {
            let sockets = match pinned {
                Some(none) if none.is_empty() => return Err(NotFound(name).into()),
                Some(sockets) => sockets,
                // The proxy's own name.
                None => tokio::net::lookup_host((name, 0)).await?.collect(),
            };
            Ok(Box::new(sockets.into_iter()) as Addrs)
        })
    }
}
