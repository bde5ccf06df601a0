//! Splits users' SQL into tokens, and finds the table that a statement changes.

use crate::{
    dialect::Dialect,
    text::{is_of_name, length_to_hide},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, a number or a name. A name is in the letter case in which the database looks it up.
    Word(String),
    /// A name in quotes.
    Quoted(String),
    Literal,
    Mark(char),
}

impl Token {
    /// Whether the token is one of these keywords.
    pub fn is(&self, keywords: &[&str]) -> bool {
        matches!(self, Self::Word(word) if keywords.iter().any(|keyword| word.eq_ignore_ascii_case(keyword)))
    }

    pub fn name(&self) -> Option<&str> {
        if let Self::Word(name) | Self::Quoted(name) = self { Some(name) } else { None }
    }

    /// How the token changes the depth of brackets.
    pub fn nesting(&self) -> i32 {
        match self {
            Self::Mark('(' | '[') => 1,
            Self::Mark(')' | ']') => -1,
            _ => 0,
        }
    }
}

pub fn tokens(mut sql: &str, dialect: &Dialect) -> Vec<Token> {
    let mut tokens = Vec::new();
    while let Some(first) = sql.chars().next() {
        let word = sql.find(|letter| !is_of_name(letter)).unwrap_or(sql.len());
        let (token, length) = match length_to_hide(sql, false, dialect) {
            0 if word > 0 && dialect.folds_names => {
                (Some(Token::Word(sql[..word].to_ascii_lowercase())), word)
            }
            0 if word > 0 => (Some(Token::Word(sql[..word].to_owned())), word),
            0 => ((!first.is_whitespace()).then_some(Token::Mark(first)), first.len_utf8()),
            length if first == dialect.quote || first == '`' => {
                (Some(Token::Quoted(sql[..length].trim_matches(first).to_owned())), length)
            }
            length => ((!"-#/".contains(first)).then_some(Token::Literal), length),
        };
        tokens.extend(token);
        sql = &sql[length..];
    }
    tokens
}

/// Reads the table's name that follows a verb such as INSERT. Returns the quoted name, and the tokens after it.
pub fn table_after<'t>(tokens: &'t [Token], dialect: &Dialect) -> Option<(String, &'t [Token])> {
    const FILLERS: [&str; 12] = [
        "INTO",
        "FROM",
        "ONLY",
        "OR",
        "IGNORE",
        "REPLACE",
        "ABORT",
        "FAIL",
        "ROLLBACK",
        "LOW_PRIORITY",
        "HIGH_PRIORITY",
        "QUICK",
    ];
    match &tokens[tokens.iter().take_while(|token| token.is(&FILLERS)).count()..] {
        [schema, Token::Mark('.'), name, rest @ ..] => Some((
            format!("{}.{}", dialect.quoted(schema.name()?), dialect.quoted(name.name()?)),
            rest,
        )),
        [name, rest @ ..] if !name.is(&["SET", "VALUES"]) => {
            Some((dialect.quoted(name.name()?), rest))
        }
        _ => None,
    }
}

/// Returns the statement's verb in upper case, ignoring any `WITH` clause. If the statement starts with its verb, also
/// returns the quoted name of the table that it changes.
pub fn verb_and_table(sql: &str, dialect: &Dialect) -> (String, Option<String>) {
    let (tokens, mut depth) = (tokens(sql, dialect), 0);
    let is_verb = |token: &Token| {
        depth += token.nesting();
        depth == 0
            && token.is(&["SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE", "MERGE", "CALL"])
    };
    let Some(at) = tokens.iter().position(is_verb) else { return (String::new(), None) };
    let table = table_after(&tokens[1..], dialect).filter(|_| at == 0);
    (tokens[at].name().unwrap_or_default().to_ascii_uppercase(), table.map(|(table, _)| table))
}
