//! `workers`, `concurrency` and `rate`.

use crate::support::{batch, batch_at, literal, local_at, mistake};
use darling::{FromMeta, error::Accumulator};
use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::{Expr, Lit, spanned::Spanned};

/// Methods whose closure arguments are not stages.
const NOT_STAGES: [&str; 13] = [
    "end_chunk_when",
    "filter",
    "group",
    "group_from",
    "header",
    "idempotency_key",
    "iter",
    "key",
    "map",
    "only",
    "scan",
    "segment",
    "tally",
];

pub struct Parallel<'o> {
    pub workers: Option<&'o Count>,
    pub concurrency: Option<&'o Count>,
    pub rate: Option<&'o Rate>,
}

pub struct Count(Expr);

impl FromMeta for Count {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        let is_count = |count: &Lit| matches!(count, Lit::Int(count) if count.base10_parse::<u32>().is_ok_and(|count| count > 0));
        match literal(expression).is_none_or(is_count) {
            true => Ok(Self(expression.clone())),
            false => Err(mistake(expression, "write how many at once, from 1 up")),
        }
    }
}

pub struct Rate {
    calls: u32,
    seconds: u64,
}

impl FromMeta for Rate {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        let parse = || {
            let Lit::Str(text) = literal(expression)? else { return None };
            let text = text.value();
            let (calls, unit) = text.split_once('/')?;
            let seconds = humantime::parse_duration(&format!("1{}", unit.trim())).ok()?.as_secs();
            let calls = calls.trim().parse().ok()?;
            (calls > 0 && seconds > 0 && !unit.contains(char::is_numeric))
                .then_some(Self { calls, seconds })
        };
        parse().ok_or_else(|| {
            mistake(
                expression,
                "write calls and their unit of time, in quotes: \"50/s\", \"600/min\", \"1000/h\"",
            )
        })
    }
}

impl Parallel<'_> {
    /// Returns the code that binds the values before the arguments are moved, and the calls that
    /// configure the `ChunkStep`.
    pub fn calls(&self) -> (TokenStream, TokenStream) {
        let counts = [("workers", self.workers), ("concurrency", self.concurrency)]
            .into_iter()
            .filter_map(|(name, count)| {
                let Count(value) = count?;
                let (method, bound) =
                    (Ident::new(name, value.span()), local_at(name, value.span()));
                Some((quote!(let #bound: usize = #value;), quote!(.#method(#bound))))
            });
        let (bind, mut calls): (TokenStream, TokenStream) = counts.unzip();
        calls.extend(self.rate.map(|Rate { calls, seconds }| quote!(.rate(#calls, ::core::time::Duration::from_secs(#seconds)))));
        (bind, calls)
    }

    pub fn refuse_on_a_struct(&self, errors: &mut Accumulator) {
        for Count(value) in self.workers.iter().chain(&self.concurrency) {
            errors.push(mistake(value, "the methods of one struct never run at once; write the step as a function of `Fn + Sync` stages"));
        }
    }

    /// Emits code that shares the plan's functions between threads. With `workers` or `concurrency`, sharing is
    /// required. Otherwise the functions are shared only if the compiler can tell that they allow it.
    pub fn share(&self, body: TokenStream, stages: &Ident, plan: &Ident) -> TokenStream {
        let batch = batch();
        let Some(Count(value)) = self.concurrency.or(self.workers) else {
            return match has_stage_that_may_change(body) {
                true => TokenStream::new(),
                false => quote! {
                    #[allow(unused_imports)]
                    use #batch::check::if_possible::*;
                    let #plan = (&&#stages).share_if_possible(#plan);
                },
            };
        };
        let (at, batch) = (value.span(), batch_at(value.span()));
        let (here, shared) = (local_at("stages_here", at), local_at("shared_stages", at));
        let overlaps = self.concurrency.map(|_| quote_spanned!(at=> let #here = #shared.overlaps(); #batch::check::HasAsyncStage::holds(#here);));
        quote_spanned!(at=> let #here = &#stages; let #shared = #here.shared(); #overlaps let #plan = #shared.share(#plan);)
    }
}

/// Whether a stage may be a `move` closure. rustc decides whether such a closure is `Fn` only after it has resolved
/// every method, which is too late for the generated code to test it.
fn has_stage_that_may_change(tokens: TokenStream) -> bool {
    let mut is_argument_of_other = false;
    tokens.into_iter().any(|token| {
        let follows_other = std::mem::replace(&mut is_argument_of_other, matches!(&token, TokenTree::Ident(name) if NOT_STAGES.iter().any(|other| name == other)));
        match token {
            TokenTree::Ident(word) => word == "move",
            TokenTree::Group(group) => !follows_other && has_stage_that_may_change(group.stream()),
            _ => false,
        }
    })
}
