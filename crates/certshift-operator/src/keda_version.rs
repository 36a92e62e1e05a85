//! KEDA's version, which decides how the operator can make it rebuild its scalers.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KedaVersion {
    major: u32,
    minor: u32,
}

impl KedaVersion {
    pub(crate) const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Reads a flag's value or an image tag, such as `2.17` or `v2.17.1-fips`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut numbers = text.trim_start_matches('v').split(['.', '-']).map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self { major, minor }),
            _ => Err("write it like 2.17".to_owned()),
        }
    }
}
