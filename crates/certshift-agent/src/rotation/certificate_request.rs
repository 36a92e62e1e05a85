//! Gets a worker's kubelet a certificate from the cluster, as the kubelet itself would.

use std::time::{Duration, Instant};

use certshift_core::issue::{self, Issued, SigningRequest};
use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, PrivateKey, Problem};
use certshift_kube::{ApiClient, Kind, ObjectRef};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestSpec,
};

const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// A request that was denied, or that the wrong CA has signed, is replaced no sooner than this.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// A request that was filed. Its key stays in memory, so another agent would file a new one.
pub(super) struct CertificateRequest {
    object: ObjectRef,
    key: PrivateKey,
    filed: Instant,
}

impl CertificateRequest {
    /// Returns the certificate once `ca` has signed it, and until then says what it waits for.
    pub(super) async fn poll(
        pending: &mut Option<Self>,
        client: &ApiClient,
        node_name: &str,
        ca: &Certificate,
    ) -> Result<Issued, Problem> {
        let request = match pending {
            Some(request) => request,
            None => pending.insert(Self::file(client, node_name).await?),
        };
        let status = client
            .get::<CertificateSigningRequest>(&request.object)
            .await?
            .map(|it| it.status.unwrap_or_default());
        let waiting = |message: &str| {
            let fix =
                "check the controller-manager, or approve it with kubectl certificate approve";
            Problem::new(Code::RotationHeld, &request.object, message, fix)
        };
        let mut conditions = status.iter().flat_map(|it| it.conditions.iter().flatten());
        let has_ended = status.is_none() || conditions.any(|it| it.type_ != "Approved");
        let pem = status.and_then(|it| it.certificate).map(|it| it.0);
        let certificate =
            pem.and_then(|it| Contents::parse("", &it, None).ok()?.certificates.into_iter().next());
        let problem = match certificate {
            Some(certificate)
                if certificate.is_issued_by(ca) && request.key.belongs_to(&certificate) =>
            {
                let key = request.key.clone();
                *pending = None;
                return Ok(Issued { certificate, key });
            }
            Some(_) => waiting(&format!("was not signed by {}", ca.subject().short())),
            None if has_ended => waiting("was denied or deleted"),
            None => return Err(waiting("is not approved and signed yet")),
        };
        pending.take_if(|request| request.filed.elapsed() > RETRY_INTERVAL);
        Err(problem)
    }

    async fn file(client: &ApiClient, node_name: &str) -> Result<Self, Problem> {
        let SigningRequest { pem, key } =
            SigningRequest::new("system:nodes", &format!("system:node:{node_name}"))?;
        let name = format!("certshift-{}", issue::random_id::<6>()?);
        let object = Kind::CertificateSigningRequest.named("", &name);
        let spec = CertificateSigningRequestSpec {
            request: ByteString(pem.into_bytes()),
            signer_name: SIGNER.to_owned(),
            usages: Some(vec!["digital signature".to_owned(), "client auth".to_owned()]),
            ..CertificateSigningRequestSpec::default()
        };
        client
            .create_in_cluster(&object, CertificateSigningRequest { spec, ..Default::default() })
            .await?;
        Ok(Self { object, key, filed: Instant::now() })
    }
}
