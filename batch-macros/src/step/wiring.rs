//! Turns a step's options into calls on its `Plan`, and into the checks that need types.

use super::options::{Options, all};
use crate::{
    rules::{Class, check_exception, policy},
    signature::Arguments,
    support::{batch, batch_at, local_at, report, search},
};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Ident, spanned::Spanned};

#[derive(Default)]
pub struct Wiring {
    /// Code that evaluates the user's expressions before the step's body can move an argument.
    pub values: TokenStream,
    pub checks: TokenStream,
    pub calls: TokenStream,
    pub listeners: Vec<Ident>,
}

impl Wiring {
    pub fn new(options: &Options, arguments: &Arguments, stages: &Ident) -> Self {
        let mut wiring = Self::default();
        wiring.skips(options, stages);
        wiring.retries(options, stages);
        for class in all(&options.no_rollback) {
            let (ty, value) = (class.ty(), class.value());
            wiring.checks.extend(class.check(
                "for_no_rollback",
                &search(&quote!(#stages.item_writer_raises::<#ty>())),
                &["SurvivesWithoutRollback", "RaisedByAnItemWriter"],
            ));
            wiring.calls.extend(quote!(.no_rollback(#value)));
        }
        wiring.listeners(options, arguments, stages);
        wiring.calls.extend(options.redact.is_present().then(|| quote!(.redact())));
        wiring
    }

    fn skips(&mut self, options: &Options, stages: &Ident) {
        for rule in &options.skip {
            let value = self.bind(rule.value(), Span::call_site());
            self.calls.extend(quote!(.skip(#value)));
        }
        self.checks.extend(options.skipped().map(|class| {
            class.check("for_skip", &raises(stages, class), &["BlamesAnItem", "RaisedByAStage"])
        }));
        for class in all(&options.no_skip) {
            let value = class.value();
            self.checks.extend(check_exception(class, options.skipped(), &raises(stages, class)));
            self.calls.extend(quote!(.no_skip(#value)));
        }
        if let Some(expression) = &options.skip_policy {
            let value = self.bind(policy(&expression.0), expression.span());
            self.calls.extend(quote!(.skip_policy(#value)));
        }
    }

    fn retries(&mut self, options: &Options, stages: &Ident) {
        for rule in &options.retry {
            let mut value = self.bind(rule.value(), Span::call_site()).into_token_stream();
            if let Some(recover) = &rule.options.recover {
                let (batch, at) = (batch_at(recover.span()), recover.span());
                let function = self.bind(recover, at);
                let known = self.bind(quote_spanned!(at=> #batch::Recover::checked(#function)), at);
                self.checks.extend(report(
                    &search(&quote!(#stages.recovers(&#known))),
                    &["OutputOfAStage", "RaisedByAStage"],
                    at,
                ));
                value = quote!(#known.add_to(#value));
            }
            self.calls.extend(quote!(.retry(#value)));
        }
        self.checks.extend(options.retried().map(|class| {
            class.check("for_retry", &raises(stages, class), &["MayPassLater", "RaisedByAStage"])
        }));
        for class in all(&options.no_retry) {
            let value = class.value();
            self.checks.extend(check_exception(class, options.retried(), &raises(stages, class)));
            self.calls.extend(quote!(.no_retry(#value)));
        }
        if let Some(expression) = &options.retry_policy {
            let value = self.bind(policy(&expression.0), expression.span());
            self.calls.extend(quote!(.retry_policy(#value)));
        }
    }

    fn listeners(&mut self, options: &Options, arguments: &Arguments, stages: &Ident) {
        let can_skip = !options.skip.is_empty() || options.skip_policy.is_some();
        let skips = Ident::new(if can_skip { "SKIPS" } else { "NEVER_SKIPS" }, Span::call_site());
        for listener in all(&options.listener) {
            let (batch, at) = (batch(), listener.span());
            let value = crate::listener::value(listener, |name| arguments.has(name));
            let value = self.bind(value, at);
            let batch_here = batch_at(at);
            let known = self.bind(quote_spanned!(at=> #batch_here::Listener::checked(#value)), at);
            self.checks.extend(report(
                &search(&quote!(#stages.suits(&#known, #batch::check::#skips))),
                &["StepThatSkips", "InputOfAStage", "RaisedInItsPhase", "RaisedByAStage"],
                at,
            ));
            self.listeners.push(known);
        }
    }

    /// Binds `value` to a new variable, whose errors are reported at `at`.
    fn bind(&mut self, value: impl ToTokens, at: Span) -> Ident {
        let number = self.values.clone().into_iter().count();
        let name = local_at(&format!("option{number}"), at);
        self.values.extend(quote!(let #name = #value;));
        name
    }
}

fn raises(stages: &Ident, class: &Class) -> TokenStream {
    let ty = class.ty();
    search(&quote!(#stages.raises::<#ty>()))
}
