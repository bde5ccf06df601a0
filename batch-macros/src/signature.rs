//! The arguments of a step or tasklet.

use crate::support::{
    Verbatim, batch, cfgs, inside, local, mistake, referent, take_attributes, type_name,
};
use darling::{FromMeta, error::Accumulator, util::Flag};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Block, FnArg, Ident, LitStr, Pat, PatType, Signature, Type, spanned::Spanned};

pub fn name_of(argument: &PatType) -> Option<&Ident> {
    if let Pat::Ident(pattern) = &*argument.pat { Some(&pattern.ident) } else { None }
}

/// Returns `T` if the type is `&T` and `T` is a handle that the engine provides, such as `Tx`.
pub fn handle(ty: &Type) -> Option<&Type> {
    referent(ty).filter(|lent| {
        matches!(
            type_name(lent).as_deref(),
            Some(
                "Tx" | "Lookup"
                    | "Reject"
                    | "Attempt"
                    | "WriteCount"
                    | "Progress"
                    | "StepRecord"
                    | "Execution"
                    | "Report"
            )
        )
    })
}

/// An expression that is true if any of these handles makes the function run inside the transaction.
pub fn in_transaction<'t>(handles: impl IntoIterator<Item = &'t Type>) -> TokenStream {
    let (batch, handles) = (batch(), handles.into_iter());
    quote!(false #(|| <#handles as #batch::Handle>::IN_TRANSACTION)*)
}

/// The options that `#[step]` and `#[tasklet]` share.
#[derive(Default, FromMeta)]
pub struct HeadOptions {
    start_limit: Option<Verbatim>,
    allow_start_if_complete: Flag,
    database: Option<Verbatim>,
    #[darling(multiple)]
    renamed_from: Vec<LitStr>,
}

impl HeadOptions {
    /// The step's earlier names. Each may be written as a function name (`load_trades`) or a step name (`load-trades`).
    pub fn former_names(&self) -> Vec<String> {
        self.renamed_from.iter().map(|name| name.value().replace('_', "-")).collect()
    }
}

/// A function's arguments, grouped by where their values come from.
#[derive(Default)]
pub struct Arguments {
    pub recorded: Vec<PatType>,
    resources: Vec<PatType>,
    pub handles: Vec<PatType>,
}

impl Arguments {
    /// Groups the arguments, and removes resources and handles from the signature, since the caller does not pass them.
    pub fn take_from(signature: &mut Signature, errors: &mut Accumulator) -> Self {
        let mut arguments = Self::default();
        for input in std::mem::take(&mut signature.inputs) {
            let FnArg::Typed(mut argument) = input else {
                errors.push(mistake(
                    &input,
                    "a step is a free function; pass what it needs as arguments",
                ));
                signature.inputs.push(input);
                continue;
            };
            take_attributes(&mut argument.attrs, "doc");
            if !take_attributes(&mut argument.attrs, "resource").is_empty() {
                arguments.resources.push(argument);
            } else if handle(&argument.ty)
                .and_then(type_name)
                .is_some_and(|name| matches!(&*name, "Tx" | "Lookup" | "WriteCount"))
            {
                arguments.handles.push(argument);
            } else {
                if name_of(&argument).is_none() {
                    errors.push(mistake(
                        &argument.pat,
                        "an argument is recorded under its name, so give it one",
                    ));
                }
                signature.inputs.push(FnArg::Typed(argument.clone()));
                arguments.recorded.push(argument);
            }
        }
        arguments
    }

    pub fn has(&self, name: &Ident) -> bool {
        self.recorded.iter().chain(&self.resources).any(|argument| name_of(argument) == Some(name))
    }

    /// Emits code that binds `head` to a `StepHead` with the step's name and recorded arguments.
    pub fn record(
        &self,
        step: &str,
        options: &HeadOptions,
        body: &Block,
        head: &Ident,
    ) -> TokenStream {
        let batch = batch();
        let recorded = self.recorded.iter().filter_map(|argument| {
            let (name, cfgs) = (name_of(argument)?, cfgs(&argument.attrs));
            let label = name.to_string();
            let value = quote_spanned!(argument.ty.span()=> &#name);
            Some(quote!(#cfgs let #head = #head.argument(#label, #value);))
        });
        let (limit, database) = (options.start_limit.iter(), options.database.iter());
        let restarts = options
            .allow_start_if_complete
            .is_present()
            .then(|| quote!(.allow_start_if_complete()));
        let code: String = quote!(#body).to_string().split_whitespace().collect();
        let (code, former) = (
            format!("{:016x}", twox_hash::XxHash3_128::oneshot(code.as_bytes()) as u64),
            options.former_names(),
        );
        quote!(let #head = #batch::StepHead::new(#step) .code(#code) #(.renamed_from(#former))* #(.start_limit(#limit))* #(.database(#database))* #restarts; #(#recorded)*)
    }

    /// Binds each `#[resource]` argument: `&T`, `Arc<T>`, or a clone of a `T`.
    pub fn fetch_resources(&self, resources: &Ident) -> TokenStream {
        let statements = self.resources.iter().map(|PatType { attrs, pat, ty, .. }| {
            let shared = local("shared");
            let (provided, value) = match (referent(ty), inside(ty, "Arc")) {
                (Some(provided), _) => (provided, quote!(&*#shared)),
                (None, Some(provided)) => (provided, quote!(#shared)),
                (None, None) => (&**ty, quote_spanned!(ty.span()=> <#ty as ::core::clone::Clone>::clone(&#shared))),
            };
            let cfgs = cfgs(attrs);
            quote!(#cfgs let #shared = #resources.get::<#provided>()?; #(#attrs)* let #pat: #ty = #value;)
        });
        statements.collect()
    }
}
