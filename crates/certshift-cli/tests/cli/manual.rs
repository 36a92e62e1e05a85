//! The manual keeps up with the product, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use certshift_core::Code;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[test]
fn every_problem_code_is_explained() {
    let page = fs::read_to_string(format!("{REPOSITORY}/docs/reference/problem-codes.md")).unwrap();
    let missing: Vec<_> =
        Code::ALL.iter().filter(|code| !page.contains(&format!("| `{code}` |"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages() {
        let text = prose(&page).join("\n");
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
            checked += 1;
            if !target.exists()
                || !(anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor))
            {
                broken
                    .push(format!("{}: {link}", page.strip_prefix(REPOSITORY).unwrap().display()));
            }
        }
    }
    assert!(
        broken.is_empty() && checked > 100,
        "of {checked} links, these are broken: {broken:#?}"
    );
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let list = |folder| fs::read_dir(Path::new(REPOSITORY).join(folder)).unwrap();
    let paths = ["", "docs", "docs/reference", "released"]
        .into_iter()
        .flat_map(list)
        .map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md"))
}

/// The lines outside code blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).flat_map(str::lines).map(str::to_owned).collect()
}

/// The anchors that GitHub gives to the page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &String| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(page).iter().filter(|line| line.starts_with('#')).map(anchor).collect()
}
