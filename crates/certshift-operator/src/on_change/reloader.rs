//! Stakater Reloader's annotations, read as its code reads them, which its README differs from.

use regex_lite::{Regex, RegexBuilder};

use certshift_kube::legacy::api::{Kind, ObjectRef};
use certshift_kube::legacy::objects::{Meta, Strings};

pub(super) const DOMAIN: &str = "reloader.stakater.com/";
const AUTO: &str = "reloader.stakater.com/auto";
const SEARCH: &str = "reloader.stakater.com/search";
const LARGEST_PATTERN: usize = 64 * 1024;

pub(super) struct Rules {
    secrets: KindRules,
    config_maps: KindRules,
    /// An Argo Rollout is to be restarted in place, not rolled out.
    pub(super) restarts_in_place: bool,
}

struct KindRules {
    excluded: Vec<String>,
    /// Each item of the `reload` list, with what it compiles to.
    named: Vec<(String, Option<Regex>)>,
    searches: bool,
    is_auto: bool,
}

impl Rules {
    pub(super) fn of(own: &Strings, template: &Strings) -> Option<Self> {
        let (secrets, config_maps) =
            (KindRules::of("secret", own, template), KindRules::of("configmap", own, template));
        let restarts_in_place =
            own.get("reloader.stakater.com/rollout-strategy").is_some_and(|it| it == "restart");
        (secrets.is_some() || config_maps.is_some()).then(|| Self {
            secrets: secrets.unwrap_or(KindRules::NONE),
            config_maps: config_maps.unwrap_or(KindRules::NONE),
            restarts_in_place,
        })
    }

    /// For a source that the workload references or `names`.
    pub(super) fn reloads(&self, source: &ObjectRef, metadata: Option<&Meta>) -> bool {
        let says = |name| metadata.and_then(|metadata| metadata.annotation(name)) == Some("true");
        let rules = self.of_kind(source.kind);
        !says("reloader.stakater.com/ignore")
            && !rules.excluded.contains(&source.name)
            && (self.names(source)
                || rules.is_auto
                || (rules.searches && says("reloader.stakater.com/match")))
    }

    /// Whether a `reload` list has it, which counts even where nothing references it.
    pub(super) fn names(&self, source: &ObjectRef) -> bool {
        let mut patterns =
            self.of_kind(source.kind).named.iter().filter_map(|(_, regex)| regex.as_ref());
        patterns.any(|regex| regex.is_match(&source.name))
    }

    pub(super) fn patterns(&self, kind: Kind) -> impl Iterator<Item = (&str, bool)> {
        self.of_kind(kind).named.iter().map(|(text, regex)| (text.as_str(), regex.is_some()))
    }

    fn of_kind(&self, kind: Kind) -> &KindRules {
        if kind == Kind::Secret { &self.secrets } else { &self.config_maps }
    }
}

impl KindRules {
    const NONE: Self =
        Self { excluded: Vec::new(), named: Vec::new(), searches: false, is_auto: false };

    fn of(kind: &str, own: &Strings, template: &Strings) -> Option<Self> {
        let (reload, auto) = (format!("{kind}.{DOMAIN}reload"), format!("{kind}.{DOMAIN}auto"));
        // The workload's annotations or else the template's, never a mix.
        let has_any = |annotations: &&Strings| {
            [&reload, &auto, AUTO, SEARCH].iter().any(|name| annotations.contains_key(*name))
        };
        let chosen = [own, template].into_iter().find(has_any)?;
        let compile = |item: String| {
            let regex = RegexBuilder::new(&format!("^{item}$")).size_limit(LARGEST_PATTERN).build();
            (item, regex.ok())
        };
        Some(Self {
            excluded: items(own.get(&format!("{kind}s.exclude.{DOMAIN}reload"))).collect(),
            named: items(chosen.get(&reload)).map(compile).collect(),
            searches: chosen.get(SEARCH).is_some_and(|value| value == "true"),
            is_auto: [AUTO, &auto]
                .iter()
                .any(|name| chosen.get(*name).and_then(|it| go_bool(it)) == Some(true)),
        })
    }
}

fn items(list: Option<&String>) -> impl Iterator<Item = String> {
    let all = list.into_iter().flat_map(|list| list.split(',')).map(str::trim);
    all.filter(|item| !item.is_empty()).map(str::to_owned)
}

/// As Go's `strconv.ParseBool`.
pub(super) fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Annotations as `name=value`, with `@` for Reloader's domain.
    fn strings(pairs: &str) -> Strings {
        let pairs = pairs.split(';').filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.replace('@', DOMAIN), value.to_owned())).collect()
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
            let rules = Rules::of(&strings(own), &strings(template)).unwrap();
            let metadata = Meta { annotations: strings(on_secret), ..Meta::default() };
            let reloads = rules.reloads(&Kind::Secret.named("a", "db-main"), Some(&metadata));
            assert_eq!(reloads, expected, "{own} / {template} / {on_secret}");
        }
    }
}
