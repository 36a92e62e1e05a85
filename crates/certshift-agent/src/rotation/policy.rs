//! Decides how a rotation goes on. Everything here is a function of what was observed and the time.

pub(crate) mod admission;
pub(crate) mod advance;
pub(crate) mod ca_expiry;
pub(crate) mod config_maps;
pub(crate) mod dependants;
pub(crate) mod following;
pub(crate) mod member;
pub(crate) mod pace;
pub(crate) mod permission;
pub(crate) mod preview;
pub(crate) mod report;
pub(crate) mod request;
#[cfg(test)]
mod tests;
