//! A place in the stream of tokens. Cloning one is cheap, and is how the parser looks ahead.

use crate::lexer::{Kind, Lexer, Token};
use crate::session::Syntax;

#[derive(Debug, Clone)]
pub(crate) struct Cursor<'a> {
    lexer: Lexer<'a>,
    current: Option<Token>,
    /// Tokens that start at or after this byte are out of sight.
    limit: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(sql: &'a str, syntax: Syntax) -> Self {
        let mut lexer = Lexer::new(sql, syntax);
        Self { current: lexer.next(), lexer, limit: usize::MAX }
    }

    pub fn syntax(&self) -> Syntax {
        self.lexer.syntax
    }

    /// None at the end.
    pub fn kind(&self) -> Option<Kind> {
        self.current.map(|token| token.kind)
    }

    pub fn at_end(&self) -> bool {
        self.current.is_none()
    }

    /// The source text of the current token.
    pub fn text(&self) -> &'a str {
        self.current.map_or("", |token| &self.lexer.sql[token.start..token.end])
    }

    /// The source text from the current token to the very end, comments included.
    pub fn remaining_text(&self) -> &'a str {
        self.current.map_or("", |token| &self.lexer.sql[token.start..])
    }

    /// The tokens that are in sight, with one blank wherever the source has blanks or comments.
    pub fn spelling(mut self) -> String {
        let mut text = String::new();
        while !self.at_end() {
            if self.follows_a_gap() && !text.is_empty() {
                text.push(' ');
            }
            text.push_str(self.text());
            self.advance();
        }
        text
    }

    /// Whether blanks or a comment stand right before the current token.
    pub fn follows_a_gap(&self) -> bool {
        self.current.is_some_and(|token| token.follows_a_gap)
    }

    pub fn advance(&mut self) {
        if !self.at_end() {
            self.current = self.lexer.next().filter(|token| token.start < self.limit);
        }
    }

    /// A cursor one token further on.
    pub fn ahead(&self) -> Self {
        let mut ahead = self.clone();
        ahead.advance();
        ahead
    }

    pub fn is(&self, keyword: &str) -> bool {
        self.kind() == Some(Kind::Word) && self.text().eq_ignore_ascii_case(keyword)
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        let text = self.text();
        self.kind() == Some(Kind::Word) && keywords.iter().any(|keyword| text.eq_ignore_ascii_case(keyword))
    }

    pub fn is_symbol(&self, symbol: u8) -> bool {
        self.kind() == Some(Kind::Symbol(symbol))
    }

    pub fn eat(&mut self, keyword: &str) -> bool {
        self.advance_if(self.is(keyword))
    }

    pub fn eat_any(&mut self, keywords: &[&str]) -> bool {
        self.advance_if(self.is_any(keywords))
    }

    pub fn eat_symbol(&mut self, symbol: u8) -> bool {
        self.advance_if(self.is_symbol(symbol))
    }

    pub fn eat_kind(&mut self, kind: Kind) -> bool {
        self.advance_if(self.kind() == Some(kind))
    }

    /// Takes all of the keywords in their order, or none.
    pub fn eat_phrase(&mut self, keywords: &[&str]) -> bool {
        self.attempt(|cursor| keywords.iter().all(|keyword| cursor.eat(keyword)).then_some(())).is_some()
    }

    /// Takes the first of the phrases that stands here, and returns what goes with it.
    pub fn one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat_words(phrase)).map(|&(_, choice)| choice)
    }

    /// Takes the first of the phrases that stands here.
    pub fn eat_one_of(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat_words(phrase))
    }

    /// Takes the first of the phrases that stands here, and returns it.
    pub fn take_one_of(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat_words(phrase))
    }

    /// As `eat_phrase`, for keywords between single blanks.
    pub fn eat_words(&mut self, phrase: &str) -> bool {
        let may_match = phrase.get(..self.text().len()).is_some_and(|start| self.is(start));
        may_match && self.attempt(|cursor| phrase.split(' ').all(|word| cursor.eat(word)).then_some(())).is_some()
    }

    /// Takes a whole group in parentheses, and returns what is inside.
    pub fn group(&mut self) -> Option<Self> {
        self.expect_symbol(b'(')?;
        let inside = self.take_until(|cursor| cursor.is_symbol(b')'));
        self.expect_symbol(b')')?;
        Some(inside)
    }

    pub fn expect(&mut self, keyword: &str) -> Option<()> {
        self.eat(keyword).then_some(())
    }

    pub fn expect_symbol(&mut self, symbol: u8) -> Option<()> {
        self.eat_symbol(symbol).then_some(())
    }

    /// Moves on only if `parse` succeeds.
    pub fn attempt<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut trial = self.clone();
        let parsed = parse(&mut trial)?;
        *self = trial;
        Some(parsed)
    }

    /// Passes one token, or one whole group in parentheses.
    pub fn skip_balanced(&mut self) {
        let mut depth = 0_usize;
        loop {
            match self.kind() {
                Some(Kind::Symbol(b'(')) => depth += 1,
                Some(Kind::Symbol(b')')) => depth = depth.saturating_sub(1),
                _ => {}
            }
            self.advance();
            if depth == 0 || self.at_end() {
                return;
            }
        }
    }

    /// Moves to the first token outside parentheses at which `stop` holds, or to the end. Returns what was passed.
    pub fn take_until(&mut self, stop: impl Fn(&Self) -> bool) -> Self {
        let start = self.clone();
        while !self.at_end() && !stop(self) {
            self.skip_balanced();
        }
        start.up_to(self)
    }

    /// The same place, but ending where `end` stands.
    pub fn up_to(mut self, end: &Self) -> Self {
        self.limit = end.current.map_or(end.limit, |token| token.start);
        self.current = self.current.filter(|token| token.start < self.limit);
        self
    }

    fn advance_if(&mut self, condition: bool) -> bool {
        if condition {
            self.advance();
        }
        condition
    }
}
