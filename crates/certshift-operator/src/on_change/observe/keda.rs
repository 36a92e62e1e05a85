//! Reads KEDA's objects, and follows their references as KEDA does.

mod installation;
mod objects;
mod references;

pub(crate) use installation::KedaDetector;
pub(crate) use objects::{ScaledResource, ScaledSpec};
pub(super) use references::dependencies_of;
