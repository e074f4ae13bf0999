//! Evaluates expressions and branches.

use std::{cell::Cell, collections::HashSet};

use serde_json::{Map, Value as Json};

use super::window;
use crate::{
    collection::Collection,
    ir::{Branch, Condition, Expr, Form, Origin, Part, Window},
    value::{
        Document, Elements, Extract, Fault, Format, Raw, Value,
        escape::write_member_name,
        json::{self, Numbers, Step},
    },
};

/// Loops over arrays multiply, so work is counted: a byte for each byte read, and `ELEMENT_WORK` for each element.
pub(crate) const WORK_MAX: usize = 256 << 20;
const ELEMENT_WORK: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct RequestValues<'a> {
    pub claims: &'a Map<String, Json>,
    pub connection: &'a Map<String, Json>,
    pub subscription: &'a Map<String, Json>,
}

/// What expressions read: a document or a request. Only a write condition reads both.
#[derive(Default)]
pub(crate) struct Context<'a> {
    pub document: Option<(&'a Collection<'a>, &'a Document<'a>)>,
    pub format: Format,
    pub request: Option<RequestValues<'a>>,
    /// The current `key` and `value` of each loop.
    elements: Vec<[Value<'a>; 2]>,
    /// A fault that cost only one side of an `OR`.
    pub passed_fault: Cell<Option<Fault>>,
    /// The first second at which a window that has been evaluated turns.
    next_turn: Cell<Option<i64>>,
    work: Cell<usize>,
    extra_work: usize,
}

pub(crate) fn too_much_work() -> Fault {
    "evaluation takes more work than the limit allows".into()
}

type Visit<'v, 'a> = &'v mut dyn FnMut(&Context<'a>) -> Result<(), Fault>;

impl<'a> Context<'a> {
    pub fn of_document(collection: &'a Collection, document: &'a Document, format: Format) -> Self {
        Self { document: Some((collection, document)), format, ..Self::default() }
    }

    pub fn spend(&self, work: usize) -> Result<(), Fault> {
        self.work.set(self.work.get().saturating_add(work));
        if self.is_spent() { Err(too_much_work()) } else { Ok(()) }
    }

    pub fn is_spent(&self) -> bool {
        self.work.get() > WORK_MAX.saturating_add(self.extra_work)
    }

    pub fn next_turn(&self) -> Option<i64> {
        self.next_turn.get()
    }

    /// Raises the limit on work.
    pub fn allow(&mut self, extra_work: usize) {
        self.extra_work = extra_work;
    }

    /// Visits each combination of elements for which all of the branch's filters hold.
    pub fn run(&mut self, branch: &'a Branch, visit: Visit<'_, 'a>) -> Result<(), Fault> {
        if !self.all_hold(&branch.filters)? {
            return Ok(());
        }
        self.elements.resize(branch.loops.len(), [Value::Null, Value::Null]);
        self.run_loops(branch, 0, visit)
    }

    fn run_loops(&mut self, branch: &'a Branch, level: usize, visit: Visit<'_, 'a>) -> Result<(), Fault> {
        let Some(each) = branch.loops.get(level) else {
            return if self.all_hold(&branch.element_filters)? { visit(self) } else { Ok(()) };
        };
        for element in self.elements_of(&each.source.expr, each.elements).map_err(|fault| each.source.blame(fault))? {
            self.elements[each.slot] = element;
            self.run_loops(branch, level + 1, visit)?;
        }
        Ok(())
    }

    fn all_hold(&self, conditions: &'a [Condition]) -> Result<bool, Fault> {
        for condition in conditions {
            if !self.evaluate(&condition.expr).map_err(|fault| condition.blame(fault))?.is_true() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Writes the value's key, or returns false if it matches nothing.
    pub fn write_key(&self, key: &'a Condition, out: &mut Vec<u8>) -> Result<bool, Fault> {
        if let Some(raw) = self.raw(&key.expr).filter(|raw| raw.is_spelled()) {
            raw.write_quoted(self.format, out);
            return Ok(true);
        }
        Ok(self.evaluate(&key.expr).map_err(|fault| key.blame(fault))?.write_key(out))
    }

    pub(super) fn field(&self, name: &str) -> Option<Raw<'a>> {
        self.document?.1.get(name)
    }

    /// The BSON behind an expression that is a bare field.
    pub(super) fn raw(&self, expr: &Expr) -> Option<Raw<'a>> {
        if let Expr::Field { name, .. } = expr { self.field(name) } else { None }
    }

    pub fn evaluate(&self, expr: &'a Expr) -> Result<Value<'a>, Fault> {
        let value = match expr {
            Expr::Literal(value) => return Ok(value.borrowed()),
            Expr::Call(form, arguments) => self.call(form, arguments)?,
            Expr::Window(window) => self.window(window)?,
            Expr::Field { name, .. } => self.field(name).map_or(Ok(Value::Missing), |raw| raw.to_value(self.format))?,
            Expr::Element { slot, is_key } => self.elements[*slot][usize::from(!is_key)].clone(),
            _ => self.circumstance(expr).unwrap_or(Value::Null),
        };
        self.spend(value.size()).map(|()| value)
    }

    fn members(&self, origin: Origin) -> Option<&'a Map<String, Json>> {
        let request = self.request?;
        match origin {
            Origin::Claims => Some(request.claims),
            Origin::TokenParameters => request.claims.get("parameters")?.as_object(),
            Origin::Connection => Some(request.connection),
            Origin::Subscription => Some(request.subscription),
        }
    }

    /// A value of the request, or a name of the document's collection.
    fn circumstance(&self, expr: &Expr) -> Option<Value<'a>> {
        Some(match expr {
            Expr::Request(origin) => json::request_text(self.members(*origin)?),
            Expr::UserId => json::to_value(self.request?.claims.get("sub")?, Numbers::Reals),
            Expr::Member(origin, key) => match json::to_value(self.members(*origin)?.get(key)?, Numbers::Reals) {
                Value::Real(real) => Value::whole(real),
                other => other,
            },
            Expr::Collection { part: Part::Database, .. } => Value::Text(self.document?.0.database.into()),
            Expr::Collection { part: Part::NameFrom(at), .. } => Value::Text(self.document?.0.name.get(*at..)?.into()),
            _ => return None,
        })
    }

    fn call(&self, form: &Form, arguments: &'a [Expr]) -> Result<Value<'a>, Fault> {
        match form {
            Form::Function(function) if arguments.len() > 3 => {
                function.call(&arguments.iter().map(|argument| self.evaluate(argument)).collect::<Result<Vec<_>, _>>()?)
            }
            Form::Function(function) => {
                let mut values = [Value::Null, Value::Null, Value::Null];
                for (value, argument) in values.iter_mut().zip(arguments) {
                    *value = self.evaluate(argument)?;
                }
                function.call(&values[..arguments.len()])
            }
            Form::And | Form::Or | Form::Branches | Form::Succeeds => self.logic(form, arguments).map(Value::from),
            Form::Case => self.case(None, arguments),
            Form::CaseOf => self.case(Some(&self.evaluate(&arguments[0])?), &arguments[1..]),
            Form::Coalesce => self.coalesce(arguments),
            Form::InList => self.in_list(&arguments[0], &arguments[1..]),
            Form::In(how) => self.contains(&arguments[0], &arguments[1], *how),
            Form::Overlap(how) => self.overlaps(&arguments[0], &arguments[1], *how),
            Form::Extract(how) => self.extract(&arguments[0], &arguments[1], *how),
            Form::JsonObject => self.json_object(arguments),
        }
    }

    fn window(&self, window: &'a Window) -> Result<Value<'a>, Fault> {
        let now = self.document.map_or(0, |(_, document)| document.now());
        let Some(outcome) = window::compare(window, now, |time| self.evaluate(time))? else { return Ok(Value::Null) };
        self.next_turn.set(self.next_turn.get().into_iter().chain(outcome.next_turn).min());
        Ok(outcome.holds.into())
    }

    /// A value that is known to be JSON is nested as such, and any other text becomes a string.
    fn json_object(&self, arguments: &'a [Expr]) -> Result<Value<'a>, Fault> {
        let mut out = vec![b'{'];
        for [key, expr] in arguments.as_chunks::<2>().0 {
            let Value::Text(key) = self.evaluate(key)? else { return Err("`json_object` needs text for keys".into()) };
            write_member_name(key.as_bytes(), &mut out);
            let value = match expr {
                Expr::Call(Form::Extract(how), sides) if how.needs_dollar => {
                    self.extract(&sides[0], &sides[1], Extract::PATH)?
                }
                _ => self.evaluate(expr)?,
            };
            let is_json = match expr {
                Expr::Call(Form::Extract(how), _) => how.as_json || how.needs_dollar,
                Expr::Call(Form::JsonObject, _) => true,
                _ => expr.arguments_of("json_remove").is_some() || self.raw(expr).is_some_and(Raw::is_container),
            };
            match value {
                Value::Text(json) if is_json => out.extend_from_slice(json.as_bytes()),
                other => other.write_json(&mut out),
            }
        }
        out.push(b'}');
        Ok(String::from_utf8_lossy(&out).into_owned().into())
    }

    fn logic(&self, form: &Form, arguments: &'a [Expr]) -> Result<bool, Fault> {
        let mut any_holds = false;
        for argument in arguments {
            match (form, self.evaluate(argument).map(|value| value.is_true())) {
                (Form::Branches, Ok(true)) => return Ok(true),
                (Form::Branches, Err(fault)) => self.passed_fault.set(Some(fault)),
                (Form::And, Ok(false)) => return Ok(false),
                (_, holds) => any_holds |= holds? || *form == Form::Succeeds,
            }
        }
        Ok(any_holds)
    }

    fn case(&self, operand: Option<&Value>, arguments: &'a [Expr]) -> Result<Value<'a>, Fault> {
        let (arms, otherwise) = arguments.as_chunks::<2>();
        for [when, then] in arms {
            let when = self.evaluate(when)?;
            if operand.map_or_else(|| when.is_true(), |operand| operand.equals(&when)) {
                return self.evaluate(then);
            }
        }
        otherwise.first().map_or(Ok(Value::Null), |otherwise| self.evaluate(otherwise))
    }

    fn coalesce(&self, arguments: &'a [Expr]) -> Result<Value<'a>, Fault> {
        let mut value = Value::Null;
        for argument in arguments {
            value = self.evaluate(argument)?;
            if !value.is_null() {
                break;
            }
        }
        Ok(value)
    }

    fn in_list(&self, value: &'a Expr, items: &'a [Expr]) -> Result<Value<'a>, Fault> {
        let value = self.evaluate(value)?;
        let mut result = Value::from(false);
        self.spend(items.len())?;
        for item in items {
            match value.compare(&self.evaluate(item)?) {
                Some(order) if order.is_eq() => return Ok(true.into()),
                Some(_) => {}
                None => result = Value::Null,
            }
        }
        Ok(result)
    }

    fn contains(&self, value: &'a Expr, array: &'a Expr, how: Elements) -> Result<Value<'a>, Fault> {
        let value = self.evaluate(value)?;
        if value.is_null() {
            return Ok(Value::Null);
        }
        let elements = self.elements_of(array, how)?;
        if elements.is_empty() && self.evaluate(array)?.is_null() {
            return Ok(Value::Null);
        }
        Ok(elements.iter().any(|[_, element]| value.equals(element)).into())
    }

    fn overlaps(&self, left: &'a Expr, right: &'a Expr, how: Elements) -> Result<Value<'a>, Fault> {
        let key = |[_, value]: [Value; 2]| {
            let mut key = Vec::new();
            value.write_key(&mut key).then_some(key)
        };
        let keys: HashSet<_> = self.elements_of(left, how)?.into_iter().filter_map(key).collect();
        Ok(self.elements_of(right, how)?.into_iter().filter_map(key).any(|key| keys.contains(&key)).into())
    }

    pub fn elements_of(&self, source: &'a Expr, how: Elements) -> Result<Vec<[Value<'a>; 2]>, Fault> {
        let raw = self.raw(source);
        let elements = match raw.map_or(Ok(None), |raw| raw.elements(self.format, how))? {
            Some(elements) => elements,
            None => json::elements(&self.evaluate(source)?, how)?,
        };
        self.spend(raw.map_or(0, |raw| raw.bytes.len()) + (elements.len() + 1) * ELEMENT_WORK).map(|()| elements)
    }

    fn extract(&self, source: &'a Expr, path: &'a Expr, how: Extract) -> Result<Value<'a>, Fault> {
        let path = self.evaluate(path)?;
        if path.is_null() {
            return Ok(Value::Null);
        }
        let path = path.to_text();
        let steps = json::steps(&path, how);
        // The request is parsed already.
        if let (Expr::Request(origin), Ok([Step::Key(first), rest @ ..])) = (source, steps.as_deref()) {
            let found = self.members(*origin).and_then(|members| json::find(members.get(*first)?, rest));
            return Ok(json::extracted(found, Numbers::Reals, how));
        }
        match self.evaluate(source)? {
            Value::Missing | Value::Null => Ok(Value::Null),
            source => Ok(json::extracted(json::find(&json::parse(&source)?, &steps?), Numbers::AsWritten, how)),
        }
    }
}
