//! Evaluates expressions and branches.

use std::{borrow::Cow, cell::Cell, collections::HashSet};

use serde_json::{Map, Value as Json};

use super::{side::Side, window};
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
    /// What a check reads as `old`.
    pub old: Option<&'a Document<'a>>,
    pub format: Format,
    pub request: Option<RequestValues<'a>>,
    /// The current `key` and `value` of each loop.
    elements: Vec<[Value<'a>; 2]>,
    /// The BSON of those elements, where they have any.
    pub(super) element_bson: Vec<Option<Raw<'a>>>,
    /// What a name that the document lacks is taken to be.
    stand_in: Option<(&'a Expr, Value<'a>)>,
    /// Whether doubts are ignored and decimals are text, to find the rows that depend on that.
    pub is_lenient: bool,
    /// Why what has just been evaluated may not be what its author meant.
    doubt: Cell<Option<Cow<'static, str>>>,
    /// A fault that cost only one side of an `OR`, or one combination of elements.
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

    /// The same, but a name that the document lacks has a value.
    pub fn supposing(&self, name: &'a Expr, value: Value<'a>) -> Self {
        Self {
            document: self.document,
            old: self.old,
            format: self.format,
            request: self.request,
            elements: self.elements.clone(),
            element_bson: self.element_bson.clone(),
            stand_in: Some((name, value)),
            work: self.work.clone(),
            ..Self::default()
        }
    }

    /// Visits each combination of elements for which all of the branch's filters hold beyond doubt.
    pub fn run(&mut self, branch: &'a Branch, visit: Visit<'_, 'a>) -> Result<(), Fault> {
        let mut doubt = None;
        if !self.all_hold(&branch.filters, &mut doubt)? {
            return Ok(());
        }
        self.elements.resize(branch.loops.len(), [Value::Null, Value::Null]);
        self.element_bson.resize(branch.loops.len(), None);
        self.run_loops(branch, 0, doubt, visit)
    }

    fn run_loops(
        &mut self,
        branch: &'a Branch,
        level: usize,
        mut doubt: Option<Fault>,
        visit: Visit<'_, 'a>,
    ) -> Result<(), Fault> {
        let Some(each) = branch.loops.get(level) else {
            let holds = self.all_hold(&branch.element_filters, &mut doubt)?;
            return if holds && self.passes(doubt) { visit(self) } else { Ok(()) };
        };
        let (elements, own) = self.judge(&each.source, |source| self.elements_of(source, each.elements))?;
        let doubt = doubt.or(own);
        let mut bson = self.bson_of_elements(&each.source.expr);
        for element in elements {
            self.elements[each.slot] = element;
            self.element_bson[each.slot] = bson.next();
            self.run_loops(branch, level + 1, doubt.clone(), visit)?;
        }
        Ok(())
    }

    /// Keeps the first doubt, which matters only if no later condition fails.
    fn all_hold(&self, conditions: &'a [Condition], doubt: &mut Option<Fault>) -> Result<bool, Fault> {
        for condition in conditions {
            match self.judge(condition, |test| self.is_true(test))? {
                (false, _) => return Ok(false),
                (true, own) => *doubt = doubt.take().or(own),
            }
        }
        Ok(true)
    }

    /// Whether the condition holds, or else the fault or the doubt that keeps it from holding.
    pub fn holds(&self, condition: &'a Condition) -> Result<bool, Fault> {
        match self.judge(condition, |test| self.is_true(test))? {
            (true, Some(doubt)) => Err(doubt),
            (holds, _) => Ok(holds),
        }
    }

    /// Whether the test holds beyond doubt.
    pub fn is_certain(&self, test: &'a Expr) -> bool {
        self.is_true(test) == Ok(true) && self.doubt.take().is_none()
    }

    /// Evaluates one condition, and gives the doubt that it leaves.
    fn judge<T>(
        &self,
        condition: &'a Condition,
        evaluate: impl FnOnce(&'a Expr) -> Result<T, Fault>,
    ) -> Result<(T, Option<Fault>), Fault> {
        self.doubt.take();
        let result = evaluate(&condition.expr).map_err(|fault| condition.blame(fault))?;
        Ok((result, self.doubt.take().map(|doubt| condition.blame(doubt.into_owned()))))
    }

    /// Reports a doubt. It costs only the row at hand, so it fails no connection.
    fn passes(&self, doubt: Option<Fault>) -> bool {
        let Some(doubt) = doubt else { return true };
        self.passed_fault.set(Some(doubt));
        false
    }

    pub(super) fn note_doubt(&self, doubt: impl Into<Cow<'static, str>>) {
        if !self.is_lenient {
            self.doubt.set(Some(doubt.into()));
        }
    }

    /// Writes the value's key, or returns false if it matches nothing.
    pub fn write_key(&self, key: &'a Condition, out: &mut Vec<u8>) -> Result<bool, Fault> {
        if let Some(raw) = self.raw(&key.expr).filter(|raw| raw.is_spelled()) {
            raw.write_quoted(self.format, out);
            return Ok(true);
        }
        let (value, doubt) = self.judge(key, |expr| self.evaluate(expr))?;
        Ok(value.write_key(out) && self.passes(doubt))
    }

    pub(super) fn field(&self, name: &str) -> Option<Raw<'a>> {
        self.document?.1.get(name)
    }

    /// The BSON behind an expression that is a bare field.
    pub(super) fn raw(&self, expr: &Expr) -> Option<Raw<'a>> {
        match expr {
            Expr::Field { name, .. } => self.field(name),
            Expr::Old(name) => self.old?.get(name),
            _ => None,
        }
    }

    /// The BSON behind an expression that passes on a part of the document as it is.
    pub(super) fn bson(&self, expr: &'a Expr) -> Option<Raw<'a>> {
        match expr {
            Expr::Element { slot, is_key: false } => self.element_bson[*slot],
            Expr::Call(Form::Extract(how), sides) => {
                let (source, Expr::Literal(path)) = (self.bson(&sides[0])?, &sides[1]) else { return None };
                json::steps(&path.to_text(), *how).ok()?.iter().try_fold(source, |raw, step| match step {
                    Step::Key(key) => raw.member(key),
                    Step::FromEnd(count) => Some(raw.members().nth(raw.members().count().checked_sub(*count)?)?.1),
                })
            }
            Expr::Call(Form::Coalesce, choices) => {
                self.bson(choices.iter().find(|choice| self.evaluate(choice).is_ok_and(|value| !value.is_null()))?)
            }
            Expr::Call(form @ (Form::Case | Form::CaseOf), arguments) => self.bson(self.arm(form, arguments).ok()??),
            _ => self.raw(expr.arguments_of("nullif").map_or(expr, |arguments| &arguments[0])),
        }
    }

    /// It is empty unless the expression passes on an array of the document.
    fn bson_of_elements(&self, array: &'a Expr) -> impl Iterator<Item = Raw<'a>> + use<'a> {
        self.bson(array).filter(|raw| raw.is_array()).into_iter().flat_map(Raw::members).map(|(_, raw)| raw)
    }

    pub fn evaluate(&self, expr: &'a Expr) -> Result<Value<'a>, Fault> {
        let value = match expr {
            Expr::Literal(value) => return Ok(value.borrowed()),
            Expr::Call(form, arguments) => self.call(form, arguments)?,
            Expr::Window(window) => self.window(window)?,
            Expr::Watched(watched) => self.watched(watched)?,
            Expr::Field { name, .. } => self.field(name).map_or(Ok(Value::Missing), |raw| raw.to_value(self.format))?,
            Expr::Old(_) => self.raw(expr).map_or(Ok(Value::Missing), |raw| raw.to_value(self.format))?,
            Expr::Element { slot, is_key } => self.elements[*slot][usize::from(!is_key)].clone(),
            _ => self.circumstance(expr).unwrap_or(Value::Null),
        };
        match &self.stand_in {
            Some((name, stand_in)) if value.is_null() && *name == expr => Ok(stand_in.clone()),
            _ => self.spend(value.size()).map(|()| value),
        }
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
            Form::Function(function) if let Some(comparison) = function.comparison() => {
                self.compare(comparison, arguments)
            }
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
            Form::Case | Form::CaseOf => self.arm(form, arguments)?.map_or(Ok(Value::Null), |arm| self.evaluate(arm)),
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

    /// One side that decides the result beyond doubt clears the doubts of the others.
    fn logic(&self, form: &Form, sides: &'a [Expr]) -> Result<bool, Fault> {
        let earlier = self.doubt.take();
        let deciding = *form != Form::And;
        let mut doubt = None;
        let mut is_decided = false;
        let mut is_certain = *form == Form::Succeeds;
        for side in sides {
            match (self.is_true(side), self.doubt.take()) {
                (Ok(holds), own) => {
                    is_decided |= holds == deciding;
                    is_certain |= holds == deciding && own.is_none();
                    doubt = doubt.or(own);
                }
                (Err(fault), _) if *form == Form::Branches => self.passed_fault.set(Some(fault)),
                // This side was only evaluated to clear a doubt.
                (Err(_), _) if *form == Form::And && is_decided => {}
                (Err(fault), _) => return Err(fault),
            }
            if is_certain && matches!(form, Form::And | Form::Branches) {
                break;
            }
        }
        self.doubt.set(earlier.or(doubt.filter(|_| !is_certain)));
        Ok(is_decided == deciding || *form == Form::Succeeds)
    }

    /// The result that a `CASE` chooses.
    fn arm(&self, form: &Form, arguments: &'a [Expr]) -> Result<Option<&'a Expr>, Fault> {
        let (operand, arguments) = arguments.split_at(usize::from(*form == Form::CaseOf));
        let operand = operand.first().map(|operand| self.side(operand)).transpose()?;
        let (arms, otherwise) = arguments.as_chunks::<2>();
        for [when, then] in arms {
            let is_chosen = match &operand {
                Some(operand) => self.equality(operand, &self.side(when)?)? == Some(true),
                None => self.is_true(when)?,
            };
            if is_chosen {
                return Ok(Some(then));
            }
        }
        Ok(otherwise.first())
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
        self.spend(items.len())?;
        let is_among = self.is_among(&self.side(value)?, items.iter().map(|item| self.side(item)))?;
        Ok(is_among.map_or(Value::Null, Value::from))
    }

    fn contains(&self, value: &'a Expr, array: &'a Expr, how: Elements) -> Result<Value<'a>, Fault> {
        let value = self.side(value)?;
        if value.value.is_null() {
            return Ok(Value::Null);
        }
        let elements = self.elements_of(array, how)?;
        if elements.is_empty() && self.evaluate(array)?.is_null() {
            return Ok(Value::Null);
        }
        let mut bson = self.bson_of_elements(array);
        let items = elements.into_iter().map(|[_, element]| Ok(Side::element(element, bson.next())));
        Ok((self.is_among(&value, items)? == Some(true)).into())
    }

    /// `None` if no item is equal, and a comparison was NULL. An equal item clears the doubts of those before it.
    fn is_among(
        &self,
        value: &Side<'a>,
        items: impl Iterator<Item = Result<Side<'a>, Fault>>,
    ) -> Result<Option<bool>, Fault> {
        let mut result = Some(false);
        let mut doubt = None;
        for item in items {
            let item = item?;
            let earlier = self.doubt.take();
            let is_equal = self.equality(value, &item)?;
            doubt = doubt.or(self.doubt.replace(earlier));
            if is_equal == Some(true) {
                return Ok(is_equal);
            }
            result = result.and(is_equal);
        }
        doubt.into_iter().for_each(|doubt| self.note_doubt(doubt));
        Ok(result)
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
