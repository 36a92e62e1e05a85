//! Which servers are reached without the environment's proxy, by the rules of Go's `net/http`.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::client::address::Address;

/// `no_proxy` is the value of `NO_PROXY`. An entry that is not valid matches nothing.
pub(super) fn is_exempt(server: &Address, no_proxy: &str) -> bool {
    server.host == "localhost"
        || ip(&server.host).is_some_and(|ip| ip.is_loopback())
        || no_proxy.to_ascii_lowercase().split(',').any(|entry| matches(entry.trim(), server))
}

fn matches(entry: &str, server: &Address) -> bool {
    if entry == "*" {
        return true;
    }
    let server_ip = ip(&server.host);
    if let Ok(network) = entry.parse::<IpNet>() {
        return server_ip.is_some_and(|ip| network.contains(&ip));
    }
    let host = match entry.rsplit_once(':') {
        Some((host, port)) if ip(entry).is_none() => {
            if !port.is_empty() && port != server.port.to_string() {
                return false;
            }
            host.trim_matches(['[', ']'])
        }
        _ => entry,
    };
    match server_ip {
        Some(_) => ip(host) == server_ip,
        None => matches_domain(host, &server.host),
    }
}

/// `a.test` matches itself and its subdomains. `.a.test` and `*.a.test` match only the subdomains.
fn matches_domain(pattern: &str, host: &str) -> bool {
    let parent = pattern.strip_prefix("*.").or_else(|| pattern.strip_prefix('.'));
    !pattern.is_empty()
        && (host == pattern || host.ends_with(&format!(".{}", parent.unwrap_or(pattern))))
}

fn ip(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|ip: IpAddr| ip.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_what_no_proxy_lists_are_exempt() {
        for (server, no_proxy, expected) in [
            ("localhost", "", true),
            ("127.0.0.2:6443", "", true),
            ("[::1]", "", true),
            ("[::ffff:127.0.0.1]", "", true),
            ("api.corp.test", "", false),
            ("api.corp.test.", ",", false),
            ("api.corp.test", "a, *", true),
            ("api.corp.test", "corp.test", true),
            ("API.corp.test", " a.test , CORP.test,", true),
            ("corp.test", "corp.test", true),
            ("notcorp.test", "corp.test", false),
            ("api.corp.test", ".corp.test", true),
            ("api.corp.test", "*.corp.test", true),
            ("corp.test", ".corp.test,*.corp.test", false),
            ("api.corp.test", "*corp.test,api.*,a.test corp.test", false),
            ("api.corp.test", "corp.test:443", true),
            ("api.corp.test:6443", "corp.test:443,:6443", false),
            ("api.corp.test", "10.0.0.0/8,https://api.corp.test", false),
            ("10.1.2.3:6443", "10.1.2.3", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3:6443", "10.1.2.3:443,10.1.2.30,10.*,.2.3", false),
            ("10.1.2.3", "bad/99,10.9.9.9/8", true),
            ("11.1.2.3", "10.0.0.0/8,::/0", false),
            ("[fd00::1]", "fd00::/8", true),
            ("[fd00::1]", "fd00:0::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("[fd00::1]:6443", "[fd00::1]:443", false),
        ] {
            let address = Address::parse(server, 443).unwrap();
            assert_eq!(is_exempt(&address, no_proxy), expected, "{server} with {no_proxy:?}");
        }
    }
}
