//! Label selectors.

use serde::Deserialize;

use super::Strings;

/// An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Strings,
    match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Expression {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn selects(&self, labels: &Strings) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|Expression { key, operator, values }| {
                let is_among = labels.get(key).is_some_and(|value| values.contains(value));
                match operator.as_str() {
                    "In" => is_among,
                    "NotIn" => !is_among,
                    "Exists" => labels.contains_key(key),
                    _ => !labels.contains_key(key),
                }
            })
    }

    /// Labels that it selects, if any do.
    pub fn example(&self) -> Strings {
        let needed = self
            .match_expressions
            .iter()
            .filter(|each| ["In", "Exists"].contains(&each.operator.as_str()));
        let needed =
            needed.map(|each| (each.key.clone(), each.values.first().cloned().unwrap_or_default()));
        needed.chain(self.match_labels.clone()).collect()
    }

    /// As a `labelSelector` parameter.
    pub fn query(&self) -> String {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions = self.match_expressions.iter().map(
            |Expression { key, operator, values }| match operator.as_str() {
                "In" => format!("{key} in ({})", values.join(",")),
                "NotIn" => format!("{key} notin ({})", values.join(",")),
                "Exists" => key.clone(),
                _ => format!("!{key}"),
            },
        );
        labels.chain(expressions).collect::<Vec<_>>().join(",")
    }
}

impl From<Strings> for Selector {
    fn from(match_labels: Strings) -> Self {
        Self { match_labels, match_expressions: Vec::new() }
    }
}
