//! Refusing flags and configuration files that are wrong.

use std::fmt::Display;

use certshift_core::{Code, Problem};

/// A wrong setting and its fix. The caller adds which proxy or certificate it belongs to.
pub(crate) struct Mistake {
    pub(crate) message: &'static str,
    pub(crate) fix: &'static str,
}

pub(crate) fn reject_if(
    is_wrong: bool,
    message: &'static str,
    fix: &'static str,
) -> Result<(), Mistake> {
    if is_wrong { Err(Mistake { message, fix }) } else { Ok(()) }
}

pub(crate) fn invalid_config(
    setting: impl Display,
    message: impl Display,
    fix: impl Display,
) -> Problem {
    Problem::new(Code::InvalidConfig, setting, message, fix)
}
