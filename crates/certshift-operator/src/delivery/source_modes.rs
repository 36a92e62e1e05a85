//! `certshift.dev/on-change-for`: the modes of single Secrets and ConfigMaps.

use std::collections::{BTreeMap, BTreeSet};

use certshift_kube::names::object_name;
use certshift_kube::{Kind, ObjectRef};

use super::OnChangeMode;

const MAX_ITEMS: usize = 64;

/// A source is named without its namespace, so KEDA's cluster-wide Secrets can be named too.
#[derive(Default)]
pub(super) struct SourceModes(BTreeMap<(Kind, String), OnChangeMode>);

impl SourceModes {
    /// Reads one annotation. A source that an earlier one named keeps its mode. The error is the fix.
    pub(super) fn add(&mut self, annotation: &str) -> Result<(), String> {
        let mut named = BTreeSet::new();
        for item in annotation.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (source, mode) = split_item(item).ok_or_else(|| {
                format!("write {item:?} like secret/NAME=restart or configmap/NAME=reload")
            })?;
            let mode = OnChangeMode::parse(mode).map_err(|fix| format!("in {item:?}, {fix}"))?;
            if !named.insert(source.clone()) {
                return Err(format!("name {} only once", source.1));
            } else if named.len() > MAX_ITEMS {
                return Err(format!("name at most {MAX_ITEMS} Secrets and ConfigMaps"));
            }
            self.0.entry(source).or_insert(mode);
        }
        Ok(())
    }

    pub(super) fn get(&self, source: &ObjectRef) -> Option<&OnChangeMode> {
        self.0.get(&(source.kind, source.name.clone()))
    }

    pub(super) fn all_are_ignored(&self) -> bool {
        self.0.values().all(OnChangeMode::is_ignore)
    }
}

fn split_item(item: &str) -> Option<((Kind, String), &str)> {
    let (source, mode) = item.split_once('=')?;
    let (kind, name) = source.trim().split_once('/')?;
    let kind = [Kind::Secret, Kind::ConfigMap]
        .into_iter()
        .find(|it| it.name().eq_ignore_ascii_case(kind))?;
    Some(((kind, object_name(name).ok()?), mode))
}
