//! Which addresses a model may fetch.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

use crate::Fallible;
use reyn_protocol::text;

/// Reads an address as a model gives it, which is often without `https://`.
pub fn parse(given: &str) -> Fallible<Url> {
    let given = given.trim();
    let has_scheme = given.contains("://");
    let url = if has_scheme { Url::parse(given) } else { Url::parse(&format!("https://{given}")) };
    let url = url.map_err(|error| {
        format!("{:?} is not a web address: {error}", text::one_line(given, 200))
    })?;
    check_form(&url)?;
    Ok(url)
}

pub fn check_form(url: &Url) -> Fallible<()> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(format!("only http and https can be fetched, not {}", url.scheme()));
    }
    // `https://trusted.example@other.example` misleads whoever approves it.
    if !url.username().is_empty() || url.password().is_some() {
        return Err("an address with a user name or password is refused".to_owned());
    }
    Ok(())
}

/// `addresses` are all that the host of `url` resolved to. One private one is enough to refuse.
/// With none, only a proxy can resolve it, and the name has to be judged.
pub fn check(url: &Url, addresses: &[IpAddr], allow_hosts: &[String]) -> Fallible<()> {
    let host = url.host_str().unwrap_or_default();
    let fault = match addresses.iter().find(|&&address| !is_public(address)) {
        Some(private) => format!("{private} is a private address"),
        None if addresses.is_empty() && is_private_name(host) => {
            "it is not found, and has the name of a private host".to_owned()
        }
        None => return Ok(()),
    };
    if allow_hosts.iter().any(|entry| lists(entry, url)) {
        return Ok(());
    }
    Err(format!("refused: {fault}, and {host} is not listed in web.allow_hosts"))
}

fn is_private_name(host: &str) -> bool {
    const ENDINGS: [&str; 11] = [
        "arpa",
        "corp",
        "home",
        "internal",
        "intranet",
        "lan",
        "local",
        "localdomain",
        "localhost",
        "private",
        "svc",
    ];
    host.trim_end_matches('.').rsplit_once('.').is_none_or(|(_, last)| ENDINGS.contains(&last))
}

/// Whether it is known to be private without looking a name up.
pub fn is_plainly_private(url: &Url) -> bool {
    literal(url).map_or(url.host_str() == Some("localhost"), |address| !is_public(address))
}

pub fn literal(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

/// An entry is `host`, `host:port` or `*.domain`.
fn lists(entry: &str, url: &Url) -> bool {
    let entry = entry.trim();
    if let Ok(address) = entry.parse() {
        return literal(url) == Some(address);
    }
    let entry = entry.split_once("://").map_or(entry, |(_, rest)| rest.trim_end_matches('/'));
    let (name, port) = match entry.rsplit_once(':').map(|(name, port)| (name, port.parse())) {
        Some((name, Ok(port))) => (name, Some(port)),
        _ => (entry, None),
    };
    let domain = name.strip_prefix("*.");
    let Ok(listed) = Host::parse(domain.unwrap_or(name)) else { return false };
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    let is_named = match domain {
        Some(_) => host.ends_with(&format!(".{listed}")),
        None => host == listed.to_string(),
    };
    is_named && port.is_none_or(|port| url.port_or_known_default() == Some(port))
}

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let is_special = matches!(
        address.octets(),
        [0 | 224..=255, ..] // this network; multicast, reserved and broadcast
            | [100, 64..=127, ..] // carrier-grade NAT, and many VPNs
            | [192, 0, 0, _] // protocol assignments
            | [198, 18..=19, ..] // benchmarking
    );
    !(is_special
        || address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let carried = |high, low| Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        // NAT64 and 6to4 carry an IPv4 address.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(carried(high, low))
        }
        // Protocol assignments such as Teredo, and documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] => false,
        [first, ..] => (0x2000..0x3fff).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(url: &str, resolved: &[&str], listed: &[&str]) -> bool {
        let resolved: Vec<_> = resolved.iter().map(|address| address.parse().unwrap()).collect();
        let listed: Vec<_> = listed.iter().map(ToString::to_string).collect();
        check(&parse(url).unwrap(), &resolved, &listed).is_ok()
    }

    #[test]
    fn only_global_addresses_are_public() {
        let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.1.1 172.31.0.1 192.0.0.9 \
            192.168.1.1 198.18.0.1 203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 fd00::1 fe80::1 \
            ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 2001:db8::1";
        let public = "8.8.8.8 100.128.0.1 172.32.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808";
        for (addresses, expected) in [(private, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn other_spellings_of_loopback_are_private_too() {
        for url in ["http://2130706433", "http://0x7f.1", "http://017700000001", "http://[::1]:8"] {
            assert!(is_plainly_private(&parse(url).unwrap()), "{url}");
        }
    }

    #[test]
    fn one_private_answer_refuses_a_name() {
        assert!(verdict("site.example", &["8.8.8.8"], &[]));
        assert!(!verdict("site.example", &["8.8.8.8", "10.0.0.1"], &[]));
    }

    #[test]
    fn a_name_that_only_a_proxy_resolves_is_judged_by_its_form() {
        assert!(verdict("site.example", &[], &[]));
        for private in ["wiki", "wiki.", "Wiki.Internal.", "printer.local", "a.localhost"] {
            assert!(!verdict(private, &[], &[]), "{private}");
        }
        assert!(verdict("wiki.internal", &[], &["*.internal"]));
    }

    #[test]
    fn an_entry_covers_only_the_host_and_port_that_it_names() {
        let allows = |entry, url| verdict(url, &["10.0.0.1"], &[entry]);
        assert!(allows("Wiki.Example", "http://wiki.example.:81/a"));
        assert!(allows("wiki.example:80", "http://wiki.example"));
        assert!(allows("http://wiki.example:81/", "http://wiki.example:81"));
        assert!(allows("*.example", "a.wiki.example"));
        assert!(allows("fd00::1", "http://[fd00::1]") && allows("[fd00::1]:81", "[fd00::1]:81"));
        assert!(!allows("wiki.example:80", "http://wiki.example:81"));
        assert!(!allows("wiki.example", "notwiki.example"));
        assert!(!allows("*.wiki.example", "notwiki.example"));
        assert!(!allows("10.0.0.1", "wiki.example"));
    }

    #[test]
    fn other_schemes_and_user_names_are_refused() {
        for url in ["file:///notes.txt", "ftp://site.example", "https://a.example@b.example"] {
            assert!(parse(url).is_err(), "{url}");
        }
    }
}
