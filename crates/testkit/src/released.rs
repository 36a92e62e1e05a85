//! Compares what the product offers now with the lists in `released/`, which say what releases
//! have promised. Each list has one entry on a line.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::net;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../released");
/// When this is set, what is offered now is added to the lists. Nothing is ever taken out.
const RECORD: &str = "CERTSHIFT_RECORD_RELEASE";

/// Fails if `offered` lacks an entry of the list `released/NAME.txt`.
#[track_caller]
pub fn assert_kept(name: &str, offered: impl IntoIterator<Item = String>) {
    let path = format!("{FOLDER}/{name}.txt");
    let offered: BTreeSet<_> = offered.into_iter().collect();
    let text = std::fs::read_to_string(&path).unwrap_or_default();
    let mut promised: BTreeSet<_> = text.lines().map(str::to_owned).collect();
    if std::env::var_os(RECORD).is_some() {
        promised.extend(offered.clone());
        std::fs::write(&path, promised.iter().map(|line| format!("{line}\n")).collect::<String>())
            .unwrap();
    }
    assert!(!promised.is_empty(), "{path} is missing or empty");
    // A field that was listed with no type may have any.
    let is_filled = |entry: &str| {
        let mut longer = offered.iter().filter_map(|other| other.strip_prefix(entry));
        entry.contains(": .") && longer.any(|rest| rest.starts_with([' ', '.', '[']))
    };
    let gone: Vec<_> = promised.difference(&offered).filter(|entry| !is_filled(entry)).collect();
    assert!(gone.is_empty(), "released/{name}.txt promises what is no longer offered: {gone:#?}");
}

/// Each field of `value` with its type, such as `status: .consumers[].name string`. A null or an
/// empty list shows no type, so only its name is listed.
pub fn json_fields(source: &str, value: &Value) -> Vec<String> {
    fn collect(path: String, value: &Value, fields: &mut Vec<String>) {
        match value {
            Value::Object(object) => {
                object
                    .iter()
                    .for_each(|(name, field)| collect(format!("{path}.{name}"), field, fields));
            }
            Value::Array(items) if items.is_empty() => fields.push(path),
            Value::Array(items) => {
                items.iter().for_each(|item| collect(format!("{path}[]"), item, fields))
            }
            Value::Null => fields.push(path),
            Value::Bool(_) => fields.push(format!("{path} boolean")),
            Value::Number(_) => fields.push(format!("{path} number")),
            Value::String(_) => fields.push(format!("{path} string")),
        }
    }
    let mut fields = Vec::new();
    collect(format!("{source}: "), value, &mut fields);
    fields
}

/// Each metric of a Prometheus page that has a sample, with its type and the names of its labels.
pub fn metrics(source: &str, page: &str) -> Vec<String> {
    let samples = page.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
    let describe = |sample: &str| {
        let name = sample.split(['{', ' ']).next().unwrap();
        let heading = format!("# TYPE {name} ");
        let kind = page.lines().find_map(|line| line.strip_prefix(&heading)).unwrap();
        let mut before_values: Vec<_> = sample.split("=\"").collect();
        before_values.pop();
        let labels = before_values.iter().map(|text| text.rsplit(['{', ',']).next().unwrap());
        let mut entries: Vec<_> =
            labels.map(|label| format!("{source}: {name}{{{label}}}")).collect();
        entries.push(format!("{source}: {name} {kind}"));
        entries
    };
    samples.flat_map(describe).collect()
}

/// The routes, `/status` fields and metrics of the admin endpoint at `address`.
pub fn admin_endpoint(source: &str, address: &str) -> Vec<String> {
    let get = |route| net::http("GET", address, route).unwrap();
    let served = ["/", "/healthz", "/readyz", "/status", "/metrics"]
        .into_iter()
        .filter(|route| get(route).0 == 200);
    let routes = served.map(|route| format!("{source}: GET {route}"));
    routes
        .chain(json_fields(&format!("{source} /status"), &net::status(address)))
        .chain(metrics(&format!("{source} /metrics"), &get("/metrics").1))
        .collect()
}
