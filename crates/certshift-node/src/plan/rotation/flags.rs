//! The flags that a rotation gives to the static Pods, and the edit of their manifests.

use certshift_core::{Code, Problem};
use zeroize::Zeroizing;

use crate::names::Component;
use crate::observe::layout::Layout;
use crate::observe::pem_location::PemLocation;
use crate::observe::rotation::observation::RotationObservation;
use crate::plan::file_write::FileEdit;
use crate::plan::steps::Flag;
use crate::rotation::signer::Signer;
use crate::rotation::state::{Purpose, Rotation};
use crate::rotation::step::Step;

pub(super) const SIGNING_CERTIFICATE_FLAG: &str = "cluster-signing-cert-file";
pub(super) const SIGNING_KEY_FLAG: &str = "cluster-signing-key-file";
/// With these, an API server fails its readiness check for a while before it stops listening, and
/// then ends its watches in good order.
const SHUTDOWN_FLAGS: [(&str, &str); 2] =
    [("shutdown-delay-duration", "8s"), ("shutdown-watch-termination-grace-period", "3s")];

/// Returns the flags that this step needs, whether the manifests have them or not.
pub fn wanted_flags(observation: &RotationObservation, rotation: &Rotation) -> Vec<Flag> {
    let layout = &observation.node.inventory.layout;
    if rotation.step < Step::Configure || (rotation.is_aborting && rotation.step >= Step::Distrust)
    {
        return Vec::new();
    }
    let has_bundle =
        rotation.purpose == Purpose::Rotate && rotation.signers.contains(&Signer::Cluster);
    let has_spare_server = rotation.restarts_api_servers && rotation.control_planes > 1;
    let signer = signer_flag(layout).filter(|_| has_bundle);
    signer
        .into_iter()
        .chain(shutdown_flags(layout).into_iter().filter(|_| has_spare_server))
        .collect()
}

/// The controller-manager signs nothing if its signer's file is a bundle. So the signing CA is kept
/// in its key's file, where one rename changes both.
pub(super) fn signer_flag(layout: &Layout) -> Option<Flag> {
    let component = Component::ControllerManager;
    let value = layout.container(&component)?.flag(SIGNING_KEY_FLAG)?.to_owned();
    Some(Flag { component, name: SIGNING_CERTIFICATE_FLAG, value })
}

/// A value that the manifest has already is kept.
pub(super) fn shutdown_flags(layout: &Layout) -> Vec<Flag> {
    let Some(container) = layout.container(&Component::ApiServer) else { return Vec::new() };
    let flags = SHUTDOWN_FLAGS.map(|(name, default)| Flag {
        component: Component::ApiServer,
        name,
        value: container.flag(name).unwrap_or(default).to_owned(),
    });
    flags.into()
}

pub(super) fn is_in_manifest(layout: &Layout, flag: &Flag) -> bool {
    layout.container(&flag.component).and_then(|it| it.flag(flag.name)) == Some(&flag.value)
}

/// Returns the edit that gives one component these flags, or `None` if its manifest has them.
pub(super) fn manifest_edit(
    observation: &RotationObservation,
    flags: &[Flag],
) -> Result<Option<FileEdit>, Problem> {
    let layout = &observation.node.inventory.layout;
    let missing: Vec<_> = flags.iter().filter(|flag| !is_in_manifest(layout, flag)).collect();
    let Some(component) = missing.first().map(|flag| &flag.component) else { return Ok(None) };
    let words: Vec<_> = missing.iter().map(|it| format!("--{}={}", it.name, it.value)).collect();
    let not_editable = |source: &dyn std::fmt::Display| {
        let message = "does not list its flags one to a line, as kubeadm writes them";
        Problem::new(Code::Unreadable, source, message, format!("add {} by hand", words.join(" ")))
    };
    let manifest: &PemLocation =
        observation.files.manifest(component).ok_or_else(|| not_editable(component))?;
    let text = String::from_utf8(manifest.bytes.to_vec()).ok();
    let edited = missing.iter().fold(text, |text, flag| with_flag(&text?, flag));
    let bytes = Zeroizing::new(edited.ok_or_else(|| not_editable(&manifest.source))?.into_bytes());
    Ok(Some(FileEdit::of(manifest, bytes, format!("it gets {}", words.join(" ")))))
}

/// Replaces the flag's line, or adds one in kubeadm's alphabetical order. Every other byte stays.
fn with_flag(manifest: &str, Flag { component, name, value }: &Flag) -> Option<String> {
    let mut lines: Vec<_> = manifest.split_inclusive('\n').map(str::to_owned).collect();
    let is_program = |line: &String| {
        item(line).is_some_and(|it| it.rsplit('/').next() == Some(component.as_str()))
    };
    let program = lines.iter().position(is_program)?;
    let model = lines.get(program)?;
    let indent = model.get(..model.len() - model.trim_start().len())?;
    let line_end = if model.ends_with("\r\n") { "\r\n" } else { "\n" };
    let new_line = format!("{indent}- --{name}={value}{line_end}");

    let is_comment = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let following =
        lines.iter().enumerate().skip(program + 1).filter(|(_, line)| !is_comment(line));
    let flags: Vec<_> = following
        .map_while(|(index, line)| Some((index, item(line)?.strip_prefix("--")?)))
        .map(|(index, flag)| (index, flag.split('=').next().unwrap_or(flag)))
        .collect();
    let same = flags.iter().rfind(|(_, known)| known == name).map(|(index, _)| *index);
    // The flag may also be where this cannot edit it, such as under `args`, and would win there.
    let mentions =
        lines.iter().filter(|line| !is_comment(line) && line.contains(&format!("--{name}")));
    let is_plain = value.chars().all(|it| it.is_ascii_alphanumeric() || "/._-".contains(it));
    let has_value = same.and_then(|index| lines.get(index)).is_none_or(|line| line.contains('='));
    if mentions.count() != usize::from(same.is_some()) || !is_plain || !has_value {
        return None;
    }
    let place = flags.iter().find(|(_, known)| known > name).map(|(index, _)| *index);
    let place = place.or(flags.last().map(|(index, _)| index + 1))?;
    match same {
        Some(index) => *lines.get_mut(index)? = new_line,
        None if lines.get(place - 1)?.ends_with('\n') => lines.insert(place, new_line),
        None => return None,
    }
    Some(lines.concat())
}

/// Returns the text of a line that is an item of a list.
fn item(line: &str) -> Option<&str> {
    Some(line.trim().strip_prefix("- ")?.trim().trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_set_only_where_that_is_sure_to_work() {
        let flag = Flag { component: Component::ApiServer, name: "m", value: "8s".to_owned() };
        for (before, after) in [
            ("  - --a=1\n  - --z=1\n", Some("  - --a=1\n  - --m=8s\n  - --z=1\n")),
            ("  - --a=1\n  image: x\n", Some("  - --a=1\n  - --m=8s\n  image: x\n")),
            ("  # - --m=1\n  - '--m=2'\n  - --z\n", Some("  # - --m=1\n  - --m=8s\n  - --z\n")),
            ("  - --a=1\n  args: [--m=2]\n", None),
            ("  - --m\n  - 2s\n", None),
            ("  args:\n  - --a=1\n", None),
            ("  - --a=1", None),
        ] {
            let manifest = |flags: &str| format!("- command:\n  - /bin/kube-apiserver\n{flags}");
            assert_eq!(with_flag(&manifest(before), &flag), after.map(manifest), "{before}");
            let with_crlf = |flags: &str| manifest(flags).replace('\n', "\r\n");
            assert_eq!(with_flag(&with_crlf(before), &flag), after.map(with_crlf), "{before}");
        }
        assert_eq!(with_flag(r#"{"command": ["kube-apiserver", "--a=1"]}"#, &flag), None);
    }
}
