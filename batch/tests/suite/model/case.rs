//! A random step, and random records that fail in it.

use batch::{Phase, Reject};
use fastrand::Rng;

/// In the order that an item meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    Read,
    /// A plain processor, which fans a record out to its items.
    Split,
    /// An async processor.
    Ask,
    /// A processor with a state.
    Scan,
    /// A processor with the transaction.
    Book,
    Table,
    File,
    /// A transactional one.
    Topic,
    /// A constraint on the table that is checked at commit.
    Deferred,
    /// A writer that cannot roll back.
    Service,
}

impl Stage {
    pub fn phase(self) -> Phase {
        match self {
            Self::Read => Phase::Read,
            Self::Split | Self::Ask | Self::Scan | Self::Book => Phase::Process,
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
    pub starts_group: bool,
    /// In a replay, the number of its reject, and whether an earlier replay has resolved that.
    pub replays: Option<(u64, bool)>,
}

impl Record {
    pub fn items(&self) -> impl Iterator<Item = u32> + use<> {
        self.key * 10..self.key * 10 + self.parts
    }

    /// Whether it is seen to start a group, which a record that cannot be read is not.
    fn is_first(&self) -> bool {
        self.starts_group && self.lasting_failure().is_none_or(|(stage, _)| stage != Stage::Read)
    }

    pub fn is_resolved(&self) -> bool {
        self.replays.is_some_and(|(_, is_resolved)| is_resolved)
    }

    pub fn lasting_failure(&self) -> Option<(Stage, Failing)> {
        self.failing.filter(|(stage, failing)| {
            *failing != Failing::Hiccup && (self.parts > 0 || *stage <= Stage::Split)
        })
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub records: Vec<Record>,
    pub chunk: usize,
    pub is_one_transaction: bool,
    stages: Vec<Stage>,
    limits: Vec<(Failing, u64)>,
    pub listens: bool,
    pub is_grouped: bool,
    pub tallies: bool,
    /// The phase whose stages have a stand-in for what is `Stubborn`.
    pub recovers: Option<Phase>,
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
            (Stage::Scan, 0.2),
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
        stages.extend((!is_one_transaction && random.u8(..5) == 0).then_some(Stage::Topic));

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
                    1..8 if stage != Stage::Deferred => Failing::Stubborn,
                    8..15 if stage != Stage::Deferred && hiccups < 2 => Failing::Hiccup,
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
                    starts_group: random.bool(),
                    replays: None,
                }
            })
            .collect();
        let is_grouped = random.u8(..4) == 0;
        // Which of two failures in a group comes first is not promised.
        let mut has_failure = false;
        for record in records.iter_mut().filter(|_| is_grouped) {
            has_failure &= !record.is_first();
            record.failing.take_if(|_| has_failure);
            has_failure = (has_failure && !record.is_first()) || record.failing.is_some();
        }

        // The engine sees a duplicate of a record that fails later, where the model sees none.
        // That is taken back, but it fails the step first if no rule or limit allows it.
        if !limits.contains(&(Failing::Duplicate, u64::MAX)) {
            let keys: Vec<_> = records.iter().map(|record| record.key).collect();
            let is_shared = |key| keys.iter().filter(|own| **own == key).count() > 1;
            let any_is_shared = keys.iter().any(|key| is_shared(*key));
            for record in records
                .iter_mut()
                .filter(|record| is_shared(record.key) || (is_grouped && any_is_shared))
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
            listens: random.u8(..3) == 0 && !is_grouped,
            is_grouped,
            tallies: random.bool(),
            recovers: *random
                .choice(&[None, None, Some(Phase::Process), Some(Phase::Write)])
                .unwrap(),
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

    /// The records that are written or skipped together.
    pub fn groups(&self) -> impl Iterator<Item = &[Record]> {
        self.records.chunk_by(|_, next| self.is_grouped && !next.is_first())
    }

    /// Whether a replay has to be one transaction, so that it resolves nothing that may yet be lost.
    pub fn commits_once(&self) -> bool {
        let is_replay = self.records.iter().any(|record| record.replays.is_some());
        self.is_one_transaction || (is_replay && (self.has(Stage::File) || self.is_grouped))
    }

    /// The replay of these rejects with some of them repaired, unless the step allows none.
    pub fn replay(&self, rejects: &[Reject], random: &mut Rng) -> Option<Self> {
        let record = |(number, reject): (u64, &Reject)| {
            let original = self.records[reject.number as usize - 1];
            let failing = original
                .failing
                .filter(|_| !reject.is_resolved && !self.is_grouped && random.u8(..3) == 0);
            Record {
                number,
                failing,
                replays: Some((reject.number, reject.is_resolved)),
                ..original
            }
        };
        let mut replay = Self { records: (1..).zip(rejects).map(record).collect(), ..self.clone() };
        if replay.commits_once() {
            replay.errors_roll_back = false;
            for record in &mut replay.records {
                record.failing.take_if(|(stage, _)| *stage == Stage::Deferred);
            }
        }
        let is_refused = self.has(Stage::Scan) || (replay.commits_once() && self.has(Stage::Topic));
        (!is_refused && !rejects.is_empty()).then_some(replay)
    }

    /// The stage for which `recover` stands in.
    pub fn recovered(&self, record: &Record) -> Option<Stage> {
        let (stage, failing) = record.lasting_failure()?;
        (failing == Failing::Stubborn
            && stage > Stage::Split
            && self.recovers == Some(stage.phase()))
        .then_some(stage)
    }

    /// Where the group fails for good.
    pub fn first_failure(&self, group: &[Record], is_duplicate: bool) -> Option<(Stage, Failing)> {
        let planted = group
            .iter()
            .filter(|record| self.recovered(record).is_none())
            .filter_map(Record::lasting_failure);
        let duplicate = is_duplicate.then_some((Stage::Table, Failing::Duplicate));
        duplicate.into_iter().chain(planted).min_by_key(|(stage, _)| *stage)
    }
}
