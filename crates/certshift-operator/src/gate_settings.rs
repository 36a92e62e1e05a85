//! Reads the durations and the gate's settings that both custom resources have in their specs.

use std::time::Duration;

use certshift_core::gate::UnverifiedPolicy;
use certshift_core::rotation::Policy;
use certshift_core::{Code, Problem, duration};
use certshift_kube::ObjectRef;
use certshift_kube::service_certificate::{GateSpec, UnverifiedSpec};

pub(crate) const MIN_LIFETIME: Duration = Duration::from_secs(10);

/// The spec of the resource that problems name.
pub(crate) struct SpecFields(pub(crate) ObjectRef);

impl SpecFields {
    /// `lifetime` is the name and the value of the field for the CA's lifetime.
    pub(crate) fn policy(
        &self,
        (field, lifetime): (&str, &Option<String>),
        gate: &GateSpec,
    ) -> Result<Policy, Problem> {
        let policy = Policy {
            lifetime: self.duration(field, lifetime, "5y")?,
            soak: self.duration("soak", &gate.soak, "10m")?,
            unverified: match gate.unverified {
                Some(UnverifiedSpec::Soak) => UnverifiedPolicy::Soak,
                Some(UnverifiedSpec::Hold) | None => UnverifiedPolicy::Hold,
            },
        };
        policy
            .check()
            .map_err(|why| self.invalid(&why, &format!("lengthen {field}, or shorten the soak")))?;
        if policy.lifetime < MIN_LIFETIME {
            return Err(self.invalid("a lifetime is under 10s", "lengthen it"));
        }
        Ok(policy)
    }

    pub(crate) fn duration(
        &self,
        field: &str,
        text: &Option<String>,
        default: &str,
    ) -> Result<Duration, Problem> {
        duration::parse(text.as_deref().unwrap_or(default)).map_err(|why| {
            self.invalid(&format!("{field}: {why}"), &format!("write it like {default}"))
        })
    }

    pub(crate) fn invalid(&self, why: &str, fix: &str) -> Problem {
        Problem::new(Code::InvalidConfig, &self.0, format!("is invalid: {why}"), fix)
    }
}
