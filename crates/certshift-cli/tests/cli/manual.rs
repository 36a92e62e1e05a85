//! The reference keeps up with the product.

use certshift_core::Code;
use testkit::Dir;

use crate::support::call;

const REFERENCE: &str = include_str!("../../../../docs/reference.md");

#[test]
fn every_problem_code_is_explained() {
    let missing: Vec<_> =
        Code::ALL.iter().filter(|code| !REFERENCE.contains(&format!("| `{code}` |"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn every_flag_is_listed() {
    for command in [
        "run",
        "proxy",
        "watch",
        "check",
        "status",
        "rotate",
        "node check",
        "node renew",
        "node rollback",
        "node agent",
        "node resume",
        "node extend",
        "cluster extend",
        "cluster rotate",
        "cluster status",
        "cluster finish",
        "cluster abort",
        "operator",
        "doctor",
    ] {
        let help = call(&Dir::new(), &format!("{command} --help")).expect(0).stdout;
        let words = help.split(|c: char| !c.is_ascii_lowercase() && c != '-');
        let missing: Vec<_> = words
            .filter(|word| word.starts_with("--") && *word != "--help" && !REFERENCE.contains(word))
            .collect();
        assert!(missing.is_empty(), "{command}: {missing:?}");
    }
}
