//! Holds skips against their rules' limits.

use super::{Run, guarded};
use crate::{
    Failure, Limit,
    engine::{
        Halt,
        chunk::{Chunk, Skip},
    },
    rules::Allowance,
    store::{Remedy, grouped},
};

/// How many of a chunk's errors a failure lists.
const ERRORS_LISTED: usize = 5;

/// How far off a reader's estimate of the input's size may be.
const ESTIMATE_MARGIN: f64 = 2.0;

impl Run<'_> {
    /// Admits, in input order, the skips that have only been set aside.
    pub fn admit_pending(&self, chunk: &mut Chunk) -> Result<(), Halt> {
        chunk.skips.sort_by_key(|skip| skip.record);
        (0..chunk.skips.len()).try_for_each(|index| self.admit(chunk, index))
    }

    pub(super) fn admit(&self, chunk: &mut Chunk, index: usize) -> Result<(), Halt> {
        let skip = &chunk.skips[index];
        let Some(committed) = self.committed.filter(|_| !skip.admitted) else { return Ok(()) };
        if let (Some(policy), Allowance::Policy) = (&self.faults.skip.policy, skip.allowance) {
            let (mut so_far, own) = (committed.counts, chunk.ledger.counts);
            so_far.read_skips += own.read_skips;
            so_far.process_skips += own.process_skips;
            so_far.write_skips += own.write_skips;
            let place = self.place(chunk, skip.origin);
            if !guarded(|| policy.should_skip(&*skip.error, &so_far))
                .map_err(|panic| panic.at(&place))?
            {
                return Err(self.faults.describe(&*skip.error, skip.class).at(place).into());
            }
        }
        chunk.ledger.add(skip);
        chunk.skips[index].admitted = true;
        match chunk.skips[index].allowance {
            Allowance::Rule { rule, .. } => self.check_limit(chunk, rule, None),
            Allowance::Policy | Allowance::Operator => Ok(()),
        }
    }

    /// Judges shares of the whole input: exactly at its end, and earlier only if they are hopeless.
    pub fn check_shares(&self, chunk: &Chunk) -> Result<(), Halt> {
        let records = chunk.records_before + chunk.records.len() as u64;
        let at_most = match (chunk.reaches, chunk.share_read) {
            _ if chunk.end.is_none() => None,
            (reaches, _) if reaches.is_some() || chunk.ends_input => Some(records),
            (_, Some(share)) if share > 0.0 => {
                Some((records as f64 / share * ESTIMATE_MARGIN) as u64)
            }
            _ => None,
        };
        let Some(at_most) = at_most else { return Ok(()) };
        let rules = self.faults.skip.rules.iter().enumerate();
        let mut shares = rules.filter(|(_, rule)| matches!(rule.allowed(), Limit::Percent(_)));
        shares.try_for_each(|(rule, _)| self.check_limit(chunk, rule, Some(at_most)))
    }

    pub(super) fn check_limit(
        &self,
        chunk: &Chunk,
        rule: usize,
        records: Option<u64>,
    ) -> Result<(), Halt> {
        let used = |class: &String| {
            let committed = self.committed.and_then(|committed| committed.skips.get(class));
            committed.into_iter().chain(chunk.ledger.by_class.get(class)).sum::<u64>()
        };
        let limit = self.faults.skip.rules[rule].allowed();
        let skips = self.faults.skip.rules[rule].class_keys().iter().map(used).sum();
        if limit.allows(skips, records) {
            return Ok(());
        }
        let (mut cause, higher) = match limit {
            Limit::Count(0) => (
                "a record would be skipped, and the limit allows none".to_owned(),
                Limit::Count(10),
            ),
            Limit::Count(1) => ("more than 1 record was skipped".to_owned(), Limit::Count(10)),
            Limit::Count(count) => (
                format!("more than {} records were skipped", grouped(count)),
                Limit::Count(count.saturating_mul(5).max(10)),
            ),
            _ => (format!("more than {limit} of the records were skipped"), Limit::Unlimited),
        };
        let same_rule = |skip: &&Skip| matches!(skip.allowance, Allowance::Rule { rule: own, .. } if own == rule);
        let mut listed: Vec<_> =
            chunk.skips.iter().filter(|skip| skip.admitted).filter(same_rule).collect();
        listed.sort_by_key(|skip| skip.record);
        for skip in &listed[listed.len().saturating_sub(ERRORS_LISTED)..] {
            cause += &format!(
                "\n{}: {}",
                self.place(chunk, skip.origin),
                self.faults.describe(&*skip.error, skip.class).cause
            );
        }
        Err(Failure::new(cause).with_remedy(Remedy::RaiseLimit(higher.to_string())).into())
    }
}
