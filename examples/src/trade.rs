//! A trade: as a line of the input, as a row of `trades`, and how one becomes the other.

use batch::{entity::prelude::*, prelude::Fault};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct TradeCsv {
    pub id: i64,
    account: String,
    symbol: String,
    quantity: i32,
    price: Decimal,
    traded_on: NaiveDate,
    note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, DeriveEntityModel, Serialize)]
#[sea_orm(table_name = "trades")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    #[sea_orm(column_type = "Text")]
    pub account: String,
    #[sea_orm(column_type = "Text")]
    pub symbol: String,
    pub quantity: i32,
    #[sea_orm(column_type = "Decimal(Some((18, 4)))")]
    pub price: Decimal,
    pub traded_on: NaiveDate,
    #[sea_orm(column_type = "Text", nullable)]
    pub note: Option<String>,
    #[sea_orm(column_type = "Decimal(Some((24, 4)))")]
    pub value: Decimal,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[derive(Debug, thiserror::Error)]
#[error("quantity must be positive, got {0}")]
pub struct BadQuantity(i32);

#[derive(Debug, thiserror::Error, Fault)]
pub enum PricingError {
    #[error(transparent)]
    Quantity(#[from] BadQuantity),
    #[error("quantity times price has more than 28 digits")]
    TooLarge,
}

pub fn price(row: &TradeCsv) -> Result<Model, PricingError> {
    if row.quantity < 1 {
        return Err(BadQuantity(row.quantity).into());
    }
    // Multiplying decimals would round a product that does not fit.
    let exact = row.price.mantissa() * i128::from(row.quantity);
    let value = Decimal::try_from_i128_with_scale(exact, row.price.scale());
    Ok(Model {
        id: row.id,
        account: row.account.clone(),
        symbol: row.symbol.clone(),
        quantity: row.quantity,
        price: row.price,
        traded_on: row.traded_on,
        note: row.note.clone(),
        value: value.map_err(|_| PricingError::TooLarge)?,
    })
}
