//! What `#[step(..)]` takes, and the checks that need no types.

use super::parallel::{Count, Parallel, Rate};
use crate::{
    rules::{Class, RetryRule, SkipRule, Wait, reject_repeats},
    signature::HeadOptions,
    support::{List, Verbatim, is_word, literal, mistake},
};
use darling::{FromMeta, error::Accumulator, util::Flag};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, Ident, Lit};

#[derive(Default, FromMeta)]
pub struct Options {
    pub chunk: Option<Chunk>,
    workers: Option<Count>,
    concurrency: Option<Count>,
    rate: Option<Rate>,
    #[darling(flatten)]
    pub head: HeadOptions,
    pub redact: Flag,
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
    pub fn parallel(&self) -> Parallel<'_> {
        Parallel {
            workers: self.workers.as_ref(),
            concurrency: self.concurrency.as_ref(),
            rate: self.rate.as_ref(),
        }
    }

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

pub enum Chunk {
    All,
    Sized(Box<ChunkOptions>),
}

#[derive(FromMeta)]
pub struct ChunkOptions {
    size: Option<Size>,
    timeout: Option<Wait>,
}

struct Size(Expr);

impl FromMeta for Size {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        let is_size = |size: &Lit| matches!(size, Lit::Int(size) if size.base10_parse::<u32>().is_ok_and(|size| size > 0));
        if is_word(expression, "all") || !literal(expression).is_none_or(is_size) {
            return Err(mistake(
                expression,
                "write how many records share a transaction, from 1 up, as in `chunk = 500`; or `chunk = all`",
            ));
        }
        Ok(Self(expression.clone()))
    }
}

impl FromMeta for Chunk {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        if is_word(expression, "all") {
            return Ok(Self::All);
        }
        let size = Some(Size::from_expr(expression)?);
        Ok(Self::Sized(ChunkOptions { size, timeout: None }.into()))
    }

    fn from_list(items: &[darling::ast::NestedMeta]) -> darling::Result<Self> {
        Ok(Self::Sized(ChunkOptions::from_list(items)?.into()))
    }
}

impl Chunk {
    /// Returns the code that binds `size` before the arguments are moved, and the calls that configure the `ChunkStep`.
    pub fn calls(&self, size: &Ident) -> (TokenStream, TokenStream) {
        let Self::Sized(options) = self else {
            return (TokenStream::new(), quote!(.chunk_all()));
        };
        let (bind, set) = options
            .size
            .as_ref()
            .map(|Size(value)| (quote!(let #size: usize = #value;), quote!(.chunk(#size))))
            .unzip();
        let timeout = options.timeout.iter().map(Wait::value);
        (quote!(#bind), quote!(#set #(.chunk_timeout(#timeout))*))
    }
}
