//! What `#[step(..)]` takes, and the checks that need no types.

use crate::{
    rules::{Class, RetryRule, SkipRule, reject_repeats},
    support::{List, Verbatim, literal, mistake},
};
use darling::{FromMeta, error::Accumulator};
use syn::{Expr, Lit};

#[derive(Default, FromMeta)]
pub struct Options {
    pub chunk: Option<ChunkSize>,
    #[darling(multiple)]
    pub skip: Vec<SkipRule>,
    #[darling(multiple)]
    pub no_skip: Vec<List<Class>>,
    pub skip_policy: Option<Verbatim>,
    #[darling(multiple)]
    pub retry: Vec<RetryRule>,
    #[darling(multiple)]
    pub no_retry: Vec<List<Class>>,
    pub retry_policy: Option<Verbatim>,
    #[darling(multiple)]
    pub no_rollback: Vec<List<Class>>,
    #[darling(multiple)]
    pub listener: Vec<List<Expr>>,
}

pub fn all<T>(lists: &[List<T>]) -> impl Iterator<Item = &T> {
    lists.iter().flat_map(|list| &list.0)
}

impl Options {
    pub fn skipped(&self) -> impl Iterator<Item = &Class> {
        self.skip.iter().flat_map(|rule| &rule.classes)
    }

    pub fn retried(&self) -> impl Iterator<Item = &Class> {
        self.retry.iter().flat_map(|rule| &rule.classes)
    }

    pub fn validated(self, errors: &mut Accumulator) -> Self {
        let (skipped, retried): (Vec<_>, Vec<_>) =
            (self.skipped().collect(), self.retried().collect());
        for (kind, ruled, exceptions, policy) in [
            ("skip", skipped, &self.no_skip, &self.skip_policy),
            ("retry", retried, &self.no_retry, &self.retry_policy),
        ] {
            reject_repeats(ruled.iter().copied().chain(all(exceptions)), kind, errors);
            match (policy, ruled.is_empty(), all(exceptions).next()) {
                (Some(policy), false, _) | (Some(policy), _, Some(_)) => errors.push(mistake(
                    policy,
                    format!("a policy decides in place of rules; remove it, or remove `{kind}(..)` and `no_{kind}(..)`"),
                )),
                (None, true, Some(exception)) => errors.push(mistake(
                    exception,
                    format!("`no_{kind}` carves a class out of a wider `{kind}(..)` rule, and there is none; add one, or remove this"),
                )),
                _ => {}
            }
        }
        self
    }
}

pub struct ChunkSize(pub Expr);

#[derive(FromMeta)]
struct ChunkOptions {
    size: ChunkSize,
}

impl FromMeta for ChunkSize {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        let is_size = |size: &Lit| matches!(size, Lit::Int(size) if size.base10_parse::<u32>().is_ok_and(|size| size > 0));
        if !literal(expression).is_none_or(is_size) {
            return Err(mistake(
                expression,
                "write how many records share a transaction, from 1 up, as in `chunk = 500`",
            ));
        }
        Ok(Self(expression.clone()))
    }

    fn from_list(items: &[darling::ast::NestedMeta]) -> darling::Result<Self> {
        Ok(ChunkOptions::from_list(items)?.size)
    }
}
