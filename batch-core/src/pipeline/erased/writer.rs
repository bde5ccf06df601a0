//! A writer behind `dyn`.

use super::{Check, Erased, Items, Map, typed, typed_mut};
use crate::{
    fault::{BoxError, IntoError},
    pipeline::{Context, Reach, Returning, Reversible, Writer},
    store::Position,
};
use async_trait::async_trait;
use std::ops::Range;

#[async_trait(?Send)]
pub trait DynWriter: Send {
    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError>;
    /// An error is returned with the index of the item that the writer suspects.
    async fn write(
        &mut self,
        input: &dyn Items,
        range: Range<usize>,
        output: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), (BoxError, Option<usize>)>;
    fn overwrites(&self) -> bool;
    fn reach(&self) -> Reach;
    fn target(&self) -> Option<String>;
    fn dropped(&self) -> &[usize];
    fn participant(&mut self) -> Box<dyn Reversible + '_>;
}

#[async_trait(?Send)]
impl<I: 'static, W: Writer<I, Error: IntoError<Kind>>, Kind: 'static, C: Call<I, W>> DynWriter
    for Erased<W, (I, Kind, C)>
{
    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        self.0.open(from, context).await
    }

    async fn write(
        &mut self,
        input: &dyn Items,
        range: Range<usize>,
        output: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), (BoxError, Option<usize>)> {
        C::write(&mut self.0, &typed(input)[range], output, context).await.map_err(|error| {
            let suspect = self.0.suspect(&error);
            (error.into_error(), suspect)
        })
    }

    fn overwrites(&self) -> bool {
        self.0.overwrites()
    }

    fn reach(&self) -> Reach {
        self.0.reach()
    }

    fn target(&self) -> Option<String> {
        self.0.target()
    }

    fn dropped(&self) -> &[usize] {
        self.0.dropped()
    }

    fn participant(&mut self) -> Box<dyn Reversible + '_> {
        self.0.participant()
    }
}

/// How a writer is called: for its effect alone, or for its output too.
pub trait Call<I, W: Writer<I>>: 'static {
    async fn write(
        writer: &mut W,
        items: &[I],
        output: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), W::Error>;
}

impl<I, W: Writer<I>> Call<I, W> for Check {
    async fn write(
        writer: &mut W,
        items: &[I],
        _: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), W::Error> {
        writer.write(items, context).await
    }
}

impl<I, W: Returning<I>> Call<I, W> for Map {
    async fn write(
        writer: &mut W,
        items: &[I],
        output: &mut dyn Items,
        context: &Context<'_>,
    ) -> Result<(), W::Error> {
        let returned = writer.write_returning(items, context).await?;
        assert_eq!(
            returned.len(),
            items.len(),
            "`write_returning` must return an output for each item"
        );
        typed_mut(output).extend(returned);
        Ok(())
    }
}
