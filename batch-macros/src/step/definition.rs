//! Registers a step, with the function that a remote worker calls to build the step.

use crate::{
    signature::{Arguments, name_of},
    support::{batch, cfgs, local, referent},
};
use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::Signature;

/// Returns the declaration of `marker`, a type that identifies the step, and the code that registers the step.
/// `signature` is `None` for a struct.
pub fn register(
    name: &str,
    former_names: &[String],
    marker: &Ident,
    signature: Option<&Signature>,
    arguments: &Arguments,
) -> (TokenStream, TokenStream) {
    let (batch, [recorded, resources]) = (batch(), ["recorded", "resources"].map(local));
    let is_concrete = |signature: &&Signature| {
        signature.generics.params.is_empty()
            && !has_impl_or_lifetime(signature.inputs.to_token_stream())
    };
    let build = signature.filter(is_concrete).map_or_else(
        || quote!(|_, _| #batch::check::recorded::unbuildable()),
        |Signature { ident, .. }| {
            let values = arguments.recorded.iter().map(|argument| {
                let (cfgs, label) = (cfgs(&argument.attrs), name_of(argument).map(ToString::to_string).unwrap_or_default());
                let restore = |ty| quote!((&&Recorded::<#ty>(::core::marker::PhantomData)).restore(#recorded, #label)?);
                match referent(&argument.ty).map(|lent| restore(quote!(::std::boxed::Box<#lent>))) {
                    Some(boxed) => quote!(#cfgs &mut *#boxed),
                    None => cfgs.into_iter().chain(restore(argument.ty.to_token_stream())).collect(),
                }
            });
            quote!(|#recorded, #resources| {
                #[allow(unused_imports)]
                use #batch::check::recorded::{CannotRestore as _, Recorded, Restores as _};
                #[allow(clippy::unnecessary_mut_passed, clippy::needless_borrow, clippy::explicit_auto_deref)]
                let plan = #ident(#(#values),*).rebuilt(#recorded, #resources);
                plan
            })
        },
    );
    let place = quote!(::core::concat!(::core::module_path!(), ":", ::core::line!(), ":", #name));
    let declare = quote! {
        enum #marker {}
        impl #batch::Defined for #marker {
            const NAME: &'static str = #name;
            const PLACE: &'static str = #place;
            const FORMER_NAMES: &'static [&'static str] = &[#(#former_names),*];
        }
    };
    (
        declare,
        quote!(#batch::inventory::submit!(#batch::StepDefinition { name: #name, place: #place, build: #build });),
    )
}

fn has_impl_or_lifetime(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => has_impl_or_lifetime(group.stream()),
        TokenTree::Ident(word) => word == "impl",
        TokenTree::Punct(mark) => mark.as_char() == '\'',
        TokenTree::Literal(_) => false,
    })
}
