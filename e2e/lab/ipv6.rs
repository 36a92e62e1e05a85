//! A cluster with only IPv6 needs no setting.

use crate::lab::{Lab, Size};
use crate::operator::have_the_agent_renew;
use crate::tutorial::follow_the_tutorial;

#[test]
fn the_operator_and_the_agent_work_with_their_defaults() {
    let lab = Lab::up_with("ipv6", Size { nodes: 1, workers: 0 }, &[("KUBELAB_IP_FAMILY", "ipv6")]);
    follow_the_tutorial(&lab);

    have_the_agent_renew(&lab);
    lab.certshift("cp1", "check").expect(0);
    let addresses = lab
        .beside(
            "kubectl get pods -A -l app.kubernetes.io/name=certshift -o jsonpath={..status.podIP}",
        )
        .expect(0)
        .stdout;
    assert_eq!(addresses.split(' ').filter(|it| it.starts_with("fd")).count(), 3, "{addresses}");
    lab.beside("curl -fsS --noproxy '*' 'http://[fd77::11]:9463/healthz'").expect(0);
}
