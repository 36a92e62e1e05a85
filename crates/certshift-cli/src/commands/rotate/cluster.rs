//! `certshift rotate NAME`, for a `ServiceCertificate` or a `ClusterAuthority`.

use certshift_core::Problem;
use certshift_core::rotation::RotateScope;
use certshift_kube::Kind;
use certshift_operator::RotateRequest;

use super::progress::{self, describe_scope, describe_under_way};
use super::{Args, prompt};
use crate::output::print_line;
use crate::resource_name;

pub(super) async fn rotate(args: &Args) -> Result<(), Problem> {
    let kinds = [Kind::ServiceCertificate, Kind::ClusterAuthority];
    let fix = "write the name of a ServiceCertificate, or clusterauthority/NAME";
    let (kind, name) = resource_name::parse(args.name.as_deref().unwrap_or_default(), &kinds, fix)?;
    let scope = match args.scope() {
        RotateScope::Leaves if kind == Kind::ClusterAuthority => RotateScope::Authority,
        scope => scope,
    };
    let (client, namespace) = args.cluster.connect().await?;
    if args.needs_confirmation() {
        prompt::confirm_compromised()?;
    }
    let request = RotateRequest::new(&client, kind.named(&namespace, name), scope).await?;
    let (what, under_way) = (describe_scope(scope), request.under_way.map(describe_under_way));
    if args.dry_run {
        return print_line(
            &under_way.unwrap_or(format!("would ask {} for {what}", request.source())),
        );
    }
    request.submit(&client).await?;
    print_line(&under_way.unwrap_or(format!("asked for {what}")))?;
    for other in request.sharing_compromised_ca(&client).await? {
        print_line(&format!(
            "note: {other} trusts the same CA; also run: certshift rotate {other} -n {namespace} --compromised"
        ))?;
    }
    if args.wait {
        let waiting = async |show: &mut dyn FnMut(String)| request.wait(&client, show).await;
        let status = progress::follow(request.source(), args.timeout, waiting).await?;
        progress::report_retired_cas(&status.consumers, &status.problems)?;
    }
    Ok(())
}
