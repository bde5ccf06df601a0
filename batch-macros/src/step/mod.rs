//! `#[step]`.

mod definition;
mod methods;
mod options;
mod parallel;
mod wiring;

use crate::{
    signature::Arguments,
    support::{
        WithoutImpl, batch, batch_at, kebab, local, local_at, mistake, parse_options, type_name,
    },
};
use darling::error::Accumulator;
use options::Options;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Item, ItemFn, ReturnType, parse_quote, spanned::Spanned};
use wiring::Wiring;

pub fn expand(options: TokenStream, item: Item, errors: &mut Accumulator) -> TokenStream {
    let options = parse_options::<Options>(options, errors).validated(errors);
    match item {
        Item::Fn(mut function) => {
            let arguments = Arguments::take_from(&mut function.sig, errors);
            for handle in &arguments.handles {
                errors.push(mistake(&handle.ty, "a step only builds its pipeline; take this in a processor, a writer or a listener"));
            }
            if let Some(keyword) = function.sig.asyncness.take() {
                errors.push(mistake(
                    &keyword,
                    "a step only builds its pipeline, so remove `async`; its stages can be async",
                ));
            }
            builder(&kebab(&function.sig.ident), function, &options, &arguments, false)
        }
        Item::Impl(block) => match errors
            .handle(methods::as_function(&block))
            .inspect(|_| options.parallel().refuse_on_a_struct(errors))
        {
            Some((name, function)) => methods::implement(
                &block,
                &builder(&name, function, &options, &Arguments::default(), true),
            ),
            None => block.into_token_stream(),
        },
        other => {
            errors.push(
                syn::Error::new(
                    Span::call_site(),
                    "`#[step]` goes on a function or an `impl` block",
                )
                .into(),
            );
            other.into_token_stream()
        }
    }
}

/// Rewrites the function so that it returns a `ChunkStep`.
fn builder(
    name: &str,
    function: ItemFn,
    options: &Options,
    arguments: &Arguments,
    shares_self: bool,
) -> TokenStream {
    let ItemFn { attrs, vis, mut sig, block, .. } = function;
    let batch = batch();
    let [head, size, resources, body, stages, plan, shared] =
        ["head", "size", "resources", "body", "stages", "plan", "shared"].map(local);
    let (record, fetch_resources) = (
        arguments.record(name, &options.head, &block, &head),
        arguments.fetch_resources(&resources),
    );
    let Wiring { values, checks, calls, listeners } = Wiring::new(options, arguments, &stages);
    let (bind_size, set_chunk) = options.chunk.as_ref().map(|chunk| chunk.calls(&size)).unzip();
    let (share, attach) =
        shares_self.then(|| (methods::share(), quote!(let #plan = #shared.attach(#plan);))).unzip();

    let (marker, (bind_parallel, set_parallel)) = (local("ThisStep"), options.parallel().calls());
    let (declare, submit) = definition::register(
        name,
        &options.head.former_names(),
        &marker,
        (!shares_self).then_some(&sig),
        arguments,
    );
    // Register beside a function, because inside it an argument may shadow the function's name. Register inside a
    // method, because an `impl` block cannot hold the registration.
    let (inside, beside) = if shares_self { (Some(submit), None) } else { (None, Some(submit)) };
    let share_stages =
        (!shares_self).then(|| options.parallel().share(block.to_token_stream(), &stages, &plan));

    // The body runs in a closure, so that the compile-time check can see the pipeline's concrete type.
    let is_result = matches!(&sig.output, ReturnType::Type(_, ty) if type_name(ty).is_some_and(|name| name.ends_with("Result")));
    let (closure_output, traits) = WithoutImpl::apply(&sig.output, parse_quote!(_));
    let unwrap = is_result.then(|| quote!(.map_err(#batch::fault::IntoError::into_error)?));
    let at_body = block.stmts.last().map_or(block.span(), Spanned::span);
    let (pipeline, batch_at_body, traits) =
        (local_at("pipeline", at_body), batch_at(at_body), traits.first().into_iter());
    let split = quote_spanned!(at_body=> #batch_at_body::Pipeline::checked(#pipeline));
    sig.output = parse_quote! {
        -> #batch::ChunkStep<impl ::core::ops::FnOnce(&#batch::Resources) -> ::core::result::Result<#batch::Plan, #batch::BoxError>, impl #batch::Defined>
    };
    quote! {
        #beside
        #(#attrs)*
        #vis #sig {
            #declare
            #inside
            // Keeps the user's import of the trait in use.
            #(const _: () = {
                #[allow(dead_code)]
                type Returned<P> = <P as #traits>::Stages;
            };)*
            #record
            #bind_size
            #bind_parallel
            #batch::ChunkStep::new(#head, move |#resources| {
                #fetch_resources
                #values
                #share
                #[allow(unused_mut)]
                let mut #body = || #closure_output #block;
                #[allow(unused_imports)]
                use #batch::check::ReturnedByStep as _;
                let #pipeline = #body()#unwrap.returned_by_step();
                let (#stages, #plan) = #split;
                #checks
                #share_stages
                #attach
                #(let #plan = #listeners.add_to(#plan);)*
                ::core::result::Result::Ok(#plan #calls)
            }).defined::<#marker>() #set_chunk #set_parallel
        }
    }
}
