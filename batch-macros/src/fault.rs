//! `#[derive(Fault)]`.

use crate::support::{arguments_of, bare, batch, inside, is_named, local, mistake};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Attribute, Data, DeriveInput, Field, Fields, Type, spanned::Spanned};

/// The error that one variant, or the struct, wraps: its type, and the match arm that returns it.
struct Wrapping {
    ty: TokenStream,
    arm: TokenStream,
}

pub fn expand(input: DeriveInput) -> darling::Result<TokenStream> {
    if !input.generics.params.is_empty() {
        return Err(mistake(
            &input.generics,
            "rules cannot look inside a generic error; wrap it in one that is not generic",
        ));
    }
    let cases: Vec<_> = match &input.data {
        Data::Struct(data) => vec![(quote!(Self), &input.attrs, &data.fields)],
        Data::Enum(data) => {
            let case = |variant: &syn::Variant| {
                let name = &variant.ident;
                quote!(Self::#name)
            };
            data.variants
                .iter()
                .map(|variant| (case(variant), &variant.attrs, &variant.fields))
                .collect()
        }
        Data::Union(data) => {
            return Err(mistake(&data.union_token, "an error is a struct or an enum"));
        }
    };
    let wrappings = cases
        .iter()
        .map(|(path, attributes, fields)| wrapping(path, attributes, &input.attrs, fields));
    let wrappings: Vec<_> =
        wrappings.filter_map(Result::transpose).collect::<darling::Result<_>>()?;
    if wrappings.is_empty() {
        let message = "this wraps nothing; mark a field with `#[from]`, `#[source]` or `#[fault]`, \
                       or name a class with `#[fault(Timeout)]`";
        return Err(mistake(&input.ident, message));
    }

    let (batch, name) = (batch(), &input.ident);
    let wraps =
        wrappings.iter().rev().fold(quote!(()), |rest, Wrapping { ty, .. }| quote!((#ty, #rest)));
    let arms = wrappings.iter().map(|wrapping| &wrapping.arm);
    Ok(quote! {
        #[automatically_derived]
        impl #batch::Fault for #name {
            type Wraps = #wraps;

            fn wrapped(&self) -> ::core::option::Option<&#batch::DynError> {
                #[allow(unused_imports)]
                use #batch::fault::AsDynError as _;
                #[allow(unreachable_patterns)]
                match self {
                    #(#arms,)*
                    _ => ::core::option::Option::None,
                }
            }
        }
        #batch::inventory::submit!(#batch::fault::Lens::of::<#name, ()>());
    })
}

/// Finds what a variant wraps. A class on the variant has priority, then a marked field, then a
/// class on the whole enum.
fn wrapping(
    path: &TokenStream,
    attributes: &[Attribute],
    outer: &[Attribute],
    fields: &Fields,
) -> darling::Result<Option<Wrapping>> {
    let class_in = |attributes: &[Attribute]| {
        let declared = attributes.iter().find(|attribute| is_named(attribute, "fault"));
        declared.map(Attribute::parse_args::<syn::Path>).transpose()
    };
    let of_class = |class: syn::Path| {
        let link = quote_spanned!(class.span()=> &#class);
        Wrapping {
            ty: class.to_token_stream(),
            arm: quote!(#path { .. } => ::core::option::Option::Some(#link)),
        }
    };
    if let Some(class) = class_in(attributes)? {
        return Ok(Some(of_class(class)));
    }
    let is_transparent = attributes.iter().any(|attribute| {
        is_named(attribute, "error") && arguments_of(attribute).to_string() == "transparent"
    });
    let Some((member, field)) = fields
        .members()
        .zip(fields)
        .filter_map(|(member, field)| Some((rank(field, is_transparent)?, (member, field))))
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, found)| found)
    else {
        return Ok(class_in(outer)?.map(of_class));
    };
    let inner = local("inner");
    let (ty, found) = match inside(&field.ty, "Option") {
        Some(ty) => (ty, quote!(#inner.as_ref()?)),
        None => (&field.ty, quote!(#inner)),
    };
    // Look inside a `Box` or an `Arc`: the pointer is an error too, but a rule names the type that it points to.
    let pointee = inside(ty, "Box").or_else(|| inside(ty, "Arc"));
    let found = if pointee.is_some() { quote!((**#found)) } else { found };
    let batch = batch();
    let ty = match pointee.map(bare) {
        Some(Type::TraitObject(_)) => quote!(#batch::BoxError),
        _ => pointee.unwrap_or(ty).to_token_stream(),
    };
    let link = quote_spanned!(field.ty.span()=> #found.as_fault_link());
    Ok(Some(Wrapping {
        ty,
        arm: quote!(#path { #member: #inner, .. } => ::core::option::Option::Some(#link)),
    }))
}

/// A field's priority as the wrapped error; the lowest wins. As in thiserror, a marked field beats
/// a field named `source`.
fn rank(field: &Field, is_transparent: bool) -> Option<u8> {
    let is_marked =
        |attribute| ["from", "source", "fault"].iter().any(|marker| is_named(attribute, marker));
    (is_transparent || field.attrs.iter().any(is_marked)).then_some(0).or(field
        .ident
        .as_ref()
        .filter(|name| *name == "source")
        .map(|_| 1))
}
