//! How one shell reaches the network: its proxies, and the certificates that it trusts.
//!
//! Every HTTP client starts here, because by itself reqwest reads these from the process, which may
//! have been started by another shell.

use std::env;
use std::path::PathBuf;

use reqwest::{Certificate, Client, ClientBuilder, NoProxy, Proxy};
use rustls::RootCertStore;
use rustls_native_certs::load_certs_from_paths;
use url::{Host, Url};

use reyn_protocol::{Env, Launch};

const CERT_FILE: &str = "SSL_CERT_FILE";
const CERT_DIR: &str = "SSL_CERT_DIR";
const LINUX_CERT_DIRS: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

/// It has no `Debug`, since a proxy's address may hold a password.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Network {
    /// `None` goes past the system's own proxy too.
    proxies: Option<Proxies>,
    /// `None` trusts no certificate.
    roots: Option<Roots>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Proxies {
    http: Option<String>,
    https: Option<String>,
    except: Option<String>,
}

/// The default is the system's own.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Roots {
    file: Option<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Network {
    pub fn of(launch: &Launch) -> Self {
        Self { proxies: Some(Proxies::of(&launch.env)), roots: Some(Roots::of(launch)) }
    }

    pub fn without_proxy(self) -> Self {
        Self { proxies: None, ..self }
    }

    /// For plain HTTP, which need not wait for certificates to load.
    pub fn without_tls(self) -> Self {
        Self { roots: None, ..self }
    }

    /// No more than one address needs.
    pub fn toward(self, url: &Url) -> Self {
        let network = if url.scheme() == "http" { self.without_tls() } else { self };
        if is_loopback(url) { network.without_proxy() } else { network }
    }

    /// This, and building the client, block while certificates are loaded.
    pub fn client(&self) -> ClientBuilder {
        install_crypto();
        let builder = Client::builder().user_agent(concat!("reyn/", env!("CARGO_PKG_VERSION")));
        let builder = match &self.proxies {
            Some(proxies) => proxies.apply(builder),
            None => builder.no_proxy(),
        };
        match &self.roots {
            Some(roots) => roots.apply(builder),
            None => builder.tls_certs_only([]),
        }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    }
}

impl Proxies {
    fn of(env: &Env) -> Self {
        let variable = |name: &str| {
            let value = env.text(name).or_else(|| env.text(&name.to_lowercase()))?.trim();
            (!value.is_empty()).then(|| value.to_owned())
        };
        // Under CGI, a visitor's `Proxy` header arrives as `HTTP_PROXY`.
        if env.get("REQUEST_METHOD").is_some() {
            return Self::default();
        }
        Self {
            http: variable("HTTP_PROXY").or_else(|| variable("ALL_PROXY")),
            https: variable("HTTPS_PROXY").or_else(|| variable("ALL_PROXY")),
            except: variable("NO_PROXY"),
        }
    }

    fn apply(&self, builder: ClientBuilder) -> ClientBuilder {
        // Only reqwest's own lookup finds the proxy in the settings of macOS.
        if self.http.is_none()
            && self.https.is_none()
            && *self == Self::of(&env::vars_os().collect())
        {
            return builder;
        }
        // reqwest would take `localhost:3128` for an address with the scheme `localhost`.
        let whole =
            |at: &String| if at.contains("://") { at.clone() } else { format!("http://{at}") };
        let http = self.http.as_ref().map(whole).map(Proxy::http);
        let https = self.https.as_ref().map(whole).map(Proxy::https);
        let except = self.except.as_deref().and_then(NoProxy::from_string);
        let usable = [http, https].into_iter().flatten().flatten();
        usable.fold(builder.no_proxy(), |builder, proxy| {
            builder.proxy(proxy.no_proxy(except.clone()))
        })
    }
}

impl Roots {
    fn of(launch: &Launch) -> Self {
        let variable = |name| launch.env.get(name).filter(|value| !value.is_empty());
        let folders = variable(CERT_DIR).into_iter().flat_map(env::split_paths);
        let folders = folders.filter(|folder| !folder.as_os_str().is_empty());
        Self {
            file: variable(CERT_FILE).map(|file| launch.folder().join(file)),
            folders: folders.map(|folder| launch.folder().join(folder)).collect(),
        }
    }

    fn apply(&self, builder: ClientBuilder) -> ClientBuilder {
        if *self != Self::default() {
            return builder.tls_certs_only(self.load());
        }
        // On Linux, the system's verifier would follow the variables of this process.
        if cfg!(target_os = "linux")
            && [CERT_FILE, CERT_DIR].iter().any(|name| env::var_os(name).is_some())
        {
            let system = Self { file: None, folders: LINUX_CERT_DIRS.map(PathBuf::from).into() };
            return builder.tls_certs_only(system.load());
        }
        builder
    }

    fn load(&self) -> Vec<Certificate> {
        let in_file = load_certs_from_paths(self.file.as_deref(), None);
        let in_folders =
            self.folders.iter().map(|folder| load_certs_from_paths(None, Some(folder)));
        let all = in_folders.chain([in_file]).flat_map(|found| found.certs);
        // One that cannot be parsed would make reqwest refuse them all.
        let sound = all.filter(|cert| RootCertStore::empty().add(cert.clone()).is_ok());
        sound.flat_map(|cert| Certificate::from_der(&cert)).collect()
    }
}

/// reqwest panics without a provider.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
fn install_crypto() {
    // An error only says that it is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
