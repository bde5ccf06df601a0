//! Each type and collation of key, alone and in composite keys, against a plain ordered `SELECT`.
//!
//! The step fails after every row, so that each key is stored and bound again.
//! With `BATCH_EVERY_COLLATION` set, it takes all of a server's collations in place of a sample.

use crate::support::*;
use batch::Query;
use std::sync::{Arc, Mutex};

#[derive(Debug, FromQueryResult)]
struct Id {
    id: i64,
}

/// A column's type, and its values as SQL, between bars.
type Kind = (&'static str, &'static str);

const TEXTS: &str = "'b'|'A'|'a'|'B '|'é'|'e'|'ß'|'ss'|''|'_'|'10'|'9'|'ch'|'d'";
const BYTES: &str = "x'ff'|x'00'|x'0000'|x'80'|x'41'|x'7f01'";
const FLOATS: &str = "0.1|-0.3|16777217|1.17549e-37|3.3e38|0";
const DATES: &str = "'2026-03-02'|'1000-01-01'|'9999-12-31'|'2026-03-01'";
const MOMENTS: &str = "'2026-03-02 00:00:00.000001'|'2026-03-02 00:00:00'|\
    '1971-01-01 12:00:00'|'2026-10-25 01:30:00.5'";
const UUIDS: &str = "'ffffffff-0000-1000-8000-000000000001'|\
    '00000000-ffff-1000-8000-000000000002'|'0198a000-0000-7000-8000-000000000000'|\
    '12345678-0000-4000-8000-ffffffffffff'";
const WIDE: &str = "123456789012345678901234567890.000000000000000001|\
    123456789012345678901234567890.000000000000000002|-0.5|0|10|9";
const LONGS: &str = "9223372036854775807|-9223372036854775807|9007199254740993|9007199254740992|0";

const SQLITE: &[Kind] = &[
    ("integer", LONGS),
    ("real", "0.1|-0.3|0.30000000000000004|0.3|1e308|9e999"),
    ("numeric", "1|1.5|'abc'|9007199254740993|x'00'"),
    ("blob", BYTES),
    ("", "1|'1'|1.5|x'31'|'a'|-2"),
    ("boolean", "1|0"),
    ("date", DATES),
    ("datetime", "'2026-03-02 00:00:00'|'2026-03-02T00:00:00Z'|1772409600|2461101.5"),
    ("text COLLATE BINARY", TEXTS),
    ("text COLLATE NOCASE", TEXTS),
    ("text COLLATE RTRIM", TEXTS),
];

const POSTGRES: &[Kind] = &[
    ("smallint", "3|-32768|32767|10"),
    ("integer", "3|-2147483648|10"),
    ("bigint", LONGS),
    ("oid", "3|4294967295|10"),
    ("real", FLOATS),
    ("double precision", "0.1|0.30000000000000004|0.3|'NaN'|'-Infinity'|'Infinity'|5e-324"),
    ("numeric", WIDE),
    ("numeric", "'NaN'|'Infinity'|1.10|-3"),
    ("money", "10|9.99|-1234.5"),
    ("boolean", "true|false"),
    ("text", TEXTS),
    ("varchar(9)", TEXTS),
    ("char(3)", TEXTS),
    ("name", TEXTS),
    ("\"char\"", "'b'|'A'|'a'"),
    ("text COLLATE without_case", TEXTS),
    ("bytea", r"'\xff'|'\x00'|'\x0000'|''|'\x5c27'"),
    ("uuid", UUIDS),
    ("date", "'2026-03-02'|'infinity'|'-infinity'|'0044-03-15 BC'|'12026-01-01'"),
    ("timestamp", MOMENTS),
    (
        "timestamptz",
        "'2026-10-25 02:30+02'|'2026-10-25 02:30+01'|'infinity'|'1800-01-01 00:00:00.000001+00'",
    ),
    ("time", "'24:00'|'00:00'|'12:00:00.000001'|'12:00'"),
    ("timetz", "'12:00+02'|'11:00+01'|'10:30+00'"),
    ("interval", "'1 month'|'29 days'|'-1 day +2 hours'|'0.000001 seconds'"),
    ("inet", "'10.0.0.2'|'9.0.0.1'|'::1'|'10.0.0.0/8'"),
    ("cidr", "'10.0.0.0/8'|'9.0.0.0/8'|'10.0.0.0/16'"),
    ("macaddr", "'ff:00:00:00:00:00'|'08:00:2b:01:02:03'"),
    ("macaddr8", "'ff:00:00:00:00:00:00:01'|'08:00:2b:01:02:03:04:05'"),
    ("bit(3)", "B'101'|B'001'|B'110'"),
    ("varbit", "B'1'|B'01'|B'010'|B''"),
    ("pg_lsn", "'16/B374D848'|'9/0'|'A/1'"),
    ("xid8", "'10'|'9'"),
    ("tid", "'(10,1)'|'(9,2)'"),
    ("mood", "'sad'|'happy'|'fine'"),
    ("positive", "10|9|100"),
    ("pair", "ROW(10, 'a')|ROW(9, 'b,')|ROW(9, 'a')"),
    ("integer[]", "'{10}'|'{9,1}'|'{9}'|'{}'"),
    ("text[]", r#"'{b}'|'{"a,"}'|'{a,NULL}'"#),
    ("int4range", "'[10,11)'|'[9,20)'|'empty'|'(,3)'"),
    ("jsonb", r#"'10'|'9'|'"a"'|'{"a": 1}'|'[]'|'null'"#),
    ("tsvector", "'b a'|'c'|'a:1'"),
    ("tsquery", "'b & a'|'c'"),
];

const MARIADB: &[Kind] = &[
    ("tinyint", "3|-128|127|10"),
    ("boolean", "1|0|2"),
    ("smallint unsigned", "3|65535|10"),
    ("mediumint", "3|-8388608|10"),
    ("int(5) zerofill", "3|4294967295|10"),
    ("bigint", LONGS),
    ("bigint unsigned", "18446744073709551615|18446744073709551614|9223372036854775808|0"),
    ("float", FLOATS),
    ("double", "0.1|0.30000000000000004|0.3|-1e308|5e-300"),
    ("decimal(10, 2)", "10|9.99|-1234.5"),
    ("decimal(65, 30)", WIDE),
    ("bit(1)", "1|0"),
    ("bit(64)", "18446744073709551615|256|65|1"),
    ("year", "2026|1901|0|2155"),
    ("date", DATES),
    ("date", "'2026-03-02'|'0000-00-00'|'2026-00-00'|'2026-03-00'"),
    ("datetime(6)", MOMENTS),
    ("timestamp(6) NULL", MOMENTS),
    ("time(6)", "'-100:00:00'|'-00:00:00.5'|'00:00:00'|'838:00:00'|'99:00:00'"),
    ("char(3)", TEXTS),
    ("varchar(9)", TEXTS),
    ("text", TEXTS),
    ("longtext", TEXTS),
    ("json", r#"'10'|'9'|'"a"'|'[]'"#),
    ("binary(2)", BYTES),
    ("varbinary(9)", BYTES),
    ("blob", BYTES),
    ("enum('sad', 'happy', 'fine', '10', '2')", "'happy'|'sad'|'fine'|'2'|'10'"),
    ("set('z', 'm', 'a')", "'a'|'z'|'z,a'|''|'m'"),
    ("uuid", UUIDS),
    ("inet4", "'10.0.0.2'|'9.0.0.1'|'255.0.0.0'"),
    ("inet6", "'ffff::1'|'::1'|'10::'|'9::'"),
    ("point", "Point(1, 2)|Point(-1, 0)|Point(0.5, 0)"),
];

async fn collations(db: &Db) -> Vec<String> {
    let (all, sample): (_, &[&str]) = match (db.is_postgres(), db.is_mariadb()) {
        (true, _) => (
            "SELECT 'text COLLATE ' || quote_ident(collname) FROM pg_collation \
             WHERE collencoding IN (-1, 6)",
            &["\"C\"", "\"POSIX\"", "ucs_basic", "\"cs-x-icu\"", "\"de-x-icu\""],
        ),
        (_, true) => (
            "SELECT CONCAT('varchar(9) COLLATE ', FULL_COLLATION_NAME) \
             FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY",
            &[
                "utf8mb4_bin",
                "utf8mb4_nopad_bin",
                "utf8mb4_czech_ci",
                "utf8mb4_uca1400_as_cs",
                "latin1_german2_ci",
                "latin1_bin",
                "ascii_bin",
                "utf16_bin",
                "ucs2_general_ci",
                "sjis_bin",
                " binary",
            ],
        ),
        _ => return Vec::new(),
    };
    let takes_all = std::env::var_os("BATCH_EVERY_COLLATION").is_some();
    let mut kinds: Vec<String> = db.column(all).await;
    kinds.retain(|kind| takes_all || sample.iter().any(|name| kind.ends_with(name)));
    assert!(kinds.len() >= 3, "{kinds:?}");
    kinds
}

/// `twins` has each value in two rows. Values that the column takes for equal to an earlier one are
/// left out.
async fn fill(db: &Db, kind: &str, values: &str) {
    db.execute(&format!(
        "DROP TABLE IF EXISTS singles; DROP TABLE IF EXISTS twins; \
         CREATE TABLE singles (id bigint, part bigint, k {kind})"
    ))
    .await;
    // A letter that the character set lacks becomes a question mark.
    let (insert, same) = if db.is_mariadb() {
        ("INSERT IGNORE", "DELETE b FROM singles a, singles b WHERE a.k = b.k AND a.id < b.id")
    } else {
        ("INSERT", "DELETE FROM singles WHERE id NOT IN (SELECT min(id) FROM singles GROUP BY k)")
    };
    let rows: Vec<_> = (1..)
        .zip(values.split('|'))
        .map(|(id, value)| format!("({id}, {}, {value})", id % 2))
        .collect();
    db.execute(&format!(
        "{insert} INTO singles VALUES {}; {same}; \
         CREATE TABLE twins (id bigint, part bigint, k {kind});
         INSERT INTO twins SELECT id, part, k FROM singles; \
         INSERT INTO twins SELECT -id, part, k FROM singles",
        rows.join(", ")
    ))
    .await;
}

/// Reads one row in each execution.
async fn one_by_one(db: &Db, reader: impl Fn() -> Query<Id>) -> Result<Vec<i64>, String> {
    let launcher = Launcher::new(batch::store::MemoryRepository::default())
        .database(batch::SqlDatabase::new(&db.url, "BATCH_").unwrap());
    let written = Arc::new(Mutex::new(Vec::new()));
    for limit in 1..100 {
        let kept = written.clone();
        let keep = move |row: &Id| match kept.lock().unwrap() {
            kept if kept.len() == limit => Err(Planted::Broken(row.id)),
            mut kept => Ok(kept.push(row.id)),
        };
        match run_with(launcher.clone(), lenient(read(reader()).write(keep)).chunk(1))
            .await
            .0
            .execution
            .failure
        {
            None => break,
            Some(failure) if failure.cause.contains("broken item") => {}
            Some(failure) => return Err(failure.to_string()),
        }
    }
    Ok(written.lock().unwrap().clone())
}

/// Returns what differs from the plain `SELECT`.
async fn compare(db: &Db, kind: &str, values: &str, orders: &[(&str, &str)]) -> Vec<String> {
    fill(db, kind, values).await;
    let mut wrong = Vec::new();
    for (table, order) in orders {
        let add = |rows: Query<Id>, column: &str| match column.strip_suffix(" DESC") {
            Some(column) => rows.key_descending(column.to_owned()),
            None => rows.key(column.to_owned()),
        };
        let read =
            one_by_one(db, || order.split(", ").fold(sql(format!("SELECT * FROM {table}")), add))
                .await;
        let expected: Vec<i64> =
            db.column(&format!("SELECT id FROM {table} ORDER BY {order}")).await;
        assert!(expected.len() > 1, "{kind}");
        if read.as_ref() != Ok(&expected) {
            wrong.push(format!("{kind} by {order}: {read:?} in place of {expected:?}"));
        }
    }
    wrong
}

const ORDERS: [(&str, &str); 4] =
    [("singles", "k"), ("twins", "k DESC, id"), ("singles", "k DESC"), ("singles", "part, k")];

async fn every_type_of_key_gives_the_rows_of_an_ordered_select(db: &Db) {
    let kinds = if db.is_postgres() {
        POSTGRES
    } else if db.is_mariadb() {
        MARIADB
    } else {
        SQLITE
    };
    if db.is_postgres() {
        db.execute(
            "CREATE TYPE mood AS ENUM ('sad', 'fine', 'happy'); \
             CREATE DOMAIN positive AS integer CHECK (VALUE > 0); \
             CREATE TYPE pair AS (a integer, b text);
             CREATE COLLATION without_case (provider = icu, locale = 'und-u-ks-level2', \
             deterministic = false)",
        )
        .await;
    }
    let mut wrong = Vec::new();
    for (kind, values) in kinds {
        wrong.extend(compare(db, kind, values, &ORDERS).await);
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

on!([sqlite, postgres, mariadb], every_type_of_key_gives_the_rows_of_an_ordered_select);

async fn every_collation_of_key_gives_the_rows_of_an_ordered_select(db: &Db) {
    let mut wrong = Vec::new();
    for kind in collations(db).await {
        wrong.extend(compare(db, &kind, TEXTS, &ORDERS[..2]).await);
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

on!([postgres, mariadb], every_collation_of_key_gives_the_rows_of_an_ordered_select);

mod device {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "devices")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

async fn a_table_with_a_uuid_key_is_read_whole(db: &Db) {
    db.execute(
        "CREATE TABLE devices (id uuid PRIMARY KEY); \
         INSERT INTO devices SELECT uuid() FROM seq_1_to_2500",
    )
    .await;
    let step =
        lenient(read(table::<device::Entity>()).write(|_: &device::Model| Ok::<_, Planted>(())))
            .chunk(500);
    assert_eq!(db.run(&Script::default(), step).await.completed().counts().written, 2500);
}

on!([mariadb], a_table_with_a_uuid_key_is_read_whole);

async fn a_reader_whose_key_does_not_compare_as_it_sorts_fails_and_does_not_end_early(db: &Db) {
    // `ORDER BY` takes the type's own order, and a comparison takes this operator.
    db.execute(
        "CREATE TYPE size AS ENUM ('s', 'm', 'l', 'xl'); CREATE TABLE shirts (id bigint, k size);
         INSERT INTO shirts VALUES (1, 's'), (2, 'm'), (3, 'l'), (4, 'xl');
         CREATE FUNCTION is_after(size, size) RETURNS boolean LANGUAGE sql \
         AS 'SELECT $1::text > $2::text';
         CREATE OPERATOR > (LEFTARG = size, RIGHTARG = size, FUNCTION = is_after)",
    )
    .await;
    let failure = one_by_one(db, || sql("SELECT * FROM shirts").key("k")).await.unwrap_err();
    assert!(
        failure.contains("2 row(s) in its key's range that comparing keys does not find"),
        "{failure}"
    );
}

on_postgres!(a_reader_whose_key_does_not_compare_as_it_sorts_fails_and_does_not_end_early);
