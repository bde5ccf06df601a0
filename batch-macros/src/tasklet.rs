//! `#[tasklet]`.

use crate::{
    listener,
    rules::Wait,
    signature::{Arguments, HeadOptions, handle, in_transaction},
    support::{
        List, Verbatim, batch, first_argument, function, inside, kebab, local, local_at,
        parse_options,
    },
};
use darling::{FromMeta, error::Accumulator, util::SpannedValue};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Expr, Item, ItemFn, PatType, ReturnType, parse_quote, spanned::Spanned};

#[derive(Default, FromMeta)]
struct Options {
    #[darling(flatten)]
    head: HeadOptions,
    listener: Option<List<Expr>>,
    repeat: Option<SpannedValue<Repeat>>,
}

#[derive(Default, FromMeta)]
struct Repeat {
    times: Option<Verbatim>,
    within: Option<Wait>,
    tolerate: Option<Verbatim>,
}

impl Repeat {
    fn value(&self) -> TokenStream {
        let (batch, times, tolerate, within) =
            (batch(), self.times.iter(), self.tolerate.iter(), self.within.iter().map(Wait::value));
        quote!(#batch::Repeat::new() #(.times(#times))* #(.within(#within))* #(.tolerate(#tolerate))*)
    }
}

pub fn expand(options: TokenStream, item: Item, errors: &mut Accumulator) -> TokenStream {
    let ItemFn { attrs, vis, mut sig, block, .. } = match function(item, "tasklet", errors) {
        Ok(function) => function,
        Err(other) => return other,
    };
    let options: Options = parse_options(options, errors);
    let arguments = Arguments::take_from(&mut sig, errors);
    let (asyncness, output) = (sig.asyncness.take(), sig.output.clone());
    let declared = if let ReturnType::Type(_, ty) = &output { Some(&**ty) } else { None };
    let breaks_with =
        declared.and_then(first_argument).and_then(|value| inside(value, "ControlFlow"));
    if let (Some(repeat), None) = (&options.repeat, breaks_with) {
        let message =
            "a tasklet that repeats says when it has finished; return `Result<ControlFlow<()>, _>`";
        errors.push(syn::Error::new(repeat.span(), message).into());
    }

    let batch = batch();
    let [head, repeat, resources, context, body] =
        ["head", "repeat", "resources", "context", "body"].map(local);
    let record = arguments.record(&kebab(&sig.ident), &options.head, &block, &head);
    let fetch_resources = arguments.fetch_resources(&resources);
    let fetch_handles = arguments
        .handles
        .iter()
        .map(|PatType { attrs, pat, ty, .. }| quote!(#(#attrs)* let #pat: #ty = #context.get()?;));
    let in_transaction =
        in_transaction(arguments.handles.iter().filter_map(|argument| handle(&argument.ty)));
    let listeners = options.listener.iter().flat_map(|list| &list.0).enumerate();
    let listeners = listeners.map(|(index, value)| {
        (
            local_at(&format!("listener{index}"), value.span()),
            listener::value(value, |name| arguments.has(name)),
        )
    });
    let (listeners, listener_values): (Vec<_>, Vec<_>) = listeners.unzip();

    let wait = asyncness.map(|_| quote!(.await));
    let (returned, result) = match declared {
        None => (quote!(()), quote!(::core::result::Result::Ok(#body()#wait))),
        Some(ty) => (
            quote!(<#ty as #batch::fault::Fallible>::Value),
            quote!(#body()#wait.map_err(#batch::fault::IntoError::into_error)),
        ),
    };
    let (kind, calls, value) = match breaks_with {
        Some(value) => (format_ident!("RepeatingTasklet"), quote!(AsyncFnMut), quote!(#value)),
        None => (format_ident!("Tasklet"), quote!(AsyncFnOnce), returned.clone()),
    };
    let limits =
        breaks_with.map(|_| options.repeat.as_deref().unwrap_or(&Repeat::default()).value());
    let (bind_repeat, pass_repeat) =
        limits.map(|limits| (quote!(let #repeat = #limits;), quote!(#repeat,))).unzip();
    sig.output = parse_quote! {
        -> #batch::#kind<
            impl ::core::ops::#calls(&#batch::Resources, &#batch::Context<'_>) -> ::core::result::Result<#returned, #batch::BoxError>,
            #value,
        >
    };
    quote! {
        #(#attrs)*
        #vis #sig {
            #record
            #bind_repeat
            #(let #listeners = #listener_values;)*
            #batch::#kind::new(#head, #pass_repeat async move |#resources: &#batch::Resources, #context: &#batch::Context<'_>| {
                #fetch_resources
                #(#fetch_handles)*
                #[allow(unused_mut)]
                let mut #body = #asyncness || #output #block;
                #result
            })
            .in_transaction(#in_transaction)
            #(.listener(#listeners))*
        }
    }
}
