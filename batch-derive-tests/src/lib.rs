//! Stages for the cases in `tests/`, which hold what must compile and the message for what must not.

#![allow(missing_docs)]

#[derive(Debug, serde::Deserialize)]
pub struct Row {
    pub id: i64,
}

#[derive(Debug, thiserror::Error)]
#[error("bad quantity")]
pub struct BadQuantity;

#[derive(Debug, thiserror::Error)]
pub enum PriceError {
    #[error("stale")]
    Stale,
    #[error("missing {0}")]
    Missing(String),
}

pub mod trade {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel, serde::Serialize)]
    #[sea_orm(table_name = "trades")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub fn price(row: &Row) -> Result<trade::Model, BadQuantity> {
    Ok(trade::Model { id: row.id })
}

pub fn quote(_: &Row) -> Result<(), PriceError> {
    Ok(())
}
