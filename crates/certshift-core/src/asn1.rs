//! Just enough ASN.1 to tell one structure from another and to reach its parts.

use x509_parser::asn1_rs::{Any, FromBer};

pub(crate) const INTEGER: u8 = 0x02;
pub(crate) const BIT_STRING: u8 = 0x03;
pub(crate) const OCTET_STRING: u8 = 0x04;
pub(crate) const OID: u8 = 0x06;
pub(crate) const UTC_TIME: u8 = 0x17;
pub(crate) const GENERALIZED_TIME: u8 = 0x18;
pub(crate) const SEQUENCE: u8 = 0x30;
pub(crate) const CONTEXT_0: u8 = 0xa0;
pub(crate) const CONTEXT_1: u8 = 0xa1;

#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    pub(crate) tag: u8,
    pub(crate) content: &'a [u8],
    /// The whole element: its tag, length and content.
    pub(crate) encoded: &'a [u8],
}

impl<'a> Element<'a> {
    /// Returns the first element of `bytes`, and the bytes that follow it.
    pub(crate) fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (rest, any) = Any::from_ber(bytes).ok()?;
        let encoded = bytes.get(..bytes.len() - rest.len())?;
        Some((Self { tag: *bytes.first()?, content: any.data, encoded }, rest))
    }

    pub(crate) fn first(bytes: &'a [u8]) -> Option<Self> {
        Self::split(bytes).map(|(element, _)| element)
    }

    pub(crate) fn children(self) -> impl Iterator<Item = Self> {
        let mut rest = self.content;
        std::iter::from_fn(move || {
            let (element, tail) = Self::split(rest)?;
            rest = tail;
            Some(element)
        })
    }

    pub(crate) fn child(self, index: usize) -> Option<Self> {
        self.children().nth(index)
    }

    /// The tags of the first children, which is what tells the structures apart.
    pub(crate) fn shape(self) -> Vec<u8> {
        self.children().take(6).map(|child| child.tag).collect()
    }

    /// A bit string's bytes, without the count of unused bits.
    pub(crate) fn bits(self) -> Option<&'a [u8]> {
        self.content.get(1..).filter(|_| self.tag == BIT_STRING)
    }
}

pub(crate) fn without_leading_zeros(mut integer: &[u8]) -> &[u8] {
    while let [0, rest @ ..] = integer
        && !rest.is_empty()
    {
        integer = rest;
    }
    integer
}
