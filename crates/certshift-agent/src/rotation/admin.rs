//! What the `certshift cluster` commands do, with an administrator's kubeconfig.

pub(crate) mod cluster;
pub(crate) mod status;
pub(crate) mod submit;
