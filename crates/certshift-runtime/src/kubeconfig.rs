//! The certificates and keys that a kubeconfig holds or points to.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certshift_core::read::{self, Contents};
use certshift_core::{Code, Problem, text};
use serde::Deserialize;
use zeroize::Zeroizing;

pub struct Kubeconfig {
    pub clusters: Vec<Cluster>,
    pub users: Vec<User>,
    current_user: Option<String>,
    current_cluster: Option<String>,
}

pub struct Cluster {
    pub name: String,
    pub server: Option<String>,
    pub authority: Option<DataOrPath>,
    /// The name that the server's certificate must have, if it is not the host of `server`.
    pub tls_server_name: Option<String>,
    pub skips_verification: bool,
    pub has_proxy: bool,
}

pub struct User {
    pub name: String,
    pub certificate: Option<DataOrPath>,
    pub key: Option<DataOrPath>,
    /// The names of the clusters that a context pairs it with.
    pub clusters: Vec<String>,
}

pub enum DataOrPath {
    /// Base64 data, exactly as it is in the file.
    Embedded(Zeroizing<String>),
    /// A path, which is relative to the kubeconfig unless it is absolute.
    File(PathBuf),
}

impl Kubeconfig {
    /// Whether `text` looks like a kubeconfig. This quick test avoids parsing every YAML file in a
    /// folder.
    pub fn may_be(text: &str) -> bool {
        let has_key =
            |key: &str| text.contains(&format!("{key}:")) || text.contains(&format!("\"{key}\""));
        let is_kind_config = text.contains("kind: Config")
            || (text.contains("\"kind\"") && text.contains("\"Config\""));
        (has_key("clusters") || has_key("users"))
            && (has_key("current-context") || has_key("contexts") || is_kind_config)
    }

    pub fn parse(source: &str, text: &str) -> Result<Self, Problem> {
        // The parser's own message may quote a line, and the line may be a key.
        let file: File = serde_saphyr::from_str(text).map_err(|error| {
            let place = error
                .location()
                .map(|at| format!(" at line {}, column {}", at.line(), at.column()))
                .unwrap_or_default();
            let fix = format!(
                "see what kubectl says: kubectl config view --kubeconfig {}",
                text::shell_word(source)
            );
            Problem::new(Code::Unreadable, source, format!("is not a valid kubeconfig{place}"), fix)
        })?;
        let contexts = file.contexts.unwrap_or_default();
        let mut clusters_of = HashMap::<_, Vec<_>>::new();
        for context in contexts.iter().filter_map(|entry| entry.context.as_ref()) {
            clusters_of.entry(context.user.clone()).or_default().extend(context.cluster.clone());
        }
        let context = contexts.into_iter().find(|context| context.name == file.current_context);
        let (current_user, current_cluster) = context
            .and_then(|entry| entry.context)
            .map(|it| (it.user, it.cluster))
            .unwrap_or_default();
        let clusters = file.clusters.into_iter().flatten().map(|entry| {
            let cluster = entry.cluster.unwrap_or_default();
            let authority = DataOrPath::either(
                cluster.certificate_authority_data,
                cluster.certificate_authority,
            );
            Cluster {
                name: entry.name.unwrap_or_default(),
                server: cluster.server,
                authority,
                tls_server_name: cluster.tls_server_name.filter(|name| !name.is_empty()),
                skips_verification: cluster.insecure_skip_tls_verify == Some(true),
                has_proxy: cluster.proxy_url.is_some_and(|url| !url.is_empty()),
            }
        });
        let users = file.users.into_iter().flatten().map(|entry| {
            let user = entry.user.unwrap_or_default();
            User {
                clusters: clusters_of.remove(&entry.name).unwrap_or_default(),
                name: entry.name.unwrap_or_default(),
                certificate: DataOrPath::either(
                    user.client_certificate_data,
                    user.client_certificate,
                ),
                key: DataOrPath::either(user.client_key_data, user.client_key),
            }
        });
        Ok(Self {
            clusters: clusters.collect(),
            users: users.collect(),
            current_user,
            current_cluster,
        })
    }

    /// The current context's user, or else the first.
    pub fn current_user(&self) -> Option<&User> {
        self.users
            .iter()
            .find(|user| Some(&user.name) == self.current_user.as_ref())
            .or(self.users.first())
    }

    /// The current context's cluster, or else the first.
    pub fn current_cluster(&self) -> Option<&Cluster> {
        self.named_cluster().or(self.clusters.first())
    }

    /// The cluster that the current context names. A program fails to start without one.
    pub fn named_cluster(&self) -> Option<&Cluster> {
        self.clusters.iter().find(|cluster| Some(&cluster.name) == self.current_cluster.as_ref())
    }
}

impl DataOrPath {
    /// Reads the data or the file. `locate` turns a path in the kubeconfig into one to open.
    pub fn read(
        &self,
        source: &str,
        password: Option<&str>,
        locate: impl Fn(&Path) -> PathBuf,
    ) -> Result<Contents, Problem> {
        match self {
            Self::Embedded(data) => Contents::parse(source, &Self::decode(data, source)?, password),
            Self::File(path) => {
                // A kubeconfig that was saved on Windows may have backslashes in its paths.
                let located = Some(locate(path)).filter(|located| located.exists());
                let path = located.unwrap_or_else(|| {
                    locate(Path::new(&path.to_string_lossy().replace('\\', "/")))
                });
                certshift_files::read_contents(&path, password)
            }
        }
    }

    /// Returns `file` with the embedded value `data` replaced by `bytes`. Every other byte is kept.
    /// Returns `None` if `data` is not on one line of the file.
    pub fn replace_in(file: &[u8], data: &str, bytes: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (before, rest) =
            file.split_at_checked(read::position(file, data.trim().as_bytes())?)?;
        let after = rest.get(data.trim().len()..)?;
        let after = Self::replace_in(after, data, bytes).unwrap_or_else(|| after.to_vec().into());
        Some(Zeroizing::new(
            [before, Zeroizing::new(STANDARD.encode(bytes)).as_bytes(), &after].concat(),
        ))
    }

    pub fn decode(data: &str, source: &str) -> Result<Zeroizing<Vec<u8>>, Problem> {
        let (message, fix) = match data {
            "DATA+OMITTED" | "REDACTED" => {
                ("has its data left out", "export it again with kubectl config view --raw")
            }
            _ if data.contains("-----BEGIN") => {
                ("has PEM where base64 belongs", "encode it with base64 -w0")
            }
            _ => ("is not valid base64", "copy the kubeconfig again from its source"),
        };
        let decoded = read::base64(data).filter(|_| !matches!(data, "DATA+OMITTED" | "REDACTED"));
        decoded.ok_or_else(|| Problem::new(Code::Unreadable, source, message, fix))
    }

    /// Embedded data wins, as it does for kubectl.
    fn either(data: Option<Zeroizing<String>>, path: Option<String>) -> Option<Self> {
        let file = path.filter(|path| !path.is_empty()).map(|path| Self::File(path.into()));
        data.filter(|data| !data.is_empty()).map(Self::Embedded).or(file)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
    contexts: Option<Vec<Entry>>,
    current_context: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    name: Option<String>,
    cluster: Option<ClusterFields>,
    user: Option<UserFields>,
    context: Option<ContextFields>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ClusterFields {
    server: Option<String>,
    certificate_authority: Option<String>,
    certificate_authority_data: Option<Zeroizing<String>>,
    tls_server_name: Option<String>,
    insecure_skip_tls_verify: Option<bool>,
    proxy_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct UserFields {
    client_certificate: Option<String>,
    client_certificate_data: Option<Zeroizing<String>>,
    client_key: Option<String>,
    client_key_data: Option<Zeroizing<String>>,
}

#[derive(Deserialize)]
struct ContextFields {
    cluster: Option<String>,
    user: Option<String>,
}
