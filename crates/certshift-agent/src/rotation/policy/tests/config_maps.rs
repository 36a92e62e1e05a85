use certshift_node::{Component, Flag, Rotation, Step};
use serde_json::{Value, json};
use testkit::forms::base64;

use super::fixtures::*;
use crate::rotation::policy::config_maps::{Entry, Need};

/// Each letter is a CA: `O` the old one, `N` the new, `E` the old one extended, and `F` a foreign one.
fn bundle(ca: &Generations, letters: &str) -> String {
    let pem = |letter| match letter {
        'O' => ca.old.certificate.to_pem(),
        'N' => ca.new.certificate.to_pem(),
        'E' => ca.extended.to_pem(),
        _ => TOKENS.old.certificate.to_pem(),
    };
    letters.chars().map(pem).collect()
}

/// As kubeadm writes it.
fn cluster_info(letters: &str) -> String {
    format!(
        "apiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: {}\n    \
         server: https://10.0.0.1:6443\n  name: \"\"\ncontexts: null\ncurrent-context: \"\"\n\
         kind: Config\npreferences: {{}}\nusers: null\n",
        base64(bundle(&CLUSTER_CA, letters))
    )
}

fn flags() -> [Flag; 2] {
    [
        (Component::ControllerManager, "cluster-signing-cert-file", "/pki/ca.key"),
        (Component::ApiServer, "shutdown-delay-duration", "8s"),
    ]
    .map(|(component, name, value)| Flag { component, name, value: value.to_owned() })
}

fn kubeadm_config(yaml: &str) -> Need {
    Entry::KubeadmConfig.need(Some(yaml), &rotation(Step::Configure), &flags())
}

#[test]
fn cluster_info_has_the_cas_of_the_step_with_the_signer_first() {
    for (state, before, after) in [
        (rotation(Step::Configure), "O", None),
        (rotation(Step::Trust), "O", Some("ON")),
        (rotation(Step::Trust), "ON", None),
        (rotation(Step::Switch), "FON", Some("FNO")),
        (rotation(Step::Wait), "NO", None),
        (rotation(Step::Distrust), "NOF", Some("NF")),
        (rotation(Step::Distrust), "F", None),
        (aborting(Step::Switch), "NO", Some("ON")),
        (aborting(Step::Distrust), "ON", Some("O")),
        (extension(Step::Trust), "O", Some("E")),
        (extension(Step::Kubelets), "E", None),
    ] {
        let need = Entry::ClusterInfo.need(Some(&cluster_info(before)), &state, &[]);
        let expected = after.map_or(Need::Nothing, |it| Need::Write(cluster_info(it)));
        assert_eq!(need, expected, "{before} at {:?}", state.position());
    }
}

#[test]
fn a_cluster_may_lack_kubeadms_config_maps_but_one_that_cannot_be_edited_holds_the_step() {
    let state = rotation(Step::Trust);
    let in_file = cluster_info("").replace("authority-data: ", "authority: ca.crt");
    for (entry, damaged) in [
        (Entry::ClusterInfo, ["[", &in_file]),
        (Entry::KubeadmConfig, ["[", "apiVersion: v1beta4\napiServer: {extraArgs: 1}"]),
    ] {
        assert_eq!(entry.need(None, &state, &flags()), Need::Nothing);
        for text in damaged {
            assert!(matches!(entry.need(Some(text), &state, &flags()), Need::Wait(_)), "{text}");
        }
    }
}

#[test]
fn a_published_bundle_must_gain_the_new_ca_and_loses_the_old_only_after_the_nodes_have() {
    // `Err` means that the entry holds the step, and `Ok` has what it is to hold.
    let cases = [
        (rotation(Step::Configure), "O", Ok("O")),
        (rotation(Step::Trust), "O", Err(())),
        (rotation(Step::Trust), "", Err(())),
        (rotation(Step::Trust), "ON", Ok("ON")),
        (rotation(Step::Wait), "ON", Ok("ON")),
        (rotation(Step::Distrust), "ON", Ok("ON")),
        (rotation(Step::Prune), "OFEN", Ok("FN")),
        (rotation(Step::Prune), "O", Err(())),
        (rotation(Step::Prune), "N", Ok("N")),
        (rotation(Step::Done), "NO", Ok("N")),
        (aborting(Step::Prune), "ON", Ok("O")),
    ];
    for (state, before, after) in cases {
        for (entry, ca) in [
            (Entry::ClientCa, &*CLUSTER_CA),
            (Entry::FrontProxyCa, &*PROXY_CA),
            (Entry::RootCa, &*CLUSTER_CA),
        ] {
            let pem = bundle(ca, before);
            let held = match entry.need(Some(&*pem).filter(|it| !it.is_empty()), &state, &[]) {
                Need::Nothing => Ok(pem),
                Need::Write(written) => Ok(written),
                Need::Wait(_) => Err(()),
            };
            // Only the controller-manager writes kube-root-ca.crt.
            let after = after.ok().filter(|after| entry != Entry::RootCa || *after == before);
            let expected = after.map(|letters| bundle(ca, letters));
            assert_eq!(held.ok(), expected, "{entry:?} has {before} at {:?}", state.position());
        }
    }
}

#[test]
fn an_extension_waits_for_the_later_certificate_and_ignores_the_other_cas() {
    let need = |entry: Entry, letters| {
        entry.need(Some(&bundle(&CLUSTER_CA, letters)), &extension(Step::Trust), &[])
    };
    assert!(matches!(need(Entry::RootCa, "O"), Need::Wait(_)));
    for (entry, letters) in
        [(Entry::RootCa, "E"), (Entry::ClientCa, "OE"), (Entry::FrontProxyCa, "")]
    {
        assert_eq!(need(entry, letters), Need::Nothing, "{entry:?}");
    }
    let without_cas = Rotation { cas: [].into(), ..rotation(Step::Prune) };
    assert!(Entry::ALL.iter().all(|it| it.need(Some("x"), &without_cas, &[]) == Need::Nothing));
}

#[test]
fn kubeadm_config_gets_the_flags_in_the_form_of_its_version_and_keeps_the_rest() {
    let (signer, delay) = ("cluster-signing-cert-file", "shutdown-delay-duration");
    let argument = |name, value| json!({"name": name, "value": value});
    for (version, before, of_api_server, of_manager) in [
        (
            "v1beta3",
            "apiServer:\n  extraArgs: {v: '2'}\ncontrollerManager: {}",
            json!({"v": "2", delay: "8s"}),
            json!({signer: "/pki/ca.key"}),
        ),
        (
            "v1beta4",
            "apiServer:\ncontrollerManager:\n  extraArgs:\n  - {name: cluster-signing-cert-file, value: x}\n  - {name: v, value: '2'}",
            json!([argument(delay, "8s")]),
            json!([argument(signer, "/pki/ca.key"), argument("v", "2")]),
        ),
    ] {
        let version = format!("kubeadm.k8s.io/{version}");
        let yaml = format!(
            "apiVersion: {version}\ndns: {{}}\nnetworking: {{podSubnet: 'fd00::/64'}}\n{before}\n"
        );
        let Need::Write(written) = kubeadm_config(&yaml) else { panic!("{yaml}") };
        let expected = json!({
            "apiVersion": version,
            "dns": {},
            "networking": {"podSubnet": "fd00::/64"},
            "apiServer": {"extraArgs": of_api_server},
            "controllerManager": {"extraArgs": of_manager},
        });
        assert_eq!(serde_saphyr::from_str::<Value>(&written).unwrap(), expected);
        assert_eq!(kubeadm_config(&written), Need::Nothing);
    }
}

/// kubeadm reads YAML 1.1, in which each of these is no string unless it is quoted.
#[test]
fn a_string_in_kubeadm_config_stays_a_string_for_kubeadm() {
    for value in [
        "true", "yes", "No", "on", "OFF", "y", "n", "null", "~", "", "2", "0640", "0x1f", "0b1",
        "1_000", "1e3", "1.30", ".5", "+1", ".inf",
    ] {
        let yaml = format!("apiVersion: v1beta4\nclusterName: '{value}'\n");
        let Need::Write(written) = kubeadm_config(&yaml) else { panic!("{yaml}") };
        let stored = written.lines().find_map(|line| line.strip_prefix("clusterName: ")).unwrap();
        assert!(
            [format!("'{value}'"), format!("\"{value}\"")].contains(&stored.to_owned()),
            "{stored}"
        );
    }
}
