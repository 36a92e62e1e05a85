//! What version 1 left in a cluster. These samples never change: later releases must open them.

use serde_json::{Value, json};

use crate::backend::SECRET;
use crate::space::{Space, items};

/// `ca.formats.hook-tls` and `hook-tls` in `Trusting`; `ca.formats.theirs` and `theirs`, which is
/// external, in `Switching`. All last a century.
const OBJECTS: &str = include_str!("formats-v1.json");

#[test]
fn stored_state_of_version_1_opens_whole() {
    let space = Space::new("formats");
    let objects: Value = serde_json::from_str(OBJECTS).unwrap();
    let paths: Vec<_> = items(&objects).iter().map(|object| space.api.apply(object)).collect();
    let stored = || {
        paths
            .iter()
            .map(|path| space.api.get(path)["metadata"]["resourceVersion"].take())
            .collect::<Vec<_>>()
    };
    let before = stored();

    let _operator = space.operator("");
    for (name, phase) in [("hook", "Trusting"), ("theirs", "Switching")] {
        let status = space.wait_for_condition(
            &space.path(crate::webhook::CERTIFICATE, name),
            "Ready",
            "Written",
        );
        assert_eq!((&status["phase"], items(&status["authorities"]).len()), (&json!(phase), 2));
    }
    // The two resources come last, and get a status.
    assert_eq!(stored()[..4], before[..4]);
    assert_eq!(space.secret_key(SECRET, "ca.crt").matches("BEGIN").count(), 2);
}
