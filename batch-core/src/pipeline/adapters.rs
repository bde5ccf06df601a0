//! Changes what a writer is given: `map`, `when` and `only`.

use super::{
    Capabilities, Context, Destination, IntoWriter, Reach, Reversible, Writer,
    erased::{Role, Route, Stage, typed},
};
use crate::{
    fault::{BoxError, Refusal},
    store::Position,
};
use std::{convert::Infallible, marker::PhantomData};

/// The methods of every writer. `Style` is always inferred.
pub trait WriterExt<I: 'static, Style>: IntoWriter<I, Style> + Sized {
    /// Lets a [`Writer`] take other items, by converting each.
    fn map<Other, F: Fn(&Other) -> I>(self, convert: F) -> Mapped<Self, F, Other>
    where
        Self: Writer<I>,
    {
        Mapped { writer: self, convert, item: PhantomData }
    }

    /// Writes only if `is_on`. Otherwise the writer touches nothing, and its items still count as written.
    fn when(self, is_on: bool) -> Adapted<Self, I, Style> {
        Adapted { writer: self, is_on, route: None, types: PhantomData }
    }

    /// Writes only the items for which `takes` returns true. A record that no writer takes counts as filtered.
    fn only(self, takes: impl Fn(&I) -> bool + Send + 'static) -> Adapted<Self, I, Style> {
        let route: Route = Box::new(move |items, entries| {
            let items = typed::<I>(items);
            entries.retain(|entry| takes(&items[entry.item]));
        });
        Adapted { route: Some(route), ..self.when(true) }
    }
}

impl<W: IntoWriter<I, Style>, I: 'static, Style> WriterExt<I, Style> for W {}

/// What [`WriterExt::when`] and [`WriterExt::only`] return.
#[must_use]
pub struct Adapted<W, I, Style> {
    writer: W,
    is_on: bool,
    route: Option<Route>,
    types: PhantomData<fn() -> (I, Style)>,
}

#[diagnostic::do_not_recommend]
impl<W: IntoWriter<I, Style>, I: 'static, Style> IntoWriter<I, (Style,)> for Adapted<W, I, Style> {
    type Added<Earlier> = W::Added<Earlier>;

    fn into_stage(self) -> Stage {
        let mut stage = self.writer.into_stage();
        if !self.is_on {
            stage = Stage {
                routes: stage.routes,
                role: Role::Writer(Capabilities::INERT),
                ..Stage::of_slices::<I, _, _, Infallible>(SwitchedOff)
            };
        }
        stage.routes.extend(self.route);
        stage
    }
}

struct SwitchedOff;

impl<I> Writer<I> for SwitchedOff {
    type Error = Infallible;
    const DESTINATION: Destination = Destination::External;

    async fn open(&mut self, from: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        match from.filter(|from| **from != Position::default()) {
            Some(_) => {
                Err(Refusal("a writer that has begun its output is now switched off".to_owned())
                    .into())
            }
            None => Ok(()),
        }
    }

    async fn write(&mut self, _: &[I], _: &Context<'_>) -> Result<(), Infallible> {
        Ok(())
    }
}

/// What [`WriterExt::map`] returns.
#[must_use]
pub struct Mapped<W, F, I> {
    writer: W,
    convert: F,
    item: PhantomData<fn(&I)>,
}

impl<I: 'static, O: 'static, W: Writer<O>, F: Fn(&I) -> O + Send + 'static> Writer<I>
    for Mapped<W, F, I>
{
    type Error = W::Error;
    const DESTINATION: Destination = W::DESTINATION;

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        self.writer.open(from, context).await
    }

    async fn write(&mut self, items: &[I], context: &Context<'_>) -> Result<(), W::Error> {
        let converted: Vec<O> = items.iter().map(&self.convert).collect();
        self.writer.write(&converted, context).await
    }

    fn suspect(&self, error: &W::Error) -> Option<usize> {
        self.writer.suspect(error)
    }

    fn overwrites(&self) -> bool {
        self.writer.overwrites()
    }

    fn reach(&self) -> Reach {
        self.writer.reach()
    }

    fn target(&self) -> Option<String> {
        self.writer.target()
    }

    fn dropped(&self) -> &[usize] {
        self.writer.dropped()
    }

    fn participant(&mut self) -> Box<dyn Reversible + '_> {
        self.writer.participant()
    }
}
