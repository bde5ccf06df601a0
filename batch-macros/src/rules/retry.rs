//! Parses a retry rule, with its limit and backoff.

use super::{Class, parse_rule};
use crate::support::{Verbatim, batch, literal, mistake};
use darling::FromMeta;
use proc_macro2::TokenStream;
use quote::quote;
use std::time::Duration;
use syn::{Expr, Lit};

pub struct RetryRule {
    pub classes: Vec<Class>,
    pub options: RetryOptions,
}

#[derive(Default, FromMeta)]
pub struct RetryOptions {
    limit: Option<Retries>,
    backoff: Option<Backoff>,
    pub recover: Option<Verbatim>,
}

impl FromMeta for RetryRule {
    fn from_meta(meta: &syn::Meta) -> darling::Result<Self> {
        let (classes, options) = parse_rule(meta, "retry(Deadlock, limit = 3)")?;
        Ok(Self { classes, options })
    }
}

impl RetryRule {
    /// Whether the rule has any classes, limit or backoff. These cannot be combined with a policy.
    pub fn is_given(&self) -> bool {
        !self.classes.is_empty() || self.options.limit.is_some() || self.options.backoff.is_some()
    }

    /// An expression that builds the run-time `RetryRule`, without its `recover`.
    pub fn value(&self) -> TokenStream {
        let (batch, classes) = (batch(), self.classes.iter().map(Class::value));
        let limit = self.options.limit.iter().map(|limit| &limit.0);
        let backoff = self.options.backoff.iter().map(Backoff::value);
        quote!(#batch::RetryRule::new([#(#classes),*]) #(.limit(#limit))* #(.backoff(#backoff))*)
    }
}

struct Retries(Expr);

impl FromMeta for Retries {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        let is_count =
            |limit: &Lit| matches!(limit, Lit::Int(count) if count.base10_parse::<u32>().is_ok());
        if crate::support::is_word(expression, "unlimited")
            || !literal(expression).is_none_or(is_count)
        {
            return Err(mistake(
                expression,
                "write the number of retries after the first attempt; to retry for ever, write `retry_policy = always`",
            ));
        }
        Ok(Self(expression.clone()))
    }
}

#[derive(FromMeta)]
#[darling(and_then = Self::validate)]
struct Backoff {
    initial: Option<Wait>,
    factor: Option<Factor>,
    max: Option<Wait>,
}

impl Backoff {
    fn validate(self) -> darling::Result<Self> {
        match (&self.initial, &self.max) {
            (Some(initial), Some(max)) if max.duration < initial.duration => Err(mistake(
                &max.written,
                "`max` is shorter than `initial`, the first wait; raise it, or lower `initial`",
            )),
            _ => Ok(self),
        }
    }

    fn value(&self) -> TokenStream {
        let batch = batch();
        let default = quote!(#batch::Backoff::DEFAULT);
        let initial = self.initial.as_ref().map_or_else(|| quote!(#default.initial), Wait::value);
        let max = self
            .max
            .as_ref()
            .map_or_else(|| quote!(::core::cmp::max(#default.max, #initial)), Wait::value);
        let factor = self
            .factor
            .as_ref()
            .map_or_else(|| quote!(#default.factor), |Factor(factor)| quote!(#factor));
        quote!(#batch::Backoff { initial: #initial, factor: #factor, max: #max })
    }
}

struct Factor(f64);

impl FromMeta for Factor {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        let factor = match literal(expression) {
            Some(Lit::Int(factor)) => factor.base10_parse().ok(),
            Some(Lit::Float(factor)) => factor.base10_parse().ok(),
            _ => None,
        };
        let factor = factor.filter(|factor| (1.0..f64::INFINITY).contains(factor)).map(Self);
        factor.ok_or_else(|| {
            mistake(expression, "write a number from 1 up; 1 keeps the wait the same")
        })
    }
}

pub struct Wait {
    duration: Duration,
    written: Expr,
}

impl FromMeta for Wait {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        let duration = match literal(expression) {
            Some(Lit::Str(text)) => humantime::parse_duration(&text.value()).ok(),
            _ => None,
        };
        let unreadable = || {
            mistake(
                expression,
                "write a duration in quotes, with its unit: \"200ms\", \"5s\", \"2m\"",
            )
        };
        Ok(Self { duration: duration.ok_or_else(unreadable)?, written: expression.clone() })
    }
}

impl Wait {
    pub fn value(&self) -> TokenStream {
        let (seconds, nanoseconds) = (self.duration.as_secs(), self.duration.subsec_nanos());
        quote!(::core::time::Duration::new(#seconds, #nanoseconds))
    }
}
