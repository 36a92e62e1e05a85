//! `node check`.

pub(crate) mod files;
pub(crate) mod live;
