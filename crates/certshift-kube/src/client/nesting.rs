//! Bounds how deeply the JSON of a response is nested.
//!
//! The API server stores objects that are nested thousands of levels deep, and serde_json refuses
//! more than 128. One such object would fail a whole list or watch. certshift reads no field that
//! deep, so the object is kept and only its deepest values are emptied.

use http_body_util::BodyExt;
use hyper::body::Bytes;

/// An array or an object that lies within this many others is emptied.
const MAX_DEPTH: usize = 100;

/// Returns a client whose responses, which must be JSON, are no deeper than the parser allows.
pub(super) fn with_bounded_nesting(client: kube::Client) -> kube::Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| {
        let client = client.clone();
        async move {
            let mut filter = NestingFilter::default();
            let response = client.send(request).await?;
            Ok::<_, kube::Error>(response.map(|body| {
                body.map_frame(move |frame| frame.map_data(|chunk| filter.apply(&chunk)))
            }))
        }
    });
    kube::Client::new(service, namespace)
}

/// The position in a stream of JSON, which may be split anywhere.
#[derive(Default)]
struct NestingFilter {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl NestingFilter {
    fn apply(&mut self, chunk: &[u8]) -> Bytes {
        let mut kept = chunk.to_vec();
        kept.retain(|byte| self.keeps(*byte));
        kept.into()
    }

    fn keeps(&mut self, byte: u8) -> bool {
        let depth_before = self.depth;
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\',
            b'{' | b'[' => self.depth = self.depth.saturating_add(1),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        depth_before.min(self.depth) <= MAX_DEPTH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_values_that_are_too_deep_are_emptied_wherever_the_stream_is_split() {
        let nested = |inner: &str| {
            let (open, close) = ("[".repeat(MAX_DEPTH - 1), "]".repeat(MAX_DEPTH - 1));
            format!(r#"{{"text":"[{{\"[\\","deep":{open}{inner}{close},"after":1}}"#)
        };
        for (inner, kept) in
            [(r#"1,"]""#, r#"1,"]""#), (r#"{"a":[["\"]}"]]},2"#, "{},2"), ("[[[]],3]", "[]")]
        {
            for size in [1, 7, usize::MAX] {
                let (mut filter, text) = (NestingFilter::default(), nested(inner));
                let output: Vec<u8> =
                    text.as_bytes().chunks(size).flat_map(|chunk| filter.apply(chunk)).collect();
                assert_eq!(String::from_utf8(output).unwrap(), nested(kept));
            }
        }
    }
}
