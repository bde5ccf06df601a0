//! `#[tasklet]`.

use crate::{
    signature::{Arguments, handle, in_transaction},
    support::{batch, function, kebab, local, mistake, parse_options},
};
use darling::{FromMeta, error::Accumulator};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Item, ItemFn, PatType, ReturnType, parse_quote};

#[derive(Default, FromMeta)]
struct Options {}

pub fn expand(options: TokenStream, item: Item, errors: &mut Accumulator) -> TokenStream {
    let ItemFn { attrs, vis, mut sig, block, .. } = match function(item, "tasklet", errors) {
        Ok(function) => function,
        Err(other) => return other,
    };
    let Options {} = parse_options(options, errors);
    let arguments = Arguments::take_from(&mut sig, errors);
    let asyncness = sig.asyncness.take();
    if let (None, Some(handle)) = (asyncness, arguments.handles.first()) {
        errors.push(mistake(&handle.ty, "queries are async, so make this an `async fn`"));
    }

    let batch = batch();
    let [head, resources, context, body] = ["head", "resources", "context", "body"].map(local);
    let (record, fetch_resources) =
        (arguments.record(&kebab(&sig.ident), &head), arguments.fetch_resources(&resources));
    let fetch_handles = arguments
        .handles
        .iter()
        .map(|PatType { attrs, pat, ty, .. }| quote!(#(#attrs)* let #pat: #ty = #context.get()?;));
    let in_transaction =
        in_transaction(arguments.handles.iter().filter_map(|argument| handle(&argument.ty)));
    let (output, wait) = (sig.output.clone(), asyncness.map(|_| quote!(.await)));
    let (value, result) = match &output {
        ReturnType::Default => (quote!(()), quote!(::core::result::Result::Ok(#body()#wait))),
        ReturnType::Type(_, ty) => (
            quote!(<#ty as #batch::fault::Fallible>::Value),
            quote!(#body()#wait.map_err(#batch::fault::IntoError::into_error)),
        ),
    };
    sig.output = parse_quote! {
        -> #batch::Tasklet<
            impl ::core::ops::AsyncFnOnce(&#batch::Resources, &#batch::Context<'_>) -> ::core::result::Result<#value, #batch::BoxError>,
            #value,
        >
    };
    quote! {
        #(#attrs)*
        #vis #sig {
            #record
            #batch::Tasklet::new(#head, async move |#resources: &#batch::Resources, #context: &#batch::Context<'_>| {
                #fetch_resources
                #(#fetch_handles)*
                #[allow(unused_mut)]
                let mut #body = #asyncness || #output #block;
                #result
            })
            .in_transaction(#in_transaction)
        }
    }
}
