#![no_main]

use certshift_core::Code;
use certshift_host::run::Config;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(problem) = Config::parse("run.toml".as_ref(), bytes) {
        assert_eq!(problem.code, Code::InvalidConfig);
    }
});
