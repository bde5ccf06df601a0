//! The entities, each with a key `id` and the columns listed.

macro_rules! entity {
    ($module:ident, $table:literal, $($kind:ty: $($column:ident)+;)+) => {
        pub mod $module {
            use batch::entity::prelude::*;

            #[derive(Clone, Debug, DeriveEntityModel, serde::Deserialize, serde::Serialize)]
            #[sea_orm(table_name = $table)]
            pub struct Model {
                #[sea_orm(primary_key, auto_increment = false)]
                pub id: i64,
                $($(pub $column: Option<$kind>,)+)+
            }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

entity!(narrow, "loaded", i64: n0; String: t0; Decimal: m0; NaiveDate: d0;);

entity!(
    wide, "loaded",
    i64: n0 n1 n2 n3 n4 n5 n6 n7 n8 n9 n10 n11 n12 n13 n14;
    String: t0 t1 t2 t3 t4 t5 t6 t7 t8 t9 t10 t11 t12 t13 t14;
    Decimal: m0 m1 m2 m3 m4 m5 m6 m7 m8 m9 m10 m11 m12 m13 m14;
    NaiveDate: d0 d1 d2 d3 d4 d5 d6 d7 d8 d9 d10 d11 d12 d13 d14;
);
