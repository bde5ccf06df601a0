//! The sources of a [`Query`]: a table, a sea-orm query or raw SQL.

use super::{Query, Source, fields::ItemKind, models::decode_model};
use crate::{backend::is_null, shape::Shape};
use sea_orm::{
    EntityTrait, FromQueryResult, IdenStatic, Iterable, PrimaryKeyToColumn, QueryTrait, Select,
    SelectA, SelectB, SelectTwo,
};

/// Reads an entity's models in the order of its primary key.
pub fn table<E: EntityTrait>() -> Query<E::Model> {
    let mut rows = query(E::find());
    rows.plan.is_table = true;
    rows
}

/// Reads a sea-orm query, with any joins and conditions. To let it resume, give it a [key](Query::key).
pub fn query<S: Selects>(select: S) -> Query<S::Row> {
    select.into_reader()
}

/// Reads raw SQL with parameters such as `:day`: a `SELECT`, or on MySQL also a `CALL`.
///
/// To let it resume, give it a [key](Query::key).
pub fn sql<Row: FromQueryResult + 'static>(text: impl Into<String>) -> Query<Row> {
    let source = Source::Sql(text.into(), Vec::new());
    Query::new("query", source, Vec::new(), Box::new(|_, _| Ok(()))).rows_as()
}

impl<Row> Query<Row> {
    /// Reads each row as an entity's model. Unlike [`Query::rows_as`], this reads SQLite's text decimals.
    pub fn models<E: EntityTrait>(self) -> Query<E::Model> {
        let mut rows = self.map_rows(|row| decode_model::<E>(row, "", false));
        rows.plan.entities.push((Shape::of::<E>, ""));
        rows.plan.item_kind = ItemKind::Models;
        Query { decode: Box::new(|row, are_text| decode_model::<E>(row, "", are_text)), ..rows }
    }
}

/// A sea-orm query that [`query`] can read.
pub trait Selects {
    /// What a row becomes.
    type Row;

    #[doc(hidden)]
    fn into_reader(self) -> Query<Self::Row>;
}

impl<E: EntityTrait> Selects for Select<E> {
    type Row = E::Model;

    fn into_reader(self) -> Query<E::Model> {
        let source = Source::Select(Box::new(self.into_query()));
        Query::new(E::default().table_name(), source, Vec::new(), Box::new(|_, _| Ok(())))
            .models::<E>()
    }
}

/// The names of the result's columns start with `A_` and `B_`, as in `.key("A_id")`.
impl<E: EntityTrait, F: EntityTrait> Selects for SelectTwo<E, F> {
    type Row = (E::Model, Option<F::Model>);

    fn into_reader(self) -> Query<Self::Row> {
        let (first, second) = (SelectA.as_str(), SelectB.as_str());
        let key: Vec<_> = F::PrimaryKey::iter()
            .map(|key| format!("{second}{}", key.into_column().as_str()))
            .collect();
        let decode = move |row: &_, are_text| {
            // Check the key ourselves, since sea-orm would treat a related row that fails to decode as absent.
            let is_related = !key.iter().all(|column| is_null(row, column));
            let related = is_related.then(|| decode_model::<F>(row, second, are_text));
            Ok((decode_model::<E>(row, first, are_text)?, related.transpose()?))
        };
        let (source, entities) = (
            Source::Select(Box::new(self.into_query())),
            vec![(Shape::of::<E> as _, first), (Shape::of::<F> as _, second)],
        );
        Query::new(E::default().table_name(), source, entities, Box::new(decode))
    }
}
