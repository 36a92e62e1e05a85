//! Which proxy leads to an API server.

use std::fmt;

use certshift_core::{Code, Problem};
use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

use super::no_proxy::is_exempt;
use crate::client::address::Address;
use crate::client::kubeconfig::Context;

const PROXY_URL: &str = "proxy-url";

#[derive(Clone)]
pub(in crate::client) struct Proxy {
    pub(super) protocol: Protocol,
    pub(super) address: Address,
    /// The user name and the password.
    pub(super) login: Option<(String, Zeroizing<String>)>,
    /// The variable or the field that named this proxy.
    setting: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    Https,
    Socks5,
}

impl Proxy {
    /// A cluster's `proxy-url` always applies. Otherwise the environment, which `variable` reads,
    /// decides.
    pub(in crate::client) fn choose(
        context: &Context,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, Problem> {
        let first_set = |names: [&'static str; 2]| {
            let set = |name| Some((name, variable(name).filter(|value| !value.is_empty())?));
            names.into_iter().find_map(set)
        };
        let no_proxy = first_set(["NO_PROXY", "no_proxy"]).unwrap_or_default().1;
        let chosen = match &context.cluster.proxy_url {
            Some(url) => Some((PROXY_URL, url.clone())),
            None if is_exempt(&context.server.address, &no_proxy) => None,
            None if context.server.is_https => first_set(["HTTPS_PROXY", "https_proxy"]),
            None => first_set(["HTTP_PROXY", "http_proxy"]),
        };
        let Some((setting, url)) = chosen else { return Ok(None) };
        Self::parse(setting, url.trim()).map(Some).ok_or_else(|| {
            let source = match setting {
                PROXY_URL => format!("the {PROXY_URL} of {}", context.cluster_source),
                name => name.to_owned(),
            };
            // The URL is not quoted, because it may hold a password.
            let message = "is not the URL of an http, https or socks5 proxy";
            Problem::new(Code::InvalidConfig, source, message, "write it as http://HOST:PORT")
        })
    }

    /// What to do when this proxy does not lead to `server`.
    pub(super) fn fix(&self, server: &Address) -> String {
        match self.setting {
            PROXY_URL => format!("check the proxy, and the cluster's {PROXY_URL}"),
            name => format!("check the proxy and {name}, or add {} to NO_PROXY", server.host),
        }
    }

    fn parse(setting: &'static str, url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (protocol, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            _ => return None,
        };
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some(Self {
            protocol,
            address: Address::parse(rest.split('/').next()?, default_port)?,
            login: (!login.is_empty()).then(|| (decode(user), decode(password).into())),
            setting,
        })
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.protocol {
            Protocol::Http => "http",
            Protocol::Https => "https",
            Protocol::Socks5 => "socks5",
        };
        write!(f, "{scheme}://{} from {}", self.address, self.setting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `environment` holds words of the form `NAME=VALUE`.
    fn choose(cluster: &str, environment: &str) -> Result<Option<Proxy>, Problem> {
        let text = format!(
            "contexts: [{{name: c, context: {{cluster: c}}}}]\nclusters: [{{name: c, cluster: {{{cluster}}}}}]"
        );
        let context = Context::select("k", serde_saphyr::from_str(&text).unwrap(), Some("c"));
        Proxy::choose(&context.unwrap(), |name| {
            let mut variables = environment.split(' ').filter_map(|word| word.split_once('='));
            variables.find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
        })
    }

    #[test]
    fn the_proxy_is_the_one_that_kubectl_uses() {
        let (https, http) = ("server: https://a.test", "server: http://a.test");
        let own = "server: https://localhost, proxy-url: socks5://own";
        for (cluster, environment, expected) in [
            (https, "", None),
            (https, "HTTP_PROXY=p ALL_PROXY=p", None),
            (https, "HTTPS_PROXY=p:3128 https_proxy=q", Some("http://p:3128 from HTTPS_PROXY")),
            (https, "HTTPS_PROXY= https_proxy=HTTPS://q/", Some("https://q:443 from https_proxy")),
            (
                https,
                "HTTPS_PROXY=socks5h://u:p@[::1]",
                Some("socks5://[::1]:1080 from HTTPS_PROXY"),
            ),
            (https, "HTTPS_PROXY=p NO_PROXY= no_proxy=test", None),
            (https, "HTTPS_PROXY=p NO_PROXY=b no_proxy=*", Some("http://p:80 from HTTPS_PROXY")),
            (https, "HTTPS_PROXY=ftp://p NO_PROXY=*", None),
            (http, "HTTPS_PROXY=p", None),
            (http, "http_proxy=p", Some("http://p:80 from http_proxy")),
            ("server: https://127.0.0.1", "HTTPS_PROXY=p", None),
            (own, "HTTPS_PROXY=p NO_PROXY=*", Some("socks5://own:1080 from proxy-url")),
        ] {
            let found = choose(cluster, environment).unwrap().map(|proxy| proxy.to_string());
            assert_eq!(found.as_deref(), expected, "{cluster} with {environment}");
        }
    }

    #[test]
    fn an_invalid_proxy_is_named_and_not_quoted() {
        for url in ["socks4://u:hunter2@p", "http://u:hunter2@p:99999", "u:hunter2", "http://"] {
            let problem = choose("server: https://a.test", &format!("HTTPS_PROXY={url}")).err();
            let expected = "HTTPS_PROXY is not the URL of an http, https or socks5 proxy";
            assert_eq!(problem.unwrap().summary(), expected);
        }
    }
}
