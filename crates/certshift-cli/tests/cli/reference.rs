//! Generates the reference pages for flags, CRD fields and chart values, and fails if one is outdated.

use std::collections::BTreeMap;

use serde_json::Value;
use testkit::Dir;

use crate::help::{self, Help};
use crate::support::call;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// `scripts/generate` sets this, to have the pages written.
const WRITE: &str = "CERTSHIFT_WRITE_REFERENCE";

#[test]
fn command_line() {
    let mut page = String::new();
    for Help { command, about, usage, has_subcommands, flags } in help::of_every_command() {
        if has_subcommands {
            continue;
        }
        page += &format!(
            "\n## {command}\n\n{}.\n\n```text\n{usage}\n```\n",
            about.trim_end_matches('.')
        );
        let rows = flags.iter().filter(|(syntax, _)| !syntax.ends_with("--help"));
        page += &table(
            ["Argument", "Meaning"],
            rows.map(|(syntax, meaning)| [code(syntax), meaning.clone()]),
        );
    }
    assert_current("command-line", &page);
}

#[test]
fn resources() {
    let mut page = String::new();
    for resource in ["servicecertificates", "clusterauthorities"] {
        let yaml = call(&Dir::new(), &format!("generate crd {resource}")).expect(0).stdout;
        let spec = &serde_saphyr::from_str::<Value>(&yaml).unwrap()["spec"];
        let schema = &spec["versions"][0]["schema"]["openAPIV3Schema"];
        page += &format!(
            "\n## {}\n\n{} Its API version is `{}/{}`, and its scope is `{}`.\n",
            text(&spec["names"]["kind"]),
            text(&schema["description"]),
            text(&spec["group"]),
            text(&spec["versions"][0]["name"]),
            text(&spec["scope"]),
        );
        // The entries of the status lists are those of the JSON reports, which have a page of their own.
        for (part, depth) in [("spec", usize::MAX), ("status", 1)] {
            page += &table(
                ["Field", "Type", "Meaning"],
                fields(part, &schema["properties"][part], depth).into_iter(),
            );
        }
    }
    assert_current("resources", &page);
}

fn fields(path: &str, schema: &Value, depth: usize) -> Vec<[String; 3]> {
    let mut rows = Vec::new();
    for (name, field) in
        schema["properties"].as_object().into_iter().flatten().filter(|_| depth > 0)
    {
        let path = format!("{path}.{name}");
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&name.as_str().into()));
        let kind = type_of(field) + if is_required { ", required" } else { "" };
        rows.push([code(&path), kind, text(&field["description"]).replace('\n', " ")]);
        rows.extend(fields(&path, field, depth - 1));
        rows.extend(fields(&format!("{path}[]"), &field["items"], depth - 1));
    }
    rows
}

fn type_of(field: &Value) -> String {
    match (field["enum"].as_array(), field.get("items")) {
        (Some(choices), _) => {
            choices.iter().filter_map(Value::as_str).map(code).collect::<Vec<_>>().join(" or ")
        }
        (_, Some(items)) => format!("list of {}", type_of(items)),
        _ if text(&field["pattern"]).contains("ms|") => "duration".to_owned(),
        _ => text(&field["type"]).to_owned(),
    }
}

#[test]
fn chart_values() {
    let read =
        |name: &str| std::fs::read_to_string(format!("{REPOSITORY}/deploy/chart/{name}")).unwrap();
    let (yaml, schema) = (read("values.yaml"), read("values.schema.json"));
    let defaults: Value = serde_saphyr::from_str(&yaml).unwrap();
    let schema: Value = serde_json::from_str(&schema).unwrap();
    let values = commented_keys(&yaml);
    let mut documented: Vec<_> = values.iter().map(|(path, _)| path.join(".")).collect();
    // A parent chart may pass these two, which no template reads.
    documented.extend(["enabled", "global"].map(str::to_owned));
    documented.sort();
    assert_eq!(
        documented,
        leaves(&schema),
        "each value of the schema needs a comment in values.yaml"
    );

    let rows = values.into_iter().map(|(path, comment)| {
        let default = path.iter().fold(&defaults, |value, key| &value[key]);
        [code(&path.join(".")), code(&default.to_string().replace(",\"", ", \"")), comment]
    });
    assert_current("chart-values", &table(["Value", "Default", "Meaning"], rows));
}

/// The path of each key that has a comment just above it, with that comment.
fn commented_keys(yaml: &str) -> Vec<(Vec<&str>, String)> {
    let (mut keys, mut by_indent, mut comment) = (Vec::new(), BTreeMap::new(), Vec::new());
    for line in yaml.lines() {
        let content = line.trim_start();
        if let Some(words) = content.strip_prefix("# ") {
            comment.push(words);
            continue;
        }
        if let Some((key, _)) = content.split_once(':') {
            let indent = line.len() - content.len();
            by_indent.retain(|outer, _| *outer < indent);
            by_indent.insert(indent, key);
            keys.extend(
                (!comment.is_empty())
                    .then(|| (by_indent.values().copied().collect(), comment.join(" "))),
            );
        }
        comment.clear();
    }
    keys
}

fn leaves(schema: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    for (name, inner) in schema["properties"].as_object().unwrap() {
        match inner.get("properties") {
            Some(_) => paths.extend(leaves(inner).iter().map(|rest| format!("{name}.{rest}"))),
            None => paths.push(name.clone()),
        }
    }
    paths.sort();
    paths
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| {
        assert!(cells.iter().all(|cell| !cell.is_empty()), "this lacks a description: {cells:?}");
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    let rows: String = rows.map(line).collect();
    if rows.is_empty() {
        return rows;
    }
    format!("\n| {} |\n|{}\n{rows}", headings.join(" | "), "---|".repeat(N))
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A page begins with an introduction that is written by hand, and ends with `generated`.
#[track_caller]
fn assert_current(name: &str, generated: &str) {
    const MARKER: &str = "<!-- scripts/generate writes everything below this line. -->\n";
    let path = format!("{REPOSITORY}/docs/reference/{name}.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (introduction, stored) = page.split_once(MARKER).unwrap();
    if std::env::var_os(WRITE).is_some() {
        std::fs::write(&path, [introduction, MARKER, generated].concat()).unwrap();
    } else {
        assert!(stored == generated, "docs/reference/{name}.md is outdated; run scripts/generate");
    }
}
