//! Inserts, and reads back each row as it was stored.

use super::{Cells, TableWriter, change::Kind, not_opened};
use crate::{
    Tx,
    error::fatal,
    items::Items,
    read::models::{decode_model, exact_decimals},
    shape::Shape,
    tx::in_transaction,
};
use batch_core::{Context, Returning};
use sea_orm::{DbErr, EntityTrait, IntoActiveModel, QueryResult, Values};

const ROWS_PER_STATEMENT: usize = 256;

impl<E: EntityTrait, I> Returning<I> for TableWriter<E>
where
    I: IntoActiveModel<E::ActiveModel> + Clone + Send + 'static,
{
    /// The item, and its row with every generated value.
    type Output = (I, E::Model);

    async fn write_returning(
        &mut self,
        items: &[I],
        context: &Context<'_>,
    ) -> Result<Vec<Self::Output>, DbErr> {
        let tx = context.transaction::<Tx>().ok_or_else(not_opened)?;
        if self.change.kind != Kind::Insert {
            return Err(fatal("only `insert` returns rows"));
        }
        let rows = self
            .with_values(items, async |writer, cells| writer.insert_returning(tx, cells).await)
            .await?;
        if rows.len() != items.len() {
            return Err(fatal(
                "a rule or trigger has kept a row out of the table, so there is none to return",
            ));
        }
        let are_text = tx.session.dialect().decimals_are_text;
        items
            .iter()
            .zip(rows)
            .map(|(item, row)| Ok((item.clone(), decode_model::<E>(&row, "", are_text)?)))
            .collect()
    }
}

impl<E: EntityTrait> TableWriter<E> {
    async fn insert_returning(&self, tx: &Tx, cells: Cells<'_>) -> Result<Vec<QueryResult>, DbErr> {
        let (dialect, mut stored) = (tx.session.dialect(), Vec::new());
        let shape = Shape::of::<E>(dialect);
        let columns = shape.columns.iter().map(|column| {
            let name = dialect.quoted(column.name);
            format!("{} AS {name}", column.select(&name))
        });
        let columns = columns.collect::<Vec<_>>().join(", ")
            + &exact_decimals(&shape.decimals(""), "", dialect);
        let tail =
            if dialect.has_returning { format!(" RETURNING {columns}") } else { String::new() };
        let mut start = 0;
        while start < cells.count {
            let (run, is_set) = self.run_from(self.table()?, cells, start);
            let (target, bound) = self.change.target(self.table()?, &is_set, &tail, dialect)?;
            let value =
                |row: usize, column: usize| cells.fitted(row, bound[column], &target.fits[column]);
            let most = if dialect.has_returning && !self.sender.goes_singly {
                ROWS_PER_STATEMENT
            } else {
                1
            };
            start = run.end;
            for batch in target.statement.batches(run, most, dialect) {
                if dialect.has_returning {
                    let values = target
                        .statement
                        .values(Items { count: cells.count, value: &value }, batch.clone())?;
                    stored.extend(in_transaction!(
                        tx,
                        query(target.statement.sql(batch.len(), dialect).to_string(), values)
                    )?);
                } else {
                    in_transaction!(
                        tx,
                        write(
                            &target,
                            Items { count: 1, value: &|_, column| value(batch.start, column) }
                        )
                    )?;
                    let (matching, key) = self.key_of_last(cells, batch.start, tx)?;
                    let select =
                        format!("SELECT {columns} FROM {} WHERE {matching}", shape.quoted_name);
                    stored.extend(in_transaction!(tx, query(select, key))?);
                }
            }
        }
        Ok(stored)
    }

    /// The condition that finds the row just inserted. A key column that the item did not set is taken to hold the last
    /// generated key.
    fn key_of_last(
        &self,
        cells: Cells<'_>,
        row: usize,
        tx: &Tx,
    ) -> Result<(String, Values), DbErr> {
        let (dialect, mut matching, mut values) = (tx.session.dialect(), Vec::new(), Vec::new());
        let columns = self.table()?.columns.iter().enumerate();
        for (index, column) in columns.filter(|(_, column)| self.change.keys.contains(&column.name))
        {
            let given =
                (cells.get)(row, index).map(|value| column.fit.apply(value, row)).transpose()?;
            let value = if given.is_some() { "?" } else { dialect.last_id };
            matching.push(format!("{} = {value}", dialect.quoted(column.name)));
            values.extend(given);
        }
        Ok((matching.join(" AND "), Values(values)))
    }
}
