//! `#[step]`.

mod options;
mod wiring;

use crate::{
    signature::Arguments,
    support::{batch, batch_at, function, kebab, local, local_at, mistake, parse_options},
};
use darling::error::Accumulator;
use options::Options;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Item, ItemFn, ReturnType, Type, parse_quote, spanned::Spanned, visit_mut::VisitMut};
use wiring::Wiring;

pub fn expand(options: TokenStream, item: Item, errors: &mut Accumulator) -> TokenStream {
    let ItemFn { attrs, vis, mut sig, block, .. } = match function(item, "step", errors) {
        Ok(function) => function,
        Err(other) => return other,
    };
    let options = parse_options::<Options>(options, errors).validated(errors);
    let arguments = Arguments::take_from(&mut sig, errors);
    for handle in &arguments.handles {
        errors.push(mistake(
            &handle.ty,
            "a step only builds its pipeline; take this in a processor, a writer or a listener",
        ));
    }
    if let Some(keyword) = sig.asyncness.take() {
        errors.push(mistake(
            &keyword,
            "a step only builds its pipeline, so remove `async`; its stages can be async",
        ));
    }
    let returned = Returned::from(&sig.output);

    let (batch, name) = (batch(), kebab(&sig.ident));
    let [head, size, resources, body, stages, plan] =
        ["head", "size", "resources", "body", "stages", "plan"].map(local);
    let (record, fetch_resources) =
        (arguments.record(&name, &head), arguments.fetch_resources(&resources));
    let Wiring { values, checks, calls, listeners } = Wiring::new(&options, &arguments, &stages);
    let chunk = options.chunk.as_ref().map(|chunk| &chunk.0);
    let (bind_size, set_size) =
        chunk.map(|chunk| (quote!(let #size: usize = #chunk;), quote!(.chunk(#size)))).unzip();
    let Returned { closure_output, traits, is_result } = returned;
    let at_body = block.stmts.last().map_or(block.span(), Spanned::span);
    let pipeline = local_at("pipeline", at_body);
    let unwrap = is_result.then(|| quote!(.map_err(#batch::fault::IntoError::into_error)?));
    let batch_at_body = batch_at(at_body);
    let split = quote_spanned!(at_body=> #batch_at_body::Pipeline::checked(#pipeline));
    sig.output = parse_quote! {
        -> #batch::ChunkStep<impl ::core::ops::FnOnce(&#batch::Resources) -> ::core::result::Result<#batch::Plan, #batch::BoxError>>
    };
    quote! {
        #(#attrs)*
        #vis #sig {
            #batch::inventory::submit!(#batch::StepName(#name));
            // Keeps the user's import of the trait in use.
            #(#[allow(dead_code)] type Returned<P> = <P as #traits>::Stages;)*
            #record
            #bind_size
            #batch::ChunkStep::new(#head, move |#resources| {
                #fetch_resources
                #values
                #[allow(unused_mut)]
                let mut #body = || #closure_output #block;
                #[allow(unused_imports)]
                use #batch::check::ReturnedByStep as _;
                let #pipeline = #body()#unwrap.returned_by_step();
                let (#stages, #plan) = #split;
                #checks
                #(let #plan = #listeners.add_to(#plan);)*
                ::core::result::Result::Ok(#plan #calls)
            })#set_size
        }
    }
}

/// The declared return type, made fit for a closure, whose concrete type the check can see.
struct Returned {
    closure_output: ReturnType,
    traits: Vec<syn::Path>,
    is_result: bool,
}

impl From<&ReturnType> for Returned {
    fn from(declared: &ReturnType) -> Self {
        let name = if let ReturnType::Type(_, ty) = declared {
            crate::support::type_name(ty)
        } else {
            None
        };
        let is_result = name.is_some_and(|name| name.ends_with("Result"));
        let mut returned =
            Self { closure_output: ReturnType::Default, traits: Vec::new(), is_result };
        let mut output = declared.clone();
        returned.visit_return_type_mut(&mut output);
        returned.traits.truncate(1);
        Self { closure_output: output, ..returned }
    }
}

impl VisitMut for Returned {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        let Type::ImplTrait(opaque) = ty else { return syn::visit_mut::visit_type_mut(self, ty) };
        if let Some(syn::TypeParamBound::Trait(bound)) = opaque.bounds.first() {
            self.traits.push(bound.path.clone());
        }
        *ty = parse_quote!(_);
    }
}
