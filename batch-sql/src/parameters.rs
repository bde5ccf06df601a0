//! Finds the column that each parameter of a user's statement goes straight into, or is compared with.

use crate::{
    dialect::Dialect,
    fit::Fit,
    items::is_instant,
    session::Session,
    template::VALUE_MARK,
    text::code_of,
    tokens::{Token, table_after, tokens},
};
use sea_orm::{DbErr, Values};
use std::collections::{HashMap, hash_map::Entry};

/// The keywords that may follow a whole value.
const ENDS: [&str; 12] = [
    "AND",
    "OR",
    "FROM",
    "WHERE",
    "ON",
    "RETURNING",
    "WHEN",
    "ORDER",
    "LIMIT",
    "UNION",
    "AS",
    "GROUP",
];

#[derive(Clone, Debug, PartialEq)]
enum Column {
    Named(String),
    /// An INSERT without a list of columns fills them in the table's order.
    At(usize),
}

#[derive(Clone, Debug, PartialEq)]
struct Use {
    table: String,
    column: Column,
    is_stored: bool,
}

/// Returns how to fit each parameter of `sql`, in which a [`VALUE_MARK`] stands for each parameter.
pub async fn fits(session: &Session, sql: &str) -> Result<Vec<Fit>, DbErr> {
    let (dialect, mut catalogs) = (session.dialect(), HashMap::new());
    let mut fits = vec![Fit::none(dialect); sql.matches(VALUE_MARK).count()];
    for (fit, used) in fits.iter_mut().zip(uses(sql, dialect)) {
        let Some(Use { table, column, is_stored }) = used.filter(|used| !used.table.is_empty())
        else {
            continue;
        };
        let catalog = match catalogs.entry(table.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(session.catalog(&table).await?),
        };
        let column = catalog.as_ref().and_then(|catalog| match &column {
            Column::Named(name) => catalog.column(name),
            Column::At(index) => {
                catalog.columns.iter().filter(|column| !column.is_hidden).nth(*index)
            }
        });
        if let Some(to) = column.map(|column| column.fit(dialect)) {
            *fit = if is_stored { to } else { to.compared() };
        }
    }
    Ok(fits)
}

/// Like [`fits`], for a statement in which each parameter is a `?`.
pub async fn positional_fits(session: &Session, sql: &str) -> Result<Vec<Fit>, DbErr> {
    let mut marked = sql.to_owned();
    for (at, _) in code_of(sql, session.dialect()).match_indices('?') {
        marked.replace_range(at..=at, VALUE_MARK);
    }
    fits(session, &marked).await
}

/// Gives each instant the form of its column, without cutting it. Returns `None` unless every instant has a column of
/// dates and times.
pub fn place_instants(values: &Values, fits: &[Fit]) -> Option<Values> {
    let placed = values.0.iter().zip(fits).map(|(value, fit)| match is_instant(value) {
        true => fit.is_to_times().then(|| fit.comparable(value.clone())),
        false => Some(value.clone()),
    });
    placed.collect::<Option<_>>().filter(|_| values.0.len() == fits.len()).map(Values)
}

fn is_parameter(token: &Token) -> bool {
    matches!(token, Token::Mark(mark) if VALUE_MARK.starts_with(*mark))
}

fn uses(sql: &str, dialect: &Dialect) -> Vec<Option<Use>> {
    let tokens = &tokens(sql, dialect)[..];
    let mut scan = Scan { tokens, dialect, table: String::new(), uses: HashMap::new() };
    let mut scopes = vec![Scope::default()];
    for (at, token) in tokens.iter().enumerate() {
        let follows = |keywords: &[&str]| at > 0 && tokens[at - 1].is(keywords);
        let Some(scope) = scopes.last_mut() else { break };
        let starts_assignments = token.is(&["SET"]) || (token.is(&["UPDATE"]) && follows(&["KEY"]));
        if starts_assignments || (*token == Token::Mark(',') && scope.assigns) {
            (scope.assigns, scope.source) = (true, None);
            scan.assignment(at + 1);
        } else if token.is(&["SELECT"]) {
            scope.source = Some(String::new());
        } else if token.is(&["FROM"]) && scope.source.is_some() {
            scope.source = Some(table_after(&tokens[at + 1..], dialect).unwrap_or_default().0);
        } else if token.is(&["WHERE", "ON", "AND", "OR"]) || *token == Token::Mark('(') {
            scan.comparison(at + 1, scope.source.as_deref());
        } else if token.is(&["INSERT", "REPLACE", "UPDATE", "DELETE", "MERGE"])
            && !follows(&["FOR", "OR", "DO"])
        {
            scan.statement(at);
        }
        let inner = Scope { assigns: false, source: scope.source.clone() };
        match token.nesting() {
            1 => scopes.push(inner),
            -1 => _ = scopes.pop(),
            _ => {}
        }
    }
    let parameters = (0..tokens.len()).filter(|&at| is_parameter(&tokens[at]));
    parameters.map(|at| scan.uses.remove(&at)).collect()
}

/// What is known inside one pair of brackets.
#[derive(Default)]
struct Scope {
    /// Whether a list of assignments has begun.
    assigns: bool,
    /// Inside a SELECT, the first table that it reads. Empty if there is none.
    source: Option<String>,
}

struct Scan<'t> {
    tokens: &'t [Token],
    dialect: &'t Dialect,
    /// The table that the latest verb changes.
    table: String,
    /// The use of each parameter, by its index among the tokens.
    uses: HashMap<usize, Use>,
}

impl Scan<'_> {
    fn from(&self, at: usize) -> &[Token] {
        self.tokens.get(at..).unwrap_or_default()
    }

    fn has_mark(&self, at: usize, mark: char) -> bool {
        self.tokens.get(at) == Some(&Token::Mark(mark))
    }

    /// Returns where each element of the list at `start` begins, and where the list ends.
    fn list(&self, start: usize) -> (Vec<usize>, usize) {
        let (mut starts, mut depth) = (vec![start], 0);
        for (at, token) in self.tokens.iter().enumerate().skip(start) {
            depth += token.nesting();
            if depth < 0 || (depth == 0 && token.is(&["FROM", "WHERE", "ON", "UNION", "RETURNING"]))
            {
                return (starts, at);
            }
            starts.extend((depth == 0 && *token == Token::Mark(',')).then_some(at + 1));
        }
        (starts, self.tokens.len())
    }

    /// Reads names in brackets. Returns them, and the index after the closing bracket.
    fn names(&self, at: usize) -> Option<(Vec<Column>, usize)> {
        let (starts, end) = self.list(at + 1);
        let name = |&at: &usize| Some(Column::Named(self.tokens.get(at)?.name()?.to_owned()));
        let is_list = self.has_mark(at, '(') && !self.tokens.get(at + 1)?.is(&["SELECT"]);
        Some((starts.iter().map(name).collect::<Option<_>>().filter(|_| is_list)?, end + 1))
    }

    /// If the value at `at` is nothing but one token, returns that token's index. Brackets do not count, nor does a cast
    /// to a decimal of any size, which changes no number.
    fn lone(&self, at: usize) -> Option<usize> {
        let is_decimal = |token: &Token| token.is(&["NUMERIC", "DECIMAL"]);
        let brackets = self.from(at).iter().take_while(|token| **token == Token::Mark('(')).count();
        let (at, end) = match self.from(at + brackets) {
            [_, Token::Mark(':'), Token::Mark(':'), to, ..] if is_decimal(to) => {
                (at + brackets, at + brackets + 4)
            }
            // MySQL's DECIMAL has no places unless it is given some.
            [cast, Token::Mark('('), _, _, to, Token::Mark(')'), ..]
                if cast.is(&["CAST"]) && to.is(&["NUMERIC"]) =>
            {
                (at + brackets + 2, at + brackets + 6)
            }
            _ => (at + brackets, at + brackets + 1),
        };
        let ends = |token: &Token| matches!(token, Token::Mark(',' | ')' | ';')) || token.is(&ENDS);
        let is_whole = match self.from(end + brackets) {
            [next, ..] if ends(next) => true,
            [alias, rest @ ..] => alias.name().is_some() && rest.first().is_none_or(ends),
            [] => true,
        };
        (is_whole && (end..end + brackets).all(|at| self.has_mark(at, ')'))).then_some(at)
    }

    /// Notes that the value at `at` is stored in a column, if that value is nothing but a parameter.
    fn stores(&mut self, at: usize, table: String, column: Column) {
        self.uses.extend(self.lone(at).map(|at| (at, Use { table, column, is_stored: true })));
    }

    /// Notes the values of the list at `start`, and returns where the list ends.
    fn row(&mut self, start: usize, columns: Option<&[Column]>) -> usize {
        let (starts, end) = self.list(start);
        for (index, at) in starts.into_iter().enumerate() {
            // After `*` or `t.*`, the position of a value is unknown.
            if self.has_mark(at, '*') || (self.has_mark(at + 1, '.') && self.has_mark(at + 2, '*'))
            {
                break;
            }
            if let Some(column) =
                columns.map_or(Some(Column::At(index)), |columns| columns.get(index).cloned())
            {
                self.stores(at, self.table.clone(), column);
            }
        }
        end
    }

    /// Notes the table of the verb at `verb`, and the values that an INSERT stores.
    fn statement(&mut self, verb: usize) {
        let is_insert = self.tokens[verb].is(&["INSERT", "REPLACE"]);
        // In a MERGE, INSERT and DELETE name no table. Elsewhere, `insert(..)` and `replace(..)` are functions.
        let is_of_merge = verb > 0 && self.tokens[verb - 1].is(&["THEN"]);
        let mut at = verb + 1;
        match table_after(self.from(at), self.dialect).filter(|_| !is_of_merge) {
            Some((table, rest)) => (at, self.table) = (self.tokens.len() - rest.len(), table),
            None if is_of_merge => {}
            None => return,
        }
        at += if self.from(at).first().is_some_and(|token| token.is(&["AS"])) { 2 } else { 0 };
        let (columns, mut at) =
            self.names(at).map_or((None, at), |(names, end)| (Some(names), end));
        at += if self.from(at).first().is_some_and(|token| token.is(&["OVERRIDING"])) {
            3
        } else {
            0
        };
        at += usize::from(self.has_mark(at, '('));
        match self.tokens.get(at).filter(|_| is_insert) {
            Some(token) if token.is(&["SELECT", "WITH"]) => {
                // Each SELECT outside brackets is a part of a union.
                let mut depth = 0;
                for (at, token) in self.tokens.iter().enumerate().skip(at) {
                    depth += token.nesting();
                    if depth < 0 {
                        break;
                    }
                    if depth == 0 && token.is(&["SELECT"]) {
                        let fillers = self
                            .from(at + 1)
                            .iter()
                            .take_while(|token| token.is(&["DISTINCT", "ALL"]))
                            .count();
                        self.row(at + 1 + fillers, columns.as_deref());
                    }
                }
            }
            Some(token) if token.is(&["VALUES", "VALUE"]) => {
                while self.has_mark(at + 1, '(') {
                    at = self.row(at + 2, columns.as_deref()) + 1;
                    if !self.has_mark(at, ',') {
                        break;
                    }
                }
            }
            _ => {}
        }
    }

    /// Reads `column` or `table.column`. Returns the quoted table, the column, and the index after them.
    fn column(&self, at: usize) -> Option<(String, Column, usize)> {
        let named = |token: &Token| Some(Column::Named(token.name()?.to_owned()));
        let [qualifier, Token::Mark('.'), name, ..] = self.from(at) else {
            return Some((self.table.clone(), named(self.tokens.get(at)?)?, at + 1));
        };
        // A table is introduced as `name`, `name alias` or `name AS alias`.
        let is_meant = |(table, rest): &(String, &[Token])| {
            let alias = rest.iter().find(|token| !token.is(&["AS"]));
            alias == Some(qualifier)
                || qualifier.name().is_some_and(|name| table.ends_with(&self.dialect.quoted(name)))
        };
        let starts = (0..at).filter(|&at| {
            self.tokens[at].is(&["UPDATE", "INTO", "FROM", "JOIN", "USING"])
                || self.has_mark(at, ',')
        });
        let (table, _) =
            starts.filter_map(|at| table_after(self.from(at + 1), self.dialect)).find(is_meant)?;
        Some((table, named(name)?, at + 3))
    }

    /// Notes `column = value`, or `(columns) = (values)`.
    fn assignment(&mut self, at: usize) {
        if let Some((columns, end)) = self.names(at).filter(|(_, end)| self.has_mark(*end, '=')) {
            let bracket = end + 1 + usize::from(!self.has_mark(end + 1, '('));
            self.row(bracket + 1, Some(&columns));
        } else if let Some((table, column, end)) =
            self.column(at).filter(|(.., end)| self.has_mark(*end, '='))
        {
            self.stores(end + 1, table, column);
        }
    }

    /// Notes the values of `column < value` and the like, and of BETWEEN and IN. `source` is the table of the SELECT around
    /// them.
    fn comparison(&mut self, at: usize, source: Option<&str>) {
        let Some((table, column, end)) = self.column(at) else { return };
        let table = source.filter(|_| end == at + 1).map_or(table, str::to_owned);
        let end = end + usize::from(self.tokens.get(end).is_some_and(|token| token.is(&["NOT"])));
        let operator = self
            .from(end)
            .iter()
            .take_while(|token| matches!(token, Token::Mark('<' | '>' | '=' | '!')))
            .count();
        let values = match self.from(end) {
            _ if operator > 0 => vec![end + operator],
            [between, _, and, ..] if between.is(&["BETWEEN"]) && and.is(&["AND"]) => {
                vec![end + 1, end + 3]
            }
            [among, Token::Mark('('), ..] if among.is(&["IN"]) => self.list(end + 2).0,
            _ => Vec::new(),
        };
        for at in values {
            if let Some(at) = self.lone(at) {
                self.uses.entry(at).or_insert_with(|| Use {
                    table: table.clone(),
                    column: column.clone(),
                    is_stored: false,
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::sqlite::DIALECT;

    #[test]
    fn each_parameter_is_traced_to_its_column() {
        for (sql, expected) in [
            (
                "/* c */ INSERT OR REPLACE INTO s.T (A, \"B c\") VALUES (?, lower(?)), (1, (?))",
                "s.t.a - s.t.B c",
            ),
            (
                "insert into t values (?, 'x,y', ? + 1, ?) on conflict (a) do update set b = ?",
                "t.0 - t.3 t.b",
            ),
            ("INSERT INTO t AS x (a, b) SELECT ?, ? AS b FROM u WHERE u.c = ?", "t.a t.b ~u.c"),
            ("INSERT INTO t (a, b, c) SELECT u.*, ? FROM u", "-"),
            (
                "INSERT INTO t SET a = ?, b = replace(?, 'x', 'y') ON DUPLICATE KEY UPDATE c = ?",
                "t.a - t.c",
            ),
            (
                "UPDATE t SET a = a + ?, (b, c) = (?, ?), d = f(1, e = ?) WHERE id >= ?",
                "- t.b t.c - ~t.id",
            ),
            ("UPDATE t x JOIN u AS y ON x.id = y.id SET y.a = ?, x.b = ?", "u.a t.b"),
            (
                "WITH n AS (INSERT INTO t (a) VALUES (?) RETURNING id) UPDATE u SET b = ? FROM n",
                "t.a u.b",
            ),
            (
                "MERGE INTO t USING u ON t.id = ? WHEN MATCHED THEN UPDATE SET a = ? WHEN NOT MATCHED THEN INSERT (b) VALUES (?)",
                "~t.id t.a t.b",
            ),
            ("DELETE FROM t WHERE (a = ? OR b <> ?)", "~t.a ~t.b"),
            (
                "UPDATE t SET a = ?::numeric, b = ?::numeric(5) WHERE c = ? AT TIME ZONE 'UTC' AND d BETWEEN ? AND ?",
                "t.a - - ~t.d ~t.d",
            ),
            (
                "INSERT INTO t (a) WITH w AS (SELECT ?) SELECT ? x UNION ALL SELECT CAST(? AS numeric)",
                "- t.a t.a",
            ),
            (
                "INSERT INTO t (a) SELECT ? WHERE NOT EXISTS (SELECT 1 FROM u WHERE a IN (?, ?))",
                "t.a ~u.a ~u.a",
            ),
            ("CALL p(?)", "-"),
        ] {
            let shown = |used: Option<Use>| {
                let Some(Use { table, column, is_stored }) = used else { return "-".to_owned() };
                let column = match column {
                    Column::Named(name) => name,
                    Column::At(index) => index.to_string(),
                };
                format!("{}{}.{column}", if is_stored { "" } else { "~" }, table.replace('"', ""))
            };
            let found: Vec<_> =
                uses(&sql.replace('?', VALUE_MARK), &DIALECT).into_iter().map(shown).collect();
            assert_eq!(found.join(" "), expected, "{sql}");
        }
    }
}
