//! `#[step]` on an `impl` block: its methods `read`, `process` and `write` are the pipeline.

use crate::support::{batch, kebab, local, mistake, type_name, with_send_bound};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{FnArg, ImplItem, ItemFn, ItemImpl, ReturnType, Signature, parse_quote};

/// Returns the step's name, and a function that builds the pipeline from the block's methods.
pub fn as_function(block: &ItemImpl) -> darling::Result<(String, ItemFn)> {
    let method = |name: &str| {
        block.items.iter().find_map(|item| match item {
            ImplItem::Fn(method) if method.sig.ident == name => Some(&method.sig),
            _ => None,
        })
    };
    let (Some(read), Some(write), Some(name)) =
        (method("read"), method("write"), type_name(&block.self_ty))
    else {
        return Err(mistake(
            &block.self_ty,
            "a struct that is a step has the methods `read` and `write`, and may have `process`",
        ));
    };
    let (batch, shared, process) = (batch(), local("shared"), method("process"));
    let yields_items = matches!(&read.output, ReturnType::Type(_, ty) if type_name(ty).is_some_and(|name| name == "Option"));
    let reader = if yields_items {
        let (call, this) = (call(read), local("this"));
        quote!({
            let #this = #shared.clone();
            #shared.reader(async move || #call)
        })
    } else {
        built_by(read)
    };
    let processor = process.map(stage).into_iter();
    let writer = if write.inputs.len() > 1 { stage(write) } else { built_by(write) };
    let function = parse_quote! {
        /// The step, for `.key(..)` or `.chunk(..)`. `job.run` takes the struct itself too.
        pub fn into_step(self) -> impl #batch::Pipeline {
            #batch::read(#reader) #(.process(#processor))* .write(#writer)
        }
    };
    Ok((kebab(&format_ident!("{}", heck::AsSnakeCase(name).to_string())), function))
}

/// Emits a call of a method that takes no item, and so returns a reader or a writer.
fn built_by(method: &Signature) -> TokenStream {
    let (shared, name, built) = (local("shared"), &method.ident, local("built"));
    quote!({ let #built = #shared.get().#name(); #built })
}

fn parameters(method: &Signature) -> impl Iterator<Item = (syn::Ident, &syn::Type)> {
    method.inputs.iter().enumerate().filter_map(|(index, input)| match input {
        FnArg::Typed(argument) => Some((local(&format!("argument{index}")), &*argument.ty)),
        FnArg::Receiver(_) => None,
    })
}

fn call(method: &Signature) -> TokenStream {
    let (this, name, names) =
        (local("this"), &method.ident, parameters(method).map(|(name, _)| name));
    let wait = method.asyncness.map(|_| quote!(.await));
    quote!(#this.get().#name(#(#names),*)#wait)
}

/// Emits a closure that has the method's parameters and calls the method.
fn stage(method: &Signature) -> TokenStream {
    let (shared, this, asyncness, call) =
        (local("shared"), local("this"), method.asyncness, call(method));
    let parameters = parameters(method).map(|(name, ty)| quote!(#name: #ty));
    let closure = quote_spanned!(method.ident.span()=> #asyncness move |#(#parameters),*| #call);
    quote!({
        let #this = #shared.clone();
        #closure
    })
}

/// Emits code that moves `self` into a shared value, which all the stages can reach.
pub fn share() -> TokenStream {
    let (batch, shared) = (batch(), local("shared"));
    quote! {
        let #shared = {
            #[allow(unused_imports)]
            use #batch::check::resume::*;
            (&&#batch::StepStruct::new(self)).keeping_state()
        };
    }
}

pub fn implement(block: &ItemImpl, function: &TokenStream) -> TokenStream {
    let (batch, ty, generics) = (batch(), &block.self_ty, with_send_bound(&block.generics));
    let (generics, _, bounds) = generics.split_for_impl();
    quote! {
        #block
        impl #generics #ty #bounds { #function }
        #[automatically_derived]
        impl #generics #batch::Step for #ty #bounds {
            type Output = #batch::StepOutcome;

            async fn run_in(self, job: &#batch::Job, is_attempt: bool) -> ::core::result::Result<#batch::StepOutcome, #batch::Failure> {
                #batch::Step::run_in(self.into_step(), job, is_attempt).await
            }
        }
    }
}
