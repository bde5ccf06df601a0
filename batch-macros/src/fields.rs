//! `#[derive(Fields)]`.

use crate::support::{batch, mistake};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Data, DataStruct, DeriveInput, Fields, ext::IdentExt, spanned::Spanned};

pub fn expand(input: DeriveInput) -> darling::Result<TokenStream> {
    let Data::Struct(DataStruct { fields: Fields::Named(fields), .. }) = &input.data else {
        return Err(mistake(&input.ident, "parameters are taken from a struct with named fields"));
    };
    let getters = fields.named.iter().filter_map(|field| {
        let (ident, name) = (field.ident.as_ref()?, field.ident.as_ref()?.unraw().to_string());
        let value = quote_spanned!(field.ty.span()=> ::core::convert::Into::into(::core::clone::Clone::clone(&item.#ident)));
        Some(quote!((#name, ::std::boxed::Box::new(|item: &Self| #value))))
    });
    let (batch, name) = (batch(), &input.ident);
    let (generics, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #generics #batch::Fields for #name #arguments #bounds {
            fn fields() -> ::std::vec::Vec<(&'static str, #batch::Getter<Self>)> {
                ::std::vec![#(#getters),*]
            }
        }
    })
}
