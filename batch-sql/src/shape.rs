//! An entity's table: as the code declares it, as the database has it, and the two matched.

use crate::{
    backend::{Dialect, Rows},
    error::fatal,
    session::Session,
};
use sea_orm::{
    ColumnTrait, DbBackend, DbErr, EntityTrait, IdenStatic, Iterable, ModelTrait, Schema, Values,
    sea_query::{ArrayType, Expr, Query, TableCreateStatement},
};
use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

/// Stands for the value or column inside an entity's `save_as` and `select_as`.
const HOLE: &str = "\u{1}";

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// What an entity declares.
pub struct Shape {
    pub name: String,
    pub quoted_name: String,
    pub columns: Vec<ShapeColumn>,
    pub creation: fn(DbBackend) -> TableCreateStatement,
}

pub struct ShapeColumn {
    pub name: &'static str,
    pub value_type: ArrayType,
    save_as: String,
    select_as: String,
}

impl ShapeColumn {
    /// The SQL that selects it, given the plain column.
    pub fn select(&self, column: &str) -> String {
        self.select_as.replace(HOLE, column)
    }
}

impl Shape {
    pub fn of<E: EntityTrait>(dialect: &Dialect) -> Self {
        let render = |expression: Expr| {
            let select = dialect.kind.build(Query::select().expr(expression)).to_string();
            select.trim_start_matches("SELECT ").to_owned()
        };
        let column = |column: E::Column| ShapeColumn {
            name: column.as_str(),
            value_type: E::Model::get_value_type(column),
            save_as: render(column.save_as(Expr::cust(HOLE))),
            select_as: render(column.select_as(Expr::cust(HOLE))),
        };
        let entity = E::default();
        let parts = entity.schema_name().into_iter().chain([entity.table_name()]);
        Self {
            name: entity.table_name().to_owned(),
            quoted_name: parts.map(quoted).collect::<Vec<_>>().join("."),
            columns: E::Column::iter().map(column).collect(),
            creation: |kind| Schema::new(kind).create_table_from_entity(E::default()),
        }
    }

    /// Finds the table and each column, or says which is missing. `advice` is for a missing table.
    pub async fn locate(&self, session: &Session, advice: &str) -> Result<Target, DbErr> {
        let (table, place) = (&self.name, session.place());
        let catalog = session.catalog(&self.quoted_name).await?;
        let catalog = catalog
            .ok_or_else(|| fatal(format!("there is no table `{table}` in {place}; {advice}")))?;
        let columns = self.columns.iter().map(|wanted| {
            let found = catalog.columns.iter().find(|column| {
                column.name == wanted.name || (catalog.ignores_case && column.name.eq_ignore_ascii_case(wanted.name))
            });
            let found = found.ok_or_else(|| {
                let present: Vec<_> = catalog.columns.iter().map(|column| column.name.as_str()).collect();
                fatal(format!(
                    "the table `{table}` in {place} has no column `{}`, only {}; add it, or take it out of the entity",
                    wanted.name,
                    present.join(", ")
                ))
            })?;
            Ok(TargetColumn {
                name: wanted.name,
                value_type: wanted.value_type.clone(),
                sql_type: found.sql_type.clone(),
                is_generated: found.is_generated,
                save_as: wanted.save_as.clone(),
            })
        });
        let names: Vec<_> = self.columns.iter().map(|column| quoted(column.name)).collect();
        Ok(Target {
            bare_name: self.name.clone(),
            table_and_columns: format!("{} ({})", self.quoted_name, names.join(", ")),
            columns: columns.collect::<Result<_, DbErr>>()?,
            takes_bulk_load: catalog.takes_bulk_load,
            keeps_rows: catalog.keeps_rows,
            inserts: Default::default(),
        })
    }
}

/// What the database says of a table.
pub struct Catalog {
    pub columns: Vec<CatalogColumn>,
    pub ignores_case: bool,
    /// False for views, rules and row security, which a bulk load would refuse or bypass.
    pub takes_bulk_load: bool,
    /// Whether a row that was inserted can be expected to show in it.
    pub keeps_rows: bool,
}

pub struct CatalogColumn {
    pub name: String,
    pub sql_type: String,
    pub is_generated: bool,
}

/// An entity's table as it really is.
#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only COPY reads some fields"))]
pub struct Target {
    pub bare_name: String,
    pub table_and_columns: String,
    pub columns: Vec<TargetColumn>,
    pub takes_bulk_load: bool,
    pub keeps_rows: bool,
    /// The statement for each power of two.
    inserts: [OnceLock<Arc<str>>; 16],
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only COPY reads some fields"))]
pub struct TargetColumn {
    pub name: &'static str,
    pub value_type: ArrayType,
    pub sql_type: String,
    pub is_generated: bool,
    save_as: String,
}

impl TargetColumn {
    pub fn is_saved_as_it_is(&self) -> bool {
        self.save_as == HOLE
    }
}

impl Target {
    /// Splits rows into statements. Their sizes are powers of two, so that few need preparing.
    pub fn batches(
        &self,
        rows: usize,
        most: usize,
        dialect: &Dialect,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let most = most.min(dialect.most_binds / self.columns.len().max(1)).max(1);
        let mut start = 0;
        std::iter::from_fn(move || {
            let size = 1 << (rows - start).min(most).checked_ilog2()?;
            start += size;
            Some(start - size..start)
        })
    }

    /// `rows` is the size of one of [`Target::batches`].
    pub fn insert_sql(&self, rows: usize, dialect: &Dialect) -> Arc<str> {
        self.inserts[rows.ilog2() as usize]
            .get_or_init(|| self.compose_insert(rows, dialect).into())
            .clone()
    }

    fn compose_insert(&self, rows: usize, dialect: &Dialect) -> String {
        let mut sql = format!("INSERT INTO {} VALUES ", self.table_and_columns);
        for row in 0..rows {
            for (index, column) in self.columns.iter().enumerate() {
                sql += match (row, index) {
                    (0, 0) => "(",
                    (_, 0) => "),(",
                    _ => ",",
                };
                let placeholder = (dialect.placeholder)(row * self.columns.len() + index + 1);
                sql += &if column.is_saved_as_it_is() {
                    placeholder
                } else {
                    column.save_as.replace(HOLE, &placeholder)
                };
            }
        }
        sql + ")"
    }

    pub fn values(&self, rows: Rows<'_>, batch: Range<usize>) -> Values {
        let mut values = Vec::with_capacity(batch.len() * self.columns.len());
        for row in batch {
            values.extend((0..self.columns.len()).map(|column| (rows.value)(row, column)));
        }
        Values(values)
    }
}
