//! Stakater Reloader's annotations. They are read as Reloader's code reads them, which differs from
//! what its README says.

use certshift_kube::objects::{ObjectMetaExt, StringMap};
use certshift_kube::{Kind, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use regex_lite::{Regex, RegexBuilder};

use super::parse_go_bool;

pub(crate) const RELOADER_DOMAIN: &str = "reloader.stakater.com/";
const AUTO: &str = "reloader.stakater.com/auto";
const SEARCH: &str = "reloader.stakater.com/search";
const MAX_REGEX_BYTES: usize = 64 * 1024;

/// For which Secrets and ConfigMaps a workload's Reloader annotations ask for a restart.
pub(crate) struct ReloaderRules {
    secrets: SourceKindRules,
    config_maps: SourceKindRules,
    /// Whether an Argo Rollout is to be restarted in place, without a new revision.
    pub(super) restarts_in_place: bool,
}

/// One item of a `reload` list.
pub(crate) struct NamePattern {
    pub(crate) text: String,
    /// This is `None` if the text is no regular expression.
    regex: Option<Regex>,
}

/// The rules for Secrets, or those for ConfigMaps.
#[derive(Default)]
struct SourceKindRules {
    excluded: Vec<String>,
    listed: Vec<NamePattern>,
    /// Whether sources that are annotated with `match` count.
    searches: bool,
    /// Whether every source that the workload references counts.
    is_auto: bool,
}

impl ReloaderRules {
    /// Takes the annotations of a workload and of its Pod template.
    pub(super) fn of(own: &StringMap, template: &StringMap) -> Option<Self> {
        let [secrets, config_maps] =
            ["secret", "configmap"].map(|kind| SourceKindRules::of(kind, own, template));
        let restarts_in_place =
            own.get("reloader.stakater.com/rollout-strategy").is_some_and(|it| it == "restart");
        (secrets.is_some() || config_maps.is_some()).then(|| Self {
            secrets: secrets.unwrap_or_default(),
            config_maps: config_maps.unwrap_or_default(),
            restarts_in_place,
        })
    }

    /// Whether a change restarts the workload, for a source that it references or lists.
    pub(super) fn restarts_for(&self, source: &ObjectRef, metadata: Option<&ObjectMeta>) -> bool {
        let is_true =
            |name| metadata.and_then(|metadata| metadata.annotation(name)) == Some("true");
        let rules = self.of_kind(source.kind);
        !is_true("reloader.stakater.com/ignore")
            && !rules.excluded.contains(&source.name)
            && (self.lists(source)
                || rules.is_auto
                || (rules.searches && is_true("reloader.stakater.com/match")))
    }

    /// Whether a `reload` list names `source`, which counts even if nothing references it.
    pub(crate) fn lists(&self, source: &ObjectRef) -> bool {
        let mut regexes =
            self.patterns(source.kind).iter().filter_map(|pattern| pattern.regex.as_ref());
        regexes.any(|regex| regex.is_match(&source.name))
    }

    pub(crate) fn patterns(&self, kind: Kind) -> &[NamePattern] {
        &self.of_kind(kind).listed
    }

    fn of_kind(&self, kind: Kind) -> &SourceKindRules {
        if kind == Kind::Secret { &self.secrets } else { &self.config_maps }
    }
}

impl NamePattern {
    pub(crate) fn is_valid(&self) -> bool {
        self.regex.is_some()
    }

    fn new(text: String) -> Self {
        let regex =
            RegexBuilder::new(&format!("^{text}$")).size_limit(MAX_REGEX_BYTES).build().ok();
        Self { text, regex }
    }
}

impl SourceKindRules {
    fn of(kind: &str, own: &StringMap, template: &StringMap) -> Option<Self> {
        let (reload, auto) =
            (format!("{kind}.{RELOADER_DOMAIN}reload"), format!("{kind}.{RELOADER_DOMAIN}auto"));
        // Reloader takes the workload's annotations or else the template's, and never mixes them.
        let has_any = |annotations: &&StringMap| {
            [&reload, &auto, AUTO, SEARCH].iter().any(|name| annotations.contains_key(*name))
        };
        let chosen = [own, template].into_iter().find(has_any)?;
        Some(Self {
            excluded: list_items(own.get(&format!("{kind}s.exclude.{RELOADER_DOMAIN}reload")))
                .collect(),
            listed: list_items(chosen.get(&reload)).map(NamePattern::new).collect(),
            searches: chosen.get(SEARCH).is_some_and(|value| value == "true"),
            is_auto: [AUTO, &auto]
                .iter()
                .any(|name| chosen.get(*name).and_then(|it| parse_go_bool(it)) == Some(true)),
        })
    }
}

fn list_items(list: Option<&String>) -> impl Iterator<Item = String> {
    let all = list.into_iter().flat_map(|list| list.split(',')).map(str::trim);
    all.filter(|item| !item.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Annotations as `name=value`, with `@` for Reloader's domain.
    fn strings(pairs: &str) -> StringMap {
        let pairs = pairs.split(';').filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.replace('@', RELOADER_DOMAIN), value.to_owned())).collect()
    }

    #[test]
    fn decides_in_the_order_of_reloaders_code() {
        for (own, template, on_secret, expected) in [
            ("@auto=T", "", "", true),
            ("@auto=yes", "", "", false),
            ("", "@auto=true", "", true),
            ("@auto=false", "@auto=true", "", false),
            ("configmap.@auto=true", "", "", false),
            ("configmap.@auto=true", "secret.@auto=1", "", true),
            ("@auto=false;secret.@auto=true", "", "", true),
            ("@auto=false;secret.@reload= other , db.*", "", "", true),
            ("secret.@reload=db", "", "", false),
            ("secret.@reload=db|other", "", "", true),
            ("secret.@reload=(,db.main", "", "", true),
            ("@search=true", "", "", false),
            ("@search=true", "", "@match=true", true),
            ("@search=True", "", "@match=true", false),
            ("@auto=true;secret.@reload=db-main", "", "@ignore=true", false),
            ("secret.@reload=db-main;secrets.exclude.@reload=a, db-main", "", "", false),
            ("", "@auto=true;secrets.exclude.@reload=db-main", "", true),
        ] {
            let rules = ReloaderRules::of(&strings(own), &strings(template)).unwrap();
            let metadata =
                ObjectMeta { annotations: Some(strings(on_secret)), ..ObjectMeta::default() };
            let reloads = rules.restarts_for(&Kind::Secret.named("a", "db-main"), Some(&metadata));
            assert_eq!(reloads, expected, "{own} / {template} / {on_secret}");
        }
    }
}
