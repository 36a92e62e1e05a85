//! A connection to a Pod's port, from inside the Pod's own network.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::Portforwarder;
use tokio::io::{AsyncRead, AsyncWrite};

use super::segment::confine;
use super::{ApiClient, ApiError, ApiFailure, TransportError, Verb};
use crate::ObjectRef;

const KUBELET_ERROR_TIMEOUT: Duration = Duration::from_millis(500);

/// Keeps a port-forward open until it is dropped.
pub struct PortForward {
    forwarder: Portforwarder,
    port: u16,
}

impl ApiClient {
    pub async fn port_forward(
        &self,
        pod: &ObjectRef,
        port: u16,
    ) -> Result<(impl AsyncRead + AsyncWrite + Unpin + use<>, PortForward), ApiError> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &confine(&pod.namespace));
        let mut forwarder = self
            .call(Verb::PortForward, pod, pods.portforward(&confine(&pod.name), &[port]))
            .await?;
        let no_stream =
            || self.error(ApiFailure::NoResponse(TransportError::Timeout), Verb::PortForward, pod);
        Ok((forwarder.take_stream(port).ok_or_else(no_stream)?, PortForward { forwarder, port }))
    }
}

impl PortForward {
    /// The kubelet's account of a failed connection, if it sends one soon.
    pub async fn kubelet_error(&mut self) -> Option<String> {
        tokio::time::timeout(KUBELET_ERROR_TIMEOUT, self.forwarder.take_error(self.port)?)
            .await
            .ok()?
    }
}

impl Drop for PortForward {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}
