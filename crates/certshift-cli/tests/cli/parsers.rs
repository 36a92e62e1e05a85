//! Damaged input for the parsers outside the core.

use std::path::Path;

use certshift_core::{Code, text};
use certshift_host::run::Config;
use certshift_runtime::Endpoint;
use certshift_runtime::kubeconfig::Kubeconfig;
use proptest::prelude::*;
use testkit::property::{damaged, seeded};

const KUBECONFIG: &str = include_str!("../kubeconfig.yaml");

#[test]
fn a_yaml_bomb_and_deep_nesting_are_refused() {
    let levels =
        (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    let bomb = format!("a0: &a0 [x]\n{}users: *a39\n", levels.collect::<String>());
    for text in [bomb, "[".repeat(100_000), format!("x: {}", "{a: ".repeat(100_000))] {
        assert!(Kubeconfig::parse("config", &text).is_err());
    }
    assert!(
        Config::parse(Path::new("run.toml"), format!("a = {}", "[".repeat(100_000)).as_bytes())
            .is_err()
    );
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_damaged_kubeconfig_is_read_or_refused_without_quoting_it(bytes in damaged(vec![KUBECONFIG.into()])) {
        if let Err(problem) = Kubeconfig::parse("config", &text::decode(&bytes)) {
            prop_assert!(problem.code == Code::Unreadable && !problem.to_string().contains("aHVudGVy"));
        }
    }

    #[test]
    fn a_damaged_configuration_is_read_or_refused_with_a_fix(bytes in damaged(vec![include_bytes!("../../../../examples/local.toml").into()])) {
        if let Err(problem) = Config::parse(Path::new("run.toml"), &bytes) {
            prop_assert!(problem.code == Code::InvalidConfig && problem.source == "run.toml" && !problem.fix.is_empty());
        }
    }

    #[test]
    fn an_endpoint_that_is_read_prints_as_itself(text in "(\\[?[0-9a-f:]{0,9}\\]?|[a-z0-9.-]{0,9}):[0-9]{0,6}") {
        if let Ok(endpoint) = text.parse::<Endpoint>() {
            prop_assert_eq!(endpoint.to_string().parse::<Endpoint>().map(|again| again.to_string()), Ok(endpoint.to_string()));
        }
    }
}
