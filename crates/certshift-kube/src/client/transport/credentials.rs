//! Reads the CAs and the credentials that a context embeds or names.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Problem, text, token_key_id};
use certshift_runtime::kubeconfig::DataOrPath;
use http::HeaderValue;
use http::header::InvalidHeaderValue;
use zeroize::Zeroizing;

use super::tls::{ClientCertificate, Verification};
use crate::client::kubeconfig::Context;

#[derive(Clone, Default)]
pub(super) struct Credentials {
    /// The value of the `Authorization` header.
    pub(super) authorization: Option<HeaderValue>,
    pub(super) certificate: Option<ClientCertificate>,
}

impl Credentials {
    pub(super) fn read(context: &Context) -> Result<Self, Problem> {
        Ok(Self { authorization: authorization(context)?, certificate: certificate(context)? })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.authorization.is_none() && self.certificate.is_none()
    }
}

/// The public parts of the credentials that a kubeconfig itself holds. An exec plugin is not run.
#[derive(Clone, Debug, Default)]
pub struct OwnCredentials {
    /// Names the user's entry, for messages.
    pub source: String,
    pub certificate: Option<Certificate>,
    /// The id of the key that signed its token.
    pub token_key: Option<String>,
    pub cas: Vec<Certificate>,
}

impl OwnCredentials {
    pub(in crate::client) fn read(context: &Context) -> Result<Self, Problem> {
        let Credentials { authorization, certificate } = Credentials::read(context)?;
        let token = authorization.as_ref().and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
        Ok(Self {
            source: context.user_source.clone(),
            certificate: certificate.and_then(|it| it.leaf()),
            token_key: token.and_then(token_key_id),
            cas: match read_verification(context)? {
                Verification::Against(cas) => cas,
                Verification::Skipped => Vec::new(),
            },
        })
    }
}

pub(super) fn read_verification(context: &Context) -> Result<Verification, Problem> {
    let Context { cluster, cluster_source, .. } = context;
    if !context.server.is_https {
        // Only an https proxy is left to verify.
        return Ok(Verification::Against(system_roots()));
    }
    if cluster.insecure_skip_tls_verify {
        return Ok(Verification::Skipped);
    }
    let (data, path) = (&cluster.certificate_authority_data, &cluster.certificate_authority);
    let roots = match read_field("certificate-authority", cluster_source, data.as_deref(), path)? {
        Some(contents) => contents.require_certificates()?.to_vec(),
        None => system_roots(),
    };
    if roots.is_empty() {
        let message = "has no certificate-authority, and the system has no CAs";
        let fix = "add the cluster's CA to the kubeconfig, or set SSL_CERT_FILE";
        return Err(Problem::new(Code::InvalidConfig, cluster_source, message, fix));
    }
    Ok(Verification::Against(roots))
}

pub(super) fn bearer_header(source: &str, token: &str) -> Result<HeaderValue, Problem> {
    let token = token.trim();
    let header = sensitive(&Zeroizing::new(format!("Bearer {token}"))).ok();
    header.filter(|_| !token.is_empty()).ok_or_else(|| {
        let message = "is empty, or has a line break or a control character inside";
        Problem::new(Code::InvalidConfig, source, message, "give one token, on one line")
    })
}

pub(super) fn basic_header(user: &str, password: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    sensitive(&format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
}

fn sensitive(value: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    let mut header = HeaderValue::from_str(value)?;
    header.set_sensitive(true);
    Ok(header)
}

/// As with kubectl, a `tokenFile` that can be read wins over a `token`.
fn authorization(context: &Context) -> Result<Option<HeaderValue>, Problem> {
    let Context { user, user_source, .. } = context;
    let from_file = user.token_file.as_ref().map(|path| {
        let source = format!("the tokenFile of {user_source}");
        let fix = "correct the path, which starts at the kubeconfig's folder; a token itself belongs in token";
        let bytes = certshift_files::read(Path::new(path))
            .map_err(|problem| without_missing_path(problem, path, &source, fix))?;
        bearer_header(&source, &text::decode(&bytes))
    });
    match (from_file, &user.token) {
        (Some(Ok(header)), _) => Ok(Some(header)),
        (_, Some(token)) => bearer_header(&format!("the token of {user_source}"), token).map(Some),
        (Some(Err(problem)), None) => Err(problem),
        (None, None) => {
            Ok(user.username.as_ref().and_then(|name| basic_header(name, &user.password).ok()))
        }
    }
}

fn certificate(context: &Context) -> Result<Option<ClientCertificate>, Problem> {
    let Context { user, user_source, .. } = context;
    let data = user.client_certificate_data.as_deref();
    let Some(chain) =
        read_field("client-certificate", user_source, data, &user.client_certificate)?
    else {
        return Ok(None);
    };
    let data = user.client_key_data.as_deref().map(String::as_str);
    let keys = read_field("client-key", user_source, data, &user.client_key)?.ok_or_else(|| {
        let (message, fix) =
            ("has a client certificate but no key", "add client-key or client-key-data");
        Problem::new(Code::InvalidConfig, user_source, message, fix)
    })?;
    ClientCertificate::new(&chain, &keys).map(Some)
}

/// Reads `FIELD-data`, or else the file that `FIELD` names.
fn read_field(
    field: &str,
    entry: &str,
    data: Option<&str>,
    path: &Option<String>,
) -> Result<Option<Contents>, Problem> {
    if let Some(data) = data {
        let source = format!("the {field}-data of {entry}");
        return Contents::parse(&source, &DataOrPath::decode(data, &source)?, None).map(Some);
    }
    let Some(path) = path else { return Ok(None) };
    certshift_files::read_contents(Path::new(path), None).map(Some).map_err(|problem| {
        let fix = format!(
            "correct the path, which starts at the kubeconfig's folder; base64 data belongs in {field}-data"
        );
        without_missing_path(problem, path, &format!("the {field} of {entry}"), &fix)
    })
}

/// A path that leads nowhere is not quoted, because it may be a key or a token in the wrong field.
fn without_missing_path(problem: Problem, path: &str, source: &str, fix: &str) -> Problem {
    match Path::new(path).try_exists() {
        Ok(true) => problem,
        _ => Problem::new(
            problem.code,
            source,
            format!("names a file that {}", problem.message),
            fix,
        ),
    }
}

fn system_roots() -> Vec<Certificate> {
    let found = rustls_native_certs::load_native_certs().certs;
    found.iter().filter_map(|der| Certificate::from_der(der)).collect()
}
