//! `#[listener]`, `#[skip_listener]` and `#[retry_listener]`.

mod moments;

use crate::{
    signature::{handle, in_transaction},
    support::{
        arguments_of, batch, batch_at, cfgs, is_capitalized, is_named, local, local_at, mistake,
        referent, type_name, with_send_bound,
    },
};
use darling::error::Accumulator;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Attribute, FnArg, Ident, ImplItem, Item, ItemFn, ItemImpl, Signature, Type, parse_quote,
    spanned::Spanned, visit_mut::VisitMut,
};

use moments::{Moment, OTHER, RETRY, SKIP, Takes};

/// The listener that an expression in `listener(..)` stands for.
pub fn value(expression: &syn::Expr, is_argument: impl Fn(&Ident) -> bool) -> TokenStream {
    let is_function = |path: &syn::Path| {
        !path.get_ident().is_some_and(&is_argument)
            && path.segments.last().is_some_and(|last| !is_capitalized(&last.ident))
    };
    let syn::Expr::Path(function) = expression else { return expression.to_token_stream() };
    if !is_function(&function.path) {
        return expression.to_token_stream();
    }
    // A function with a listener attribute has a struct of the same name, which the import brings in. For any other
    // function, the placeholder struct is used, so that the compiler's error can explain the mistake.
    let this = Ident::new("ThisFunction", expression.span());
    quote!({
        #[allow(dead_code)]
        struct #this {}
        {
            #[allow(unused_imports)]
            use #function as #this;
            #this {}
        }
    })
}

pub fn expand_other(options: TokenStream, item: Item, errors: &mut Accumulator) -> TokenStream {
    expand(OTHER, options, item, errors)
}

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

/// Leaves the function unchanged, and adds a struct of the same name that implements `Listener`.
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
    let kind_of =
        |marker: &Attribute| [SKIP, RETRY, OTHER].into_iter().find(|kind| is_named(marker, kind));
    block.attrs.retain(|other| kind_of(other).is_none());
    let (mut hooks, mut is_used) = (Vec::new(), false);
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        let markers: Vec<_> =
            method.attrs.extract_if(.., |marker| kind_of(marker).is_some()).collect();
        let mut markers: Vec<_> = markers
            .iter()
            .filter_map(|marker| Some((kind_of(marker)?, arguments_of(marker))))
            .collect();
        let name = &method.sig.ident;
        if markers.is_empty() && Moment::named(OTHER, &name.to_string()).is_some() {
            markers.push((OTHER, TokenStream::new()));
        }
        for (kind, options) in markers {
            hooks.extend(errors.handle(Hook::parse(
                kind,
                &options,
                &method.sig,
                quote!(Self::#name),
                &method.attrs,
            )));
            is_used = true;
        }
    }
    if !is_used || !options.is_empty() {
        let message = format!(
            "write `#[{attribute}]` alone on the block, and `#[{attribute}(..)]` on each method that listens"
        );
        errors.push(syn::Error::new(Span::call_site(), message).into());
    }
    let implementation = implement(&hooks, &block.generics, &block.self_ty);
    quote!(#block #implementation)
}

fn implement(hooks: &[Hook], generics: &syn::Generics, ty: &Type) -> TokenStream {
    let (batch, registry) = (batch(), local("hooks"));
    let generics = with_send_bound(generics);
    let (generics, _, bounds) = generics.split_for_impl();
    // A `cfg` cannot appear inside a type, so a method with a `cfg` is left out of the compile-time check.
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

enum Input {
    Listener,
    Item(Type),
    Items(Type),
    /// The error's type, or `None` for `dyn Error`.
    Error(Option<Type>),
    Handle(Type),
}

struct Hook {
    when: &'static Moment,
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
        let when = Moment::parse(attribute, options, &signature.ident)?;
        if let Some(generic) = signature.generics.type_params().next() {
            return Err(mistake(
                generic,
                "a listener names the item and the error that it waits for; for any error, take `&DynError`",
            ));
        }
        let (takes_item, usage) = (when.takes != Takes::Nothing, || when.usage());
        let expected = usize::from(takes_item) + usize::from(when.takes_error);
        let (mut inputs, mut positional) = (Vec::new(), 0);
        for input in &signature.inputs {
            let FnArg::Typed(argument) = input else {
                inputs.push(Input::Listener);
                continue;
            };
            if let Some(ty) = handle(&argument.ty) {
                let is_lent = type_name(ty)
                    .is_some_and(|name| name == "Lookup" || when.lent.contains(&&*name));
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
            inputs.push(match (positional, when.takes, ty) {
                _ if positional > expected => return Err(mistake(argument, usage())),
                (1, Takes::Item, _) => Input::Item(owned(ty)),
                (1, Takes::Items, Type::Slice(items)) => Input::Items(owned(&items.elem)),
                (1, Takes::Items, _) => return Err(mistake(&argument.ty, usage())),
                _ => Input::Error(Some(ty.clone()).filter(|ty| !is_any_error(ty))),
            });
        }
        if positional < expected {
            return Err(mistake(&signature.ident, usage()));
        }
        let (is_async, output) = (signature.asyncness.is_some(), signature.output.span());
        Ok(Self { when, function, inputs, is_async, output, cfgs: cfgs(attributes) })
    }

    /// Adds the item and error types that this hook expects of a step to the type-level list `rest`.
    fn need(&self, rest: &TokenStream) -> TokenStream {
        let batch = batch();
        let (mut item, mut error) =
            (quote!(#batch::check::AnyItem), quote!(#batch::check::AnyError));
        for input in &self.inputs {
            match input {
                Input::Item(ty) | Input::Items(ty) => item = ty.to_token_stream(),
                Input::Error(Some(ty)) => error = ty.to_token_stream(),
                _ => {}
            }
        }
        let Some(stages) = self.when.checked_in.map(|stages| format_ident!("{stages}")) else {
            return rest.clone();
        };
        let hears =
            quote!(#batch::check::Listens<#batch::check::phase::#stages, #item, #error, #rest>);
        if self.when.variant == "Skip" { quote!(#batch::check::Skips<#hears>) } else { hears }
    }

    fn register(&self, registry: &Ident) -> TokenStream {
        let (Self { function, cfgs, .. }, batch) = (self, batch());
        let [listener, event, outcome] = ["listener", "event", "outcome"].map(local);
        let (variant, phase) = (
            format_ident!("{}", self.when.variant),
            self.when.phase.iter().map(|phase| format_ident!("{phase}")),
        );
        let moment = quote!(#variant #((#batch::Phase::#phase))*);
        let or_pass = |found: TokenStream| {
            quote!(match #found {
                ::core::option::Option::Some(#outcome) => #outcome,
                ::core::option::Option::None => return ::core::result::Result::Ok(::core::option::Option::None),
            })
        };
        let arguments = self.inputs.iter().map(|input| match input {
            Input::Listener => quote!(#listener),
            Input::Item(ty) => or_pass(quote!(#event.item::<#ty>())),
            Input::Error(Some(ty)) => or_pass(quote!(#event.cause::<#ty>())),
            Input::Items(ty) => or_pass(quote!(#event.items::<#ty>())),
            Input::Error(None) => or_pass(quote!(#event.error())),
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

/// The owned item type for a parameter `&ty`, such as `String` for `&str`.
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
