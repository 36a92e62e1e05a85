//! Runs the commands of `docs/tutorial.md`, and compares what they print with what the page shows.

use std::time::Instant;

use crate::lab::{Lab, REPOSITORY};

#[test]
fn the_tutorial_works_as_written() {
    follow_the_tutorial(&Lab::up("tutorial", 1, "8760h"));
}

/// The first two steps build the image and start a cluster, as `scripts/test` and `Lab` have done.
pub(crate) fn follow_the_tutorial(lab: &Lab) {
    lab.load_certshift();
    lab.image("busybox:1.37", "/bin/true");
    let page = std::fs::read_to_string(format!("{REPOSITORY}/docs/tutorial.md")).unwrap();
    let steps = &page[page.find("\n## 3. ").unwrap()..];
    let (start, mut printed, mut compared) = (Instant::now(), String::new(), 0);
    for block in steps.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => {
                printed = lab.as_a_reader(commands).expect(0).stdout;
                println!("{commands}{printed}");
            }
            ("text", expected) => {
                assert!(
                    shows(&printed, expected),
                    "the page shows:\n{expected}\nbut this was printed:\n{printed}"
                );
                compared += 1;
            }
            _ => {}
        }
    }
    assert!(compared >= 5);
    println!("the tutorial took {:.0?}", start.elapsed());
}

/// Whether `printed` has the lines of `expected`, in that order. Each `…` stands for any text in a line.
fn shows(printed: &str, expected: &str) -> bool {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut lines = printed.lines().map(squeeze);
    expected.lines().map(squeeze).all(|pattern| lines.any(|line| matches(&line, &pattern)))
}

fn matches(line: &str, pattern: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('…') else { return line == pattern };
    let Some(rest) = line.strip_prefix(head) else { return false };
    (0..=rest.len()).filter_map(|start| rest.get(start..)).any(|rest| matches(rest, tail))
}
