//! `certshift rotate NAME`, for a `ServiceCertificate`.

use certshift_core::Problem;
use certshift_operator::certificates::RotateRequest;

use super::progress::{self, describe_scope, describe_under_way};
use super::{Args, prompt};
use crate::output::print_line;

pub(super) async fn rotate(args: &Args) -> Result<(), Problem> {
    let (client, namespace) = args.cluster.connect().await?;
    if args.needs_confirmation() {
        prompt::confirm_compromised()?;
    }
    let name = args.name.as_deref().unwrap_or_default();
    let request = RotateRequest::new(&client, &namespace, name, args.scope()).await?;
    let (what, under_way) =
        (describe_scope(args.scope()), request.under_way.map(describe_under_way));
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
