//! What `--stats` found out about the cost of a run.

use serde_json::{Value as Json, json};

use crate::base::report::{Cost, Summary};
use crate::base::text::count;

/// `--stats` estimates how long the program would run unmonitored, but only if monitoring took at most this fraction of
/// the run's time. Above that, the program's own time is less than the error of the estimate.
const LARGEST_TELLING_SHARE: f64 = 0.9;

impl Cost {
    /// The fraction of the run's time that went on monitoring: start-up, probes and ptrace stops. The times of threads
    /// that run in parallel are added up.
    fn share(&self) -> f64 {
        let waiting = self.start_up + self.stopped;
        (self.in_probes + waiting) / self.elapsed.max(self.running + waiting)
    }

    fn rate(&self, property: &Summary) -> f64 {
        property.events as f64 / self.elapsed
    }

    pub(super) fn describe(&self, properties: &[Summary]) -> String {
        let Cost { elapsed, samples, samples_in_probes, in_probes, start_up, stops, stopped, .. } = self;
        let mut text = format!("the run took {elapsed:.3} s\n");
        for property in properties {
            text += &format!("rate       {:.0} events a second for {}\n", self.rate(property), property.name);
        }
        text += &format!("start-up   {start_up:.3} s\n");
        text += &format!("in probes  {in_probes:.3} s, by {samples_in_probes} of {}\n", count(*samples, "sample"));
        text += &format!("stopped    {stopped:.3} s, in {}\n", count(*stops, "stop"));
        text + &match self.share() {
            ..=LARGEST_TELLING_SHARE => format!(
                "overhead   about {:.0}% of the run, which took {:.2} times as long as it would alone",
                100.0 * self.share(),
                1.0 / (1.0 - self.share())
            ),
            _ => "overhead   over 90% of the run, which leaves too little to estimate the time alone".into(),
        }
    }

    pub(super) fn to_json(&self, properties: &[Summary]) -> Json {
        let rates = properties.iter().map(|property| (property.name.clone(), self.rate(property)));
        json!({
            "seconds": self.elapsed,
            "events_per_second": rates.collect::<Json>(),
            "start_up_seconds": self.start_up,
            "samples": self.samples,
            "samples_in_probes": self.samples_in_probes,
            "seconds_in_probes": self.in_probes,
            "stops": self.stops,
            "seconds_stopped": self.stopped,
            "overhead_share": self.share(),
        })
    }
}
