//! Helpers that all the attributes share.

use darling::{FromMeta, ast::NestedMeta, error::Accumulator};
use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use std::fmt::Display;
use syn::{Attribute, Expr, Ident, Item, ItemFn, Lit, Path, ReturnType, Type, visit_mut::VisitMut};

/// Expands as much as possible even when there are mistakes, so that each mistake is reported once.
pub fn expand_attribute(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
    expand: fn(TokenStream, Item, &mut Accumulator) -> TokenStream,
) -> proc_macro::TokenStream {
    // Code that does not parse is returned unchanged, so that the compiler reports the syntax error itself.
    let Ok(parsed) = syn::parse(item.clone()) else { return item };
    let mut errors = darling::Error::accumulator();
    let mut expanded = expand(options.into(), parsed, &mut errors);
    expanded.extend(errors.finish().err().map(darling::Error::write_errors));
    expanded.into()
}

/// The path `::batch::__private`, which has everything that generated code needs. It uses whatever name the program has
/// given the `batch` crate.
pub struct Batch(Span);

pub fn batch() -> Batch {
    Batch(Span::call_site())
}

/// Like `batch()`, but errors in an expression that starts with the path are reported at `span`.
pub fn batch_at(span: Span) -> Batch {
    Batch(span)
}

impl ToTokens for Batch {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        thread_local! {
            static NAMES: std::cell::RefCell<std::collections::HashMap<Option<String>, String>> = Default::default();
        }
        let look_up = || match crate_name("batch-dsl") {
            Ok(FoundCrate::Name(name)) if name != "batch_dsl" => name,
            _ => "batch".to_owned(),
        };
        // The name is cached for each package, because an editor expands many crates in one process.
        let package = std::env::var("CARGO_MANIFEST_DIR").ok();
        let name = NAMES.with_borrow_mut(|names| {
            Ident::new(names.entry(package).or_insert_with(look_up), self.0)
        });
        tokens.extend(quote::quote_spanned!(self.0=> ::#name::__private));
    }
}

/// A variable that the user's code can neither see nor shadow.
pub fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

pub fn mistake(at: &impl ToTokens, message: impl Display) -> darling::Error {
    syn::Error::new_spanned(at, message).into()
}

/// The options, or the defaults if they have mistakes.
pub fn parse_options<T: FromMeta + Default>(tokens: TokenStream, errors: &mut Accumulator) -> T {
    let parsed = NestedMeta::parse_meta_list(tokens)
        .map_err(Into::into)
        .and_then(|list| T::from_list(&list));
    errors.handle(parsed).unwrap_or_default()
}

/// The function, or the item's tokens if it is something else.
pub fn function(
    item: Item,
    attribute: &str,
    errors: &mut Accumulator,
) -> Result<ItemFn, TokenStream> {
    match item {
        Item::Fn(function) => Ok(function),
        other => {
            errors.push(
                syn::Error::new(Span::call_site(), format!("`#[{attribute}]` goes on a function"))
                    .into(),
            );
            Err(other.into_token_stream())
        }
    }
}

/// `load-trades` for `load_trades`.
pub fn kebab(name: &Ident) -> String {
    syn::ext::IdentExt::unraw(name).to_string().trim_start_matches('_').replace('_', "-")
}

pub fn is_capitalized(name: &Ident) -> bool {
    name.to_string().starts_with(char::is_uppercase)
}

pub fn is_named(attribute: &Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|last| last.ident == name)
}

/// Removes the attributes of this name, and returns them.
pub fn take_attributes(attributes: &mut Vec<Attribute>, name: &str) -> Vec<Attribute> {
    attributes.extract_if(.., |attribute| is_named(attribute, name)).collect()
}

/// The `#[cfg]` attributes of an argument or a method, to be repeated on the code that is generated for it.
pub fn cfgs(attributes: &[Attribute]) -> TokenStream {
    let cfgs = attributes.iter().filter(|attribute| is_named(attribute, "cfg"));
    quote!(#(#cfgs)*)
}

/// What is between an attribute's parentheses.
pub fn arguments_of(attribute: &Attribute) -> TokenStream {
    attribute.meta.require_list().map(|list| list.tokens.clone()).unwrap_or_default()
}

pub fn doc_text(attributes: &[Attribute]) -> String {
    let lines =
        attributes.iter().filter(|attribute| is_named(attribute, "doc")).filter_map(|attribute| {
            match literal(&attribute.meta.require_name_value().ok()?.value)? {
                Lit::Str(line) => Some(line.value().trim().to_owned()),
                _ => None,
            }
        });
    lines.collect::<Vec<_>>().join("\n")
}

pub fn literal(expression: &Expr) -> Option<&Lit> {
    match expression {
        Expr::Lit(expression) => Some(&expression.lit),
        Expr::Group(group) => literal(&group.expr),
        _ => None,
    }
}

pub fn is_word(expression: &Expr, word: &str) -> bool {
    matches!(expression, Expr::Path(path) if path.path.is_ident(word))
}

/// The type without any parentheses, or invisible groups from a macro, around it.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        _ => ty,
    }
}

pub fn referent(ty: &Type) -> Option<&Type> {
    if let Type::Reference(reference) = bare(ty) { Some(bare(&reference.elem)) } else { None }
}

/// The last segment of a type's path: `Tx` for `batch::Tx`.
pub fn type_name(ty: &Type) -> Option<String> {
    let Type::Path(ty) = bare(ty) else { return None };
    Some(ty.path.segments.last()?.ident.to_string())
}

/// Returns `T` if the type is `wrapper<T>`.
pub fn inside<'t>(ty: &'t Type, wrapper: &str) -> Option<&'t Type> {
    first_argument(ty).filter(|_| type_name(ty).is_some_and(|name| name == wrapper))
}

/// A type's first generic argument: `T` for `Result<T, E>`.
pub fn first_argument(ty: &Type) -> Option<&Type> {
    let Type::Path(ty) = bare(ty) else { return None };
    let last = ty.path.segments.last()?;
    let syn::PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    if let syn::GenericArgument::Type(inner) = arguments.args.first()? { Some(inner) } else { None }
}

/// Replaces each `impl Trait` in a return type, since a closure's return type or a turbofish cannot contain it.
pub struct WithoutImpl {
    replacement: Type,
    traits: Vec<Path>,
}

impl WithoutImpl {
    /// Returns the new return type, and the traits that were replaced.
    pub fn apply(declared: &ReturnType, replacement: Type) -> (ReturnType, Vec<Path>) {
        let (mut visitor, mut output) =
            (Self { replacement, traits: Vec::new() }, declared.clone());
        visitor.visit_return_type_mut(&mut output);
        (output, visitor.traits)
    }
}

impl VisitMut for WithoutImpl {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        let Type::ImplTrait(opaque) = ty else { return syn::visit_mut::visit_type_mut(self, ty) };
        if let Some(syn::TypeParamBound::Trait(bound)) = opaque.bounds.first() {
            self.traits.push(bound.path.clone());
        }
        *ty = self.replacement.clone();
    }
}

pub fn last_span(path: &Path) -> Span {
    path.segments.last().map_or_else(Span::call_site, |last| last.ident.span())
}

/// An option's value as it is written. darling's own `Expr` would read a string as code.
pub struct Verbatim(pub Expr);

impl FromMeta for Verbatim {
    fn from_expr(expression: &Expr) -> darling::Result<Self> {
        Ok(Self(expression.clone()))
    }
}

impl ToTokens for Verbatim {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.0.to_tokens(tokens);
    }
}

/// An option that is a list, such as `listener(a, b)`.
pub struct List<T>(pub Vec<T>);

impl<T: syn::parse::Parse> FromMeta for List<T> {
    fn from_meta(meta: &syn::Meta) -> darling::Result<Self> {
        let parser = syn::punctuated::Punctuated::<T, syn::Token![,]>::parse_terminated;
        Ok(Self(meta.require_list()?.parse_args_with(parser)?.into_iter().collect()))
    }
}

/// A variable whose errors are reported at the user's token, without a note about macro expansion.
pub fn local_at(name: &str, at: Span) -> Ident {
    Ident::new(&format!("__batch_{name}"), at)
}

/// Emits code that compiles only if `verdict` violates none of `rules`, which are traits of `batch::check`.
pub fn report(verdict: &TokenStream, rules: &[&str], at: Span) -> TokenStream {
    let (batch, batch_here, name, subject) =
        (batch(), batch_at(at), local("verdict"), local_at("subject", at));
    let checks = rules.iter().map(|rule| {
        let method = Ident::new(&heck::AsSnakeCase(rule).to_string(), Span::call_site());
        let rule = Ident::new(rule, at);
        let holds = quote::quote_spanned!(at=> #batch_here::check::#rule::holds(#subject));
        quote!(let #subject = #name.#method(); #holds;)
    });
    quote!(if false {
        #[allow(unused_imports)]
        use #batch::check::NotThisReason as _;
        let #name = #verdict;
        #(#checks)*
    })
}

pub fn search(start: &TokenStream) -> TokenStream {
    let batch = batch();
    quote!(#batch::__search!(#start))
}

/// Adds `Self: Send + 'static` to a generic `impl` on a user's type, since the value moves to the step's thread.
pub fn with_send_bound(generics: &syn::Generics) -> syn::Generics {
    let mut generics = generics.clone();
    if !generics.params.is_empty() {
        let bound = syn::parse_quote!(Self: ::core::marker::Send + 'static);
        generics.make_where_clause().predicates.push(bound);
    }
    generics
}

/// An expression for the `Option`: `Some(value)` or `None`.
pub fn optional(value: Option<impl quote::ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote::quote!(::core::option::Option::Some(#value)),
        None => quote::quote!(::core::option::Option::None),
    }
}

pub fn expand_derive(
    item: proc_macro::TokenStream,
    expand: fn(syn::DeriveInput) -> darling::Result<TokenStream>,
) -> proc_macro::TokenStream {
    let expanded = syn::parse(item).map_err(darling::Error::from).and_then(expand);
    expanded.unwrap_or_else(darling::Error::write_errors).into()
}
