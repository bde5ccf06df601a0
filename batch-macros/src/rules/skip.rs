//! Parses a skip rule and its limit.

use super::{Class, parse_rule};
use crate::support::{batch, is_word, literal, mistake};
use darling::FromMeta;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, Lit};

pub struct SkipRule {
    pub classes: Vec<Class>,
    limit: Option<Limit>,
}

#[derive(FromMeta)]
struct Options {
    limit: Option<Limit>,
}

struct Limit(TokenStream);

impl FromMeta for Limit {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        let batch = batch();
        let unreadable = || {
            mistake(expression, "write a number of records, a share up to \"100%\", or `unlimited`")
        };
        Ok(Self(match literal(expression) {
            Some(Lit::Str(text)) => {
                let share = text
                    .value()
                    .strip_suffix('%')
                    .and_then(|share| share.trim().parse::<f64>().ok());
                let share =
                    share.filter(|share| (0.0..=100.0).contains(share)).ok_or_else(unreadable)?;
                quote!(#batch::Limit::Percent(#share))
            }
            Some(Lit::Int(count)) if count.base10_parse::<u64>().is_ok() => {
                quote!(#batch::Limit::Count(#count))
            }
            Some(_) => return Err(unreadable()),
            None if is_word(expression, "unlimited") => quote!(#batch::Limit::Unlimited),
            None => quote!(#batch::Limit::Count(#expression)),
        }))
    }
}

impl FromMeta for SkipRule {
    fn from_meta(meta: &syn::Meta) -> darling::Result<Self> {
        let (classes, Options { limit }) = parse_rule(meta, "skip(ParseError, limit = 10)")?;
        Ok(Self { classes, limit })
    }
}

impl SkipRule {
    pub fn value(&self) -> TokenStream {
        let (batch, classes) = (batch(), self.classes.iter().map(Class::value));
        let limit = self.limit.iter().map(|limit| &limit.0);
        quote!(#batch::SkipRule::new([#(#classes),*]) #(.limit(#limit))*)
    }
}
