//! An entity's table: as the code declares it, as the database has it, and the two matched.

use crate::{
    dialect::Dialect,
    items::{check_fits, kind_of},
    template::{HOLE, Template},
};
use batch_core::row;
use sea_orm::{
    ColumnTrait, DbBackend, DbErr, EntityTrait, IdenStatic, Iterable, ModelTrait,
    PrimaryKeyToColumn, Schema, Values,
    sea_query::{
        self, ArrayType, ColumnDef, Expr, Query, TableCreateStatement,
        extension::postgres::TypeCreateStatement,
    },
};
use std::{collections::BTreeSet, sync::Arc};

/// What an entity declares.
pub struct Shape {
    pub name: String,
    pub quoted_name: String,
    pub columns: Vec<ShapeColumn>,
    pub primary_key: Vec<&'static str>,
    creation: fn(DbBackend) -> TableCreateStatement,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only there are they types"))]
    pub enums: fn(DbBackend) -> Vec<TypeCreateStatement>,
}

pub struct ShapeColumn {
    pub name: &'static str,
    pub value_type: ArrayType,
    pub save_as: String,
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
            quoted_name: parts.map(|part| dialect.quoted(part)).collect::<Vec<_>>().join("."),
            columns: E::Column::iter().map(column).collect(),
            creation: |kind| Schema::new(kind).create_table_from_entity(E::default()),
            enums: |kind| Schema::new(kind).create_enum_from_entity(E::default()),
            primary_key: E::PrimaryKey::iter().map(|key| key.into_column().as_str()).collect(),
        }
    }

    /// The names of its decimal columns in a query's result.
    pub fn decimals(&self, prefix: &str) -> Vec<String> {
        let decimals = self.columns.iter().filter(|column| column.value_type == ArrayType::Decimal);
        decimals.map(|column| format!("{prefix}{}", column.name)).collect()
    }

    /// sea-orm's statement, after `retype` has seen each column.
    pub fn creation(
        &self,
        kind: DbBackend,
        retype: impl Fn(&mut ColumnDef, &ShapeColumn),
    ) -> TableCreateStatement {
        let (mut table, original) = (sea_query::Table::create(), (self.creation)(kind));
        original.get_table_name().map(|name| table.table(name.clone()));
        for (mut definition, column) in original.get_columns().iter().cloned().zip(&self.columns) {
            retype(&mut definition, column);
            table.col(definition);
        }
        original.get_indexes().iter().for_each(|index| _ = table.index(&mut index.clone()));
        original
            .get_foreign_key_create_stmts()
            .iter()
            .for_each(|key| _ = table.foreign_key(&mut key.clone()));
        table
    }
}

/// What the database says of a table.
pub struct Catalog {
    pub columns: Vec<CatalogColumn>,
    pub ignores_case: bool,
    pub behaviour: Behaviour,
}

/// What a table does with the rows that are written to it.
#[derive(Clone)]
pub struct Behaviour {
    /// Each unique index's columns in lower case. `None` for a view.
    pub unique_keys: Option<Vec<BTreeSet<String>>>,
    /// False for views, rules and row security, which a bulk load would refuse or bypass.
    pub takes_bulk_load: bool,
    /// Whether a row that was inserted can be expected to show in it.
    pub keeps_rows: bool,
    /// Whether a statement says how many rows it has changed.
    pub counts_rows: bool,
    /// Whether a trigger or a conflict clause may leave a row out without an error.
    pub may_drop_rows: bool,
    /// The changes at which users' code runs in the database.
    pub triggers: Events,
    /// Those at which that code would see something else in a statement of many rows, even if the rows are in order.
    pub statement_triggers: Events,
    /// What to do about it, if a rollback may leave its rows.
    pub cannot_roll_back: Option<String>,
}

/// Some kinds of change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Events {
    pub insert: bool,
    pub update: bool,
    pub delete: bool,
}

impl Events {
    pub const NONE: Self = Self { insert: false, update: false, delete: false };
    pub const ALL: Self = Self { insert: true, update: true, delete: true };
}

pub struct CatalogColumn {
    pub name: String,
    pub sql_type: String,
    pub is_generated: bool,
}

/// An entity's table as it really is.
pub struct Table {
    pub name: String,
    pub quoted_name: String,
    pub columns: Vec<TableColumn>,
    pub behaviour: Behaviour,
}

#[derive(Clone)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only COPY reads some fields"))]
pub struct TableColumn {
    pub name: &'static str,
    pub value_type: ArrayType,
    pub sql_type: String,
    pub is_generated: bool,
    /// With a [`HOLE`] for the value.
    pub save_as: String,
}

/// A statement that writes rows.
#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only COPY reads some fields"))]
pub struct Target {
    pub statement: Template,
    /// Those that it binds, if they are known.
    pub columns: Vec<TableColumn>,
    /// The same columns, for rows of cells.
    pub schema: Arc<row::Schema>,
    /// The table and its columns, if the statement is a plain insert that a bulk load may replace.
    pub bulk_load: Option<String>,
}

impl Target {
    pub fn new(statement: Template, columns: Vec<TableColumn>, bulk_load: Option<String>) -> Self {
        let column = |own: &TableColumn| row::Column::new(own.name, kind_of(&own.value_type));
        Self {
            statement,
            schema: Arc::new(columns.iter().map(column).collect()),
            columns,
            bulk_load,
        }
    }

    /// Refuses a decimal that a column which is no text would round.
    pub fn check(&self, values: &Values, dialect: &Dialect) -> Result<(), DbErr> {
        let columns = self.columns.iter().cycle().take_while(|_| dialect.decimals_are_text);
        values
            .0
            .iter()
            .zip(columns)
            .try_for_each(|(value, column)| check_fits(value, column.name, &column.sql_type))
    }
}
