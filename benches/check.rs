//! The time and memory that `certshift check` takes for many files.

use std::fs;
use std::io::{BufRead, BufReader};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use testkit::{Ca, Dir, certshift};

const RUNS: usize = 5;

pub(crate) fn run() {
    let (dir, root) = (Dir::new(), Ca::new("root"));
    let issuer = root.intermediate("issuer");
    let wrong_key = issuer.leaf("other").key;
    let mut written = 0;
    // Smallest first, because the kernel keeps only the highest peak among children.
    for count in [10_000, 100_000] {
        for index in written..count {
            let chain = issuer.leaf(&format!("host-{index}.example")).chain;
            for (tree, text) in [("pki", chain.clone()), ("mismatched", chain + &wrong_key)] {
                let folder = dir.join(&format!("{tree}/{}", index / 1000));
                fs::create_dir_all(&folder).unwrap();
                fs::write(folder.join(format!("{index}.crt")), text).unwrap();
            }
        }
        written = count;
        for (tree, problems) in [("pki", 0), ("mismatched", count)] {
            dir.write(&format!("{tree}/ca.crt"), root.pem());
            measure(&dir, tree, count, problems);
        }
    }
}

fn measure(dir: &Dir, tree: &str, count: usize, problems: usize) {
    let mut times = [(); RUNS].map(|()| {
        let (report, start) = (fs::File::create(dir.join("report")).unwrap(), Instant::now());
        let status = certshift(dir, &format!("check {tree} -o json")).stdout(report).status();
        assert_eq!(status.unwrap().success(), problems == 0);
        start.elapsed()
    });
    times.sort();
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() / 1024;
    let lines_with = |field: &str| {
        let report = BufReader::new(fs::File::open(dir.join("report")).unwrap());
        report.lines().filter(|line| line.as_ref().unwrap().contains(field)).count()
    };
    assert_eq!((lines_with("\"sha256\""), lines_with("\"code\"")), (2 * count + 1, problems));
    println!(
        "{count:>7} files, {problems:>6} wrong keys  median {:.2?}  worst {:.2?}  peak memory so far {peak} MiB  ({RUNS} runs)",
        times[RUNS / 2],
        times[RUNS - 1]
    );
}
