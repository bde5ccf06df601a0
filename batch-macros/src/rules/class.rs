//! Parses the error classes that a rule names, and emits their values and compile-time checks.

use crate::support::{batch, batch_at, is_capitalized, last_span, local, mistake, report, search};
use darling::error::Accumulator;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Expr, Ident, Pat, Path, Token,
    parse::{Parse, ParseStream},
    token::{Brace, Paren},
};

/// An error class in a rule: a type, or a pattern with an optional guard.
#[derive(Clone)]
pub struct Class {
    ty: Path,
    /// For a pattern: its display name, and its tokens including the guard.
    pattern: Option<(String, TokenStream)>,
}

impl Parse for Class {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let ahead = input.fork();
        let path: Path = ahead.parse().map_err(|_| {
            input.error("expected an error type, or a pattern such as `MyError::Stale { .. }`")
        })?;
        let names: Vec<_> = path.segments.iter().map(|segment| &segment.ident).collect();
        // A single capital letter is taken as a type parameter, so `T::Error` is a type and not a variant.
        let variant = match names[..] {
            [.., owner, variant]
                if is_capitalized(owner) && owner.to_string().len() > 1 && owner != "Self" =>
            {
                Some(format!("{owner}::{variant}"))
            }
            _ => None,
        };
        if !ahead.peek(Paren) && !ahead.peek(Brace) {
            return match variant {
                Some(variant) => Err(syn::Error::new_spanned(
                    &path,
                    format!("a variant is a pattern; write `{variant} {{ .. }}`"),
                )),
                None => Ok(Self { ty: input.parse()?, pattern: None }),
            };
        }
        let mut tokens = Pat::parse_single(input)?.into_token_stream();
        if let Some(keyword) = input.parse::<Option<Token![if]>>()? {
            let guard: Expr = input.parse()?;
            tokens.extend(quote!(#keyword #guard));
        }
        let segments = path.segments.iter().take(names.len() - usize::from(variant.is_some()));
        let ty = Path { leading_colon: path.leading_colon, segments: segments.cloned().collect() };
        // The display name starts at the type's name and has no spaces, so that it does not depend
        // on how the compiler prints tokens.
        let rest = tokens
            .clone()
            .into_iter()
            .skip_while(|token| !matches!(token, proc_macro2::TokenTree::Group(_)));
        let rest: String = rest.collect::<TokenStream>().to_string().split_whitespace().collect();
        let name = variant.or(names.last().map(ToString::to_string)).unwrap_or_default() + &rest;
        Ok(Self { ty, pattern: Some((name, tokens)) })
    }
}

impl ToTokens for Class {
    /// Emits the class as the user wrote it.
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match &self.pattern {
            Some((_, pattern)) => pattern.to_tokens(tokens),
            None => self.ty.to_tokens(tokens),
        }
    }
}

impl Class {
    pub fn ty(&self) -> &Path {
        &self.ty
    }

    fn span(&self) -> Span {
        last_span(&self.ty)
    }

    /// An expression that builds the run-time `Class`.
    pub fn value(&self) -> TokenStream {
        let (batch, ty, link) = (batch_at(self.span()), &self.ty, local("link"));
        let Some((name, pattern)) = &self.pattern else {
            return quote_spanned!(self.span()=> <#ty as #batch::fault::ErrorClass>::class());
        };
        let error = local("error");
        quote!(#batch::Class::pattern(#name, |#link| {
            let #error = <#ty as #batch::fault::ErrorClass>::cast(#link);
            // The grammar asks for braces on a unit variant too.
            #[allow(clippy::unneeded_struct_pattern)]
            #error.is_some_and(|#error| ::core::matches!(#error, #pattern))
        }))
    }

    /// Emits the compile-time check that the class suits the kind of rule that `screen` names, and
    /// that `verdict` holds.
    pub fn check(&self, screen: &str, verdict: &TokenStream, rules: &[&str]) -> TokenStream {
        let (batch, ty, screen) = (batch(), &self.ty, Ident::new(screen, Span::call_site()));
        let screened = quote!({
            #[allow(unused_imports)]
            use #batch::check::screens::*;
            (&&&#batch::check::named::<#ty>()).#screen().and(#verdict)
        });
        report(&screened, rules, self.span())
    }
}

/// Emits the compile-time check that a `no_skip` or `no_retry` class is part of some rule's class,
/// and that `raised` holds.
pub fn check_exception<'c>(
    exception: &Class,
    ruled: impl Iterator<Item = &'c Class>,
    raised: &TokenStream,
) -> TokenStream {
    let (batch, ty) = (batch(), exception.ty());
    let mut searches = ruled
        .map(|Class { ty: wider, .. }| search(&quote!(#batch::check::narrows::<#ty, #wider>())));
    let Some(first) = searches.next() else { return TokenStream::new() };
    exception.check(
        "for_exception",
        &quote!(#first #(.or(#searches))* .and(#raised)),
        &["PartOfARule", "RaisedByAStage", "RaisedByTheFunction"],
    )
}

/// Reports each class that is named more than once. `kind` is `skip` or `retry`.
pub fn reject_repeats<'c>(
    classes: impl Iterator<Item = &'c Class>,
    kind: &str,
    errors: &mut Accumulator,
) {
    let mut seen = std::collections::HashSet::new();
    for class in classes.filter(|class| !seen.insert(class.to_token_stream().to_string())) {
        let message = format!(
            "this class is named twice among the {kind} rules, and only one can decide; remove one"
        );
        errors.push(mistake(class, message));
    }
}
