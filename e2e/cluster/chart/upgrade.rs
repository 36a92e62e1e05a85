//! Helm upgrades the CRDs and never deletes them, also after the chart of 0.1.0, which did not own its CRD.

use serde_json::{Value, json};
use testkit::kube::ApiServer;

use super::ACCOUNT;
use crate::space::{REPOSITORY, Space};

const CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/servicecertificates.certshift.dev";

fn helm(server: &ApiServer, arguments: &str) -> String {
    let script = format!("cd {REPOSITORY}; helm {arguments} --namespace certshift");
    server.shell(&script).expect(0).stdout
}

fn has_field(server: &ApiServer, name: &str) -> bool {
    let schema = &server.client.get(CRD)["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["properties"][name] != Value::Null
}

#[test]
fn an_upgrade_from_the_first_chart_succeeds_and_names_the_step_that_hands_the_crd_over() {
    let server = ApiServer::start();
    // The manual of that release had users apply the CRD with kubectl, which then owns its fields.
    server
        .shell(&format!(
            "helm show crds {REPOSITORY}/released/chart-0.1.0.tgz | kubectl apply -f -"
        ))
        .expect(0);
    helm(
        &server,
        "install certshift released/chart-0.1.0.tgz --create-namespace --set agent.enabled=true",
    );
    let notes = helm(&server, "upgrade certshift deploy/chart --reuse-values");
    assert!(
        notes.contains("does not own them:\n  servicecertificates.certshift.dev\n\n"),
        "{notes}"
    );
    assert!(!has_field(&server, "authorityRef"));

    // Until the step is taken, the new operator works with the old CRD.
    let space = Space::on(&server, "app");
    space.act_as(Some(ACCOUNT));
    let _operator = space.unconfined_operator("--state-namespace certshift");
    let (certificate, _, traffic) = space.running_webhook(json!({ "authority": { "soak": "1s" } }));
    space.act_as(None);
    space.run("rotate hook --authority --wait").expect(0);

    let step = notes[notes.find("helm template").unwrap()..].replace("CHART", "deploy/chart");
    server.shell(&format!("cd {REPOSITORY}; {step}")).expect(0);
    assert!(has_field(&server, "authorityRef"));
    let notes = helm(&server, "upgrade certshift deploy/chart --reuse-values");
    assert!(!notes.contains("does not own"), "{notes}");
    space.run("rotate hook --authority --wait").expect(0);
    traffic.assert_none_failed("through the handover of the CRD");

    // From now on, a plain upgrade changes the CRD.
    server.shell(&format!("cp -R {REPOSITORY}/deploy/chart later; sed -i 's/^\\( *\\)adopt:/\\1later:/' later/files/crds/servicecertificates.yaml
        helm upgrade certshift later --namespace certshift --reuse-values")).expect(0);
    assert!(has_field(&server, "later"));

    let uid = server.client.get(&certificate)["metadata"]["uid"].take();
    for command in [
        "rollback certshift 1",
        "upgrade certshift deploy/chart",
        "upgrade certshift deploy/chart --set crds.enabled=false",
        "upgrade certshift deploy/chart --reset-values",
        "uninstall certshift",
    ] {
        helm(&server, command);
        let crd = server.client.get(CRD);
        assert!(crd.is_object() && crd["metadata"]["deletionTimestamp"].is_null(), "{command}");
    }
    assert_eq!(server.client.get(&certificate)["metadata"]["uid"], uid);
    assert!(!helm(&server, "install certshift deploy/chart").contains("does not own"));
    let notes = helm(&server, "install second deploy/chart --set operator.namespace=app");
    assert!(notes.contains("belongs to the release certshift/certshift"), "{notes}");
}
