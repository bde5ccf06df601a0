//! Skip rules, their limits, and skip policies.

use super::{Always, Never};
use crate::{
    fault::{Class, DynError, blames_no_item, most_specific},
    store::Counts,
};
use std::{collections::BTreeSet, fmt, str::FromStr};

/// How many records a rule may skip over the whole instance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// This many records. One more skip fails the step.
    Count(u64),
    /// This percentage of all the records in the input.
    Percent(f64),
    /// Any number.
    Unlimited,
}

impl Limit {
    pub(crate) fn allows(self, skips: u64, records_at_most: Option<u64>) -> bool {
        match (self, records_at_most) {
            (Self::Count(limit), _) => skips <= limit,
            // The margin keeps 7 of 10,000 within 0.07%, which floats would put just outside.
            (Self::Percent(share), Some(records)) => {
                skips as f64 <= share * records as f64 / 100.0 + 1e-6
            }
            (Self::Percent(_), None) | (Self::Unlimited, _) => true,
        }
    }
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = match text.strip_suffix('%') {
            Some(share) => {
                share.parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(Self::Percent)
            }
            None if text == "unlimited" => Some(Self::Unlimited),
            None => text.parse().ok().map(Self::Count),
        };
        limit.ok_or("write a number, a share such as 1%, or `unlimited`")
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(limit) => write!(f, "{limit}"),
            Self::Percent(share) => write!(f, "{share}%"),
            Self::Unlimited => f.write_str("unlimited"),
        }
    }
}

/// Classes of error to skip, and the limit that they share.
#[derive(Clone, Debug)]
pub struct SkipRule {
    classes: Vec<Class>,
    limit: Limit,
}

impl SkipRule {
    /// Skips up to 10 records that fail with any of `classes`.
    pub fn new(classes: impl IntoIterator<Item = Class>) -> Self {
        Self { classes: classes.into_iter().collect(), limit: Limit::Count(10) }
    }

    /// Replaces the limit.
    #[must_use]
    pub fn limit(self, limit: Limit) -> Self {
        Self { limit, ..self }
    }

    pub(crate) fn allowed(&self) -> Limit {
        self.limit
    }

    /// The keys under which a checkpoint counts this rule's skips.
    pub(crate) fn class_keys(&self) -> BTreeSet<String> {
        self.classes.iter().map(Class::key).collect()
    }
}

/// Decides on each skip, in place of rules. It is never asked about an error that no item has caused.
#[diagnostic::on_unimplemented(
    message = "this is not a skip policy",
    label = "expected `fn(&DynError, &Counts) -> bool`",
    note = "or use `always`, `never`, or a struct that implements `SkipPolicy`"
)]
pub trait SkipPolicy: Send + Sync + 'static {
    /// Whether to skip the record. `so_far` has the committed counts and every earlier skip.
    fn should_skip(&self, error: &DynError, so_far: &Counts) -> bool;
}

#[diagnostic::do_not_recommend]
impl<F: Fn(&DynError, &Counts) -> bool + Send + Sync + 'static> SkipPolicy for F {
    fn should_skip(&self, error: &DynError, so_far: &Counts) -> bool {
        self(error, so_far)
    }
}

impl SkipPolicy for Always {
    fn should_skip(&self, _: &DynError, _: &Counts) -> bool {
        true
    }
}

impl SkipPolicy for Never {
    fn should_skip(&self, _: &DynError, _: &Counts) -> bool {
        false
    }
}

/// What lets an error be skipped, if the counts allow.
#[derive(Clone, Copy)]
pub(crate) enum Allowance {
    Rule {
        rule: usize,
        class: Class,
    },
    Policy,
    /// `restart --skip-record`, which no limit counts.
    Operator,
}

#[derive(Default)]
pub(crate) struct SkipRules {
    pub rules: Vec<SkipRule>,
    pub except: Vec<Class>,
    pub policy: Option<Box<dyn SkipPolicy>>,
}

impl SkipRules {
    /// Adds a rule, whose skips are counted apart from those of the other rules.
    pub fn add(&mut self, mut rule: SkipRule) {
        let taken: BTreeSet<_> = self.rules.iter().flat_map(SkipRule::class_keys).collect();
        for class in &mut rule.classes {
            while taken.contains(&class.key()) && class.namesakes < u8::MAX {
                class.namesakes += 1;
            }
        }
        self.rules.push(rule);
    }

    pub fn allowance(&self, error: &DynError) -> Option<Allowance> {
        if blames_no_item(error) {
            return None;
        }
        if self.policy.is_some() {
            return Some(Allowance::Policy);
        }
        let excepted = self.except.iter().map(|class| (class, None));
        let ruled =
            self.rules.iter().enumerate().flat_map(|(index, rule)| {
                rule.classes.iter().map(move |class| (class, Some(index)))
            });
        let (class, rule) = most_specific(error, excepted.chain(ruled))?;
        Some(Allowance::Rule { rule: rule?, class: *class })
    }

    pub fn have_a_percent_limit(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule.limit, Limit::Percent(_)))
    }

    pub fn set_every_limit(&mut self, limit: Limit) {
        self.rules.iter_mut().for_each(|rule| rule.limit = limit);
    }
}
