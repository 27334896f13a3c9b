use std::sync::Arc;

use serde_json::Value as Json;

use crate::check::{Checked, check};
use crate::cost::Meter;
use crate::error::{CompileError, EvalError};
use crate::estimate::max_cost;
use crate::evaluate::evaluate;
use crate::syntax::{Expr, parse};
use crate::types::{Kind, Type};
use crate::{Declared, value};

/// The variables that an expression may use.
#[derive(Clone, Default)]
pub struct Scope {
    variables: Vec<(String, Declared)>,
    definitions: Vec<Arc<Definition>>,
}

/// What gives a variable its value. It sees only the variables before that one.
///
/// It leaves its program's scope behind. Otherwise each would hold all earlier ones, and dropping them would recurse.
struct Definition {
    slot: usize,
    tree: Expr,
    checked: Checked,
}

impl Scope {
    /// Declares a variable, in place of any other of that name.
    pub fn with(mut self, variable: &str, declared: Declared) -> Self {
        self.variables.retain(|(name, _)| name != variable);
        self.variables.push((variable.to_owned(), declared));
        self
    }

    /// Declares `GROUP.NAME` as the value of `program`, which this scope has compiled. No other variable may follow but
    /// another such.
    pub fn defining(mut self, name: &str, program: Program) -> Self {
        let Program { tree, checked, .. } = program;
        let declared = match checked.result {
            Type::Plain(kind @ (Kind::Bool | Kind::String)) => Declared::plain(kind),
            _ => Declared::dynamic(),
        };
        self.definitions.push(Arc::new(Definition { slot: self.variables.len(), tree, checked }));
        self.variables.push((name.to_owned(), declared));
        self
    }

    pub fn compile(&self, expression: &str) -> Result<Program, CompileError> {
        let mut tree = parse(expression).map_err(|fault| fault.within(expression))?;
        let checked = check(&mut tree, &self.variables).map_err(|fault| fault.within(expression))?;
        let max_cost = max_cost(&tree, &self.variables);
        Ok(Program { scope: self.clone(), tree, checked, max_cost })
    }
}

/// The type of an expression's result, as far as callers care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Bool,
    String,
    Null,
    Dynamic,
    Other,
}

/// An expression that is ready to run.
pub struct Program {
    scope: Scope,
    tree: Expr,
    checked: Checked,
    max_cost: u64,
}

impl Program {
    pub fn output(&self) -> Output {
        match self.checked.result {
            Type::Plain(Kind::Bool) => Output::Bool,
            Type::Plain(Kind::String) => Output::String,
            Type::Plain(Kind::Null) => Output::Null,
            Type::Dyn | Type::Open => Output::Dynamic,
            _ => Output::Other,
        }
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.checked.used.iter().any(|slot| self.scope.variables[*slot].0 == variable)
    }

    /// The estimated cost of one evaluation, on the largest values that the declared types allow.
    pub fn max_cost(&self) -> u64 {
        self.max_cost
    }

    /// Reads the values through their declared types, and only as far as the expression looks. A variable without a
    /// value is `optional.none()` if it is optional, and otherwise an error to use.
    ///
    /// Spends from `budget`, also when it fails. One evaluation may cost at most 1,000,000.
    pub fn evaluate(&self, variables: &[(&str, Option<&Json>)], budget: &mut u64) -> Result<Json, EvalError> {
        let meter = Meter::new(*budget);
        let values = self.scope.variables.iter().map(|(name, declared)| {
            let given = variables.iter().find(|(given, _)| given == name).and_then(|(_, json)| *json);
            value::bind(name, given, declared, &meter)
        });
        let mut values: Vec<_> = values.collect();
        for Definition { slot, tree, checked } in self.needed_definitions() {
            // Its failure counts only where it is used.
            values[*slot] = evaluate(tree, values[..*slot].to_vec(), &checked.patterns, &meter);
        }
        let result = evaluate(&self.tree, values, &self.checked.patterns, &meter);
        let result = result.and_then(|value| value.to_json(&meter));
        *budget = budget.saturating_sub(meter.spent());
        result
    }

    /// Each comes after those that it uses.
    fn needed_definitions(&self) -> Vec<&Definition> {
        let (mut used, mut needed) = (self.checked.used.clone(), Vec::new());
        for definition in self.scope.definitions.iter().rev() {
            if used.contains(&definition.slot) {
                used.extend(&definition.checked.used);
                needed.push(&**definition);
            }
        }
        needed.reverse();
        needed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_build_on_earlier_ones_without_holding_them() {
        let mut scope = Scope::default();
        for (name, expression) in [("v.a", "2"), ("v.unused", "v.a"), ("v.b", "v.a * 3")] {
            let program = scope.compile(expression).unwrap();
            scope = scope.defining(name, program);
        }
        assert!(scope.definitions.iter().all(|definition| Arc::strong_count(definition) == 1));
        let program = scope.compile("v.b + 1").unwrap();
        assert_eq!(program.needed_definitions().iter().map(|one| one.slot).collect::<Vec<_>>(), [0, 2]);
        assert_eq!(program.evaluate(&[], &mut 100), Ok(Json::from(7)));
    }
}
