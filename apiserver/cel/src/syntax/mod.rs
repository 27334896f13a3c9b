//! The syntax tree, and how text becomes one.

mod lexer;
mod macros;
mod parser;

pub use parser::parse;

use crate::error::Fault;
use crate::library::Overload;
use crate::types::Kind;

/// The longest expression, in characters.
const MOST_LENGTH: usize = 100_000;
/// How deep an expression may nest. Every pass over the tree recurses, so this bounds the stack.
const MOST_DEPTH: usize = 128;

pub fn is_reserved(word: &str) -> bool {
    const WORDS: [&str; 21] = [
        "as",
        "break",
        "const",
        "continue",
        "else",
        "false",
        "for",
        "function",
        "if",
        "import",
        "in",
        "let",
        "loop",
        "namespace",
        "null",
        "package",
        "return",
        "true",
        "var",
        "void",
        "while",
    ];
    WORDS.contains(&word)
}

pub struct Expr {
    /// An offset in the source, for messages.
    pub at: usize,
    pub node: Box<Node>,
    /// The checker fills this in, if the type settles it.
    pub kind: Option<Kind>,
    height: usize,
}

pub enum Node {
    Literal(Literal),
    /// The checker fills in `slot`: the variable's place among those in scope, outermost first.
    Variable {
        name: String,
        slot: usize,
    },
    Select {
        operand: Expr,
        field: String,
        mode: Selection,
    },
    Call(Call),
    /// A chain of `||`, which `true` decides, or of `&&`, which `false` decides.
    Logic {
        decisive: bool,
        terms: Vec<Expr>,
    },
    Conditional {
        condition: Expr,
        then: Expr,
        otherwise: Expr,
    },
    List(Vec<Element>),
    Map(Vec<(Expr, Element)>),
    Loop(Loop),
}

#[derive(Clone, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(String),
    Bytes(Vec<u8>),
    Type(Kind),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Selection {
    /// `a.b`
    Value,
    /// `a.?b`
    Optional,
    /// `has(a.b)`
    Presence,
}

/// A call of a function, or of an operator under a name such as `_+_`.
pub struct Call {
    pub function: String,
    /// Whether the first argument stands before a dot.
    pub is_method: bool,
    pub arguments: Vec<Expr>,
    /// The checker fills in those that the arguments' types allow.
    pub overloads: Vec<&'static Overload>,
}

/// An item of a list or a value of a map. One marked `?` is left out if it is `optional.none()`.
pub struct Element {
    pub value: Expr,
    pub is_optional: bool,
}

/// A macro that binds variables, such as `range.map(x, filter, body)`.
pub struct Loop {
    pub fold: Fold,
    pub range: Expr,
    /// One variable is a list's item or a map's key. Two are the index or key, and the value.
    pub variables: Vec<String>,
    pub filter: Option<Expr>,
    pub body: Expr,
}

/// What a loop makes of its body's values.
#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    All,
    Exists,
    ExistsOne,
    List,
    /// A map from each index or key to the body's value.
    Map,
    /// The union of the maps that the body gives.
    Entries,
    /// The range is an optional, and the body gives the new content.
    OptionalMap,
    /// The range is an optional, and the body gives another.
    OptionalFlatMap,
}

impl Expr {
    fn new(at: usize, node: Node) -> Result<Self, Fault> {
        let height = 1 + node.children().iter().map(|child| child.height).max().unwrap_or(0);
        if height > MOST_DEPTH { Err(too_deep(at)) } else { Ok(Self { at, node: node.into(), kind: None, height }) }
    }

    pub fn literal(&self) -> Option<&Literal> {
        match &*self.node {
            Node::Literal(literal) => Some(literal),
            _ => None,
        }
    }
}

impl Node {
    fn call(function: &str, is_method: bool, arguments: Vec<Expr>) -> Self {
        Self::Call(Call { function: function.to_owned(), is_method, arguments, overloads: Vec::new() })
    }

    fn variable(name: &str) -> Self {
        Self::Variable { name: name.to_owned(), slot: 0 }
    }

    fn children(&self) -> Vec<&Expr> {
        match self {
            Self::Literal(_) | Self::Variable { .. } => Vec::new(),
            Self::Select { operand, .. } => vec![operand],
            Self::Call(Call { arguments: all, .. }) | Self::Logic { terms: all, .. } => all.iter().collect(),
            Self::Conditional { condition, then, otherwise } => vec![condition, then, otherwise],
            Self::List(items) => items.iter().map(|item| &item.value).collect(),
            Self::Map(entries) => entries.iter().flat_map(|(key, entry)| [key, &entry.value]).collect(),
            Self::Loop(each) => [&each.range, &each.body].into_iter().chain(&each.filter).collect(),
        }
    }
}

impl Literal {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Int(_) => Kind::Int,
            Self::Uint(_) => Kind::Uint,
            Self::Double(_) => Kind::Double,
            Self::String(_) => Kind::String,
            Self::Bytes(_) => Kind::Bytes,
            Self::Type(_) => Kind::Type,
        }
    }
}

fn too_deep(at: usize) -> Fault {
    Fault::new(at, format!("expression nests more than {MOST_DEPTH} levels deep"))
}

fn syntax_error(at: usize, problem: &str) -> Fault {
    Fault::new(at, format!("Syntax error: {problem}"))
}
