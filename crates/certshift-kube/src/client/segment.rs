//! Names from users' objects as parts of a URL path.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Makes `name` safe as one segment of a path that the caller builds.
pub fn url_segment(name: &str) -> String {
    utf8_percent_encode(&confine(name), ESCAPED).to_string()
}

/// The API server decodes `%2F` before it routes, so escaping is not enough. A name that could lead
/// to another path is changed into one that no object has.
pub(super) fn confine(name: &str) -> String {
    if matches!(name, "." | "..") { "_".to_owned() } else { name.replace(['/', '%'], "_") }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::{ApiClient, Kind};

    #[test]
    fn a_name_cannot_lead_to_another_object() {
        assert_eq!(url_segment("tls.v1"), "tls.v1");
        assert_eq!(url_segment("../../b/secrets/x"), ".._.._b_secrets_x");
        assert_eq!(url_segment(".."), "_");
        assert_eq!(url_segment("x?watch=1"), "x%3Fwatch%3D1");
    }

    #[tokio::test]
    async fn a_request_stays_within_its_kind_and_namespace() {
        let (sender, requests) = mpsc::channel();
        let address = testkit::net::http_server(move |request| {
            sender.send(request.split(' ').nth(1).unwrap().to_owned()).unwrap();
            404
        });
        let client = ApiClient::for_test(&address);
        for (namespace, name, path) in [
            ("a", "tls.v1", "/api/v1/namespaces/a/secrets/tls.v1"),
            ("a", "../../b/secrets/x", "/api/v1/namespaces/a/secrets/.._.._b_secrets_x"),
            ("a", "..", "/api/v1/namespaces/a/secrets/_"),
            ("a", "x?watch=1", "/api/v1/namespaces/a/secrets/x%3Fwatch=1"),
            ("b/secrets/x?", "y", "/api/v1/namespaces/b_secrets_x%3F/secrets/y"),
        ] {
            client.get_metadata(&Kind::Secret.named(namespace, name)).await.unwrap();
            assert_eq!(requests.try_recv().unwrap(), path);
        }
    }
}
