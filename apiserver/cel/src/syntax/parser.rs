use super::lexer::{Token, tokens};
use super::{Element, Expr, Literal, MOST_DEPTH, MOST_LENGTH, Node, Selection, is_reserved, macros};
use super::{syntax_error, too_deep};
use crate::error::Fault;

/// From the loosest binding to the tightest.
const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["*", "/", "%"]];

type Parsed<T = Expr> = Result<T, Fault>;

pub fn parse(source: &str) -> Parsed {
    if source.chars().count() > MOST_LENGTH {
        return Err(Fault::new(0, format!("expression is longer than {MOST_LENGTH} characters")));
    }
    let mut parser = Parser { tokens: tokens(source)?, next: 0, depth: 0 };
    let tree = parser.expression()?;
    if *parser.peek() == Token::End { Ok(tree) } else { Err(parser.expected("an operator")) }
}

struct Parser<'s> {
    tokens: Vec<(usize, Token<'s>)>,
    next: usize,
    depth: usize,
}

impl<'s> Parser<'s> {
    fn peek(&self) -> &Token<'s> {
        &self.tokens[self.next].1
    }

    fn at(&self) -> usize {
        self.tokens[self.next].0
    }

    fn skip(&mut self, symbol: &'static str) -> bool {
        let found = *self.peek() == Token::Symbol(symbol);
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, symbol: &'static str) -> Parsed<()> {
        if self.skip(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    fn expected(&self, what: &str) -> Fault {
        syntax_error(self.at(), &format!("expected {what}"))
    }

    fn word(&mut self) -> Parsed<&'s str> {
        let Token::Word(word) = *self.peek() else { return Err(self.expected("a name")) };
        self.next += 1;
        Ok(word)
    }

    /// All recursion passes through here.
    fn nested(&mut self, part: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MOST_DEPTH {
            return Err(too_deep(self.at()));
        }
        self.depth += 1;
        let parsed = part(self);
        self.depth -= 1;
        parsed
    }

    fn expression(&mut self) -> Parsed {
        let first = self.operation(0)?;
        if *self.peek() == Token::Symbol("?") { self.nested(|parser| parser.branches(first)) } else { Ok(first) }
    }

    fn branches(&mut self, condition: Expr) -> Parsed {
        let at = self.at();
        self.expect("?")?;
        let then = self.operation(0)?;
        self.expect(":")?;
        let otherwise = self.expression()?;
        Expr::new(at, Node::Conditional { condition, then, otherwise })
    }

    /// Operands, and the operators between them that are of level `loosest` or tighter.
    fn operation(&mut self, loosest: usize) -> Parsed {
        self.nested(|parser| {
            let mut left = parser.unary()?;
            while let Token::Symbol(symbol) = *parser.peek()
                && let Some(level) = OPERATORS.iter().position(|level| level.contains(&symbol))
                && level >= loosest
            {
                left = parser.right_side(left, symbol, level)?;
            }
            Ok(left)
        })
    }

    fn right_side(&mut self, left: Expr, symbol: &'static str, level: usize) -> Parsed {
        let (at, is_logic) = (self.at(), matches!(symbol, "&&" | "||"));
        let mut terms = vec![left];
        while (is_logic || terms.len() == 1) && self.skip(symbol) {
            terms.push(self.operation(level + 1)?);
        }
        let node = match symbol {
            _ if is_logic => Node::Logic { decisive: symbol == "||", terms },
            "in" => Node::call("@in", false, terms),
            _ => Node::call(&format!("_{symbol}_"), false, terms),
        };
        Expr::new(at, node)
    }

    fn unary(&mut self) -> Parsed {
        let (at, start) = (self.at(), self.next);
        let (symbol, function) = if *self.peek() == Token::Symbol("!") { ("!", "!_") } else { ("-", "-_") };
        while self.skip(symbol) {}
        let mut is_odd = (self.next - start) % 2 == 1;
        if is_odd && symbol == "-" && matches!(self.peek(), Token::Digits(_) | Token::Literal(Literal::Double(_))) {
            // The sign belongs to the number.
            (self.next, is_odd) = (self.next - 1, false);
        }
        let mut operand = self.primary()?;
        while matches!(self.peek(), Token::Symbol("." | "[")) {
            operand = if *self.peek() == Token::Symbol(".") { self.member(operand) } else { self.index(operand) }?;
        }
        if is_odd { Expr::new(at, Node::call(function, false, vec![operand])) } else { Ok(operand) }
    }

    fn member(&mut self, operand: Expr) -> Parsed {
        let dot = self.at();
        self.expect(".")?;
        let mode = if self.skip("?") { Selection::Optional } else { Selection::Value };
        let (name, at) = (self.word()?, self.at());
        if mode == Selection::Value && self.skip("(") {
            macros::method(at, name, operand, self.arguments()?)
        } else {
            Expr::new(dot, Node::Select { operand, field: name.to_owned(), mode })
        }
    }

    fn index(&mut self, operand: Expr) -> Parsed {
        let at = self.at();
        self.expect("[")?;
        let function = if self.skip("?") { "_[?_]" } else { "_[_]" };
        let index = self.expression()?;
        self.expect("]")?;
        Expr::new(at, Node::call(function, false, vec![operand, index]))
    }

    fn primary(&mut self) -> Parsed {
        match self.peek() {
            Token::Symbol("(") => {
                self.next += 1;
                self.expression().and_then(|inner| self.expect(")").map(|()| inner))
            }
            Token::Symbol("[") => self.list(),
            Token::Symbol("{") => self.map(),
            Token::Word(_) | Token::Symbol(".") => self.name(),
            _ => self.literal(),
        }
    }

    fn name(&mut self) -> Parsed {
        let start = self.at();
        // A leading dot names the root namespace, which is the only one.
        self.skip(".");
        let (name, at) = (self.word()?, self.at());
        if is_reserved(name) {
            Err(Fault::new(start, format!("reserved identifier: {name}")))
        } else if self.skip("(") {
            macros::function(at, name, self.arguments()?)
        } else {
            Expr::new(start, Node::variable(name))
        }
    }

    fn literal(&mut self) -> Parsed {
        let at = self.at();
        let sign: i8 = if self.skip("-") { -1 } else { 1 };
        let literal = match self.peek() {
            Token::Digits(digits) => {
                let value = i64::try_from(i128::from(*digits) * i128::from(sign));
                Literal::Int(value.map_err(|_| Fault::new(at, "invalid int literal"))?)
            }
            Token::Literal(Literal::Double(value)) => Literal::Double(value * f64::from(sign)),
            Token::Literal(literal) if sign == 1 => literal.clone(),
            _ => return Err(self.expected("a value")),
        };
        self.next += 1;
        Expr::new(at, Node::Literal(literal))
    }

    fn arguments(&mut self) -> Parsed<Vec<Expr>> {
        let mut arguments = Vec::new();
        while !self.skip(")") {
            if !arguments.is_empty() && !self.skip(",") {
                return Err(self.expected("',' or ')'"));
            }
            arguments.push(self.expression()?);
        }
        Ok(arguments)
    }

    fn list(&mut self) -> Parsed {
        let at = self.at();
        let items =
            self.elements("[", "]", |parser, is_optional| Ok(Element { value: parser.expression()?, is_optional }));
        Expr::new(at, Node::List(items?))
    }

    fn map(&mut self) -> Parsed {
        let at = self.at();
        let entries = self.elements("{", "}", |parser, is_optional| {
            let key = parser.expression()?;
            parser.expect(":")?;
            Ok((key, Element { value: parser.expression()?, is_optional }))
        });
        Expr::new(at, Node::Map(entries?))
    }

    /// A comma may follow the last. `element` is told whether a `?` came first.
    fn elements<T>(
        &mut self,
        open: &'static str,
        close: &'static str,
        element: fn(&mut Self, bool) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.expect(open)?;
        let mut elements = Vec::new();
        while *self.peek() != Token::Symbol(close) {
            let is_optional = self.skip("?");
            elements.push(element(self, is_optional)?);
            if !self.skip(",") {
                break;
            }
        }
        self.expect(close).map(|()| elements)
    }
}
