//! `#[skip_listener]` and `#[retry_listener]`.

use crate::{
    signature::{handle, in_transaction},
    support::{
        arguments_of, batch, batch_at, cfgs, is_named, local, local_at, mistake, referent,
        type_name,
    },
};
use darling::error::Accumulator;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Attribute, FnArg, Ident, ImplItem, Item, ItemFn, ItemImpl, Signature, Type, parse_quote,
    spanned::Spanned, visit_mut::VisitMut,
};

const SKIP: &str = "skip_listener";
const RETRY: &str = "retry_listener";

pub fn expand_skip(options: TokenStream, item: Item, errors: &mut Accumulator) -> TokenStream {
    expand(SKIP, options, item, errors)
}

pub fn expand_retry(options: TokenStream, item: Item, errors: &mut Accumulator) -> TokenStream {
    expand(RETRY, options, item, errors)
}

fn expand(
    attribute: &str,
    options: TokenStream,
    item: Item,
    errors: &mut Accumulator,
) -> TokenStream {
    match item {
        Item::Fn(function) => on_function(attribute, &options, function, errors),
        Item::Impl(block) => on_block(attribute, &options, block, errors),
        other => {
            let message = format!("`#[{attribute}]` goes on a function or an `impl` block");
            errors.push(syn::Error::new(Span::call_site(), message).into());
            other.into_token_stream()
        }
    }
}

/// The function stays as it is. A struct of the same name is the listener.
fn on_function(
    attribute: &str,
    options: &TokenStream,
    function: ItemFn,
    errors: &mut Accumulator,
) -> TokenStream {
    let ItemFn { vis, sig, .. } = &function;
    if let Some(receiver) = sig.receiver() {
        errors.push(mistake(
            receiver,
            format!("put `#[{attribute}]` on this method's `impl` block too"),
        ));
        return function.into_token_stream();
    }
    let name = &sig.ident;
    let hook = errors.handle(Hook::parse(attribute, options, sig, quote!(#name), &[]));
    let implementation =
        implement(hook.as_slice(), &syn::Generics::default(), &parse_quote!(#name));
    quote! {
        #function
        #[doc(hidden)]
        #[allow(non_camel_case_types)]
        #[derive(::core::fmt::Debug, ::core::clone::Clone, ::core::marker::Copy)]
        #vis struct #name {}
        #implementation
    }
}

fn on_block(
    attribute: &str,
    options: &TokenStream,
    mut block: ItemImpl,
    errors: &mut Accumulator,
) -> TokenStream {
    let is_marker = |marker: &mut Attribute| is_named(marker, SKIP) || is_named(marker, RETRY);
    block.attrs.retain_mut(|other| !is_marker(other));
    let (mut hooks, mut markers) = (Vec::new(), 0);
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        for marker in method.attrs.extract_if(.., is_marker).collect::<Vec<_>>() {
            let (name, kind) =
                (&method.sig.ident, if is_named(&marker, SKIP) { SKIP } else { RETRY });
            let hook = Hook::parse(
                kind,
                &arguments_of(&marker),
                &method.sig,
                quote!(Self::#name),
                &method.attrs,
            );
            hooks.extend(errors.handle(hook));
            markers += 1;
        }
    }
    if markers == 0 || !options.is_empty() {
        let example = if attribute == SKIP { "process" } else { "attempt" };
        let message = format!(
            "write `#[{attribute}]` alone on the block, and `#[{attribute}({example})]` or the like on each method that listens"
        );
        errors.push(syn::Error::new(Span::call_site(), message).into());
    }
    let implementation = implement(&hooks, &block.generics, &block.self_ty);
    quote!(#block #implementation)
}

fn implement(hooks: &[Hook], generics: &syn::Generics, ty: &Type) -> TokenStream {
    let (batch, registry) = (batch(), local("hooks"));
    let mut generics = generics.clone();
    if !generics.params.is_empty() {
        generics
            .make_where_clause()
            .predicates
            .push(parse_quote!(Self: ::core::marker::Send + 'static));
    }
    let (generics, _, bounds) = generics.split_for_impl();
    // A type cannot hold a `cfg`, so a method that has one goes unchecked.
    let checked = hooks.iter().filter(|hook| hook.cfgs.is_empty());
    let needs = checked.rev().fold(quote!(()), |rest, hook| hook.need(&rest));
    let registrations = hooks.iter().map(|hook| hook.register(&registry));
    quote! {
        #[automatically_derived]
        impl #generics #batch::Listener for #ty #bounds {
            type Needs = #needs;

            fn register(#registry: &mut #batch::Hooks<Self>) {
                #(#registrations)*
            }
        }
    }
}

enum When {
    Skip(Ident),
    FailedAttempt,
    Exhausted,
}

impl When {
    fn parse(attribute: &str, options: &TokenStream, function: &Ident) -> darling::Result<Self> {
        let word = options.to_string();
        match (attribute, word.as_str()) {
            (SKIP, "read" | "process" | "write") => Ok(Self::Skip(format_ident!("{word}"))),
            (SKIP, "") => Err(mistake(
                function,
                "say which skips this hears of: `#[skip_listener(read)]`, `(process)` or `(write)`",
            )),
            (SKIP, _) => Err(mistake(options, "write one phase: `read`, `process` or `write`")),
            (_, "" | "attempt") => Ok(Self::FailedAttempt),
            (_, "exhausted") => Ok(Self::Exhausted),
            _ => Err(mistake(options, "write `attempt` or `exhausted`")),
        }
    }
}

enum Input {
    Listener,
    Item(Type),
    /// `None` for `dyn Error`.
    Error(Option<Type>),
    Handle(Type),
}

struct Hook {
    when: When,
    function: TokenStream,
    inputs: Vec<Input>,
    is_async: bool,
    output: Span,
    cfgs: TokenStream,
}

impl Hook {
    fn parse(
        attribute: &str,
        options: &TokenStream,
        signature: &Signature,
        function: TokenStream,
        attributes: &[Attribute],
    ) -> darling::Result<Self> {
        let when = When::parse(attribute, options, &signature.ident)?;
        if let Some(generic) = signature.generics.type_params().next() {
            return Err(mistake(
                generic,
                "a listener names the item and the error that it waits for; for any error, take `&DynError`",
            ));
        }
        let (expected, takes_item, lent) = match &when {
            When::Skip(phase) if phase == "read" => {
                ("`error: &YourError`", false, ["Tx", "Reject", "Lookup"].as_slice())
            }
            When::Skip(_) => {
                ("`item: &Item, error: &YourError`", true, ["Tx", "Reject", "Lookup"].as_slice())
            }
            _ => ("`error: &YourError`", false, ["Attempt", "Lookup"].as_slice()),
        };
        let usage =
            || format!("this listener takes {expected}, then any of `&{}`", lent.join("`, `&"));
        let (mut inputs, mut positional) = (Vec::new(), 0);
        for input in &signature.inputs {
            let FnArg::Typed(argument) = input else {
                inputs.push(Input::Listener);
                continue;
            };
            if let Some(ty) = handle(&argument.ty) {
                let is_lent = type_name(ty).is_some_and(|name| lent.contains(&&*name));
                inputs.push(
                    is_lent
                        .then(|| Input::Handle(ty.clone()))
                        .ok_or_else(|| mistake(&argument.ty, usage()))?,
                );
                continue;
            }
            let ty = referent(&argument.ty).ok_or_else(|| {
                mistake(&argument.ty, "a listener borrows; put `&` before this type")
            })?;
            positional += 1;
            inputs.push(match (positional, takes_item) {
                (1, true) => Input::Item(owned(ty)),
                (1, false) | (2, true) => {
                    Input::Error(Some(ty.clone()).filter(|ty| !is_any_error(ty)))
                }
                _ => return Err(mistake(argument, usage())),
            });
        }
        if positional < 1 + usize::from(takes_item) {
            return Err(mistake(&signature.ident, usage()));
        }
        let (is_async, output) = (signature.asyncness.is_some(), signature.output.span());
        Ok(Self { when, function, inputs, is_async, output, cfgs: cfgs(attributes) })
    }

    /// Adds what this expects of a step to the list `rest`.
    fn need(&self, rest: &TokenStream) -> TokenStream {
        let batch = batch();
        let (mut item, mut error) = (quote!(()), quote!(#batch::check::AnyError));
        for input in &self.inputs {
            match input {
                Input::Item(ty) => item = ty.to_token_stream(),
                Input::Error(Some(ty)) => error = ty.to_token_stream(),
                _ => {}
            }
        }
        match &self.when {
            When::Skip(phase) => {
                quote!(#batch::check::SkipsIn<#batch::check::phase::#phase, #item, #error, #rest>)
            }
            When::FailedAttempt | When::Exhausted => quote!(#batch::check::Fails<#error, #rest>),
        }
    }

    fn register(&self, registry: &Ident) -> TokenStream {
        let (Self { function, cfgs, .. }, batch) = (self, batch());
        let [listener, event, outcome] = ["listener", "event", "outcome"].map(local);
        let moment = match &self.when {
            When::Skip(phase) => {
                let phase =
                    format_ident!("{}", heck::AsUpperCamelCase(phase.to_string()).to_string());
                quote!(Skip(#batch::Phase::#phase))
            }
            When::FailedAttempt => quote!(FailedAttempt),
            When::Exhausted => quote!(Exhausted),
        };
        let or_pass = |found: TokenStream| {
            quote!(match #found {
                ::core::option::Option::Some(#outcome) => #outcome,
                ::core::option::Option::None => return ::core::result::Result::Ok(()),
            })
        };
        let arguments = self.inputs.iter().map(|input| match input {
            Input::Listener => quote!(#listener),
            Input::Item(ty) => or_pass(quote!(#event.item::<#ty>())),
            Input::Error(Some(ty)) => or_pass(quote!(#event.cause::<#ty>())),
            Input::Error(None) => quote!(#event.error()),
            Input::Handle(ty) => quote!(#event.context().get::<#ty>()?),
        });
        let handles = self
            .inputs
            .iter()
            .filter_map(|input| if let Input::Handle(ty) = input { Some(ty) } else { None });
        let (in_transaction, wait) =
            (in_transaction(handles), self.is_async.then(|| quote!(.await)));
        let (returned, batch_here) = (local_at("returned", self.output), batch_at(self.output));
        let finish = quote_spanned!(self.output=> #batch_here::Outcome::into_result(#returned));
        quote! {
            #cfgs
            #registry.on(#batch::Moment::#moment, #in_transaction, |#listener, #event| ::std::boxed::Box::pin(async move {
                let #returned = #function(#(#arguments),*)#wait;
                #finish
            }));
        }
    }
}

fn is_any_error(ty: &Type) -> bool {
    matches!(ty, Type::TraitObject(_)) || type_name(ty).is_some_and(|name| name == "DynError")
}

/// The type of the item that `&ty` borrows from.
fn owned(ty: &Type) -> Type {
    struct Static;

    impl VisitMut for Static {
        fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
            reference.lifetime = Some(parse_quote!('static));
            syn::visit_mut::visit_type_reference_mut(self, reference);
        }
    }

    let mut owned = match (ty, type_name(ty).as_deref()) {
        (Type::Slice(syn::TypeSlice { elem, .. }), _) => parse_quote!(::std::vec::Vec<#elem>),
        (_, Some("str")) => parse_quote!(::std::string::String),
        (_, Some("Path")) => parse_quote!(<#ty as ::std::borrow::ToOwned>::Owned),
        _ => ty.clone(),
    };
    Static.visit_type_mut(&mut owned);
    owned
}
