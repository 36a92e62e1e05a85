#![no_main]

use certshift_core::text;
use certshift_runtime::kubeconfig::Kubeconfig;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = text::decode(bytes);
    Kubeconfig::may_be(&text);
    if let Ok(kubeconfig) = Kubeconfig::parse("config", &text) {
        assert_eq!(kubeconfig.current_user().is_some(), !kubeconfig.users.is_empty());
    }
});
