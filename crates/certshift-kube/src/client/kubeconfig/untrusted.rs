//! A kubeconfig that someone else wrote, such as the one in a Cluster API Secret.

use certshift_core::{Code, Problem};

use super::parse::parse;
use super::schema::Kubeconfig;

/// Refuses a kubeconfig that would run a program, read a local file, or choose a proxy.
pub(in crate::client) fn parse_untrusted(
    source: &str,
    bytes: &[u8],
) -> Result<Kubeconfig, Problem> {
    let kubeconfig = parse(source, bytes)?;
    let Some(field) = unsafe_field(&kubeconfig) else { return Ok(kubeconfig) };
    let fix = "write it with the server's address and embedded credentials only";
    Err(Problem::new(Code::InvalidConfig, source, format!("is refused for its {field}"), fix))
}

fn unsafe_field(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let users = kubeconfig.users.iter().filter_map(|each| each.user.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters =
        kubeconfig.clusters.iter().filter_map(|each| each.cluster.as_ref()).flat_map(|cluster| {
            [
                ("proxy-url", cluster.proxy_url.is_some()),
                ("certificate-authority", cluster.certificate_authority.is_some()),
                (
                    "server, which is not https",
                    !cluster.server.as_ref().is_some_and(|it| it.starts_with("https://")),
                ),
            ]
        });
    users.chain(clusters).find(|(_, is_there)| *is_there).map(|(field, _)| field)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_runs_a_program_or_reads_a_file_is_accepted() {
        let user = |fields| format!("users: [{{name: u, user: {{{fields}}}}}]");
        let cluster = |fields| format!("clusters: [{{name: c, cluster: {{{fields}}}}}]");
        for (text, field) in [
            (user("exec: {command: a}"), "exec"),
            (user("<<: {exec: {command: a}}"), "exec"),
            (format!("{}\n---\n{}", user("token: a"), user("exec: {command: a}")), "exec"),
            (user("auth-provider: {name: oidc}"), "auth-provider"),
            (user("token: a, tokenFile: a"), "tokenFile"),
            (user("client-certificate: a"), "client-certificate"),
            (user("client-key: a"), "client-key"),
            (cluster("certificate-authority: a"), "certificate-authority"),
            (cluster("proxy-url: a"), "proxy-url"),
            (cluster("server: a"), "server, which is not https"),
        ] {
            let problem = parse_untrusted("s", text.as_bytes()).err().unwrap();
            assert_eq!(problem.message, format!("is refused for its {field}"), "{text}");
        }
        assert!(parse_untrusted("s", user("token: a, tokenFile: ''").as_bytes()).is_ok());
    }
}
