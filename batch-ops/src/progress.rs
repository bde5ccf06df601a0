//! A bar for each running step. indicatif draws only on a terminal.

use batch_core::{
    __private::{grouped, locked},
    Progress,
};
use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressStyle};
use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

const STEPS_OF_A_BAR: f64 = 1000.0;

#[derive(Default)]
pub struct Bars {
    area: MultiProgress,
    bars: Mutex<HashMap<String, Bar>>,
}

/// One step's progress bar. Rates are measured from when the step was first seen, so they exclude the work of earlier
/// executions.
struct Bar {
    drawn: ProgressBar,
    since: Instant,
    first_records: u64,
    first_share: Option<f64>,
}

impl Bars {
    pub fn show(&self, running: &[Progress]) {
        if self.area.is_hidden() {
            return;
        }
        let mut bars = locked(&self.bars);
        bars.retain(|step, _| running.iter().any(|progress| progress.step == *step));
        for progress in running {
            let bar = bars.entry(progress.step.clone()).or_insert_with(|| Bar {
                drawn: self.area.add(
                    ProgressBar::new(STEPS_OF_A_BAR as u64)
                        .with_prefix(crate::terminal::printable(&progress.step)),
                ),
                since: Instant::now(),
                first_records: progress.counts.records(),
                first_share: progress.share_read,
            });
            bar.update(progress);
        }
    }
}

impl Bar {
    fn update(&mut self, progress: &Progress) {
        let (records, seconds) = (progress.counts.records(), self.since.elapsed().as_secs_f64());
        let mut facts = vec![format!("{} records", grouped(records))];
        if progress.counts.skipped() > 0 {
            facts.push(format!("{} skipped", grouped(progress.counts.skipped())));
        }
        if records > self.first_records {
            facts.push(format!(
                "{}/s",
                grouped(((records - self.first_records) as f64 / seconds) as u64)
            ));
        }
        let mut template = "{prefix} {spinner} {msg}";
        if let Some(share) = progress.share_read {
            let pace = (share - *self.first_share.get_or_insert(share)) / seconds;
            let left = Duration::try_from_secs_f64((1.0 - share) / pace);
            facts.extend(left.map(|left| format!("{} left", HumanDuration(left))));
            template = "{prefix} {bar:20} {percent:>3}% {wide_msg}";
        }
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.drawn.set_style(style);
        }
        self.drawn.set_message(facts.join(", "));
        self.drawn.set_position((progress.share_read.unwrap_or(0.0) * STEPS_OF_A_BAR) as u64);
        self.drawn.tick();
    }
}
