//! The grammar of `skip(..)` and `retry(..)`, which `#[step]` and `#[retry]` share.

mod class;
mod retry;
mod skip;

pub use class::{Class, check_exception, reject_repeats};
pub use retry::{RetryOptions, RetryRule, Wait};
pub use skip::SkipRule;

use crate::support::{batch, is_word, mistake};
use darling::{FromMeta, ast::NestedMeta};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Expr, Ident, Token,
    parse::{Parse, ParseStream, Parser},
    punctuated::Punctuated,
    token::Paren,
};

enum Entry {
    Class(Class),
    Option(NestedMeta),
}

impl Parse for Entry {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let starts_small =
            input.fork().parse::<Ident>().is_ok_and(|name| !crate::support::is_capitalized(&name));
        let is_option = input.peek2(Token![=]) || (starts_small && input.peek2(Paren));
        if is_option { input.parse().map(Self::Option) } else { input.parse().map(Self::Class) }
    }
}

/// Splits `A, B { .. }, limit = 3` into classes and options.
pub fn classes_and_options<T: FromMeta>(tokens: TokenStream) -> darling::Result<(Vec<Class>, T)> {
    let (mut classes, mut options) = (Vec::new(), Vec::new());
    for entry in Punctuated::<Entry, Token![,]>::parse_terminated.parse2(tokens)? {
        match entry {
            Entry::Class(class) => classes.push(class),
            Entry::Option(option) => options.push(option),
        }
    }
    Ok((classes, T::from_list(&options)?))
}

fn parse_rule<T: FromMeta>(meta: &syn::Meta, example: &str) -> darling::Result<(Vec<Class>, T)> {
    let no_class = || {
        mistake(meta.path(), format!("name the errors that this rule is for, as in `{example}`"))
    };
    let (classes, options) =
        classes_and_options(meta.require_list().map_err(|_| no_class())?.tokens.clone())?;
    if classes.is_empty() { Err(no_class()) } else { Ok((classes, options)) }
}

/// A policy's expression, with `always` and `never` replaced by the built-in policies.
pub fn policy(expression: &Expr) -> TokenStream {
    let batch = batch();
    match expression {
        _ if is_word(expression, "always") => quote!(#batch::Always),
        _ if is_word(expression, "never") => quote!(#batch::Never),
        _ => expression.to_token_stream(),
    }
}
