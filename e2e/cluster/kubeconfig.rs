//! Kubeconfigs that only a real API server can judge.

use serde_json::{Value, json};

use crate::space::Space;

#[test]
fn a_version_1_client_certificate_is_accepted() {
    let space = Space::new("version-1-client");
    let ca = space.dir.write("ca.pem", space.server.ca.own.combined());
    // OpenSSL 3.2 and later need a flag to make version 1.
    let script = format!(
        "cd {}; openssl req -new -newkey rsa:2048 -nodes -keyout user.key -subj /O=system:masters/CN=old > user.csr
         sign() {{ openssl \"$@\" -in user.csr -CA {1} -CAkey {1} -days 1 -out user.crt; }}
         sign req -x509v1 || sign x509 -req
         openssl x509 -in user.crt -noout -text",
        space.dir.path().display(),
        ca.display(),
    );
    assert!(space.server.shell(&script).expect(0).stdout.contains("Version: 1 "));

    let mut kubeconfig: Value = serde_json::from_str(&space.dir.read("kubeconfig")).unwrap();
    for (user, status) in
        [(json!({}), 1), (json!({ "client-certificate": "user.crt", "client-key": "user.key" }), 0)]
    {
        kubeconfig["users"][0]["user"] = user;
        space.dir.write("kubeconfig", kubeconfig.to_string());
        space.run("status").expect(status);
    }
}
