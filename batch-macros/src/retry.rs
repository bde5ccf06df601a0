//! `#[retry]`.

use crate::{
    rules::{
        Class, RetryOptions, RetryRule, check_exception, classes_and_options, policy,
        reject_repeats,
    },
    signature::name_of,
    support::{
        List, Verbatim, WithoutImpl, arguments_of, batch, batch_at, function, local, local_at,
        mistake, search, take_attributes,
    },
};
use darling::{FromMeta, error::Accumulator};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{FnArg, Item, ItemFn, ReturnType, Signature, Type, spanned::Spanned};

#[derive(FromMeta)]
struct Options {
    #[darling(flatten)]
    rule: RetryOptions,
    no_retry: Option<List<Class>>,
    retry_policy: Option<Verbatim>,
    key: Option<Verbatim>,
    cache: Option<Verbatim>,
    recoverable: Option<List<Class>>,
}

/// All of a function's `#[retry]` attributes together. Each attribute may add a rule.
#[derive(Default)]
struct Retry {
    rules: Vec<RetryRule>,
    exceptions: Vec<Class>,
    recoverable: Vec<Class>,
    policy: Option<Verbatim>,
    recover: Option<Verbatim>,
    key: Option<Verbatim>,
    cache: Option<Verbatim>,
}

pub fn expand(options: TokenStream, item: Item, errors: &mut Accumulator) -> TokenStream {
    let mut function = match function(item, "retry", errors) {
        Ok(function) => function,
        Err(other) => return other,
    };
    let further = take_attributes(&mut function.attrs, "retry");
    let retry = Retry::parse(std::iter::once(options).chain(further.iter().map(arguments_of)));
    let body = retry.and_then(|retry| retry.validated()?.around(&function));
    let ItemFn { attrs, vis, sig, .. } = &function;
    errors
        .handle(body)
        .map_or_else(|| function.to_token_stream(), |body| quote!(#(#attrs)* #vis #sig { #body }))
}

impl Retry {
    fn parse(attributes: impl Iterator<Item = TokenStream>) -> darling::Result<Self> {
        let mut retry = Self::default();
        for tokens in attributes {
            let (classes, mut options) = classes_and_options::<Options>(tokens)?;
            for (once, given) in [
                (&mut retry.policy, options.retry_policy),
                (&mut retry.recover, options.rule.recover.take()),
                (&mut retry.key, options.key),
                (&mut retry.cache, options.cache),
            ] {
                if let Some(repeated) = given.and_then(|given| once.replace(given)) {
                    return Err(mistake(
                        &repeated,
                        "this holds for all of the function's rules; give it once",
                    ));
                }
            }
            retry.exceptions.extend(options.no_retry.into_iter().flat_map(|list| list.0));
            retry.recoverable.extend(options.recoverable.into_iter().flat_map(|list| list.0));
            retry.rules.extend(
                Some(RetryRule { classes, options: options.rule }).filter(RetryRule::is_given),
            );
        }
        Ok(retry)
    }

    fn classes(&self) -> impl Iterator<Item = &Class> {
        self.rules.iter().flat_map(|rule| &rule.classes)
    }

    fn validated(self) -> darling::Result<Self> {
        let mut errors = darling::Error::accumulator();
        reject_repeats(self.classes().chain(&self.exceptions), "retry", &mut errors);
        match &self.policy {
            Some(policy) if !self.rules.is_empty() || !self.exceptions.is_empty() => {
                errors.push(mistake(policy, "a policy decides in place of rules; remove it, or remove the classes, `limit` and `backoff`"));
            }
            None if self.rules.is_empty()
                || self.rules.iter().any(|rule| rule.classes.is_empty()) =>
            {
                errors.push(
                    syn::Error::new(
                        Span::call_site(),
                        "name the errors to retry, as in `#[retry(Timeout, limit = 3)]`",
                    )
                    .into(),
                );
            }
            _ => {}
        }
        let stateful_only = self
            .cache
            .iter()
            .map(ToTokens::to_token_stream)
            .chain(self.recoverable.iter().map(ToTokens::to_token_stream));
        if let Some(option) = stateful_only.into_iter().next().filter(|_| self.key.is_none()) {
            errors.push(mistake(&option, "this is for retries across deliveries; add `key = ..` to say what identifies the item"));
        }
        errors.finish_with(self)
    }

    /// Builds the function's new body, which runs the original body in a retry loop.
    fn around(&self, function: &ItemFn) -> darling::Result<TokenStream> {
        let (ItemFn { sig, block, .. }, batch) = (function, batch());
        let (inferred, _) = WithoutImpl::apply(&sig.output, syn::parse_quote!(_));
        let (ReturnType::Type(_, output), _) =
            &WithoutImpl::apply(&sig.output, syn::parse_quote!(()))
        else {
            return Err(mistake(&sig.ident, "a function that is retried returns a `Result`"));
        };
        let [retry, key, attempts, body, attempted, result] =
            ["retry", "key", "attempts", "body", "attempted", "result"].map(local);
        let spent =
            local_at("spent", self.key.as_ref().map_or_else(Span::call_site, Spanned::span));
        let (asyncness, wait) = (sig.asyncness, sig.asyncness.map(|_| quote!(.await)));
        let pause = if asyncness.is_some() { quote!(pause.await) } else { quote!(pause_blocking) };
        let bind_key = self
            .key
            .as_ref()
            .map(|value| quote!(let #key = ::std::string::ToString::to_string(&(#value));));
        let pass_key = self.key.as_ref().map(|_| quote!(&#key));
        let when_spent = match &self.recover {
            Some(recover) => {
                let arguments = forwarded(sig)?;
                let forget = self.key.as_ref().map(|_| quote!(.inspect(|_| #retry.forget(&#key))));
                let call = quote_spanned!(recover.span()=> #recover(#(#arguments,)* &#spent));
                quote!(#call #wait #forget)
            }
            None => {
                let at = spent.span();
                let batch = batch_at(at);
                let converted = match self.key {
                    Some(_) => {
                        quote_spanned!(at=> #batch::check::MayBeExhausted::exhausted(#spent))
                    }
                    None => quote!(#spent),
                };
                quote!(::core::result::Result::Err(#converted))
            }
        };
        let (checks, value) = (self.checks(output), self.value());
        Ok(quote! {
            #checks
            let #retry = #value;
            #bind_key
            let mut #attempts = #retry.attempts(#pass_key);
            let #attempted = #batch::__attempt!(#attempts, {
                #[allow(unused_mut)]
                let mut #body = #asyncness || #inferred #block;
                #body()#wait
            }, #pause);
            match #attempted {
                #batch::Attempted::Finished(#result) => #result,
                #batch::Attempted::Exhausted(#spent) => #when_spent,
            }
        })
    }

    fn checks(&self, output: &Type) -> TokenStream {
        let batch = batch();
        let returns = |class: &Class| {
            let ty = class.ty();
            search(&quote!(#batch::check::returns::<#output, #ty>()))
        };
        let rules = self.classes().map(|class| {
            class.check("for_retry", &returns(class), &["MayPassLater", "RaisedByTheFunction"])
        });
        let exceptions = self
            .exceptions
            .iter()
            .map(|class| check_exception(class, self.classes(), &returns(class)));
        let recoverable = self
            .recoverable
            .iter()
            .map(|class| class.check("for_exception", &returns(class), &["RaisedByTheFunction"]));
        rules.chain(exceptions).chain(recoverable).collect()
    }

    fn value(&self) -> TokenStream {
        let (batch, rules) = (batch(), self.rules.iter().map(RetryRule::value));
        let (exceptions, recoverable) =
            (self.exceptions.iter().map(Class::value), self.recoverable.iter().map(Class::value));
        let policy = self.policy.iter().map(|expression| policy(&expression.0));
        let stateful = self.key.as_ref().map(|_| {
            let own_cache = quote!({
                static CACHE: #batch::MemoryRetryCache = #batch::MemoryRetryCache::new(#batch::MemoryRetryCache::DEFAULT_CAPACITY);
                &CACHE
            });
            let cache = self.cache.as_ref().map_or(own_cache, |cache| quote!(&(#cache)));
            quote!(.stateful(#cache) #(.recoverable(#recoverable))*)
        });
        quote!(#batch::Retry::new() #(.rule(#rules))* #(.no_retry(#exceptions))* #(.policy(#policy))* #stateful)
    }
}

/// The function's own arguments, which `recover` gets too.
fn forwarded(signature: &Signature) -> darling::Result<Vec<TokenStream>> {
    let forward = |input: &FnArg| match input {
        FnArg::Receiver(receiver) => Ok(receiver.self_token.to_token_stream()),
        FnArg::Typed(argument) => {
            (name_of(argument).map(ToTokens::to_token_stream)).ok_or_else(|| {
                mistake(&argument.pat, "`recover` gets this argument too, so give it a name")
            })
        }
    };
    signature.inputs.iter().map(forward).collect()
}
