//! Several agents renew their nodes through crashes, API faults, lost Leases and clock skew.
//!
//! One tick is a second. The agents read and decide with the real code. A renewal writes the files
//! and then restarts two processes, and confirms the Lease before each of these steps.

use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use certshift_node::{Deadline, Work};
use jiff::Timestamp;

use super::cluster::{Answers, ApiFault, ClusterHistory, PeerHealth};
use super::decision::{Decision, Situation, decide, must_write_files};
use super::lease_silence::HeldLease;
use super::urgency::{Urgency, check_interval, lease_duration};

const SEEDS: u64 = 150;
const NAMES: [&str; 3] = ["one", "two", "three"];
const LEAD_TIME: i64 = 3600;
const LIFETIME: i64 = 3 * LEAD_TIME;
const RESTART_TIME: i64 = 20;
const CONFIRM_TIMEOUT: i64 = 120;
const POLL_INTERVAL: i64 = 3;
const MAX_SKEW: i64 = 30;

#[test]
fn nodes_take_turns_respect_holds_and_renew_in_time() {
    let mut total = Counts::default();
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        while world.now < 2 * LIFETIME {
            world.disturb();
            (0..NAMES.len()).for_each(|index| world.run_agent(index));
            world.assert_nothing_expired();
            world.now += 1;
        }
        total.add(&world.counts);
    }
    let Counts { restarts, alone, files_only, lost_leases, takeovers } = total;
    assert!(
        [restarts, alone, files_only, lost_leases, takeovers].iter().all(|n| *n > 20),
        "{total:?}"
    );
}

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    restarts: u32,
    alone: u32,
    files_only: u32,
    lost_leases: u32,
    takeovers: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Api {
    Up,
    /// It answers 401, 403 or 429.
    Refusing,
    /// It refuses only writes, as when etcd is full.
    ReadOnly,
    Down,
}

struct World {
    seed: u64,
    random: fastrand::Rng,
    start: Instant,
    now: i64,
    nodes: Vec<Node>,
    lease: Option<HeldLease>,
    api: Api,
    /// When the API's fault began, and when it ends.
    api_fault: (i64, i64),
    is_halted: bool,
    window_is_closed: bool,
    counts: Counts,
}

struct Node {
    skew: i64,
    /// When the files expire.
    expiry: i64,
    /// When the certificate in each process expires.
    held: [i64; 2],
    restarting_until: i64,
    /// The same, for restarts that were made under the Lease.
    turn_until: i64,
    agent: Agent,
}

#[derive(Default)]
struct Agent {
    history: ClusterHistory,
    wakes_at: i64,
    run: Option<Run>,
}

#[derive(Clone, Copy)]
struct Run {
    has_lease: bool,
    last_step: i64,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let nodes = NAMES.map(|_| {
            let expiry = LEAD_TIME + random.i64(0..200);
            let skew = random.i64(-MAX_SKEW..=MAX_SKEW);
            Node {
                skew,
                expiry,
                held: [expiry; 2],
                restarting_until: 0,
                turn_until: 0,
                agent: Agent::default(),
            }
        });
        Self {
            seed,
            random,
            start: Instant::now(),
            now: 0,
            nodes: nodes.into(),
            lease: None,
            api: Api::Up,
            api_fault: (0, 0),
            is_halted: seed % 4 == 1,
            window_is_closed: seed % 4 == 2,
            counts: Counts::default(),
        }
    }

    fn disturb(&mut self) {
        if self.now >= self.api_fault.1 {
            self.api = Api::Up;
        }
        // Some faults last until the certificates would have expired.
        let longest = if self.has_long_faults() { 2 * LEAD_TIME } else { 40 };
        if self.api == Api::Up && self.one_in(700) {
            self.api = [Api::Down, Api::Refusing, Api::ReadOnly][self.random.usize(..3)];
            self.api_fault = (self.now, self.now + self.random.i64(1..longest));
        }
        // A halt comes from a holder whose restarts are over.
        self.is_halted ^= self.lease.is_none() && self.one_in(5000);
        self.window_is_closed ^= self.one_in(5000);
        for index in 0..NAMES.len() {
            let node = &self.nodes[index];
            let (is_busy, is_safe) =
                (node.agent.run.is_some(), self.time_left(index) > LEAD_TIME / 4);
            // An agent that is away at the last moment cannot renew in time.
            if is_safe && self.one_in(if is_busy { 80 } else { 4000 }) {
                let away = if self.one_in(4) { LEAD_TIME / 5 } else { 10 };
                self.nodes[index].agent = Agent { wakes_at: self.now + away, ..Agent::default() };
            }
        }
        // A person deletes the Lease between two steps of its holder.
        let is_between_steps = self.nodes.iter().all(|node| node.restarting_until <= self.now);
        if self.seed % 5 < 2 && is_between_steps && self.one_in(20) {
            self.lease = None;
        }
    }

    fn run_agent(&mut self, index: usize) {
        let node = &self.nodes[index];
        match node.agent.run {
            Some(run) if node.restarting_until > self.now => {
                let _is_renewed = run.has_lease && self.renew_lease(index);
            }
            Some(run) => self.take_step(index, run),
            None if node.agent.wakes_at <= self.now => self.attempt(index),
            None => {}
        }
    }

    fn attempt(&mut self, index: usize) {
        let (answers, instant) = (self.answers(), self.start + seconds(self.now));
        let cluster = self.nodes[index].agent.history.record(NAMES[index], answers, instant);
        let (work, deadlines) = self.plan(index);
        let situation = Situation {
            work,
            deadlines: &deadlines,
            cluster: &cluster,
            window_is_closed: self.window_is_closed,
            has_failed_alone: false,
        };
        let decision = decide(&situation, self.clock(index));
        let pause = if work == Work::None {
            check_interval(seconds(LEAD_TIME)).as_secs() as i64
        } else {
            POLL_INTERVAL
        };
        self.nodes[index].agent.wakes_at = self.now + pause;

        let holder = self.lease.as_ref().map(|lease| lease.holder.as_str());
        let has_begun = holder == Some(NAMES[index]) && work != Work::Files;
        let left = self.time_left(index) - MAX_SKEW;
        let has_lease = match decision {
            Decision::Hold(_) => return,
            Decision::Release(_) | Decision::Renew if self.api == Api::ReadOnly => {
                if must_write_files(work, Urgency::of(&deadlines, self.clock(index))) {
                    self.write_files(index);
                }
                return;
            }
            Decision::Release(_) => return self.lease = None,
            Decision::WriteFiles(_) => {
                assert!(left < LEAD_TIME / 30, "seed {}: files without the Lease", self.seed);
                self.counts.files_only += 1;
                return self.write_files(index);
            }
            Decision::RenewAlone(_) => {
                let is_gone =
                    self.api == Api::Down && (self.now - self.api_fault.0 >= 30 || left <= 0);
                assert!(is_gone && left < LEAD_TIME / 10, "seed {}: went alone", self.seed);
                self.counts.alone += 1;
                false
            }
            Decision::Renew => {
                let is_held = self.is_halted || (self.window_is_closed && !has_begun);
                let is_held = is_held && work != Work::None;
                assert!(!is_held || left < LEAD_TIME / 3, "seed {}: ignored a hold", self.seed);
                self.counts.takeovers += u32::from(holder.is_some_and(|it| it != NAMES[index]));
                self.write_lease(index);
                true
            }
        };
        self.nodes[index].agent.run = Some(Run { has_lease, last_step: self.now });
    }

    fn take_step(&mut self, index: usize, run: Run) {
        if run.has_lease && !self.renew_lease(index) {
            if self.api == Api::Up || self.now - run.last_step > CONFIRM_TIMEOUT {
                self.counts.lost_leases += 1;
                self.nodes[index].agent.run = None;
            }
            return;
        }
        self.nodes[index].agent.run = Some(Run { last_step: self.now, ..run });
        match self.plan(index).0 {
            Work::Files => self.write_files(index),
            Work::Restarts => self.restart_one(index, run),
            Work::None => {
                self.lease.take_if(|_| run.has_lease);
                self.nodes[index].agent.run = None;
            }
        }
    }

    fn write_files(&mut self, index: usize) {
        self.nodes[index].expiry = self.now + LIFETIME;
    }

    fn restart_one(&mut self, index: usize, run: Run) {
        // A restart without the Lease was checked when it was decided, and may outlast the outage.
        let is_another_restarting = self.nodes.iter().any(|node| node.turn_until > self.now);
        assert!(!(run.has_lease && is_another_restarting), "seed {}: two at once", self.seed);
        let node = &mut self.nodes[index];
        let expiry = node.expiry;
        *node.held.iter_mut().find(|held| **held != expiry).unwrap() = expiry;
        node.restarting_until = self.now + RESTART_TIME;
        if run.has_lease {
            node.turn_until = node.restarting_until;
        }
        self.counts.restarts += 1;
    }

    /// An API that comes back at the last moment leaves no time for every node's turn, and one that
    /// refuses the agents allows no restart.
    fn assert_nothing_expired(&self) {
        let (began, ended) = self.api_fault;
        let is_steady = self.now - if self.api == Api::Up { ended } else { began } > LEAD_TIME / 10;
        if self.has_long_faults() && !is_steady {
            return;
        }
        for (index, node) in self.nodes.iter().enumerate() {
            assert!(node.expiry > self.now, "seed {}: the files expired", self.seed);
            let is_refused =
                self.has_long_faults() && matches!(self.api, Api::Refusing | Api::ReadOnly);
            assert!(self.time_left(index) > 0 || is_refused, "seed {}: expired in use", self.seed);
        }
    }

    fn has_long_faults(&self) -> bool {
        self.seed.is_multiple_of(3)
    }

    fn plan(&self, index: usize) -> (Work, Vec<Deadline>) {
        let node = &self.nodes[index];
        let is_due = node.expiry - (self.now + node.skew) < LEAD_TIME;
        let deadlines: Vec<_> = (node.held.iter())
            .filter(|held| is_due || **held != node.expiry)
            .map(|held| Deadline { expires: timestamp(*held), lead_time: seconds(LEAD_TIME) })
            .collect();
        let work = match (is_due, deadlines.is_empty()) {
            (true, _) => Work::Files,
            (false, false) => Work::Restarts,
            (false, true) => Work::None,
        };
        (work, deadlines)
    }

    /// The peers always look healthy, so that only the Lease keeps the nodes apart.
    fn answers(&self) -> Result<Answers, ApiFault> {
        let problem = |code| Problem::new(code, "", "", "");
        match self.api {
            Api::Up | Api::ReadOnly => Ok(Answers {
                lease: self.lease.clone(),
                halt: self.is_halted.then(|| problem(Code::Halted)),
                peers: PeerHealth::default(),
            }),
            Api::Refusing => Err(ApiFault::Refusal(problem(Code::Forbidden))),
            Api::Down => Err(ApiFault::NoAnswer(problem(Code::Unreachable))),
        }
    }

    fn renew_lease(&mut self, index: usize) -> bool {
        let is_holder = self.lease.as_ref().is_some_and(|lease| lease.holder == NAMES[index]);
        let is_renewed = is_holder && self.api == Api::Up;
        if is_renewed {
            self.write_lease(index);
        }
        is_renewed
    }

    fn write_lease(&mut self, index: usize) {
        self.lease = Some(HeldLease {
            holder: NAMES[index].to_owned(),
            renew_time: Some(self.clock(index)),
            duration: lease_duration(seconds(LEAD_TIME)),
        });
    }

    fn time_left(&self, index: usize) -> i64 {
        self.nodes[index].held.iter().min().unwrap() - self.now
    }

    fn clock(&self, index: usize) -> Timestamp {
        timestamp(self.now + self.nodes[index].skew)
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }
}

impl Counts {
    fn add(&mut self, other: &Self) {
        self.restarts += other.restarts;
        self.alone += other.alone;
        self.files_only += other.files_only;
        self.lost_leases += other.lost_leases;
        self.takeovers += other.takeovers;
    }
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.unsigned_abs())
}

fn timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}
