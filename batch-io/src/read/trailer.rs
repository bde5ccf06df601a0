//! A file's last record, whose count and sums must match the records before it.

use super::syntax::Parses;
use crate::{
    dialect::Dialect,
    error::{Flaw, needs},
};
use batch_core::{BoxError, fault::Refusal};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

type Figure<Of> = Box<dyn Fn(&Of) -> Decimal + Send>;

/// Describes a trailer of type `End`, in a file of `T`.
#[must_use]
pub struct Trailer<End, T> {
    tag: String,
    claims: Vec<Figure<End>>,
    /// For each figure in the trailer, the amount that a record adds. `None` adds 1, for a count.
    shares: Vec<Option<Figure<T>>>,
}

impl<End, T> Trailer<End, T> {
    /// A trailer whose first field is `tag`. In a format without separators, the trailer's line starts with `tag`.
    pub fn tagged(tag: &str) -> Self {
        Self { tag: tag.to_owned(), claims: Vec::new(), shares: Vec::new() }
    }

    /// Checks that `claim` equals the number of records. Skipped records are counted; the header
    /// and the trailer are not.
    pub fn count<N: Into<Decimal>>(mut self, claim: impl Fn(&End) -> N + Send + 'static) -> Self {
        self.claims.push(Box::new(move |end| claim(end).into()));
        self.shares.push(None);
        self
    }

    /// Checks that `claim` equals the sum of `share` over all records. A trailer may have several sums.
    pub fn sum<N: Into<Decimal>>(
        mut self,
        claim: impl Fn(&End) -> N + Send + 'static,
        share: impl Fn(&T) -> N + Send + 'static,
    ) -> Self {
        self.claims.push(Box::new(move |end| claim(end).into()));
        self.shares.push(Some(Box::new(move |item| share(item).into())));
        self
    }
}

type Claims<S> = Box<dyn Fn(&mut S, &[u8], &Dialect) -> Result<Vec<Decimal>, Flaw> + Send>;

/// A `Trailer` with its `End` type erased.
pub struct Control<S, T> {
    pub tag: String,
    claims: Claims<S>,
    shares: Vec<Option<Figure<T>>>,
}

/// What the file's records have added up to so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    figures: Vec<Decimal>,
    unreadable: u64,
    pub has_met_trailer: bool,
}

impl<S, T> Control<S, T> {
    pub fn of<End: 'static>(Trailer { tag, claims, shares }: Trailer<End, T>) -> Self
    where
        S: Parses<End>,
    {
        let claims: Claims<S> = Box::new(move |syntax, record, dialect| {
            let end = syntax.parse_tagged(record, dialect)?;
            Ok(claims.iter().map(|claim| claim(&end)).collect())
        });
        Self { tag, claims, shares }
    }

    pub fn start(&self, committed: Option<Totals>) -> Result<Totals, Refusal> {
        let zeros =
            || Totals { figures: vec![Decimal::ZERO; self.shares.len()], ..Totals::default() };
        let problem = "the step checks another trailer than when its last chunk was committed";
        let totals = Some(committed.unwrap_or_else(zeros));
        totals
            .filter(|totals| totals.figures.len() == self.shares.len())
            .ok_or_else(|| Refusal(problem.to_owned()))
    }

    pub fn is_missing(&self) -> BoxError {
        format!("the file ends without its trailer, `{}`; get the whole file", self.tag).into()
    }

    /// Adds a record to the totals. `item` is `None` for a record that could not be parsed.
    pub fn add(&self, totals: &mut Totals, item: Option<&T>) -> Result<(), BoxError> {
        totals.unreadable += u64::from(item.is_none());
        for (figure, share) in totals.figures.iter_mut().zip(&self.shares) {
            let share = share.as_ref().map_or(Some(Decimal::ONE), |share| item.map(share));
            let sum = figure.checked_add(share.unwrap_or_default());
            *figure = sum.ok_or("the records' sum has more than 28 digits")?;
        }
        Ok(())
    }

    pub fn check(
        &self,
        syntax: &mut S,
        record: &[u8],
        totals: &Totals,
        dialect: &Dialect,
    ) -> Result<(), BoxError> {
        let claims = (self.claims)(syntax, record, dialect)
            .map_err(|flaw| flaw.within("the trailer").of_file())?;
        for ((claim, found), share) in claims.iter().zip(&totals.figures).zip(&self.shares) {
            let mismatch = match share {
                _ if claim == found => continue,
                None => format!("the trailer counts {claim} records, and the file has {found}"),
                Some(_) => {
                    format!("the trailer's sum is {claim}, and the records add up to {found}")
                }
            };
            match totals.unreadable {
                1.. if share.is_some() && dialect.has_lenient_sum => {
                    tracing::warn!("{mismatch}, without those that could not be read");
                }
                unreadable @ 1.. if share.is_some() => {
                    let message = format!(
                        "{mismatch}, without the {unreadable} that could not be read; \
                         if those explain it, set the option lenient-sum"
                    );
                    return Err(needs(message, &["lenient-sum=yes"]).into());
                }
                _ => return Err(format!("{mismatch}; ask its sender for a correct file").into()),
            }
        }
        Ok(())
    }
}
