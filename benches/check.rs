//! The time and memory that `certshift check` takes for many files.

use std::fs;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use testkit::{Ca, Dir, certshift};

const RUNS: usize = 5;

pub(crate) fn run() {
    let (dir, root) = (Dir::new(), Ca::new("root"));
    let issuer = root.intermediate("issuer");
    dir.write("pki/ca.crt", root.pem());
    let mut written = 0;
    // Smallest first, because the kernel keeps only the highest peak among children.
    for count in [10_000, 100_000] {
        for index in written..count {
            let folder = dir.join(&format!("pki/{}", index / 1000));
            fs::create_dir_all(&folder).unwrap();
            fs::write(
                folder.join(format!("{index}.crt")),
                issuer.leaf(&format!("host-{index}.example")).chain,
            )
            .unwrap();
        }
        written = count;

        let mut times = [(); RUNS].map(|()| {
            let (report, start) = (fs::File::create(dir.join("report")).unwrap(), Instant::now());
            assert!(
                certshift(&dir, "check pki -o json").stdout(report).status().unwrap().success()
            );
            start.elapsed()
        });
        times.sort();
        let peak = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() / 1024;
        let report = std::io::BufReader::new(fs::File::open(dir.join("report")).unwrap());
        let listed = std::io::BufRead::lines(report)
            .filter(|line| line.as_ref().unwrap().contains("\"sha256\""))
            .count();
        assert_eq!(listed, 2 * count + 1);
        println!(
            "{count:>7} files  median {:.2?}  worst {:.2?}  peak memory {peak} MiB  ({RUNS} runs)",
            times[RUNS / 2],
            times[RUNS - 1]
        );
    }
}
