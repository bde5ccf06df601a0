//! A random step, and random records that fail in it.

use batch::Phase;
use fastrand::Rng;

/// In the order that an item meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    Read,
    /// A plain processor, which fans a record out to its items.
    Split,
    /// An async processor.
    Ask,
    /// A processor with the transaction.
    Book,
    Table,
    File,
    /// A constraint on the table that is checked at commit.
    Deferred,
    /// A writer that cannot roll back.
    Service,
}

impl Stage {
    pub fn phase(self) -> Phase {
        match self {
            Self::Read => Phase::Read,
            Self::Split | Self::Ask | Self::Book => Phase::Process,
            _ => Phase::Write,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{self:?}")]
pub enum Failing {
    Minor,
    Major,
    /// Retried, in vain.
    Stubborn,
    /// Fails once in each process.
    Hiccup,
    Duplicate,
    /// In no rule.
    Unruled,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub number: u64,
    pub key: u32,
    /// How many items it becomes.
    pub parts: u32,
    /// It strikes the record's last item.
    pub failing: Option<(Stage, Failing)>,
}

impl Record {
    pub fn items(&self) -> impl Iterator<Item = u32> + use<> {
        self.key * 10..self.key * 10 + self.parts
    }
}

#[derive(Debug)]
pub struct Case {
    pub records: Vec<Record>,
    pub chunk: usize,
    pub is_one_transaction: bool,
    stages: Vec<Stage>,
    limits: Vec<(Failing, u64)>,
    pub listens: bool,
    pub service_takes_slices: bool,
    /// Whether the table's errors end the whole transaction.
    pub errors_roll_back: bool,
    /// How the table points at a failing item: not at all, rightly, or at random.
    pub hints: u8,
    pub workers: usize,
    pub concurrency: usize,
}

impl Case {
    pub fn random(random: &mut Rng) -> Self {
        let mut stages = vec![Stage::Read, Stage::Split];
        let chances = [
            (Stage::Ask, 0.25),
            (Stage::Book, 0.3),
            (Stage::Table, 0.75),
            (Stage::File, 0.4),
            (Stage::Service, 0.25),
        ];
        stages.extend(
            chances
                .into_iter()
                .filter(|(_, chance)| random.f64() < *chance)
                .map(|(stage, _)| stage),
        );
        if stages.iter().all(|stage| stage.phase() != Phase::Write) {
            stages.push(Stage::File);
        }
        // One transaction cannot narrow down what ends it.
        let is_one_transaction = random.u8(..6) == 0;
        let defers = stages.contains(&Stage::Table) && !is_one_transaction;
        stages.extend(defers.then_some(Stage::Deferred));

        let mut limit = |failing| {
            (random.u8(..12) > 0)
                .then(|| (failing, if random.u8(..3) > 0 { u64::MAX } else { random.u64(..5) }))
        };
        let limits: Vec<_> =
            [Failing::Minor, Failing::Major, Failing::Stubborn, Failing::Duplicate]
                .into_iter()
                .filter_map(&mut limit)
                .collect();
        let (density, mut hiccups) = (random.f64().powi(2), 0);
        let mut records: Vec<_> = (1..=random.u64(..20))
            .map(|number| {
                let stage = *random.choice(&stages).unwrap();
                let failing = match random.u8(..40) {
                    0 => Failing::Unruled,
                    1..5 if stage != Stage::Deferred => Failing::Stubborn,
                    5..15 if stage != Stage::Deferred && hiccups < 2 => Failing::Hiccup,
                    15..25 => Failing::Major,
                    _ => Failing::Minor,
                };
                let failing = (random.f64() < density).then_some((stage, failing));
                hiccups += u32::from(matches!(failing, Some((_, Failing::Hiccup))));
                let key = if random.u8(..6) == 0 { random.u64(1..=number) } else { number } as u32;
                Record {
                    number,
                    key,
                    parts: *random.choice(&[0, 1, 1, 1, 1, 2, 3]).unwrap(),
                    failing,
                }
            })
            .collect();

        // The engine sees a duplicate of a record that fails later, where the model sees none.
        // That is taken back, but it fails the step first if no rule or limit allows it.
        if !limits.contains(&(Failing::Duplicate, u64::MAX)) {
            let keys: Vec<_> = records.iter().map(|record| record.key).collect();
            for record in records
                .iter_mut()
                .filter(|record| keys.iter().filter(|key| **key == record.key).count() > 1)
            {
                record.failing.take_if(|(stage, _)| *stage > Stage::Table);
            }
        }
        let service_takes_slices = random.bool();
        let is_async = stages.contains(&Stage::Ask)
            || (stages.contains(&Stage::Service) && !service_takes_slices);
        Self {
            workers: *random.choice(&[1, 1, 2, 3]).unwrap(),
            concurrency: if is_async { *random.choice(&[1, 2, 9]).unwrap() } else { 1 },
            records,
            chunk: random.usize(1..=8),
            is_one_transaction,
            stages,
            limits,
            listens: random.u8(..3) == 0,
            service_takes_slices,
            errors_roll_back: random.u8(..4) == 0 && !is_one_transaction,
            hints: random.u8(..3),
        }
    }

    pub fn has(&self, stage: Stage) -> bool {
        self.stages.contains(&stage)
    }

    /// `None` if no rule skips it.
    pub fn limit(&self, failing: Failing) -> Option<u64> {
        self.limits.iter().find(|(own, _)| *own == failing).map(|(_, limit)| *limit)
    }

    /// Where the record fails for good.
    pub fn first_failure(&self, record: &Record, is_duplicate: bool) -> Option<(Stage, Failing)> {
        let planted = record.failing.filter(|(stage, failing)| {
            *failing != Failing::Hiccup && (record.parts > 0 || *stage <= Stage::Split)
        });
        let duplicate = is_duplicate.then_some((Stage::Table, Failing::Duplicate));
        duplicate.into_iter().chain(planted).min_by_key(|(stage, _)| *stage)
    }
}
