//! `Problem`, the one type for every error and warning that a user sees.

use std::fmt::{self, Display};

use crate::text::printable;

/// What is wrong, where, and how to fix it. A problem never holds a key or a secret value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Problem {
    pub code: Code,
    pub severity: Severity,
    /// The file, endpoint or object concerned.
    pub source: String,
    /// Completes a sentence that begins with the source.
    pub message: String,
    pub fix: String,
}

impl Problem {
    pub fn new(code: Code, source: impl Display, message: impl Display, fix: impl Display) -> Self {
        Self {
            code,
            severity: Severity::Error,
            source: source.to_string(),
            message: message.to_string(),
            fix: fix.to_string(),
        }
    }

    #[must_use]
    pub fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    #[must_use]
    pub fn with_fix(self, fix: impl Display) -> Self {
        Self { fix: fix.to_string(), ..self }
    }

    /// Adds this problem to `known`, unless one there has the same code and source.
    pub fn add_if_new(self, known: &mut Vec<Self>) {
        if !known.iter().any(|other| (other.code, &other.source) == (self.code, &self.source)) {
            known.push(self);
        }
    }

    /// The source and the message as one sentence that is safe to print.
    pub fn summary(&self) -> String {
        format!("{} {}", printable(&self.source), printable(&self.message))
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  fix: {}", self.summary(), printable(&self.fix))
    }
}

impl std::error::Error for Problem {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "lowercase")
)]
pub enum Severity {
    Error,
    Warning,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

macro_rules! codes {
    ($($variant:ident = $text:literal,)*) => {
        /// The stable name of a kind of problem. `docs/reference/problem-codes.md` explains each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub enum Code {
            $(#[cfg_attr(feature = "serde", serde(rename = $text))] $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

// The codes that `check` gives a certificate come first, the most severe at the top.
codes! {
    Expired = "expired",
    NotYetValid = "not-yet-valid",
    KeyMismatch = "key-mismatch",
    ChainIncomplete = "chain-incomplete",
    ChainInvalid = "chain-invalid",
    CaMismatch = "ca-mismatch",
    WeakKey = "weak-key",
    WeakSignature = "weak-signature",
    Unreadable = "unreadable",
    Unreachable = "unreachable",
    Stale = "stale",
    Expiring = "expiring",
    OutlivesIssuer = "outlives-issuer",
    Nonconforming = "nonconforming",
    Unverified = "unverified",
    StillTrusts = "still-trusts",
    NoTrust = "no-trust",
    NeverUpdates = "never-updates",
    InvalidConfig = "invalid-config",
    CannotListen = "cannot-listen",
    CannotWrite = "cannot-write",
    CannotIssue = "cannot-issue",
    NotOurs = "not-ours",
    DamagedState = "damaged-state",
    AlreadyRunning = "already-running",
    NotRunning = "not-running",
    Stalled = "stalled",
    ActionFailed = "action-failed",
    ShortCut = "short-cut",
    ClockSkew = "clock-skew",
    ExternalCa = "external-ca",
    StrayManifest = "stray-manifest",
    KubeletDown = "kubelet-down",
    WaitingForPeers = "waiting-for-peers",
    Halted = "halted",
    LeaseLost = "lease-lost",
    LifetimeExtended = "lifetime-extended",
    KeysKept = "keys-kept",
    PartlyRenewed = "partly-renewed",
    OldCredential = "old-credential",
    RotationHeld = "rotation-held",
    WrongPhase = "wrong-phase",
    Refused = "refused",
    Forbidden = "forbidden",
    NotFound = "not-found",
    ClaimConflict = "claim-conflict",
    NameDropped = "name-dropped",
    UsageDropped = "usage-dropped",
    UnannouncedCa = "unannounced-ca",
    NotRenewed = "not-renewed",
    MissingReference = "missing-reference",
    CannotNudge = "cannot-nudge",
    RolloutStuck = "rollout-stuck",
    ExpiryOverridden = "expiry-overridden",
    CaBundleMissing = "ca-bundle-missing",
    CaBundleInvalid = "ca-bundle-invalid",
    NameMismatch = "name-mismatch",
    ServiceMissing = "service-missing",
    PortMismatch = "port-mismatch",
    NoEndpoints = "no-endpoints",
    ConnectionRefused = "connection-refused",
    Timeout = "timeout",
    NotTls = "not-tls",
    ConnectionClosed = "connection-closed",
    ClientCertificateRequired = "client-certificate-required",
    BadPath = "bad-path",
    BadResponse = "bad-response",
    MeshIntercepts = "mesh-intercepts",
    NetworkPolicy = "network-policy",
    FieldConflict = "field-conflict",
    FailingOpen = "failing-open",
    SelfDeadlock = "self-deadlock",
}

impl Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
