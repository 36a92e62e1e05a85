//! `ClusterAuthority`: one CA for the certificates of many namespaces.
//!
//! The `controller` runs one `reconciler` for each resource. That fills an `observation` with the
//! `reader`, has `plan` turn it into `step`s, and carries those out with `apply`. It owns the CA and
//! the phase, and looks at no Pod itself: it reads the reports of its participants (see
//! `shared_ca`). Those of the ConfigMaps and of cert-manager's Certificates come from `sources`.

mod apply;
mod caches;
mod cert_manager;
mod controller;
mod list;
mod memory;
mod observation;
mod plan;
mod reader;
mod reconciler;
mod sources;
mod spec;
mod state;
mod step;

pub(crate) use controller::AuthorityController;
pub use list::{ClusterAuthorityReport, list};
