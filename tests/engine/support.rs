//! Replays a trace under a property, and reads the report.

use std::fs;

use harness::{Ended, Folder};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

pub const EXIT: &str = "{\"exit\": 0}\n";

pub struct Replayed {
    pub status: i32,
    pub stderr: String,
    /// The JSON report, or null if `replay` wrote none.
    pub report: Value,
}

pub fn replay(property: &str, trace: &str) -> Replayed {
    replay_with(&[], property, trace)
}

pub fn replay_with(options: &[&str], property: &str, trace: &str) -> Replayed {
    let folder = Folder::with(&[("case.prop", property), ("trace", trace)]);
    let options = shlex::try_join(options.iter().copied()).unwrap();
    let Ended { status, errors: stderr, .. } =
        folder.run(&format!("replay --prop case.prop --report report.json trace {options}"));
    let report = fs::read(folder.path("report.json")).unwrap_or_default();
    Replayed { status, stderr, report: serde_json::from_slice(&report).unwrap_or_default() }
}

impl Replayed {
    pub fn summary(&self) -> &Value {
        &self.report["properties"][0]
    }

    #[track_caller]
    pub fn violations(&self) -> &[Value] {
        self.report["violations"].as_array().unwrap_or_else(|| panic!("no report: {}", self.stderr))
    }

    /// An array with the value of `member` in each violation of the report.
    #[track_caller]
    pub fn each(&self, member: &str) -> Value {
        self.violations().iter().map(|violation| violation[member].clone()).collect()
    }

    /// The lines of stderr that start with `>`, without that mark. The tests' properties print such lines.
    pub fn printed(&self) -> Vec<&str> {
        self.stderr.lines().filter_map(|line| line.strip_prefix('>')).collect()
    }

    #[track_caller]
    pub fn assert_error(&self, message: &str) {
        let words = self.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(self.status == 2 && words.contains(message), "status {}: {}", self.status, self.stderr);
    }
}

/// A proptest configuration with a fixed seed. Set `PROPTEST_CASES` or `PROPTEST_RNG_SEED` for a longer or a different
/// search.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 100, ..Config::default() }
}
