//! `#[job]`.

use crate::{
    signature::name_of,
    support::{
        List, Verbatim, arguments_of, batch, batch_at, cfgs, doc_text, function, inside, kebab,
        literal, local, mistake, optional, parse_options, referent, take_attributes, type_name,
    },
};
use darling::{FromMeta, error::Accumulator, util::Flag};
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Expr, FnArg, Ident, Item, Lit, LitStr, PatType, Signature, Type, spanned::Spanned};

/// The command line's global flags, whose names a job's parameter may not use.
const GLOBAL_FLAGS: [&str; 16] = [
    "database-url",
    "repository-url",
    "table-prefix",
    "auto-migrate",
    "partitions-on",
    "pool-size",
    "pool-min-idle",
    "pool-timeout",
    "log-format",
    "log-level",
    "push-gateway",
    "reason",
    "json",
    "set",
    "again",
    "help",
];

#[derive(Default, FromMeta)]
struct Options {
    name: Option<LitStr>,
    restartable: Option<bool>,
    repeatable: Flag,
    exclusive: Flag,
    schedule: Option<LitStr>,
    zone: Option<LitStr>,
    listener: Option<List<Expr>>,
}

#[derive(Default, FromMeta)]
struct ParameterOptions {
    default: Option<Verbatim>,
    identity: Option<bool>,
    rehearsal: Flag,
    validate: Option<Verbatim>,
}

pub fn expand(options: TokenStream, item: Item, errors: &mut Accumulator) -> TokenStream {
    let mut function = match function(item, "job", errors) {
        Ok(function) => function,
        Err(other) => return other,
    };
    let options: Options = parse_options(options, errors);
    let mut own_errors = darling::Error::accumulator();
    validate(&function.sig, &options, &mut own_errors);
    let inputs =
        function.sig.inputs.iter_mut().enumerate().filter_map(|(index, input)| match input {
            FnArg::Typed(argument) if index > 0 || !is_job(&argument.ty) => {
                Parameter::take_from(index, argument, &mut own_errors)
            }
            _ => None,
        });
    let parameters: Vec<_> = inputs.collect();
    if errors.handle(own_errors.finish()).is_none() {
        return quote!(#function);
    }

    let (batch, ident, about) = (batch(), &function.sig.ident, doc_text(&function.attrs));
    let name = options.name.map_or_else(|| kebab(ident), |name| name.value());
    let (restartable, repeatable, exclusive) = (
        options.restartable.unwrap_or(true),
        options.repeatable.is_present(),
        options.exclusive.is_present(),
    );
    let [schedule, zone] = [&options.schedule, &options.zone].map(|text| optional(text.as_ref()));
    let (job, arguments) = (local("job"), local("arguments"));
    let codecs = parameters.iter().map(Parameter::codec);
    let definitions = parameters.iter().map(Parameter::definition);
    let values = parameters.iter().map(|parameter| parameter.value(&arguments));
    let names = parameters.iter().map(|Parameter { cfgs, name, .. }| quote!(#cfgs #name));
    let listeners = options.listener.iter().flat_map(|list| &list.0);
    let listeners = listeners.map(|value| {
        crate::listener::value(value, |name| {
            parameters.iter().any(|parameter| parameter.name == *name)
        })
    });
    // The function is bound to a local first, because an argument with the function's name would shadow it.
    let (function_name, result) = (local("function"), local("result"));
    let returned =
        quote_spanned!(function.sig.output.span()=> #function_name(#job, #(#names),*).await);
    quote! {
        #function
        const _: () = {
            #(#codecs)*
            #batch::inventory::submit!(#batch::JobDefinition {
                name: #name,
                about: #about,
                restartable: #restartable,
                repeatable: #repeatable,
                exclusive: #exclusive,
                schedule: #schedule,
                zone: #zone,
                parameters: &[#(#definitions),*],
                body: |#job, #arguments| ::std::boxed::Box::pin(async move {
                    let #function_name = #ident;
                    #(#values)*

                    #(#job.listen(#listeners).await?;)*
                    let #result: #batch::JobResult = #returned;
                    #result
                }),
            });
        };
    }
}

fn is_job(ty: &Type) -> bool {
    referent(ty).and_then(type_name).is_some_and(|name| name == "Job")
}

fn validate(signature: &Signature, options: &Options, errors: &mut Accumulator) {
    if signature.asyncness.is_none() {
        errors.push(mistake(&signature.fn_token, "a job awaits its steps, so write `async fn`"));
    }
    if !matches!(signature.inputs.first(), Some(FnArg::Typed(first)) if is_job(&first.ty)) {
        errors.push(mistake(&signature.ident, "a job's first argument is `job: &Job`"));
    }
    if let Some(generic) = signature.generics.type_params().next() {
        errors.push(mistake(
            generic,
            "a job is launched by its name, so it cannot be generic; its steps can",
        ));
    }
    if let syn::ReturnType::Default = signature.output {
        errors.push(mistake(&signature.ident, "a job returns `JobResult`"));
    }
    match (&options.schedule, &options.zone) {
        (Some(schedule), _) => {
            _ = errors
                .handle(batch_cron::parse(&schedule.value()).map_err(|why| mistake(schedule, why)))
        }
        (None, Some(zone)) => {
            errors.push(mistake(zone, "a zone is that of a `schedule`; add one, or remove this"))
        }
        (None, None) => {}
    }
    let is_typable = |name: &str| {
        !name.is_empty() && !name.starts_with('-') && !name.contains(char::is_whitespace)
    };
    if let Some(name) = options.name.as_ref().filter(|name| !is_typable(&name.value())) {
        errors.push(mistake(
            name,
            "the name is typed on the command line; write one word, such as \"import-trades\"",
        ));
    }
}

struct Parameter {
    name: Ident,
    flag: String,
    help: String,
    arity: &'static str,
    /// The type of a single value: `T` for `Option<T>` or `Vec<T>`.
    ty: Type,
    codec: Ident,
    cfgs: TokenStream,
    options: ParameterOptions,
}

impl Parameter {
    fn take_from(index: usize, argument: &mut PatType, errors: &mut Accumulator) -> Option<Self> {
        let help = doc_text(&take_attributes(&mut argument.attrs, "doc"));
        let options = take_attributes(&mut argument.attrs, "param")
            .iter()
            .map(arguments_of)
            .collect::<Vec<_>>();
        let options: ParameterOptions = parse_options(quote!(#(#options),*), errors);
        let unnamed =
            || mistake(&argument.pat, "a job's argument becomes a flag, so give it a name");
        let name = errors.handle(name_of(argument).ok_or_else(unnamed))?;
        let flag = kebab(name);
        if GLOBAL_FLAGS.contains(&&*flag) {
            errors.push(mistake(name, format!("`--{flag}` is one of the command line's own flags; give this argument another name")));
        }
        if referent(&argument.ty).is_some() {
            errors.push(mistake(
                &argument.ty,
                "a job owns its arguments; write `PathBuf` for `&Path`, and `String` for `&str`",
            ));
        }
        let (arity, ty) = match (inside(&argument.ty, "Option"), inside(&argument.ty, "Vec")) {
            (Some(ty), _) => ("Optional", ty),
            (_, Some(ty)) => ("Many", ty),
            _ if type_name(&argument.ty).is_some_and(|name| name == "bool") => {
                ("Flag", &*argument.ty)
            }
            _ => ("One", &*argument.ty),
        };
        let (codec, cfgs) = (format_ident!("BATCH_CODEC_{index}"), cfgs(&argument.attrs));
        if options.rehearsal.is_present() && arity != "Flag" {
            errors.push(mistake(
                &argument.ty,
                "a rehearsal is switched on by a flag, so make this a `bool`",
            ));
        }
        Some(Self { name: name.clone(), flag, help, arity, ty: ty.clone(), codec, cfgs, options })
    }

    fn codec(&self) -> TokenStream {
        let (Self { ty, codec, cfgs, .. }, batch) = (self, batch_at(self.ty.span()));
        quote!(#cfgs const #codec: #batch::Codec<#ty> = <#ty as #batch::ParameterType>::CODEC;)
    }

    fn definition(&self) -> TokenStream {
        let (Self { flag, help, codec, cfgs, options, .. }, batch) = (self, batch());
        let (arity, identifying) =
            (Ident::new(self.arity, Span::call_site()), options.identity.unwrap_or(true));
        let default = options.default.as_ref().map(|Verbatim(default)| match literal(default) {
            Some(Lit::Str(text)) => quote!(|| (#codec.parse)(#text)),
            _ => quote!(|| (#codec.store)(&(#default))),
        });
        let (stored, rehearsal) = (local("stored"), options.rehearsal.is_present());
        let validate = options.validate.as_ref().map(|validate| {
            quote!(|#stored| (#validate)(&(#codec.restore)(#stored)?).map_err(|why| ::std::string::ToString::to_string(&why)))
        });
        let [default, validate] = [default, validate].map(optional);
        quote!(#cfgs #batch::ParameterDefinition {
            name: #flag,
            help: #help,
            arity: #batch::Arity::#arity,
            identifying: #identifying,
            rehearsal: #rehearsal,
            default: #default,
            validate: #validate,
            type_name: #codec.type_name,
            parse: #codec.parse,
        })
    }

    fn value(&self, arguments: &Ident) -> TokenStream {
        let Self { name, flag, codec, cfgs, .. } = self;
        let method = format_ident!(
            "{}",
            if self.arity == "Flag" { "one".to_owned() } else { self.arity.to_lowercase() }
        );
        quote!(#cfgs let #name = #arguments.#method(#flag, &#codec)?;)
    }
}
