//! Finds an entity's table in the database.

use crate::{
    error::fatal,
    fit::Fit,
    session::Session,
    shape::{Shape, Table, TableColumn},
};
use sea_orm::DbErr;

impl Shape {
    /// Finds the table and each of the entity's columns, or fails with the name of what is missing. `advice` is added
    /// to the error for a missing table.
    pub async fn locate(&self, session: &Session, advice: &str) -> Result<Table, DbErr> {
        let (table, place) = (&self.name, session.place());
        let catalog = session.catalog(&self.quoted_name).await?;
        let catalog = catalog
            .ok_or_else(|| fatal(format!("there is no table `{table}` in {place}; {advice}")))?;
        let lacks = |column: &str| {
            let present: Vec<_> = catalog.columns.iter().map(|found| found.name.as_str()).collect();
            fatal(format!(
                "the table `{table}` in {place} has no column `{column}`, only {}; \
                 add it, or take it out of the entity",
                present.join(", ")
            ))
        };
        let columns = self.columns.iter().map(|wanted| {
            let found = catalog.column(wanted.name).ok_or_else(|| lacks(wanted.name))?;
            let fit = if wanted.is_stored_directly() {
                found.fit(session.dialect())
            } else {
                Fit::none(session.dialect())
            };
            Ok(TableColumn {
                name: wanted.name,
                value_type: fit.sent_as(&wanted.value_type),
                fit,
                sql_type: found.sql_type.clone(),
                is_generated: found.is_generated,
                save_as: wanted.save_as.clone(),
            })
        });
        Ok(Table {
            name: self.name.clone(),
            quoted_name: self.quoted_name.clone(),
            columns: columns.collect::<Result<_, DbErr>>()?,
            behaviour: catalog.behaviour,
        })
    }
}
