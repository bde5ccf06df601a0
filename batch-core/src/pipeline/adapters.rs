//! Changes what a writer is given: `map`, `when` and `only`.

use super::{
    Context, Destination, IntoWriter, Reach, Writer,
    erased::{Route, Stage, typed},
};
use crate::{BoxError, Position, StepOutcome, fault::Refusal, store::DataFile};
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

    /// Writes only if `is_on`. If not, it touches nothing, and its items still count as written.
    fn when(self, is_on: bool) -> Adapted<Self, I, Style> {
        Adapted { writer: self, is_on, route: None, types: PhantomData }
    }

    /// Writes only the items that it `takes`. A record that no writer takes counts as filtered.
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
            stage =
                Stage { routes: stage.routes, ..Stage::of_slices::<I, _, _, Infallible>(Nowhere) };
        }
        stage.routes.extend(self.route);
        stage
    }
}

struct Nowhere;

impl<I> Writer<I> for Nowhere {
    type Error = Infallible;
    const DESTINATION: Destination = Destination::File;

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

impl<I: 'static, O, W: Writer<O>, F: Fn(&I) -> O + Send + 'static> Writer<I> for Mapped<W, F, I> {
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

    fn files(&self) -> Result<Vec<DataFile>, BoxError> {
        self.writer.files()
    }

    fn mark(&self) -> u64 {
        self.writer.mark()
    }

    fn rewind(&mut self, mark: u64) -> Result<(), BoxError> {
        self.writer.rewind(mark)
    }

    fn flush(&mut self) -> Result<Position, BoxError> {
        self.writer.flush()
    }

    fn sync(&mut self) -> Result<(), BoxError> {
        self.writer.sync()
    }

    async fn commit(&mut self, records: u64, input: Option<&Position>) -> Result<(), BoxError> {
        self.writer.commit(records, input).await
    }

    fn seal(&mut self, outcome: &StepOutcome) -> Result<(), BoxError> {
        self.writer.seal(outcome)
    }

    fn publish(&mut self) -> Result<(), BoxError> {
        self.writer.publish()
    }
}
