//! What the user asks of a renewal.

use std::str::FromStr;
use std::time::Duration;

use certshift_core::duration;

#[derive(Clone, Copy, Debug)]
pub struct RenewalPolicy {
    pub scope: RenewalScope,
    pub lifetime: Lifetime,
    /// kubeadm's `certificateValidityPeriod`, if the cluster's ConfigMap was read and has one.
    pub configured_lifetime: Option<Duration>,
    pub keys: KeyPolicy,
}

/// Which certificates are due. The kubelet's own are not affected by this choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenewalScope {
    /// Each certificate with less than 90 days left, or a third of its lifetime if that is less.
    Default,
    /// Each certificate with less than this left, including the API server's loopback certificate.
    ExpiringWithin(Duration),
    /// Each file with less than this left, for a caller that asks again and again. The time is
    /// ignored where a new certificate would be due at once, as the loopback certificate might be.
    FilesExpiringWithin(Duration),
    /// Every file, while the loopback certificate is due by default.
    All,
}

/// The lifetime of renewed certificates. Each is capped at its CA's expiry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifetime {
    /// A year, with a warning where that is longer than before.
    #[default]
    Default,
    Fixed(Duration),
    /// What kubeadm is configured to give, or else what each certificate had.
    Keep,
}

impl Lifetime {
    pub const DEFAULT: Duration = duration::days(365);

    /// Returns `None` if the lifetime depends on the certificate.
    pub fn fixed(self) -> Option<Duration> {
        match self {
            Self::Default => Some(Self::DEFAULT),
            Self::Fixed(lifetime) => Some(lifetime),
            Self::Keep => None,
        }
    }
}

impl FromStr for Lifetime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "keep" {
            return Ok(Self::Keep);
        }
        match duration::parse(text).map_err(|error| format!("{error}; or write keep"))? {
            lifetime if lifetime < Duration::from_secs(1) => {
                Err("it must be at least 1s".to_owned())
            }
            lifetime => Ok(Self::Fixed(lifetime)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPolicy {
    Keep,
    Replace,
}
