//! An entity's table: as the code declares it, as the database's catalog describes it, and the two combined.

use crate::{
    dialect::Dialect,
    fit::{ColumnType, Fit},
    items::kind_of,
    template::{Template, VALUE_MARK},
};
use batch_core::row;
use sea_orm::{
    ColumnTrait, DbBackend, EntityTrait, IdenStatic, Iterable, ModelTrait, PrimaryKeyToColumn,
    Schema,
    sea_query::{
        self, ArrayType, ColumnDef, Expr, Query, TableCreateStatement,
        extension::postgres::TypeCreateStatement,
    },
};
use std::collections::BTreeSet;

/// A table as its entity declares it.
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
    /// Whether the field's value goes into the column as it is, or through a cast. Any other expression stores a value
    /// of the user's own making.
    pub fn is_stored_directly(&self) -> bool {
        self.save_as == VALUE_MARK || self.save_as.starts_with(&format!("CAST({VALUE_MARK} AS "))
    }

    /// The expression that selects this column, given the column's quoted name.
    pub fn select(&self, column: &str) -> String {
        self.select_as.replace(VALUE_MARK, column)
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
            save_as: render(column.save_as(Expr::cust(VALUE_MARK))),
            select_as: render(column.select_as(Expr::cust(VALUE_MARK))),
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

    /// The names of the decimal columns in a query's result.
    pub fn decimals(&self, prefix: &str) -> Vec<String> {
        let decimals = self.columns.iter().filter(|column| column.value_type == ArrayType::Decimal);
        decimals.map(|column| format!("{prefix}{}", column.name)).collect()
    }

    /// sea-orm's CREATE TABLE statement, after `retype` has had the chance to change each column's definition.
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

/// A table as the database's catalog describes it.
pub struct Catalog {
    pub columns: Vec<CatalogColumn>,
    pub ignores_case: bool,
    pub behaviour: Behaviour,
}

impl Catalog {
    pub fn column(&self, name: &str) -> Option<&CatalogColumn> {
        self.columns.iter().find(|column| {
            column.name == name || (self.ignores_case && column.name.eq_ignore_ascii_case(name))
        })
    }
}

/// What a table does with the rows that are written to it.
#[derive(Clone)]
pub struct Behaviour {
    /// Each unique index's columns in lower case. `None` for a view.
    pub unique_keys: Option<Vec<BTreeSet<String>>>,
    /// Whether a bulk load may replace INSERT. False for PostgreSQL's views, rules and row security, which a bulk load
    /// would refuse or bypass.
    pub takes_bulk_load: bool,
    /// Whether an inserted row can be expected to appear when the table is queried.
    pub keeps_rows: bool,
    /// Whether a statement says how many rows it has changed.
    pub counts_rows: bool,
    /// Whether a trigger or a conflict clause may leave a row out without an error.
    pub may_drop_rows: bool,
    /// The kinds of change that run users' code, such as a trigger, in the database.
    pub triggers: Events,
    /// The kinds of change for which users' code would see different data if one statement had many rows, even with the
    /// rows in order.
    pub statement_triggers: Events,
    /// Advice for the user, if a rollback may leave written rows in the table.
    pub cannot_roll_back: Option<String>,
}

/// A set of the kinds of change: insert, update and delete.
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
    /// The name of the column's type, without any length or scale.
    pub sql_type: String,
    /// The type as it is declared, such as `numeric(10,2)`.
    pub declared: String,
    pub column_type: ColumnType,
    /// Whether an INSERT without a list of columns passes over this column.
    pub is_hidden: bool,
    pub is_generated: bool,
}

impl CatalogColumn {
    pub fn fit(&self, dialect: &'static Dialect) -> Fit {
        Fit::to(&self.name, &self.declared, self.column_type.clone(), dialect)
    }
}

/// An entity's table, with the column types and the behaviour that the database reports.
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
    /// The type of the field's values once they are fitted to the column.
    pub value_type: ArrayType,
    pub fit: Fit,
    pub sql_type: String,
    pub is_generated: bool,
    /// The SQL expression that stores a value, with a [`VALUE_MARK`] for the value.
    pub save_as: String,
}

/// A statement that writes rows.
#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only COPY reads some fields"))]
pub struct Target {
    pub statement: Template,
    /// The columns that the statement binds. Empty if they are unknown, as for raw SQL.
    pub columns: Vec<TableColumn>,
    /// For each value of a row, how it is fitted to its column.
    pub fits: Vec<Fit>,
    /// The schema of `columns`, for encoding the items as cells.
    pub schema: row::Schema,
    /// The table and its columns, if the statement is a plain insert that a bulk load may replace.
    pub bulk_load: Option<String>,
    /// Whether the statement says IGNORE, with which MySQL changes a value that it would otherwise refuse.
    #[cfg_attr(not(feature = "mysql"), allow(dead_code))]
    pub ignores_errors: bool,
}

impl Target {
    pub fn new(statement: Template, columns: Vec<TableColumn>, bulk_load: Option<String>) -> Self {
        let column = |own: &TableColumn| row::Column::new(own.name, kind_of(&own.value_type));
        Self {
            statement,
            schema: columns.iter().map(column).collect(),
            fits: columns.iter().map(|column| column.fit.clone()).collect(),
            columns,
            bulk_load,
            ignores_errors: false,
        }
    }
}
