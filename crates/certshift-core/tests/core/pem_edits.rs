//! Replacing some PEM blocks of a file.

use certshift_core::read::{certificate_in, position, replace_blocks};
use testkit::Ca;

#[test]
fn the_first_matching_block_is_replaced_the_others_go_and_the_rest_stays() {
    // Each capital letter stands for a block, without its last line end. `A` is to be replaced.
    let file = |sketch: &str| -> String {
        let part = |letter: char| match letter {
            'A'..='Z' => format!("-----BEGIN X-----\n{letter}{letter}\n-----END X-----"),
            _ => letter.to_string(),
        };
        sketch.chars().map(part).collect()
    };
    for (before, new, after) in [
        ("A\n", "C\n", Some("C\n")),
        ("A", "C\nD\n", Some("C\nD")),
        ("# one\nB\nA\n# two\nA\nB\n", "C\nA\n", Some("# one\nB\nC\nA\n# two\nB\n")),
        ("A\nA\nB\nA", "", Some("B\n")),
        ("A\n", "", Some("")),
        ("B\n", "C\n", None),
        ("", "C\n", None),
    ] {
        for line_end in ["\n", "\r\n"] {
            let bytes = |sketch| file(sketch).replace('\n', line_end).into_bytes();
            let is_replaced = |block: &[u8]| position(block, b"AA").is_some();
            let edited = replace_blocks(&bytes(before), is_replaced, &file(new));
            assert_eq!(edited.map(|it| it.to_vec()), after.map(bytes), "{before:?} {line_end:?}");
        }
    }
}

#[test]
fn a_key_a_comment_and_a_cut_block_beside_a_certificate_stay() {
    let (old, new) = (Ca::new("old"), Ca::new("new"));
    let file = |ca: &Ca| {
        format!("{}# -----BEGIN here\n{}{}", old.own.key, ca.pem(), &old.pem()[..100]).into_bytes()
    };
    let edited = replace_blocks(&file(&old), |block| certificate_in(block).is_some(), new.pem());
    assert_eq!(edited.unwrap().as_slice(), file(&new));
}
