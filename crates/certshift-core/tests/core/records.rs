//! Each stored format has a version of its own.

use certshift_core::Code;
use certshift_core::record::{self, Record};
use certshift_core::rotation::Requests;
use serde::{Deserialize, Serialize};

/// A format whose version 1 held a single name.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Names {
    names: Vec<String>,
}

impl Record for Names {
    const VERSION: u32 = 2;

    fn upgrade(version: u32, json: &[u8]) -> Option<serde_json::Result<Self>> {
        #[derive(Deserialize)]
        struct Version1 {
            name: String,
        }
        let convert = |old: Version1| Self { names: vec![old.name] };
        (version == 1).then(|| serde_json::from_slice(json).map(convert))
    }
}

#[test]
fn a_format_opens_its_own_and_older_versions_and_refuses_the_rest() {
    for (json, expected) in [
        (r#"{"version": 2, "names": ["a"]}"#, Ok(())),
        (r#"{"version": 1, "name": "a"}"#, Ok(())),
        (r#"{"version": 1, "names": ["a"]}"#, Err("is damaged")),
        (r#"{"version": 3, "names": ["a"]}"#, Err("has format version 3")),
        (r#"{"version": 0, "names": ["a"]}"#, Err("has format version 0")),
        (r#"{"names": ["a"]}"#, Err("is damaged")),
    ] {
        match (record::decode::<Names>("file", json.as_bytes(), "restore it"), expected) {
            (Ok(read), Ok(())) => assert_eq!(read.names, ["a"], "{json}"),
            (Err(problem), Err(words)) => {
                assert_eq!(problem.code, Code::DamagedState);
                assert!(problem.message.contains(words), "{json}: {problem}");
            }
            (result, _) => panic!("{json}: {result:?}"),
        }
    }
}

#[test]
fn raising_one_formats_version_leaves_the_others_alone() {
    assert_eq!(record::encode_line(&Names { names: Vec::new() }), r#"{"version":2,"names":[]}"#);
    let request = r#"{"version":1,"leaves":[],"authorities":[],"compromised":[]}"#;
    assert_eq!(record::encode_line(&Requests::default()), request);
    assert_eq!(record::decode_line(request), Some(Requests::default()));
}
