//! The `server` of a kubeconfig's cluster.

use http::Uri;

use crate::client::address::Address;

#[derive(Clone, Debug)]
pub(in crate::client) struct Server {
    /// With the path, if any, that comes before the API's own.
    pub(in crate::client) url: Uri,
    pub(in crate::client) address: Address,
    pub(in crate::client) is_https: bool,
}

impl Server {
    /// The error completes a sentence, and does not quote `text`, which may hold a password.
    pub(super) fn parse(text: &str, has_tls_settings: bool) -> Result<Self, &'static str> {
        const INVALID: &str = "is not a valid URL";
        let url: Uri = match text.trim() {
            text if text.contains("://") => text.parse(),
            // kubectl takes it for plain HTTP and ignores the TLS settings, which is rarely meant.
            _ if has_tls_settings => return Err("does not begin with https://"),
            text => format!("http://{text}").parse(),
        }
        .map_err(|_| INVALID)?;
        let is_https = match url.scheme_str() {
            Some("https") => true,
            Some("http") => false,
            _ => return Err("begins with neither https:// nor http://"),
        };
        let authority = url.authority().ok_or(INVALID)?.as_str();
        if authority.contains('@') {
            return Err("holds a user name, which belongs in the user entry");
        }
        let address = Address::parse(authority, if is_https { 443 } else { 80 }).ok_or(INVALID)?;
        Ok(Self { url, address, is_https })
    }

    /// The URL for messages, without its query.
    pub(in crate::client) fn name(&self) -> String {
        let url = self.url.to_string();
        url.split('?').next().unwrap_or_default().trim_end_matches('/').to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_a_url_or_a_host_for_plain_http() {
        for (text, has_tls_settings, expected) in [
            ("https://a.test", true, Ok(("https://a.test", "a.test:443"))),
            ("HTTPS://A.test:6443/", true, Ok(("https://A.test:6443", "a.test:6443"))),
            (
                "https://[fd00::1]:1/k8s/c?t=x",
                true,
                Ok(("https://[fd00::1]:1/k8s/c", "[fd00::1]:1")),
            ),
            ("localhost:8001", false, Ok(("http://localhost:8001", "localhost:8001"))),
            ("a.test:6443", true, Err("does not begin with https://")),
            ("unix://a", false, Err("begins with neither https:// nor http://")),
            ("https://a.test:66443", true, Err("is not a valid URL")),
            ("https://a b", true, Err("is not a valid URL")),
            ("https://:6443", true, Err("is not a valid URL")),
            ("https://u:p@a.test", true, Err("holds a user name, which belongs in the user entry")),
        ] {
            let found = Server::parse(text, has_tls_settings);
            let found = found.map(|server| (server.name(), server.address.to_string()));
            assert_eq!(
                found,
                expected.map(|(name, address)| (name.into(), address.into())),
                "{text}"
            );
        }
    }
}
