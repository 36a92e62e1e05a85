//! Finds an object that an admission webhook would be asked about.

use std::path::Path;

use certshift_core::{Code, Problem};
use serde_json::{Value, json};

use crate::webhook::{Patient, Rule};
use certshift_kube::legacy::api::{Cluster, escape};
use certshift_kube::legacy::objects::{Header, Strings, text_at};

const NAME: &str = "certshift-doctor";
const LARGEST_FILE: u64 = 3 * 1024 * 1024;
/// Of a webhook's resources, so many are tried.
const MOST_RESOURCES: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Resource {
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) name: String,
    pub(crate) kind: String,
    is_namespaced: bool,
}

#[derive(Clone)]
pub(crate) struct Sample {
    pub(crate) resource: Resource,
    pub(crate) object: Value,
    /// It is to be updated, not created.
    pub(crate) exists: bool,
    /// It is valid, and not merely of the right kind.
    pub(crate) is_lifelike: bool,
}

pub(crate) struct Samples<'a> {
    cluster: &'a Cluster,
    /// `None` if they cannot be listed.
    namespaces: Option<Vec<Header>>,
    own: Vec<Sample>,
}

impl<'a> Samples<'a> {
    /// `file` holds objects of the user's own.
    pub(crate) async fn new(
        cluster: &'a Cluster,
        namespaces: Option<Vec<Header>>,
        file: Option<&Path>,
    ) -> Result<Self, Problem> {
        let mut samples = Self { cluster, namespaces, own: Vec::new() };
        let Some(file) = file else { return Ok(samples) };
        for mut object in read_file(file)? {
            let (api_version, kind) = (text_at(&object, "/apiVersion"), text_at(&object, "/kind"));
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            let resource =
                samples.discover(group, version).await.into_iter().find(|it| it.kind == kind);
            let Some(resource) =
                resource.filter(|_| !text_at(&object, "/metadata/name").is_empty())
            else {
                let message = format!(
                    "has an object that has no name, or is of a kind ({api_version} {kind}) that the cluster does not serve"
                );
                return Err(Problem::new(
                    Code::InvalidConfig,
                    file.display(),
                    message,
                    "give a manifest that kubectl apply would take",
                ));
            };
            if let Some(metadata) = object
                .get_mut("metadata")
                .and_then(Value::as_object_mut)
                .filter(|_| resource.is_namespaced)
            {
                metadata.entry("namespace").or_insert(cluster.namespace().into());
            }
            let mut sample = Sample { resource, object, exists: false, is_lifelike: true };
            sample.exists = samples.fetch(&sample.path()).await.is_some();
            samples.own.push(sample);
        }
        Ok(samples)
    }

    pub(crate) fn labels_of(&self, namespace: &str) -> Option<&Strings> {
        self.namespaces
            .iter()
            .flatten()
            .find(|it| it.metadata.name == namespace)
            .map(|it| &it.metadata.labels)
    }

    /// The user's own if one fits, then one that is known to be valid, then one that exists, then a bare one.
    pub(crate) async fn find(&self, patient: &Patient) -> Option<Sample> {
        let rules = patient.rules();
        let fits = |sample: &Sample| {
            rules.iter().any(|rule| sample.fits(rule)) && self.is_selected(patient, &sample.object)
        };
        if let Some(own) = self.own.iter().find(|own| fits(own)) {
            return Some(own.clone());
        }
        let made = |resource: &Resource, fields: Value| {
            let is_lifelike = !fields.is_null();
            let candidates = self.places(patient).into_iter().map(|namespace| Sample {
                object: resource.object(
                    namespace,
                    &patient.selector("objectSelector").example(),
                    fields.clone(),
                ),
                resource: resource.clone(),
                exists: false,
                is_lifelike,
            });
            candidates.into_iter().find(&fits)
        };
        if let Some(known) =
            well_known().into_iter().find_map(|(resource, fields)| made(&resource, fields))
        {
            return Some(known);
        }
        let mut resources = Vec::new();
        for rule in &rules {
            let version =
                rule.api_versions.iter().find(|it| *it != "*").map_or("v1", String::as_str);
            for group in rule
                .api_groups
                .iter()
                .filter(|it| *it != "*")
                .take(MOST_RESOURCES.saturating_sub(resources.len()))
            {
                let served = self.discover(group, version).await.into_iter();
                resources
                    .extend(served.filter(|it| rule.covers(group, &it.name, it.is_namespaced)));
            }
        }
        resources.truncate(MOST_RESOURCES);
        // No Secret is ever read.
        for resource in resources.iter().filter(|it| it.name != "secrets") {
            let list =
                self.fetch(&format!("{}?limit=20", resource.path(""))).await.unwrap_or_default();
            for mut object in
                list.get("items").and_then(Value::as_array).cloned().unwrap_or_default()
            {
                resource.stamp(&mut object);
                let sample =
                    Sample { resource: resource.clone(), object, exists: true, is_lifelike: true };
                if fits(&sample) {
                    return Some(sample);
                }
            }
        }
        resources.iter().find_map(|resource| made(resource, Value::Null))
    }

    /// The namespaces to try, the user's own first.
    fn places<'b>(&'b self, patient: &'b Patient) -> Vec<&'b str> {
        let listed =
            self.namespaces.iter().flatten().filter(|it| it.metadata.deletion_timestamp.is_none());
        let own = [self.cluster.namespace()]
            .into_iter()
            .chain(listed.map(|it| it.metadata.name.as_str()));
        own.chain(patient.site.service().map(|(service, _)| service.namespace.as_str())).collect()
    }

    fn is_selected(&self, patient: &Patient, object: &Value) -> bool {
        let Header { metadata } =
            certshift_kube::legacy::api::decode(json!({ "metadata": object.get("metadata") }))
                .unwrap_or_default();
        let by_name =
            Strings::from([("kubernetes.io/metadata.name".to_owned(), metadata.namespace.clone())]);
        let around = match text_at(object, "/kind") {
            "Namespace" => Some(&metadata.labels),
            _ if metadata.namespace.is_empty() => None,
            _ => Some(self.labels_of(&metadata.namespace).unwrap_or(&by_name)),
        };
        patient.selector("objectSelector").selects(&metadata.labels)
            && around.is_none_or(|labels| patient.selector("namespaceSelector").selects(labels))
    }

    async fn discover(&self, group: &str, version: &str) -> Vec<Resource> {
        let base = Resource {
            group: group.to_owned(),
            version: version.to_owned(),
            ..Resource::default()
        };
        let list = self.fetch(&base.root()).await.unwrap_or_default();
        let served =
            list.get("resources").and_then(Value::as_array).into_iter().flatten().map(|each| {
                Resource {
                    name: text_at(each, "/name").to_owned(),
                    kind: text_at(each, "/kind").to_owned(),
                    is_namespaced: each.get("namespaced") == Some(&true.into()),
                    ..base.clone()
                }
            });
        served.filter(|resource| !resource.name.contains('/')).collect()
    }

    async fn fetch(&self, path: &str) -> Option<Value> {
        let hasty = self.cluster.with_timeout(std::time::Duration::from_secs(2));
        let (status, body) = hasty.send(http::Request::get(path), None).await.ok()?;
        serde_json::from_slice(&body).ok().filter(|_| status == 200)
    }
}

impl Sample {
    /// For a webhook that nothing was found for.
    pub(crate) fn any() -> Self {
        let resource = core("configmaps", "ConfigMap");
        Self {
            object: resource.object("default", &Strings::new(), Value::Null),
            resource,
            exists: false,
            is_lifelike: false,
        }
    }

    pub(crate) fn collection(&self) -> String {
        self.resource.path(text_at(&self.object, "/metadata/namespace"))
    }

    pub(crate) fn path(&self) -> String {
        format!(
            "{}/{}",
            self.collection(),
            certshift_kube::legacy::api::segment(text_at(&self.object, "/metadata/name"))
        )
    }

    fn fits(&self, rule: &Rule) -> bool {
        let Resource { group, name, is_namespaced, .. } = &self.resource;
        rule.has(if self.exists { "UPDATE" } else { "CREATE" })
            && rule.covers(group, name, *is_namespaced)
    }
}

impl Resource {
    fn root(&self) -> String {
        match self.group.as_str() {
            "" => format!("/api/{}", escape(&self.version)),
            group => format!("/apis/{}/{}", escape(group), escape(&self.version)),
        }
    }

    fn path(&self, namespace: &str) -> String {
        let place = if namespace.is_empty() || !self.is_namespaced {
            String::new()
        } else {
            format!("/namespaces/{}", certshift_kube::legacy::api::segment(namespace))
        };
        format!("{}{place}/{}", self.root(), escape(&self.name))
    }

    fn object(&self, namespace: &str, labels: &Strings, fields: Value) -> Value {
        let mut object = json!({ "metadata": { "name": NAME, "namespace": self.is_namespaced.then_some(namespace), "labels": labels } });
        if let (Some(object), Value::Object(fields)) = (object.as_object_mut(), fields) {
            object.extend(fields);
        }
        self.stamp(&mut object);
        object
    }

    /// The items of a list do not say what they are.
    fn stamp(&self, object: &mut Value) {
        let api_version = format!("{}/{}", self.group, self.version);
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), api_version.trim_start_matches('/').into());
            fields.insert("kind".into(), self.kind.as_str().into());
        }
    }
}

fn core(name: &str, kind: &str) -> Resource {
    Resource {
        group: String::new(),
        version: "v1".into(),
        name: name.into(),
        kind: kind.into(),
        is_namespaced: true,
    }
}

/// Objects that pass validation, and the `restricted` Pod Security level.
fn well_known() -> [(Resource, Value); 5] {
    let context = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] },
        "seccompProfile": { "type": "RuntimeDefault" },
    });
    let pod = json!({ "containers": [{ "name": "app", "image": "registry.k8s.io/pause:3.10", "securityContext": context }] });
    let labels = json!({ "app": NAME });
    let deployment = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    [
        (core("configmaps", "ConfigMap"), json!({})),
        (core("pods", "Pod"), json!({ "spec": pod })),
        (
            Resource { group: "apps".into(), ..core("deployments", "Deployment") },
            json!({ "spec": deployment }),
        ),
        (core("services", "Service"), json!({ "spec": { "ports": [{ "port": 443 }] } })),
        (core("serviceaccounts", "ServiceAccount"), json!({})),
    ]
}

fn read_file(path: &Path) -> Result<Vec<Value>, Problem> {
    use std::io::Read;
    let refuse = |why: String| {
        Problem::new(
            Code::InvalidConfig,
            path.display(),
            why,
            "give a YAML or JSON manifest of up to 3 MiB",
        )
    };
    let mut text = String::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text));
    if read.map_err(|error| refuse(format!("cannot be read: {error}")))? as u64 > LARGEST_FILE {
        return Err(refuse("is too large".to_owned()));
    }
    // The parser goes on to quote the lines around an error, which may be a Secret's.
    let first_line = |error: serde_saphyr::Error| {
        error.to_string().lines().next().unwrap_or_default().to_owned()
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}'))
        .map_err(|error| refuse(format!("is not YAML: {}", first_line(error))))?;
    let objects = documents.into_iter().filter(|it| !it.is_null()).flat_map(|document| {
        match document.get("items") {
            Some(Value::Array(items)) => items.clone(),
            _ => vec![document],
        }
    });
    Some(objects.collect::<Vec<_>>())
        .filter(|all| !all.is_empty())
        .ok_or_else(|| refuse("holds no object".to_owned()))
}
